"""Finds the axis along which primitives treat each row by itself, and rebuilds them for fewer rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from opweave.compiler.batching import is_plain_view
from opweave.compiler.regions import LoopParts, dependents
from opweave.dtypes import is_float
from opweave.graph.indices import ALWAYS, Axis, Index, along, axes_of, ravel, unravel
from opweave.graph.leaves import CONSTANT
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import DOT, GATHER, SCATTER, View, uniform_value
from opweave.registry import core_ops

RESULT = -1  # in the place of an input's position


class Use(Enum):
    KEEPS = auto()  # each row of the result comes from the same row of the inputs
    SUMS = auto()  # the result is a sum over the rows


class Tie(NamedTuple):
    """One axis of a node's loops, along which the node can be cut."""

    use: Use
    axis: Axis
    axes: Mapping[int, int]  # by position, the axis of each input that it runs along, and of the result


def ties_of(node: Tensor) -> list[Tie]:
    if node.op.kind in ("elementwise", "reduction", "cumulative"):
        return list(_broadcast_ties(node))
    if node.op is DOT:
        return list(_indexed_ties(node, axes_of(node.shape + node.attrs["summed"]), node.attrs["offsets"]))
    if node.op in (GATHER, SCATTER):
        view = node.attrs["view"]
        ties = _indexed_ties(node, axes_of(view.shape), [view.offset], view.guard)
        if node.op is GATHER:
            return list(ties)
        placed = (tie for tie in ties if 0 in tie.axes)
        return [
            tie._replace(axes={RESULT: tie.axes[0], 0: tie.axes[0], 1: tie.axis.number}) for tie in placed
        ]
    return []


def _broadcast_ties(node: Tensor) -> Iterator[Tie]:
    shape = broadcast_shapes(*(x.shape for x in node.inputs))
    combined = () if node.op.kind == "elementwise" else normalize_axes(node.attrs["axis"], len(shape))
    for axis in axes_of(shape):
        own = {position: axis.number + x.ndim - len(shape) for position, x in enumerate(node.inputs)}
        axes = {n: at for n, at in own.items() if at >= 0 and node.inputs[n].shape[at] == axis.extent}
        if axis.number not in combined:
            dropped = sum(other < axis.number for other in combined) if node.ndim < len(shape) else 0
            yield Tie(Use.KEEPS, axis, {**axes, RESULT: axis.number - dropped})
        elif node.op is core_ops.sum and is_float(node.dtype):
            yield Tie(Use.SUMS, axis, axes)


def _indexed_ties(
    node: Tensor, axes: Sequence[Axis], offsets: Sequence[Index], guard: Index = ALWAYS
) -> Iterator[Tie]:
    if not all(x.size for x in node.inputs):
        return
    places = [unravel(offset, x.shape) for offset, x in zip(offsets, node.inputs, strict=False)]
    for axis in (axis for axis in axes if axis.extent > 1 and axis not in guard.axes):
        found = [
            (n, at) for n, place in enumerate(places) for at, index in enumerate(place) if axis in index.axes
        ]
        plain = all(
            places[n][at] == along(axis) and node.inputs[n].shape[at] == axis.extent for n, at in found
        )
        if plain and len(dict(found)) == len(found):
            if node.op is not DOT or axis.number < node.ndim:
                yield Tie(Use.KEEPS, axis, {**dict(found), RESULT: axis.number})
            elif len(found) == 2 and is_float(node.dtype):
                yield Tie(Use.SUMS, axis, dict(found))


def tie_for(node: Tensor, rows: Mapping[Tensor, int]) -> Tie | None:
    """Return the tie that agrees with the row axis of the node and of each input, where those have one."""
    known = {n: rows[x] for n, x in enumerate((node, *node.inputs), RESULT) if x in rows}
    return next((tie for tie in ties_of(node) if known.items() <= tie.axes.items()), None)


def with_fewer_rows(node: Tensor, tie: Tie, inputs: Sequence[Tensor], count: int) -> Tensor:
    """Return `node` on inputs that have `count` rows along the tie."""
    attrs, moved = dict(node.attrs), {tie.axis: along(tie.axis._replace(extent=count))}

    def offset(index: Index, position: int) -> Index:
        place = unravel(index, node.inputs[position].shape)
        return ravel([part.substitute(moved) for part in place], inputs[position].shape)

    def cut(shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(count if number == tie.axis.number else size for number, size in enumerate(shape))

    if node.op is DOT:
        sizes = cut(node.shape + attrs["summed"])
        offsets = tuple(map(offset, attrs["offsets"], range(2)))
        attrs.update(shape=sizes[: node.ndim], summed=sizes[node.ndim :], offsets=offsets)
    elif node.op in (GATHER, SCATTER):
        view = attrs["view"]
        attrs["view"] = View(cut(view.shape), offset(view.offset, 0), view.guard)
    return node.op.apply(tuple(inputs), attrs)


class LoopRows(NamedTuple):
    """How a loop whose rows never meet can be cut."""

    rows: Mapping[Tensor, int]  # the axis of each tensor of the body that has rows
    ties: Mapping[Tensor, Tie]
    partial: set[Tensor]  # tensors that are sums over the rows, such as the carry of a gradient


def loop_rows(parts: LoopParts, seeds: Mapping[Tensor, int]) -> LoopRows | None:
    """Follow the rows from some of the body's inputs to all that they are tied to."""
    boundary = set(parts.boundary)
    nodes = [node for node in walk(parts.roots) if node not in boundary]
    users, twins = defaultdict(list), defaultdict(list)
    for node in nodes:
        for x in (node, *node.inputs):
            users[x].append(node)
    for _, inner, following in parts.carries:
        twins[inner].append(following)
        twins[following].append(inner)
    rows: dict[Tensor, int] = {}
    ties: dict[Tensor, Tie] = {}
    stack = list(seeds.items())
    while stack:
        tensor, axis = stack.pop()
        if tensor in rows or tensor.op is CONSTANT:
            if rows.get(tensor) != axis:
                return None
            continue
        rows[tensor] = axis
        stack += [(twin, axis) for twin in twins[tensor]]
        for node in users[tensor]:
            if (tie := tie_for(node, rows)) is None or ties.setdefault(node, tie) != tie:
                return None
            stack += [(node if n == RESULT else node.inputs[n], at) for n, at in tie.axes.items()]
    partial = _partial_sums(parts, nodes, {node for node, tie in ties.items() if tie.use is Use.SUMS})
    return None if partial is None else LoopRows(rows, ties, partial)


def _partial_sums(parts: LoopParts, nodes: Sequence[Tensor], sums: set[Tensor]) -> set[Tensor] | None:
    """Return what is computed from sums over the rows, unless the groups' results would not add up to it."""
    partial = dependents(nodes, sums)
    while more := [
        carry.inner for carry in parts.carries if carry.following in partial and carry.inner not in partial
    ]:
        partial = dependents(nodes, [*partial, *more])

    def adds_up(node: Tensor) -> bool:
        if node in sums:
            return partial.isdisjoint(node.inputs)
        adds = node.op is core_ops.add or (node.op is SCATTER and node.attrs["mode"] == "add")
        linear = (
            adds or is_plain_view(node) or node.op is core_ops.negative or getattr(node.op, "casts", False)
        )
        operands = all(x in partial or uniform_value(x) == 0 for x in node.inputs)
        return linear and operands and is_float(node.dtype)

    fine = all(adds_up(node) for node in nodes if node in partial)
    return partial if fine and partial.isdisjoint(parts.stacked) else None
