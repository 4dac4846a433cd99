"""Quotients of gamma functions: the beta function, rising factorials and binomial coefficients."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import LARGE, stirling_remainder
from opweave_special.gammas import digamma, digamma_difference, gamma, gammasgn, rgamma, rgamma_slope
from opweave_special.precision import as_float, from_scipy, in_double, real, refuse_exact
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


def _excess(z: Any, m: Any) -> Any:
    """log(poch(z, m)) - m (log(z) - 1), where `z` and `z + m` are large."""
    return (z + m - 0.5) * math.log1p(m / z) + (stirling_remainder(z + m) - stirling_remainder(z))


def _log_rising(z: Any, m: Any) -> Any:
    """log(abs(poch(z, m)))"""
    if min(z, z + m) >= LARGE:
        return m * (math.log(z) - 1.0) + _excess(z, m)
    return math.lgamma(z + m) - math.lgamma(z)


@ow.elementwise(types=real)
def betaln(a: Any, b: Any) -> Any:
    """`log(abs(beta(a, b)))`, accurate for large arguments."""
    p, q, _ = _off_poles(a, b)
    if (p <= 0.0 and np.floor(p) == p) or (q <= 0.0 and np.floor(q) == q):
        return math.inf
    if q == math.inf:
        return math.nan if p == q else -math.copysign(q, p)
    if p < LARGE:
        return math.lgamma(p) - _log_rising(q, p)
    rest = stirling_remainder(p) - 0.5 * math.log(p / (2.0 * math.pi))
    return rest - _excess(q, p) - p * math.log(q / p)


@betaln.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return -dy * digamma_difference(a, b), -dy * digamma_difference(b, a)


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
    is_zero, by_sum = (y == 0) & (a + b <= 0), gamma(a) * gamma(b) * rgamma_slope(a + b)  # a pole of the sum
    return [
        dy * ow.where(is_zero, y * digamma(own) + by_sum, -y * digamma_difference(own, other))
        for own, other in ((a, b), (b, a))
    ]


@in_double
def poch(z: Any, m: Any) -> Any:
    """The rising factorial `gamma(z + m) / gamma(z)`."""
    if min(z, z + m) > 0.0 and z < math.inf and np.floor(m) != m:
        return math.exp(_log_rising(z, m))
    return _poch(z, m, 0)  # it multiplies where it can, and knows the poles


@poch.gradient
def _(dy: Tensor, y: Tensor, z: Tensor, m: Tensor) -> Any:
    in_m = y * digamma(z + m)
    at_zero = in_m + gamma(z + m) * rgamma_slope(z)
    return dy * ow.where((y == 0) & (z <= 0), at_zero, y * digamma_difference(z, m)), dy * in_m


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
    in_n = ow.where(y == 0, y * digamma(top) + by_right, y * digamma_difference(right, k))
    in_k = ow.where(y == 0, by_left - by_right, y * digamma_difference(left, right - left))
    return dy * in_n, dy * in_k


def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Tensor:  # noqa: N803 (SciPy's name)
    """The number of ways to choose `k` of `N` things, as a float. It is 0 where there is none."""
    refuse_exact("comb", exact)
    n, k = as_float(N), as_float(k)
    if repetition:
        return ow.where((k == 0) & (n >= 0), 1, comb(n + k - 1, k))
    return ow.where((k <= n) & (k >= 0), binom(n, k), 0)


sample(betaln, (0.4, 25.0), (0.4, 25.0))
sample(beta, (0.4, 4.0), POSITIVE)
sample(poch, POSITIVE, (-0.2, 3.0))
sample(binom, (4.0, 12.0), (0.2, 4.0))
