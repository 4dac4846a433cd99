"""Small functions of each element."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.operands import cast, inexact, operand, require_real, widened


def real_float(x: Any, name: str) -> Tensor:
    """`x` in the float dtype that a ufunc would give it."""
    x = operand(x)
    require_real(x, f"{name}: x")
    return x if ow.dtypes.is_half(x.dtype) else cast(x, np.promote_types(x.dtype, np.float16))


def _scaled(x: Tensor, factor: float) -> Tensor:
    return cast(widened(x) * factor, x.dtype)


def deg2rad(x: Any) -> Tensor:
    """Degrees as radians."""
    return _scaled(real_float(x, "deg2rad"), math.pi / 180)


def rad2deg(x: Any) -> Tensor:
    """Radians as degrees."""
    return _scaled(real_float(x, "rad2deg"), 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def angle(z: Any, deg: bool = False) -> Tensor:
    """The argument of a complex number, from -pi to pi, or with `deg` in degrees."""
    z = operand(z)
    z = z if ow.dtypes.is_complex(z.dtype) else ow.stop_gradient(z)
    found = ow.atan2(ow.imag(z), ow.real(z))
    return rad2deg(found) if deg else found


def fabs(x: Any) -> Tensor:
    """The distance of a real number from 0, as a float."""
    return abs(real_float(x, "fabs"))


def fix(x: Any) -> Tensor:
    """The next whole number towards 0."""
    return ow.trunc(x)


def float_power(x1: Any, x2: Any) -> Tensor:
    """`x1 ** x2` in double precision."""
    return ow.pow(*(cast(x, np.promote_types(x.dtype, np.float64)) for x in map(operand, (x1, x2))))


def _without_nan(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    return ow.where(ow.isnan(x1), x2, x1), ow.where(ow.isnan(x2), x1, x2)


def fmax(x1: Any, x2: Any) -> Tensor:
    """`maximum`, but of a NaN and a number it gives the number."""
    return ow.maximum(*_without_nan(x1, x2))


def fmin(x1: Any, x2: Any) -> Tensor:
    """`minimum`, but of a NaN and a number it gives the number."""
    return ow.minimum(*_without_nan(x1, x2))


@ow.elementwise(types=np.heaviside)
def heaviside(x1: Any, x2: Any) -> Any:
    """0 below zero, `x2` at zero, and 1 above."""
    return np.heaviside(x1, x2)


@heaviside.gradient
def _(dy: Tensor, _y: Tensor, x1: Tensor, _x2: Tensor) -> Any:
    return None, ow.Masked(dy, x1 == 0)


@heaviside.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([-2.0, 3]), np.array(0.5), expect=np.array([0.0, 1]))


@ow.elementwise(types=np.cbrt)
def cbrt(x: Any) -> Any:
    """The real cube root."""
    size = abs(x)
    guess = math.exp(math.log(size) * (1 / 3))
    root = guess - (guess - size / (guess * guess)) * (
        1 / 3
    )  # Newton's step restores what the logarithm lost
    return math.copysign(root, x) if (size > 0) & (size < math.inf) else x


@cbrt.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy / (3 * y * y)


@cbrt.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([-8, 0.125, 27]), expect=np.array([-2, 0.5, 3]))


@ow.elementwise(types=np.logaddexp2)
def logaddexp2(x1: Any, x2: Any) -> Any:
    """`log2(2 ** x1 + 2 ** x2)`, without overflow."""
    gap = 0.0 if x1 == x2 else abs(x1 - x2)  # equal infinities have no difference
    return (x1 if x1 > x2 else x2) + math.log1p(np.exp2(-gap)) * 1.4426950408889634


@logaddexp2.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    gap = ow.where((a == b) & ow.isinf(a), 0, a - b)
    return dy * ow.exp2(-logaddexp2(0, -gap)), dy * ow.exp2(-logaddexp2(0, gap))


@logaddexp2.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, b = rng.normal(size=(2, 5))
    yield Sample(a, b, expect=np.logaddexp2(a, b))


@ow.composite(name="sinc")
def _sinc(t: Tensor, *, order: int) -> Tensor:
    """A derivative of `sin(t) / t`. The closed form cancels near 0, where the power series takes over."""
    found = ow.sin(t) / t
    if not order:
        return ow.where(t == 0, 1, found)
    sine, cosine = ow.sin(t), ow.cos(t)
    for n in range(1, order + 1):  # by Leibniz's rule for t * f = sin(t)
        sine, cosine = cosine, -sine
        found = (sine - n * found) / t
    series: Any = 0.0
    for power in reversed(range(order % 2, (12 if ow.dtypes.wider(t.dtype) else 20) + 2 * order, 2)):
        sign = (-1) ** ((power + order) // 2)
        series = series * (t * t) + sign / (math.factorial(power) * (power + order + 1))
    return ow.where(abs(t) < (order + 1) / 2, series * t if order % 2 else series, found)


@_sinc.gradient
def _(dy: Tensor, _y: Tensor, t: Tensor, *, order: int) -> Tensor:
    return dy * _sinc(t, order + 1)


@_sinc.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    t = np.array([-4, 0, 0.3, 1.2])
    yield Sample(t, order=0, expect=np.sinc(t / np.pi))


def sinc(x: Any) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0. Its derivatives of every order are accurate there too."""
    x = inexact(operand(x))
    return cast(_sinc(math.pi * widened(x), 0), x.dtype)


def i0(x: Any) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return ow.special.i0(inexact(operand(x)))
