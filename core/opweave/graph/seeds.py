"""The one seed behind initial weights, shuffling and random ops."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import numpy as np

from opweave.graph.variable import Variable


class _Seed:
    def __init__(self) -> None:
        self.rng = np.random.default_rng()
        self.streams: weakref.WeakSet[RandomStream] = weakref.WeakSet()
        self.reset(None)

    def reset(self, number: int | None) -> None:
        sequence = np.random.SeedSequence(number)
        self.entropy: Any = sequence.entropy
        self.rng.bit_generator.state = np.random.default_rng(sequence).bit_generator.state
        self.numbers = itertools.count()
        for stream in list(self.streams):
            stream.assign(self.start(stream.number))

    def start(self, number: int) -> np.ndarray:
        (key,) = np.random.SeedSequence(self.entropy, spawn_key=(number,)).generate_state(1, np.uint64)
        return np.array([key, 0], np.uint64)


class RandomStream(Variable):
    """The state of one random op: two uint64, its key and the number of calls that have drawn from it.

    Every call of a function that reads a stream adds one to the count, unless it is a probe. Make the stream
    outside any composite, whose function may run more than once.
    """

    __slots__ = ("number",)

    def __init__(self) -> None:
        self.number = next(_seed.numbers)
        super().__init__(_seed.start(self.number), "random stream")
        _seed.streams.add(self)

    def advanced(self) -> Any:
        return self + np.array([0, 1], np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomStream, (), self.numpy()

    __setstate__ = Variable.assign


_seed = _Seed()


def seed(number: int) -> None:
    """Make all that is random repeatable: what is built from here on, and the random ops that exist."""
    _seed.reset(number)


def host_rng() -> np.random.Generator:
    """The generator for what is drawn in Python, such as initial weights. `ow.seed` resets it."""
    return _seed.rng
