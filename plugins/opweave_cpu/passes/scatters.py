"""Arranges scatter-adds in which many values meet in few places, so that threads can share them."""

from __future__ import annotations

import math

from opweave.backend import (
    SCATTER,
    Axis,
    Index,
    Tensor,
    along,
    axes_of,
    core_ops,
    filled,
    hint,
    is_float,
    offset_along,
    reshaped,
    scatter,
    threshold,
    view_over,
)
from opweave_cpu.passes.grouping import WIDE_ROW
from opweave_cpu.target import cache_bytes

_MANY = threshold(1 << 16, small=64)  # values
_MAX_COPIES = 32  # partial results


def arrange_scatter(node: Tensor) -> Tensor | None:
    """Stretches of the values go into copies of the result, which are then added up."""
    if node.op is not SCATTER or node.attrs["mode"] != "add":
        return None
    (base, values, *tables), view = node.inputs, node.attrs["view"]
    first = next((axis for axis in axes_of(values.shape) if axis.extent != 1), None)
    if (
        first not in view.offset.tangled
        or first in view.offset.terms
        or hint(values.size) < _MANY
        or not is_float(node.dtype)
        or node.dtype.itemsize < 4
    ):
        return None
    assert first is not None
    if hint(node.size) * node.dtype.itemsize > cache_bytes() // 2 and _row_width(view.offset) >= WIDE_ROW:
        return None  # sorting the rows by their target is faster
    most = min(_MAX_COPIES, hint(values.size) // (8 * hint(node.size)))
    count = next((n for n in range(most, 1, -1) if first.extent % n == 0), None)
    if count is None:
        return None
    halves = [Axis(-2, count), Axis(-1, first.extent // count)]
    order = [*halves, *axes_of(values.shape)[first.number + 1 :]]
    offset, guard = (index.substitute({first: offset_along(halves)}) for index in view[1:])
    places = view_over(order, offset + along(halves[0]) * node.size, guard)
    parts = scatter(
        filled((count, *node.shape), 0, node.dtype), reshaped(values, places.shape), places, tables
    )
    return base + core_ops.sum(parts, 0)


def _row_width(offset: Index) -> int:
    return math.prod(hint(axis.extent) for axis in offset.axes - offset.tangled)
