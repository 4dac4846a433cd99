"""Piecewise linear interpolation in a table."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.operands import at_least, cast, require_rank, require_real, unrounded
from opweave_routines.searching import searchsorted


def _periodic(xp: Tensor, fp: Tensor, period: Tensor) -> tuple[Tensor, Tensor]:
    """The table within one period, in order, and one more point on either side."""
    order = ow.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    return ow.concatenate([xp[-1:] - period, xp, xp[:1] + period]), ow.pad(fp, 1, "wrap")


def _on_segments(x: Tensor, xp: Tensor, fp: Tensor) -> Tensor:
    first = ow.minimum(searchsorted(xp, x, "right") - 1, xp.size - 2)
    (x0, x1), (f0, f1) = ([ow.take(t, i, mode="clip") for i in (first, first + 1)] for t in (xp, fp))
    slope = ow.where(x1 == x0, 0, (f1 - f0) / (x1 - x0))
    at_end = x >= x1  # measured from there, the last knot is exact too
    knot, value = ow.where(at_end, x1, x0), ow.where(at_end, f1, f0)
    y = value + slope * (x - knot)
    # Beside an infinity the line gives NaN, even where the value is plain.
    mended = ow.where((x == knot) | ((f0 == f1) & (x == x)), value, f1 + slope * (x - x1))
    return ow.where(ow.isnan(y), mended, y)


@ow.composite(name="interp")
def _interp(
    x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    """`interp`, of tensors."""
    for name, table in (("xp", xp), ("fp", fp)):
        require_rank(table, 1, name)
    for name, places in (("x", x), ("xp", xp)):
        require_real(places, name)
    at_least(ow.same_size(xp.size, fp.size, "xp has {} points but fp has {}"), 1, "the number of points")
    floats = [t.dtype for t in (x, xp, fp) if ow.dtypes.is_inexact(t.dtype)]
    result = functools.reduce(np.promote_types, floats or [np.dtype(np.float64)])
    dtype = ow.dtypes.computed_as(result)
    real = ow.dtypes.real_part(dtype)
    if any(ow.dtypes.is_integer(t.dtype) and t.dtype.itemsize > 2 for t in (x, xp)):
        real, dtype = np.dtype(np.float64), np.promote_types(dtype, np.float64)  # such as timestamps
    x, xp, fp = cast(x, real), cast(xp, real), cast(fp, dtype)
    if period is not None:
        period = ow.required(abs(cast(period, real)), period != 0, "interp: period must not be 0")
        return cast(_on_segments(x % period, *_periodic(xp, fp, period)), result)
    before, after = (
        fp[0] if left is None else cast(left, dtype),
        fp[-1] if right is None else cast(right, dtype),
    )
    return cast(ow.where(x < xp[0], before, ow.where(x > xp[-1], after, _on_segments(x, xp, fp))), result)


@_interp.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, xp, fp = np.array([-1, 0.4, 0.6, 2.5, 9]), np.array([0.0, 1, 3]), rng.normal(size=3)
    yield Sample(x, xp, fp, expect=np.interp(x, xp, fp))


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    """At `x`, the straight lines through the points `(xp, fp)`, where `xp` rises. All get gradients.

    Outside the table it is `left` and `right`, or else the nearest value, or with `period` it repeats. At a
    knot the slope is that of the next segment, and at the last knot that of the last segment.
    """
    if any(hasattr(t, "dtype") and ow.dtypes.is_integer(ow.as_tensor(t).dtype) for t in (x, xp)):
        x, xp = unrounded(x), unrounded(xp)  # beside integers alone, Python floats would be float32
    return _interp(x, xp, fp, left, right, period)
