"""The two ops that optimizers need beyond plain arithmetic."""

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
    return above(x, ow.constant(np.finfo(x.dtype).tiny, x.dtype))
