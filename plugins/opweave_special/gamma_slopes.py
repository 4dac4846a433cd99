"""How a quantile x of the gamma distribution moves with the shape a.

With P(a, x) held, d log x / da = -(∂P/∂a) / (x ∂P/∂x). Both derivatives underflow in the tails, where their
quotient does not. So it is one integral over the nearer tail, with + for the upper and - for the lower:

    ∫ (s ± (log x - ψ(a))) exp(±a s - x (exp(±s) - 1)) ds,  for s from 0 to infinity

Gauss-Legendre quadrature gives that, and for a small x the power series does. Each is a sum of fixed length,
so it runs in vectors, its cost does not grow with the shape, and it has derivatives of any order.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.gammas import digamma

_HUGE, _NEAR = 1e7, 2e-3  # with such a shape, and an x within that share of it, the integral would cancel


class _Rule(NamedTuple):
    terms: int
    series_below: float  # this x
    depth: float  # the integral ends where its exponent has fallen by as much


_SINGLE, _DOUBLE = _Rule(16, 2, 20), _Rule(32, 3, 38)  # with relative errors of 2e-8 and, up to a = 50, 1e-13


def log_quantile_slope(a: Tensor, x: Tensor, log_x: Tensor, *, double: bool, drawn: bool = True) -> Tensor:
    """d log x / da, from float64 tensors. Without `double`, it has only the digits of float32.

    A sampler knows `log_x` even where `x` has underflowed, as it does for small shapes. If `x` is `drawn`,
    it lies near a huge shape, and leaving out that test saves the sampler a fifth of its time.
    """
    excess = x / a - 1
    expansion = (1 + excess * (1 / 2 - excess * (1 / 6 - excess / 12)) + 1 / (6 * a)) / x  # Cornish-Fisher
    integral = _integral(a[..., None], x[..., None], log_x[..., None], _DOUBLE if double else _SINGLE)
    return ow.where(a > _HUGE if drawn else (a > _HUGE) & (abs(excess) < _NEAR), expansion, integral)


@functools.cache
def _quadrature(terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1]. NumPy's own weights lack a digit."""
    nodes = np.polynomial.legendre.leggauss(terms)[0]
    slopes = np.polynomial.Legendre.basis(terms).deriv()(nodes)
    return (nodes + 1) / 2, 1 / ((1 - nodes) * (1 + nodes) * slopes**2)


def _integral(a: Tensor, x: Tensor, log_x: Tensor, rule: _Rule) -> Tensor:
    small = x < rule.series_below
    side = ow.where(small | (x < a), np.float64(-1), np.float64(1))

    def fall(s: Any) -> Tensor:
        return x * ow.expm1(side * s) - side * a * s

    # The root of the fall's parabola, and a step of Newton's method.
    scale = 1 / (x / 2 + a / 2)  # so that no square overflows
    gap = abs(x - a) * scale
    end = 2 * rule.depth * scale / (gap + ow.sqrt(gap * gap + 2 * rule.depth * (x * scale) * scale))
    end = ow.stop_gradient(end - (fall(end) - rule.depth) / (side * (x * ow.exp(side * end) - a)))
    nodes, weights = _quadrature(rule.terms)
    n, s = np.arange(rule.terms, dtype=np.float64), end * nodes
    signs = np.array([(-1) ** k / math.factorial(k) for k in range(rule.terms)])
    # In the series 1 / (a + n) stands for s. Its first term cancels the pole of ψ(a), so both go without it.
    s, pole = ow.where(small, 1 / (a + n), s), ow.where(small, 1 / a, 0)
    score = side * (log_x - digamma(ow.where(small, a + 1, a)))
    factors = ow.where(small, 1, end) * ow.where(small, s * signs, weights)
    return ow.sum(factors * (score + (s - pole)) * ow.exp(ow.where(small, n * log_x + x, -fall(s))), -1)
