"""The loops over a nest's reduction axes, for one point of its parallel axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opweave.backend import Axis, Reduce, Scan, dtypes_of, largest, threshold
from opweave_cpu.codegen import numbers
from opweave_cpu.codegen.numbers import State, assembled, choose, parts_of, spread
from opweave_cpu.codegen.points import Points
from opweave_cpu.llvm.code import Local, Value

# Terms that are summed before they join the total, which keeps long sums accurate.
_BLOCK = threshold(256, small=4)
UNROLLED_STEPS = 96
States = dict[int, list[Local]]  # the parts of each reducer's state, by its position in the nest


class Reductions:
    def __init__(self, points: Points) -> None:
        self.points, self.code = points, points.code
        self.steps = {n: step for n, step in points.nest.reducers.items() if isinstance(step, Reduce | Scan)}
        self.scans = points.nest.scan is not None

    def run(self, axes: Sequence[Axis]) -> None:
        if not self.steps:
            return
        points, totals = self.points, self._started()
        counts = [
            math.ceil(largest(axis.extent) / (points.lanes if axis == points.along else 1)) for axis in axes
        ]
        if math.prod(counts) <= 2 * _BLOCK:
            points.unroll(axes, 1 if self.scans else UNROLLED_STEPS // len(points.nest.steps))
            points.nested(axes, lambda: self._take(totals, None))
        else:
            self._in_blocks(axes, counts, totals)
        if not self.scans:
            for number in self.steps:
                state = self._read(number, totals)
                points.known[number] = self._across_lanes(number, state) if points.along in axes else state
            points.advance()

    def _started(self) -> States:
        states = {}
        for number, step in self.steps.items():
            dtypes = dtypes_of(self.points.types[number])
            start = step.start if isinstance(step.start, tuple) else (step.start,)
            if len(start) != len(dtypes):
                raise TypeError(f"{step.combine.op}: `start` must have the state's {len(dtypes)} parts")
            parts = parts_of(
                numbers.literal(self.code, v, dtype) for v, dtype in zip(start, dtypes, strict=True)
            )
            states[number] = [Local(spread(part, self.points.lanes)) for part in parts]
        return states

    def _read(self, number: int, states: States) -> State:
        return assembled(self.points.types[number], (local.get() for local in states[number]))

    def _combine(self, number: int, a: State, b: State) -> State:
        return self.points.apply(self.steps[number].combine, [a, b], self.points.types[number])

    def _add(self, number: int, states: States, state: State, mask: Value | None = None) -> None:
        combined = self._combine(number, self._read(number, states), state)
        for local, part in zip(states[number], parts_of([combined]), strict=True):
            local.set(choose(mask, part, local.get()) if mask else part)

    def _take(self, states: States, earlier: States | None) -> None:
        points = self.points
        for number, step in self.steps.items():
            self._add(
                number,
                states,
                points.known[step.state],
                points.mask if points.along in points.nest.reduction_axes else None,
            )
            if self.scans:
                state = self._read(number, states)
                points.known[number] = (
                    self._combine(number, self._read(number, earlier), state) if earlier else state
                )
                points.advance()

    def _in_blocks(self, axes: Sequence[Axis], counts: Sequence[int], totals: States) -> None:
        """Terms are reduced a block at a time, and very many blocks again a block of them at a time."""
        points, code = self.points, self.code
        level = max(i for i in range(len(axes)) if math.prod(counts[i:]) > _BLOCK)
        axis, inner = axes[level], axes[level + 1 :]
        points.unrolled.discard(axis)  # a block takes only a stretch of it
        block = max(1, _BLOCK // math.prod(counts[level + 1 :]))
        step = code.parameter(block * (points.lanes if axis == points.along else 1))
        many = math.prod(counts) > _BLOCK**2
        subtotals, blocks = (self._started(), Local(code.integer(0))) if many else (totals, None)

        def blocks_along_axis() -> None:
            start, stop = points.span(axis)
            with code.loop(start, stop, step) as low:
                states, earlier = self._started(), totals
                if many and self.scans:
                    self._merge(earlier := self._started(), totals)
                    self._merge(earlier, subtotals)
                span = low, (low + step).minimum(stop)
                points.loop_over(
                    axis, lambda: points.nested(inner, lambda: self._take(states, earlier)), span
                )
                self._merge(subtotals, states)
                if blocks is not None:
                    blocks.set(blocks.get() + 1)
                    with code.when((blocks.get() % _BLOCK).equals(0), rare=True):
                        self._merge(totals, subtotals)
                        for number, fresh in self._started().items():
                            for local, part in zip(subtotals[number], fresh, strict=True):
                                local.set(part.get())

        points.nested(axes[:level], blocks_along_axis)
        if many:
            self._merge(totals, subtotals)

    def _merge(self, totals: States, states: States) -> None:
        for number in self.steps:
            self._add(number, totals, self._read(number, states))

    def _across_lanes(self, number: int, state: State) -> State:
        type, lanes = self.points.types[number], self.points.lanes
        while lanes > 1:
            lanes //= 2
            halves = [
                [part.shuffle(part, range(at, at + lanes)) for part in parts_of([state])] for at in (0, lanes)
            ]
            state = self._combine(number, *(assembled(type, iter(half)) for half in halves))
        return state
