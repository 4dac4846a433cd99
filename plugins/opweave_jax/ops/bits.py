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


@ow.reduction(start=0, types=ow.promoted)
def reduce_xor(a: Any, b: Any) -> Any:
    """The exclusive or of integers, bit by bit."""
    return a ^ b


@ow.reduction(start=0, types=ow.promoted)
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
