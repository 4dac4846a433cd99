"""Orders and reductions of bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


def total_order(x: Tensor) -> Tensor:
    """Return integers in IEEE's total order of the floats `x`: -NaN, -inf, -0, 0, inf, NaN."""
    bits = ow.bitcast(x, f"i{x.dtype.itemsize}")
    return ow.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _bits(dtype: np.dtype) -> list[np.dtype]:
    if ow.dtypes.is_inexact(dtype):
        raise TypeError(f"takes integers or booleans, not {dtype}")
    return [dtype, dtype]


@ow.reduction(start=0, types=_bits)
def reduce_xor(a: Any, b: Any) -> Any:
    """The exclusive or of integers, bit by bit."""
    return a ^ b


@ow.reduction(start=0, types=_bits)
def reduce_or(a: Any, b: Any) -> Any:
    """The or of integers, bit by bit."""
    return a | b


@reduce_xor.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.integers(-99, 99, (3, 5))
    yield Sample(x, axis=1, expect=np.bitwise_xor.reduce(x, 1))


@reduce_or.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.integers(99, size=(3, 5))
    yield Sample(x, axis=0, expect=np.bitwise_or.reduce(x, 0))


@ow.composite
def reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """`x` rounded to a float with fewer bits, which has no subnormals. The gradient is rounded too."""
    format, bits = np.finfo(x.dtype), ow.bitcast(x, f"i{x.dtype.itemsize}")
    if (dropped := format.nmant - mantissa_bits) > 0:  # halves go to the even neighbour
        bits = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) & -(1 << dropped)
    y = ow.bitcast(bits, x.dtype)
    if exponent_bits < format.nexp:
        exponent = ((bits >> format.nmant) & (1 << format.nexp) - 1) - (format.maxexp - 1)
        highest = (1 << exponent_bits - 1) - 1
        beyond = ow.copysign(ow.where(exponent > highest, np.array(np.inf, x.dtype), 0), x)
        y = ow.where((exponent > highest) | (exponent <= -highest), beyond, y)
    return ow.where(x != x, x, y)


@reduce_precision.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, **attrs: Any) -> Tensor:
    return reduce_precision(dy, **attrs)


@reduce_precision.tangent
def _(tangents: tuple[Tensor], _y: Tensor, _x: Tensor, **attrs: Any) -> Tensor:
    return reduce_precision(tangents[0], **attrs)


@reduce_precision.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    x = np.array([1 + 2.0**-46, 1 + 3 * 2.0**-46, 1e5, 1e-5])
    yield Sample(x, exponent_bits=5, mantissa_bits=45, expect=np.array([1, 1 + 2.0**-44, np.inf, 0]))


reduce_precision.check_only(order=0)
