"""Times opweave and its peers. Run it with `scripts/benchmark`.

`rounds` starts a `worker` process for each model and engine in turn. The worker builds one of `models`
at one of `sizes` on one of `engines`. `scores` compares what the workers measured, `targets` says what is
good enough, and `report` prints it. `sweep` does the same for single ops, `suites` for loops and scientific
programs, and `overheads` for the costs around a step.
"""
