"""Matrix products inside a body that is written out. Every size is compiled in, and there is no call.

for a few rows at a time, written out:
    for k in range(depth):                          # the only loop
        sums[r][v] += left[r, k] * right[k, v]      # a broadcast times a vector
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opweave.backend import Axis, Index, Tensor, axes_of, threshold
from opweave_cpu.codegen.numbers import Number, memory_type
from opweave_cpu.llvm.code import Local, Value, vector
from opweave_cpu.regions.elements import Elements
from opweave_cpu.target import target

# Terms. With fewer, shuffles of the operands cost less than a loop; with more, a call costs next to nothing.
_FEWEST, _MOST = threshold(100, small=8), threshold(1 << 14, small=256)
_TALLEST = 8  # rows for each column, beyond which too much code fills too few lanes
_WIDEST = 5  # vectors of a tile's row


class Product(NamedTuple):
    """The roles in a contraction that is one matrix product."""

    row: Axis
    column: Axis
    summed: Axis
    left: int  # the position of the operand that varies with the row

    @staticmethod
    def over(parallel: Sequence[Axis], summed: Sequence[Axis], offsets: Sequence[Index]) -> Product | None:
        parallel, summed = ([axis for axis in axes if axis.extent > 1] for axes in (parallel, summed))
        if (len(parallel), len(summed)) != (2, 1) or not all(offset.affine for offset in offsets):
            return None
        (row, column), left = parallel, int(parallel[0] in offsets[1].axes)
        apart = offsets[left].axes == {row, *summed} and offsets[1 - left].axes == {column, *summed}
        return Product(row, column, summed[0], left) if apart else None


def small_product(node: Tensor) -> Product | None:
    """Return the roles in a `dot` that is worth a loop of its own within a body that is written out."""
    axes = axes_of(node.shape + node.attrs["summed"])
    if node.dtype not in (np.float32, np.float64) or "tiling" in node.attrs:
        return None
    if not _FEWEST <= math.prod(axis.extent for axis in axes) <= _MOST:
        return None
    found = Product.over(axes[: node.ndim], axes[node.ndim :], node.attrs["offsets"])
    return found if found and found.row.extent <= _TALLEST * found.column.extent else None


class Matrix(NamedTuple):
    """An operand in memory. Element `[i, j]` lies at `start + i * down + j * across`."""

    base: Value
    start: int
    down: int
    across: int


def multiplied(
    elements: Elements, product: Product, dtype: np.dtype, left: Matrix, right: Matrix
) -> np.ndarray:
    """Return the elements of `left @ right`. The columns of `right` must be neighbours."""
    (rows, columns), lanes = (product.row.extent, product.column.extent), elements.lanes
    found = np.empty((rows, columns), np.int64)
    for panel in _parts(columns, _WIDEST * lanes, lanes):
        vectors = [panel[start : start + lanes] for start in range(0, len(panel), lanes)]
        for group in _parts(rows, (target().registers - len(vectors) - 1) // len(vectors), 1):
            sums = _tile(elements, memory_type(dtype), product.summed.extent, left, right, group, vectors)
            for (row, span), total in sums.items():
                found[row, span.start : span.stop] = elements.new(Number(dtype, (total.get(),)), len(span))
    return found


def _parts(count: int, most: int, grain: int) -> list[range]:
    """Cut `range(count)` as evenly as multiples of `grain` allow."""
    size = math.ceil(count / math.ceil(count / most) / grain) * grain
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _tile(
    elements: Elements,
    type: str,
    depth: int,
    left: Matrix,
    right: Matrix,
    rows: range,
    spans: Sequence[range],
) -> dict[tuple[int, range], Local]:
    code, lanes = elements.code, elements.lanes
    sums = {(row, span): Local(code.constant(vector(lanes, type), 0)) for row in rows for span in spans}
    with code.loop(0, depth, runs=True) as k:
        column = code.element(left.base, type, k * left.across + left.start)
        line = code.element(right.base, type, k * right.down + right.start)
        found = [code.load(vector(len(span), type), code.element(line, type, span.start)) for span in spans]
        # Spare lanes repeat the last, since whatever they held instead could be a slow subnormal.
        found = [
            x.shuffle(x, [min(n, len(span) - 1) for n in range(lanes)])
            for x, span in zip(found, spans, strict=True)
        ]
        for row in rows:
            factor = code.load(type, code.element(column, type, row * left.down)).splat(lanes)
            for span, x in zip(spans, found, strict=True):
                sums[row, span].set(code.intrinsic("fmuladd", factor, x, sums[row, span].get()))
    return sums
