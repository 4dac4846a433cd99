"""Arranges each product for the register tiles: which operand gives the columns, and what is copied first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opweave.backend import as_sum, leads
from opweave_cpu.codegen.microkernel import tile_for
from opweave_cpu.passes.scatters import arrange_scatter
from opweave_cpu.schedule.invariant import Resting
from opweave_cpu.target import machine_cpus, partial_tasks, target
from opweave_cpu.codegen.tiles import GATHERED_BYTES, TILE_DEPTH, TILE_ROWS, Tiling
from opweave.backend import indices
from opweave.backend import ALWAYS, Axis, Index, along, axes_of, offset_along
from opweave.backend import as_tensor
from opweave.backend import Tensor
from opweave.backend import DOT, GATHER, gather, reshaped, view_over
from opweave.backend import threshold

_FAR = threshold(2048, small=128)  # bytes between an operand's lines at which they crowd into few cache sets
_SPARSE = 8  # widths of a panel between its lines, at which it can use only that part of a cache
_SHORT_LOOP = 8  # steps that do not pay for starting a loop
_WIDE = threshold(32, small=8)  # columns that fill a tile well
_REUSED = threshold(48, small=4)  # rows or columns over which a copy pays for itself
# Bytes of an operand that no longer stays in a core's cache beside the other.
_LARGE = threshold(256 << 10, small=2 << 10)


def arrange(resting: Resting | None, node: Tensor) -> Tensor | None:
    if resting:
        resting.see(node)
    if node.op is not DOT:
        return arrange_scatter(node)
    if "tiling" in node.attrs:
        return None
    if node.dtype == np.float16:
        return as_tensor(
            DOT.apply(tuple(as_tensor(x, np.float32) for x in node.inputs), node.attrs), node.dtype
        )
    axes = axes_of(node.shape + node.attrs["summed"])
    kept, summed = (
        [axis for axis in part if axis.extent > 1] for part in (axes[: node.ndim], axes[node.ndim :])
    )
    (a, b), (a_offset, b_offset) = node.inputs, node.attrs["offsets"]
    if kept and kept[-1] in a_offset.axes:
        a, b, a_offset, b_offset = b, a, b_offset, a_offset
    columns: list[Axis] = []
    while kept and kept[-1] in b_offset.axes - a_offset.axes:
        columns.insert(0, kept.pop())
    rows = math.prod(axis.extent for axis in kept if axis not in b_offset.axes)
    while (
        len(columns) > 1
        and columns[-1].extent >= _WIDE
        and _unit_stride(b_offset, columns[-1:])
        and not _unit_stride(b_offset, columns)
    ):
        kept.append(columns.pop(0))  # such as the heads of attention: an outer loop costs less than a copy
    contiguous = _unit_stride(b_offset, columns)
    if node.dtype.kind != "f" or not summed or not columns or (rows == 1 and not contiguous):
        return as_sum(node, kept + columns, summed)

    # Read the first operand forwards and in order, so that a flipped filter's axes can still merge.
    flips = {k: indices.number(k.extent - 1) - along(k) for k in summed if a_offset.terms.get(k, 0) < 0}
    column = Axis(len(axes), math.prod(axis.extent for axis in columns))
    merged = dict(zip(columns, indices.unravel(along(column), [c.extent for c in columns]), strict=True))
    a_offset, b_offset = a_offset.substitute(flips), b_offset.substitute({**flips, **merged})
    summed.sort(key=lambda axis: -a_offset.terms.get(axis, 0))
    outer = [axis for axis in kept if axis in b_offset.axes]
    depth, size = math.prod(axis.extent for axis in summed), node.dtype.itemsize
    width = tile_for(column.extent, node.dtype, single_row=rows == 1).width
    sizes = _Sizes(a.size * size, b.size * size, node.size * size, rows, depth)
    divisible = column.extent >= width * machine_cpus()
    wide = divisible and not outer
    leading = leads(summed[0], a_offset, b_offset)
    shared = _shared(sizes, summed[0], leading=leading, wide=wide)
    shared = "rows" if shared == "depth" and not contiguous else shared
    if shared == "rows" and wide and leading and kept and _uneven(kept[0].extent):
        shared = "columns"
    # Weights that rest are packed once, and then stream from memory in the order that they are read.
    free = resting is not None and resting.has(b) and sizes.b > _LARGE and divisible
    if free and (shared == "depth" or (kept and _uneven(kept[0].extent))):
        shared = "columns"
    if leading and shared != "depth" and summed[-1].extent < _SHORT_LOOP:
        summed.sort(key=lambda axis: axis.extent)  # small images: the batch makes the better inner loop

    def far(offset: Index, nbytes: int) -> bool:
        return abs(offset.terms.get(summed[-1], 0)) * size >= nbytes and depth >= _REUSED

    crowded = far(b_offset, min(_FAR, _SPARSE * width * size)) and rows >= _REUSED
    # Vectors that straddle cache lines take twice the loads and more of the cache.
    crowded |= column.extent * size % target().vector_bytes != 0 and min(rows, depth) >= 1.5 * _REUSED
    # A panel that one task reads alone is best copied there and then.
    own = shared == "depth" or (shared == "columns" and depth * width * size <= GATHERED_BYTES)
    packed = not contiguous or (crowded and not own) or free
    tiling = Tiling(width if packed else 0, shared, gathers=crowded and not packed)
    if packed:
        b, b_offset = _packed(b, b_offset, outer, summed, column, width)
    used = [axis for axis in kept + summed if axis in a_offset.axes]
    copy_pays = shared != "depth" and column.extent >= 8 * _REUSED
    if far(a_offset, _FAR) and copy_pays and math.prod(axis.extent for axis in used) <= a.size:
        a, a_offset = gather(a, view_over(used, a_offset)), offset_along(used)
    order = [*kept, column, *summed]
    extents = tuple(axis.extent for axis in order)
    renamed = dict(zip(order, map(along, axes_of(extents)), strict=True))
    attrs = {
        "shape": extents[: len(kept) + 1],
        "summed": extents[len(kept) + 1 :],
        "offsets": (a_offset.substitute(renamed), b_offset.substitute(renamed)),
        "tiling": tiling,
    }
    return reshaped(DOT.apply((_own_copy(a, node), b if packed else _own_copy(b, node)), attrs), node.shape)


class _Sizes(NamedTuple):
    a: int  # bytes
    b: int
    result: int
    rows: int
    depth: int


def _shared(sizes: _Sizes, first: Axis, *, leading: bool, wide: bool) -> str:
    """What the threads divide among them: preferably something that keeps the largest array apart.

    `leading` says that the sum runs over both operands' first axis, as for a weight's gradient. It can then
    follow them row by row, or else is divided as the product with that weight is, so that each thread
    updates the part that it reads.
    """
    tasks, operands = partial_tasks(first.extent), sizes.a + sizes.b
    spare = operands if leading else operands // 4 if sizes.rows <= 4 * TILE_ROWS else 0
    if tasks * sizes.result <= spare and sizes.depth >= tasks * TILE_DEPTH and sizes.result <= 2 * _LARGE:
        return "depth"
    if leading and sizes.result > sizes.b:
        forward = _Sizes(sizes.a, sizes.result, sizes.b, sizes.depth, sizes.rows)
        like = _shared(forward, Axis(0, sizes.rows), leading=False, wide=wide)
        return "columns" if like == "columns" else "rows"
    return "columns" if wide and sizes.b > max(_LARGE, min(sizes.a, 4 * _LARGE)) else "rows"


def _uneven(extent: int) -> bool:
    """Whether threads that divide so few rows, such as a filter's, would idle for long."""
    return -extent % machine_cpus() > extent / 8


def _unit_stride(offset: Index, axes: Sequence[Axis]) -> bool:
    return Index({axis: offset.terms[axis] for axis in axes}) == offset_along(axes)


def _packed(
    b: Tensor, offset: Index, outer: Sequence[Axis], summed: Sequence[Axis], column: Axis, width: int
) -> tuple[Tensor, Index]:
    """A copy in panels: `width` columns at a time, for all of the summed axes, with zeros past the last."""
    panel, within = Axis(column.number + 1, math.ceil(column.extent / width)), Axis(column.number + 2, width)
    source = offset_along([panel, within])
    order = [*outer, panel, *summed, within]
    copy = gather(
        b, view_over(order, offset.substitute({column: source}), indices.inside(source, column.extent))
    )
    return copy, offset_along(order).substitute(
        {panel: along(column) // width, within: along(column) % width}
    )


def _own_copy(operand: Tensor, reader: Tensor) -> Tensor:
    """A padded operand is made anew for each product, so that it lives only in the cache, just before it."""
    if operand.op is GATHER and operand.attrs["view"].guard != ALWAYS and operand.size > reader.size // 64:
        return GATHER.apply(operand.inputs, {**operand.attrs, "reader": reader.serial})
    return operand
