"""The heart of every contraction: a tile of the result stays in registers while the summed axes go by.

    for the summed axes:
        tile[r, :] += rows[r][...] * panel[...]     # one broadcast and a few multiply-adds for each row
    results[r][:] = tile[r, :]

In a depthwise convolution each column has its own left operand, so a row gives vectors instead of a number.

It is a function of its own, so that nothing around it competes for registers and many kernels share it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from opweave.backend import threshold
from opweave_cpu.codegen.numbers import memory_type
from opweave_cpu.llvm import machine
from opweave_cpu.llvm.code import Code, Local, Value, retyped, split_type, vector
from opweave_cpu.target import target

_MAX_ROWS = 8  # each takes a general register
_IN_FLIGHT = 10  # independent multiply-adds that keep a core busy
WRITTEN_OUT = 3  # an innermost summed axis of at most this extent is not a loop
DEPTH_BLOCK = threshold(512, small=8)  # terms of a deep contraction that are added in a chain


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def tile_for(columns: int, dtype: np.dtype, *, single_row: bool = False) -> Tile:
    """Return the tile that wastes least on a ragged last panel and on loads."""
    lanes, registers = target().vector_bytes // dtype.itemsize, target().registers
    if single_row:
        return Tile(1, min(8, 1 << (math.ceil(columns / lanes) - 1).bit_length()), lanes)
    widest = 5 if registers > 16 else 3
    tiles = [Tile(min(_MAX_ROWS, (registers - n - 1) // n), n, lanes) for n in range(1, widest + 1)]

    def cost(tile: Tile) -> float:
        whole, rest = divmod(columns, tile.width)
        last = math.ceil(rest / lanes) if not target().cheap_masks else tile.vectors * (rest > 0)
        return whole * panel_cost(tile.rows, tile.vectors) + (last and panel_cost(tile.rows, last))

    def panel_cost(rows: int, vectors: int) -> float:
        """Count a row's multiply-adds, which wait for each other if too few, and its loads."""
        return (max(rows * vectors, _IN_FLIGHT) + (rows + vectors) / 3) / rows

    return min(tiles, key=cost)


def tallest(tile: Tile) -> int:
    """Return the rows that fit the vector registers, were pointers no limit."""
    return min(16, (target().registers - tile.vectors - 1) // tile.vectors)


class Microkernel(NamedTuple):
    """One variant of `multiply(loops, rows, results, panel, columns, height)`.

    `loops` holds each summed axis's extent and its strides in the two operands, and last the distance
    between the results of a run. `rows` and `results` hold one address for each run of rows. `columns`
    counts those of the panel that exist, and `height` is one of `heights`.
    """

    tile: Tile
    dtype: np.dtype
    depth: int  # the number of summed axes
    written_out: int  # the extent of the innermost, if it is short; else 0
    ragged: bool  # the last panel may lack some columns
    run: int  # rows come in runs of this many, which share one pointer ...
    spacing: int  # ... and lie this many elements apart
    deep: bool  # the sums move into totals of float64 after each block of terms
    columnwise: bool = False  # the left operand runs along the columns too

    @property
    def heights(self) -> tuple[int, int]:
        """A full tile, and a shorter one for the last rows."""
        full = self.tile.rows
        return full, self.run if self.run > 1 else 4 if full > 4 else min(full, 2)


@functools.cache
def microkernel_address(variant: Microkernel) -> int:
    pointers = dict.fromkeys(("loops", "rows", "results", "panel"), "ptr")
    code = Code("void", {**pointers, "columns": "i64", "height": "i64"})
    for least, vectors in _widths(variant):
        for height in dict.fromkeys(variant.heights):
            with code.when(code.arguments["height"].equals(height) & (code.arguments["columns"] >= least)):
                _multiply(code, variant, height, vectors)
                code.leave()
    return machine.address_of(code.sources())


def _widths(variant: Microkernel) -> list[tuple[int, int]]:
    """Return each form of the tile, from the widest down: the fewest columns it serves, and its vectors."""
    _, vectors, lanes = variant.tile
    if not variant.ragged or target().cheap_masks:
        return [(0, vectors)]
    return [(n * lanes + 1, n + 1) for n in reversed(range(vectors))]


def _multiply(code: Code, variant: Microkernel, height: int, vectors: int) -> None:
    loops, rows, results, panel, columns, _ = code.arguments.values()
    lanes, element = variant.tile.lanes, memory_type(variant.dtype)
    type = vector(lanes, element)
    lefts = [code.integer(v * lanes) for v in range(vectors)]
    masked = variant.ragged and (target().cheap_masks or vectors == 1)
    masks = [code.lanes_below(columns - left, lanes) if masked else None for left in lefts]
    if variant.ragged and not masked:  # a mask would take a register, so the last vector overlaps instead
        lefts[-1] = (columns - lanes).minimum(lefts[-1])
    runs = [code.pointer(code.word(rows, run)) for run in range(height // variant.run)]
    starts = [code.element(run, element, row * variant.spacing) for run in runs for row in range(variant.run)]
    sums = [[Local(code.constant(type, 0)) for _ in masks] for _ in starts]
    axes = [[code.word(loops, 3 * axis + field) for field in range(3)] for axis in range(variant.depth)]
    totals = _Totals(code, [cell for cells in sums for cell in cells]) if variant.deep else None

    def vectors_at(line: Value) -> list[Value]:
        return [
            code.load(type, code.element(line, element, at), m) for at, m in zip(lefts, masks, strict=True)
        ]

    def step(axis: int, down: Value, across: Value) -> None:
        if axis == variant.depth:
            found = vectors_at(code.element(panel, element, across))
            for start, cells in zip(starts, sums, strict=True):
                place = code.element(start, element, down)
                factors = (
                    vectors_at(place)
                    if variant.columnwise
                    else [code.load(element, place).splat(lanes)] * vectors
                )
                for cell, factor, column in zip(cells, factors, found, strict=True):
                    cell.set(code.intrinsic("fmuladd", factor, column, cell.get()))
            return
        extent, a_stride, b_stride = axes[axis]
        if axis == variant.depth - 1 and variant.written_out:
            for index in range(variant.written_out):
                step(axis + 1, down + a_stride * index, across + b_stride * index)
            return
        spans: AbstractContextManager[tuple[Value, Value]] = nullcontext((code.integer(0), extent))
        if totals and axis == variant.depth - 1 - bool(variant.written_out):
            spans = totals.blocks(extent, variant.written_out or 1)
        with spans as span, code.loop(*span, runs=True) as counter:
            step(axis + 1, down + a_stride * counter, across + b_stride * counter)

    step(0, code.integer(0), code.integer(0))
    if totals:
        totals.finish()
    apart = code.word(loops, 3 * variant.depth)
    for row, cells in enumerate(sums):
        run, within = divmod(row, variant.run)
        place = code.element(code.pointer(code.word(results, run)), element, apart * within)
        for v, cell in enumerate(cells):
            code.store(cell.get(), code.element(place, element, lefts[v]), masks[v])


class _Totals:
    """The totals of a deep contraction. One long chain of additions would lose digits in proportion to it."""

    def __init__(self, code: Code, sums: Sequence[Local]) -> None:
        self.code, self.sums, self.type = code, sums, retyped(sums[0].type, "double")
        self.place = code.stack(self.type, len(sums))
        self.terms = Local(code.integer(0))  # in the sums
        self.used = Local(code.constant("i1", 0))  # a call that takes only a little of the depth needs none

    @contextmanager
    def blocks(self, extent: Value, terms_per_index: int) -> Iterator[tuple[Value, Value]]:
        """Loop over stretches of the innermost summed loop, and give the ends of each."""
        code, step = self.code, max(1, DEPTH_BLOCK // terms_per_index)
        with code.loop(0, extent, step, runs=True) as low:
            with code.when(self.terms.get() >= step, rare=True):
                self._move_sums()
            high = (low + step).minimum(extent)
            yield low, high
            self.terms.set(self.terms.get() + (high - low))

    def _move_sums(self) -> None:
        code = self.code
        with code.when(~self.used.get()), code.loop(0, len(self.sums), runs=True) as index:
            code.store(code.constant(self.type, 0), code.element(self.place, self.type, index))
        for number, cell in enumerate(self.sums):
            code.store(self._total(number), code.element(self.place, self.type, number))
            cell.set(0)
        self.terms.set(0)
        self.used.set(1)

    def _total(self, number: int) -> Value:
        earlier = self.code.load(self.type, self.code.element(self.place, self.type, number))
        latest = self.sums[number].get().convert("fpext", "double")
        return self.code.emit(self.type, f"fadd {earlier}, {latest.name}")

    def finish(self) -> None:
        """Leave the whole result in the sums."""
        with self.code.when(self.used.get()):
            for number, cell in enumerate(self.sums):
                cell.set(self._total(number).convert("fptrunc", split_type(cell.type)[1]))
