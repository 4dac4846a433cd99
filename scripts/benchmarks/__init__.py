"""Times whole SGD training steps in opweave and its peers. Run it with `scripts/benchmark`.

`rounds` starts a `worker` process for each model and engine in turn. The worker builds one of `models`
at one of `sizes` on one of `engines`. `scores` compares what the workers measured, and `report` prints it.
"""
