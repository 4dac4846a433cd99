"""The passes of Stockham's algorithm, in which each lane of a vector has a column of its own.

A butterfly gets its first input, and finds the others and the places of its results through `at`. It stores
all results but the first, which it returns.
"""

import math
from collections.abc import Callable
from typing import Any

from opweave import vectors

WRITTEN_OUT = (2, 3, 4, 5, 8)  # any other radix must be odd, and takes a loop
LARGEST_RADIX = 100  # beyond it, a convolution is faster than the butterfly
_SIN_3, _SIN_8 = math.sqrt(0.75), math.sqrt(0.5)
_COS_5, _SIN_5 = math.cos(0.4 * math.pi), math.sin(0.4 * math.pi)
_COS_2_5, _SIN_2_5 = math.cos(0.8 * math.pi), math.sin(0.8 * math.pi)


def _get(at: Any, j: int) -> Any:
    source, apart, twiddles, plain, _, _, count = at
    found = vectors.load(source + j * apart, count)
    return found if plain else found * twiddles[j]


def _put(at: Any, j: int, vector: Any) -> None:
    _, _, _, _, target, leap, count = at
    vectors.store(target + j * leap, vector, count)


def _put_pair(at: Any, low: int, high: int, middle: Any, offset: Any) -> None:
    _put(at, low, middle - offset)
    _put(at, high, middle + offset)


def _two(a0: Any, at: Any, _odd: Any) -> Any:
    a1 = _get(at, 1)
    _put(at, 1, a0 - a1)
    return a0 + a1


def _three(a0: Any, at: Any, _odd: Any) -> Any:
    a1, a2 = _get(at, 1), _get(at, 2)
    both = a1 + a2
    _put_pair(at, 1, 2, a0 - both * 0.5, vectors.times_i(a1 - a2) * _SIN_3)
    return a0 + both


def _of_four(a0: Any, a1: Any, a2: Any, a3: Any) -> Any:
    even, odd, less, turned = a0 + a2, a1 + a3, a0 - a2, vectors.times_i(a1 - a3)
    return even + odd, less - turned, even - odd, less + turned


def _four(a0: Any, at: Any, _odd: Any) -> Any:
    a0, a1, a2, a3 = _of_four(a0, _get(at, 1), _get(at, 2), _get(at, 3))
    _put(at, 1, a1)
    _put(at, 2, a2)
    _put(at, 3, a3)
    return a0


def _five(a0: Any, at: Any, _odd: Any) -> Any:
    a1, a2, a3, a4 = _get(at, 1), _get(at, 2), _get(at, 3), _get(at, 4)
    a1, a2, a3, a4 = a1 + a4, a2 + a3, vectors.times_i(a2 - a3), vectors.times_i(a1 - a4)
    _put_pair(at, 1, 4, a0 + a1 * _COS_5 + a2 * _COS_2_5, a4 * _SIN_5 + a3 * _SIN_2_5)
    _put_pair(at, 2, 3, a0 + a1 * _COS_2_5 + a2 * _COS_5, a4 * _SIN_2_5 - a3 * _SIN_5)
    return a0 + a1 + a2


def _eight(a0: Any, at: Any, _odd: Any) -> Any:
    a0, a2, a4, a6 = _of_four(a0, _get(at, 2), _get(at, 4), _get(at, 6))
    a1, a3, a5, a7 = _of_four(_get(at, 1), _get(at, 3), _get(at, 5), _get(at, 7))
    _put_pair(at, 1, 5, a2, (vectors.times_i(a3) - a3) * _SIN_8)
    _put_pair(at, 2, 6, a4, vectors.times_i(a5))
    _put_pair(at, 3, 7, a6, (vectors.times_i(a7) + a7) * _SIN_8)
    _put(at, 4, a0 - a1)
    return a0 + a1


def _any_odd(a0: Any, at: Any, odd: Any) -> Any:
    """The inputs j and -j share their cosines and sines."""
    radix, roots, spare = odd
    half, lanes, total = radix >> 1, vectors.lanes(spare), a0
    for j in range(half):
        a, b = _get(at, j + 1), _get(at, radix - 1 - j)
        vectors.store(spare + 2 * j * lanes, a + b, lanes)
        vectors.store(spare + (2 * j + 1) * lanes, vectors.times_i(a - b), lanes)
        total += a + b
    for k in range(half):
        middle, offset = a0, vectors.load(spare, 0)
        for j in range(half):
            root = roots[k * half + j]
            middle += vectors.load(spare + 2 * j * lanes, lanes) * root.real
            offset += vectors.load(spare + (2 * j + 1) * lanes, lanes) * root.imag
        _put_pair(at, k + 1, radix - 1 - k, middle, offset)
    return total


def _pass_of(butterfly: Callable[..., Any], fixed_radix: int) -> Callable[..., None]:
    def run(source: Any, target: Any, step: Any, table: Any, spare: Any) -> None:
        radix, groups, rows, columns = fixed_radix or step.radix, step.groups, step.rows, step.columns
        apart, spacing = rows * step.source_stride, groups * rows * step.target_stride
        # The inverse butterfly has the same results, all but the first in the opposite order.
        others, leap = (radix * spacing, -spacing) if step.inverse else (0, spacing)
        strides, ahead, lanes = (step.source_stride, step.target_stride), step.ahead, vectors.lanes(source)
        odd, x, y = (radix, table + groups * radix, spare), source, target
        for group in range(groups):
            twiddles = table + group * radix
            scale = twiddles[0].real
            plain = group == 0 and scale == 1
            for _ in range(rows):
                column = 0
                while column < columns:
                    if ahead:
                        for j in range(fixed_radix):
                            vectors.prefetch(x + (strides[0] + column + j * apart))
                            vectors.prefetch(y + (strides[1] + column + j * spacing))
                    at = x + column, apart, twiddles, plain, y + (others + column), leap, columns - column
                    total = butterfly(vectors.load(x + column, columns - column) * scale, at, odd)
                    vectors.store(y + column, total, columns - column)
                    column += lanes
                x, y = x + strides[0], y + strides[1]
            x += (radix - 1) * apart

    return run


_PASS_2, _PASS_3, _PASS_4, _PASS_5, _PASS_8 = map(_pass_of, (_two, _three, _four, _five, _eight), WRITTEN_OUT)
_ODD_PASS = _pass_of(_any_odd, 0)


def run_pass(source: Any, target: Any, step: Any, table: Any, spare: Any) -> None:
    """Take each column from `groups` frequencies to `radix` times as many."""
    if step.radix == 8:
        _PASS_8(source, target, step, table, spare)
    elif step.radix == 4:
        _PASS_4(source, target, step, table, spare)
    elif step.radix == 5:
        _PASS_5(source, target, step, table, spare)
    elif step.radix == 3:
        _PASS_3(source, target, step, table, spare)
    elif step.radix == 2:
        _PASS_2(source, target, step, table, spare)
    else:
        _ODD_PASS(source, target, step, table, spare)
