"""The gamma distribution's two tails, and their inverses.

With the score s(t) = log(t) - digamma(a), a derivative of either tail in `a` is a sum of moments: integrals
of s(t)**k times the density. The derivatives of a moment are moments again, so one op serves every order.
"""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import LARGE, deviance, stirling_remainder
from opweave_special.gamma_slopes import log_quantile_slope
from opweave_special.gammas import digamma, gammasgn, trigamma
from opweave_special.precision import TOLERANCE, from_scipy, in_double, real, weight_first
from opweave_special.quadrature import panel_width, tail_integral
from opweave_special.samples import POSITIVE, PROBABILITY, sample, slope

_MAX_SUMMED = 5e4  # the sums take up to 9 sqrt(a) terms; beyond this `a` the quadrature is quicker
_MAX_TERMS = 4000
_lower_inverse, _upper_inverse = from_scipy("gammaincinv"), from_scipy("gammainccinv")


def _log_weight(a: Any, x: Any) -> Any:
    """The logarithm of `x` times the density."""
    if a < LARGE:
        return a * math.log(x) - x - math.lgamma(a)
    return 0.5 * math.log(a / (2.0 * math.pi)) - stirling_remainder(a) - deviance(a, x)


def _weight(a: Any, x: Any) -> Any:
    return math.exp(_log_weight(a, x))


def _profile(distance: Any, parameters: Any) -> Any:
    """At t = x exp(v), where v is `distance` towards `side`."""
    a, x, side, score, order = parameters
    v = side * distance
    log_t = math.log(x) + v
    t = math.exp(log_t)
    fall = x * math.expm1(v) if v < 1.0 else t - x
    return a * v - fall, (score + v) ** order, panel_width(a - x - fall, t, -log_t)


_integral = tail_integral(_profile)


def _series(a: Any, x: Any, tolerance: Any) -> Any:
    """The lower tail over the weight."""
    term, total = 1.0, 1.0
    for n in range(1, _MAX_TERMS):
        term *= x / (a + n)
        total += term
        if not term > tolerance * total:
            break
    return total / a


def _fraction(a: Any, x: Any, tolerance: Any) -> Any:
    """The same for the upper tail: Legendre's continued fraction, as a sum of differences of convergents."""
    base = x - a + 1.0
    ratio = term = total = 1.0 / base
    for n in range(1, _MAX_TERMS):
        part = n * (a - n) * ratio
        ratio = 1.0 / (base + 2 * n + part)
        term *= -part * ratio
        total += term
        if not abs(term) > tolerance * total:
            break
    return total


def _tail(a: Any, x: Any, weight: Any, *, side: float, tolerance: float) -> Any:
    """The probability above `x` if `side` is 1, and below it if `side` is -1."""
    if not (a >= 0.0 and x >= 0.0) or (a == x and (a == 0.0 or a == math.inf)):
        return math.nan
    if x == 0.0 or a == math.inf:
        return 0.5 + 0.5 * side
    if a < 1e-305 or x == math.inf:
        return 0.5 - 0.5 * side
    near = 1.0 if x > max(a, 1.5) else -1.0
    if a <= _MAX_SUMMED:
        found = weight * (_fraction(a, x, tolerance) if near > 0.0 else _series(a, x, tolerance))
        if near == side or found < 0.98:
            return min(found, 1.0) if near == side else 1.0 - found
        near = side  # the complement has too few digits left
    found = weight * _integral((a, x, near, 0.0, 0)) if weight > 0.0 else 0.0
    return found if near == side else 1.0 - found


@weight_first(_weight, _tail, side=-1.0)
def gammainc(a: Any, x: Any, *, tolerance: float = TOLERANCE) -> Any:
    """The regularised lower incomplete gamma function: the probability below `x` under the shape `a`."""
    return _tail(a, x, _weight(a, x), side=-1.0, tolerance=tolerance)


@weight_first(_weight, _tail, side=1.0)
def gammaincc(a: Any, x: Any, *, tolerance: float = TOLERANCE) -> Any:
    """`1 - gammainc(a, x)`, accurate for large `x`."""
    return _tail(a, x, _weight(a, x), side=1.0, tolerance=tolerance)


def _slopes(dy: Tensor, a: Tensor, x: Tensor) -> Any:
    density = gamma_density(a, x)
    return dy * ow.where((x == 0) | (x == math.inf), 0, -density * gamma_quantile_slope(a, x)), dy * density


gammainc.gradient(lambda dy, _y, a, x, **_: _slopes(dy, a, x))
gammaincc.gradient(lambda dy, _y, a, x, **_: _slopes(-dy, a, x))


@in_double
def gamma_density(a: Any, x: Any) -> Any:
    """`x ** (a - 1) * exp(-x) / gamma(a)`: the derivative of `gammainc` in `x`."""
    if x == 0.0 and a == a:
        return 1.0 if a == 1.0 else 0.0 if a > 1.0 or np.floor(a) == a else gammasgn(a) * math.inf
    if not a >= 0.0:
        return math.nan
    return 0.0 if max(a, x) == math.inf else math.exp(_log_weight(a, x) - math.log(x))


@gamma_density.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, x: Tensor) -> Any:
    in_x = ow.where(x == 0, gamma_density(a - 1, 0.0) - y, y * _log_slope(a, x))
    return dy * ow.where(y == 0, 0, y * _score(a, x)), dy * in_x


def _score(a: Tensor, x: Tensor) -> Tensor:
    return ow.log(x) - digamma(a)


def _log_slope(a: Tensor, x: Tensor) -> Tensor:
    return (a - 1) / x - 1


@in_double
def gamma_moment(a: Any, x: Any, side: Any, *, order: int = 1) -> Any:
    """The integral up to `x` of the score's power times the density, over the density at `x`.

    It starts at 0 where `side` is negative, and else at infinity.
    """
    if not (0.0 < a < math.inf and 0.0 < x < math.inf):
        return math.nan
    side = 1.0 if side > 0.0 else -1.0
    return -side * x * _integral((a, x, side, math.log(x) - digamma(a), order))


def _moment_slopes(y: Tensor, a: Tensor, x: Tensor, side: Tensor, order: int) -> Any:
    in_a = gamma_moment(a, x, side, order + 1) - y * _score(a, x)
    if order:
        in_a -= order * trigamma(a) * gamma_moment(a, x, side, order - 1)
    return in_a, _score(a, x) ** order - y * _log_slope(a, x)


@gamma_moment.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, x: Tensor, side: Tensor, *, order: int) -> Any:
    return *(dy * slope for slope in _moment_slopes(y, a, x, side, order)), None


@ow.composite
def gamma_quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    """How fast `x` moves with `a` while `gammainc(a, x)` stays fixed: the gradient of a gamma sample."""
    dtype = real(a.dtype, x.dtype)[0]
    a, x = ow.astype(a, np.float64), ow.astype(x, np.float64)
    slope = x * log_quantile_slope(a, x, ow.log(x), double=dtype == np.float64, drawn=False)
    limit = ow.where((x == 0) | (x == math.inf), x, ow.where(a == math.inf, math.nan, slope))
    return ow.astype(ow.where((a > 0) & (x >= 0), limit, math.nan), dtype)


@gamma_quantile_slope.shape
def _(a: Tensor, x: Tensor) -> ow.Spec:
    shape = None if a.shape is None or x.shape is None else ow.broadcast_shapes(a.shape, x.shape)
    return ow.Spec(shape, real(a.dtype, x.dtype)[0])


@gamma_quantile_slope.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, x: Tensor) -> Any:
    side = ow.sign(gammainc(a, x) - 0.5)  # over the smaller tail, the moments do not cancel
    return [dy * ow.where(x == 0, 0, -slope) for slope in _moment_slopes(-y, a, x, side, 1)]


@in_double
def gammaincinv(a: Any, y: Any) -> Any:
    """The `x` at which `gammainc(a, x)` is `y`."""
    return _lower_inverse(a, y, 0)


@gammaincinv.gradient
def _(dy: Tensor, x: Tensor, a: Tensor, _p: Tensor) -> Any:
    return dy * gamma_quantile_slope(a, x), dy / gamma_density(a, x)


@in_double
def gammainccinv(a: Any, y: Any) -> Any:
    """The `x` at which `gammaincc(a, x)` is `y`."""
    return _upper_inverse(a, y, 0)


@gammainccinv.gradient
def _(dy: Tensor, x: Tensor, a: Tensor, _q: Tensor) -> Any:
    return dy * gamma_quantile_slope(a, x), -dy / gamma_density(a, x)


def _plain_density(scipy: Any, a: Any, x: Any) -> Any:
    return x ** (a - 1) * np.exp(-x) / scipy.gamma(a)


def _plain_moment(scipy: Any, a: Any, x: Any, *_side: Any) -> Any:
    return slope(lambda a: scipy.gammainc(a, x), a) / _plain_density(scipy, a, x)


_NEAR = (0.8, 4.0)
sample(gammainc, POSITIVE, POSITIVE)
sample(gammaincc, POSITIVE, POSITIVE)
sample(gammaincinv, POSITIVE, PROBABILITY)
sample(gammainccinv, POSITIVE, PROBABILITY)
sample(gamma_density, POSITIVE, POSITIVE, like=_plain_density)
sample(gamma_moment, _NEAR, _NEAR, (-1.0, 1.0), like=_plain_moment)
sample(gamma_quantile_slope, _NEAR, _NEAR, like=lambda *args: -_plain_moment(*args))
