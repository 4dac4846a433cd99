"""Times a value and its gradient, for the workloads of two suites: `loops` and `science`.

Each `workload` is written once over the primitives of `engines`, and `catalogue` names them. `command` has
`priming` fill opweave's cache and then starts a `worker` for each turn, and `report` prints the results.
"""
