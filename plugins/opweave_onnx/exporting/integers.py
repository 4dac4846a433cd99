"""Integer arithmetic that keeps every digit, wraps around, and never traps on a divisor of 0 or -1."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.rules import native, select

_LIMB = 2**22  # of which 2**31 can be added in a float64


def _divisor(y: Tensor) -> Tensor:
    """Return the divisor `y` with 1 in the place of 0 and -1, on which a runtime may trap."""
    if y.op.kind == "constant" and not np.isin(y.attrs["value"], (0, -1)).any():
        return y
    return select(y == 0 if y.dtype.kind == "u" else (y == 0) | (y == -1), 1, y)


def truncated_divide(x: Tensor, y: Tensor) -> Tensor:
    divisor = _divisor(y)
    quotient = native("Div", x + y, x, divisor)
    return quotient if divisor is y else quotient * select(divisor == y, 1, y)


def floor_divide(x: Tensor, y: Tensor) -> Tensor:
    quotient = truncated_divide(x, y)
    if x.dtype.kind == "u":
        return quotient
    return quotient - ow.astype((quotient * y != x) & (y != 0) & ((x < 0) ^ (y < 0)), x.dtype)


def remainder(x: Tensor, y: Tensor) -> Tensor:
    return native("Mod", x + y, x, _divisor(y))


def power(x: Tensor, y: Tensor) -> Tensor:
    """Return x ** y by repeated squaring. A runtime's Pow goes through floats, and loses low digits."""
    known = y.op.kind == "constant"
    bits = int(y.attrs["value"].max(initial=0)).bit_length() if known else 8 * y.dtype.itemsize
    result = ow.ones((x + y).shape, x.dtype)
    for bit in range(bits):
        result, x = select((y & ow.constant(np.array(1, y.dtype) << bit)) == 0, result, result * x), x * x
    return result


def shifted(x: Tensor, count: Tensor, *, left: bool) -> Tensor:
    """Return `x << count` or `x >> count`, by 1, 2, 4 ... places. A runtime's BitShift lacks most dtypes."""
    width = 8 * x.dtype.itemsize
    known = count.attrs["value"] if count.op.kind == "constant" else np.array(width - 1)
    emptied = ow.zeros(x.shape, x.dtype) - ow.astype((x < 0) & (not left), x.dtype)
    for places in (1, 2, 4, 8, 16, 32):
        if places < width and (known & places).any():
            factor = ow.constant(2**places, x.dtype)
            x = select((count & places) == 0, x, x * factor if left else floor_divide(x, factor))
    return select((count >= 0) & (count < width), x, emptied)


def as_int64(x: Tensor) -> Tensor:
    """Cast integers to int64, which runtimes can sum and multiply, and which has the same low bits."""
    return ow.astype(x, np.int64) if ow.dtypes.is_integer(x.dtype) else x


def summed(x: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the sum `reduce(x)`. A runtime may add integers as floats, so they go in three parts."""
    if not ow.dtypes.is_integer(x.dtype):
        return reduce(x)
    source = x.inputs[0] if x.op.name == "astype" else x
    if source.dtype.itemsize <= 2:
        return ow.astype(reduce(as_int64(x)), x.dtype)
    low = as_int64(x) & (_LIMB - 1)
    rest = truncated_divide(as_int64(x) - low, ow.constant(_LIMB, np.int64))
    middle = rest & (_LIMB - 1)
    high = truncated_divide(rest - middle, ow.constant(_LIMB, np.int64))
    return ow.astype(reduce(low) + (reduce(middle) + reduce(high) * _LIMB) * _LIMB, x.dtype)


def product(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Multiply along axes of fixed size by halving them, since ReduceProd may go through floats."""
    count = math.prod(operator.index(x.shape[axis]) for axis in axes)
    others = [n for axis, n in enumerate(x.shape) if axis not in axes]
    rows = ow.reshape(ow.moveaxis(x, axes, tuple(range(len(axes)))), (count, *others))
    rows = ow.concatenate([rows, ow.ones((2 ** (count - 1).bit_length() - count, *others), x.dtype)])
    while half := rows.shape[0] // 2:
        rows = rows[:half] * rows[half:]
    return rows[0]


def sort_key(x: Tensor) -> Tensor:
    """Return keys in the same order as `x`, of a dtype that runtimes can sort and take the largest of."""
    if x.dtype == np.uint64:
        return ow.astype(x ^ 2**63, np.int64)
    return x if x.dtype.kind not in "biu" else ow.astype(x, np.promote_types(x.dtype, np.int32))


def from_key(key: Tensor, dtype: np.dtype) -> Tensor:
    return ow.astype(key, dtype) ^ 2**63 if dtype == np.uint64 else ow.astype(key, dtype)
