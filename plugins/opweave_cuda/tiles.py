"""Contractions, convolutions among them, as tiles in shared memory.

    for each tile of this block's:
        for the summed axes, a slab at a time:
            the block copies the slab's rows of a and columns of b into shared memory
            each thread adds to its 4 x 4 results, which stay in registers
        for each result: the steps that read it

Rows, columns and depth each run over several axes, so a convolution needs no unfolded copy.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opweave.backend import Access, Axis, Buffer, Contract, Nest, offset_along, threshold
from opweave_cuda.driver import Limits
from opweave_cuda.rows import count, power_of_two, stores_of
from opweave_cuda.source import KernelSource, Point

_EACH, _SLAB = 4, 16  # results of a thread, each way; steps of depth in shared memory
_LEAST_DEPTH = 8 * _SLAB  # of one block's part
_CHAIN = threshold(32, small=1) * _SLAB  # terms that are added before they join the total, for accuracy


class Tiling(NamedTuple):
    outer: list[Axis]
    rows: list[Axis]
    columns: list[Axis]
    down: int  # threads
    across: int
    parts: int  # of the depth, each with a partial result

    @property
    def grid(self) -> list[Axis]:
        down, across = (
            math.ceil(count(axes) / (_EACH * n))
            for axes, n in ((self.rows, self.down), (self.columns, self.across))
        )
        return [Axis(-1, self.parts), Axis(-2, count(self.outer)), Axis(-3, down), Axis(-4, across)]


def tiling_of(nest: Nest, limits: Limits) -> Tiling:
    assert nest.contraction is not None
    a, b = nest.contraction.left.offset.axes, nest.contraction.right.offset.axes
    rows, columns = (
        [axis for axis in nest.parallel_axes if axis in own - other] for own, other in ((a, b), (b, a))
    )
    outer = [axis for axis in nest.parallel_axes if axis not in rows + columns]
    side = math.isqrt(limits.threads)
    across = min(power_of_two(count(columns) / _EACH), side)
    down = min(power_of_two(count(rows) / _EACH), limits.threads // across, 2 * side)
    whole = Tiling(outer, rows, columns, down, across, 1)
    wanted = limits.busy // (count(whole.grid) * down * across)
    return whole._replace(parts=max(1, min(wanted, count(nest.reduction_axes) // _LEAST_DEPTH)))


def write_tiles(source: KernelSource, nest: Nest, tiling: Tiling, partial: Buffer | None) -> None:
    number, step = next((n, step) for n, step in enumerate(nest.steps) if isinstance(step, Contract))
    sides = [_Side(source, nest, tiling, *pair) for pair in zip(step.accesses, (False, True), strict=True)]
    depth, zero = count(nest.reduction_axes), source.number(0, step.accumulator)
    stretch = math.ceil(depth / tiling.parts / _SLAB) * _SLAB
    source.line("thread = int64(cuda.threadIdx.x)")
    source.assign(
        ["y", "x"], [f"thread >> {tiling.across.bit_length() - 1}", f"thread & {tiling.across - 1}"]
    )
    totals = source.let(f"cuda.local.array({_EACH**2}, {step.accumulator.name}_type)")
    with source.block(f"for block in range(cuda.blockIdx.x, {count(tiling.grid)}, cuda.gridDim.x)"):
        part, outer, *corners = map(source.unravel(source.let("int64(block)"), tiling.grid).get, tiling.grid)
        axes = source.unravel(str(outer), tiling.outer)
        top, left = (
            source.let(f"{corner} * {side.width}") for corner, side in zip(corners, sides, strict=True)
        )
        end = source.let(f"min({part} * {stretch} + {stretch}, {depth})")
        with source.block(f"for position in range({_EACH**2})"):
            source.line(f"{totals}[position] = {zero}")
        with source.block(f"for chain in range({part} * {stretch}, {end}, {_CHAIN})"):
            sums = [source.let(zero) for _ in range(_EACH**2)]
            with source.block(f"for slab in range(chain, min(chain + {_CHAIN}, {end}), {_SLAB})"):
                for side, corner in zip(sides, (top, left), strict=True):
                    side.copy(axes, corner, zero)
                source.sync()
                with source.block(f"for k in range({min(_SLAB, depth)})"):
                    factors = [side.factors(thread) for side, thread in zip(sides, "yx", strict=True)]
                    for total, (a, b) in zip(sums, itertools.product(*factors), strict=True):
                        source.line(f"{total} += {a} * {b}")
                source.sync()
            for position, total in enumerate(sums):
                source.line(f"{totals}[{position}] += {total}")
        with source.block(f"for position in range({_EACH**2})"):
            row = source.let(f"{top} + y + position // {_EACH} * {tiling.down}")
            column = source.let(f"{left} + x + position % {_EACH} * {tiling.across}")
            with source.block(f"if {row} < {count(tiling.rows)} and {column} < {count(tiling.columns)}"):
                point = Point(
                    source,
                    nest,
                    axes | source.unravel(row, tiling.rows) | source.unravel(column, tiling.columns),
                )
                point.known[number] = [source.let(f"{totals}[position]")]
                if partial is None:
                    for store in (*stores_of(nest, late=False), *stores_of(nest, late=True)):
                        point.value(store)
                else:
                    results = nest.parallel_axes
                    place = f"{part} * {count(results)} + {point.index(offset_along(results))}"
                    source.line(f"{source.array(partial)}[{place}] = {point.known[number][0]}")


class _Side:
    """One operand, and its slab in shared memory."""

    def __init__(
        self, source: KernelSource, nest: Nest, tiling: Tiling, access: Access, second: bool
    ) -> None:
        self.source, self.nest, self.access = source, nest, access
        self.axes: Sequence[Axis] = tiling.columns if second else tiling.rows
        self.threads, self.block = tiling.across if second else tiling.down, tiling.across * tiling.down
        self.width = _EACH * self.threads
        self.pitch = self.width + 1  # so that the threads that write one column meet in no bank
        self.slab = source.shared(_SLAB * self.pitch, access.buffer.dtype)

    def copy(self, outer: dict[Axis, str], corner: str, zero: str) -> None:
        source, summed, offset = self.source, self.nest.reduction_axes, self.access.offset
        # Neighbouring threads read neighbouring elements.
        deep = abs(offset.terms.get(summed[-1], 0)) == 1
        near, pair = (_SLAB, ["k", "own"]) if deep else (self.width, ["own", "k"])
        with source.block(f"for element in range(thread, {_SLAB * self.width}, {self.block})"):
            source.assign(pair, [f"element & {near - 1}", f"element >> {near.bit_length() - 1}"])
            along, step, value = source.let(f"{corner} + own"), source.let("slab + k"), source.let(zero)
            with source.block(f"if {along} < {count(self.axes)} and {step} < {count(summed)}"):
                point = Point(
                    source, self.nest, outer | source.unravel(along, self.axes) | source.unravel(step, summed)
                )
                source.line(f"{value} = {point.place(self.access.buffer, offset)}")
            source.line(f"{self.slab}[uint64(k * {self.pitch} + own)] = {value}")

    def factors(self, thread: str) -> list[str]:
        places = (f"k * {self.pitch} + {thread} + {n * self.threads}" for n in range(_EACH))
        return [self.source.let(f"{self.slab}[uint64({place})]") for place in places]
