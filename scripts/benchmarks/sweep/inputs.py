"""Describes the arrays that a case reads, and draws the same ones in every process."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

_POOL = 1_000_003  # a prime, so that rows do not repeat


@dataclass(frozen=True)
class Input:
    shape: tuple[int, ...]
    draw: Callable[[np.random.Generator, int], np.ndarray]  # that many values
    dtype: str = "float32"
    layout: str = "plain"  # or "images" (NHWC) or "filters" (HWIO), which an engine may keep its own way
    held: bool = False  # a trained parameter, which is not passed at each call

    def array(self, seed: int) -> np.ndarray:
        values = self.draw(np.random.default_rng(seed), math.prod(self.shape))
        return values.astype(self.dtype).reshape(self.shape)

    @property
    def floating(self) -> bool:
        return self.dtype.startswith("float")


@functools.cache
def _pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


def _normal_values(rng: np.random.Generator, count: int) -> np.ndarray:
    """Drawing millions afresh would take longer than timing the line."""
    start = int(rng.integers(_POOL))
    return (
        _pool()[start : start + count]
        if start + count <= _POOL
        else np.resize(np.roll(_pool(), -start), count)
    )


def normal(*shape: int) -> Input:
    return Input(shape, _normal_values)


def positive(*shape: int) -> Input:
    return Input(shape, lambda rng, count: abs(_normal_values(rng, count)) + 0.1)


def distinct(*shape: int) -> Input:
    """Without ties, which engines may break differently."""
    return Input(shape, lambda rng, count: rng.permutation(count) / count - 0.5)


def indices(*shape: int, below: int) -> Input:
    return Input(shape, lambda rng, count: rng.integers(below, size=count), "int64")


def weights(*shape: int) -> Input:
    return Input(shape, lambda rng, count: _normal_values(rng, count) * math.prod(shape[:-1]) ** -0.5)


def images(*shape: int) -> Input:
    return replace(normal(*shape), layout="images")


def filters(*shape: int) -> Input:
    return replace(weights(*shape), layout="filters")


def double(described: Input) -> Input:
    return replace(described, dtype="float64")


def held(*described: Input) -> list[Input]:
    return [replace(one, held=True) for one in described]
