"""The beta distribution's lower tail and its inverse. Derivatives are moments, as in `incomplete_gamma`.

There are two scores here: log(t) and log(1 - t), each less its mean.
"""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import LARGE, deviance, stirling_remainder
from opweave_special.betas import betaln
from opweave_special.gammas import digamma_difference, polygamma_difference, trigamma
from opweave_special.precision import TOLERANCE, from_scipy, in_double, weight_first
from opweave_special.quadrature import panel_width, tail_integral
from opweave_special.samples import POSITIVE, PROBABILITY, sample

_MAX_SUMMED = 1000.0  # the continued fraction loses digits in proportion to a + b
_MAX_TERMS = 1000
_inverse = from_scipy("__pyx_fuse_0betaincinv")


def _log_weight(a: Any, b: Any, x: Any) -> Any:
    """The logarithm of x (1 - x) times the density."""
    if min(a, b) < LARGE:
        return a * math.log(x) + b * math.log1p(-x) - betaln(a, b)
    n = a + b
    remainder = stirling_remainder(n) - stirling_remainder(a) - stirling_remainder(b)
    spread = 0.5 * math.log(a / n * b / (2.0 * math.pi))
    return spread + remainder - deviance(a, n * x) - deviance(b, n * (1.0 - x))


def _profile(v: Any, parameters: Any) -> Any:
    """At the t whose logit is `v` below that of x. `y` is 1 - x."""
    a, b, x, y, first, second, j, k = parameters
    shrunk = x * math.expm1(-v)
    rise = -math.log1p(shrunk) if shrunk > -0.5 else -math.log(y + x * math.exp(-v))  # of log(1 - t)
    fall = math.log1p(y * math.expm1(v)) if v < 700.0 else v - rise  # of log(t)
    t, rest, n = x * math.exp(-fall), y * math.exp(rise), a + b
    clearance = fall - rise - math.log(x * y) - math.log(max(n, 1.0))
    width = panel_width(a * rest - b * t, n * t * rest, clearance)
    return b * rise - a * fall, (first - fall) ** j * (second + rise) ** k, width


_integral = tail_integral(_profile)


def _moment(a: Any, b: Any, x: Any, upper: Any, first: Any, second: Any, j: Any, k: Any) -> Any:
    """An integral over one tail, over the weight. `first` and `second` are the scores at `x`."""
    y = 1.0 - x
    return _integral((b, a, y, x, second, first, k, j) if upper else (a, b, x, y, first, second, j, k))


def _fraction(a: Any, b: Any, x: Any, tolerance: Any) -> Any:
    """The lower tail over the weight: the odd convergents of its continued fraction, by their differences."""
    odd = -(a + b) * x / (a + 1.0)
    ratio = term = total = 1.0 / (1.0 + odd)
    for m in range(1, _MAX_TERMS):
        middle = a + 2 * m
        even = m * (b - m) * x / ((middle - 1.0) * middle)
        part = -odd * even * ratio
        odd = -(a + m) * (a + b + m) * x / (middle * (middle + 1.0))
        ratio = 1.0 / (1.0 + even + odd + part)
        term *= -part * ratio
        total += term
        if not abs(term) > tolerance * total:
            break
    return total / a


def _weight(a: Any, b: Any, x: Any) -> Any:
    return math.exp(_log_weight(a, b, x))


def _lower_tail(a: Any, b: Any, x: Any, weight: Any, *, tolerance: float) -> Any:
    if not (a >= 0.0 and b >= 0.0 and 0.0 <= x <= 1.0) or (a == b and (a == 0.0 or a == math.inf)):
        return math.nan
    if x == 0.0 or x == 1.0:
        return x
    if min(a, b) == 0.0 or max(a, b) == math.inf:
        return 1.0 if a < b else 0.0
    upper = x > (a + 1.0) / (a + b + 2.0)
    if weight == 0.0:
        return 1.0 if upper else 0.0
    if a + b <= _MAX_SUMMED:
        p, q, t = (b, a, 1.0 - x) if upper else (a, b, x)
        found = weight * _fraction(p, q, t, tolerance)
    else:
        found = weight * _moment(a, b, x, upper, 0.0, 0.0, 0, 0)
    if upper and found > 0.98:  # the complement has too few digits left
        return weight * _moment(a, b, x, False, 0.0, 0.0, 0, 0)
    return 1.0 - found if upper else min(found, 1.0)


@weight_first(_weight, _lower_tail)
def betainc(a: Any, b: Any, x: Any, *, tolerance: float = TOLERANCE) -> Any:
    """The regularised incomplete beta function: the probability below `x` under the shapes `a` and `b`."""
    return _lower_tail(a, b, x, _weight(a, b, x), tolerance=tolerance)


@betainc.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, x: Tensor, **_attrs: Any) -> Any:
    density = beta_density(a, b, x)
    return *(dy * _inside(x, density * moment) for moment in _first_moments(a, b, x, y)), dy * density


def _first_moments(a: Tensor, b: Tensor, x: Tensor, below: Tensor) -> list[Tensor]:
    side = ow.sign(below - 0.5)  # over the smaller tail, the moments do not cancel
    return [beta_moment(a, b, x, side, *orders) for orders in ((1, 0), (0, 1))]


def _inside(x: Tensor, value: Tensor) -> Tensor:
    return ow.where((x == 0) | (x == 1), 0, value)


def _scores(a: Tensor, b: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    return ow.log(x) + digamma_difference(a, b), ow.log1p(-x) + digamma_difference(b, a)


def _log_slope(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return (a - 1) / x - (b - 1) / (1 - x)


@in_double
def beta_density(a: Any, b: Any, x: Any) -> Any:
    """`x ** (a - 1) * (1 - x) ** (b - 1) / beta(a, b)`: the derivative of `betainc` in `x`."""
    if not (a >= 0.0 and b >= 0.0):
        return math.nan
    if x == 0.0 or x == 1.0:
        near, far = (a, b) if x == 0.0 else (b, a)
        return far if near == 1.0 else math.inf if 0.0 < near < 1.0 else 0.0
    return math.exp(_log_weight(a, b, x) - math.log(x * (1.0 - x)))


@beta_density.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Any:
    near, far = ow.where(x == 0, a, b), ow.where(x == 0, b, a)
    inwards = ow.where(near > 1, (a + b - 1) * beta_density(near - 1, far, 0.0), (1 - far) * y)
    at_ends = (1 - 2 * x) * ow.where(near < 1, -y, inwards)
    in_x = ow.where((x == 0) | (x == 1), at_ends, y * _log_slope(a, b, x))
    return *(dy * ow.where(y == 0, 0, y * score) for score in _scores(a, b, x)), dy * in_x


@in_double
def beta_moment(a: Any, b: Any, x: Any, side: Any, *, j: int = 1, k: int = 0) -> Any:
    """The integral up to `x` of the scores' powers `j` and `k` times the density, over the density at `x`.

    It starts at 0 where `side` is negative, and else at 1.
    """
    if not (min(a, b) > 0.0 and max(a, b) < math.inf and 0.0 < x < 1.0):
        return math.nan
    first, second = math.log(x) + digamma_difference(a, b), math.log1p(-x) + digamma_difference(b, a)
    found = x * (1.0 - x) * _moment(a, b, x, side > 0.0, first, second, j, k)
    return -found if side > 0.0 else found


@beta_moment.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor, x: Tensor, side: Tensor, *, j: int, k: int) -> Any:
    (first, second), cross = _scores(a, b, x), trigamma(a + b)
    in_a = beta_moment(a, b, x, side, j + 1, k) - y * first
    in_b = beta_moment(a, b, x, side, j, k + 1) - y * second
    if j:
        lower = j * beta_moment(a, b, x, side, j - 1, k)
        in_a, in_b = in_a + lower * polygamma_difference(a, b, 1), in_b + lower * cross
    if k:
        lower = k * beta_moment(a, b, x, side, j, k - 1)
        in_a, in_b = in_a + lower * cross, in_b + lower * polygamma_difference(b, a, 1)
    return dy * in_a, dy * in_b, dy * (first**j * second**k - y * _log_slope(a, b, x)), None


@in_double
def betaincinv(a: Any, b: Any, y: Any) -> Any:
    """The `x` at which `betainc(a, b, x)` is `y`."""
    return _inverse(a, b, y, 0)


@betaincinv.gradient
def _(dy: Tensor, x: Tensor, a: Tensor, b: Tensor, p: Tensor) -> Any:
    return *(-dy * _inside(x, moment) for moment in _first_moments(a, b, x, p)), dy / beta_density(a, b, x)


def _plain_density(scipy: Any, a: Any, b: Any, x: Any) -> Any:
    return np.exp(scipy.xlogy(a - 1, x) + scipy.xlog1py(b - 1, -x) - scipy.betaln(a, b))


sample(betainc, POSITIVE, POSITIVE, PROBABILITY)
sample(betaincinv, POSITIVE, POSITIVE, PROBABILITY)
sample(beta_density, POSITIVE, POSITIVE, PROBABILITY, like=_plain_density)
# For b = 1 the tail is x**a.
sample(beta_moment, POSITIVE, (1, 1), (0.2, 0.8), (-1, 1), like=lambda _, a, _b, x, _side: x * np.log(x) / a)
