"""Rewrites that hold for every op of a kind: views are merged, and moved out of the way."""

from __future__ import annotations

import operator

from opweave.compiler.borders import StandIns
from opweave.graph.indices import (
    ALWAYS,
    Index,
    along,
    axes_of,
    minimum,
    offset_along,
    unravel,
)
from opweave.graph.memo import memoised
from opweave.graph.spec import normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.axes import split_axes
from opweave.ir.primitives import DOT, GATHER, POSITIONS, View, broadcast, dot, gather, reshaped

_op_of = operator.attrgetter("op")


def simplify_views(node: Tensor) -> Tensor | None:
    if node.op is GATHER:
        return _merge_views(node)
    if node.op is DOT:
        return _read_through_views(node)
    if node.op.kind == "reduction":
        return _reduce_before_broadcast(node)
    return _broadcast_last(node) if node.op.kind == "elementwise" else None


@memoised
def seen_through(view: View, offset: Index) -> tuple[Index, Index]:
    """Return the source offset and the guard for the element of `view` at `offset`."""
    point = dict(zip(axes_of(view.shape), unravel(offset, view.shape), strict=True))
    return view.offset.substitute(point), view.guard.substitute(point)


@memoised
def composed(inner: View, outer: View) -> Index:
    """Return the source offset of each element that `outer` takes from `inner`, where its guard holds.

    A border's offsets lie outside `inner`, so the strides show only on the box that the guard leaves.
    """
    offset, _ = seen_through(inner, outer.offset)
    if offset.affine or outer.guard == ALWAYS or not outer.offset.affine:
        return offset
    stand_ins = StandIns()
    boxed, _ = seen_through(inner, stand_ins.narrowed(outer.offset, outer.guard))
    return stand_ins.restored(boxed) if boxed.affine else offset


def _merge_views(node: Tensor) -> Tensor | None:
    x, view = node.inputs[0], node.attrs["view"]
    if view.shape == x.shape and view.guard == ALWAYS and view.offset == offset_along(axes_of(x.shape)):
        return x
    if (
        x.op is POSITIONS
        and not x.inputs
        and x.attrs["check"] is None
        and len(node.inputs) > 1
        and view.guard == ALWAYS
    ):
        index, _ = seen_through(View(x.shape, x.attrs["index"]), view.offset)  # arange(n)[i] -> i
        return POSITIONS.apply(node.inputs[1:], {"shape": view.shape, "index": index, "check": None})
    if x.op is not GATHER or len(x.inputs) > 1:
        return None
    inner, fill = x.attrs["view"], (node if view.guard != ALWAYS else x).attrs["fill"]
    offset, (_, guard) = composed(inner, view), seen_through(inner, view.offset)
    if (
        not offset.affine
        or (guard != ALWAYS and view.guard != ALWAYS)
        or (guard != ALWAYS and len(node.inputs) > 1)
    ):
        return None
    if sum(1 for _ in guard.calls()) > sum(1 for _ in inner.guard.calls()):
        return None
    return gather(x.inputs[0], View(view.shape, offset, minimum(guard, view.guard)), node.inputs[1:], fill)


def unbroadcast(x: Tensor) -> Tensor:
    """Return the smallest tensor that broadcasts to `x`, as far as its view shows."""
    if x.op is not GATHER:
        return x
    view = x.attrs["view"]
    used = view.offset.axes | view.guard.axes
    shape = tuple(axis.extent if axis in used else 1 for axis in axes_of(view.shape))
    return (
        x
        if shape == view.shape
        else gather(x.inputs[0], view._replace(shape=shape), x.inputs[1:], x.attrs["fill"])
    )


def _broadcast_last(node: Tensor) -> Tensor | None:
    """f(broadcast(a), b) -> broadcast(f(a, b))"""
    if GATHER not in map(_op_of, node.inputs):
        return None
    inputs = tuple(map(unbroadcast, node.inputs))
    if all(map(operator.is_, inputs, node.inputs)):
        return None
    return broadcast(node.op.apply(inputs, node.attrs), node.shape)


def _reduce_before_broadcast(node: Tensor) -> Tensor | None:
    """sum(broadcast(a), axis) -> broadcast(sum(a, axis)), where other axes are the ones broadcast"""
    x, *others = node.inputs
    if others or (small := unbroadcast(x)) is x or not x.size:
        return None
    reduced = normalize_axes(node.attrs["axis"], x.ndim)
    shape = tuple(x.shape[axis] if axis in reduced else n for axis, n in enumerate(small.shape))
    if shape == x.shape:
        return None
    return broadcast(node.op.apply((broadcast(small, shape),), node.attrs), node.shape)


def _read_through_views(node: Tensor) -> Tensor | None:
    """Let a contraction read a transposed, sliced or reshaped operand in place, if strides describe it."""
    for position, operand in enumerate(node.inputs):
        if operand.op is not GATHER or not operand.attrs["view"].plain:
            continue
        inputs, offsets = list(node.inputs), list(node.attrs["offsets"])
        inputs[position] = operand.inputs[0]
        offsets[position], _ = seen_through(operand.attrs["view"], offsets[position])
        axes = axes_of(node.shape + node.attrs["summed"])
        pieces, offsets = split_axes(axes, offsets)
        if all(offset.affine for offset in offsets):
            parallel = [piece for axis in axes[: node.ndim] for piece in pieces[axis]]
            summed = [piece for axis in axes[node.ndim :] for piece in pieces[axis]]
            extents = [piece.extent for piece in parallel + summed]
            renamed = dict(zip(parallel + summed, map(along, axes_of(extents)), strict=True))
            offsets = [offset.substitute(renamed) for offset in offsets]
            return reshaped(
                dot(inputs[0], inputs[1], extents[: len(parallel)], extents[len(parallel) :], offsets),
                node.shape,
            )
    return None
