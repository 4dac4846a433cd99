"""Quotients of `expm1` that stay smooth where they are 0 / 0."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.precision import as_float, in_double, real
from opweave_special.samples import ANY, sample


@ow.elementwise(types=real)
def exprel(x: Any) -> Any:
    """`(exp(x) - 1) / x`, and 1 at 0."""
    return 1.0 if x == 0.0 else x if x == math.inf else math.expm1(x) / x


@in_double
def exprel_derivative(x: Any, *, order: int = 1) -> Any:
    """A derivative of `exprel`: the integral of `t ** order * exp(x * t)` from 0 to 1."""
    grown = math.exp(x)
    if not abs(x) < order + 1.0:  # by parts, which cancels nearer to 0
        value = exprel(x)
        for k in range(1, order + 1):
            value = (grown - k * value) / x
        return grown if grown == math.inf else value
    n = order + 1.0
    term = total = 1.0 / n
    while abs(term) > 1e-17 * total:
        n += 1.0
        term *= -x / n
        total += term
    return grown * total


@exprel.gradient
@exprel_derivative.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, order: int = 0) -> Tensor:
    return dy * exprel_derivative(x, order + 1)


def _box_cox(logarithm: Tensor, power: Any) -> Tensor:
    at_ends = ow.where(power == 0, logarithm, ow.expm1(power * logarithm) / power)
    return ow.where(ow.isfinite(power * logarithm), logarithm * exprel(power * logarithm), at_ends)


def boxcox(x: Any, lmbda: Any) -> Tensor:
    """`(x ** lmbda - 1) / lmbda`, and `log(x)` where `lmbda` is 0."""
    return _box_cox(ow.log(as_float(x)), as_float(lmbda))


def boxcox1p(x: Any, lmbda: Any) -> Tensor:
    """`boxcox(1 + x, lmbda)`, accurate for small `x`."""
    return _box_cox(ow.log1p(as_float(x)), as_float(lmbda))


sample(exprel, ANY)
sample(exprel_derivative, (0.5, 5.0), like=lambda scipy, x: (np.exp(x) - scipy.exprel(x)) / x)
