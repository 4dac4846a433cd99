"""The modified Bessel functions I and K of order 0 and 1, plain and without their exponential factor."""

import math
from typing import Any

import opweave as ow
from opweave_special import coefficients as fitted
from opweave_special.bessel import by_equation, by_series, chain
from opweave_special.precision import in_double, real
from opweave_special.samples import POSITIVE, sample

_ANGLES = 40  # steps of the trapezoidal rule, which converges geometrically on these integrands


def _near_i0(x: Any) -> Any:
    return ow.fma(x * x, fitted.I0(x * x), 1.0)


def _near_i1(x: Any) -> Any:
    return x * ow.fma(x * x, fitted.I1(x * x), 0.5)


def _far_i0e(a: Any) -> Any:
    return fitted.I0_TAIL(16.0 / a - 1.0) / math.sqrt(a)


def _far_i1e(x: Any) -> Any:
    return math.copysign(fitted.I1_TAIL(16.0 / abs(x) - 1.0) / math.sqrt(abs(x)), x)


@ow.elementwise(types=real)
def i0(x: Any) -> Any:
    """The modified Bessel function of the first kind of order 0."""
    half = math.exp(0.5 * abs(x))  # its square overflows before the result does
    return _near_i0(x) if abs(x) < 8.0 else half * _far_i0e(abs(x)) * half


@ow.elementwise(types=real)
def i1(x: Any) -> Any:
    """The modified Bessel function of the first kind of order 1."""
    half = math.exp(0.5 * abs(x))
    return _near_i1(x) if abs(x) < 8.0 else half * _far_i1e(x) * half


@ow.elementwise(types=real)
def i0e(x: Any) -> Any:
    """`exp(-abs(x)) * i0(x)`."""
    return math.exp(-abs(x)) * _near_i0(x) if abs(x) < 8.0 else _far_i0e(abs(x))


@ow.elementwise(types=real)
def i1e(x: Any) -> Any:
    """`exp(-abs(x)) * i1(x)`."""
    return math.exp(-abs(x)) * _near_i1(x) if abs(x) < 8.0 else _far_i1e(x)


def _near_k0(x: Any) -> Any:
    return fitted.K0(x * x) - math.log(x) * _near_i0(x)


def _near_k1(x: Any) -> Any:
    return ow.fma(x, fitted.K1(x * x), math.log(x) * _near_i1(x)) + 1.0 / x if x != 0.0 else math.inf


def _far_k0e(x: Any) -> Any:
    return fitted.K0_TAIL(1.0 - 8.0 / (x + 3.0)) / math.sqrt(x)


def _far_k1e(x: Any) -> Any:
    return fitted.K1_TAIL(1.0 - 8.0 / (x + 3.0)) / math.sqrt(x)


@ow.elementwise(types=real)
def k0(x: Any) -> Any:
    """The modified Bessel function of the second kind of order 0."""
    return _near_k0(x) if x < 1.0 else _far_k0e(x) * math.exp(-x)


@ow.elementwise(types=real)
def k1(x: Any) -> Any:
    """The modified Bessel function of the second kind of order 1."""
    return _near_k1(x) if x < 1.0 else _far_k1e(x) * math.exp(-x)


@ow.elementwise(types=real)
def k0e(x: Any) -> Any:
    """`exp(x) * k0(x)`."""
    return _near_k0(x) * math.exp(x) if x < 1.0 else _far_k0e(x)


@ow.elementwise(types=real)
def k1e(x: Any) -> Any:
    """`exp(x) * k1(x)`."""
    return _near_k1(x) * math.exp(x) if x < 1.0 else _far_k1e(x)


@ow.elementwise(types=real)
def i1_slope(x: Any) -> Any:
    """The derivative of `i1`."""
    if abs(x) < 8.0:
        return _near_i0(x) - ow.fma(x * x, fitted.I1(x * x), 0.5)
    half = math.exp(0.5 * abs(x))
    return half * (_far_i0e(abs(x)) - _far_i1e(x) / x) * half


@in_double
def i0_derivative(x: Any, *, order: int = 3) -> Any:
    """A higher derivative of `i0`."""
    return by_series(x, 1.0, order) if abs(x) < order else by_equation(x, i0(x), i1(x), 1.0, order)


@ow.elementwise(types=real)
def ie_slope(x: Any, *, nu: int = 0) -> Any:
    """The derivative of `i0e` or `i1e`. Far out it has a polynomial of its own, since the terms cancel."""
    a = abs(x)
    if a < 8.0:
        zeroth, first_over_a = _near_i0(a), ow.fma(a * a, fitted.I1(a * a), 0.5)
        value = math.exp(-a) * (zeroth - (a + 1.0) * first_over_a if nu else a * first_over_a - zeroth)
    else:
        t = 1.0 / a
        u = ow.fma(16.0, t, -1.0)
        value = (fitted.I1_SLOPE(u) if nu else fitted.I0_SLOPE(u)) * t * math.sqrt(t)
    return value if nu or x > 0.0 else -value if x else 0.0


@ow.elementwise(types=real)
def ke_slope(x: Any, *, nu: int = 0) -> Any:
    """The derivative of `k0e` or `k1e`."""
    if x < 1.0:
        zeroth, first = _near_k0(x), _near_k1(x)
        value = math.exp(x) * (first * (1.0 - 1.0 / x) - zeroth if nu else zeroth - first)
        return value if x != 0.0 else -math.inf
    u = 1.0 - 8.0 / (x + 3.0)
    return (fitted.K1_SLOPE(u) if nu else fitted.K0_SLOPE(u)) / x / math.sqrt(x)


@in_double
def ie_derivative(x: Any, *, nu: int = 0, order: int = 2) -> Any:
    """A derivative of `i0e` or `i1e`: that of the mean of `exp(x (cos(t) - 1)) cos(nu t)` over the circle."""
    a = abs(x)
    if a == math.inf:
        return 0.0
    step = 2.0 * math.asin(min(1.0, math.sqrt((22.0 + 2.0 * order) / a))) / _ANGLES  # the rest is negligible
    total = 0.0
    for k in range(_ANGLES):
        fall = -2.0 * math.sin(0.5 * (k + 0.5) * step) ** 2
        total += fall**order * math.exp(a * fall) * (1.0 + nu * fall)
    return total * step / math.pi * (1.0 if (nu + order) % 2 == 0 or x > 0.0 else -1.0 if x else 0.0)


@in_double
def ke_derivative(x: Any, *, nu: int = 0, order: int = 2) -> Any:
    """A derivative of `k0e` or `k1e`: that of the integral of `exp(x (1 - cosh(t))) cosh(nu t)` from 0 up."""
    if not 1e-300 < x < math.inf:
        return 0.0 if x > 1.0 else (-math.inf if order % 2 else math.inf) if x >= 0.0 else math.nan
    step = 0.5 / math.sqrt(x + 8.0 + 2.0 * order)
    t, fall, total = 0.5 * step, 0.0, 0.0
    while x * fall > -45.0 - 4.0 * order:
        fall = -2.0 * math.sinh(0.5 * t) ** 2
        t, total = t + step, total + (fall * math.exp(x * fall / order)) ** order * (1.0 - nu * fall)
    return total * step


i0.gradient(lambda dy, _y, x: dy * i1(x))
i1.gradient(lambda dy, _y, x: dy * i1_slope(x))
i1_slope.gradient(lambda dy, _y, x: dy * i0_derivative(x))
k0.gradient(lambda dy, _y, x: -dy * k1(x))
k1.gradient(lambda dy, y, x: -dy * (k0(x) + y / x))
i0e.gradient(lambda dy, _y, x: dy * ie_slope(x, 0))
i1e.gradient(lambda dy, _y, x: dy * ie_slope(x, 1))
k0e.gradient(lambda dy, _y, x: dy * ke_slope(x, 0))
k1e.gradient(lambda dy, _y, x: dy * ke_slope(x, 1))
ie_slope.gradient(lambda dy, _y, x, *, nu: dy * ie_derivative(x, nu))
ke_slope.gradient(lambda dy, _y, x, *, nu: dy * ke_derivative(x, nu))
for _derivative in (i0_derivative, ie_derivative, ke_derivative):
    chain(_derivative)

for _op in (i0, i1, i0e, i1e):
    sample(_op, (-12.0, 12.0))
for _op in (k0, k1, k0e, k1e):
    sample(_op, (0.3, 4.0))
sample(i0_derivative, (-9.0, 9.0), like=lambda scipy, x: scipy.ivp(0, x, 3))
sample(i1_slope, (-12.0, 12.0), like=lambda scipy, x: scipy.ivp(1, x))
sample(ie_slope, POSITIVE, like=lambda scipy, x: scipy.i1e(x) - scipy.i0e(x))
sample(ke_slope, POSITIVE, like=lambda scipy, x: scipy.k0e(x) - scipy.k1e(x))
sample(ie_derivative, POSITIVE, like=lambda scipy, x: 2 * scipy.i0e(x) - (2 + 1 / x) * scipy.i1e(x))
sample(ke_derivative, POSITIVE, like=lambda scipy, x: 2 * scipy.k0e(x) - (2 - 1 / x) * scipy.k1e(x))
