"""A whole graph from a seed: a chain of steps, its derivatives, and updates of its variables."""

from __future__ import annotations

import numpy as np

from fuzzer import families, steps
from fuzzer.bounded import kind
from fuzzer.builder import Builder
from fuzzer.graphs import Graph, Leaf, Ref

families.load()


def draw(seed: int, largest: int) -> Graph:
    """The graph with this number, among those whose tensors have up to about `largest` elements."""
    rng = np.random.default_rng([seed, largest])
    order = int(rng.choice([0, 1, 2], p=[0.6, 0.3, 0.1]))
    b = Builder(rng, largest >> int(rng.integers(5)), nans=order == 0 and rng.random() < 0.1)
    dtypes = [name for name in steps.DTYPES if order == 0 or kind(np.dtype(name)) in "fc"]
    chain = [steps.laid_out(b, b.shape(b.one_of([1, 2, 2, 3, 3, 3, 4, 4])), np.dtype(b.one_of(dtypes)))]
    for _ in range(b.one_of([1, 2, 2, 2, 3, 3, 4, 5, 6][: 9 - 2 * order])):
        # A chain goes on from its end, or branches where that has become too small to show anything.
        x = chain[-1] if b[chain[-1]].size > 3 and b.chance(0.9) else b.one_of(chain)
        chain.append(b.attempt(lambda x=x: b.one_of(steps.STEPS)(b, x)) or x)  # type: ignore[misc]
    return completed(b, [chain[-1], *(x for x in chain[:-1] if b.chance(0.12))], order)


def completed(b: Builder, outputs: list[Ref], order: int) -> Graph:
    """The builder's graph with these outputs, their derivatives, updates and options."""
    graph = b.graph
    graph.outputs = outputs
    leaves = {Ref(number): node for number, node in enumerate(graph.nodes) if isinstance(node, Leaf)}
    sources = [x for x in leaves if b[x].inexact and (x.number == 0 or b.chance(0.7))]
    slopes = _differentiate(b, sources, order)
    for variable in (x for x, leaf in leaves.items() if leaf.role == "variable"):
        _update(b, variable, slopes.get(variable))
    graph.outputs += [slope for x, slope in slopes.items() if x not in graph.updates or b.chance(0.1)]
    if b.chance(0.05):
        graph.options["fuse"] = False
    if b.chance(0.1) and not b.nans:
        graph.options["check_numerics"] = True
    graph.tries_bad_indices = b.chance(0.1)
    graph.calls = 2 if b.chance(0.3) else 1
    graph.resizes = b.below(1 << 30)
    graph.on_demand = b.chance(0.06)
    return graph


def _differentiate(b: Builder, sources: list[Ref], order: int) -> dict[Ref, Ref]:
    """Each source's derivative of that order, for random cotangents."""
    targets = [y for y in b.graph.outputs if b[y].inexact]
    slopes: list[Ref] = []
    for _ in range(order if targets and sources else 0):
        b.graph.outputs += [slope for slope in slopes if b.chance(0.3)]
        upstream = [b.random(b[y].shape, b[y].dtype, b.one_of(["input"] * 5 + ["constant"])) for y in targets]
        found = b.call("gradients", targets, sources, upstream)
        targets = slopes = [Ref(found.number, position) for position in range(len(sources))]
    return dict(zip(sources, slopes, strict=False))


def _update(b: Builder, variable: Ref, slope: Ref | None) -> None:
    """A step of gradient descent, or scatters. Indices stay as they are, and so in range."""
    new = None
    if slope is not None and b.chance(0.8):
        new = b.call("subtract", variable, b.call("multiply", b.one_of([0.1, 1e-3]), slope))
    elif (b[variable].inexact or variable.number == 0) and b.chance(0.5):
        new = variable
        for _ in range(b.one_of([1, 1, 2])):
            new = b.attempt(lambda new=new: steps.scattering(b, new)) or new  # type: ignore[misc]
    if new is not None:
        b.graph.updates[variable] = new
