"""Times the workloads of three suites: `loops`, `science` and `jax`, whose programs are in `libraries`.

Each `workload` is written once over the primitives of `engines`, and `catalogue` names them. `command` has
`priming` fill opweave's cache and then starts a `worker` for each turn, and `report` prints the results.
"""
