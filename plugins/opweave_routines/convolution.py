"""Convolution and correlation of vectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_routines.operands import at_least, cast, operand, require_rank


@ow.contraction(name="convolve_window")
def _window(long: Operand, short: Operand, *, start: Any, length: Any) -> Any:
    """`length` elements of the full convolution of two vectors, from `start` on."""
    last = short.size - 1
    return (length,), (short.size,), lambda i, t: long[i + t + (start - last)].padded(0) * short[last - t]


@_window.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, v = rng.normal(size=5), rng.normal(size=3)
    yield Sample(a, v, start=1, length=6, expect=np.convolve(a, v)[1:])


@ow.composite(name="convolve_borders")
def _without_padding(found: Tensor, long: Tensor, short: Tensor, *, start: Any) -> Tensor:
    """The window `found`, summed again tap by tap if the zeros around `long` met an infinity or a NaN."""
    long, short = (cast(x, ow.dtypes.computed_as(found.dtype)) for x in (long, short))

    def add_tap(tap: Tensor, total: Tensor) -> Tensor:
        at = ow.positions(found.size) + start - tap
        term = ow.take(long, at, mode="clip") * short[tap]
        return ow.where(tap == 0, 0, total) + ow.where((at >= 0) & (at < long.size), term, 0)

    # Unlike a branch, a loop of no steps is also skipped under vmap.
    taps = ow.where(ow.all(ow.isfinite(short)), 0, ow.constant(short.size, np.int64))
    return cast(ow.fori_loop(0, taps, add_tap, cast(found, long.dtype)), found.dtype)


@_without_padding.gradient
def _(dy: Tensor, *_tensors: Tensor, start: Any) -> Any:
    return dy, None, None


@_without_padding.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    found = rng.normal(size=4)
    yield Sample(found, rng.normal(size=3), rng.normal(size=2), start=0, expect=found)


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
    found = _window(long, short, start, length)
    if mode == "valid" or not ow.dtypes.is_inexact(short.dtype):
        return found
    return _without_padding(found, long, short, start)


@_convolve.shape
def _(a: Tensor, v: Tensor, *, mode: str, late: bool) -> ow.Spec:
    length = None if a.shape is None or v.shape is None else _length(a, v, mode)
    return ow.Spec((length,), np.result_type(a.dtype, v.dtype))


@_convolve.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, v = rng.normal(size=2), rng.normal(size=5)
    yield Sample(a, v, mode="same", late=False, expect=np.convolve(a, v, "same"))


def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    """`sum(a[m] * v[n - m])` for each `n`: wherever the vectors overlap, or "same" or "valid" for fewer."""
    a, v = (x if x.ndim else x[None] for x in map(operand, (a, v)))
    return _convolve(a, v, mode, False)


def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    """`sum(a[n + k] * conj(v[n]))` for each `k`, in the modes of `convolve`."""
    v = ow.flip(v)
    return _convolve(a, ow.conj(v) if ow.dtypes.is_complex(v.dtype) else v, mode, True)
