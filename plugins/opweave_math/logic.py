"""Operations on truth values, and on the bits of integers."""

from typing import Any

import numpy as np

import opweave as ow
from opweave_math.samples import TRUTH, WHOLE, sample_like


def _bools(*dtypes: np.dtype) -> list[type]:
    return [bool] * (len(dtypes) + 1)


@ow.elementwise(types=_bools)
def logical_and(x: Any, y: Any) -> Any:
    """Whether both are nonzero."""
    return x & y


@ow.elementwise(types=_bools)
def logical_or(x: Any, y: Any) -> Any:
    """Whether either is nonzero."""
    return x | y


@ow.elementwise(types=_bools)
def logical_xor(x: Any, y: Any) -> Any:
    """Whether exactly one is nonzero."""
    return x ^ y


@ow.elementwise(types=_bools)
def logical_not(x: Any) -> Any:
    """Whether `x` is zero."""
    return not x


@ow.elementwise(types=np.bitwise_and)
def bitwise_and(x: Any, y: Any) -> Any:
    """`x & y`."""
    return x & y


@ow.elementwise(types=np.bitwise_or)
def bitwise_or(x: Any, y: Any) -> Any:
    """`x | y`."""
    return x | y


@ow.elementwise(types=np.bitwise_xor)
def bitwise_xor(x: Any, y: Any) -> Any:
    """`x ^ y`."""
    return x ^ y


@ow.elementwise(types=np.invert)
def bitwise_invert(x: Any) -> Any:
    """`~x`."""
    return ~x


# Numba shifts in 64 bits, and by more than 63 not at all. Two steps move every bit out, and keep the type.
@ow.elementwise(types=np.left_shift)
def bitwise_left_shift(x: Any, y: Any) -> Any:
    """`x << y`. A count that is negative or beyond the width moves every bit out."""
    return x << y if (y >= 0) & (y < 64) else x << 63 << 1


@ow.elementwise(types=np.right_shift)
def bitwise_right_shift(x: Any, y: Any) -> Any:
    """`x >> y`, which keeps the sign. A count that is negative or beyond the width moves every bit out."""
    return x >> y if (y >= 0) & (y < 64) else x >> 63 >> 1


sample_like(logical_and, np.logical_and, TRUTH, TRUTH)
sample_like(logical_or, np.logical_or, TRUTH, TRUTH)
sample_like(logical_xor, np.logical_xor, TRUTH, TRUTH)
sample_like(logical_not, np.logical_not, TRUTH)
sample_like(bitwise_and, np.bitwise_and, WHOLE, WHOLE)
sample_like(bitwise_or, np.bitwise_or, WHOLE, WHOLE)
sample_like(bitwise_xor, np.bitwise_xor, WHOLE, WHOLE)
sample_like(bitwise_invert, np.invert, WHOLE)
sample_like(bitwise_left_shift, np.left_shift, WHOLE, (0, 70))
sample_like(bitwise_right_shift, np.right_shift, WHOLE, (0, 4))
