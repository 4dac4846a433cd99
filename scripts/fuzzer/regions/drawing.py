"""A whole graph with regions from a seed."""

from __future__ import annotations

import numpy as np

from fuzzer.bounded import kind
from fuzzer.drawing import completed
from fuzzer.graphs import Graph
from fuzzer.regions.builder import RegionBuilder
from fuzzer.regions.models import MODELS
from fuzzer.regions.steps import REGIONS, ordinary
from fuzzer.steps import DTYPES, laid_out

_TINY = (2, 4, 8, 8, 16, 32, 64)  # elements, with which a body stays in vector registers


def draw(seed: int, largest: int) -> Graph:
    """The graph with this number, among those whose bodies make about `largest` elements in all runs."""
    rng = np.random.default_rng([seed, largest, 1])
    order = int(rng.choice([0, 1, 2], p=[0.4, 0.45, 0.15]))
    budget = int(rng.choice(_TINY) if rng.random() < 0.55 else largest >> int(rng.integers(4, 9)))
    b = RegionBuilder(rng, budget, largest, nans=order == 0 and rng.random() < 0.1)
    if b.chance(0.35):
        b.steps = b.one_of(MODELS)
    dtypes = [name for name in DTYPES if order == 0 or kind(np.dtype(name)) in "fc"]
    x = laid_out(b, b.shape(b.one_of([0, 1, 1, 1, 2, 2, 2, 3])), np.dtype(b.one_of(dtypes)))
    outputs = []
    for _ in range(1 if order == 2 else b.one_of([1, 1, 1, 1, 2])):
        x = ordinary(b, x) if b.chance(0.25) else x
        x, *others = b.attempt(lambda x=x: b.one_of(REGIONS)(b, x)) or [x]  # type: ignore[misc]
        outputs += [y for y in others if b.chance(0.7)]
    outputs.insert(0, ordinary(b, x) if b.chance(0.25) else x)
    # Stacks and sliced leaves are larger than a body's tensors, and need gradients too.
    b.budget = max(budget, *(b[y].size for y in [*outputs, *b.visible()]))
    graph = completed(b, outputs, order)
    graph.calls = b.one_of([1, 2])  # other feeds take other branches
    if any(name in str(graph) for name in ("fori_loop", "while_loop", "length=v")):
        graph.tries_bad_indices = False  # a bad index is also a bound that is never reached
    return graph
