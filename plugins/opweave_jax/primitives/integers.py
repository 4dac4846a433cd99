"""Division and bit operations on integers, with XLA's results where C has none."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.known import known_number
from opweave_jax.table import primitive


def signed(x: Tensor) -> Tensor:
    return ow.astype(x, f"i{x.dtype.itemsize}")


def unsigned(x: Tensor) -> Tensor:
    return ow.astype(x, f"u{x.dtype.itemsize}")


def truncated_divide(x: Tensor, y: Tensor) -> Tensor:
    """Return `x / y` rounded towards 0. Division by 0 sets every bit."""
    divisor = known_number(y)
    if x.dtype.kind == "u":
        quotient = x // y
    elif divisor is not None and divisor > 0:
        quotient = ow.where(x < 0, x + (divisor - 1), x) // y
    else:
        floor = x // y
        quotient = floor + ow.astype((floor * y != x) & ((x ^ y) < 0), x.dtype)
    return quotient if divisor else ow.where(y == 0, ~np.zeros((), x.dtype), quotient)


def truncated_remainder(x: Tensor, y: Tensor) -> Tensor:
    """Return the remainder with the sign of `x`. That by 0 is `x`."""
    return x - truncated_divide(x, y) * y


@primitive("mulhi")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    if (width := x.dtype.itemsize) < 8:
        wide = f"{x.dtype.kind}{2 * width}"
        return ow.astype(x, wide) * ow.astype(y, wide) >> 8 * width
    low = 0xFFFFFFFF  # long multiplication in digits of 32 bits, of which the upper keep the signs
    middle = (x >> 32) * (y & low) + ow.astype(unsigned((x & low) * (y & low)) >> 32, x.dtype)
    return (x >> 32) * (y >> 32) + (middle >> 32) + (((x & low) * (y >> 32) + (middle & low)) >> 32)


@primitive("and")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return x & y


@primitive("or")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return x | y


@primitive("xor")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return x ^ y


@primitive("not")
def _(_equation: Any, x: Tensor) -> Tensor:
    return ~x


@primitive("shift_left")
def _(_equation: Any, x: Tensor, count: Tensor) -> Tensor:
    return x << count


@primitive("shift_right_arithmetic")
def _(_equation: Any, x: Tensor, count: Tensor) -> Tensor:
    return signed(x) >> signed(count)


@primitive("shift_right_logical")
def _(_equation: Any, x: Tensor, count: Tensor) -> Tensor:
    return unsigned(x) >> unsigned(count)


def _count_ones(x: Tensor) -> Tensor:
    """Add up the bits of an unsigned integer in pairs, fours and bytes. A product then sums the bytes."""
    full = int(np.iinfo(x.dtype).max)
    x = x - ((x >> 1) & full // 3)
    x = (x & full // 5) + ((x >> 2) & full // 5)
    return (((x + (x >> 4)) & full // 17) * (full // 255)) >> 8 * (x.dtype.itemsize - 1)


@primitive("population_count")
def _(_equation: Any, x: Tensor) -> Tensor:
    return _count_ones(unsigned(x))


@primitive("clz")
def _(_equation: Any, x: Tensor) -> Tensor:
    x = unsigned(x)
    for power in range(2 + x.dtype.itemsize.bit_length()):  # set every bit below the highest
        x = x | x >> (1 << power)
    return _count_ones(~x)
