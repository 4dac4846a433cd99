"""The normal distribution's tails, and the scaled complement of the error function."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_special.coefficients import ERFCX, MEAN_EXCESS
from opweave_special.precision import by_precision, in_double, real
from opweave_special.samples import sample

ROOT_TWO, ROOT_HALF, PEAK = math.sqrt(2), math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)
_EXPM1 = (1 / 24, 1 / 6, 0.5, 1.0)

# The leading half of a number's digits, whose square is exact.
_leading = by_precision(
    lambda x: ow.from_bits((ow.to_bits(x) + 2048) & -4096, x), lambda x: np.float64(np.float32(x))
)


def _exp_square(x: Any, factor: Any) -> Any:
    """exp(factor x²) for a power of two. Rounding x² would cost hundreds of ulp."""
    a = 40.0 if abs(x) > 40.0 else abs(x)
    high = _leading(a)
    low = factor * (a - high) * (a + high)
    return math.exp(factor * high * high) * ow.fma(low, ow.polynomial(low, _EXPM1), 1.0)


def right_erfcx(a: Any) -> Any:
    """`erfcx` from 0 up."""
    w = 1.0 if a > 1e30 else a / (a + 3.0)
    return 0.5 * ow.fma(w, ERFCX(ow.fma(w, 2.0, -1.0)), 1.0) / (a + 0.5)


@ow.elementwise(types=real)
def erfcx(x: Any) -> Any:
    """`exp(x * x) * erfc(x)`, without overflow for large `x`."""
    right = right_erfcx(abs(x))
    return 2.0 * _exp_square(x, 1.0) - right if x < 0.0 else right


@erfcx.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * (-ROOT_TWO * y * mean_excess(ROOT_TWO * x))  # 2 x y - 2 / sqrt(pi) cancels


@ow.elementwise(types=real)
def ndtr(x: Any) -> Any:
    """The probability that a standard normal variable is below `x`."""
    tail = 0.5 * right_erfcx(abs(x) * ROOT_HALF) * _exp_square(x, -0.5)
    return 1.0 - tail if x > 0.0 else tail


@ndtr.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * normal_density(x)


@ow.elementwise(types=real)
def normal_density(x: Any) -> Any:
    """The derivative of `ndtr`."""
    return PEAK * _exp_square(x, -0.5)


@normal_density.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * ow.where(y == 0, 0, -x * y)


@ow.elementwise(types=real)
def log_ndtr(x: Any) -> Any:
    """`log(ndtr(x))`, accurate in both tails."""
    scaled = 0.5 * right_erfcx(abs(x) * ROOT_HALF)
    tail = scaled * _exp_square(x, -0.5)
    rounded = 1.0 - tail
    return math.log(rounded if x > 0.0 else scaled) + (1.0 - rounded - tail if x > 0.0 else -0.5 * x * x)


@log_ndtr.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * log_ndtr_slope(x)


@ow.elementwise(types=real)
def log_ndtr_slope(x: Any) -> Any:
    """The derivative of `log_ndtr`: the density over `ndtr`."""
    scaled, bell = 0.5 * right_erfcx(abs(x) * ROOT_HALF), _exp_square(x, -0.5)
    return PEAK * (bell if x > 0.0 else 1.0) / (1.0 - scaled * bell if x > 0.0 else scaled)


@log_ndtr_slope.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * log_ndtr_curvature(x)


@ow.elementwise(types=real)
def log_ndtr_curvature(x: Any) -> Any:
    """The second derivative of `log_ndtr`."""
    return -1.0 if x < -1e18 else -0.0 if x > 40.0 else -log_ndtr_slope(x) * mean_excess(-x)


@log_ndtr_curvature.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    # On the left, the slope is r1 - x, and the derivatives of the ratios r1, r2, ... hardly cancel.
    r1, r2, r3 = (tail_ratio(-x, order) for order in (1, 2, 3))
    left = 2 * r1 * ((2 * r2 - r1) * (r2 - r1) + r2 * (3 * r3 - 2 * r2))
    slope = log_ndtr_slope(x)
    return dy * ow.where(x < -2, left, -y * (x + 2 * slope) - slope)


@ow.elementwise(types=real)
def mean_excess(z: Any) -> Any:
    """By how much a standard normal variable exceeds `z` on average, given that it does."""
    if z < 0.0:
        return log_ndtr_slope(-z) - z
    t = 1.0 / (z + 4.0)
    return t * MEAN_EXCESS(ow.fma(t, -8.0, 1.0))


@in_double
def tail_ratio(z: Any, *, order: int = 1) -> Any:
    """`mean(e ** order) / mean(e ** (order - 1)) / order`, for the excess `e` of `mean_excess`."""
    # 1 / r[n] = z + (n + 1) r[n + 1], which is stable downwards for positive z.
    if not z > 2.0:
        ratio = mean_excess(z)
        for n in range(1, order):
            ratio = (1.0 / ratio - z) / (n + 1)
        return ratio
    ratio = 0.0
    for n in range(int((math.sqrt(order) + 2.0 + 20.0 / z) ** 2), order - 1, -1):
        ratio = 1.0 / (z + (n + 1) * ratio)
    return ratio


@tail_ratio.gradient
def _(dy: Tensor, y: Tensor, z: Tensor, *, order: int) -> Tensor:
    return dy * y * (order * y - (order + 1) * tail_ratio(z, order + 1))


@mean_excess.gradient
def _(dy: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return dy * y * (y - 2 * tail_ratio(z, 2))


def _plain_slope(scipy: Any, x: Any) -> Any:
    return PEAK * np.exp(-x * x / 2) / scipy.ndtr(x)


def _plain_excess(scipy: Any, z: Any) -> Any:
    return _plain_slope(scipy, -z) - z


_WIDE = (-5.0, 5.0)
sample(erfcx, (-2.0, 8.0))
sample(ndtr, _WIDE)
sample(log_ndtr, _WIDE)
sample(normal_density, _WIDE, like=lambda _, x: PEAK * np.exp(-x * x / 2))
sample(log_ndtr_slope, _WIDE, like=_plain_slope)
sample(log_ndtr_curvature, _WIDE, like=lambda scipy, x: -_plain_slope(scipy, x) * _plain_excess(scipy, -x))
sample(mean_excess, _WIDE, like=_plain_excess)
sample(tail_ratio, _WIDE, like=lambda scipy, z: (1 / _plain_excess(scipy, z) - z) / 2, order=2)
