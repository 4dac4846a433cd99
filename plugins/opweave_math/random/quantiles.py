"""How a quantile x of the gamma distribution moves with the shape a.

With P(a, x) held, d log x / da = -(∂P/∂a) / (x ∂P/∂x). Both derivatives underflow in the tails, where their
quotient does not. So it is one integral over the nearer tail, with + for the upper and - for the lower:

    ∫ (s ± (log x - ψ(a))) exp(±a s - x (exp(±s) - 1)) ds,  for s from 0 to infinity

Gauss-Legendre quadrature gives that, and for a small x the power series does. Each is a sum of fixed length,
so it runs in vectors and has derivatives of any order. `ow.special.gamma_quantile_slope` would not do for a
sampler: it takes x itself, which underflows for small shapes, and its cost grows with the shape.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.comparisons import where
from opweave_math.exponentials import exp, expm1, sqrt
from opweave_math.reductions import sum
from opweave_math.signs import abs

_TINY, _HUGE = 1e-100, 1e7  # shapes whose draws are all 0, and whose draws are nearly normal


class _Rule(NamedTuple):
    terms: int
    series_below: float  # this x
    depth: float  # the integral ends where its exponent has fallen by as much


_SINGLE, _DOUBLE = _Rule(16, 2, 20), _Rule(32, 3, 36)  # with relative errors of 2e-8 and 1e-11


def log_quantile_slope(a: Tensor, log_x: Tensor, *, double: bool) -> Tensor:
    """d log x / da, from float64 tensors. Without `double`, it has only the digits of float32."""
    x = exp(log_x)
    excess = x / a - 1
    expansion = (1 + excess * (1 / 2 - excess * (1 / 6 - excess / 12)) + 1 / (6 * a)) / x  # Cornish-Fisher
    integral = _integral(a[..., None], log_x[..., None], _DOUBLE if double else _SINGLE)
    return where(a < _TINY, 0, where(a > _HUGE, expansion, integral))


def _integral(a: Tensor, log_x: Tensor, rule: _Rule) -> Tensor:
    x = exp(log_x)
    small = x < rule.series_below
    side = where(small | (x < a), np.float64(-1), np.float64(1))

    def fall(s: Any) -> Tensor:
        return x * expm1(side * s) - side * a * s

    # The root of the fall's parabola, and a step of Newton's method.
    end = 2 * rule.depth / (abs(x - a) + sqrt((x - a) ** 2 + 2 * rule.depth * x))
    end = ow.stop_gradient(end - (fall(end) - rule.depth) / (side * (x * exp(side * end) - a)))
    nodes, weights = np.polynomial.legendre.leggauss(rule.terms)
    n, s = np.arange(rule.terms, dtype=np.float64), end * ((nodes + 1) / 2)
    # In the series, 1 / (a + n) stands where s does in the quadrature.
    s, width = where(small, 1 / (a + n), s), where(small, 1, end)
    factors = where(
        small, s * np.array([(-1) ** k / math.factorial(k) for k in range(rule.terms)]), weights / 2
    )
    exponents = where(small, n * log_x + x, -fall(s))
    return sum(width * factors * (side * (log_x - ow.special.digamma(a)) + s) * exp(exponents), -1)
