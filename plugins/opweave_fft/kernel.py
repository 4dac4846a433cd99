"""The kernel of the transform. It takes the steps of a plan, in vectors of complex numbers.

A step reads a matrix and writes another, each with its own stride between rows.
"""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import vectors

INPUT, OUTPUT, SCRATCH = range(3)  # where a matrix lies
BUTTERFLIES, TRANSPOSE, TO_SPECTRUM, FROM_SPECTRUM, MULTIPLY, HALF_SPECTRUM, TO_COMPLEX, TO_REAL = range(8)
WRITTEN_OUT = (2, 3, 4, 5, 8)  # any other radix must be odd, and takes a loop
LARGEST_RADIX = 100  # beyond it, a convolution is faster than the butterfly
_FIELDS = "kind source source_at source_stride target target_at target_stride rows columns".split()
OPTIONAL_FIELDS = "table radix groups inverse padded".split()
STEP = np.dtype([(name, np.int64) for name in _FIELDS + OPTIONAL_FIELDS])
ITEM = np.dtype([(name, np.int64) for name in "input_at output_at first_step end_step".split()])

_SIN_3, _SIN_8 = math.sqrt(0.75), math.sqrt(0.5)
_COS_5, _SIN_5 = math.cos(0.4 * math.pi), math.sin(0.4 * math.pi)
_COS_2_5, _SIN_2_5 = math.cos(0.8 * math.pi), math.sin(0.8 * math.pi)


def _twiddled(source: Any, step: int, j: int, twiddles: Any, plain: bool, count: int) -> Any:
    found = vectors.load(source + j * step, count)
    return found if plain else found * twiddles[j]


def _four(a: Any, b: Any, c: Any, d: Any) -> Any:
    even, odd, less, turned = a + c, b + d, a - c, vectors.times_i(b - d)
    return even + odd, less - turned, even - odd, less + turned


def _store_pair(places: Any, low: int, high: int, middle: Any, offset: Any) -> None:
    target, leap, count = places
    vectors.store(target + low * leap, middle - offset, count)
    vectors.store(target + high * leap, middle + offset, count)


def _butterflies(source: Any, target: Any, step: Any, table: Any, spare: Any) -> None:
    """A pass of Stockham's algorithm down the columns, from `groups` frequencies to `radix` times more."""
    radix, groups, rows, columns = step.radix, step.groups, step.rows, step.columns
    source_stride, target_stride, lanes = step.source_stride, step.target_stride, vectors.lanes(source)
    apart, leap = rows * source_stride, groups * rows * target_stride
    # The inverse butterfly has the same results, all but the first in the opposite order.
    others, leap = (radix * leap, -leap) if step.inverse else (0, leap)
    roots = table + groups * radix
    for group in range(groups):
        w = table + group * radix
        scale = w[0].real
        plain = group == 0 and scale == 1
        for row in range(rows):
            x, y = (
                source + (group * radix * rows + row) * source_stride,
                target + (group * rows + row) * target_stride,
            )
            count = columns
            while count > 0:
                places = y + others, leap, count
                a0 = vectors.load(x, count) * scale
                if radix == 8:
                    a1, a2 = _twiddled(x, apart, 1, w, plain, count), _twiddled(x, apart, 2, w, plain, count)
                    a3, a4 = _twiddled(x, apart, 3, w, plain, count), _twiddled(x, apart, 4, w, plain, count)
                    a5, a6 = _twiddled(x, apart, 5, w, plain, count), _twiddled(x, apart, 6, w, plain, count)
                    a0, a2, a4, a6 = _four(a0, a2, a4, a6)
                    a1, a3, a5, a7 = _four(a1, a3, a5, _twiddled(x, apart, 7, w, plain, count))
                    _store_pair(places, 1, 5, a2, (vectors.times_i(a3) - a3) * _SIN_8)
                    _store_pair(places, 2, 6, a4, vectors.times_i(a5))
                    _store_pair(places, 3, 7, a6, (vectors.times_i(a7) + a7) * _SIN_8)
                    vectors.store(places[0] + 4 * leap, a0 - a1, count)
                    total = a0 + a1
                elif radix == 4:
                    a1, a2 = _twiddled(x, apart, 1, w, plain, count), _twiddled(x, apart, 2, w, plain, count)
                    a3 = _twiddled(x, apart, 3, w, plain, count)
                    _store_pair(places, 1, 3, a0 - a2, vectors.times_i(a1 - a3))
                    a0, a1 = a0 + a2, a1 + a3
                    vectors.store(places[0] + 2 * leap, a0 - a1, count)
                    total = a0 + a1
                elif radix == 5:
                    a1, a2 = _twiddled(x, apart, 1, w, plain, count), _twiddled(x, apart, 2, w, plain, count)
                    a3, a4 = _twiddled(x, apart, 3, w, plain, count), _twiddled(x, apart, 4, w, plain, count)
                    a1, a2, a3, a4 = a1 + a4, a2 + a3, vectors.times_i(a2 - a3), vectors.times_i(a1 - a4)
                    _store_pair(places, 1, 4, a0 + a1 * _COS_5 + a2 * _COS_2_5, a4 * _SIN_5 + a3 * _SIN_2_5)
                    _store_pair(places, 2, 3, a0 + a1 * _COS_2_5 + a2 * _COS_5, a4 * _SIN_2_5 - a3 * _SIN_5)
                    total = a0 + a1 + a2
                elif radix == 3:
                    a1, a2 = _twiddled(x, apart, 1, w, plain, count), _twiddled(x, apart, 2, w, plain, count)
                    both = a1 + a2
                    _store_pair(places, 1, 2, a0 - both * 0.5, vectors.times_i(a1 - a2) * _SIN_3)
                    total = a0 + both
                elif radix == 2:
                    a1 = _twiddled(x, apart, 1, w, plain, count)
                    vectors.store(places[0] + leap, a0 - a1, count)
                    total = a0 + a1
                else:
                    total = _odd_butterfly(a0, x, apart, w, plain, places, radix, roots, spare)
                vectors.store(y, total, count)
                x, y, count = x + lanes, y + lanes, count - lanes


def _odd_butterfly(
    first: Any, x: Any, apart: int, w: Any, plain: bool, places: Any, radix: int, roots: Any, spare: Any
) -> Any:
    """Store all results but the first, and return that. Inputs j and -j share their cosines and sines."""
    half, lanes, count, total = radix >> 1, vectors.lanes(x), places[2], first
    for j in range(half):
        a, b = (
            _twiddled(x, apart, j + 1, w, plain, count),
            _twiddled(x, apart, radix - 1 - j, w, plain, count),
        )
        vectors.store(spare + 2 * j * lanes, a + b, lanes)
        vectors.store(spare + (2 * j + 1) * lanes, vectors.times_i(a - b), lanes)
        total += a + b
    for k in range(half):
        middle, offset = first, vectors.load(spare, 0)
        for j in range(half):
            root = roots[k * half + j]
            middle += vectors.load(spare + 2 * j * lanes, lanes) * root.real
            offset += vectors.load(spare + (2 * j + 1) * lanes, lanes) * root.imag
        _store_pair(places, k + 1, radix - 1 - k, middle, offset)
    return total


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
            vectors.store(
                y + k, vectors.load(x + k, columns - k) * vectors.load(table + k, columns - k), padded - k
            )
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


def run(x: Any, items: Any, steps: Any, table: Any, out: Any, scratch: Any, *, part: Any) -> None:
    spaces, count = ow.share(part, len(scratch)), len(items)
    spare = vectors.pointer(scratch, table) + spaces.start * scratch.shape[1]
    for number in range(spaces.start * count // len(scratch), spaces.stop * count // len(scratch)):
        item = items[number]
        first, last = vectors.pointer(x, x) + item.input_at, vectors.pointer(out, x) + item.output_at
        places = vectors.pointer(first, table), vectors.pointer(last, table), spare
        for position in range(item.first_step, item.end_step):
            step = steps[position]
            source, target = places[step.source] + step.source_at, places[step.target] + step.target_at
            kind, constants = step.kind, vectors.pointer(table, table) + step.table
            if kind == BUTTERFLIES:
                _butterflies(source, target, step, constants, spare)
            elif kind == TRANSPOSE:
                _transpose(source, target, step, constants)
            elif kind <= FROM_SPECTRUM:
                _untangle(source, target, step, constants)
            elif kind <= HALF_SPECTRUM:
                _multiply(source, target, step, constants)
            else:
                _convert(vectors.pointer(source, x), vectors.pointer(target, x), step)
