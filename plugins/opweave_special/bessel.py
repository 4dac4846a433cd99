"""The Bessel functions J and Y of order 0 and 1: polynomials up to 4, and Hankel's form beyond."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_special.coefficients import J0, J1, P0, P1, Q0, Q1, Y0, Y1
from opweave_special.precision import in_double, real
from opweave_special.samples import POSITIVE, sample

_TWO_OVER_PI = 2 / math.pi


def _wave(a: Any, p: Any, q: Any) -> Any:
    """sqrt(2 / a) (p cos(a - pi / 4) - q sin(a - pi / 4)), without rounding that angle."""
    return ow.fma(p + q, math.cos(a), (p - q) * math.sin(a)) / math.sqrt(a)


def _hankel0(a: Any) -> Any:
    t = 1.0 / a
    u = ow.fma(32.0 * t, t, -1.0)
    return P0(u), t * Q0(u)


def _hankel1(a: Any) -> Any:
    t = 1.0 / a
    u = ow.fma(32.0 * t, t, -1.0)
    return P1(u), t * Q1(u)


def _near_j0(x: Any) -> Any:
    return ow.fma(x * x, J0(ow.fma(0.125 * x, x, -1.0)), 1.0)


def _near_j1(x: Any) -> Any:
    return x * ow.fma(x * x, J1(ow.fma(0.125 * x, x, -1.0)), 0.5)


@ow.elementwise(types=real)
def j0(x: Any) -> Any:
    """The Bessel function of the first kind of order 0."""
    p, q = _hankel0(abs(x))
    return _near_j0(x) if abs(x) < 4.0 else _wave(abs(x), p, q)


@ow.elementwise(types=real)
def j1(x: Any) -> Any:
    """The Bessel function of the first kind of order 1."""
    p, q = _hankel1(abs(x))
    return _near_j1(x) if abs(x) < 4.0 else math.copysign(1.0, x) * _wave(abs(x), q, -p)


@ow.elementwise(types=real)
def y0(x: Any) -> Any:
    """The Bessel function of the second kind of order 0."""
    if x < 4.0:
        return ow.fma(_TWO_OVER_PI * math.log(x), _near_j0(x), Y0(ow.fma(0.125 * x, x, -1.0)))
    p, q = _hankel0(x)
    return _wave(x, q, -p)


@ow.elementwise(types=real)
def y1(x: Any) -> Any:
    """The Bessel function of the second kind of order 1."""
    if x < 4.0:
        rest = ow.fma(_TWO_OVER_PI * math.log(x), _near_j1(x), x * Y1(ow.fma(0.125 * x, x, -1.0)))
        return rest - _TWO_OVER_PI / x if x != 0.0 else -math.inf
    p, q = _hankel1(x)
    return _wave(x, -p, -q)


def by_equation(x: Any, value: Any, slope: Any, sign: Any, order: Any) -> Any:
    """A derivative of the solution of x y'' + y' = sign x y that has this value and slope at `x`."""
    before = 0.0
    for n in range(order - 1):
        before, value, slope = value, slope, sign * value + (sign * n * before - (n + 1) * slope) / x
    return slope


def by_series(x: Any, sign: Any, order: Any) -> Any:
    """A derivative of the sum of (sign x² / 4)**k / k!², which is J0 or I0."""
    k, term = (order + 1) // 2, x if order % 2 else 1.0
    for m in range(1, k + 1):
        term *= sign * (m - 0.5) / m
    total = term
    while abs(term) > 1e-18 * abs(total):
        k += 1
        term *= sign * (k - 0.5) / k * (x * x) / ((2 * k - order) * (2 * k - order - 1))
        total += term
    return total


@ow.elementwise(types=real)
def j1_slope(x: Any) -> Any:
    """The derivative of `j1`."""
    return 0.5 if abs(x) < 1e-10 else j0(x) - j1(x) / x


@in_double
def j0_derivative(x: Any, *, order: int = 3) -> Any:
    """A higher derivative of `j0`. Near 0, the terms of its differential equation would cancel."""
    return by_series(x, -1.0, order) if abs(x) < 0.5 * order else by_equation(x, j0(x), -j1(x), -1.0, order)


def chain(derivative: Any) -> None:
    """Declare the gradient of an op that gives a function's derivative of any order."""

    @derivative.gradient
    def _(dy: Tensor, _y: Tensor, x: Tensor, *, order: int, **attrs: Any) -> Tensor:
        return dy * derivative(x, order=order + 1, **attrs)


j0.gradient(lambda dy, _y, x: -dy * j1(x))
j1.gradient(lambda dy, _y, x: dy * j1_slope(x))
j1_slope.gradient(lambda dy, _y, x: -dy * j0_derivative(x))
y0.gradient(lambda dy, _y, x: -dy * y1(x))
chain(j0_derivative)


@y1.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * ow.where(x == 0, math.inf, y0(x) - y / x)


sample(j0, (-9.0, 9.0))
sample(j1, (-9.0, 9.0))
sample(y0, POSITIVE)
sample(y1, POSITIVE)
sample(j0_derivative, (-9.0, 9.0), like=lambda scipy, x: scipy.jvp(0, x, 3))
sample(j1_slope, (-9.0, 9.0), like=lambda scipy, x: scipy.jvp(1, x))
