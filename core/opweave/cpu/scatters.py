"""Arranges scatter-adds in which many values meet in few places, for threads and for accuracy."""

from __future__ import annotations

import math

from opweave.graph.indices import Axis, Index, along, axes_of, offset_along
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor
from opweave.kinds.primitives import SCATTER, filled, reshaped, scatter, view_over
from opweave.modes import threshold
from opweave.registry import core_ops

_MANY = threshold(1 << 16, small=64)  # values
_MAX_COPIES = 32  # partial results
# For each narrow dtype: a wider one, and how many values may meet before it is used.
_WIDER = {"float16": ("float32", 4), "float32": ("float64", 2**20), "complex64": ("complex128", 2**20)}


def arrange_scatter(node: Tensor) -> Tensor | None:
    if node.op is not SCATTER or node.attrs["mode"] != "add":
        return None
    copies = _into_copies(node)
    return _widened(node) if copies is None else copies


def _into_copies(node: Tensor) -> Tensor | None:
    """Stretches of the values go into copies of the result, which are then added up."""
    (base, values, *tables), view = node.inputs, node.attrs["view"]
    first = next((axis for axis in axes_of(values.shape) if axis.extent > 1), None)
    if (
        first not in view.offset.tangled
        or first in view.offset.terms
        or values.size < _MANY
        or node.dtype.kind != "f"
        or node.dtype.itemsize < 4
    ):
        return None
    assert first is not None
    most = min(_MAX_COPIES, values.size // (8 * node.size))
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


def _widened(node: Tensor) -> Tensor | None:
    """A scatter adds one value at a time, so it adds in a wider float where very many may meet."""
    wider = _WIDER.get(node.dtype.name)
    if wider is None:
        return None
    (base, values, *tables), places = node.inputs, node.attrs["view"].offset
    apart: list[Axis] = []  # values that differ along these axes never meet
    for axis in sorted(places.axes - places.tangled, key=lambda axis: (-axis.extent, axis.number)):
        if Index({a: places.terms[a] for a in (*apart, axis)}).distinct([*apart, axis]):
            apart.append(axis)
    if values.size // math.prod(axis.extent for axis in apart) <= wider[1]:
        return None
    wide = SCATTER.apply((as_tensor(base, wider[0]), as_tensor(values, wider[0]), *tables), node.attrs)
    return as_tensor(wide, node.dtype)
