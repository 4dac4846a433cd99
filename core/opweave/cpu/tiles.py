"""The loops of a product: a tile of the result stays in registers while the summed axes go by.

    for the axes that both operands, or only the second, depend on:
        for a panel of columns:
            for a few rows at a time:                     # the first operand's own axes, as one sequence
                for the summed axes:
                    tile[r, :] += a[row r] * b[panel]     # one broadcast and a few multiply-adds a row
                for each row: the steps that read the product

Each row has a pointer of its own, so the rows of a convolution run on across lines and images.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opweave.compiler.nest import Nest
from opweave.cpu.code import Cell, Value, vector
from opweave.cpu.kernel import KernelCode
from opweave.cpu.loops import nested
from opweave.cpu.numbers import Number, memory_type
from opweave.cpu.points import Points
from opweave.cpu.target import target
from opweave.graph.indices import Axis, Index

_MAX_ROWS = 8  # each takes a general register
_UNROLLED_EPILOGUE = 10  # steps


class Tiling(NamedTuple):
    """What was decided about a product when its operands were arranged."""

    panel: int = 0  # the second operand is packed in panels of this many columns; 0 if it is read in place
    by_columns: bool = False  # threads share the columns rather than the rows


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def tile_for(columns: int, dtype: np.dtype, *, single_row: bool = False) -> Tile:
    """The tile that wastes least on a ragged last panel and on loads."""
    lanes, registers = target().vector_bytes // dtype.itemsize, target().registers
    if single_row:
        return Tile(1, min(8, 1 << (math.ceil(columns / lanes) - 1).bit_length()), lanes)
    tiles = [
        Tile(min(_MAX_ROWS, (registers - n - 1) // n), n, lanes) for n in range(1, 6 if registers > 16 else 4)
    ]

    def cost(tile: Tile) -> float:
        loads = (tile.rows + tile.vectors) / (tile.rows * tile.vectors)
        return math.ceil(columns / tile.width) * tile.width * (1 + loads / 3)

    return min(tiles, key=cost)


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
    points.unroll(roles.summed, 3)
    points.advance()
    nested(points, roles.outer, _Panels(points, roles).write)


class _Panels:
    def __init__(self, points: Points, roles: Roles) -> None:
        self.points, self.code, self.roles, self.tile = points, points.code, roles, roles.tile
        self.number, self.step = next((n, s) for n, s in enumerate(points.nest.steps) if s.kind == "dot")
        self.element = memory_type(self.step.dtype)
        self.type = vector(self.tile.lanes, self.element)
        self.results = self.code.stack(self.type, max(2, self.tile.rows * self.tile.vectors))
        self.ragged = roles.column.extent % self.tile.width != 0
        # Each operand's offset as the part that the summed axes add, and the rest.
        self.moving = [
            Index({a: f for a, f in i.terms.items() if a in roles.summed}) for i in self.step.indices
        ]
        self.fixed = [index - moving for index, moving in zip(self.step.indices, self.moving, strict=True)]

    def write(self) -> None:
        code, points, tile = self.code, self.points, self.tile
        spans = [points.span(axis) for axis in self.roles.rows]
        count = functools.reduce(Value.__mul__, (stop - start for start, stop in spans), code.integer(1))
        start, stop = points.span(self.roles.column)
        with code.loop(start, stop, tile.width, runs=True) as left:
            with points.at({self.roles.column: left}):
                panel = self._pointer(1)
            masked = self.ragged and not self.step.detail[2].panel
            masks = [
                points.lanes_below(stop - left - v * tile.lanes) if masked else None
                for v in range(tile.vectors)
            ]
            row, remaining = [Cell(start) for start, _ in spans], Cell(count)
            with code.repeat() as done:
                left_over = remaining.get()
                height = self._multiply_some(row, left_over, panel, masks).minimum(left_over)
                self._finish(row, height, left, (left + tile.width).minimum(stop))
                remaining.set(left_over - height)
                with code.when(remaining.get() <= 0):
                    code.jump(done)

    def _pointer(self, operand: int) -> Value:
        base = self.code.address(self.step.detail[operand], self.fixed[operand].constant)
        return self.code.element(
            base, self.element, self.points.first_lane(self.fixed[operand], constant=False)
        )

    def _next_row(self, row: Sequence[Value]) -> list[Value]:
        """Count up like an odometer. The outermost axis never wraps."""
        following, carry = [], self.code.integer(1)
        for depth, (axis, index) in reversed(list(enumerate(zip(self.roles.rows, row, strict=True)))):
            moved = index + carry
            if depth:
                start, stop = self.points.span(axis)
                wraps = moved.equals(stop)
                moved, carry = wraps.select(start, moved), wraps.convert("zext", "i64")
            following.append(moved)
        return following[::-1]

    def _multiply_some(
        self, row: Sequence[Cell], remaining: Value, panel: Value, masks: Sequence[Value | None]
    ) -> Value:
        """Multiply a full tile, or a shorter one where that leaves fewer idle rows. Gives its height."""
        full, short = self.tile.rows, 4 if self.tile.rows > 4 else 2
        if full == 1:
            self._multiply(1, row, remaining, panel, masks)
            return self.code.integer(1)
        use_short = remaining <= short
        if full < 2 * short:
            use_short |= (remaining > full) & (remaining <= 2 * short)
        for height, condition in ((full, ~use_short), (short, use_short)):
            with self.code.when(condition):
                self._multiply(height, row, remaining, panel, masks)
        return use_short.select(short, full)

    def _multiply(
        self, height: int, row: Sequence[Cell], remaining: Value, panel: Value, masks: Sequence[Value | None]
    ) -> None:
        code, points, tile = self.code, self.points, self.tile
        pointers: list[Value] = []
        position = [cell.get() for cell in row]
        for number in range(height):
            with points.at(dict(zip(self.roles.rows, position, strict=True))):
                pointer = self._pointer(0)
            pointers.append((remaining > number).select(pointer, pointers[0]) if pointers else pointer)
            position = self._next_row(position)
        sums = [[Cell(code.constant(self.type, 0)) for _ in masks] for _ in pointers]

        def step(axes: Sequence[Axis]) -> None:
            if axes and axes[0] in points.unrolled:
                for index in range(axes[0].extent):
                    with points.at({axes[0]: code.integer(index)}):
                        step(axes[1:])
                return
            if axes:
                with code.loop(*points.span(axes[0]), runs=True) as index, points.at({axes[0]: index}):
                    step(axes[1:])
                return
            down, line = (
                points.first_lane(self.moving[0]),
                code.element(panel, self.element, points.first_lane(self.moving[1])),
            )
            columns = [
                code.load(self.type, code.element(line, self.type, v), mask) for v, mask in enumerate(masks)
            ]
            for pointer, cells in zip(pointers, sums, strict=True):
                factor = code.load(self.element, code.element(pointer, self.element, down)).splat(tile.lanes)
                for cell, column in zip(cells, columns, strict=True):
                    cell.set(code.intrinsic("fmuladd", factor, column, cell.get()))

        step(self.roles.summed)
        for place, cell in enumerate(cell for cells in sums for cell in cells):
            code.store(cell.get(), code.element(self.results, self.type, place))

    def _finish(self, row: Sequence[Cell], height: Value, left: Value, right: Value) -> None:
        code, points, tile = self.code, self.points, self.tile
        with code.loop(0, height, runs=True) as number:
            position = [cell.get() for cell in row]
            line = code.element(self.results, self.type, number * tile.vectors)

            def finish() -> None:
                place = code.element(line, self.element, points.bound[self.roles.column] - left)
                points.known[self.number] = Number(self.step.dtype, (code.load(self.type, place),))
                points.advance()

            with points.at(dict(zip(self.roles.rows, position, strict=True))):
                points.advance()
                if self.ragged or (len(points.nest.steps) > _UNROLLED_EPILOGUE and tile.vectors > 1):
                    points.sweep(self.roles.column, finish, (left, right))
                else:
                    for v in range(tile.vectors):
                        with points.at({self.roles.column: left + v * tile.lanes}):
                            finish()
            for cell, value in zip(row, self._next_row(position), strict=True):
                cell.set(value)
