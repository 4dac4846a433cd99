"""The kernel of the transform. It takes the steps of a plan, in vectors of complex numbers.

A step reads a matrix and writes another, each with its own stride between rows.
"""

from typing import Any

import numpy as np

import opweave as ow
from opweave import vectors
from opweave_fft.butterflies import run_pass

INPUT, OUTPUT, SCRATCH = range(3)  # where a matrix lies
BUTTERFLIES, TRANSPOSE, TO_SPECTRUM, FROM_SPECTRUM, MULTIPLY, HALF_SPECTRUM, TO_COMPLEX, TO_REAL = range(8)
_FIELDS = "kind source source_at source_stride target target_at target_stride rows columns".split()
OPTIONAL_FIELDS = "table radix groups inverse ahead padded".split()
STEP = np.dtype([(name, np.int64) for name in _FIELDS + OPTIONAL_FIELDS])
ITEM = np.dtype([(name, np.int64) for name in "input_at output_at first_step end_step".split()])
# The items cover `slabs` indices of the outer axis, and are repeated for the others. The last item is apart:
# it takes one slab, and is repeated for those that are left over. Strides are in floats.
PERIOD = np.dtype([(name, np.int64) for name in "slabs input_stride output_stride".split()])


def _transpose(source: Any, target: Any, step: Any, table: Any) -> None:
    """If the step has a table, which is laid out like the target, that multiplies the result."""
    rows, columns, lanes, twiddled = step.rows, step.columns, vectors.lanes(source), step.table >= 0
    source_stride, target_stride = step.source_stride, step.target_stride
    for column in range(0, columns, lanes):
        for row in range(0, rows, lanes):
            corner, count = source + (row * source_stride + column), rows - row
            square = vectors.load_transposed(corner, source_stride, count, columns - column)
            for j in range(lanes):
                if column + j < columns:
                    at, vector = (column + j) * target_stride + row, square[j]
                    if twiddled:
                        vector *= vectors.load(table + at, count)
                    vectors.store(target + at, vector, count)


def _untangle(source: Any, target: Any, step: Any, table: Any) -> None:
    """Go between the spectrum of 2m real numbers, and that of the m complex numbers that they pair up as."""
    m, lanes, to_spectrum = step.columns, vectors.lanes(source), step.kind == TO_SPECTRUM
    inner, edge = table[m].real, table[m].imag
    for row in range(step.rows):
        x, y = source + row * step.source_stride, target + row * step.target_stride
        for k in range(0, m, lanes):
            a, b = vectors.load(x + k, m - k), vectors.conjugate(vectors.load_backwards(x + (m - k), m - k))
            vectors.store(y + k, (a + b) * inner + (a - b) * vectors.load(table + k, m - k), m - k)
        # The first and the last frequency are real, and share one complex number.
        low, high = x[0].real * edge, (x[0].imag if to_spectrum else x[m].real) * edge
        if to_spectrum:
            y[0], y[m] = low + high, low - high
        else:
            y[0] = complex(low + high, low - high)


def _multiply(source: Any, target: Any, step: Any, table: Any) -> None:
    """Each row times the table, and then zeros up to the length `padded`."""
    columns, padded = step.columns, step.padded
    for row in range(step.rows):
        x, y = source + row * step.source_stride, target + row * step.target_stride
        for k in range(0, padded, vectors.lanes(source)):
            product = vectors.load(x, 0)
            if k < columns:
                product = vectors.load(x + k, columns - k) * vectors.load(table + k, columns - k)
            vectors.store(y + k, product, padded - k)
        if step.kind == HALF_SPECTRUM:
            y[0] = x[0].real * table[0].real


def _convert(source: Any, target: Any, step: Any) -> None:
    """From real numbers to complex ones, or back. Both pointers are to floats."""
    if step.kind == TO_COMPLEX:
        for k in range(step.columns):
            target[2 * k], target[2 * k + 1] = source[k], 0
    else:
        for k in range(step.columns):
            target[k] = source[2 * k]


def run(
    x: Any, periods: Any, items: Any, steps: Any, table: Any, out: Any, scratch: Any, *, part: Any
) -> None:
    period, each = periods[0], len(items) - 1
    whole, left = divmod(len(x) // period.input_stride, period.slabs)
    spaces, count = ow.share(part, len(scratch)), whole * each + left
    spare = vectors.pointer(scratch, table) + spaces.start * scratch.shape[1]
    for number in range(spaces.start * count // len(scratch), spaces.stop * count // len(scratch)):
        if number < whole * each:
            item, slab = items[number % each], number // each * period.slabs
        else:
            item, slab = items[each], whole * period.slabs + number - whole * each
        first = vectors.pointer(x, x) + (item.input_at + slab * period.input_stride)
        last = vectors.pointer(out, x) + (item.output_at + slab * period.output_stride)
        places = vectors.pointer(first, table), vectors.pointer(last, table), spare
        for position in range(item.first_step, item.end_step):
            step = steps[position]
            source, target = places[step.source] + step.source_at, places[step.target] + step.target_at
            kind, constants = step.kind, vectors.pointer(table, table) + step.table
            if kind == BUTTERFLIES:
                run_pass(source, target, step, constants, spare)
            elif kind == TRANSPOSE:
                _transpose(source, target, step, constants)
            elif kind <= FROM_SPECTRUM:
                _untangle(source, target, step, constants)
            elif kind <= HALF_SPECTRUM:
                _multiply(source, target, step, constants)
            else:
                _convert(vectors.pointer(source, x), vectors.pointer(target, x), step)
