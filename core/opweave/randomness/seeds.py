"""The one seed behind initial weights, shuffling and random ops."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable

stream_source: ContextVar[Callable[[], Tensor] | None] = ContextVar("stream source", default=None)


class _Birth(NamedTuple):
    """What tells a stream from all others."""

    seed: int | None  # the one in force when it was made
    position: tuple[int, ...]  # among the streams made since that seed was set


class _Seed:
    def __init__(self) -> None:
        self.rng = np.random.default_rng()
        self.streams: weakref.WeakSet[RandomStream] = weakref.WeakSet()
        self.unseeded = itertools.count(), itertools.count()
        self.reset(None)

    def reset(self, number: int | None) -> None:
        sequence = np.random.SeedSequence(number)
        self.number, self.entropy = np.array(number).tolist(), sequence.entropy
        self.rng.bit_generator.state = np.random.default_rng(sequence).bit_generator.state
        self.positions, self.reserved_positions = (
            self.unseeded if number is None else (itertools.count(), itertools.count())
        )
        for stream in list(self.streams):
            stream.assign(self.start(stream.birth))

    def start(self, birth: _Birth) -> np.ndarray:
        """Positions start again with each seed, so a stream from another seed mixes that one in too."""
        earlier = () if birth.seed == self.number else tuple(repr(birth.seed).encode())
        sequence = np.random.SeedSequence(self.entropy, spawn_key=(*birth.position, *earlier))
        return np.array([sequence.generate_state(1, np.uint64)[0], 0], np.uint64)


class RandomStream(Variable):
    """The state of one random op: two uint64, its key and the number of calls that have drawn from it.

    Every call of a function that reads a stream adds one to the count, unless it is a probe. Functions add
    `shift` to the key that they read. It is no part of the value, so processes can load one file and differ.
    Inside a composite whose function may run again, `RandomStream()` gives a plain tensor of such a pair.
    """

    __slots__ = ("birth", "shift")

    def __new__(cls, **_options: Any) -> Any:
        source = stream_source.get()
        return super().__new__(cls) if source is None else source()

    def __init__(self, *, reserved: bool = False) -> None:
        """One that is `reserved` may never be drawn from, and leaves the keys of the others as they are."""
        position = (next(_seed.reserved_positions), 0) if reserved else (next(_seed.positions),)
        self.birth, self.shift = _Birth(_seed.number, position), 0
        super().__init__(_seed.start(self.birth), "random stream")
        _seed.streams.add(self)

    @property
    def is_reserved(self) -> bool:
        return len(self.birth.position) > 1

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
