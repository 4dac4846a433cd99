"""Steps for the ops that imported JAX programs are made of: blocks at fed starts, kinks and hashes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fuzzer import bounded, reference
from fuzzer.bounded import Value, kind, where
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, known_as, moved
from fuzzer.steps import step

_WIDE = ("float32", "float64")
_TURNS = (13, 15, 26, 6), (17, 29, 16, 24)


def _places(x: Value, starts: list[Value], shape: Any, layout: Any, drop: bool) -> np.ndarray:
    """For one block, each element's place in `x`, counted from 1. It is 0 if the block is dropped."""
    first, fits = np.zeros(x.ndim, int), True
    for start, (axis, highest) in zip(starts, layout[-1], strict=True):
        first[axis] = np.clip(start.array, 0, highest)
        fits = fits and first[axis] == start.array
    box = tuple(slice(at, at + size) for at, size in zip(first, shape, strict=True))
    if any(part.stop > size for part, size in zip(box, x.shape, strict=True)):
        raise ValueError("the block was drawn for a larger tensor")
    return bounded.places_of(x.shape)[box] * (fits or not drop)


@known_as("jax.ops.blocks.blocks")
def blocks(x: Value, starts: list[Value], shape: Any, layout: Any, fill: Any) -> Value:
    return bounded.take(x, _places(x, starts, shape, layout, fill is not None))


@known_as("jax.ops.blocks.overwrite")
def overwrite(x: Value, values: Value, starts: list[Value], layout: Any, drop: bool) -> Value:
    written = np.zeros(x.size + 1, int)
    written[_places(x, starts, values.shape, layout, drop)] = bounded.places_of(values.shape)
    sources = written[1:].reshape(x.shape)
    return where(Value(sources > 0, bool), bounded.take(values, sources), x)


@step(1)
def clipped_blocks(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim and b[x].size)
    sizes, rank = b[x].shape, b[x].ndim
    shape, axis = tuple(1 + b.below(n) for n in sizes), b.below(rank)
    highest, drop = sizes[axis] - shape[axis], b.chance(0.5)
    strides = tuple(map(tuple, np.eye(rank, dtype=int).tolist()))
    layout, starts = ((0,) * rank, strides, (), ((axis, highest),)), [b.leaf(b.rng.integers(-1, highest + 2))]
    if b.chance(0.5):
        return b.call("jax.ops.blocks.blocks", x, starts, shape, layout, 0 if drop else None)
    return b.call("jax.ops.blocks.overwrite", x, b.random(shape, b[x].dtype), starts, layout, drop)


FUNCTIONS["jax.ops.kinks.magnitude"] = FUNCTIONS["abs"]
FUNCTIONS["jax.ops.kinks.integer_power"] = reference.power


@known_as("jax.ops.kinks.clamp")
def clamp(low: Value, x: Value, high: Value) -> Value:
    return FUNCTIONS["minimum"](FUNCTIONS["maximum"](x, low), high)


@known_as("jax.ops.scans.running_extreme")
def running_extreme(x: Value, largest: bool, axis: int, reverse: bool) -> Value:
    places, combine = np.arange(x.shape[axis]), FUNCTIONS["maximum" if largest else "minimum"]
    shifts = (np.clip(places + (k if reverse else -k), 0, places[-1]) for k in places)
    return functools.reduce(combine, (moved(np.take, x, shifted, axis) for shifted in shifts))


@step(1)
def kinks(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype.name in _WIDE and np.isfinite(b[x].array).all())
    match b.below(4):
        case 0:
            return b.call("jax.ops.kinks.magnitude", x)
        case 1:
            return b.call("jax.ops.kinks.integer_power", x, b.one_of([3, 4]))
        case 2:
            low, high = (b.leaf(np.array(bound, b[x].dtype), "constant") for bound in (-0.625, 0.875))
            return b.call("jax.ops.kinks.clamp", low, x, high)
    require(b[x].ndim and 0 < b[x].shape[-1] <= 8)
    return b.call("jax.ops.scans.running_extreme", x, b.chance(0.5), b[x].ndim - 1, b.chance(0.5))


@known_as("jax.ops.sampling.threefry_word")
def threefry_word(*words: Value) -> Value:
    *keys, a, b = (np.atleast_1d(word.array) for word in words)
    keys.append(keys[0] ^ keys[1] ^ 0x1BD11BDA)
    a, b = a + keys[0], b + keys[1]
    for count in range(1, 6):
        for turn in _TURNS[(count - 1) % 2]:
            a = a + b
            b = a ^ (b << turn | b >> 32 - turn)
        a, b = a + keys[count % 3], b + keys[(count + 1) % 3] + count
    return Value((a ^ b).reshape(words[-1].shape), "uint32", np.where(words[-1].error > 0, np.inf, 0))


@step(1)
def hashing(b: Builder, x: Ref) -> Ref:
    require(kind(b[x].dtype) in "iu" and not b[x].error.any())
    words = [b.random((), "uint32") for _ in range(3)]
    hashed = b.call("jax.ops.sampling.threefry_word", *words, b.call("astype", x, "uint32"))
    return b.call("astype", hashed, b[x].dtype.name)
