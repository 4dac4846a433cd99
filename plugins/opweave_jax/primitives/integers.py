"""Division and bit operations on integers, with XLA's results where C has none."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.known import known, known_number
from opweave_jax.table import primitive


def signed(x: Tensor) -> Tensor:
    return ow.astype(x, f"i{x.dtype.itemsize}")


def unsigned(x: Tensor) -> Tensor:
    return ow.astype(x, f"u{x.dtype.itemsize}")


def truncated_divide(x: Tensor, y: Tensor) -> Tensor:
    """Return `x / y` rounded towards 0. Division by 0 sets every bit."""
    divisor = known_number(y)
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        raised = x if x.dtype.kind == "u" else ow.where(x < 0, x + (divisor - 1), x)
        return raised >> divisor.bit_length() - 1
    if x.dtype.itemsize < 8 and (known(x) is None or known(y) is None):
        # In float64 the whole part is exact, and unlike integers, floats divide a vector at a time.
        ratio = ow.astype(x, np.float64) / ow.astype(y if divisor else ow.where(y == 0, 1, y), np.float64)
        may_wrap = divisor is None or divisor == -1
        quotient = ow.astype(ow.astype(ratio, np.int64) if may_wrap else ratio, x.dtype)
    elif x.dtype.kind == "u":
        quotient = x // y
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
