"""Means, spreads and norms, which are sums with some arithmetic around them."""

import builtins
import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import maximum
from opweave_math.comparisons import where
from opweave_math.conversions import astype, imag, real
from opweave_math.dtypes import at_least_single, inexact, real_part
from opweave_math.exponentials import exp, log, sqrt
from opweave_math.reductions import max, min, sum
from opweave_math.samples import ANY, sample_along_axes
from opweave_math.signs import abs


def _count(x: Tensor, axis: Any) -> Any:
    return math.prod(x.shape[a] for a in ow.normalize_axes(axis, x.ndim))


def _widened(x: Tensor, dtype: Any = None) -> tuple[Tensor, np.dtype]:
    """`x` in the dtype to compute in, and the dtype of its mean."""
    result = inexact(x.dtype) if dtype is None else ow.as_dtype(dtype)
    if result.kind not in "fc":
        raise TypeError(f"dtype must be a float or complex, not {result}")
    return astype(x, at_least_single(result)), result


def _squared_size(x: Tensor) -> Tensor:
    return real(x) * real(x) + imag(x) * imag(x) if x.dtype.kind == "c" else x * x


def _root(x: Tensor) -> Tensor:
    """The square root of a sum of squares, whose gradient at 0 is 0 rather than 0 * inf."""
    return where(x == 0, 0, sqrt(x))


@ow.composite(casts=True)
def mean(x: Tensor, *, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The arithmetic mean. That of integers is float64, and that of nothing NaN."""
    if dtype is not None and ow.as_dtype(dtype).kind not in "fc":  # NumPy sums in that dtype too
        return astype(sum(x, axis, keepdims, dtype=dtype) / _count(x, axis), dtype)
    x, result = _widened(x, dtype)
    return astype(sum(x, axis, keepdims) / _count(x, axis), result)


def _variance(x: Tensor, axis: Any, keepdims: bool, ddof: Any, correction: Any) -> Tensor:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction mean the same: give only one of them")
    squares = sum(_squared_size(x - mean(x, axis, True)), axis, keepdims)
    fewer, count = ddof if correction is None else correction, _count(x, axis)
    return squares / (count if fewer == 0 else maximum(ow.constant(count - fewer, squares.dtype), 0))


@ow.composite(casts=True)
def var(
    x: Tensor,
    *,
    axis: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    ddof: float = 0,
    correction: float | None = None,
) -> Tensor:
    """The sum of squared distances from the mean, over their count less `ddof` (also named `correction`)."""
    x, result = _widened(x, dtype)
    return astype(
        _variance(x, axis, keepdims, ddof, correction), real_part(result) if dtype is None else result
    )


@ow.composite(casts=True)
def std(
    x: Tensor,
    *,
    axis: Any = None,
    keepdims: bool = False,
    dtype: Any = None,
    ddof: float = 0,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`. Where all elements equal their mean, its gradient is 0."""
    x, result = _widened(x, dtype)
    return astype(
        _root(_variance(x, axis, keepdims, ddof, correction)), real_part(result) if dtype is None else result
    )


@ow.composite
def vector_norm(x: Tensor, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, with gradient 0 at 0. `ord` may also be 0 or ±inf, as in NumPy."""
    if isinstance(ord, str) or ord is None:
        raise ValueError(f"ord must be a number, not {ord!r}")
    x, result = _widened(x)
    if ord == 2:
        norm = _root(sum(_squared_size(x), axis, keepdims))
    elif ord == 0:
        norm = sum(x != 0, axis, keepdims)
    elif ord == 1 or (ord == math.inf and _count(x, axis) == 0):
        norm = sum(abs(x), axis, keepdims)
    elif math.isinf(ord):
        norm = (max if ord > 0 else min)(abs(x), axis, keepdims)
    else:
        total = sum(where(x == 0, 0 if ord > 0 else math.inf, abs(x) ** ord), axis, keepdims)
        norm = where(total == 0, 0 if ord > 0 else math.inf, total ** (1 / ord))
    return astype(norm, real_part(result))


@ow.reduction(start=-math.inf, name="finite_peak")
def _finite_peak(a: Any, b: Any) -> Any:
    """What to subtract before `exp`: the largest element, or 0 if that is infinite or there is none."""
    return a if a > b else b


@_finite_peak.finish
def _(peak: Any) -> Any:
    return peak if builtins.abs(peak) < math.inf else 0.0


@_finite_peak.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: tuple[int, ...]) -> Any:
    return ow.Masked(dy / sum(astype(x == y, x.dtype), axis, True), x == y)


@ow.composite
def logsumexp(x: Tensor, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. Of nothing but -inf it is -inf, with gradient 0."""
    x, result = _widened(x)
    peak = ow.stop_gradient(_finite_peak(real(x) if x.dtype.kind == "c" else x, axis, True))
    total = sum(exp(x - peak), axis, keepdims)
    return astype(where(total == 0, -math.inf, log(total)) + ow.reshape(peak, total.shape), result)


def _plain_logsumexp(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return np.log(np.exp(x).sum(**attrs))


sample_along_axes(mean, np.mean, ANY, {"axis": (0, -1)})
sample_along_axes(var, np.var, ANY, {"axis": 1, "ddof": 1})
sample_along_axes(std, np.std, ANY, {"axis": -1, "keepdims": True})
sample_along_axes(vector_norm, np.linalg.vector_norm, ANY, {"axis": (0, 2)}, {"axis": 1, "ord": 3})
sample_along_axes(_finite_peak, np.max, ANY, {"axis": -1})
sample_along_axes(logsumexp, _plain_logsumexp, ANY, {"axis": -1})
