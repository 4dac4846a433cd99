"""The gamma function, its logarithm, and the derivatives of that."""

import math
import operator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.asymptotics import EULER_MACLAURIN
from opweave_special.coefficients import COTANGENT, DIGAMMA, DIGAMMA_TAIL, TRIGAMMA_TAIL
from opweave_special.hurwitz import hurwitz
from opweave_special.precision import as_float, in_double, real, refuse_exact
from opweave_special.samples import POSITIVE, sample

_ROOT_HIGH, _ROOT_LOW = 1.46163213253021240234375, 1.2438149938918909542e-08  # of digamma; a float32 first
_BETWEEN_POLES = (-2.85, -2.15)


@ow.elementwise(types=real)
def gamma(x: Any) -> Any:
    """The gamma function, which is `(x - 1)!` at whole numbers. NaN at the negative ones."""
    return math.gamma(x)


@gamma.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * (y * digamma(x))


@ow.elementwise(types=real)
def gammaln(x: Any) -> Any:
    """`log(abs(gamma(x)))`, without overflow."""
    return x if x == -math.inf else math.lgamma(x)


@gammaln.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * digamma(x)


def loggamma(z: Any) -> Tensor:
    """`gammaln`, but NaN for negative numbers, where SciPy's function is complex."""
    z = as_float(z)
    return ow.where(z < 0, math.nan, gammaln(z))


@ow.elementwise(types=real)
def gammasgn(x: Any) -> Any:
    """The sign of `gamma(x)`."""
    below = np.floor(x)
    if x < 0.0:
        return math.nan if below == x else 1.0 if 2.0 * np.floor(0.5 * below) == below else -1.0
    return math.copysign(1.0, x) if x == x else x


gammasgn.no_gradient()


@ow.elementwise(types=real)
def rgamma(x: Any) -> Any:
    """`1 / gamma(x)`, which is 0 at the poles and smooth through them."""
    if abs(x) < 1e-20:
        return x
    a, product = x, 1.0
    if 35.0 < x < 43.0 or x > 171.0:  # gamma overflows, in one dtype or the other, before this underflows
        for _ in range(8):
            a -= 1.0
            product *= a
    return 0.0 if x < 0.0 and np.floor(x) == x else 1.0 / math.gamma(a) / product


@rgamma.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * rgamma_slope(x)


def rgamma_slope(x: Tensor) -> Tensor:
    """On the left, `rgamma` is gamma(1 - x) sin(pi x) / pi, whose factors have no poles."""
    y, whole = rgamma(x), ow.rint(x)
    cosine = ow.cos(math.pi * (x - whole)) * (1 - 2 * (whole % 2))
    return ow.where(x < 0.5, gamma(1 - x) * cosine - y * digamma(1 - x), -y * digamma(x))


def _cotangent(x: Any) -> Any:
    """pi cot(pi x)"""
    r = x - np.rint(x)
    return (1.0 - 2.0 * r) * (1.0 + 2.0 * r) * COTANGENT(r * r) / r


@ow.elementwise(types=real)
def digamma(x: Any) -> Any:
    """The derivative of `gammaln`."""
    a = 1.0 - x if x < 0.0 else x
    t = 1.0 / a
    shift = -1.0 if a < 1.0 else np.floor(a) - 1.0
    b = a - shift  # between 1 and 2
    steps = -t if a < 1.0 else 0.0 if a < 2.0 else 1.0 / b if a < 3.0 else (b + b + 1.0) / ow.fma(b, b, b)
    near = ow.fma((a - (_ROOT_HIGH + shift) - _ROOT_LOW) / b, DIGAMMA(b - 1.5), steps)
    value = near if a < 4.0 else math.log(a) - t * ow.fma(t, DIGAMMA_TAIL(t * t), 0.5)
    if x < 0.0:
        return math.nan if np.floor(x) == x else value - _cotangent(x)
    return value


@digamma.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * trigamma(x)


@ow.elementwise(types=real)
def trigamma(x: Any) -> Any:
    """The derivative of `digamma`."""
    a = 1.0 - x if x < 0.0 else x
    t = 1.0 / (a + 4.0)
    value = ow.fma(t * t, ow.fma(t, TRIGAMMA_TAIL(t * t), 0.5), t)
    for k in range(3, -1, -1):
        t = 1.0 / (a + k)
        value = ow.fma(t, t, value)
    if x < 0.0:
        slope = _cotangent(x)
        return math.inf if np.floor(x) == x else ow.fma(slope, slope, math.pi * math.pi) - value
    return value


@trigamma.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * polygamma(2, x)


@in_double
def any_polygamma(n: Any, x: Any) -> Any:
    """`polygamma`, for orders that are a tensor."""
    if n == 0.0:
        return digamma(x)
    if n < 0.0 or np.floor(n) != n:
        return math.nan
    return (1.0 if n % 2.0 else -1.0) * math.gamma(n + 1.0) * hurwitz(n + 1.0, x)


@any_polygamma.gradient
def _(dy: Tensor, _y: Tensor, n: Tensor, x: Tensor) -> Any:
    return None, dy * any_polygamma(n + 1, x)


def polygamma(n: Any, x: Any) -> Tensor:
    """The `n`th derivative of `digamma`. It is NaN unless `n` is a whole number from 0 up."""
    if isinstance(n, int | np.integer):
        return (digamma, trigamma)[n](x) if n in (0, 1) else any_polygamma(int(n), as_float(x))
    return any_polygamma(n, x)


def _polygamma(order: Any, x: Any) -> Any:
    return digamma(x) if order == 0 else trigamma(x) if order == 1 else any_polygamma(float(order), x)


def _difference(x: Any, step: Any, order: Any) -> Any:
    sign = 1.0 if order % 2 else -1.0
    flipped = x < 0.5 and x + step < 0.5 and np.floor(step) == step  # then the two sets of poles cancel
    a, d = (1.0 - x, -step) if flipped else (x, step)
    if min(a, a + d) >= 12.0 + 3.0 * order:
        # Each term of the series has (a + d)**-m - a**-m, which is a**-m times `change`.
        t, first = 1.0 / a, -d / (a + d)
        change, scale = 0.0, 1.0
        for m in range(order):
            change, scale = ow.fma(change, first, change) + first, scale * t * max(m, 1)
        total = scale * change if order else -math.log1p(d * t)
        change, scale = ow.fma(change, first, change) + first, scale * t * max(order, 1)
        total += 0.5 * scale * change
        for k in range(8):
            change, scale = ow.fma(change, first, change) + first, scale * t * (order + 2 * k + 1)
            total += EULER_MACLAURIN[k] * scale * change
            change, scale = ow.fma(change, first, change) + first, scale * t * (order + 2 * k + 2)
        value = sign * total
    else:
        value = _polygamma(order, a + d) - _polygamma(order, a)
    return -sign * value if flipped else value


@ow.elementwise(types=real)
def digamma_difference(x: Any, step: Any) -> Any:
    """`digamma(x + step) - digamma(x)`, with all its digits where `x` is large."""
    return _difference(x, step, 0)


@in_double
def polygamma_difference(x: Any, step: Any, *, order: int = 1) -> Any:
    """The same for `polygamma`."""
    return _difference(x, step, order)


@digamma_difference.gradient
@polygamma_difference.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, step: Tensor, *, order: int = 0) -> Any:
    return dy * polygamma_difference(x, step, order + 1), dy * polygamma(order + 1, x + step)


def multigammaln(a: Any, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `d`. NaN unless `a > (d - 1) / 2`."""
    if (d := operator.index(d)) < 1:
        raise ValueError(f"multigammaln: d must be at least 1, not {d}")
    a = ow.as_tensor(as_float(a))
    terms = gammaln(a[..., None] - ow.constant(np.arange(d) / 2, a.dtype))
    return ow.where(a > (d - 1) / 2, ow.sum(terms, -1) + d * (d - 1) / 4 * math.log(math.pi), math.nan)


def factorial(n: Any, exact: bool = False) -> Tensor:
    """`gamma(n + 1)` as a float, and 0 for negative `n`."""
    refuse_exact("factorial", exact)
    n = as_float(n)
    return ow.where(n < 0, 0, gamma(n + 1))


sample(gamma, (0.3, 6.0))
sample(gammaln, POSITIVE)
sample(gammasgn, _BETWEEN_POLES)
sample(rgamma, (-3.0, 3.0))
sample(digamma, POSITIVE)
sample(trigamma, _BETWEEN_POLES, like=lambda scipy, x: scipy.polygamma(1, x))
sample(digamma_difference, (1.0, 30.0), POSITIVE, like=lambda s, x, d: s.digamma(x + d) - s.digamma(x))
sample(polygamma_difference, (1.0, 30.0), POSITIVE, like=lambda s, x, d: s.zeta(2, x + d) - s.zeta(2, x))


@any_polygamma.samples
def _(rng: np.random.Generator) -> Any:
    orders = np.arange(1, 4)
    x = rng.integers(1, 6, (5, 1)) + np.zeros(3)
    # polygamma(n, x) = (-1)**(n + 1) n! (zeta(n + 1) - the first x - 1 terms of its series)
    zetas = np.array([math.pi**2 / 6, 1.2020569031595942, math.pi**4 / 90])
    rest = zetas - sum((k < x) * float(k) ** -(orders + 1.0) for k in range(1, 5))
    yield ow.Sample(orders, x, expect=[1, -2, 6] * rest)
