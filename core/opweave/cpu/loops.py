"""The loops of every kernel but a product's: elementwise work, gathers, scatters and reductions.

for the kept axes, the one across the lanes last:
    states = start
    for the folded axes, the one across the lanes last:
        steps; states = combine(states, ...)
    combine the lanes, if a folded axis lay across them; the steps that read the states
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opweave.compiler.nest import Access, Nest
from opweave.compiler.storage import arithmetic_cost
from opweave.cpu import numbers
from opweave.cpu.code import Cell, Value, vector
from opweave.cpu.kernel import KernelCode
from opweave.cpu.numbers import Number, State, assembled, choose, parts_of, spread
from opweave.cpu.points import SPECIALISED, Points
from opweave.cpu.strides import MAX_STRIDE, is_short
from opweave.cpu.target import target
from opweave.graph.indices import Axis
from opweave.modes import threshold

# Terms that are summed before they join the total, which keeps long sums accurate.
_BLOCK = threshold(256, small=4)
_DEAR = 6  # cycles of arithmetic
_UNROLLED = 96  # steps
_SHORT = 24  # steps; longer bodies hide it themselves


class Layout(NamedTuple):
    along: Axis | None  # the axis across the lanes
    lanes: int
    across: Axis | None  # an axis along which some loads are contiguous, to be transposed in blocks
    cycles: float  # a guess, for the whole nest
    shuffles: bool = False  # short strides are compiled in


def choose_layout(nest: Nest) -> Layout:
    sizes = [
        s.dtype.itemsize // numbers.part_count(s.dtype)
        for s in nest.steps
        if s.dtype is not None and s.dtype.kind in "fc"
    ]
    sizes = sizes or [s.dtype.itemsize for s in nest.steps if s.dtype is not None]
    lanes = target().vector_bytes // max([4, *sizes])
    arithmetic = sum(arithmetic_cost(s.detail.function) if s.kind == "apply" else 1 for s in nest.steps) / 3
    options = [Layout(None, 1, None, nest.points * (arithmetic + 1))]
    options += [
        _layout(nest, axis, lanes, arithmetic) for axis in nest.axes if _may_lie_across_lanes(nest, axis)
    ]
    best = min(reversed(options), key=lambda layout: layout.cycles)
    if best.along and not best.across and nest.points >= SPECIALISED and best.along.extent <= lanes // 2 > 2:
        # A masked access still pays for every cache line that its whole vector touches.
        return best._replace(lanes=max(4, 1 << (best.along.extent - 1).bit_length()))
    if best.along is None or best.across or best.shuffles or nest.points < SPECIALISED:
        return best
    # Several vectors side by side hide the latency of a reduction's steps, or of a long formula.
    short = nest.folded and len(nest.steps) <= _SHORT
    long = _DEAR <= arithmetic <= 8 * _DEAR
    extent = best.along.extent
    folds = sum(step.kind == "fold" for step in nest.steps)
    roomy = target().registers > 16 or (not long and folds <= 1)
    for wide in (4 * lanes, 2 * lanes)[not roomy :] if short or long else ():
        if extent >= 4 * wide or (extent % wide == 0 and (long or best.along not in nest.folded)):
            return best._replace(lanes=wide)
    return best


def _may_lie_across_lanes(nest: Nest, axis: Axis) -> bool:
    if axis in nest.folded:
        return axis.extent > 0 and not any(step.kind == "fold" and step.detail.running for step in nest.steps)
    # Two lanes must never write one place, and writes that may collide keep their order.
    stores = [step for step in nest.steps if step.kind == "store"]
    return all(
        s.indices[0].stride(axis)
        and (s.detail[1] == "add" or s.indices[0].distinct(nest.kept) or axis == nest.axes[-1])
        for s in stores
    )


def _layout(nest: Nest, axis: Axis, lanes: int, arithmetic: float) -> Layout:
    strides = [(a, a.offset.stride(axis)) for a in nest.accesses]
    apart = [
        (a, stride and stride * numbers.part_count(a.buffer.dtype)) for a, stride in strides if stride != 0
    ]
    short = [(a, stride or 0) for a, stride in apart if is_short(stride) and nest.points >= SPECIALISED // 2]
    scattered = [a for a, stride in apart if stride != 1 and not (short and is_short(stride))]
    across = None if short else _transposable(nest, axis, scattered)
    each = 4 * max(1, lanes / across.extent) if across else 3 * lanes
    moves = each * len(scattered) + sum(abs(stride) * (1.5 if a.writes else 0.75) for a, stride in short)
    rows = nest.points / max(axis.extent, 1)
    cycles = rows * (math.ceil(axis.extent / lanes) * (arithmetic + 1 + moves) + (axis.extent > lanes))
    if axis in nest.folded:
        folds = sum(arithmetic_cost(s.detail.combine.function) for s in nest.steps if s.kind == "fold")
        cycles += (6 + min(2 * folds, 16)) * math.prod(kept.extent for kept in nest.kept)
    return Layout(axis, lanes, across, cycles, shuffles=bool(short))


def _transposable(nest: Nest, axis: Axis, scattered: Sequence[Access]) -> Axis | None:
    """An axis along which all of the accesses are contiguous, if they are plain loads."""
    loads = sum(step.kind == "load" and step.indices[0].stride(axis) not in (0, 1) for step in nest.steps)
    if nest.folded or not 0 < loads == len(scattered) or any(a.buffer.dtype.kind == "c" for a in scattered):
        return None
    contiguous = (b for b in nest.axes if b != axis and all(a.offset.stride(b) == 1 for a in scattered))
    return max((b for b in contiguous if b.extent > 2), key=lambda b: b.extent, default=None)


def write_loops(code: KernelCode, nest: Nest, layout: Layout, split: Axis | None) -> None:
    points = Points(code, nest, layout.along, layout.lanes, split)
    points.shuffles = layout.shuffles

    def ordered(axes: Sequence[Axis]) -> list[Axis]:
        """The axis across the lanes goes last, but for short ones that share its cache lines."""
        inner = axes[axes.index(layout.along) + 1 :] if layout.shuffles and layout.along in axes else []
        inner = inner if math.prod(axis.extent for axis in inner) <= MAX_STRIDE else []
        return sorted(axes, key=lambda axis: (axis in inner, axis == layout.along, axis == layout.across))

    kept, folded = ordered(nest.kept), ordered([axis for axis in nest.axes if axis in nest.folded])
    if layout.shuffles:
        short = [
            axis for axis in nest.axes if axis not in (layout.along, split) and 0 < axis.extent <= MAX_STRIDE
        ]
        points.unrolled.update(
            axis
            for axis in short[-1:]
            if axis.extent * len(nest.steps) <= 2 * _UNROLLED and not nest.backwards
        )
    if layout.along and layout.across:
        loads = {n: step.indices[0] for n, step in enumerate(nest.steps) if step.kind == "load"}
        points.given = {n for n, offset in loads.items() if offset.stride(layout.along) not in (0, 1)}
        points.advance()
        nested(points, kept[:-2], lambda: _transposing(points, kept[-2], kept[-1]))
    else:
        points.advance()
        nested(points, kept, lambda: _Folds(points).run(folded))
    points.require_all_stored()


def nested(points: Points, axes: Sequence[Axis], body: Callable[[], None]) -> None:
    if axes:
        points.sweep(axes[0], lambda: nested(points, axes[1:], body))
    else:
        body()


class _Folds:
    """The reductions of a nest, for one point of its kept axes."""

    def __init__(self, points: Points) -> None:
        self.points, self.code = points, points.code
        self.steps = {number: step for number, step in enumerate(points.nest.steps) if step.kind == "fold"}
        self.running = any(step.detail.running for step in self.steps.values())

    def run(self, axes: Sequence[Axis]) -> None:
        if not self.steps:
            return
        points, totals = self.points, self._started()
        counts = [math.ceil(axis.extent / (points.lanes if axis == points.along else 1)) for axis in axes]
        if math.prod(counts) <= 2 * _BLOCK:
            points.unroll(axes, 1 if self.running else _UNROLLED // len(points.nest.steps))
            nested(points, axes, lambda: self._take(totals, None))
        else:
            self._in_blocks(axes, counts, totals)
        if not self.running:
            for number in self.steps:
                state = self._read(number, totals)
                points.known[number] = self._across_lanes(number, state) if points.along in axes else state
            points.advance()

    def _started(self) -> dict[int, list[Cell]]:
        cells = {}
        for number, step in self.steps.items():
            dtypes = numbers.dtypes_of(self.points.types[number])
            start = step.detail.start if isinstance(step.detail.start, tuple) else (step.detail.start,)
            if len(start) != len(dtypes):
                raise TypeError(
                    f"{step.detail.combine.op}: `start` must have the state's {len(dtypes)} parts"
                )
            parts = parts_of(
                numbers.literal(self.code, v, dtype) for v, dtype in zip(start, dtypes, strict=True)
            )
            cells[number] = [Cell(spread(part, self.points.lanes)) for part in parts]
        return cells

    def _read(self, number: int, cells: dict[int, list[Cell]]) -> State:
        return assembled(self.points.types[number], (cell.get() for cell in cells[number]))

    def _combine(self, number: int, a: State, b: State) -> State:
        return self.points.apply(self.steps[number].detail.combine, [a, b], self.points.types[number])

    def _add(
        self, number: int, cells: dict[int, list[Cell]], state: State, mask: Value | None = None
    ) -> None:
        combined = self._combine(number, self._read(number, cells), state)
        for cell, part in zip(cells[number], parts_of([combined]), strict=True):
            cell.set(choose(mask, part, cell.get()) if mask else part)

    def _take(self, cells: dict[int, list[Cell]], earlier: dict[int, list[Cell]] | None) -> None:
        points = self.points
        for number, step in self.steps.items():
            self._add(
                number,
                cells,
                points.known[step.args[0]],
                points.mask if points.along in points.nest.folded else None,
            )
            if self.running:
                state = self._read(number, cells)
                points.known[number] = (
                    self._combine(number, self._read(number, earlier), state) if earlier else state
                )
                points.advance()

    def _in_blocks(self, axes: Sequence[Axis], counts: Sequence[int], totals: dict[int, list[Cell]]) -> None:
        """Terms are reduced a block at a time, and very many blocks again a block of them at a time."""
        points, code = self.points, self.code
        level = max(i for i in range(len(axes)) if math.prod(counts[i:]) > _BLOCK)
        axis, inner = axes[level], axes[level + 1 :]
        points.unrolled.discard(axis)  # a block takes only a stretch of it
        block = max(1, _BLOCK // math.prod(counts[level + 1 :]))
        step = code.parameter(block * (points.lanes if axis == points.along else 1))
        many = math.prod(counts) > _BLOCK**2
        subtotals, blocks = (self._started(), Cell(code.integer(0))) if many else (totals, None)

        def blocks_along_axis() -> None:
            start, stop = points.span(axis)
            with code.loop(start, stop, step) as low:
                cells, earlier = self._started(), totals
                if many and self.running:
                    self._merge(earlier := self._started(), totals)
                    self._merge(earlier, subtotals)
                span = low, (low + step).minimum(stop)
                points.sweep(axis, lambda: nested(points, inner, lambda: self._take(cells, earlier)), span)
                self._merge(subtotals, cells)
                if blocks is not None:
                    blocks.set(blocks.get() + 1)
                    with code.when((blocks.get() % _BLOCK).equals(0), rare=True):
                        self._merge(totals, subtotals)
                        for number, fresh in self._started().items():
                            for cell, part in zip(subtotals[number], fresh, strict=True):
                                cell.set(part.get())

        nested(points, axes[:level], blocks_along_axis)
        if many:
            self._merge(totals, subtotals)

    def _merge(self, totals: dict[int, list[Cell]], cells: dict[int, list[Cell]]) -> None:
        for number in self.steps:
            self._add(number, totals, self._read(number, cells))

    def _across_lanes(self, number: int, state: State) -> State:
        type, lanes = self.points.types[number], self.points.lanes
        while lanes > 1:
            lanes //= 2
            halves = [
                [part.shuffle(part, range(at, at + lanes)) for part in parts_of([state])] for at in (0, lanes)
            ]
            state = self._combine(number, *(assembled(type, iter(half)) for half in halves))
        return state


def _transposing(points: Points, across: Axis, along: Axis) -> None:
    """Square blocks: the loads that are contiguous along `across` are read that way and turned over."""
    code, lanes = points.code, points.lanes
    start, stop = points.span(across)
    with code.loop(start, stop, lanes, runs=True) as corner:
        end = (corner + lanes).minimum(stop)

        def block() -> None:
            turned = {number: _turned(points, number, across, corner, end) for number in sorted(points.given)}
            with code.loop(corner, end, runs=True) as index, points.at({across: index}):
                for number, place in turned.items():
                    dtype = points.types[number]
                    type = vector(lanes, numbers.memory_type(dtype))
                    row = code.load(type, code.element(place, type, index - corner))
                    points.known[number] = Number(dtype, (numbers.from_memory(row, dtype),))
                points.advance()
                _Folds(points).run(())  # over axes of size 1, which have no loops

        points.sweep(along, block)


def _turned(points: Points, number: int, across: Axis, corner: Value, end: Value) -> Value:
    code, lanes, step = points.code, points.lanes, points.nest.steps[number]
    along: Any = points.along
    type = vector(lanes, numbers.memory_type(step.dtype))
    place, first, last = code.stack(type, lanes), points.bound[along], points.span(along)[1] - 1
    sideways = points.turned_to(across)
    rows = []
    for row in range(lanes):
        with sideways.at(
            {along: (first + row).minimum(last), across: corner}, points.lanes_below(end - corner)
        ):
            rows.append(numbers.to_memory(sideways.load(step.detail, *step.indices).parts[0], step.dtype))
            sideways.prefetch(Access(step.detail, step.indices[0] + 4 * lanes), 1)
    half = lanes // 2
    low, high = ([base + i // 2 + lanes * (i % 2) for i in range(lanes)] for base in (0, half))
    for _ in range(lanes.bit_length() - 1):  # log2(lanes) perfect shuffles transpose a square
        rows = [rows[i].shuffle(rows[i + half], order) for i in range(half) for order in (low, high)]
    for row, value in enumerate(rows):
        code.store(value, code.element(place, type, row))
    return place
