"""Convolution and correlation of vectors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_routines.operands import at_least, operand, require_rank


@ow.contraction(name="convolve_window")
def _window(long: Operand, short: Operand, *, start: Any, length: Any) -> Any:
    """`length` elements of the full convolution of two vectors, from `start` on."""
    last = short.size - 1
    return (length,), (short.size,), lambda i, t: long[i + t + (start - last)].padded(0) * short[last - t]


@_window.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, v = rng.normal(size=5), rng.normal(size=3)
    yield Sample(a, v, start=1, length=6, expect=np.convolve(a, v)[1:])


def _length(a: Tensor, v: Tensor, mode: str) -> Any:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    for name, x in (("a", a), ("v", v)):
        require_rank(x, 1, name)
        at_least(x.size, 1, f"the size of {name}")
    longer, full = ow.size_from(max, a.size, v.size), a.size + v.size - 1
    return {"full": full, "same": longer, "valid": 2 * longer - full}[mode]


@ow.composite(name="convolve")
def _convolve(a: Tensor, v: Tensor, *, mode: str, late: bool) -> Tensor:
    """`convolve`. With `late`, a result that cannot be centred on a longer `v` starts one element later."""
    length, swapped = _length(a, v, mode), a.size < v.size
    long, short = (v, a) if swapped else (a, v)
    start = (a.size + v.size - 1 - length + (late and swapped)) // 2
    if mode == "valid" or not ow.dtypes.is_inexact(short.dtype):
        return _window(long, short, start, length)
    # The zeros around `long` are not data, so a NaN that meets only them must not count.
    missing, at = ow.isnan(short), ow.positions(short.size)
    first, last = ow.min(ow.where(missing, at, start + length)), ow.max(ow.where(missing, at, -long.size))
    found, places = (
        _window(long, ow.where(ow.routing(missing), 0, short), start, length),
        start + ow.positions(length),
    )
    return ow.where(ow.routing((places >= first) & (places < last + long.size)), math.nan, found)


@_convolve.shape
def _(a: Tensor, v: Tensor, *, mode: str, late: bool) -> ow.Spec:
    length = None if a.shape is None or v.shape is None else _length(a, v, mode)
    return ow.Spec((length,), np.result_type(a.dtype, v.dtype))


@_convolve.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, v = rng.normal(size=2), rng.normal(size=5)
    yield Sample(a, v, mode="same", late=False, expect=np.convolve(a, v, "same"))


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """`sum(a[m] * v[n - m])` for each `n`: wherever the vectors overlap, or "same" or "valid" for fewer.

    An infinity in the shorter vector makes NaN of the border elements that it has no part in.
    """
    a, v = (x if x.ndim else x[None] for x in map(operand, (a, v)))
    return _convolve(a, v, mode, False)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """`sum(a[n + k] * conj(v[n]))` for each `k`, in the modes of `convolve`."""
    v = ow.flip(v)
    return _convolve(a, ow.conj(v) if ow.dtypes.is_complex(v.dtype) else v, mode, True)
