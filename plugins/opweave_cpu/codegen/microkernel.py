"""The heart of every contraction: a tile of the result stays in registers while the summed axes go by.

    for the summed axes:
        tile[r, :] += rows[r][...] * panel[...]     # one broadcast and a few multiply-adds for each row
    results[r][:] = tile[r, :]

In a depthwise convolution each column has its own left operand, so a row gives vectors instead of a number.

Columns that would leave many lanes idle are interleaved: each takes two or four neighbouring lanes, for as
many consecutive terms, and those lanes are added at the end. So 20 columns fill five vectors of 16 lanes.

It is a function of its own, so that nothing around it competes for registers and many kernels share it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from opweave.backend import threshold
from opweave_cpu.codegen.numbers import from_memory, memory_type
from opweave_cpu.llvm import machine
from opweave_cpu.llvm.code import Code, Local, Value, retyped, split_type, vector
from opweave_cpu.target import target

_MAX_ROWS = 8  # each takes a general register
_IN_FLIGHT = 10  # independent multiply-adds that keep a core busy
_RAGGED = 1.02  # times the cost, for the masks and loops of a last panel that is not full
_ADDING_LANES = 3  # terms that cost as much as adding one more lane to each column
_WORTH_INTERLEAVING = 1.08  # times faster
WRITTEN_OUT = 3  # an innermost summed axis of at most this extent is not a loop
DEPTH_BLOCK = threshold(512, small=8)  # terms of a deep contraction that are added in a chain


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int
    terms: int = 1  # consecutive ones that are interleaved in a vector

    @property
    def width(self) -> int:
        return self.vectors * self.lanes // self.terms

    def cost(self, columns: int) -> float:
        """Guess the cycles that one term takes for a row of so many columns, in units of a multiply-add."""
        whole, rest = divmod(columns, self.width)
        last = math.ceil(rest * self.terms / self.lanes)
        total = whole * self._panel_cost(self.vectors) + (last and self._panel_cost(last))
        return total / self.terms * (_RAGGED if rest else 1)

    def _panel_cost(self, vectors: int) -> float:
        """Count a row's multiply-adds, which wait for each other if too few, and its loads."""
        return (max(self.rows * vectors, _IN_FLIGHT) + (self.rows + vectors) / 3) / self.rows


def tile_for(columns: int, dtype: np.dtype, *, single_row: bool = False) -> Tile:
    """Return the tile that wastes least on a ragged last panel and on loads."""
    if single_row:
        return Tile(1, min(8, 1 << (math.ceil(columns / _lanes(dtype)) - 1).bit_length()), _lanes(dtype))
    widest = 5 if target().registers > 16 else 3
    return min((_tile(n, dtype) for n in range(1, widest + 1)), key=lambda tile: tile.cost(columns))


def interleaved_tile(width: int, terms: int, dtype: np.dtype) -> Tile:
    return _tile(width * terms // _lanes(dtype), dtype, terms)


def best_interleaved(columns: int, run: int, depth: int, dtype: np.dtype) -> Tile | None:
    """Return an interleaved tile, if one is faster. Of `depth` terms, each `run` lie side by side."""
    if not target().cheap_masks or columns % _lanes(dtype) == 0:
        return None

    def cost(tile: Tile) -> float:
        padding = -(-run // tile.terms) * tile.terms / run
        return tile.cost(columns) * (padding + _ADDING_LANES * (tile.terms - 1) / depth)

    best = min((_tile(n, dtype, terms) for terms in (2, 4) for n in range(1, 8)), key=cost)
    return best if cost(best) * _WORTH_INTERLEAVING < tile_for(columns, dtype).cost(columns) else None


def _tile(vectors: int, dtype: np.dtype, terms: int = 1) -> Tile:
    return Tile(min(_MAX_ROWS, (target().registers - vectors - 1) // vectors), vectors, _lanes(dtype), terms)


def _lanes(dtype: np.dtype) -> int:
    return target().vector_bytes // dtype.itemsize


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
    left: np.dtype  # the same, or a float of 16 bits, or an integer that holds a pair of bfloat16
    right: np.dtype
    depth: int  # the number of summed axes
    written_out: int  # the extent of the innermost, if it is short; else 0
    ragged: bool  # the last panel may lack some columns
    run: int  # rows come in runs of this many, which share one pointer ...
    spacing: int  # ... and lie this many elements apart
    deep: bool  # the sums move into totals of float64 after each block of terms
    columnwise: bool = False  # the left operand runs along the columns too
    last: int | None = None  # the vectors of a ragged last panel, unless the number of columns varies
    several: bool = False  # full panels come before such a last one

    @property
    def heights(self) -> tuple[int, int]:
        """A full tile, and a shorter one for the last rows."""
        full = self.tile.rows
        return full, self.run if self.run > 1 else 4 if full > 4 else min(full, 2)


@functools.cache
def microkernel_address(variant: Microkernel) -> int:
    pointers = dict.fromkeys(("loops", "rows", "results", "panel"), "ptr")
    code = Code("void", {**pointers, "columns": "i64", "height": "i64"})
    for form in _forms(variant):
        for height in dict.fromkeys(variant.heights):
            with code.when(
                code.arguments["height"].equals(height) & (code.arguments["columns"] >= form.least)
            ):
                _multiply(code, variant, height, form)
                code.leave()
    return machine.address_of(code.sources())


class _Form(NamedTuple):
    least: int  # the fewest columns that it serves
    vectors: int
    whole: int  # its first so many vectors lack no column


def _forms(variant: Microkernel) -> list[_Form]:
    """Return each form of the tile, from the widest down."""
    (_, vectors, lanes, _), last = variant.tile, variant.last
    if not variant.ragged:
        return [_Form(0, vectors, vectors)]
    if not target().cheap_masks:
        return [_Form(n * lanes + 1, n + 1, n) for n in reversed(range(vectors))]
    if last is None:
        return [_Form(0, vectors, 0)]
    return [_Form(variant.tile.width, vectors, vectors)] * variant.several + [_Form(0, last, last - 1)]


def _multiply(code: Code, variant: Microkernel, height: int, form: _Form) -> None:
    loops, rows, results, panel, columns, _ = code.arguments.values()
    (_, _, lanes, terms), element = variant.tile, memory_type(variant.dtype)
    type = vector(lanes, element)
    lefts = [code.integer(v * lanes) for v in range(form.vectors)]
    masks: list[Value | None] = [None] * form.vectors
    if terms == 1 and (target().cheap_masks or form.vectors == 1):  # an interleaved panel has zeros instead
        masks[form.whole :] = [code.lanes_below(columns - left, lanes) for left in lefts[form.whole :]]
    elif terms == 1 and variant.ragged:  # a mask would take a register, so the last vector overlaps instead
        lefts[-1] = (columns - lanes).minimum(lefts[-1])
    runs = [code.pointer(code.word(rows, run)) for run in range(height // variant.run)]
    starts = [
        code.element(run, memory_type(variant.left), row * variant.spacing)
        for run in runs
        for row in range(variant.run)
    ]
    sums = [[Local(code.constant(type, 0)) for _ in masks] for _ in starts]
    axes = [[code.word(loops, 3 * axis + field) for field in range(3)] for axis in range(variant.depth)]
    totals = _Totals(code, [cell for cells in sums for cell in cells]) if variant.deep else None

    def vectors_at(line: Value, dtype: np.dtype) -> list[Value]:
        stored = memory_type(dtype)
        return [
            from_memory(code.load(vector(lanes, stored), code.element(line, stored, at), mask), dtype)
            for at, mask in zip(lefts, masks, strict=True)
        ]

    def add_products(down: Value, across: Value, existing: Value | None = None) -> None:
        found = vectors_at(code.element(panel, memory_type(variant.right), across), variant.right)
        for start, cells in zip(starts, sums, strict=True):
            place = code.element(start, memory_type(variant.left), down)
            factors = (
                vectors_at(place, variant.left)
                if variant.columnwise
                else [_broadcast(code, place, variant.left, variant.tile, existing)] * form.vectors
            )
            for cell, factor, column in zip(cells, factors, found, strict=True):
                cell.set(_multiply_add(factor, column, cell.get()))

    def step(axis: int, down: Value, across: Value) -> None:
        if axis == variant.depth:
            add_products(down, across)
            return
        extent, a_stride, b_stride = axes[axis]
        innermost = axis == variant.depth - 1
        if innermost and variant.written_out:
            for index in range(variant.written_out):
                step(axis + 1, down + a_stride * index, across + b_stride * index)
            return
        spans: AbstractContextManager[tuple[Value, Value]] = nullcontext((code.integer(0), extent))
        if totals and axis == variant.depth - 1 - bool(variant.written_out):
            spans = totals.blocks(extent, variant.written_out or 1)
        with spans as (low, high):
            count = terms if innermost else 1
            end = high & -count
            with code.loop(low, end, count, runs=count == 1) as counter:
                step(axis + 1, down + a_stride * counter, across + b_stride * counter)
            if count > 1:
                with code.when(end < high):
                    add_products(down + end, across + b_stride * end, code.lanes_below(high - end, count))

    step(0, code.integer(0), code.integer(0))
    if totals:
        totals.finish()
    if terms > 1:
        width = columns.minimum(variant.tile.width)
        masks = [code.lanes_below(width - left, lanes) for left in lefts]
    apart = code.word(loops, 3 * variant.depth)
    for row, cells in enumerate(sums):
        run, within = divmod(row, variant.run)
        place = code.element(code.pointer(code.word(results, run)), element, apart * within)
        for v, value in enumerate(_added_lanes(code, [cell.get() for cell in cells], variant.tile)):
            code.store(value, code.element(place, element, lefts[v]), masks[v])


def _broadcast(code: Code, place: Value, dtype: np.dtype, tile: Tile, existing: Value | None) -> Value:
    """Return a row's next terms for each column of a vector, with zeros for those outside `existing`."""
    if tile.terms == 1:
        return from_memory(code.load(memory_type(dtype), place).splat(tile.lanes), dtype)
    terms = from_memory(code.load(vector(tile.terms, memory_type(dtype)), place, existing), dtype)
    return terms.shuffle(terms, [lane % tile.terms for lane in range(tile.lanes)])


def _added_lanes(code: Code, vectors: list[Value], tile: Tile) -> list[Value]:
    """Add up the neighbouring lanes of each column, which leaves the columns side by side."""
    for _ in range(tile.terms.bit_length() - 1):
        pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
        halves = [[a.shuffle(b, range(odd, 2 * tile.lanes, 2)) for odd in (0, 1)] for a, b in pairs]
        vectors = [code.emit(even.type, f"fadd {even}, {odd.name}") for even, odd in halves]
    return vectors


def _multiply_add(a: Value, b: Value, total: Value) -> Value:
    code = total.code
    if a.type == total.type:
        return code.intrinsic("fmuladd", a, b, total)
    halves = vector(2 * split_type(a.type)[0], "bfloat")
    a, b = (code.emit(halves, f"bitcast {pairs} to {halves}") for pairs in (a, b))
    return code.call(total.type, "llvm.x86.avx512bf16.dpbf16ps.512", total, a, b)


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
