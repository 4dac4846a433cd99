"""Steps for `x.at[...]`, `unique` and `nonzero` with given sizes, and `vecdot`."""

from __future__ import annotations

import numpy as np

from fuzzer import bounded
from fuzzer.bounded import Value, cast, divide, kind, multiply, reshape, where
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, conj, known_as, moved
from fuzzer.steps import step

_UPDATES = {
    "set": lambda _old, new: new,
    "add": bounded.add,
    "multiply": multiply,
    "divide": divide,
    "min": FUNCTIONS["minimum"],
    "max": FUNCTIONS["maximum"],
}
_METHODS = {  # by the kind of dtype
    "b": ["set", "multiply"],
    "i": ["set", "add", "multiply", "min", "max"],
    "u": ["set", "add", "multiply", "min", "max"],
    "f": ["set", "add", "multiply", "multiply", "divide", "min", "max"],
    "c": ["set", "add", "multiply", "divide"],
}


@step(3)
def updating(b: Builder, x: Ref) -> Ref:
    shape, dtype = b[x].shape, b[x].dtype
    axis = b.one_of(range(len(shape)))
    count, mode = b.one_of([(), (1,), (3,), (3,), (17,), (2, 3)]), b.one_of(["raise"] * 3 + ["drop", "clip"])
    require(shape[axis])
    indices = b.indices(count, shape[axis] + 2 * (mode != "raise"))
    values = b.random((*shape[:axis], *count, *shape[axis + 1 :]) if b.chance(0.9) else (), dtype)
    return b.call("custom.at", x, b.one_of(_METHODS[kind(dtype)]), axis, indices, values, mode)


@known_as("custom.at")
def _at(x: Value, method: str, axis: int, indices: Value, values: Value, mode: str) -> Value:
    """One slice after another."""
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    values = bounded.broadcast_to(values, (*before, *indices.shape, *after))
    values, old = reshape(values, (*before, indices.size, *after)), x
    if method == "add":  # the values are summed before they meet their base
        x = Value(np.zeros(x.shape), x.dtype)
    for number, index in enumerate(indices.array.ravel().tolist()):
        place = min(max(index, -size), size - 1) if mode == "clip" else index
        if -size <= place < size:
            here = (np.arange(size) == place % size).reshape(size, *[1] * len(after))
            new = _UPDATES[method](moved(np.take, x, [place], axis), moved(np.take, values, [number], axis))
            x = where(Value(here, bool), new, x)
    return bounded.add(old, x) if method == "add" else x


@step(1)
def searching(b: Builder, x: Ref) -> Ref:
    """The order of floats within rounding of each other would be anyone's guess, so it takes exact values."""
    require(b[x].size and not b[x].inexact and not b[x].error.any())
    return b.call(b.one_of(["unique", "flatnonzero"]), x, size=b.size(), fill_value=1)


def _fitted(found: np.ndarray, x: Value, size: int, fill_value: int) -> Value:
    array = np.concatenate([found, np.full(size, fill_value, found.dtype)])[:size]
    return Value(array, array.dtype, x.error.any())


FUNCTIONS["unique"] = lambda x, **options: _fitted(np.unique(x.array), x, **options)
FUNCTIONS["flatnonzero"] = lambda x, **options: _fitted(np.flatnonzero(x.array), x, **options)


@step(1)
def vector_products(b: Builder, x: Ref) -> Ref:
    shape = b[x].shape
    axis = b.one_of(range(-len(shape), 0))
    return b.call("vecdot", x, b.random(shape[b.one_of([0, axis]) :], b[x].dtype), axis=axis)


@known_as("vecdot")
def _vecdot(a: Value, b: Value, axis: int) -> Value:
    wide = np.dtype("f4") if a.dtype == "f2" else a.dtype
    left = conj(a) if kind(a.dtype) == "c" else cast(a, wide)
    total = bounded.total(multiply(left, cast(b, wide)), (axis % a.ndim,))
    return cast(reshape(total, np.delete(a.shape, axis).tolist()), a.dtype)


@known_as("sliding_window_view")
def sliding_window_view(x: Value, window_shape: int, axis: int) -> Value:
    return moved(np.lib.stride_tricks.sliding_window_view, x, window_shape, axis)


@step(1)
def windowed(b: Builder, x: Ref) -> Ref:
    require(b[x].ndim and 0 < 3 * b[x].size <= b.budget)
    axis = b.below(b[x].ndim)
    return b.call("sliding_window_view", x, 1 + b.below(min(3, b[x].shape[axis])), axis)


@step(1)
def running_logsumexp(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("f4", "f8") and b[x].ndim and 0 < b[x].size <= 200)
    return b.call("logcumsumexp", x, axis=b.below(b[x].ndim))


@known_as("logcumsumexp")
def _logcumsumexp(x: Value, axis: int) -> Value:
    prefixes = (moved(np.take, x, range(end + 1), axis) for end in range(x.shape[axis]))
    return FUNCTIONS["concatenate"]([FUNCTIONS["logsumexp"](part, axis, True) for part in prefixes], axis)


@step(1)
def from_parts(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("f4", "f8"))
    return b.call("complex_from_parts", x, b.random(b[x].shape, b[x].dtype))


@known_as("complex_from_parts")
def _complex_from_parts(real: Value, imaginary: Value) -> Value:
    dtype = np.result_type(real.dtype, np.complex64)
    return bounded.add(cast(real, dtype), multiply(cast(imaginary, dtype), Value(np.array(1j), dtype)))


@step(1)
def reading_bits(b: Builder, x: Ref) -> Ref:
    require(kind(b[x].dtype) == "f" and not b[x].error.any())
    return b.call("bitcast", b.call("abs", x), f"i{b[x].dtype.itemsize}")


@known_as("bitcast")
def _bitcast(x: Value, dtype: str) -> Value:
    return Value(x.array.astype(x.dtype).view(dtype), dtype, np.where(x.error > 0, np.inf, 0))
