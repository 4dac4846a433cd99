"""The ops that optimizers need beyond plain arithmetic."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor, primitives


@ow.elementwise
def scaled(x: Any, factor: Any) -> Any:
    """x * factor, where a zero stays zero even if the factor is not finite. So a sparse x stays sparse."""
    return 0 if x == 0 else x * factor


@scaled.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, factor: Tensor) -> Any:
    return dy * factor, dy * x


@scaled.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    x, factor = rng.normal(size=(3, 7)), rng.normal(size=())
    yield ow.Sample(x, factor, expect=x * factor)


@ow.rewrite(scaled)
def scale_the_values(y: Tensor, x: Tensor, factor: Tensor) -> Tensor | None:
    """scaled(scatter(0, v), c) -> scatter(0, scaled(v, c))"""
    terms = ow.disjoint_terms(x) if factor.shape == () else []
    result = primitives.filled(y.shape, 0, y.dtype)
    for term in terms:
        result = primitives.onto(result, term, scaled(term.inputs[1], factor))
    return result if terms else None


@ow.elementwise
def above(x: Any, least: Any) -> Any:
    """x, or zero where its magnitude is below `least`."""
    return 0 if abs(x) < least else x


@above.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, least: Tensor) -> Any:
    return ow.where(abs(x) < least, 0, dy), None


@above.samples
def _(_rng: np.random.Generator) -> Iterator[ow.Sample]:
    yield ow.Sample(np.array([-2, -0.1, 0.2, 3]), np.array(0.5), expect=np.array([-2.0, 0, 0, 3]))


def flushed(x: Tensor) -> Tensor:
    """`x` without subnormal numbers. An average that decays for ever would stay on one, and they are slow."""
    return _by_parts(above, x, np.finfo(x.dtype).tiny)


@ow.composite(any_rank=True)
def root(squares: Tensor) -> Tensor:
    """The square root of a sum of squares, whose derivatives at 0 are 0 rather than 0 * inf."""
    return ow.sqrt(squares)


@root.gradient
def _(dy: Tensor, y: Tensor, _squares: Tensor) -> Tensor:
    return ow.where(y == 0, 0, 0.5 * dy / y)


@root.samples
def _(_rng: np.random.Generator) -> Iterator[ow.Sample]:
    yield ow.Sample(np.array([0.25, 4, 9]), expect=np.array([0.5, 2, 3]))


@ow.elementwise
def saturated(x: Any, most: Any) -> Any:
    """x, held to the magnitude `most`. An infinity becomes NaN, so that it cannot pass for a number."""
    return (most if x > most else -most if x < -most else x) + (x - x)


@saturated.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, most: Tensor) -> Any:
    return ow.where(abs(x) > most, 0, dy), ow.where(abs(x) > most, dy * ow.sign(x), 0)


@saturated.samples
def _(_rng: np.random.Generator) -> Iterator[ow.Sample]:
    yield ow.Sample(np.array([-2, -0.1, 0.2, 3]), np.array(0.5), expect=np.array([-0.5, -0.1, 0.2, 0.5]))


def squarable(x: Tensor) -> Tensor:
    """`x`, but small enough to square. An average of squares that became infinite would stay so for ever."""
    return _by_parts(saturated, x, np.sqrt(np.finfo(x.dtype).max) / 2)


def squared_magnitude(x: Tensor) -> Tensor:
    if not ow.dtypes.is_complex(x.dtype):
        return x * x
    return squared_magnitude(ow.real(x)) + squared_magnitude(ow.imag(x))


def _by_parts(op: ow.Op, x: Tensor, bound: Any) -> Tensor:
    """`op(x, bound)`, for the real and the imaginary part of `x` apart."""
    if not ow.dtypes.is_complex(x.dtype):
        return op(x, ow.constant(bound, x.dtype))
    return _by_parts(op, ow.real(x), bound) + 1j * _by_parts(op, ow.imag(x), bound)
