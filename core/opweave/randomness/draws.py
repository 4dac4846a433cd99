"""Gives a composite's function the same random ops each time that it runs for one node.

The function of a composite that waits for the feeds runs once for each plan, and again for each gradient.
So its node holds a `Draws`, and the function's nth random op reads the nth key that follows from it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.graph.tensor import Tensor, walk
from opweave.randomness.seeds import RandomStream, stream_source

DRAWS = "#draws"  # the attribute of a composite's node that holds its `Draws`


@dataclass(frozen=True, eq=False)
class Draws:
    stream: RandomStream
    path: tuple[int, ...] = ()  # which of the nested composites that share the stream this is


def new_draws() -> Draws:
    """For a new node: a stream of its own, or inside an `Expansion` a branch of that one's."""
    outer = stream_source.get()
    return outer.branch() if isinstance(outer, Expansion) else Draws(RandomStream(reserved=True))


class Expansion(AbstractContextManager["Expansion"]):
    """One run of a composite's function. Without `draws`, it makes them when they are first needed."""

    def __init__(self, draws: Draws | None) -> None:
        self.draws = draws
        self._outer = stream_source.get()
        self._ops, self._branches = itertools.count(0, 2), itertools.count(1, 2)

    def __enter__(self) -> Expansion:
        self._token = stream_source.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        stream_source.reset(self._token)

    def __call__(self) -> Tensor:
        """The key and count for the next random op."""
        draws = self._child(next(self._ops))
        (offset,) = np.random.SeedSequence(0, spawn_key=draws.path).generate_state(1, np.uint64)
        return draws.stream + np.array([offset, 0], np.uint64)

    def branch(self) -> Draws:
        return self._child(next(self._branches))

    def _child(self, number: int) -> Draws:
        if self.draws is None:
            token = stream_source.set(self._outer)
            try:
                self.draws = new_draws()
            finally:
                stream_source.reset(token)
        return Draws(self.draws.stream, (*self.draws.path, number))


def reserved_streams(graph: Iterable[Tensor]) -> Iterator[RandomStream]:
    """The streams that the composites in `graph` will read if they turn out to draw."""
    stack: list[Any] = [value for t in graph if DRAWS in t.attrs for value in t.attrs.values()]
    while stack:
        if type(value := stack.pop()) is tuple:  # a gradient that waits holds its forward node's attributes
            stack.extend(value)
        elif isinstance(value, Draws):
            yield value.stream


def random_streams(tensors: Iterable[Tensor]) -> list[RandomStream]:
    """The streams that `tensors` depend on, or may depend on once they are fed."""
    graph = walk(tensors)
    return list(dict.fromkeys([*(t for t in graph if isinstance(t, RandomStream)), *reserved_streams(graph)]))
