"""A host op, which calls SciPy."""

from collections.abc import Iterator

import numpy as np
import scipy.special

import opweave as ow


@ow.op
def bessel_j(x: ow.Tensor, *, order: int = 0) -> ow.Spec:
    """The Bessel function of the first kind."""
    return ow.Spec(x.shape, ow.floating(x.dtype)[0])


@bessel_j.host
def _(x: np.ndarray, *, order: int) -> np.ndarray:
    return scipy.special.jv(order, x)


@bessel_j.gradient
def _(dy: ow.Tensor, y: ow.Tensor, x: ow.Tensor, *, order: int) -> ow.Tensor:
    return dy * (bessel_j(x, order - 1) - bessel_j(x, order + 1)) / 2


@bessel_j.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    yield ow.Sample(rng.normal(0, 3, (3, 5)), order=2)
    yield ow.Sample(np.array([0, 2.404825557695773]), expect=[1, 0])
