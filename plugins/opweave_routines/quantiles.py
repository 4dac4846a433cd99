"""Medians and quantiles, by selection. The methods are those of Hyndman and Fan, and NumPy's older four."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.averaging import weights_along
from opweave_routines.operands import cast, inexact, operand, require_real, widened
from opweave_routines.ordering import as_rows, order_statistics
from opweave_routines.searching import binary_search

# From the count of elements and the probability, the place among the sorted ones.
_Place = Callable[[Tensor, Tensor], Tensor]


def _plotting_position(alpha: float, beta: float) -> _Place:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Tensor, q: Tensor) -> Tensor:
    place = n * q - 1 - 0.5
    return ow.where(place % 2 == 1, place, ow.floor(place) + 1)  # a tie goes to the even order statistic


_PICKING: dict[str, _Place] = {
    "inverted_cdf": lambda n, q: ow.ceil(n * q - 1),
    "closest_observation": _closest_observation,
    "lower": lambda n, q: ow.floor((n - 1) * q),
    "higher": lambda n, q: ow.ceil((n - 1) * q),
    "nearest": lambda n, q: ow.rint((n - 1) * q),
}
_INTERPOLATING: dict[str, _Place] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (ow.floor((n - 1) * q) + ow.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (ow.floor(n * q - 1) + 1 + ow.ceil(n * q - 1)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _between(low: Tensor, high: Tensor, share: Tensor) -> Tensor:
    """The point at `share` of the way. It is exact at both ends, and there the other may be infinite."""
    gap = high - low
    from_nearer = ow.where(share < 0.5, low + gap * share, high - gap * (1 - share))
    weighted = ow.where(share == 0, low, ow.where(share == 1, high, low * (1 - share) + high * share))
    return ow.where(ow.isfinite(gap) & (share != 0.5), from_nearer, weighted)


def _interpolated(rows: Tensor, place: Tensor, last: Tensor) -> Tensor:
    place = ow.where(place < 0, 0, ow.where(place > last, last, place))  # `clip` would halve a slope in `q`
    below = ow.stop_gradient(ow.maximum(ow.minimum(ow.floor(place), last - 1), 0))
    ranks = ow.astype(ow.concatenate([below, ow.minimum(below + 1, last)], 1), np.int64)
    pairs = ow.reshape(widened(order_statistics(rows, ranks)), (rows.shape[0], 2, place.shape[1]))
    share = cast(place - below, ow.dtypes.real_part(pairs.dtype))
    return cast(_between(pairs[:, 0], pairs[:, 1], share), inexact(rows).dtype)


def _weighted_ranks(rows: Tensor, weights: Tensor, q: Tensor) -> Tensor:
    """The first rank at which the share of all weight so far reaches `q`."""
    weights = ow.required(weights, weights >= 0, "quantile: weights must not be negative")
    weights = ow.where(ow.isnan(rows), 0, cast(weights, np.float64))
    totals = ow.cumsum(ow.take_along_axis(weights, ow.argsort(rows)), 1)
    shares = ow.where(totals == 0, -1, totals / totals[:, -1:])
    ranks = binary_search(shares, ow.broadcast_to(q, (rows.shape[0], q.size)), False)
    usable = ow.isnan(rows).min(1) | ((totals[:, -1] > 0) & ow.isfinite(totals[:, -1]))
    return ow.required(ranks, usable, "quantile: the sum of the weights must be finite and above 0")


def _spec(a: Tensor, q: Tensor, weights: Any, *, axis: Any, method: str, keepdims: bool, **_: Any) -> ow.Spec:
    if method not in _PICKING and method not in _INTERPOLATING:
        raise ValueError(f"method must be one of {[*_INTERPOLATING, *_PICKING]}, not {method!r}")
    if weights is not None and method != "inverted_cdf":
        raise ValueError("weights need method='inverted_cdf'")
    if method != "midpoint":  # the median, which NumPy has for complex numbers too
        require_real(a, "a")
    kept = ow.any(a, axis, keepdims).shape
    shape = None if kept is None or q.shape is None else (*q.shape, *kept)
    return ow.Spec(shape, a.dtype if method in _PICKING else inexact(a).dtype)


@ow.composite(name="quantile")
def _quantile(
    a: Tensor, q: Tensor, weights: Any = None, *, axis: Any, method: str, keepdims: bool, skip_nan: bool
) -> Tensor:
    """`quantile` or `nanquantile`, for probabilities in float64 that have been checked."""
    spec = _spec(a, q, weights, axis=axis, method=method, keepdims=keepdims)
    rows = as_rows(a, axes := ow.normalize_axes(axis, a.ndim))
    if not rows.shape[1]:
        if not ow.dtypes.is_inexact(spec.dtype):
            raise ValueError("an axis of size 0 has nothing to choose from")
        return ow.full(spec.shape, math.nan, spec.dtype)
    q, count = ow.reshape(q, (1, q.size)), ow.constant(rows.shape[1], np.float64)
    may_be_nan, missing = ow.dtypes.is_inexact(a.dtype), ow.isnan(rows)
    if may_be_nan and skip_nan:
        count = cast(ow.sum(~missing, 1, True), np.float64)
        rows = ow.where(missing, math.nan, rows)  # which keeps them out of gradients
    last = ow.maximum(count - 1, 0)
    if method in _INTERPOLATING:
        found = _interpolated(rows, _INTERPOLATING[method](count, q), last)
    elif weights is None:
        found = order_statistics(rows, ow.astype(ow.clip(_PICKING[method](count, q), 0, last), np.int64))
    else:
        weights = as_rows(ow.broadcast_to(weights_along(a, weights, axis), a.shape), axes)
        found = order_statistics(rows, ow.minimum(_weighted_ranks(rows, weights, q), rows.shape[1] - 1))
    if may_be_nan and not skip_nan:
        found = ow.where(ow.any(missing, 1, True), math.nan, found)
    return ow.reshape(found.T, spec.shape)


_quantile.shape(_spec)


@_quantile.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, q = rng.normal(size=(2, 7)), np.array([0.3, 0.9])
    yield Sample(a, q, axis=1, method="linear", keepdims=False, skip_nan=False, expect=np.quantile(a, q, 1))


def _probabilities(q: Any, whole: int, name: str) -> Tensor:
    require_real(ow.as_tensor(q), f"{name}: q")
    q, message = ow.as_tensor(q, np.float64), f"{name}: q must be from 0 to {whole}"
    if (values := q.fixed_value()) is None:
        return ow.required(q, (q >= 0) & (q <= whole), message) / whole
    if not np.all((values >= 0) & (values <= whole)):
        raise ValueError(f"{message}, not {values}")
    return ow.constant(values / whole)


def quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """The values below which the fractions `q` of the elements lie, along new first axes; NaN if one is NaN.

    `method` is any of NumPy's thirteen. Ties share the gradient equally, and `q` gets one too.
    """
    return _quantile(a, _probabilities(q, 1, "quantile"), weights, axis, method, keepdims, False)


def nanquantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile(a, _probabilities(q, 1, "nanquantile"), weights, axis, method, keepdims, True)


def percentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`quantile` for `q` from 0 to 100."""
    return _quantile(a, _probabilities(q, 100, "percentile"), weights, axis, method, keepdims, False)


def nanpercentile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Any = None
) -> Tensor:
    """`percentile` of the elements that are not NaN."""
    return _quantile(a, _probabilities(q, 100, "nanpercentile"), weights, axis, method, keepdims, True)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the two; NaN if one is NaN. Ties share the gradient equally."""
    return _quantile(a, np.float64(0.5), None, axis, "midpoint", keepdims, False)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`median` of the elements that are not NaN."""
    return _quantile(a, np.float64(0.5), None, axis, "midpoint", keepdims, True)


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
    a = operand(a)
    return ow.max(a, axis, keepdims) - ow.min(a, axis, keepdims)
