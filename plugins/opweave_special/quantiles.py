"""The inverses of the error function and of the normal distribution's tail."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_special.coefficients import ERFINV, ERFINV_FAR, ERFINV_TAIL
from opweave_special.normal import PEAK, ROOT_TWO, log_ndtr_slope, right_erfcx
from opweave_special.precision import real
from opweave_special.samples import PROBABILITY, sample

_LN2_HIGH, _LN2_LOW = 0.693147182464599609375, -1.9046542999577678785e-09  # a float32 first
_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _erfinv(y: Any, w: Any) -> Any:
    """erfinv(y), given w = -log(1 - y²). That is below 37 for every float `y` between -1 and 1."""
    return y * (ERFINV(w - 2.0) if w < 5.0 else ERFINV_TAIL(math.sqrt(w) - 4.0) if w < math.inf else w)


def _far_erfinv(y: Any, w: Any) -> Any:
    """The same, for callers that know `w` to more digits than `y` holds."""
    root = math.sqrt(w)
    return y * root * ERFINV_FAR(1.0 / math.sqrt(root) - 0.3125) if 37.0 < w < math.inf else _erfinv(y, w)


@ow.elementwise(types=real)
def erfinv(y: Any) -> Any:
    """The inverse of `erf`."""
    return _erfinv(y, -math.log((1.0 - y) * (1.0 + y)))


@erfinv.gradient
def _(dy: Tensor, x: Tensor, _y: Tensor) -> Tensor:
    return dy * (_HALF_ROOT_PI * ow.exp(x * x))


@ow.elementwise(types=real)
def erfcinv(y: Any) -> Any:
    """The inverse of `erfc`."""
    return _far_erfinv(1.0 - y, -math.log(y * (2.0 - y)))


@erfcinv.gradient
def _(dy: Tensor, x: Tensor, _y: Tensor) -> Tensor:
    return dy * (-_HALF_ROOT_PI * ow.exp(x * x))


@ow.elementwise(types=real)
def ndtri(y: Any) -> Any:
    """The inverse of `ndtr`: the quantile of the standard normal distribution."""
    return ROOT_TWO * _far_erfinv(y + y - 1.0, -math.log(4.0 * y * (1.0 - y)))


@ndtri.gradient
def _(dy: Tensor, x: Tensor, _y: Tensor) -> Tensor:
    return dy * (1 / PEAK * ow.exp(0.5 * x * x))


def _refined(square: Any, y: Any) -> Any:
    """A Newton step towards log(erfc(sqrt(square)) / 2) = y, far out in the tail."""
    return square + (math.log(0.5 * right_erfcx(math.sqrt(square))) - y - square) * (1.0 - 0.5 / square)


@ow.elementwise(types=real)
def ndtri_exp(y: Any) -> Any:
    """The inverse of `log_ndtr`."""
    if -math.inf < y < -700.0:
        return -ROOT_TWO * math.sqrt(_refined(_refined(_refined(-y, y), y), y))
    return ROOT_TWO * _far_erfinv(math.expm1(y + _LN2_HIGH + _LN2_LOW), -y - math.log(-4.0 * math.expm1(y)))


@ndtri_exp.gradient
def _(dy: Tensor, x: Tensor, _y: Tensor) -> Tensor:
    return dy / log_ndtr_slope(x)


sample(erfinv, (-0.9, 0.9))
sample(erfcinv, (0.1, 1.9))
sample(ndtri, PROBABILITY)
sample(ndtri_exp, (-9.0, -0.2))
