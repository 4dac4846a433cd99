"""Uniform and normal floats, integers and classes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.comparisons import where
from opweave_math.conversions import astype
from opweave_math.exponentials import log
from opweave_math.hashing import SAMPLE_STREAM, below, hashed, plain_bits
from opweave_math.random.keys import sampler, stream_for
from opweave_math.random.parameters import as_floats, refuse_shape
from opweave_math.random.words import (
    fraction_of,
    known_shape,
    positions_for,
    standard_normal_of,
    waiting_time_of,
)
from opweave_math.reductions import argmax, max


@sampler
def uniform(
    low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Floats spread evenly from `low` up to, but never at, `high`. Differentiable in both."""
    bounds = as_floats("uniform", size, dtype, low, high)
    (start, end), dtype = map(ow.primitives.uniform_value, bounds), bounds[0].dtype
    if None not in (start, end) and not 0 <= end - start <= float(np.finfo(ow.dtypes.computed_as(dtype)).max):
        raise ValueError(
            f"random.uniform: needs low <= high and a range that {dtype} holds, not {start:g} to {end:g}"
        )
    return _uniform(stream_for("uniform", key), *bounds, size)


@sampler
def normal(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Gaussian floats with mean `loc` and standard deviation `scale`. Differentiable in both."""
    if isinstance(scale, int | float | np.number) and scale < 0:
        raise ValueError(f"random.normal: scale must not be negative, not {scale}")
    return _normal(stream_for("normal", key), *as_floats("normal", size, dtype, loc, scale), size)


@sampler
def random(size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Floats spread evenly from 0 up to, but never at, 1."""
    return uniform(size=size, dtype=dtype, key=key)


@sampler
def standard_normal(size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Gaussian floats with mean 0 and standard deviation 1."""
    return normal(size=size, dtype=dtype, key=key)


@sampler
def integers(
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
    *,
    key: Any = None,
) -> Tensor:
    """Integers from `low` up to `high`, or from 0 up to `low`. That bound is drawn only with `endpoint`."""
    dtype = ow.as_dtype(dtype)
    if dtype.kind not in "biu":
        raise TypeError(f"random.integers: dtype must be an integer or bool, not {dtype}")
    refuse_shape("integers", low, size)
    low, high = map(_whole, (0, low) if high is None else (low, high))
    least, most = (0, 1) if ow.dtypes.is_bool(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if type(low) is int and type(high) is int:
        last = high if endpoint else high - 1
        if not least <= low <= last <= most:
            raise ValueError(f"random.integers: {low} to {last} is no range of {dtype}")
    else:
        low, high = (ow.as_tensor(b, np.uint64 if dtype == np.uint64 else np.int64) for b in (low, high))
        last = high if endpoint else high - 1
        low = _checked_bound(low, (low <= high if endpoint else low < high) & (low >= least) & (last <= most))
    # Modulo 2**64, signed and unsigned integers have the same arithmetic.
    bounds = (ow.as_tensor(b % 2**64 if type(b) is int else b, np.uint64) for b in (low, last))
    return astype(_integers(stream_for("integers", key), *bounds, size), dtype)


@sampler
def categorical(logits: Any, size: Any = None, axis: int = -1, *, key: Any = None) -> Tensor:
    """Indices along `axis`, as int64, with the probabilities `softmax(logits)`. -inf is never drawn.

    The other axes of `logits` broadcast to `size`, so `size=(5, batch)` draws five for each row.
    """
    return _categorical(stream_for("categorical", key), logits, size, axis)


def _whole(bound: Any) -> Any:
    if isinstance(bound, int | np.integer) and not ow.is_dynamic(bound):
        return int(bound)
    tensor = ow.as_tensor(bound)
    if not ow.dtypes.is_integer(tensor.dtype):
        raise TypeError(f"random.integers: the bounds must be integers, not {tensor.dtype}")
    return tensor


@ow.elementwise(name="random_checked_bound", types=lambda low, _: (low, bool, low))
def _checked_bound(low: Any, valid: Any) -> Any:
    """`low`, or a ValueError unless the bounds of `random.integers` are `valid`."""
    if not valid:
        raise ValueError("the bounds of random.integers hold no integer, or do not fit its dtype")
    return low


def _drawn_spec(_stream: Tensor, first: Tensor, second: Tensor, *, size: Any) -> ow.Spec:
    return ow.Spec(known_shape(size), first.dtype)


@ow.composite(name="random_uniform")
def _uniform(stream: Tensor, low: Tensor, high: Tensor, *, size: Any) -> Tensor:
    """`random.uniform`, on a stream's key and count."""
    dtype, digits = ow.dtypes.computed_as(low.dtype), np.finfo(low.dtype).nmant + 1
    fraction = fraction_of(hashed(stream, positions_for(size, low, high), 0), dtype, digits)
    if ow.primitives.uniform_value(low) == 0 and ow.primitives.uniform_value(high) == 1:
        return astype(fraction, low.dtype)
    start = astype(low, dtype)
    drawn = astype(start + (astype(high, dtype) - start) * fraction, low.dtype)
    return where(drawn == high, low, drawn)  # `low` lacks just the share that rounds up to `high`


@ow.composite(name="random_normal")
def _normal(stream: Tensor, loc: Tensor, scale: Tensor, *, size: Any) -> Tensor:
    """`random.normal`, on a stream's key and count."""
    dtype, positions = ow.dtypes.computed_as(loc.dtype), positions_for(size, loc, scale)
    drawn = standard_normal_of(hashed(stream, positions, 0), hashed(stream, positions, 1), dtype)
    return astype(loc + scale * drawn, loc.dtype)


@ow.composite(name="random_integers")
def _integers(stream: Tensor, low: Tensor, last: Tensor, *, size: Any) -> Tensor:
    """`random.integers` from `low` to `last`, as uint64, on a stream's key and count."""
    positions = positions_for(size, low, last)
    return low + below(hashed(stream, positions, 0), hashed(stream, positions, 1), last - low + 1)


@ow.composite(name="random_categorical")
def _categorical(stream: Tensor, logits: Tensor, *, size: Any, axis: int) -> Tensor:
    """`random.categorical`, on a stream's key and count: the largest logit after Gumbel noise."""
    axis = ow.normalize_axis(axis, logits.ndim)
    if ow.dtypes.is_complex(logits.dtype):
        raise TypeError("logits must be real")
    dtype = ow.as_dtype(np.float64 if logits.dtype == np.float64 else np.float32)
    logits = ow.transpose(astype(logits, dtype), (*(a for a in range(logits.ndim) if a != axis), axis))
    shape = logits.shape[:-1] if size is None else size if isinstance(size, tuple) else (size,)
    wait = waiting_time_of(hashed(stream, positions_for((*shape, logits.shape[-1]), logits), 0), dtype)
    return argmax(logits - max(logits, -1, True) - log(wait), -1)  # huge logits would swallow the noise


@_categorical.shape
def _(stream: Tensor, logits: Tensor, *, size: Any, axis: int) -> ow.Spec:
    return ow.Spec(_drawn_spec(stream, logits, logits, size=size).shape, np.int64)


for _op in (_uniform, _normal, _integers):
    _op.shape(_drawn_spec)


def _sample(op: ow.Op, expect: Callable[..., Any], *parameters: Any, **attrs: Any) -> None:
    """`expect` gets two draws of 64 bits for the shape (3, 7), and the parameters."""

    @op.samples
    def _(_rng: np.random.Generator) -> Any:
        draws = [plain_bits(np.arange(21).reshape(3, 7), draw) for draw in (0, 1)]
        yield ow.Sample(SAMPLE_STREAM, *parameters, expect=expect(*draws, *parameters), **attrs)


def _plain_normal(a: np.ndarray, b: np.ndarray, loc: Any, scale: Any) -> np.ndarray:
    return loc + scale * np.sqrt(-2 * np.log(a / 2.0**64)) * np.cos(math.tau * (b / 2.0**64))


def _plain_integers(a: np.ndarray, _b: np.ndarray, low: Any, last: Any) -> np.ndarray:
    return low + (a / 2.0**64 * (last - low + 1)).astype(np.uint64)


def _plain_categorical(a: np.ndarray, _b: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return np.argmin(-np.log1p(-(a / 2.0**64)) / np.exp(logits), -1)


_ROW = np.linspace(1, 2, 7)
_sample(_uniform, lambda a, _, low, high: low + (high - low) * (a / 2.0**64), -_ROW, _ROW, size=(3, 7))
_sample(_normal, _plain_normal, -_ROW, _ROW, size=(3, 7))
_sample(_integers, _plain_integers, np.array(3, np.uint64), np.array(11, np.uint64), size=(3, 7))
_sample(_categorical, _plain_categorical, _ROW, size=(3,), axis=-1)
_checked_bound.samples(lambda _: [ow.Sample(np.arange(3), np.ones(3, bool), expect=np.arange(3))])
