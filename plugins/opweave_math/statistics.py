"""Means, spreads and norms, which are sums with some arithmetic around them."""

import builtins
import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import clip, maximum
from opweave_math.comparisons import isfinite, where
from opweave_math.conversions import astype, conj, imag, real
from opweave_math.dtypes import inexact
from opweave_math.exponentials import exp, log, sqrt
from opweave_math.reductions import any, mask_for, masked, max, min, sum
from opweave_math.samples import ANY, sample_along_axes
from opweave_math.signs import abs

_MODERATE = 2.0**12  # within this factor of 1, even the powers in a fourth derivative fit float32
_HEADROOM = 2.0**-16  # an exact factor that lets numbers near the largest be summed


def _count(x: Tensor, axis: Any) -> Any:
    return math.prod(x.shape[a] for a in ow.normalize_axes(axis, x.ndim))


def _widened(x: Tensor, dtype: Any = None) -> tuple[Tensor, np.dtype]:
    """`x` in the dtype to compute in, and the dtype of its mean."""
    result = inexact(x.dtype) if dtype is None else ow.as_dtype(dtype)
    if not ow.dtypes.is_inexact(result):
        raise TypeError(f"dtype must be a float or complex, not {result}")
    return astype(x, ow.dtypes.computed_as(result)), result


@ow.composite(casts=True)
def mean(x: Tensor, *, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    """The arithmetic mean. That of integers is float64, and that of nothing NaN."""
    if dtype is not None and not ow.dtypes.is_inexact(ow.as_dtype(dtype)):  # NumPy sums in that dtype too
        return astype(sum(x, axis, keepdims, dtype=dtype) / _count(x, axis), dtype)
    x, result = _widened(x, dtype)
    return astype(sum(x, axis, keepdims) / _count(x, axis), result)


@ow.reduction(start=-math.inf, name="finite_peak")
def _finite_peak(a: Any, b: Any) -> Any:
    """The largest element, or 0 if that is infinite or there is none."""
    return a if a > b else b


@_finite_peak.finish
def _(peak: Any) -> Any:
    return peak if builtins.abs(peak) < math.inf else 0.0


@_finite_peak.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: tuple[int, ...]) -> Any:
    return ow.Masked(dy / sum(astype(x == y, x.dtype), axis, True), x == y)


def _squared_size(x: Tensor) -> Tensor:
    return real(x) * real(x) + imag(x) * imag(x) if ow.dtypes.is_complex(x.dtype) else x * x


def _unit(size: Tensor, moderate: float = _MODERATE) -> Tensor:
    """What to divide numbers of about this size by: 1, which rounds nothing, unless they are extreme."""
    tiny = float(np.finfo(size.dtype).tiny)
    extreme = (size > moderate) | ((size > 0) & (size < 1 / moderate))
    return ow.stop_gradient(where(extreme, clip(size, tiny, 1 / tiny), 1))


@ow.composite(name="euclidean_norm")
def _euclidean_norm(x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    """`vector_norm` of order 2. At 0 all its derivatives are 0."""
    unit = _unit(_finite_peak(abs(x), axis, True), 2.0**30)  # no derivative sees these squares
    length = sqrt(sum(_squared_size(x * (1 / unit)), axis, keepdims))
    return length * ow.reshape(unit, length.shape)


@_euclidean_norm.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    if not keepdims:
        dy, y = (ow.expand_dims(t, ow.normalize_axes(axis, x.ndim)) for t in (dy, y))
    return dy * where(y == 0, 0, (conj(x) if ow.dtypes.is_complex(x.dtype) else x) / y)


def _power_norm(x: Tensor, axis: Any, keepdims: bool, order: float) -> Tensor:
    """`vector_norm` of any finite order but 0."""
    sizes, at_zero = abs(x), 0 if order > 0 else math.inf
    # In units of the element that counts most, no power exceeds 1. Below order 1 none can overflow.
    dominant = _finite_peak(sizes, axis, True) if order > 0 else -_finite_peak(-sizes, axis, True)
    unit = _unit(dominant, math.inf if 0 < order < 1 else 1)
    total = sum(where(x == 0, at_zero, (sizes / unit) ** order), axis, keepdims)
    return where(total == 0, at_zero, total ** (1 / order)) * ow.reshape(unit, total.shape)


def center_and_scale(x: Any, axis: Any = None) -> tuple[Tensor, Tensor]:
    """Constants with which `(x - center) / scale` is safe to square and sum. Both keep the reduced axes.

    `center` is the mean, rounded, and exact if all elements are equal. `scale` is 1 unless the elements are
    very far apart or very close. Neither has a gradient: use them where the result does not depend on them.
    """
    x = ow.as_tensor(x)
    x, axes = astype(x, ow.dtypes.computed_as(inexact(x.dtype))), ow.normalize_axes(axis, x.ndim)
    # Summed, so that an empty axis gives one zero.
    first = sum(x[tuple(slice(1 if k in axes else None) for k in range(x.ndim))], axes, True)
    gaps = (x - first) * _HEADROOM
    count = ow.size_from(builtins.max, _count(x, axes), 1) * _HEADROOM
    return ow.stop_gradient(first + sum(gaps, axes, True) / count), _unit(sum(abs(gaps), axes, True) / count)


def _deviations(x: Tensor, axis: Any) -> Tensor:
    """`x - mean(x)`, without the error of rounding the mean."""
    near = x - center_and_scale(x, axis)[0]
    return near - mean(near, axis, True)


def _freedom(x: Tensor, count: Any, ddof: Any, correction: Any) -> Tensor:
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction mean the same: give only one of them")
    count = count - (ddof if correction is None else correction)
    return maximum(ow.as_tensor(count, ow.dtypes.real_part(x.dtype)), 0)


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
    squares = sum(_squared_size(_deviations(x, axis)), axis, keepdims)
    return astype(
        squares / _freedom(x, _count(x, axis), ddof, correction),
        ow.dtypes.real_part(result) if dtype is None else result,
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
    length = _euclidean_norm(_deviations(x, axis), axis, keepdims)
    return astype(
        length / sqrt(_freedom(x, _count(x, axis), ddof, correction)),
        ow.dtypes.real_part(result) if dtype is None else result,
    )


def _with_count(x: Any, axis: Any, keepdims: bool, dtype: Any, mask: Any) -> tuple[Tensor, Tensor, Any]:
    """`x` in the dtype to compute in, how many elements `mask` keeps, and the dtype of their mean."""
    x, result = _widened(x if isinstance(x, Tensor) else sum(x, ()), dtype)  # an op keeps all digits
    count = sum(mask_for(x, True if mask is None else mask), axis, keepdims)
    return x, astype(count, ow.dtypes.real_part(x.dtype)), result


@mean.variant
def _masked_mean(
    x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None, *, where: Any = None
) -> Tensor:
    if where is None or where is True:
        return mean(x, axis, keepdims, dtype)
    x, count, result = _with_count(x, axis, keepdims, dtype, where)
    return astype(sum(x, axis, keepdims, where=where) / count, result)


def _take_where_and_mean(op: ow.Op) -> None:
    @op.variant
    def _(
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        dtype: Any = None,
        ddof: float = 0,
        correction: float | None = None,
        *,
        where: Any = None,
        mean: Any = None,
    ) -> Tensor:
        if mean is None and (where is None or where is True):
            return op(x, axis, keepdims, dtype, ddof, correction)
        x, count, result = _with_count(x, axis, keepdims, dtype, where)
        if mean is None:  # the second pass takes out the error of rounding the mean
            x = x - ow.stop_gradient(_masked_mean(x, axis, True, where=where))
        center = _masked_mean(x, axis, True, where=where) if mean is None else ow.as_tensor(mean, x.dtype)
        deviations, freedom = masked(x - center, where, lambda _: 0), _freedom(x, count, ddof, correction)
        if op is var:
            spread = sum(_squared_size(deviations), axis, keepdims) / freedom
        else:
            spread = _euclidean_norm(deviations, axis, keepdims) / sqrt(freedom)
        return astype(spread, ow.dtypes.real_part(result) if dtype is None else result)


_take_where_and_mean(var)
_take_where_and_mean(std)


@ow.composite
def vector_norm(x: Tensor, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, with gradient 0 at 0. `ord` may also be 0 or ±inf, as in NumPy."""
    if isinstance(ord, str) or ord is None:
        raise ValueError(f"ord must be a number, not {ord!r}")
    x, result = _widened(x)
    if ord == 2:
        norm = _euclidean_norm(x, axis, keepdims)
    elif ord == 0:
        norm = sum(x != 0, axis, keepdims)
    elif ord == 1:
        norm = sum(abs(x), axis, keepdims)
    elif ord == math.inf and not (isinstance(count := _count(x, axis), int) and count):
        # The axes may be empty, where `max` has no answer. The sum is there for infinities and NaN.
        total, peak = sum(abs(x), axis, keepdims), _finite_peak(abs(x), axis, keepdims)
        norm = where(any(~isfinite(x), axis, keepdims), total, peak)
    elif math.isinf(ord):
        norm = (max if ord > 0 else min)(abs(x), axis, keepdims)
    else:
        norm = _power_norm(x, axis, keepdims, ord)
    return astype(norm, ow.dtypes.real_part(result))


@ow.composite
def logsumexp(x: Tensor, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow. Of nothing but -inf it is -inf, with gradient 0."""
    x, result = _widened(x)
    peak = ow.stop_gradient(_finite_peak(real(x) if ow.dtypes.is_complex(x.dtype) else x, axis, True))
    total = sum(exp(x - peak), axis, keepdims)
    return astype(
        where(ow.routing(total == 0), -math.inf, log(total)) + ow.reshape(peak, total.shape), result
    )


def _plain_logsumexp(x: np.ndarray, **attrs: Any) -> np.ndarray:
    return np.log(np.exp(x).sum(**attrs))


sample_along_axes(mean, np.mean, ANY, {"axis": (0, -1)})
sample_along_axes(var, np.var, ANY, {"axis": 1, "ddof": 1})
sample_along_axes(std, np.std, ANY, {"axis": -1, "keepdims": True})
sample_along_axes(vector_norm, np.linalg.vector_norm, ANY, {"axis": (0, 2)}, {"axis": 1, "ord": 3})
sample_along_axes(logsumexp, _plain_logsumexp, ANY, {"axis": -1})
sample_along_axes(_finite_peak, np.max, ANY, {"axis": -1})
sample_along_axes(_euclidean_norm, np.linalg.vector_norm, ANY, {"axis": (0, 2), "keepdims": False})
