"""Every kernel but a contraction's. A group of threads takes a row through one or more nests.

    for each row of this block's:
        for each nest:
            for the row's columns, a group apart:   steps; state = combine(state, ...)
            combine the group's states in shared memory; the first thread takes the steps that read them

A plain loop is the case of one thread and one column to a row. Softmax is three nests in one kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from opweave.backend import Axis, Buffer, Contract, Nest, dtypes_of
from opweave_cuda.source import KernelSource, Names, Point

Partials = dict[int, tuple[Buffer, ...]]  # for each reducer: its states, for each part of the reduction axes


class Team(NamedTuple):
    """How a block's threads divide the rows."""

    rows: int
    group: int  # threads for each row
    threads: int
    adjacent: bool = True  # a group's threads are neighbours; else neighbours take neighbouring rows

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows / (self.threads // self.group))


def count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def stores_of(nest: Nest, *, late: bool) -> list[int]:
    """Return the stores in the nest's epilogue, or the others."""
    return [number for number in nest.stores if (number in nest.epilogue) == late]


class Rows:
    def __init__(self, source: KernelSource, team: Team) -> None:
        self.source, self.team = source, team
        self._apart = 1 if team.adjacent else team.threads // team.group  # the threads of a group

    @contextmanager
    def each(self) -> Iterator[None]:
        """All threads of a block go round together, so that they can wait for each other."""
        source, team, per_block = self.source, self.team, self.team.threads // self.team.group
        source.line("thread = int64(cuda.threadIdx.x)")
        near = team.group if team.adjacent else per_block
        pair = ["lane", "slot"] if team.adjacent else ["slot", "lane"]
        source.assign(pair, [f"thread & {near - 1}", f"thread >> {near.bit_length() - 1}"])
        with source.block(f"for block in range(cuda.blockIdx.x, {team.blocks}, cuda.gridDim.x)"):
            source.line(f"row = block * {per_block} + slot")
            yield

    def wait(self) -> None:
        if self.team.group > 1:
            self.source.sync()

    def plain(self, nest: Nest, body: Callable[[Point], None] | None = None) -> None:
        source, columns = self.source, nest.points // self.team.rows
        alone = columns == self.team.group == 1
        with (
            self._if_live(),
            source.block(None if alone else f"for column in range(lane, {columns}, {self.team.group})"),
        ):
            flat = "row" if alone else source.let(f"row * {columns} + column")
            point = Point(source, nest, source.unravel(flat, nest.axes))
            for number in () if body else stores_of(nest, late=False):
                point.value(number)
            if body:
                body(point)

    def reduce(self, nest: Nest, partials: Partials | None = None) -> None:
        """With `partials`, each row is one part of a result's reduction axes, and leaves its states there."""
        source, group, reducers = self.source, self.team.group, _Reducers(self.source, nest)
        parts, states = self.team.rows // count(nest.parallel_axes), reducers.started()
        axes = source.unravel("row", [part := Axis(-1, parts), *nest.parallel_axes][parts == 1 :])
        first = f"{axes[part]} * {group} + lane" if parts > 1 else "lane"
        if length := count(nest.reduction_axes):
            with self._if_live(), source.block(f"for column in range({first}, {length}, {parts * group})"):
                point = Point(source, nest, axes | source.unravel("column", nest.reduction_axes))
                reducers.take(states, point)
                for number in stores_of(nest, late=False):
                    point.value(number)
        self._finish(reducers, states, axes, partials)

    def gather_parts(self, nest: Nest, partials: Partials) -> None:
        """Print the second half of a reduction or a contraction that several blocks have shared."""
        source, reducers, rows = self.source, _Reducers(self.source, nest), self.team.rows
        states, parts = reducers.started(), next(iter(partials.values()))[0].size // rows
        with self._if_live(), source.block(f"for column in range(lane, {parts}, {self.team.group})"):
            for number, buffers in partials.items():
                found = [source.let(f"{source.array(b)}[column * {rows} + row]") for b in buffers]
                source.assign(states[number], reducers.combined(number, states[number], found))
        self._finish(reducers, states, source.unravel("row", nest.parallel_axes), None)

    def scan(self, nest: Nest) -> None:
        """Each thread reduces a stretch, learns what came before it, and goes through its stretch again."""
        source, group, reducers = self.source, self.team.group, _Reducers(self.source, nest)
        axes, length = source.unravel("row", nest.parallel_axes), count(nest.reduction_axes)
        stretch, before = math.ceil(length / group), reducers.started()

        @contextmanager
        def each_element(states: dict[int, Names]) -> Iterator[Point]:
            span = f"lane * {stretch}, min(lane * {stretch} + {stretch}, {length})"
            with self._if_live(), source.block(f"for column in range({span})"):
                at = source.let(f"{length - 1} - column") if nest.scan and nest.scan.reverse else "column"
                reducers.take(
                    states, point := Point(source, nest, axes | source.unravel(at, nest.reduction_axes))
                )
                yield point

        if group > 1:
            with each_element(states := reducers.started()):
                pass
            shared = self._shared(reducers, states)
            with source.block("for earlier in range(lane)"):
                for number, arrays in shared.items():
                    found = [
                        source.let(f"{array}[thread - (lane - earlier) * {self._apart}]") for array in arrays
                    ]
                    source.assign(before[number], reducers.combined(number, before[number], found))
            source.sync()
        with each_element(states := reducers.started()) as point:
            for number, state in states.items():
                point.known[number] = reducers.combined(number, before[number], state) if group > 1 else state
            for number in stores_of(nest, late=True):
                point.value(number)

    def _if_live(self) -> Any:
        return self.source.block(f"if row < {self.team.rows}")

    def _shared(self, reducers: _Reducers, states: dict[int, Names]) -> dict[int, Names]:
        arrays = {
            n: [self.source.shared(self.team.threads, d) for d in dtypes_of(reducers.types[n])]
            for n in states
        }
        for number, state in states.items():
            self.source.assign([f"{array}[thread]" for array in arrays[number]], state)
        self.source.sync()
        return arrays

    def _finish(
        self, reducers: _Reducers, states: dict[int, Names], axes: dict[Axis, str], partials: Partials | None
    ) -> None:
        source = self.source
        if self.team.group > 1:
            shared, half = self._shared(reducers, states), source.let(str(self.team.group // 2))
            with source.block(f"while {half}"):
                with source.block(f"if lane < {half}"):
                    for number, arrays in shared.items():
                        found = [source.let(f"{array}[thread + {half} * {self._apart}]") for array in arrays]
                        source.assign(states[number], reducers.combined(number, states[number], found))
                        source.assign([f"{array}[thread]" for array in arrays], states[number])
                source.sync()
                source.line(f"{half} >>= 1")
        with source.block(f"if row < {self.team.rows} and lane == 0"):
            point = Point(source, reducers.nest, axes)
            point.known.update(states)
            for number, buffers in (partials or {}).items():
                source.assign([f"{source.array(b)}[row]" for b in buffers], states[number])
            for number in () if partials else stores_of(reducers.nest, late=True):
                point.value(number)
            source.line("pass")


class _Reducers:
    def __init__(self, source: KernelSource, nest: Nest) -> None:
        self.source, self.nest, self.steps = source, nest, nest.reducers
        self.types = source.functions.step_types(nest)

    def started(self) -> dict[int, Names]:
        states = {}
        for number, step in self.steps.items():
            start = 0 if isinstance(step, Contract) else step.start
            pairs = zip(
                start if isinstance(start, tuple) else (start,), dtypes_of(self.types[number]), strict=True
            )
            states[number] = [self.source.let(self.source.number(*pair)) for pair in pairs]
        return states

    def combined(self, number: int, a: Names, b: Names) -> Names:
        step, type = self.steps[number], self.types[number]
        if isinstance(step, Contract):
            return [f"{a[0]} + {b[0]}"]
        return Point(self.source, self.nest, {}).apply(step.combine, [a, b], [type, type], type)

    def take(self, states: dict[int, Names], point: Point) -> None:
        for number, step in self.steps.items():
            self.source.assign(
                states[number], self.combined(number, states[number], point.value(*step.operands))
            )
