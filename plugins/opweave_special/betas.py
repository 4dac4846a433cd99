"""Quotients of gamma functions: the beta function, rising factorials and binomial coefficients."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import LARGE, stirling_remainder
from opweave_special.gammas import digamma, gamma, gammasgn, polygamma_difference, rgamma, rgamma_slope
from opweave_special.precision import as_float, from_scipy, in_double, real
from opweave_special.samples import POSITIVE, sample

_poch, _binom = from_scipy("poch"), from_scipy("binom")


def _off_poles(a: Any, b: Any) -> Any:
    """The arguments in order, and a sign. Where two poles cancel, beta(a, b) is ±beta(1 - a - b, b)."""
    small, large = min(a, b), max(a, b)
    whole = np.floor(small) == small and np.floor(large) == large
    if whole and large > 0.0 and -math.inf < small + large <= 0.0:
        other = 1.0 - small - large
        return min(other, large), max(other, large), 1.0 if 2.0 * np.floor(0.5 * large) == large else -1.0
    return small, large, 1.0


@ow.elementwise(types=real)
def betaln(a: Any, b: Any) -> Any:
    """`log(abs(beta(a, b)))`, accurate for large arguments."""
    p, q, _ = _off_poles(a, b)
    if (p <= 0.0 and np.floor(p) == p) or (q <= 0.0 and np.floor(q) == q):
        return math.inf
    if q == math.inf:
        return math.nan if p == q else -math.copysign(q, p)
    first = math.lgamma(p)
    if not min(q, p + q) >= LARGE:
        return first + (math.lgamma(q) - math.lgamma(p + q))
    grown = math.log1p(p / q)
    rest = stirling_remainder(q) - stirling_remainder(p + q) - (p + q - 0.5) * grown
    logged = math.log(q if p < LARGE else q / p)
    if p < LARGE:
        return first + rest - p * (logged - 1.0)
    return stirling_remainder(p) - 0.5 * math.log(p / (2.0 * math.pi)) + rest - p * logged


@betaln.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return -dy * polygamma_difference(a, b), -dy * polygamma_difference(b, a)


@in_double
def beta(a: Any, b: Any) -> Any:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    p, q, sign = _off_poles(a, b)
    size = math.exp(betaln(p, q))
    if p < 0.0 and np.floor(p) != p and size > 0.0 and (q > 0.0 or np.floor(q) != q):
        sign *= gammasgn(p) * gammasgn(q) * gammasgn(p + q)
    return sign * size


@beta.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    return -dy * y * polygamma_difference(a, b), -dy * y * polygamma_difference(b, a)


@in_double
def poch(z: Any, m: Any) -> Any:
    """The rising factorial `gamma(z + m) / gamma(z)`."""
    return _poch(z, m, 0)


@poch.gradient
def _(dy: Tensor, y: Tensor, z: Tensor, m: Tensor) -> Any:
    in_m = y * digamma(z + m)
    at_zero = in_m + gamma(z + m) * rgamma_slope(z)
    return dy * ow.where((y == 0) & (z <= 0), at_zero, y * polygamma_difference(z, m)), dy * in_m


@in_double
def binom(x: Any, y: Any) -> Any:
    """The binomial coefficient `gamma(x + 1) / (gamma(y + 1) * gamma(x - y + 1))`, for real numbers."""
    return _binom(x, y, 0)


@binom.gradient
def _(dy: Tensor, y: Tensor, n: Tensor, k: Tensor) -> Any:
    # A zero comes from a pole below the line, where the logarithm has no derivative.
    top, left, right = n + 1, k + 1, n - k + 1
    by_left = gamma(top) * rgamma(right) * rgamma_slope(left)
    by_right = gamma(top) * rgamma(left) * rgamma_slope(right)
    in_n = ow.where(y == 0, y * digamma(top) + by_right, y * polygamma_difference(right, k))
    in_k = ow.where(y == 0, by_left - by_right, y * polygamma_difference(left, right - left))
    return dy * in_n, dy * in_k


def comb(N: Any, k: Any, *, repetition: bool = False) -> Tensor:  # noqa: N803 (SciPy's name)
    """The number of ways to choose `k` of `N` things, as a float. It is 0 where there is none."""
    n, k = as_float(N), as_float(k)
    if repetition:
        return ow.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))
    return ow.where((k > n) | (n < 0) | (k < 0), 0, binom(n, k))


sample(betaln, (0.4, 25.0), (0.4, 25.0))
sample(beta, (0.4, 4.0), POSITIVE)
sample(poch, POSITIVE, (-0.2, 3.0))
sample(binom, (4.0, 12.0), (0.2, 4.0))
