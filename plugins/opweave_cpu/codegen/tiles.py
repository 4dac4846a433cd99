"""The loops around a contraction's register tiles, and the steps that follow each tile.

    for the axes that both operands, or only the right one, depend on:
        for a panel of columns:
            for a few rows at a time:          # the left operand's own axes, as one sequence
                multiply
                for each row: the steps that read the contraction

Each row has a pointer of its own, so the rows of a convolution run on across lines and images.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import NamedTuple

from opweave.backend import (
    ALWAYS,
    Access,
    Axis,
    Contract,
    Nest,
    Store,
    accesses_of,
    hint,
    is_dynamic,
    largest,
    threshold,
)
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.layouts import is_long_formula
from opweave_cpu.codegen.lookahead import Fetcher
from opweave_cpu.codegen.microkernel import (
    DEPTH_BLOCK,
    WRITTEN_OUT,
    Microkernel,
    Tile,
    interleaved_tile,
    microkernel_address,
    tallest,
    tile_for,
)
from opweave_cpu.codegen.numbers import Number, memory_type
from opweave_cpu.codegen.points import SPECIALISED, Points, is_short_axis
from opweave_cpu.llvm.code import Local, Value, vector
from opweave_cpu.target import target

# The least that one part of a contraction should have.
TILE_ROWS, TILE_DEPTH = threshold(24, small=3), threshold(96, small=4)
_PREFETCH_DEPTH = threshold(32, small=8)
GATHERED_BYTES = threshold(256 << 10, small=8 << 10)  # of the stack, for the copy of a panel
_UNROLLED_EPILOGUE = 12  # steps
_NARROW_GROUP = 16  # columns, which use only part of each cache line
_LONG_LINE = threshold(28, small=4)  # rows that fill their tiles well


class Split(Enum):
    """What the threads divide among them."""

    ROWS = auto()
    COLUMNS = auto()
    DEPTH = auto()


class Tiling(NamedTuple):
    """What was decided about a contraction when its operands were arranged."""

    panel: int  # the right operand is packed in panels of this many columns; 0 if it is read in place
    split: Split
    gathers: bool  # the kernel copies each panel that it reads in place, so that it stays in the cache
    terms: int = 1  # consecutive ones of the innermost summed axis that are interleaved in a panel

    def __str__(self) -> str:
        right = f"packed by {self.panel}" if self.panel else "gathered" if self.gathers else "in place"
        return f"({self.split.name.lower()} split, right {right}{f', {self.terms} terms' * (self.terms > 1)})"


class Roles(NamedTuple):
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis
    summed: tuple[Axis, ...]
    tile: Tile


def roles_of(nest: Nest) -> Roles:
    step = nest.contraction
    assert step is not None
    (*others, column), right = nest.parallel_axes, step.right.offset
    rows = tuple(axis for axis in others if axis not in right.axes)
    grouped = len(rows) > 1 and others[-1] not in rows and hint(column.extent) <= _NARROW_GROUP
    if (grouped or column in step.left.offset.axes) and rows and hint(rows[-1].extent) >= _LONG_LINE:
        rows = rows[-1:]  # it waits for memory, so all panels and groups take a line before the next line
    if step.tiling.terms > 1:
        tile = interleaved_tile(step.tiling.panel, step.tiling.terms, step.accumulator)
    else:
        tile = tile_for(step.tiling.panel or hint(column.extent), step.accumulator, single_row=not rows)
    return Roles(tuple(axis for axis in others if axis not in rows), rows, column, nest.reduction_axes, tile)


def write_tiles(code: KernelCode, nest: Nest, split: Axis | None) -> None:
    roles = roles_of(nest)
    points = Points(code, nest, roles.column, _epilogue_lanes(nest, roles), split)
    panels = _Panels(points, roles)
    points.advance()
    points.nested(roles.outer, panels.write)
    if panels.direct is None:
        points.require_all_stored()


def _epilogue_lanes(nest: Nest, roles: Roles) -> int:
    """A long formula takes a whole row of the tile at once, or its steps would wait for each other."""
    tile = roles.tile
    whole = tile.terms == 1 and tile.vectors <= 5 and roles.column.extent % tile.width == 0
    return tile.width if whole and target().registers > 16 and is_long_formula(nest) else tile.lanes


def _runs(roles: Roles, left: Access, split: Axis | None) -> tuple[int, int]:
    """Return the length and spacing of runs of rows that can share a pointer, which lets a narrow tile be
    taller.

    The spacing is compiled in, so it must be one of few: small, or a multiple of 16.
    """
    if not roles.rows or roles.rows[-1] == split or roles.tile.vectors > 2:
        return 1, 0
    spacing, extent = left.offset.terms.get(roles.rows[-1], 0), roles.rows[-1].extent

    def height(length: int) -> int:
        return tallest(roles.tile) // length * length

    lengths = [n for n in (16, 14, 12, 8, 7, 6, 4) if extent % n == 0 and height(n) >= roles.tile.rows]
    if (
        not lengths
        or is_dynamic(spacing)
        or not (0 < spacing <= 8 or (spacing % 16 == 0 and 0 < spacing <= 256))
    ):
        return 1, 0
    return max(lengths, key=lambda n: (height(n), n)), spacing


def _microkernel(nest: Nest, roles: Roles, step: Contract, split: Axis | None) -> Microkernel:
    tile, innermost = roles.tile, roles.summed[-1]
    large = hint(nest.points) >= 64 * SPECIALISED
    run, spacing = _runs(roles, step.left, split) if large else (1, 0)
    columns = roles.column.extent
    known_rest = 0 if is_dynamic(columns) or not target().cheap_masks else columns % tile.width
    return Microkernel(
        tile._replace(rows=tallest(tile) // run * run) if run > 1 else tile,
        step.accumulator,
        step.left.buffer.dtype,
        step.right.buffer.dtype,
        depth=len(roles.summed),
        written_out=innermost.extent
        if large and is_short_axis(innermost, WRITTEN_OUT) and innermost != split and tile.terms == 1
        else 0,
        ragged=columns % tile.width != 0,
        run=run,
        spacing=spacing,
        deep=largest(math.prod(axis.extent for axis in roles.summed)) > 2 * DEPTH_BLOCK,
        columnwise=roles.column in step.left.offset.axes,
        last=math.ceil(known_rest * tile.terms / tile.lanes) or None,
        several=known_rest > 0 and columns > tile.width,
    )


class _Panels:
    def __init__(self, points: Points, roles: Roles) -> None:
        self.points, self.code, self.roles = points, points.code, roles
        code, steps = points.code, points.nest.steps
        self.number, self.step = next((n, s) for n, s in enumerate(steps) if isinstance(s, Contract))
        self.microkernel = _microkernel(points.nest, roles, self.step, points.split)
        self.tile, self.run = self.microkernel.tile, self.microkernel.run
        self.type = vector(self.tile.lanes, memory_type(self.step.dtype))
        self.right_type = vector(self.tile.lanes, memory_type(self.microkernel.right))
        self.tile_buffer = code.stack(self.type, max(2, self.tile.rows * self.tile.vectors))
        self.rows, self.results = (code.stack("i64", max(2, self.tile.rows)) for _ in range(2))

        after = [access for step in steps if step is not self.step for access in accesses_of(step)]
        by_row = [
            a for a in after if a.offset.affine and a.offset.stride(roles.column) == 1 and a.guard == ALWAYS
        ]
        # A contraction that is only stored goes from the registers straight to its place.
        self.direct = by_row[0] if len(steps) == 2 and by_row and isinstance(steps[1], Store) else None
        self.depth = functools.reduce(Value.__mul__, map(self._extent, roles.summed))
        capacity = GATHERED_BYTES // self.step.dtype.itemsize // self.tile.width
        self.gathers = self.depth <= capacity if self.step.tiling.gathers else None
        self.gathered = (
            code.stack(self.right_type, capacity * self.tile.vectors) if self.gathers else self.tile_buffer
        )
        self.loops = self._describe_loops()

        panels = math.ceil(hint(roles.column.extent) / self.tile.width)
        rows = math.prod(hint(axis.extent) for axis in roles.outer + roles.rows)
        self.fetcher = Fetcher(code, panels * math.ceil(rows / self.tile.rows))
        # The processor does not foresee accesses that jump from row to row of one panel.
        deep = math.prod(hint(axis.extent) for axis in roles.summed) >= _PREFETCH_DEPTH
        jumps = panels > 1 and (deep or is_long_formula(points.nest))
        self.streams = [access for access in by_row if jumps and access.offset.axes & set(roles.rows)]

    def _extent(self, axis: Axis) -> Value:
        start, stop = self.points.span(axis)
        return stop - start

    def _describe_loops(self) -> Value:
        code, dense = self.code, self.code.integer(self.tile.width)
        words: list[Value] = []
        for axis in reversed(self.roles.summed):
            down, across = (code.parameter(a.offset.terms.get(axis, 0)) for a in self.step.accesses)
            if self.tile.terms > 1 and axis == self.roles.summed[-1]:
                across = dense  # on average, and exactly at the first of the interleaved terms
            words[:0] = (
                self._extent(axis),
                down,
                self.gathers.select(dense, across) if self.gathers else across,
            )
            dense *= words[0]
        words.append(
            code.parameter(
                self.direct.offset.terms[self.roles.rows[-1]]
                if self.direct and self.run > 1
                else self.tile.vectors * self.tile.lanes
            )
        )
        table = code.stack("i64", len(words))
        for number, word in enumerate(words):
            code.set_word(table, number, word)
        return table

    def write(self) -> None:
        code, points, roles = self.code, self.points, self.roles
        spans = [points.span(axis) for axis in roles.rows]
        rows = functools.reduce(Value.__mul__, (stop - start for start, stop in spans), code.integer(1))
        start, stop = points.span(roles.column)
        depth = {axis: points.span(axis)[0] for axis in roles.summed}
        multiply = code.pointer(code.parameter(microkernel_address(self.microkernel)))
        with code.loop(start, stop, self.tile.width, runs=True) as left:
            corner = {**depth, roles.column: left}
            with points.at(corner):
                panel = points.pointer(self.step.right)
            if self.gathers:
                with code.when(self.gathers), points.at({roles.column: left}):
                    self._gather(stop - left)
                panel = self.gathers.select(self.gathered, panel)
            row, remaining = [Local(start) for start, _ in spans], Local(rows)
            with code.repeat() as done:
                code.spend(lambda: self.depth)
                height = self._height(remaining.get())
                count, first = height.minimum(remaining.get()), [local.get() for local in row]
                with points.at(corner):
                    self._point_at_rows(row, height, count)
                self.fetcher.fetch_some()
                code.call("void", multiply, self.loops, self.rows, self.results, panel, stop - left, height)
                if self.direct is None:
                    self._finish(list(map(Local, first)), count, left, (left + self.tile.width).minimum(stop))
                remaining.set(remaining.get() - count)
                with code.when(remaining.get() <= 0):
                    code.jump(done)

    def _gather(self, columns: Value) -> None:
        code, tile, end = self.code, self.tile, Local(self.gathered)
        ragged = self.microkernel.ragged
        masks = [code.lanes_below(columns - v * tile.lanes, tile.lanes) for v in range(tile.vectors)]
        with ExitStack() as loops:
            for axis in self.roles.summed:
                index = loops.enter_context(code.loop(*self.points.span(axis), runs=True))
                loops.enter_context(self.points.at({axis: index}))
            line = self.points.pointer(self.step.right)
            for v, mask in enumerate(masks):
                code.store(
                    code.load(
                        self.right_type, code.element(line, self.right_type, v), mask if ragged else None
                    ),
                    end.get(),
                )
                end.set(code.element(end.get(), self.right_type, 1))

    def _height(self, remaining: Value) -> Value:
        """Return the height of a full tile, or of a short one where that leaves fewer idle rows."""
        full, short = self.microkernel.heights
        use_short = remaining <= short
        if short < full < 2 * short:
            use_short |= (remaining > full) & (remaining <= 2 * short)
        return use_short.select(short, full)

    def _point_at_rows(self, row: Sequence[Local], height: Value, count: Value) -> None:
        """Fill in where each row is read and written, and move `row` past them."""
        code = self.code

        def spare(number: Value) -> Value:
            return code.element(self.tile_buffer, self.type, number * self.tile.vectors).convert(
                "ptrtoint", "i64"
            )

        with code.loop(0, count, self.run, runs=True) as number, self._at_row(row, self.run):
            code.set_word(
                self.rows,
                number // self.run,
                self.points.pointer(self.step.left).convert("ptrtoint", "i64"),
            )
            result = (
                self.points.pointer(self.direct).convert("ptrtoint", "i64") if self.direct else spare(number)
            )
            code.set_word(self.results, number // self.run, result)
            for access in self.streams:
                joined = access.offset.stride(self.roles.rows[-1]) == self.tile.width
                self.points.prefetch(access, self.tile.width * (self.run if joined else 1))
        with code.when(count < height, rare=True), code.loop(count, height, self.run) as number:
            # Runs that do not exist repeat the first.
            code.set_word(self.rows, number // self.run, code.word(self.rows, 0))
            code.set_word(self.results, number // self.run, code.word(self.results, 0))

    @contextmanager
    def _at_row(self, row: Sequence[Local], step: int = 1) -> Iterator[None]:
        """Be at `row` for a block, and then count it up like an odometer. The outermost axis never wraps."""
        position = {axis: local.get() for axis, local in zip(self.roles.rows, row, strict=True)}
        with self.points.at(position):
            yield
        carry = self.code.integer(step)
        for axis, local in reversed(list(zip(position, row, strict=True))):
            moved = position[axis] + carry
            if axis != self.roles.rows[0]:
                start, stop = self.points.span(axis)
                wraps = moved.equals(stop)
                moved, carry = wraps.select(start, moved), wraps.convert("zext", "i64")
            local.set(moved)

    def _finish(self, row: Sequence[Local], count: Value, left: Value, right: Value) -> None:
        code, points, tile, column = self.code, self.points, self.tile, self.roles.column
        type = vector(points.lanes, memory_type(self.step.dtype))
        with code.loop(0, count, runs=True) as number, self._at_row(row):
            line = code.element(self.tile_buffer, self.type, number * tile.vectors)

            def finish() -> None:
                place = code.element(line, memory_type(self.step.dtype), points.bound[column] - left)
                points.known[self.number] = Number(self.step.dtype, (code.load(type, place),))
                points.advance()

            points.advance()
            long = len(points.nest.steps) > _UNROLLED_EPILOGUE and tile.width > points.lanes
            if self.microkernel.ragged or tile.terms > 1 or long:
                points.loop_over(column, finish, (left, right))
            else:
                for first in range(0, tile.width, points.lanes):
                    with points.at({column: left + first}):
                        finish()
