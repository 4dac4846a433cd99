"""The modes of `pad` that compute a border instead of copying it. Each extends one axis."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_array.creation import positions_along
from opweave_array.shapes import broadcast_to, replaced

STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean", "median": "median"}
Pair = tuple[Any, Any]  # for the border before the axis, and for that after it


def _ends(x: Tensor, axis: int, lengths: Pair = (1, 1)) -> list[Tensor]:
    first, last = lengths
    return [x[(slice(None),) * axis + (key,)] for key in (slice(first), slice(last and -last, None))]


def _around(x: Tensor, axis: int, widths: Pair, borders: list[Tensor]) -> Tensor:
    before, after = (
        broadcast_to(ow.astype(border, x.dtype), replaced(x.shape, axis, width))
        for border, width in zip(borders, widths, strict=True)
    )
    return ow.concatenate([before, x, after], axis)


def with_statistic(x: Tensor, axis: int, widths: Pair, lengths: Pair, mode: str) -> Tensor:
    """Borders that hold a statistic of the `lengths` nearest elements, or for None of all."""
    if any(length is not None and length < 1 for length in lengths):
        raise ValueError(f"pad: stat_length must be positive, unlike {lengths}")
    found = [getattr(ow, STATISTICS[mode])(end, axis, keepdims=True) for end in _ends(x, axis, lengths)]
    return _around(x, axis, widths, [ow.round(y) if ow.dtypes.is_integer(x.dtype) else y for y in found])


def with_ramp(x: Tensor, axis: int, widths: Pair, end_values: Pair) -> Tensor:
    """Borders that run straight from the edges to `end_values`."""
    ramps, wide = [], np.promote_types(x.dtype, np.float64)
    for side, (edge, width, end) in enumerate(zip(_ends(x, axis), widths, end_values, strict=True)):
        at, end = positions_along(width, axis, x.ndim), ow.as_tensor(end, wide)
        ramp = end + (width - 1 - at if side else at) * ((edge - end) / width)
        ramps.append(ow.floor(ramp) if ow.dtypes.is_integer(x.dtype) else ramp)
    return _around(x, axis, widths, ramps)


def turned_over(x: Tensor, mirrored: Tensor, axis: int, before: Any, mode: str) -> Tensor:
    """From `x` with mirrored borders, those that are point reflections in its edges."""
    size, (first, last) = x.shape[axis], _ends(x, axis)
    at = positions_along(mirrored.shape[axis], axis, x.ndim) - before
    span = size if mode == "symmetric" else ow.size_from(max, size - 1, 1)
    turns = ow.where(at < 0, at // span, ow.where(at < size, 0, (at - size) // span + 1))
    found = ow.where(turns % 2 == 0, mirrored, -mirrored)
    for edge, count in ((first, -(turns // 2)), (last, (turns + 1) // 2)):
        found = ow.where(count == 0, found, found + ow.astype(2 * count, x.dtype) * edge)
    return found
