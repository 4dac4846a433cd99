"""The logistic function and its kin. All but `logit` are other plugins' ops under SciPy's conventions."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_special.precision import as_float, real
from opweave_special.samples import PROBABILITY, sample

_LIFT, _LOG_LIFT = 2.0**60, 60 * math.log(2)  # keeps the reciprocal of a subnormal number finite


def expit(x: Any) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return ow.nn.sigmoid(as_float(x))


def log_expit(x: Any) -> Tensor:
    """`log(expit(x))`, accurate in both tails."""
    return -ow.nn.softplus(-as_float(x))


@ow.elementwise(types=real)
def logit(x: Any) -> Any:
    """`log(x / (1 - x))`: the inverse of `expit`."""
    rest = x if x < 0.5 else 1.0 - x
    rest, offset = (rest * _LIFT, _LOG_LIFT) if rest < 1e-36 else (rest, 0.0)
    return math.nan if rest < 0.0 else math.copysign(math.log1p(abs((x + x - 1.0) / rest)) + offset, x - 0.5)


@logit.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / (x * (1 - x))


def softmax(x: Any, axis: Any = None) -> Tensor:
    """`exp(x) / sum(exp(x), axis)`. Unlike `ow.nn.softmax`, it takes all axes by default."""
    return ow.nn.softmax(as_float(x), axis)


def log_softmax(x: Any, axis: Any = None) -> Tensor:
    """`x - logsumexp(x, axis)`. Unlike `ow.nn.log_softmax`, it takes all axes by default."""
    return ow.nn.log_softmax(as_float(x), axis)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))`. With `return_sign`, the logarithm of the sum's size, and its sign."""
    if b is None and not return_sign:
        return ow.logsumexp(a, axis, keepdims)
    a, b = ow.as_tensors([as_float(a), 1.0 if b is None else as_float(b)])
    # A term without weight must not set the scale. It stays in the sum while it is finite, for its gradient.
    peak = ow.stop_gradient(ow.max(ow.where(b == 0, -math.inf, a), axis, True, initial=-math.inf))
    peak = ow.where(ow.isfinite(peak), peak, 0)
    terms = ow.exp(a - peak)
    total = ow.sum(ow.where((b == 0) & ~ow.isfinite(terms), 0, b * terms), axis, keepdims)
    value = ow.log(abs(total) if return_sign else total) + (peak if keepdims else ow.squeeze(peak, axis))
    return (value, ow.sign(total)) if return_sign else value


sample(logit, PROBABILITY)
