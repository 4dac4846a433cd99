"""The loops around a product's register tiles, and the steps that follow each tile.

    for the axes that both operands, or only the second, depend on:
        for a panel of columns:
            for a few rows at a time:          # the first operand's own axes, as one sequence
                multiply
                for each row: the steps that read the product

Each row has a pointer of its own, so the rows of a convolution run on across lines and images.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from opweave.compiler.nest import Nest, accesses_of
from opweave.cpu.code import Cell, Value, vector
from opweave.cpu.kernel import KernelCode
from opweave.cpu.lookahead import Fetcher
from opweave.cpu.loops import nested
from opweave.cpu.numbers import Number, memory_type
from opweave.cpu.points import SPECIALISED, Points
from opweave.cpu.registers import WRITTEN_OUT, Multiplier, Tile, multiplier_address, tallest, tile_for
from opweave.graph.indices import ALWAYS, Axis

TILE_ROWS, TILE_DEPTH = 24, 96  # the least that one part of a product should have
_PREFETCH_DEPTH = 32
_UNROLLED_EPILOGUE = 12  # steps


class Tiling(NamedTuple):
    """What was decided about a product when its operands were arranged."""

    panel: int = 0  # the second operand is packed in panels of this many columns; 0 if it is read in place
    shared: str = "rows"  # what threads divide among them: the rows, the columns or the depth


class Roles(NamedTuple):
    outer: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis
    summed: tuple[Axis, ...]
    tile: Tile


def roles_of(nest: Nest) -> Roles:
    assert nest.product is not None
    (*others, column), second = nest.kept, nest.product.indices[1]
    rows = tuple(axis for axis in others if axis not in second.axes)
    tile = tile_for(nest.product.detail[2].panel or column.extent, nest.product.dtype, single_row=not rows)
    outer = tuple(axis for axis in others if axis in second.axes)
    return Roles(outer, rows, column, tuple(axis for axis in nest.axes if axis in nest.folded), tile)


def write_tiles(code: KernelCode, nest: Nest, split: Axis | None) -> None:
    roles = roles_of(nest)
    points = Points(code, nest, roles.column, roles.tile.lanes, split)
    panels = _Panels(points, roles)
    points.advance()
    nested(points, roles.outer, panels.write)


def _runs(roles: Roles, first: Access, split: Axis | None) -> tuple[int, int]:
    """The length and spacing of runs of rows that can share a pointer, which lets a narrow tile be taller.

    The spacing is compiled in, so it must be one of few: small, or a multiple of 16.
    """
    if not roles.rows or roles.rows[-1] == split or roles.tile.vectors > 2:
        return 1, 0
    spacing, extent = first.offset.terms.get(roles.rows[-1], 0), roles.rows[-1].extent
    lengths = [n for n in (16, 14, 12, 8, 7, 6, 4) if extent % n == 0 and n <= tallest(roles.tile)]
    if not lengths or not (0 < spacing <= 8 or (spacing % 16 == 0 and 0 < spacing <= 256)):
        return 1, 0
    return max(lengths, key=lambda n: (tallest(roles.tile) // n * n, n)), spacing


class _Panels:
    def __init__(self, points: Points, roles: Roles) -> None:
        self.points, self.code, self.roles, self.tile = points, points.code, roles, roles.tile
        code, steps = points.code, points.nest.steps
        self.number, self.step = next((n, s) for n, s in enumerate(steps) if s.kind == "dot")
        self.operands = list(accesses_of(self.step))
        self.type = vector(self.tile.lanes, memory_type(self.step.dtype))
        large = points.nest.points >= 256 * SPECIALISED
        self.run, self.spacing = _runs(roles, self.operands[0], points.split) if large else (1, 0)
        if self.run > 1:
            self.tile = self.tile._replace(rows=tallest(self.tile) // self.run * self.run)
        self.kept = code.stack(self.type, max(2, self.tile.rows * self.tile.vectors))
        self.rows, self.results = (code.stack("i64", max(2, self.tile.rows)) for _ in range(2))
        self.loops = code.stack("i64", 3 * len(roles.summed) + 1)
        for number, axis in enumerate(roles.summed):
            start, stop = points.span(axis)
            strides = [code.parameter(access.offset.terms.get(axis, 0)) for access in self.operands]
            for field, value in enumerate((stop - start, *strides)):
                code.set_word(self.loops, 3 * number + field, value)
        self.ragged = roles.column.extent % self.tile.width != 0
        after = [access for step in steps if step is not self.step for access in accesses_of(step)]
        by_row = [
            a for a in after if a.offset.affine and a.offset.stride(roles.column) == 1 and a.guard == ALWAYS
        ]
        # A product that is only stored goes from the registers straight to its place.
        self.direct = by_row[0] if len(steps) == 2 and by_row and steps[1].kind == "store" else None
        apart = (
            self.direct.offset.terms.get(roles.rows[-1], 0)
            if self.direct and self.run > 1
            else self.tile.width
        )
        code.set_word(self.loops, 3 * len(roles.summed), code.parameter(apart))
        panels = math.ceil(roles.column.extent / self.tile.width)
        self.fetcher = Fetcher(
            code, panels * math.ceil(math.prod(a.extent for a in roles.outer + roles.rows) / self.tile.rows)
        )
        deep = math.prod(axis.extent for axis in roles.summed) >= _PREFETCH_DEPTH
        strided = deep and roles.column.extent > self.tile.width
        self.streams = [access for access in by_row if strided and access.offset.axes & set(roles.rows)]

    def write(self) -> None:
        code, points, roles = self.code, self.points, self.roles
        spans = [points.span(axis) for axis in roles.rows]
        count = functools.reduce(Value.__mul__, (stop - start for start, stop in spans), code.integer(1))
        start, stop = points.span(roles.column)
        depth = {axis: points.span(axis)[0] for axis in roles.summed}
        with code.loop(start, stop, self.tile.width, runs=True) as left:
            corner = {**depth, roles.column: left}
            with points.at(corner):
                panel = self.points.pointer(self.operands[1])
            row, remaining = [Cell(start) for start, _ in spans], Cell(count)
            with code.repeat() as done:
                height, function = self._choose_height(remaining.get())
                count = height.minimum(remaining.get())
                first = [cell.get() for cell in row]
                with points.at(corner):
                    self._point_at_rows(row, height, count)
                self.fetcher.fetch_some()
                code.call(
                    "void", code.pointer(function), self.loops, self.rows, self.results, panel, stop - left
                )
                if self.direct is None:
                    self._finish(list(map(Cell, first)), count, left, (left + self.tile.width).minimum(stop))
                remaining.set(remaining.get() - count)
                with code.when(remaining.get() <= 0):
                    code.jump(done)

    def _choose_height(self, remaining: Value) -> tuple[Value, Value]:
        """A full tile, or a shorter one where that leaves fewer idle rows; and the function for it."""
        full = self.tile.rows
        short = self.run if self.run > 1 else 4 if full > 4 else min(full, 2)
        use_short = remaining <= short
        if short < full < 2 * short:
            use_short |= (remaining > full) & (remaining <= 2 * short)
        return use_short.select(short, full), use_short.select(
            self._multiplier(short), self._multiplier(full)
        )

    def _multiplier(self, height: int) -> Value:
        summed, packed = self.roles.summed, self.step.detail[2].panel
        short = (
            summed[-1].extent <= WRITTEN_OUT
            and summed[-1] != self.points.split
            and self.points.nest.points >= 64 * SPECIALISED
        )
        variant = Multiplier(
            self.tile._replace(rows=height),
            self.step.dtype,
            depth=len(summed),
            written_out=summed[-1].extent if short else 0,
            masked_loads=self.ragged and not packed,
            masked_stores=self.ragged and self.direct is not None,
            run=self.run,
            spacing=self.spacing,
        )
        return self.code.parameter(multiplier_address(variant))

    def _point_at_rows(self, row: Sequence[Cell], height: Value, count: Value) -> None:
        """Fill in where each row is read and written, and move `row` past them."""
        code = self.code

        def spare(number: Value) -> Value:
            return code.element(self.kept, self.type, number * self.tile.vectors).convert("ptrtoint", "i64")

        with code.loop(0, count, self.run, runs=True) as number, self._at_row(row, self.run):
            code.set_word(
                self.rows,
                number // self.run,
                self.points.pointer(self.operands[0]).convert("ptrtoint", "i64"),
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
    def _at_row(self, row: Sequence[Cell], step: int = 1) -> Iterator[None]:
        """Be at `row` for a block, and then count it up like an odometer. The outermost axis never wraps."""
        position = {axis: cell.get() for axis, cell in zip(self.roles.rows, row, strict=True)}
        with self.points.at(position):
            yield
        carry = self.code.integer(step)
        for axis, cell in reversed(list(zip(position, row, strict=True))):
            moved = position[axis] + carry
            if axis != self.roles.rows[0]:
                start, stop = self.points.span(axis)
                wraps = moved.equals(stop)
                moved, carry = wraps.select(start, moved), wraps.convert("zext", "i64")
            cell.set(moved)

    def _finish(self, row: Sequence[Cell], count: Value, left: Value, right: Value) -> None:
        code, points, tile, column = self.code, self.points, self.tile, self.roles.column
        with code.loop(0, count, runs=True) as number, self._at_row(row):
            line = code.element(self.kept, self.type, number * tile.vectors)

            def finish() -> None:
                place = code.element(line, memory_type(self.step.dtype), points.bound[column] - left)
                points.known[self.number] = Number(self.step.dtype, (code.load(self.type, place),))
                points.advance()

            points.advance()
            if self.ragged or (len(points.nest.steps) > _UNROLLED_EPILOGUE and tile.vectors > 1):
                points.sweep(column, finish, (left, right))
            else:
                for v in range(tile.vectors):
                    with points.at({column: left + v * tile.lanes}):
                        finish()
