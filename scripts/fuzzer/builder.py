"""Grows a graph node by node. The oracle runs each node at once, which gives the shapes for the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fuzzer.bounded import Value, kind
from fuzzer.graphs import Call, Graph, Leaf, Ref, looked_up
from fuzzer.reference import FUNCTIONS

T = TypeVar("T")
# Sizes just past a whole number of vectors, tiles and blocks, and a few that fill them.
SIZES = (1, 1, 1, 3, 3, 17, 17, 33, 33, 129, 129, 2049, 2049, 2, 2, 4, 8, 12, 16, 32, 64, 256)
_TRIES = 50
_ROLES: tuple[Any, ...] = ("input",) * 5 + ("named input", "variable", "variable", "variable", "constant")


class UnsuitableError(Exception):
    """A step does not apply to this value, or its result would be too large. Another one is drawn."""


def require(condition: object) -> None:
    if not condition:
        raise UnsuitableError


class Builder:
    def __init__(self, rng: np.random.Generator, budget: int, *, nans: bool) -> None:
        """No tensor has many more elements than `budget`. With `nans`, floats hold a NaN here and there."""
        self.rng, self.budget, self.nans = rng, budget, nans
        self.graph = Graph()
        self.values: list[Any] = []

    def __getitem__(self, ref: Ref) -> Value:
        return looked_up(ref, self.values)

    @property
    def in_body(self) -> bool:
        """Whether the next node belongs to a loop, a branch or a transform."""
        return False

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def below(self, stop: int) -> int:
        return int(self.rng.integers(stop))

    def one_of(self, choices: Sequence[T]) -> T:
        require(choices)
        return choices[self.below(len(choices))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[n] for n in self.rng.permutation(len(items))]

    def size(self, beside: int = 1) -> int:
        """A size for an axis of a tensor whose other axes hold `beside` elements."""
        return self.one_of([size for size in SIZES if size == 1 or size * beside <= self.budget])

    def shape(self, rank: int) -> tuple[int, ...]:
        """The largest of three draws, since most faults need some size."""

        def draw() -> list[int]:
            sizes: list[int] = []
            for _ in range(rank):
                sizes.append(self.size(math.prod(sizes)))
            return sizes

        return tuple(self.shuffled(max((draw() for _ in range(3)), key=math.prod)))

    def leaf(self, array: Any, role: Any = None, indexes: int = 0) -> Ref:
        array = np.asarray(array)
        self.graph.nodes.append(Leaf(role or self.one_of(_ROLES), array, indexes))
        self.values.append(Value(array, array.dtype))
        return Ref(len(self.values) - 1)

    def random(self, shape: Sequence[int], dtype: Any, role: str | None = None) -> Ref:
        dtype, rng = np.dtype(dtype), self.rng
        require(math.prod(shape) <= 4 * self.budget and len(shape) <= 5)
        if kind(dtype) == "b":
            return self.leaf(rng.random(shape) < self.one_of([0.03, 0.5, 0.97]), role)
        if kind(dtype) in "iu":
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if self.chance(0.3) else (max(limits.min, -9), 9)
            return self.leaf(rng.integers(low, high, shape, dtype, endpoint=True), role)
        array = rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind(dtype) == "c" else 0)
        match self.below(8):
            case 0 | 1:  # sums without cancellation, which show one missing term best
                array = 0.1 * array + 1
            case 2:  # small elements beside large ones, and zeros
                array = array * 10 ** rng.uniform(-3, 0, shape) * (rng.random(shape) < 0.5)
        if self.nans:
            array = np.where(rng.random(shape) < 1 / max(math.prod(shape), 4), np.nan, array)
        return self.leaf(np.asarray(array).astype(dtype), role)

    def indices(self, shape: Sequence[int], size: int, *, lowest: int | None = None) -> Ref:
        """Indices into an axis of `size`: spread evenly, or crowded on a few places."""
        require(size)
        array = self.rng.integers(-size if lowest is None else lowest, size, shape)
        if array.size and self.chance(0.4):
            array = array.flat[np.minimum(self.rng.zipf(2, shape), array.size) - 1]
        return self.leaf(np.asarray(array, self.one_of(["int32", "int64"])), indexes=size)

    def call(self, function: str, *args: Any, **kwargs: Any) -> Ref:
        call = Call(function, args, kwargs)
        value = call.on(FUNCTIONS.__getitem__, self.values)
        require(isinstance(value, list) or (value.size <= 4 * self.budget and value.ndim <= 5))
        self.graph.nodes.append(call)
        self.values.append(value)
        return Ref(len(self.values) - 1)

    def attempt(self, step: Callable[[], T]) -> T | None:
        """The result of the first draw of `step` that is suitable."""
        count = len(self.values)
        for _ in range(_TRIES):
            try:
                return step()
            except UnsuitableError:
                self.undo(count)
        return None

    def undo(self, count: int) -> None:
        """Keep only the first `count` nodes."""
        del self.graph.nodes[count:], self.values[count:]
