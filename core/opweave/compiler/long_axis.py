"""Moves a long axis to the end in all tensors of a loop whose last axes are too short to fill a vector.

    for t: y[500, 3] = f(y[500, 3], k[500, 7, 3])      ->      for t: y[3, 500] = f(y[3, 500], k[7, 3, 500])

Particles in space have such shapes, and so has a batch of small solvers. Only the order in memory changes, so
the rows may depend on each other. Each tensor goes by its shape alone, which makes all bodies agree.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opweave.compiler.region_passes import in_regions, prune_regions
from opweave.compiler.regions import stand_in
from opweave.compiler.rewriter import Rewriter
from opweave.compiler.rows import ties_of
from opweave.compiler.views import simplify_views
from opweave.graph.dynamic import dynamic_in
from opweave.graph.indices import Index, Table, axes_of, offset_along, ravel, read, unravel
from opweave.graph.node_type import OUTPUT, bundle, results
from opweave.graph.source_info import At
from opweave.graph.spec import Spec, broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import never_meet
from opweave.ir.primitives import (
    DOT,
    GATHER,
    POSITIONS,
    SCATTER,
    View,
    gather,
    reshaped,
    view_over,
)
from opweave.ir.program import Program
from opweave.ir.regions import Body, bodies_of, branch_node, is_region, loop_node, nested_nodes
from opweave.modes import threshold

Shape = tuple[int, ...]

_SHORT, _LONG = threshold(7, small=3), threshold(16, small=4)  # the extents of axes
_SHARE = threshold(2, small=16)  # more than one in so many of a loop's elements must gain


class _CannotTurnError(Exception):
    pass


def long_axes_last(program: Program) -> Program:
    """Change the outermost loops. The tensors that they take and give are transposed once."""
    rewriter = Rewriter()
    for node in program.order:
        if node.op.kind == "loop" and (extent := _long_extent(node)):
            with At(node.info), suppress(_CannotTurnError):
                rewriter.replaced[node] = _Turn(extent).outermost(node)
    if not rewriter.replaced:
        return program
    return prune_regions(_merge_views(in_regions(rewriter.program(program), _merge_views)))


def _merge_views(program: Program) -> Program:
    return Rewriter(simplify_views).program(program)


def _long_extent(node: Tensor) -> int:
    """Return the extent that most of a loop's work has on an axis before a short last one, or else 0."""
    if node.attrs["loop"].parallel or node.op.effectful:
        return 0
    nodes = list(nested_nodes(node))
    shapes = [_points(x) for x in nodes if x.op.kind in ("elementwise", "reduction", "dot", "scatter")]
    lengths = [x.attrs["loop"].length for x in (node, *nodes) if x.op.kind == "loop"]
    if dynamic_in([*shapes, *(x.shape for x in (*node.inputs, *nodes)), *lengths]):
        return 0
    gains, work = Counter[int](), 0
    for shape in shapes:
        work += math.prod(shape)
        if (extents := [n for n in shape if n != 1]) and extents[-1] <= _SHORT:
            gains.update({n: math.prod(shape) for n in extents if n >= _LONG})
    extent = max(gains, key=gains.__getitem__, default=0)
    return extent if _SHARE * gains[extent] > work else 0


def _points(node: Tensor) -> Shape:
    if node.op is DOT:
        return (*node.attrs["summed"], *node.shape)
    return node.inputs[1].shape if node.op is SCATTER else broadcast_shapes(*(x.shape for x in node.inputs))


class _Turn:
    """A tensor is stored with the last of its axes of this extent moved to the end."""

    def __init__(self, extent: int) -> None:
        self._extent = extent

    def _order(self, shape: Shape) -> list[int]:
        moved = [axis for axis, n in enumerate(shape) if n == self._extent][-1:]
        return [*(axis for axis in range(len(shape)) if axis not in moved), *moved]

    def _turned(self, items: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        return tuple(items[axis] for axis in self._order(shape))

    def _place(self, offset: Index, shape: Shape) -> Index:
        """Return where the element at `offset` of a tensor of that shape is stored."""
        if self._extent not in shape[:-1] or 0 in shape:
            return offset
        return ravel(self._turned(unravel(offset, shape), shape), self._turned(shape, shape))

    def outermost(self, node: Tensor) -> Tensor:
        ys = results(self._region(node, list(map(self._stored, node.inputs))))
        return bundle([self._logical(y, spec.shape) for y, spec in zip(ys, node.specs or (), strict=True)])

    def _stored(self, x: Tensor) -> Tensor:
        if self._extent not in x.shape[:-1]:
            return x
        axes = axes_of(x.shape)
        return gather(x, view_over(self._turned(axes, x.shape), offset_along(axes)))

    def _logical(self, x: Tensor, shape: Shape) -> Tensor:
        if self._extent not in shape[:-1]:
            return x
        return gather(x, View(shape, self._place(offset_along(axes_of(shape)), shape)))

    def _region(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        loop = node.attrs.get("loop")
        # A stack's steps must stay first. One that grows has no shape to tell its reader of the new order.
        if loop and (loop.scanned or loop.stacked) and loop.length in (None, self._extent):
            raise _CannotTurnError
        bodies = list(map(self._body, bodies_of(node)))
        return loop_node(replace(loop, body=bodies[0]), inputs) if loop else branch_node(bodies, inputs)

    def _body(self, body: Body) -> Body:
        new = {x: stand_in(Spec(self._turned(x.shape, x.shape), x.dtype)) for x in body.inputs}
        for node in body.nodes:
            with At(node.info):
                new[node] = self._node(node, [new[x] for x in node.inputs])
        return Body(tuple(map(new.__getitem__, body.inputs)), tuple(map(new.__getitem__, body.outputs)))

    def _node(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if is_region(node):
            return self._region(node, inputs)
        if node.op is OUTPUT and is_region(node.inputs[0]):
            return OUTPUT.apply(tuple(inputs), node.attrs)
        if node.op in (GATHER, SCATTER, POSITIONS):
            return self._indexed(node, inputs)
        if node.op is DOT:
            return self._contraction(node, inputs)
        if node.op.kind in ("elementwise", "reduction", "cumulative"):
            return self._broadcasting(node, inputs)
        if node.op is not OUTPUT:
            inputs = [self._logical(x, old.shape) for x, old in zip(inputs, node.inputs, strict=True)]
        found = Tensor(node.op, tuple(inputs), node.attrs, node.specs or node.spec)
        return found if node.specs else self._stored(found)

    def _indexed(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        view = View(node.shape, node.attrs["index"]) if node.op is POSITIONS else node.attrs["view"]
        tables = node.inputs[(POSITIONS, GATHER, SCATTER).index(node.op) :]  # after 0, 1 or 2 operands

        def reading(table: Table, offset: Index) -> Index:
            return read(table, self._place(offset, tables[table.source].shape))

        offset, guard = (index.substitute({}, reading) for index in view[1:])
        if node.op is not POSITIONS:
            offset = self._place(offset, node.inputs[0].shape)
        view = view_over(self._turned(axes_of(view.shape), view.shape), offset, guard)
        if node.op is POSITIONS:
            return POSITIONS.apply(tuple(inputs), {**node.attrs, "shape": view.shape, "index": view.offset})
        if node.op is SCATTER and node.attrs["mode"] == "set" and not self._keeps_last_write(node):
            raise _CannotTurnError
        return node.op.apply(tuple(inputs), {**node.attrs, "view": view})

    def _keeps_last_write(self, scatter: Tensor) -> bool:
        shape = scatter.inputs[1].shape
        if self._extent not in shape[:-1] or scatter.attrs.get("distinct") or never_meet([scatter]):
            return True
        return any(tie.axis.number == self._order(shape)[-1] for tie in ties_of(scatter))

    def _contraction(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        axes = axes_of(node.shape + node.attrs["summed"])
        order = [*self._turned(axes, node.shape), *axes[node.ndim :]]
        placed = map(self._place, node.attrs["offsets"], (x.shape for x in node.inputs))
        offsets = tuple(view_over(order, offset).offset for offset in placed)
        if not all(offset.affine for offset in offsets):
            raise _CannotTurnError
        attrs = {**node.attrs, "shape": self._turned(node.shape, node.shape), "offsets": offsets}
        return DOT.apply(tuple(inputs), attrs)

    def _broadcasting(self, node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        shape, attrs = broadcast_shapes(*(x.shape for x in node.inputs)), dict(node.attrs)
        if self._extent not in shape:
            return node.op.apply(tuple(inputs), attrs)
        order = self._order(shape)

        def aligned(x: Tensor, old: Tensor) -> Tensor:
            axes = axes_of((1,) * (len(shape) - old.ndim) + old.shape)
            return gather(x, view_over(self._turned(axes, shape), self._place(offset_along(axes), old.shape)))

        operands = tuple(
            x if not x.ndim else aligned(x, old) for x, old in zip(inputs, node.inputs, strict=True)
        )
        if node.op.kind == "cumulative":
            attrs["axis"] = order.index(attrs["axis"] % len(shape))
        if node.op.kind != "reduction":
            return node.op.apply(operands, attrs)
        reduced = normalize_axes(attrs["axis"], len(shape))
        attrs.update(axis=tuple(sorted(map(order.index, reduced))), keepdims=True)
        kept = axes_of([1 if axis in reduced else n for axis, n in enumerate(shape)])
        whole = gather(
            node.op.apply(operands, attrs), view_over(kept, offset_along(self._turned(kept, shape)))
        )
        return self._stored(reshaped(whole, node.shape))
