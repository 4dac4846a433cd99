"""How many values fall into each bin."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.differences import diff
from opweave_routines.operands import (
    cast,
    every,
    inexact,
    lying_along,
    operand,
    require_integers,
    require_rank,
    require_real,
    size_of_count,
    unrounded,
    widened,
)
from opweave_routines.searching import searchsorted


def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    """The bin of each of `x`, for edges that rise or fall. With `right`, a bin includes its right edge."""
    x, bins = unrounded(x), unrounded(bins)
    require_real(x, "digitize: x")
    require_rank(bins, 1, "digitize: bins")
    rises, falls = ow.any(bins[1:] > bins[:-1]), ow.any(bins[1:] < bins[:-1])
    falls = ow.required(falls, ~(rises & falls), "digitize: bins must rise throughout or fall throughout")
    places = searchsorted(ow.where(falls, bins[::-1], bins), x, "left" if right else "right")
    return ow.where(falls, bins.size - places, places)


@ow.op(core_axes=1)
def tally(bins: Tensor, *, count: Any) -> ow.Spec:
    """How often each integer below `count` occurs along the last axis. A negative one is an error."""
    return ow.Spec((*bins.shape[:-1], count), np.int64)


@tally.cpu
def _(rows: Any, out: Any) -> None:
    count, signs = np.uint64(out.shape[1]), 0
    for r in range(len(rows)):
        row, counts = rows[r], out[r]
        for i in range(count):
            counts[i] = 0
        for i in range(len(row)):
            signs |= row[i]
            if np.uint64(row[i]) < count:
                counts[np.uint64(row[i])] += 1
    if signs < 0:
        raise ValueError("bincount: x must not be negative")


@tally.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    bins = rng.integers(5, size=20)
    yield Sample(bins, count=3, expect=np.bincount(bins)[:3])


def _totals(bins: Tensor, count: Any, weights: Tensor | None) -> Tensor:
    """The number or the weight of the elements in each bin. Those from bin `count` on are left out."""
    if weights is None:
        return tally(bins, count)
    return ow.take.add_into(ow.zeros(count + 1, weights.dtype), weights, bins, mode="clip")[:count]


def _weights(weights: Any, shape: tuple[Any, ...], name: str) -> Tensor | None:
    if weights is None:
        return None
    weights = operand(weights)
    message = f"{name}: weights must have the shape {shape}, not {weights.shape}"
    if weights.ndim != len(shape):
        raise ow.ShapeError(message)
    for a, b in zip(weights.shape, shape, strict=True):
        ow.same_size(a, b, message)
    return ow.ravel(ow.reshape(weights, shape))


def bincount(x: Any, /, weights: Any = None, minlength: int = 0, *, length: Any = None) -> Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`.

    The size of the result depends on the data. `length` fixes it, as a loop needs, and drops larger values.
    """
    x = ow.as_tensor(x, np.int64 if isinstance(x, list | tuple) and not x else None)
    require_integers(x, "bincount: x")
    require_rank(x, 1, "bincount: x")
    if isinstance(minlength, int) and minlength < 0:
        raise ValueError(f"bincount: minlength must not be negative, unlike {minlength}")
    values, x, weights = x.fixed_value(), cast(x, np.int64), _weights(weights, x.shape, "bincount")
    if length is None and values is not None:
        length = int(values.max()) + 1 if values.size else 0
    if length is None:
        length = ow.max(x, initial=-1) + 1
    length = ow.size_from(max, size_of_count(length), size_of_count(minlength))
    if weights is None:
        return tally(x, length)
    x = ow.required(x, x >= 0, "bincount: x must not be negative")
    return cast(_totals(x, length, widened(weights)), inexact(weights).dtype)


@ow.op(name="estimated_bin_edges")
def _estimated_edges(a: Tensor, ends: Tensor, *, rule: str) -> ow.Spec:
    """Even bin edges between two ends, as many as one of NumPy's named rules finds right for the data."""
    np.histogram_bin_edges([], rule)  # which refuses an unknown name
    return ow.Spec((None,), inexact(a).dtype)


@_estimated_edges.host
def _(a: np.ndarray, ends: np.ndarray, *, rule: str) -> np.ndarray:
    return np.histogram_bin_edges(a, rule, tuple(ends))


_estimated_edges.no_gradient()


@_estimated_edges.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.arange(9), np.array([0, 8]), rule="sqrt", expect=np.linspace(0, 8, 4))


def _ends(a: Tensor, range: Any) -> tuple[Tensor, Tensor]:
    if range is None:
        low, high = ow.min(a, initial=math.inf), ow.max(a, initial=-math.inf)
        low, high = ow.where(low > high, 0, low), ow.where(low > high, 1, high)  # there are no values
    else:
        low, high = (ow.as_tensor(end, np.float64) for end in range)
    usable = ow.isfinite(low) & ow.isfinite(high) & (low <= high)
    margin = (
        ow.required(cast(low == high, low.dtype), usable, "histogram: the range must be finite and rise") / 2
    )
    return low - margin, high + margin


def _is_count(bins: Any) -> bool:
    return isinstance(bins, ow.Size) or not ow.as_tensor(bins).ndim


def _edges(a: Tensor, bins: Any, range: Any) -> Tensor:
    require_real(a, "histogram: the values")
    if isinstance(bins, str):
        return _estimated_edges(a, ow.stack(_ends(inexact(a), range)), bins)
    if not _is_count(bins):
        edges = unrounded(bins)
        require_rank(edges, 1, "histogram: bins")
        return ow.required(edges, edges[:-1] <= edges[1:], "histogram: the edges of the bins must rise")
    bins = size_of_count(bins)
    if not isinstance(bins, ow.Size) and operator.index(bins) < 1:
        raise ValueError(f"histogram: the number of bins must be positive, not {bins}")
    low, high = _ends(widened(a), range)
    at = ow.positions(bins + 1)
    edges = ow.where(at == bins, high, cast(at, low.dtype) * ((high - low) / bins) + low)
    edges = cast(edges, inexact(a).dtype)
    return ow.required(edges, edges[:-1] < edges[1:], "histogram: the range is too narrow for so many bins")


def _bin_of(x: Tensor, edges: Tensor, even: bool) -> Tensor:
    """The bin of each value, or some bin for one outside."""
    if not even:
        return searchsorted(edges[1:-1], x, "right")
    last, wide = edges.size - 2, widened(edges)
    guess = (widened(x) - wide[0]) / (wide[-1] - wide[0]) * (last + 1)
    guess = ow.astype(ow.where(guess > 0, ow.minimum(guess, last), 0), np.int64)  # NaN is no integer
    low, high = (ow.take(edges, i, mode="clip") for i in (guess, guess + 1))
    return ow.clip(guess - (x < low) + (x >= high), 0, last)  # rounding may have missed by one


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    """The edges that `histogram` would use."""
    if isinstance(bins, str) and weights is not None:
        raise TypeError(f"histogram: the rule {bins!r} for the number of bins takes no weights")
    return _edges(ow.ravel(a), bins, range)


def _histogram(
    columns: list[Tensor], edges: list[Tensor], bins: Any, density: Any, weights: Tensor | None
) -> Tensor:
    shape = tuple(along.size - 1 for along in edges)
    cell: Any = 0
    for x, along, count, given in zip(columns, edges, shape, bins, strict=True):
        cell = cell * count + _bin_of(x, along, not isinstance(given, str) and _is_count(given))
    inside = every([(x >= along[0]) & (x <= along[-1]) for x, along in zip(columns, edges, strict=True)])
    terms = (
        None
        if weights is None
        else ow.sum(widened(weights) if ow.dtypes.is_half(weights.dtype) else weights, ())
    )
    totals = ow.reshape(_totals(ow.where(inside, cell, math.prod(shape)), math.prod(shape), terms), shape)
    if not density:
        return totals if weights is None else cast(totals, weights.dtype)
    found = totals / ow.sum(totals)
    for axis, along in enumerate(edges):
        found = found / lying_along(diff(inexact(along)), axis, len(edges))
    return found


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    """The counts in the bins, or their `weights` or `density`, and the bins' edges. The last bin is closed.

    `bins` is a number of even bins over `range`, or the edges. With the name of one of NumPy's rules, such as
    "auto", the sizes depend on the data. The weights get a gradient; counts are constant in `a`.
    """
    a = operand(a)
    edges = histogram_bin_edges(a, bins, range, weights)
    return _histogram([ow.ravel(a)], [edges], [bins], density, _weights(weights, a.shape, "histogram")), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, list[Tensor]]:
    """`histogram` of points: the rows of a matrix, or a list with a vector for each coordinate."""
    if isinstance(sample, list | tuple) and sample and ow.as_tensor(sample[0]).ndim:
        columns = [operand(x) for x in sample]
    else:
        points = operand(sample)
        columns = [points] if points.ndim == 1 else list(ow.unstack(points, axis=1))
    for x in columns:
        require_rank(x, 1, "histogramdd: each coordinate")
        ow.same_size(x.size, columns[0].size, "histogramdd: one coordinate has {} values and another {}")
    bins = bins if isinstance(bins, list | tuple) or not _is_count(bins) else [bins] * len(columns)
    range = [None] * len(columns) if range is None else range
    if not len(bins) == len(range) == len(columns):
        raise ValueError(f"histogramdd: bins and range must have one entry for each of {len(columns)} axes")
    edges = [_edges(*axis) for axis in zip(columns, bins, range, strict=True)]
    weights = _weights(weights, columns[0].shape, "histogramdd")
    return inexact(
        _histogram(columns, edges, bins, density, None if weights is None else inexact(weights))
    ), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`histogramdd` of the points `(x, y)`: the counts, the edges in `x`, and the edges in `y`."""
    if (isinstance(bins, list | tuple) or not _is_count(bins)) and len(bins) != 2:
        bins = [bins, bins]
    counts, (x_edges, y_edges) = histogramdd([x, y], bins, range, density, weights)
    return counts, x_edges, y_edges
