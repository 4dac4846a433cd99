"""Lays out tensors of many narrow rows so that the lanes of a vector run along the rows.

    tanh(x[2500, 20] @ w + b)      ->      tanh(w.T @ x[40, 20, 64] + b[20, 1])

Rows go in blocks of a few vectors, so that a block can pass through many kernels while it is in the cache.
The last row is repeated to fill its block, and sums over the rows mask those copies out. Each connected group
of ops that treat every row by itself takes this layout if that saves more than transposing at its ends costs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opweave.compiler.rewriter import Rewriter
from opweave.compiler.rows import RESULT, Tie, Use, ties_of
from opweave.compiler.storage import arithmetic_cost
from opweave.dtypes import computed_as, is_complex, is_inexact
from opweave.graph import indices
from opweave.graph.dynamic import dynamic_in
from opweave.graph.indices import Axis, Index, along, axes_of, offset_along
from opweave.graph.source_info import At
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import (
    DOT,
    FINITE,
    GATHER,
    SCATTER,
    View,
    barrier,
    filled,
    gather,
    reshaped,
    view_over,
)
from opweave.ir.program import Program
from opweave.modes import threshold
from opweave.registry import core_ops

_VECTORS = threshold(4, small=1)  # in a block
_MANY = threshold(256, small=17)  # rows
_NARROW = 512  # elements of a row
_WORTH_IT = threshold(110, small=15) / 100  # times faster
_SHUFFLED = 12  # elements of a row, up to which a device can pick columns out of vectors
_CACHED = 2 << 20  # bytes; from further away, wide rows that are read across arrive late
# Cycles for a vector: of one term, any op, leaving a tile, being transposed or shuffled, and a sum over rows.
_MULTIPLY_ADD, _LEAST, _TILE, _TRANSPOSE, _SHUFFLE, _SUM = 0.55, 1.2, 10, 10, 4, 1
_ACROSS_LANES, _CALL = 15, 60  # cycles to reduce one vector to a number, and to start a tile
_RAGGED = 1.3  # times the cycles, where vectors are masked and straddle cache lines


@dataclass
class _Group:
    rows: int
    ties: dict[Tensor, Tie]  # of the ops that keep the rows apart, and of the sums over them, in order

    def keeps(self, node: Tensor) -> bool:
        return node in self.ties and self.ties[node].use is Use.KEEPS


def narrow_rows_in_lanes(program: Program, vector_bytes: int) -> Program:
    ties = {node: tie for node in program.order if (tie := _tie(node))}
    if not ties:
        return program
    rewriter, outside = Rewriter(), _read_otherwise(program, ties)
    for group in _groups(ties):
        sizes = [
            computed_as(x.dtype).itemsize for node in group.ties for x in node.inputs if is_inexact(x.dtype)
        ]
        lanes = vector_bytes // max([4, *sizes])
        ends = [node for node in group.ties if node in outside and group.keeps(node)]
        if _pays(group, ends, lanes):
            rewriter.replaced.update(_Blocks(group, _VECTORS * lanes).replacements(ends))
    return rewriter.program(program) if rewriter.replaced else program


def _tie(node: Tensor) -> Tie | None:
    """Return the node's tie along the first axis of its tensors, if they have many narrow rows."""
    if node.op.kind not in ("elementwise", "reduction", "cumulative", "dot", "gather") or node.specs:
        return None
    shapes = [x.shape for x in (node, *node.inputs)]
    if dynamic_in(shapes) or not any(shape and shape[0] >= _MANY for shape in shapes):
        return None
    if node.op is FINITE or node.op.effectful or any(is_complex(x.dtype) for x in (node, *node.inputs)):
        return None
    if node.op is GATHER and (len(node.inputs) > 1 or node.attrs["view"].offset.is_dynamic):
        return None
    for tie in ties_of(node):
        rows = tie.axis.extent
        tied = [node if position == RESULT else node.inputs[position] for position in tie.axes]
        narrow = all(0 < x.size <= rows * _NARROW for x in tied)
        if rows >= _MANY and narrow and not any(tie.axes.values()):
            return tie
    return None


def _tied_inputs(node: Tensor, tie: Tie) -> Iterator[Tensor]:
    return (x for position, x in enumerate(node.inputs) if position in tie.axes)


def _read_otherwise(program: Program, ties: Mapping[Tensor, Tie]) -> set[Tensor]:
    """Return the tensors that are needed with their rows as they are."""
    found = set(program.roots)
    for node in program.order:
        tied = ties[node].axes if node in ties else ()
        found.update(x for position, x in enumerate(node.inputs) if position not in tied)
    return found


def _groups(ties: Mapping[Tensor, Tie]) -> list[_Group]:
    leaders = {node: node for node in ties}

    def leader(node: Tensor) -> Tensor:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    for node, tie in ties.items():
        for x in _tied_inputs(node, tie):
            if x in ties and ties[x].use is Use.KEEPS:
                leaders[leader(x)] = leader(node)
    members: dict[Tensor, dict[Tensor, Tie]] = defaultdict(dict)
    for node, tie in ties.items():
        members[leader(node)][node] = tie
    return [_Group(ties[node].axis.extent, group) for node, group in members.items()]


class _Cycles(NamedTuple):
    """A guess for one row."""

    as_it_is: float
    in_blocks: float


def _pays(group: _Group, ends: Sequence[Tensor], lanes: int) -> bool:
    sizes = {x.size for node in group.ties for x in (node, *node.inputs)} - {1}
    kinds = {node.op.kind for node in group.ties}
    if len(sizes) == 1 and kinds.isdisjoint(["cumulative", "dot"]):
        return False  # the rows already run on as one long axis
    entering = {x for node, tie in group.ties.items() for x in _tied_inputs(node, tie) if not group.keeps(x)}
    costs = [
        _product_cycles(node, tie, lanes)
        if node.op is DOT
        else _cycles(node, tie, lanes, tiles="dot" in kinds)
        for node, tie in group.ties.items()
        if node.op is not GATHER
    ]
    after = sum(cost.in_blocks for cost in costs)
    for x in [*entering, *ends]:
        far = x.size * x.dtype.itemsize > _CACHED and _vectors(x.shape, lanes) > 2
        after += _TRANSPOSE * _vectors(x.shape, lanes) * (3 if far else 1 if x in entering else 1.5)
    padded = group.rows + -group.rows % (_VECTORS * lanes)
    return sum(cost.as_it_is for cost in costs) * group.rows > _WORTH_IT * after * padded


def _vectors(shape: Sequence[int], lanes: int) -> float:
    """Return how many vectors a row takes with the lanes along its last axis."""
    *outer, last = [n for n in shape[1:] if n != 1] or [1]
    return math.prod(outer) * math.ceil(last / lanes) if last > 1 else 1 / lanes


def _dearer(shape: Sequence[int], lanes: int) -> float:
    return _RAGGED if shape[-1] % lanes and shape[-1] > 1 else 1


def _product_cycles(node: Tensor, tie: Tie, lanes: int) -> _Cycles:
    if tie.use is Use.SUMS:
        column = _column_operand(node)
        return _Cycles(0, 0 if column is None else _TRANSPOSE * _vectors(node.inputs[column].shape, lanes))
    terms, full = _MULTIPLY_ADD * math.prod(node.attrs["summed"]), math.prod(node.shape[1:]) / lanes
    vectors = _vectors(node.shape, lanes) * _dearer(node.shape, lanes)
    # Narrow tiles win back about half of their idle lanes.
    before = terms * (vectors + full) / 2 + _TILE * vectors if node.size > tie.axis.extent else _ACROSS_LANES
    own_tile = len(tie.axes) > 2 and node.size > tie.axis.extent  # no operand is shared among the rows
    return _Cycles(before + _CALL * own_tile, (terms + _TILE / 2) * full)


def _cycles(node: Tensor, tie: Tie, lanes: int, *, tiles: bool) -> _Cycles:
    op: Any = node.op
    shape = broadcast_shapes(*(x.shape for x in node.inputs))
    cost, full = max(_LEAST, arithmetic_cost(op.function) / 3), math.prod(shape[1:]) / lanes
    after = (cost + _SUM * (tie.use is Use.SUMS)) * full
    if 1 < shape[-1] <= _SHUFFLED and len(shape) > 1 and not tiles:
        return _Cycles((cost + _SHUFFLE) * full, after)
    before = cost * _vectors(shape, lanes) * _dearer(shape, lanes)
    along_lanes = op.kind != "elementwise" and len(shape) - 1 in normalize_axes(
        node.attrs["axis"], len(shape)
    )
    if along_lanes and tie.use is Use.KEEPS and shape[-1] > 1:
        each = cost * shape[-1] if op.kind == "cumulative" else _ACROSS_LANES * len(node.inputs)
        before += each * math.prod(shape[1:-1])
    return _Cycles(before, after)


def _column_operand(node: Tensor) -> int | None:
    """Return which operand of a matrix product runs along the result's last axis; None for any other."""
    axes = [axis for axis in axes_of(node.shape) if axis.extent != 1]
    having = [n for n, offset in enumerate(node.attrs["offsets"]) if axes and axes[-1] in offset.axes]
    return having[0] if len(axes) > 1 and len(having) == 1 else None


class _Blocks:
    """Makes a group's tensors anew with the shape (blocks, ..., rows of a block)."""

    def __init__(self, group: _Group, block: int) -> None:
        self._group, self._block, self._count = group, block, -(-group.rows // block)
        self._turned: dict[Tensor, Tensor] = {}

    def replacements(self, ends: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        found = {}
        for node, tie in self._group.ties.items():
            with At(node.info):
                if tie.use is Use.KEEPS:
                    self._turned[node] = self._row_by_row(node, tie)
                else:
                    found[node] = self._product(node, tie) if node.op is DOT else self._sum(node)
        for node in ends:
            with At(node.info):
                found[node] = self._turned_back(node)
        return found

    def _axes(self, shape: Sequence[int]) -> tuple[Axis, ...]:
        return axes_of((self._count, *shape[1:], self._block))

    def _exists(self, first: Axis, lane: Axis) -> Index:
        return indices.inside(offset_along([first, lane]), self._group.rows)

    def _or_else(self, x: Tensor, other: Any) -> Tensor:
        """Return `x`, with `other` in the rows that only fill the last block."""
        if self._group.rows % self._block == 0:
            return x
        first, *_, lane = axes_of(shape := (self._count, *[1] * (x.ndim - 2), self._block))
        exists = gather(
            filled((), True, bool), View(shape, indices.ZERO, self._exists(first, lane)), fill=False
        )
        return core_ops.where(exists, x, other)

    def _masked(self, x: Tensor) -> Tensor:
        return self._or_else(self._of(x), filled((), 0, x.dtype))

    def _of(self, x: Tensor) -> Tensor:
        if x not in self._turned:
            first, *row, lane = axes = self._axes(x.shape)
            rows = gather(x, view_over(axes, offset_along([first, lane, *row]), self._exists(first, lane)))
            last = view_over([*row, Axis(-1, 1)], offset_along(row) + (x.size - x.size // self._group.rows))
            self._turned[x] = barrier(self._or_else(rows, gather(x, last)), x)
        return self._turned[x]

    def _as_rows(self, x: Tensor) -> Tensor:
        """Return `x` in the shape (blocks, rows of a block, ...), with zeros after its last row."""
        first, *row, lane = axes = self._axes(x.shape)
        return gather(
            self._of(x), view_over([first, lane, *row], offset_along(axes), self._exists(first, lane))
        )

    def _turned_back(self, x: Tensor) -> Tensor:
        first, lane, *_ = axes = axes_of((rows := self._as_rows(x)).shape)
        view = View(rows.shape, offset_along(axes), self._exists(first, lane))
        attrs = {"view": view, "mode": "set", "distinct": True, "rest_unread": True}
        return SCATTER.apply((filled(x.shape, 0, x.dtype), rows), attrs)

    def _place(self, x: Tensor, offset: Index, tie: Tie, first: Axis, lane: Axis) -> Index:
        """Return where a row's element at `offset` in `x` lies in the blocks."""
        within = offset.substitute({tie.axis: indices.ZERO})
        return (along(first) * (x.size // self._group.rows) + within) * self._block + along(lane)

    def _row_by_row(self, node: Tensor, tie: Tie) -> Tensor:
        inputs = [self._of(x) if n in tie.axes else x for n, x in enumerate(node.inputs)]
        if node.op not in (DOT, GATHER):
            attrs, rank = dict(node.attrs), max(x.ndim for x in node.inputs)
            if node.op.kind != "elementwise":
                axes = normalize_axes(attrs["axis"], rank)
                attrs["axis"] = axes if node.op.kind == "reduction" else axes[0]
            shared = (
                x if n in tie.axes or not x.ndim else reshaped(x, (*x.shape, 1)) for n, x in enumerate(inputs)
            )
            return node.op.apply(tuple(shared), attrs)
        _, *others = axes_of(node.shape + node.attrs.get("summed", ()))
        first, lane = Axis(-1, self._count), Axis(-2, self._block)
        order = [first, *others[: node.ndim - 1], lane, *others[node.ndim - 1 :]]
        old = node.attrs["offsets"] if node.op is DOT else [node.attrs["view"].offset]
        offsets = [
            self._place(node.inputs[n], offset, tie, first, lane) if n in tie.axes else offset
            for n, offset in enumerate(old)
        ]
        if node.op is GATHER:
            return gather(
                inputs[0], view_over(order, offsets[0], node.attrs["view"].guard), (), node.attrs["fill"]
            )
        shape = tuple(axis.extent for axis in order[: node.ndim + 1])
        placed = tuple(view_over(order, offset).offset for offset in offsets)
        return DOT.apply(tuple(inputs), {**node.attrs, "shape": shape, "offsets": placed})

    def _sum(self, node: Tensor) -> Tensor:
        (x,) = node.inputs
        axes = (*normalize_axes(node.attrs["axis"], x.ndim), x.ndim)
        return reshaped(node.op.apply((self._masked(x),), {**node.attrs, "axis": axes}), node.shape)

    def _product(self, node: Tensor, tie: Tie) -> Tensor:
        """Both operands are masked, or a copy's infinity would meet a zero."""
        axes = axes_of(node.shape + node.attrs["summed"])
        first, lane = Axis(-1, self._count), Axis(-2, self._block)
        summed = [first, *(axis for axis in axes[node.ndim :] if axis != tie.axis), lane]
        inputs, offsets = list(map(self._masked, node.inputs)), list(node.attrs["offsets"])
        for n, x in enumerate(node.inputs):
            if n == _column_operand(node):  # the tiles need its columns side by side
                inputs[n] = barrier(self._as_rows(x), x)
                offsets[n] = offsets[n].substitute({tie.axis: offset_along([first, lane])})
            else:
                offsets[n] = self._place(x, offsets[n], tie, first, lane)
        placed = tuple(view_over([*axes[: node.ndim], *summed], offset).offset for offset in offsets)
        attrs = {**node.attrs, "summed": tuple(axis.extent for axis in summed), "offsets": placed}
        return DOT.apply(tuple(inputs), attrs)
