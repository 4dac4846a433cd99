"""Arranges each contraction for the register tiles: which operand gives the columns, and what is copied."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import opweave as ow
from opweave.backend import (
    ALWAYS,
    BFLOAT16,
    DOT,
    GATHER,
    Axis,
    Changes,
    Index,
    Invariance,
    Nest,
    Tensor,
    along,
    as_half,
    as_sum,
    axes_of,
    barrier,
    computed_as,
    gather,
    hint,
    indices,
    is_dynamic,
    is_float,
    leads,
    offset_along,
    reshaped,
    seen_through,
    threshold,
    view_over,
)
from opweave_cpu.codegen.microkernel import Tile, best_interleaved, tile_for
from opweave_cpu.codegen.tiles import GATHERED_BYTES, TILE_DEPTH, TILE_ROWS, Split, Tiling
from opweave_cpu.passes.pairs import pairing_for
from opweave_cpu.target import cache_bytes, machine_cpus, partial_tasks, target

_FAR = threshold(2048, small=128)  # bytes between an operand's lines at which they crowd into few cache sets
_SPARSE = 8  # widths of a panel between its lines, at which it can use only that part of a cache
_SHORT_LOOP = 8  # steps that do not pay for starting a loop
_WIDE = threshold(32, small=8)  # columns that fill a tile well
_SHARED_COLUMNS = threshold(8, small=2)  # with fewer, another axis fills the lanes better
_STRIP, _STRIPS = threshold(64, small=8), threshold(8, small=2)  # bytes; as many as make it pay
_TURNING = threshold(4, small=2)  # times fewer elements that a transposed contraction must copy
_FEW = threshold(16, small=3)  # rows or columns, with which reading the other operand takes all the time
_VERY_DEEP = threshold(8192, small=64)
_REUSED = threshold(48, small=4)  # rows or columns over which a copy pays for itself
_MANY_ROWS = threshold(768, small=4)  # that pay for packing an operand element by element
_WORTH_TURNING = 1.06  # times faster
# Bytes of an operand that no longer stays in a core's cache beside the other.
_LARGE = threshold(256 << 10, small=2 << 10)


class _Operand(NamedTuple):
    tensor: Tensor
    offset: Index

    @property
    def nbytes(self) -> int:
        return hint(self.tensor.size) * self.tensor.dtype.itemsize

    def stride(self, axis: Axis) -> int:
        return self.offset.terms.get(axis, 0)

    def runs_along(self, axes: Sequence[Axis]) -> bool:
        """Say whether these axes, in row-major order, walk through neighbouring elements."""
        return Index({axis: self.stride(axis) for axis in axes if axis in self.offset.terms}) == offset_along(
            axes
        )

    def run_among(self, axes: Sequence[Axis]) -> list[Axis]:
        """Return the most of the last axes that walk through neighbouring elements."""
        ends = (list(axes[start:]) for start in range(len(axes)))
        return next((end for end in ends if self.runs_along(end)), [])


@dataclass(frozen=True)
class _Matmul:
    """A contraction seen as `left @ right`, where as a rule only `right` depends on the column."""

    left: _Operand
    right: _Operand
    others: list[Axis]  # the parallel axes besides the column: the rows, and those that `right` depends on
    column: Axis
    summed: list[Axis]
    contiguous: bool  # neighbouring columns of `right` are neighbours in memory

    @property
    def outer(self) -> list[Axis]:
        return [axis for axis in self.others if axis in self.right.offset.axes]

    @property
    def columnwise(self) -> bool:
        """Whether each column has its own `left`, as in a depthwise convolution."""
        return self.column in self.left.offset.axes

    @property
    def rows(self) -> int:
        return _row_count(self.others, self.right)

    @property
    def depth(self) -> int:
        return _count(self.summed)

    @property
    def lane(self) -> np.dtype:
        """What one lane of a vector holds of an operand."""
        return computed_as(self.left.tensor.dtype)

    @property
    def itemsize(self) -> int:
        return self.lane.itemsize

    @property
    def panel_width(self) -> int:
        return tile_for(hint(self.column.extent), self.lane, single_row=self.rows == 1).width

    @property
    def has_a_panel_for_each_cpu(self) -> bool:
        return hint(self.column.extent) >= self.panel_width * machine_cpus()

    @property
    def sum_leads(self) -> bool:
        """Say whether the sum runs over both operands' first axis, as for a weight's gradient."""
        return leads(self.summed[0], self.left.offset, self.right.offset)

    @property
    def run_of_terms(self) -> list[Axis]:
        return self.left.run_among(self.summed)

    def lines_are_far_apart(self, operand: _Operand, nbytes: int) -> bool:
        return abs(hint(operand.stride(self.summed[-1]))) * self.itemsize >= nbytes and self.depth >= _REUSED


def arrange_contraction(
    node: Tensor, invariance: Invariance, *, fuse: bool, in_region: bool
) -> Tensor | None:
    if "tiling" in node.attrs:
        return None
    if (dtype := computed_as(node.dtype)) != node.dtype:
        return ow.as_tensor(
            DOT.apply(tuple(ow.as_tensor(x, dtype) for x in node.inputs), node.attrs), node.dtype
        )
    matmul = _as_matmul(node)
    if isinstance(matmul, Tensor):
        return matmul
    # Weights that are call-invariant are packed once, and then stream from memory in the order they are read.
    packed_once = (
        matmul.right.nbytes > _LARGE
        and matmul.has_a_panel_for_each_cpu
        and invariance.of(matmul.right.tensor) is Changes.WITH_VARIABLES
    )
    # A loop packs its weights before its first step.
    packed_often = not in_region and invariance.of(matmul.right.tensor) is Changes.EACH_CALL
    if packed_often and _is_better_transposed(matmul):
        return reshaped(_transposed(matmul), node.shape)
    if (turned := _with_wider_columns(matmul)) is not None:
        return reshaped(_transposed(turned), node.shape)
    matmul = _in_16_bits(matmul, packed_often)
    split = _choose_split(matmul, packed_once)
    if fuse and matmul.sum_leads and _is_padded(matmul.left.tensor):
        matmul = _with_left_in_strips(matmul)
    if matmul.sum_leads and split is not Split.DEPTH and _innermost_loop(matmul) < _SHORT_LOOP:
        # Small images: the batch makes the better inner loop.
        matmul = replace(matmul, summed=sorted(matmul.summed, key=lambda axis: hint(axis.extent)))
    tiling = _choose_tiling(matmul, split, packed_once)
    if tile := _interleaving(matmul, split):
        matmul, tiling = _with_terms_merged(matmul), Tiling(tile.width, split, False, tile.terms)
    left, right = matmul.left, _packed(matmul, tiling) if tiling.panel else matmul.right
    if _left_needs_a_copy(matmul, split):
        used = _axes_of_left(matmul)
        left = _Operand(gather(left.tensor, view_over(used, left.offset)), offset_along(used))
    if fuse:
        left, right = _own_copy(left, node), right if tiling.panel else _own_copy(right, node)
    order = [*matmul.others, matmul.column, *matmul.summed]
    extents, rank = tuple(axis.extent for axis in order), len(matmul.others) + 1
    offsets = tuple(view_over(order, operand.offset).offset for operand in (left, right))
    attrs = {"shape": extents[:rank], "summed": extents[rank:], "offsets": offsets, "tiling": tiling}
    widens = {"dtype": node.dtype} if {left.tensor.dtype, right.tensor.dtype} != {node.dtype} else {}
    return reshaped(DOT.apply((left.tensor, right.tensor), attrs | widens), node.shape)


def packed_axes(nest: Nest) -> Sequence[Axis]:
    """Return the axes of a packed contraction that its tiles divide, so that they must stay whole."""
    if not nest.contraction or not nest.contraction.tiling.panel:
        return ()
    return (nest.parallel_axes[-1], *nest.reduction_axes[-1:] * (nest.contraction.tiling.terms > 1))


def _as_matmul(node: Tensor) -> _Matmul | Tensor:
    """Where a tile would reuse nothing, return the result as an elementwise product and a sum instead."""
    axes = axes_of(node.shape + node.attrs["summed"])
    others, summed = ([a for a in part if a.extent != 1] for part in (axes[: node.ndim], axes[node.ndim :]))
    left, right = map(_Operand, node.inputs, node.attrs["offsets"])
    if others and others[-1] in left.offset.axes:
        left, right = right, left
    columns = _take_columns(others, left, right)
    if not columns and (pair := _sharing_columns(others, left, right)):
        (left, right), columns = pair, [others.pop()]
    contiguous = right.runs_along(columns)
    if not (is_float(node.dtype) and summed and columns) or (
        _row_count(others, right) == 1 and not contiguous
    ):
        return as_sum(_with_reused_operand_turned(node), others + columns, summed)
    # Read the left operand forwards and in order, so that a flipped filter's axes can still merge.
    flips = {k: indices.number(k.extent - 1) - along(k) for k in summed if hint(left.stride(k)) < 0}
    column, merged = _merged(columns, len(axes))
    left = left._replace(offset=left.offset.substitute({**flips, **merged}))
    right = right._replace(offset=right.offset.substitute({**flips, **merged}))
    return _Matmul(
        left, right, others, column, sorted(summed, key=lambda k: -hint(left.stride(k))), contiguous
    )


def _merged(axes: Sequence[Axis], number: int) -> tuple[Axis, dict[Axis, Index]]:
    """Return one axis for several, and each of those in terms of it."""
    extents = [axis.extent for axis in axes]
    whole = Axis(number, math.prod(extents))
    return whole, dict(zip(axes, indices.unravel(along(whole), extents), strict=True))


def _with_reused_operand_turned(node: Tensor) -> Tensor:
    """Lay a small operand out along the axis that the large one runs along, so that both load as vectors."""
    large, small = sorted(map(_Operand, node.inputs, node.attrs["offsets"]), key=lambda x: -x.nbytes)
    axes = axes_of(node.shape + node.attrs["summed"])
    used = sorted((axis for axis in axes if axis in small.offset.axes), key=lambda k: large.stride(k) == 1)
    if not used or large.stride(used[-1]) != 1 or small.stride(used[-1]) == 1:
        return node
    if _count(axes) < _REUSED * _count(used) or hint(used[-1].extent) < _SHARED_COLUMNS:
        return node
    copy = barrier(gather(small.tensor, view_over(used, small.offset)), node)
    return DOT.apply((large.tensor, copy), {**node.attrs, "offsets": (large.offset, offset_along(used))})


def _take_columns(parallel: list[Axis], left: _Operand, right: _Operand) -> list[Axis]:
    """Remove from the end of `parallel` the axes that will be the columns, and return them."""
    columns: list[Axis] = []
    while parallel and parallel[-1] in right.offset.axes - left.offset.axes:
        columns.insert(0, parallel.pop())
    # For the heads of attention and the like, an outer loop costs less than a copy.
    while len(columns) > 1 and hint(columns[-1].extent) >= _WIDE:
        if not right.runs_along(columns[-1:]) or right.runs_along(columns):
            break
        parallel.append(columns.pop(0))
    return columns


def _sharing_columns(parallel: Sequence[Axis], *operands: _Operand) -> tuple[_Operand, _Operand] | None:
    """Return the left and the right operand, if both run along the last axis and rows can share the right."""
    if not parallel or hint(parallel[-1].extent) < _SHARED_COLUMNS:
        return None
    left, right = sorted(operands, key=lambda operand: _row_count(parallel, operand))
    along_both = left.stride(parallel[-1]) == 1 and parallel[-1] in right.offset.axes
    packable = right.runs_along(parallel[-1:]) or _row_count(parallel, right) >= _REUSED
    return (left, right) if along_both and packable and _row_count(parallel, right) > 2 else None


def _innermost_loop(matmul: _Matmul) -> int:
    """Return the steps of the innermost summed loop, once the axes that run on evenly have been merged."""
    inner = [matmul.summed[-1]]
    for axis in reversed(matmul.summed[:-1]):
        if any(x.stride(axis) != x.stride(inner[-1]) * inner[-1].extent for x in (matmul.left, matmul.right)):
            break
        inner.append(axis)
    return _count(inner)


def _is_better_transposed(matmul: _Matmul) -> bool:
    """Say whether a few rows meet a large `right` that would have to be turned over, as in `x @ w.T`."""
    if matmul.contiguous or matmul.outer or matmul.columnwise or matmul.right.nbytes <= _LARGE:
        return False
    columns, offset = hint(matmul.column.extent), matmul.right.offset
    turned = matmul.rows * (matmul.depth + columns)
    in_place = offset.affine and matmul.right.stride(matmul.summed[-1]) == 1
    return in_place and _TURNING * turned <= matmul.depth * columns


def _with_wider_columns(matmul: _Matmul) -> _Matmul | None:
    """Return a deep contraction with its last rows as one axis, if that would fill the vectors better.

    So it is for the gradient of a filter with few outputs.
    """
    run = matmul.left.run_among(matmul.others)
    if matmul.outer or matmul.columnwise or not matmul.right.offset.affine:
        return None
    if matmul.depth < _MANY_ROWS or _count(run) < _WIDE:
        return None

    def cost(rows: int, columns: int) -> float:
        tile = tile_for(columns, matmul.lane)
        return tile.cost(columns) * min(-(-rows // n) * n for n in (4, tile.rows))

    columns, repeats = hint(matmul.column.extent), matmul.rows // _count(run)
    if _WORTH_TURNING * repeats * cost(columns, _count(run)) > cost(matmul.rows, columns):
        return None
    row, merged = _merged(run, matmul.column.number + 1)
    left = matmul.left._replace(offset=matmul.left.offset.substitute(merged))
    return replace(matmul, left=left, others=[*matmul.others[: -len(run)], row])


def _transposed(matmul: _Matmul) -> Tensor:
    """left @ right -> (right.T @ left.T).T, which reads `right` where it lies"""
    parallel = [matmul.column, *matmul.others]
    order = [*parallel, *matmul.summed]
    attrs = {
        "shape": tuple(axis.extent for axis in parallel),
        "summed": tuple(axis.extent for axis in matmul.summed),
        "offsets": tuple(view_over(order, x.offset).offset for x in (matmul.right, matmul.left)),
    }
    turned = DOT.apply((matmul.right.tensor, matmul.left.tensor), attrs)
    return gather(turned, view_over([*matmul.others, matmul.column], offset_along(parallel)))


def _in_16_bits(matmul: _Matmul, packed_often: bool) -> _Matmul:
    """Read operands that were widened from 16 bits in pairs, or as they are where memory is the limit."""
    left, right = halves = [_half_of(matmul.left), _half_of(matmul.right)]
    streams_left = hint(matmul.column.extent) < _FEW and matmul.left.nbytes > _LARGE
    streams_right = matmul.rows < _FEW and matmul.right.nbytes > _LARGE
    both = left and right and left.tensor.dtype == right.tensor.dtype == BFLOAT16
    copies_pay = not (matmul.columnwise or streams_left or (streams_right and packed_often))
    if target().pairs and left and right and both and copies_pay:
        preferred = matmul.summed if matmul.sum_leads else matmul.summed[::-1]
        if pairing := pairing_for(halves, preferred):
            summed = [pairing.pairs if k == pairing.axis else k for k in matmul.summed]
            left, right = (_Operand(*pairing.applied(*operand)) for operand in (left, right))
            contiguous = right.runs_along([matmul.column]) if right.offset.affine else False
            summed = [k for k in summed if k.extent != 1]
            return replace(matmul, left=left, right=right, summed=summed, contiguous=contiguous)
    return replace(
        matmul,
        left=left if left and (streams_left or matmul.columnwise) else matmul.left,
        right=right if right and (streams_right or not packed_often) else matmul.right,
    )


def _half_of(operand: _Operand) -> _Operand | None:
    if (half := as_half(operand.tensor)) is None:
        return None
    while half.op is GATHER and half.attrs["view"].plain:
        offset, _ = seen_through(half.attrs["view"], operand.offset)
        if not offset.affine:
            break
        half, operand = half.inputs[0], operand._replace(offset=offset)
    return operand._replace(tensor=half)


class _Sizes(NamedTuple):
    left: int  # bytes
    right: int
    result: int
    rows: int
    depth: int


def _choose_split(matmul: _Matmul, packed_once: bool) -> Split:
    result = _count([*matmul.others, matmul.column]) * matmul.itemsize
    sizes = _Sizes(matmul.left.nbytes, matmul.right.nbytes, result, matmul.rows, matmul.depth)
    wide = matmul.has_a_panel_for_each_cpu and not matmul.outer
    split = _split_by_sizes(sizes, matmul.summed[0].extent, leading=matmul.sum_leads, wide=wide)
    if matmul.columnwise:  # bound by memory, so it goes through its operands as their makers do
        deep = (
            matmul.sum_leads
            and matmul.contiguous
            and sizes.depth >= _SHORT_LOOP * partial_tasks(matmul.summed[0].extent)
        )
        return Split.DEPTH if deep else Split.ROWS
    if split is Split.DEPTH and not matmul.contiguous:
        split = Split.COLUMNS if wide and sizes.right > _LARGE else Split.ROWS
    uneven = bool(matmul.others) and _uneven(hint(matmul.others[0].extent))
    if split is Split.ROWS and wide and matmul.sum_leads and uneven:
        return Split.COLUMNS
    return Split.COLUMNS if packed_once and (split is Split.DEPTH or uneven) else split


def _split_by_sizes(sizes: _Sizes, first_summed: int, *, leading: bool, wide: bool) -> Split:
    """Choose what keeps the largest array apart between the threads.

    A `leading` sum can follow both operands row by row. Otherwise it is divided as the contraction with that
    weight is, so that each thread updates the part that it reads.
    """
    tasks, operands = partial_tasks(first_summed), sizes.left + sizes.right
    spare = operands if leading else operands // 4 if sizes.rows <= 4 * TILE_ROWS else 0
    most = (4 if leading and sizes.depth >= _VERY_DEEP // 4 else 2) * _LARGE  # a panel would leave the cache
    if tasks * sizes.result <= spare and sizes.depth >= tasks * TILE_DEPTH and sizes.result <= most:
        return Split.DEPTH
    if sizes.depth >= _VERY_DEEP and 4 * tasks * sizes.result <= operands:
        return Split.DEPTH  # no cache holds a whole panel
    if leading and sizes.result > sizes.right:
        forward = _Sizes(sizes.left, sizes.result, sizes.right, sizes.depth, sizes.rows)
        like = _split_by_sizes(forward, sizes.rows, leading=False, wide=wide)
        return Split.COLUMNS if like is Split.COLUMNS else Split.ROWS
    return Split.COLUMNS if wide and sizes.right > max(_LARGE, min(sizes.left, 4 * _LARGE)) else Split.ROWS


def _uneven(extent: int) -> bool:
    """Say whether threads that divide so few rows, such as a filter's, would idle for long."""
    return -extent % machine_cpus() > extent / 8


def _choose_tiling(matmul: _Matmul, split: Split, packed_once: bool) -> Tiling:
    """Decide whether the right operand is read in place, packed for all threads, or copied panel by panel."""
    width, size, crowded = matmul.panel_width, matmul.itemsize, _crowds_the_cache(matmul)
    # A panel that one task reads alone is best copied there and then.
    own = split is Split.DEPTH or (split is Split.COLUMNS and matmul.depth * width * size <= GATHERED_BYTES)
    packed = not matmul.contiguous or (crowded and not own) or packed_once
    return Tiling(width if packed else 0, split, gathers=crowded and not packed)


def _interleaving(matmul: _Matmul, split: Split) -> Tile | None:
    run = matmul.run_of_terms
    if split is not Split.ROWS or matmul.columnwise or matmul.rows < _MANY_ROWS or not run:
        return None
    if any(is_dynamic(axis.extent) for axis in (matmul.column, *run)):
        return None
    return best_interleaved(matmul.column.extent, _count(run), matmul.depth, matmul.lane)


def _with_terms_merged(matmul: _Matmul) -> _Matmul:
    run = matmul.run_of_terms
    term, merged = _merged(run, matmul.column.number + 1)
    left, right = (x._replace(offset=x.offset.substitute(merged)) for x in (matmul.left, matmul.right))
    return replace(matmul, left=left, right=right, summed=[*matmul.summed[: -len(run)], term])


def _crowds_the_cache(matmul: _Matmul) -> bool:
    if matmul.columnwise:  # a copy of `right` would save few of its loads
        return False
    apart = min(_FAR, _SPARSE * matmul.panel_width * matmul.itemsize)
    if matmul.lines_are_far_apart(matmul.right, apart) and matmul.rows >= _REUSED:
        return True
    # Lines that are a power of two apart can use only that share of the cache.
    period = math.gcd(hint(matmul.right.stride(matmul.summed[-1])) * matmul.itemsize, _FAR)
    spills = period > matmul.panel_width * matmul.itemsize and matmul.depth * period > cache_bytes()
    if spills and matmul.rows >= 8 * _REUSED:
        return True
    # Vectors that straddle cache lines take twice the loads and more of the cache.
    straddles = matmul.column.extent * matmul.itemsize % target().vector_bytes != 0
    return straddles and min(matmul.rows, matmul.depth) >= 1.5 * _REUSED


def _axes_of_left(matmul: _Matmul) -> list[Axis]:
    return [axis for axis in matmul.others + matmul.summed if axis in matmul.left.offset.axes]


def _left_needs_a_copy(matmul: _Matmul, split: Split) -> bool:
    """Say whether a transposed left operand is worth a copy: many columns reuse it, and it is small."""
    pays = split is not Split.DEPTH and hint(matmul.column.extent) >= 8 * _REUSED
    fits = _count(_axes_of_left(matmul)) <= hint(matmul.left.tensor.size)
    return pays and fits and not matmul.columnwise and matmul.lines_are_far_apart(matmul.left, _FAR)


def _with_left_in_strips(matmul: _Matmul) -> _Matmul:
    """Lay out the padded images of a filter's gradient in strips of channels that are one vector wide.

    A tile takes a few channels of every pixel. With all side by side, its lines would crowd the cache.
    """
    (x, offset), width = matmul.left, _STRIP // matmul.itemsize
    if matmul.columnwise or not matmul.others or x.ndim < 3 or is_dynamic(count := x.shape[-1]):
        return matmul
    *rows, channel = matmul.others
    if channel.extent != count or offset.terms.get(channel) != 1 or count % (_STRIPS * width):
        return matmul
    halves = strip, within = Axis(-1, count // width), Axis(-2, width)
    (first, *pixels, last), view = axes_of(x.shape), x.attrs["view"]
    order, cut = [first, strip, *pixels, within], offset_along(halves)
    *point, rest = indices.unravel(offset.substitute({channel: indices.ZERO}), x.shape)
    place = offset_along(order).substitute(dict(zip((first, *pixels), point, strict=True)))
    if not place.affine or channel in matmul.right.offset.axes or rest != indices.ZERO:
        return matmul
    view = view_over(order, view.offset.substitute({last: cut}), view.guard.substitute({last: cut}))
    copy = gather(x.inputs[0], view, x.inputs[1:], x.attrs["fill"])
    return replace(matmul, left=_Operand(copy, place), others=[*rows, *halves])


def _packed(matmul: _Matmul, tiling: Tiling) -> _Operand:
    """Copy the right operand in panels: some columns for all summed axes, with zeros past the last."""
    (tensor, offset), (*summed, last) = matmul.right, matmul.summed
    cuts = {matmul.column: _halves(matmul.column, tiling.panel, -3)}
    if tiling.terms > 1:
        cuts[last] = _halves(last, tiling.terms, -5)
    (panel, within), (group, *term) = cuts[matmul.column], cuts.get(last, [last])
    order = [*matmul.outer, panel, *summed, group, within, *term]
    sources = {axis: offset_along(halves) for axis, halves in cuts.items()}
    guard = functools.reduce(indices.minimum, [indices.inside(sources[axis], axis.extent) for axis in cuts])
    place: dict[Axis, Index] = {}
    for axis, (outer, inner) in cuts.items():
        place |= {outer: along(axis) // inner.extent, inner: along(axis) % inner.extent}
    copy = gather(tensor, view_over(order, offset.substitute(sources), guard))
    return _Operand(copy, offset_along(order).substitute(place))


def _halves(axis: Axis, size: int, number: int) -> list[Axis]:
    """Return an axis over the stretches of `size` that cover `axis`, and one within them."""
    return [Axis(number, -(-axis.extent // size)), Axis(number - 1, size)]


def _own_copy(operand: _Operand, reader: Tensor) -> _Operand:
    """Have a padded operand made anew for each reader, so that it lives only in the cache."""
    x = operand.tensor
    padded = _is_padded(x) and hint(x.size) > hint(reader.size) // 64
    return operand._replace(tensor=barrier(x, reader)) if padded else operand


def _is_padded(x: Tensor) -> bool:
    return x.op is GATHER and x.attrs["view"].guard != ALWAYS


def _count(axes: Sequence[Axis]) -> int:
    """Return how many points these axes have, for a choice that only speed depends on."""
    return math.prod(hint(axis.extent) for axis in axes)


def _row_count(parallel: Sequence[Axis], right: _Operand) -> int:
    return _count([axis for axis in parallel if axis not in right.offset.axes])
