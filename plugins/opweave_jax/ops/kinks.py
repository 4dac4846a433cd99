"""Functions to which JAX gives another gradient than opweave at their kinks or poles."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.composite(any_rank=True)
def magnitude(x: Tensor) -> Tensor:
    """The distance of a real number from 0, where the gradient is 1."""
    return ow.abs(x)


@magnitude.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return ow.where(ow.routing(x >= 0), dy, -dy)


@magnitude.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7)
    yield Sample(x, expect=np.abs(x))


@ow.composite(any_rank=True)
def clamp(low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    """`minimum(maximum(x, low), high)`. Where `x` equals a bound, neither gets a gradient."""
    return ow.minimum(ow.maximum(x, low), high)


@clamp.gradient
def _(dy: Tensor, _y: Tensor, low: Tensor, x: Tensor, high: Tensor) -> Any:
    chosen = (low > x) & (low < high), (x > low) & (x < high), high < x
    return [ow.where(ow.routing(mask), dy, 0) for mask in chosen]


@clamp.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7)
    yield Sample(np.array(-0.5), x, np.array(0.5), expect=x.clip(-0.5, 0.5))


@ow.composite(any_rank=True)
def integer_power(x: Tensor, *, exponent: int) -> Tensor:
    """`x ** exponent` by repeated squaring."""
    if not exponent:
        return ow.ones_like(x)
    lowest, *others = reversed(f"{abs(exponent):b}")
    product = x if lowest == "1" else None
    for digit in others:
        x = x * x
        if digit == "1":
            product = x if product is None else product * x
    assert product is not None
    return product if exponent > 0 else 1 / product


@integer_power.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, exponent: int) -> Tensor | None:
    return dy * (exponent * integer_power(x, exponent - 1)) if exponent else None


@integer_power.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.uniform(0.5, 2, 7)
    for exponent in (5, -2):
        yield Sample(x, exponent=exponent, expect=x**exponent)
