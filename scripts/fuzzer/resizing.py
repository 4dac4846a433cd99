"""The same graph at other sizes: one or two of its own are replaced, and so are their multiples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.graphs import Body, Call, Graph, Leaf, Ref

Sizes = Mapping[int, Any]  # from a size that the graph was drawn with, to a number or a symbolic size
_TAKE_SIZES = ("reshape", "broadcast_to", "segment_sum", "region.scan", "region.vmap")
_MOST_GROWTH = 6  # of a tensor


def sizes_to_try(graph: Graph, rng: np.random.Generator) -> list[Sizes]:
    """Return the drawn sizes, others near and far, which cross the limits of a plan's range, and 1 and 0."""
    leaves = [node for node in graph.nodes if isinstance(node, Leaf)]
    first = list(
        dict.fromkeys(n for leaf in leaves[: 1 + rng.integers(2)] for n in leaf.array.shape if n > 2)
    )
    chosen = [first[i] for i in rng.permutation(len(first))[: 1 + rng.integers(2)]]
    if len(chosen) == 2 and not max(chosen) % min(chosen):
        chosen.pop()
    if not chosen:
        return []

    def others(n: int, most: float) -> Iterator[int]:
        yield from (n, int(rng.integers(max(2, n // 2), n + 3)))
        yield from rng.permutation([*rng.integers(2, int(most * n) + 1, 2), 2, (n + 15) // 16 * 16]).tolist()
        yield from (1, 0)

    columns = [list(others(n, _MOST_GROWTH ** (0.7 / len(chosen)))) for n in chosen]
    return [dict(zip(chosen, row, strict=True)) for row in zip(*columns, strict=True)]


def resized_number(number: Any, sizes: Sizes) -> Any:
    if type(number) is tuple:
        return tuple(resized_number(item, sizes) for item in number)
    if type(number) is not int or number < 1:
        return number
    factor: Any = 1
    for old, new in sizes.items():
        if number % old == 0 and (number == old or old > 4):
            number, factor = number // old, factor * new
    return factor * number


def varies(leaf: Leaf, sizes: Sizes) -> bool:
    numbers = (*leaf.array.shape, leaf.indexes)
    return resized_number(numbers, dict.fromkeys(sizes, 0)) != numbers


def resized_array(leaf: Leaf, sizes: Sizes) -> np.ndarray:
    array = leaf.array
    for axis, size in enumerate(resized_number(array.shape, sizes)):
        if size != array.shape[axis]:
            array = array.take(np.arange(size), axis, mode="wrap")
    if (limit := resized_number(leaf.indexes, sizes)) != leaf.indexes:
        array = np.asarray(np.fmod(array, max(limit, 1)), array.dtype)
    return array


def with_sizes(graph: Graph, sizes: Sizes) -> Graph:
    """Return the graph with these sizes in its calls. A leaf that they change is fed, and has no update."""

    def call(node: Any) -> Any:
        if not isinstance(node, Call):
            return node
        args = [
            replace(a, calls={n: call(c) for n, c in a.calls.items()}) if isinstance(a, Body) else a
            for a in node.args
        ]
        if node.function not in _TAKE_SIZES:
            return replace(node, args=tuple(args))
        kwargs = {
            k: v if k not in ("length", "axis_size") else resized_number(v, sizes)
            for k, v in node.kwargs.items()
        }
        return Call(node.function, resized_number(tuple(args), sizes), kwargs)

    fed = {n for n, node in enumerate(graph.nodes) if isinstance(node, Leaf) and varies(node, sizes)}
    nodes = [
        replace(node, role="input") if isinstance(node, Leaf) and n in fed else call(node)
        for n, node in enumerate(graph.nodes)
    ]
    updates = {x: new for x, new in graph.updates.items() if x.number not in fed}
    outputs: list[Ref] = [*graph.outputs, *(new for x, new in graph.updates.items() if x not in updates)]
    return replace(graph, nodes=nodes, outputs=outputs, updates=updates)
