"""Replaces matrices of scores by loops over blocks of their rows.

    for each head, in any order:
        for each block of rows:
            switch on how many columns the masks leave it:
                the ops as written, on those rows and columns

Where a result has to be whole before the rest can go on, as between the forward and the backward pass, a
further loop computes the scores again. Only each row's statistics are stored.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opweave.compiler.attention.masks import Bound, Mask, has_mask, masks_of
from opweave.compiler.attention.scores import Operand, Scores, broadcast_inputs, find_scores, is_reshape
from opweave.compiler.region_passes import prune_regions
from opweave.compiler.regions import (
    Argument,
    Branch,
    Carry,
    LoopParts,
    build_branches,
    stand_in,
)
from opweave.compiler.rewriter import Rewriter
from opweave.compiler.rules import apply_rules
from opweave.compiler.views import seen_through
from opweave.graph import indices
from opweave.graph.dynamic import dynamic_in, hint, need_values
from opweave.graph.indices import ALWAYS, Axis, Index, Table, along, axes_of, offset_along, unravel
from opweave.graph.leaves import as_tensor, constant
from opweave.graph.node_type import results
from opweave.graph.source_info import At
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import (
    DOT,
    GATHER,
    POSITIONS,
    SCATTER,
    View,
    broadcast_offset,
    dot,
    filled,
    gather,
    reshaped,
    uniform_value,
    view_over,
)
from opweave.ir.program import Program
from opweave.ir.regions import COUNT
from opweave.modes import threshold
from opweave.registry import core_ops

_LIGHT = 12  # ops in a row that make a mask
_UNMASKED = threshold(1 << 21, small=16)  # scores of one head that gain even if none is skipped
_WORTH_A_PLAN = threshold(1 << 26, small=1 << 10)  # scores, for sizes that would else share their plan


class Blocking(NamedTuple):
    """How a device wants scores cut."""

    rows: int  # of a block
    shares: int  # tasks that take turns at one head's blocks
    band: int  # columns are skipped in multiples of this


Policy = Callable[[int, int, int], Blocking]  # of the heads, rows and columns


def attend_in_blocks(program: Program, choose: Policy) -> Program:
    while DOT.kind in program.kinds and (found := _first_to_cut(program, choose)):
        rewriter = Rewriter()
        for nodes in _stages(found[0], program.order):
            with At(nodes[0].info):
                rewriter.replaced.update(_Stage(*found, nodes).results())
        program = apply_rules(prune_regions(rewriter.program(program)))
    return program


def _first_to_cut(program: Program, choose: Policy) -> tuple[Scores, Blocking] | None:
    for scores in find_scores(program):
        *heads, rows, columns = map(hint, scores.shape)
        blocking = choose(math.prod(heads), rows, columns)
        members = (*scores.matrices, *scores.mixtures)
        sizes = dynamic_in([x.shape for node in members for x in (node, *node.inputs)])
        gains = blocking.rows < rows and (rows * columns >= _UNMASKED or has_mask(scores))
        if gains and (not sizes or math.prod(heads) * rows * columns >= _WORTH_A_PLAN):
            need_values(sizes)
            return scores, blocking
    return None


def _stages(scores: Scores, order: Sequence[Tensor]) -> list[list[Tensor]]:
    """Return the nodes of each loop, in order. A matrix is in every loop that needs it."""
    stage: dict[Tensor, int] = {}
    for node in order:
        waits = _read_whole(scores, node)
        stage[node] = max((stage[x] + (x in waits) for x in node.inputs), default=0)
    ends = [node for node in order if node in scores and node not in scores.matrices]
    found = []
    for number in sorted({stage[node] for node in ends}):
        own = [node for node in ends if stage[node] == number]
        needed = set(walk(own, lambda node: [x for x in node.inputs if x in scores.matrices]))
        found.append([node for node in order if node in needed])
    return found


def _read_whole(scores: Scores, node: Tensor) -> set[Tensor]:
    """Return the statistics and mixtures that a node cannot take from its own block."""
    ends = {x for x in node.inputs if x in scores and x not in scores.matrices}
    if node not in scores or node.op is DOT:
        return ends
    if node.op.kind != "elementwise":
        return set()
    rows = offset_along(scores.axes[:-1])
    return ends - {x for x, offset in scores.inputs_of(node) if x in scores.statistics and offset == rows}


class _Stage:
    """One loop. Its statistics and mixtures leave it whole."""

    def __init__(self, scores: Scores, blocking: Blocking, nodes: Sequence[Tensor]) -> None:
        self.scores, self.blocking, self.nodes = scores, blocking, nodes
        self.sums = [node for node in nodes if node in scores.mixtures and scores.mixtures[node].over_rows]
        self.stacks = [node for node in nodes if node not in scores.matrices.union(self.sums)]

    def results(self) -> dict[Tensor, Tensor]:
        loops, columns = _Loops(self), self.scores.column.extent
        found = loops.results()
        masks, bounds = masks_of(self.scores, self.nodes) if self.blocking.band < columns else ([], [])
        if masks:
            reach = functools.reduce(_least, map(self._reach, masks))
            quick = _Loops(self, reach).results()
            sound = [self._holds(bound, loops.shaped(quick), reach) for bound in bounds]
            index = as_tensor(functools.reduce(core_ops.logical_and, sound, constant(True)), COUNT.dtype)
            operands = [*loops.outside, *quick]
            found = results(
                build_branches(index, operands, [Branch(operands, found), Branch(operands, quick)])
            )
        return loops.shaped(found)

    def _reach(self, mask: Mask) -> Tensor:
        """Return for each row how many columns it needs. One that is hidden altogether needs all."""
        (x, offset), (*rows, column) = mask.operand, self.scores.axes
        counts = as_tensor(core_ops.positions((column.extent,)), "int32") + 1
        last = core_ops.max(core_ops.where(mask.shows(), counts, 0), -1)
        place = indices.ravel(unravel(offset, x.shape)[:-1], x.shape[:-1])
        return gather(core_ops.where(last == 0, column.extent, last), view_over(rows, place))

    def _holds(self, bound: Bound, found: Mapping[Tensor, Tensor], reach: Tensor) -> Tensor:
        (x, offset), rows = bound.operand, self.scores.axes[:-1]
        holds = bound.holds(found.get(x, x))
        if offset.axes <= set(rows):  # a row that skips nothing needs no proof
            holds = gather(holds, view_over(rows, offset)) | (reach == self.scores.column.extent)
        return core_ops.all(holds)


def _least(a: Tensor, b: Tensor) -> Tensor:
    return core_ops.where(a < b, a, b)


class _Loops:
    """The loops of a stage. The last blocks start early if they would not be full."""

    def __init__(self, stage: _Stage, reach: Tensor | None = None) -> None:
        self.stage, self.scores, self.reach = stage, stage.scores, reach
        (self.height, self.shares, self.band), (*heads, self.rows, self.columns) = (
            stage.blocking,
            stage.scores.shape,
        )
        self.heads, self.turns = math.prod(heads), math.ceil(self.rows / (self.height * self.shares))
        self.steps = [stand_in(COUNT), stand_in(COUNT)]
        self.outside: dict[Tensor, None] = {}  # what the loops read
        self.by_head: dict[tuple[int, View], Tensor] = {}  # copies that serve all of a task's blocks
        task, turn = (
            indices.read(Table(number, 1, (0, count - 1)), indices.ZERO)
            for number, count in enumerate([self.heads * self.shares, self.turns])
        )
        self._due = (turn * self.shares + task % self.shares) * self.height
        self._start = self._start_for(self._due)
        self._head = dict(zip(self.scores.axes, unravel(task // self.shares, heads), strict=False))
        self.row = Axis(-2, self.height)

    def _start_for(self, due: Index) -> Index:
        return indices.minimum(due, indices.number(self.rows - self.height)) if self.overlaps else due

    @property
    def overlaps(self) -> bool:
        return self.turns * self.shares * self.height > self.rows

    def fresh(self) -> Tensor:
        """Return which of a block's rows no earlier block has, since only those count in a sum over rows."""
        index = indices.nonnegative(self._start + along(axes_of((self.height, 1))[0]) - self._due)
        return (
            POSITIONS.apply(tuple(self.steps), {"shape": (self.height, 1), "index": index, "check": None})
            != 0
        )

    def of_block(self, operand: Operand, second: Axis, moved: Mapping[Axis, Index] | None = None) -> Tensor:
        """Return an operand for this block's rows and a second axis, with size 1 where it does not vary."""
        offset = operand.offset.substitute(
            {**self._head, self.scores.row: self._start + along(self.row), **(moved or {})}
        )
        axes = [a if a in offset.axes else a._replace(extent=1) for a in (self.row, second)]
        x, guard, fill = operand.tensor, ALWAYS, 0
        if x.op is POSITIONS and not x.inputs and x.attrs["check"] is None:  # as for dropout's random bits
            view = view_over(axes, seen_through(View(x.shape, x.attrs["index"]), offset)[0])
            return POSITIONS.apply(tuple(self.steps), {**x.attrs, "shape": view.shape, "index": view.offset})
        if x.op is GATHER and len(x.inputs) == 1 and x.inputs[0].size == 1:  # such as a triangle of -inf
            (offset, guard), fill, x = seen_through(x.attrs["view"], offset), x.attrs["fill"], x.inputs[0]
        self.outside[x] = None
        return gather(x, view_over(axes, offset, guard), self.steps, fill)

    def of_head(self, operand: Operand, axes: Sequence[Axis]) -> Tensor:
        x, view = operand.tensor, view_over(axes, operand.offset.substitute(self._head))
        self.outside[x] = None
        return self.by_head.setdefault((x.serial, view), gather(x, view, self.steps[:1]))

    def results(self) -> Sequence[Tensor]:
        """Return the stage's stacks and then its sums, for each task."""
        stage, (task, turn) = self.stage, self.steps
        mixtures = [self.scores.mixtures[node] for node in stage.sums]
        totals = [stand_in(Spec((self.columns, m.feature.extent), m.scores.dtype)) for m in mixtures]
        found, count = self._block(totals), len(stage.stacks)
        carries = [
            Carry(filled(x.shape, 0, x.dtype), x, y) for x, y in zip(totals, found[count:], strict=True)
        ]
        captured = [Argument(x, x) for x in (*self.outside, task, *self.by_head.values())]
        inner = LoopParts(self.turns, turn, carries, captured=captured, stacked=found[:count]).build()
        outer = LoopParts(
            self.heads * self.shares,
            task,
            captured=captured[: len(self.outside)],
            stacked=[*inner.stacked, *inner.carries],
            parallel=True,
        ).build()
        return outer.stacked

    def shaped(self, found: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        pairs = zip((*self.stage.stacks, *self.stage.sums), found, strict=True)
        sums = set(self.stage.sums)
        return {node: (self._summed if node in sums else self._joined)(node, y) for node, y in pairs}

    def _block(self, totals: Sequence[Tensor]) -> list[Tensor]:
        if self.reach is None:
            return _Block(self, self.columns).results(totals)
        widths = [*range(self.band, self.columns, self.band), self.columns]
        needed = self.of_block(Operand(self.reach, offset_along(self.scores.axes[:-1])), Axis(-3, 1))
        index = as_tensor((core_ops.max(needed) - 1) // self.band, COUNT.dtype)
        outputs = [_Block(self, width).results(totals) for width in widths]
        operands = [*self.outside, *self.steps, *self.by_head.values(), *totals]
        return list(results(build_branches(index, operands, [Branch(operands, ys) for ys in outputs])))

    def _joined(self, node: Tensor, stack: Tensor) -> Tensor:
        head, row, feature = axes = axes_of((self.heads, self.rows, stack.shape[-1]))
        block = along(row) // self.height
        within = along(row) - self._start_for(block * self.height)
        place = [
            along(head) * self.shares + block % self.shares,
            block // self.shares,
            within,
            along(feature),
        ]
        joined = gather(stack, view_over(axes, indices.ravel(place, stack.shape)))
        if (mixture := self.scores.mixtures.get(node)) is None:
            return reshaped(joined, node.shape)
        return gather(joined, View(node.shape, offset_along([*mixture.row_axes, *mixture.last_axes])))

    def _summed(self, node: Tensor, stack: Tensor) -> Tensor:
        mixture = self.scores.mixtures[node]
        extents = [axis.extent for axis in mixture.row_axes]
        parts = reshaped(stack, (*extents, stack.shape[0] // math.prod(extents), *stack.shape[1:]))
        kept = [axis for axis in mixture.row_axes if axis.number < node.ndim]
        summed = (*(n for n, axis in enumerate(mixture.row_axes) if axis not in kept), len(extents))
        total = as_tensor(core_ops.sum(parts, summed), node.dtype) if parts.size > node.size else parts
        return gather(total, View(node.shape, offset_along([*kept, *mixture.last_axes])))


class _Block:
    """A stage's ops on one block of rows and its first columns."""

    def __init__(self, loops: _Loops, width: int) -> None:
        self.loops, self.scores, self.column = loops, loops.scores, Axis(-3, width)
        self._values: dict[tuple[int, Index], Tensor] = {}

    def results(self, totals: Sequence[Tensor]) -> list[Tensor]:
        stage, found = self.loops.stage, {}
        for node in stage.nodes:
            with At(node.info):
                found[node] = self._values[self.scores.own(node).key] = self._computed(node)
        for node, total in zip(stage.sums, totals, strict=True):
            with At(node.info):
                term = found[node]
                first = View(term.shape, offset_along(axes_of(term.shape)))
                found[node] = SCATTER.apply(
                    (total, term), {"view": first, "mode": "add", "accumulates": True}
                )
        return [found[node] for node in (*stage.stacks, *stage.sums)]

    def _computed(self, node: Tensor) -> Tensor:
        scores, loops = self.scores, self.loops
        if product := scores.products.get(node):
            left = loops.of_block(product.by_row, product.depth)
            right = loops.of_head(product.by_column, [product.depth, scores.column])
            return _matmul(left, right, (loops.height, product.depth.extent, self.column.extent))
        if mixture := scores.mixtures.get(node):
            matrix, features = self._value(scores.own(mixture.scores)), mixture.feature.extent
            if not mixture.over_rows:
                right = loops.of_head(mixture.other, [scores.column, mixture.feature])
                return _matmul(matrix, right, (*matrix.shape, features))
            pair = [matrix, loops.of_block(mixture.other, mixture.feature)]
            left, right = [core_ops.where(loops.fresh(), x, 0) for x in pair] if loops.overlaps else pair
            return _matmul(left, right, (*matrix.shape[::-1], features), turned=True)
        if node.op.kind == "reduction":
            matrix = self._value(scores.own(node.inputs[0]))
            return node.op.apply((matrix,), {**node.attrs, "axis": 1, "keepdims": True})
        return self._from_inputs(scores.own(node))

    def _from_inputs(self, operand: Operand, depth: int = 0) -> Tensor:
        x = operand.tensor
        if x.op is GATHER:
            offset = operand.offset if is_reshape(x) else seen_through(x.attrs["view"], operand.offset)[0]
            return self._value(Operand(x.inputs[0], offset), depth)
        return x.op.apply(tuple(self._value(y, depth) for y in broadcast_inputs(operand)), x.attrs)

    def _value(self, operand: Operand, depth: int = 0) -> Tensor:
        if operand.key not in self._values:
            self._values[operand.key] = self._from_outside(operand, depth)
        return self._values[operand.key]

    def _from_outside(self, operand: Operand, depth: int) -> Tensor:
        """A mask or a bias that is computed, as from positions, is computed for each block."""
        (x, offset), scores = operand, self.scores
        if (value := uniform_value(x)) is not None:
            return constant(value, x.dtype)
        is_view = x.op is GATHER and len(x.inputs) == 1 and x.attrs["view"].guard == ALWAYS
        light = (is_view or x.op.kind == "elementwise") and x not in scores and depth < _LIGHT
        if light and {scores.row, scores.column} <= offset.axes:
            return self._from_inputs(operand, depth + 1)
        return self.loops.of_block(operand, self.column, {scores.column: along(self.column)})


def _matmul(left: Tensor, right: Tensor, sizes: Sequence[int], *, turned: bool = False) -> Tensor:
    """Multiply the first rows and columns of two matrices, which broadcast. `sizes` are (m, depth, n)."""
    m, depth, n = sizes
    row, column, summed = map(along, axes_of((m, n, depth)))
    places = [(summed, row) if turned else (row, summed), (summed, column)]
    offsets = [broadcast_offset(x.shape, place) for x, place in zip((left, right), places, strict=True)]
    return dot(left, right, (m, n), (depth,), offsets)
