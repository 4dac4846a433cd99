"""Takes groups of rows through whole loops, where no step mixes the rows, as in a recurrent layer.

    for t: h = f(h, x[t])           ->      for g, in any order:
    for t: dh = g(dh, h[t])                     for t: h[g] = f(h[g], x[t, g])
                                                for t: dh[g] = g(dh[g], h[t, g])

Threads then meet once and not at every step, and what a group stacks can stay in its thread's cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opweave.compiler.lanes import in_lanes
from opweave.compiler.region_passes import prune_regions
from opweave.compiler.regions import Argument, Carry, LoopParts, stand_in
from opweave.compiler.rewriter import Rewriter
from opweave.compiler.rows import RESULT, LoopRows, Tie, Use, loop_rows, tie_for, with_fewer_rows
from opweave.compiler.rules import apply_rules
from opweave.graph import indices
from opweave.graph.dynamic import hint
from opweave.graph.indices import Table, along, axes_of, ravel
from opweave.graph.leaves import as_tensor
from opweave.graph.node_type import OUTPUT
from opweave.graph.source_info import At
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import DOT, GATHER, POSITIONS, View, filled, gather, reshaped, uniform_value
from opweave.ir.program import Program
from opweave.registry import core_ops


class LoopSizes(NamedTuple):
    """What a device goes by when it chooses the rows of a group."""

    rows: int
    steps: int
    terms: int  # of one step's contractions
    elements: int  # that one step computes
    widest: int  # elements in a row of the largest carry
    largest: int  # elements that any tensor of the body would have for a single row
    shared_bytes: int  # that every group reads at each step
    stack_bytes: int  # scanned and stacked, for all steps and rows


class Grouping(NamedTuple):
    rows: int  # of a group
    most_shared: int  # bytes of a weight that work around the loop may read in each group; 0 for no such work
    lanes: bool = False  # a group's rows go on the last axis, so that each number of a row is a whole vector


Policy = Callable[[Tensor, LoopSizes], Grouping | None]


def group_rows(program: Program, choose: Policy) -> Program:
    """One cluster at a time, since two that were found together could each need the other."""
    while replaced := _first_in_groups(program.order, choose):
        rewriter = Rewriter()
        rewriter.replaced.update(replaced)
        program = apply_rules(prune_regions(rewriter.program(program)))
    return program


def _first_in_groups(order: Sequence[Tensor], choose: Policy) -> dict[Tensor, Tensor]:
    for node in filter(_may_be_cut, order):
        parts = LoopParts.of(node)
        carry = max(parts.carries, key=lambda carry: hint(carry.inner.size)).inner
        found = loop_rows(parts, {carry: 0}) if carry.ndim else None
        if found and (grouping := choose(node, _sizes(parts, found, carry))):
            cluster = _Cluster(carry.shape[0], grouping)
            cluster.grow(order, node, found)
            with At(node.info):
                return cluster.in_groups()
    return {}


def _may_be_cut(node: Tensor) -> bool:
    loop = node.attrs.get("loop") if node.op.kind == "loop" else None
    return loop is not None and bool(loop.length and loop.carries) and not node.op.effectful


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def _sizes(parts: LoopParts, found: LoopRows, carry: Tensor) -> LoopSizes:
    assert parts.length is not None
    shared = [x for x in (*parts.boundary, *found.partial) if x not in found.rows]
    sliced = [*(x.inner for x in parts.scanned), *parts.stacked]
    return LoopSizes(
        carry.shape[0],
        parts.length,
        sum(node.size * math.prod(node.attrs["summed"]) for node in found.ties if node.op is DOT),
        sum(node.size for node in found.ties if node.op is not GATHER),
        carry.size // carry.shape[0],
        max([*(x.size // carry.shape[0] for x in found.rows), *(x.size for x in found.partial)], key=hint),
        sum(map(_nbytes, shared)),
        parts.length * sum(_nbytes(x) for x in sliced if x in found.rows),
    )


@dataclass
class _Cluster:
    """A loop, and the work before and after it that goes by the same rows."""

    extent: int
    grouping: Grouping
    members: dict[Tensor, Tie | LoopRows | None] = field(default_factory=dict)  # None for a loop's result
    rows: dict[Tensor, int] = field(default_factory=dict)  # of the members; those that lack one are sums

    def grow(self, order: Sequence[Tensor], loop: Tensor, found: LoopRows) -> None:
        if self.grouping.most_shared:
            self._take_producers(LoopParts.of(loop), found)
        later: set[Tensor] = set()  # what needs the whole of a member
        for node in order:
            if node in self.members:
                continue
            reads = [x for x in node.inputs if x in self.members]
            if node.op is OUTPUT and reads:
                self._take_result(node)
                continue
            whole = not later.isdisjoint(node.inputs) or any(x not in self.rows for x in reads)
            if node is loop:
                if whole or not self._take_loop(node, found.rows):  # then it goes without its producers
                    self.members, self.rows, later = {node: found}, {}, set()
            elif whole or (reads and not self._take(node)):
                later.add(node)

    def _take_producers(self, parts: LoopParts, found: LoopRows) -> None:
        for outer, inner in parts.scanned:
            if inner in found.rows and outer.op is DOT:
                tie = tie_for(outer, {outer: found.rows[inner] + 1})
                if tie and self._is_light(outer, tie) and self.members.keys().isdisjoint(walk([outer])):
                    self.members[outer], self.rows[outer] = tie, tie.axes[RESULT]

    def _is_light(self, node: Tensor, tie: Tie) -> bool:
        shared = [x for n, x in enumerate((node, *node.inputs), RESULT) if n not in tie.axes]
        return all(_nbytes(x) <= self.grouping.most_shared for x in shared)

    def _take(self, node: Tensor) -> bool:
        if not self.grouping.most_shared:
            return False
        if _may_be_cut(node):
            return self._take_loop(node, {})
        if (tie := tie_for(node, self.rows)) is None or not self._is_light(node, tie):
            return False
        self.members[node] = tie
        self.rows.update({node: tie.axes[RESULT]} if tie.use is Use.KEEPS else {})
        return True

    def _take_loop(self, node: Tensor, known: Mapping[Tensor, int]) -> bool:
        parts = LoopParts.of(node)
        sliced = {x.inner for x in parts.scanned}
        pairs = zip(node.inputs[1:], parts.boundary[1:], strict=True)
        seeds = {inner: self.rows[outer] - (inner in sliced) for outer, inner in pairs if outer in self.rows}
        agree = all(axis >= 0 and known.get(inner, axis) == axis for inner, axis in seeds.items())
        if not agree or (found := loop_rows(parts, {**known, **seeds})) is None:
            return False
        self.members[node] = found
        return True

    def _take_result(self, node: Tensor) -> None:
        """A result that is neither made of rows nor a sum over them is the same in every group."""
        found, loop = self.members[node.inputs[0]], node.inputs[0].attrs["loop"]
        assert isinstance(found, LoopRows)
        self.members[node], number = None, node.attrs["index"] - 1
        if number >= 0 and (y := loop.body.outputs[number]) in found.rows:
            self.rows[node] = found.rows[y] + (number >= loop.carries)

    def _is_sum(self, node: Tensor) -> bool:
        if node.op is not OUTPUT:
            return node not in self.rows
        found, number = self.members[node.inputs[0]], node.attrs["index"] - 1
        assert isinstance(found, LoopRows)
        return number >= 0 and node.inputs[0].attrs["loop"].body.outputs[number] in found.partial

    def in_groups(self) -> dict[Tensor, Tensor]:
        """Return an equal tensor for each member but the views, from one loop over the groups."""
        group = _Group(self.extent, 1 if self.grouping.lanes else self.grouping.rows)
        for node, how in sorted(self.members.items(), key=lambda item: item[0].serial):
            with At(node.info):
                if isinstance(how, LoopRows):
                    group.results[node] = group.loop(LoopParts.of(node), how)
                elif how is None:
                    group.inside[node] = group.results[node.inputs[0]][node.attrs["index"]]
                else:
                    inputs = [group.of(x, how.axes.get(n)) for n, x in enumerate(node.inputs)]
                    group.inside[node] = group.cut(node, how, inputs, group.fresh)
        wanted = [node for node in self.members if node.specs is None and node.op is not GATHER]
        parts, found = replace(group.parts, stacked=[group.inside[node] for node in wanted]), {}
        if self.grouping.lanes:
            steps = [Argument(core_ops.positions((self.extent,)), parts.step)]
            stacks: Sequence[Tensor] = in_lanes(
                self.extent, self.grouping.rows, steps, parts.captured, parts.stacked
            )
        else:
            stacks = parts.build().stacked
        for node, stack in zip(wanted, stacks, strict=True):
            if node in self.rows:
                found[node] = group.joined(stack, self.rows[node])
            else:
                found[node] = (
                    as_tensor(core_ops.sum(stack, 0), node.dtype) if self._is_sum(node) else stack[0]
                )
        return found


class _Group:
    """The body of the loop over the groups. The last group starts early if it would not be full."""

    def __init__(self, extent: int, rows: int) -> None:
        self.extent, self.rows, self.count = extent, rows, math.ceil(extent / rows)
        self.parts = LoopParts(self.count, parallel=True)
        self.inside: dict[Tensor, Tensor] = {}
        self.results: dict[Tensor, Sequence[Tensor]] = {}
        self._whole: dict[Tensor, Tensor] = {}
        due = indices.read(Table(0, 1, (0, self.count - 1)), indices.ZERO) * rows
        self._start = indices.minimum(due, indices.number(extent - rows))
        fresh = {
            "shape": (rows,),
            "index": indices.nonnegative(self._start + along(*axes_of((rows,))) - due),
            "check": None,
        }
        # The rows that no earlier group has, which alone count in a sum.
        self.fresh = POSITIONS.apply((self.parts.step,), fresh) != 0 if extent % rows else None

    def of(self, tensor: Tensor, axis: int | None) -> Tensor:
        """Return this group's rows of a tensor, or without an `axis` all of it."""
        if tensor in self.inside:
            return self.inside[tensor]
        if (
            tensor.op is GATHER and len(tensor.inputs) == 1 and tensor.inputs[0].size == 1
        ):  # it needs no memory
            whole = tensor.op.apply((self.of(tensor.inputs[0], None),), tensor.attrs)
        elif tensor.op.kind == "constant":
            whole = tensor
        elif (whole := self._whole.get(tensor)) is None:
            whole = self._whole[tensor] = stand_in(tensor.spec)
            self.parts.captured.append(Argument(tensor, whole))
        if axis is None:
            return whole
        shape = (*tensor.shape[:axis], self.rows, *tensor.shape[axis + 1 :])
        if (value := uniform_value(whole)) is not None:
            return filled(shape, value, whole.dtype)
        place = [along(a) + self._start if a.number == axis else along(a) for a in axes_of(shape)]
        return gather(whole, View(shape, ravel(place, tensor.shape)), [self.parts.step])

    def cut(self, node: Tensor, tie: Tie, inputs: Sequence[Tensor], fresh: Tensor | None) -> Tensor:
        if tie.use is Use.SUMS and fresh is not None:
            shapes = ((self.rows, *[1] * (x.ndim - 1 - tie.axes[n])) for n, x in enumerate(inputs))
            inputs = [
                core_ops.where(reshaped(fresh, shape), x, 0) for shape, x in zip(shapes, inputs, strict=True)
            ]
        return with_fewer_rows(node, tie, inputs, self.rows)

    def loop(self, parts: LoopParts, found: LoopRows) -> list[Tensor]:
        new = {x: stand_in(self._spec(x, found.rows.get(x))) for x in parts.boundary}
        fresh = None if self.fresh is None else stand_in(self.fresh.spec)
        for node in (node for node in walk(parts.roots) if node not in new):
            inputs = [new[x] for x in node.inputs]
            with At(node.info):
                if node in found.ties:
                    new[node] = self.cut(node, found.ties[node], inputs, fresh)
                else:
                    new[node] = Tensor(node.op, tuple(inputs), node.attrs, node.specs or node.spec)

        def argument(outer: Tensor, inner: Tensor, *, sliced: bool = False) -> Argument:
            return Argument(
                self.of(outer, found.rows[inner] + sliced if inner in found.rows else None), new[inner]
            )

        carries = []
        for initial, inner, following in parts.carries:
            start = argument(initial, inner).outer
            if inner in found.partial:
                start = core_ops.where(self.parts.step == 0, start, 0)
            carries.append(Carry(start, new[inner], new[following]))
        results = replace(
            parts,
            step=new[parts.step],
            carries=carries,
            scanned=[argument(*x, sliced=True) for x in parts.scanned],
            captured=[argument(*x) for x in parts.captured]
            + ([] if fresh is None or self.fresh is None else [Argument(self.fresh, fresh)]),
            stacked=[new[y] for y in parts.stacked],
            count=None,
        ).build()
        return [results.steps, *results.carries, *results.stacked]

    def _spec(self, tensor: Tensor, axis: int | None) -> Spec:
        return Spec(
            [self.rows if number == axis else size for number, size in enumerate(tensor.shape)], tensor.dtype
        )

    def joined(self, stack: Tensor, axis: int) -> Tensor:
        """Return the whole tensor from each group's rows, by views that a contraction can read through."""
        full = self.extent // self.rows
        moved = core_ops.transpose(stack[:full], (*range(1, axis + 1), 0, *range(axis + 1, stack.ndim)))
        whole = reshaped(moved, (*stack.shape[1 : axis + 1], full * self.rows, *stack.shape[axis + 2 :]))
        if self.fresh is None:
            return whole
        return core_ops.concatenate(
            [whole, stack[-1, *[slice(None)] * axis, -(self.extent % self.rows) :]], axis
        )
