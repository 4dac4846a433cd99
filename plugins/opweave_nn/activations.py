"""Elementwise activations. Integers give float32, except in `relu` and `relu6`.

At 0 the gradient is that of the left side. Each smooth activation has its slope as an op of its own, in a
form that stays accurate in both tails and is finite at infinity.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import real, real_floating


def _samples(op: ow.Op, formula: Callable[..., Any], **attrs: Any) -> None:
    """Give `op` a sample, on which `formula` says what to expect of each element."""

    @op.samples
    def _(rng: np.random.Generator) -> Iterator[Sample]:
        arrays = [rng.permutation(np.linspace(-7.3, 8.1, 57)).reshape(3, 19) for _ in op.parameters.tensors]
        yield Sample(*arrays, expect=np.vectorize(formula, [float])(*arrays), **attrs)


def _slope_of(formula: Callable[[complex], Any]) -> Callable[[float], float]:
    """The derivative, for samples. An imaginary step loses no digits."""
    return lambda x: formula(x + 1e-30j).imag * 1e30


@ow.elementwise(types=real)
def relu(x: Any) -> Any:
    """max(x, 0)"""
    return 0 if x <= 0 else x


@relu.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return relu_gradient(dy, y)


@ow.elementwise(types=real_floating)
def relu_gradient(dy: Any, x: Any) -> Any:
    """dy where x is positive, and 0 elsewhere."""
    return dy if x > 0 else 0


@relu_gradient.gradient
def _(ddy: Tensor, _y: Tensor, _dy: Tensor, x: Tensor) -> Any:
    return relu_gradient(ddy, x), None


_samples(relu, lambda x: max(x, 0))
_samples(relu_gradient, lambda dy, x: dy * (x > 0))


@ow.elementwise(types=real)
def relu6(x: Any) -> Any:
    """min(max(x, 0), 6), with a gradient of 0 at both kinks."""
    return 0 if x <= 0 else 6 if x >= 6 else x


@relu6.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return relu_gradient(relu_gradient(dy, y), 6 - y)


_samples(relu6, lambda x: min(max(x, 0), 6))


@ow.elementwise(types=real_floating)
def leaky_relu(x: Any, *, alpha: float = 0.2) -> Any:
    """x where it is positive, and alpha * x elsewhere."""
    return x if x > 0 else alpha * x


@leaky_relu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    # Unless alpha is negative, y has the sign of x, and x need not be kept.
    return leaky_relu_gradient(dy, y if isinstance(alpha, int | float) and alpha >= 0 else x, alpha)


@ow.elementwise(types=real_floating)
def leaky_relu_gradient(dy: Any, x: Any, *, alpha: float = 0.2) -> Any:
    """dy where x is positive, and alpha * dy elsewhere."""
    return dy if x > 0 else alpha * dy


@leaky_relu_gradient.gradient
def _(ddy: Tensor, _y: Tensor, _dy: Tensor, x: Tensor, *, alpha: float) -> Any:
    return leaky_relu_gradient(ddy, x, alpha), None


_samples(leaky_relu, lambda x: max(x, 0) + 0.3 * min(x, 0), alpha=0.3)
_samples(leaky_relu_gradient, lambda dy, x: dy * (1 if x > 0 else 0.3), alpha=0.3)


@ow.elementwise(types=real_floating)
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    return x if x > 0 else alpha * math.expm1(x)


@elu.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    return dy * elu_slope(x, alpha)


@ow.elementwise(types=real_floating)
def elu_slope(x: Any, *, alpha: float = 1.0) -> Any:
    """The derivative of `elu`."""
    return 1 if x > 0 else alpha * math.exp(x)


@elu_slope.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    return ow.where(x > 0, 0, dy * y)


_samples(elu, lambda x: max(x, 0) + 1.5 * (math.exp(min(x, 0)) - 1), alpha=1.5)
_samples(elu_slope, _slope_of(lambda x: x if x.real > 0 else 1.5 * (np.exp(x) - 1)), alpha=1.5)


@ow.elementwise
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))"""
    small = np.exp(-x if x.real >= 0 else x)
    return (1 if x.real >= 0 else small) / (1 + small)


@sigmoid.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * sigmoid_slope(x)  # y * (1 - y) is 0 in float32 from x = 17 on


@ow.elementwise
def sigmoid_slope(x: Any) -> Any:
    """The derivative of `sigmoid`."""
    small = np.exp(-x if x.real >= 0 else x)
    return small / ((1 + small) * (1 + small))


@sigmoid_slope.gradient
def _(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * (y * ow.tanh(-0.5 * x))


def _logistic(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


_samples(sigmoid, _logistic)
_samples(sigmoid_slope, _slope_of(_logistic))


@ow.elementwise(types=real_floating)
def softplus(x: Any) -> Any:
    """log(1 + exp(x))"""
    return (x if x > 0 else 0) + math.log1p(math.exp(-abs(x)))


@softplus.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * sigmoid(x)


_samples(softplus, lambda x: math.log(1 + math.exp(x)))


@ow.elementwise(types=real_floating)
def softsign(x: Any) -> Any:
    """x / (1 + abs(x))"""
    return 1 if x == math.inf else -1 if x == -math.inf else x / (1 + abs(x))


@softsign.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * ow.square(1 / (1 + abs(x)))


_samples(softsign, lambda x: x / (1 + abs(x)))


def _gated(gate: Any, x: Any) -> Any:
    """gate * x, where a gate that has closed wins against an infinite x."""
    return 0 if gate == 0 else gate * x


def _within(x: Tensor, limit: int) -> Tensor:
    """`x`, but 0 where a curvature has long underflowed, so that its other factors cannot overflow."""
    return ow.where(abs(x) > limit, 0, x)


@ow.elementwise(types=real_floating)
def silu(x: Any) -> Any:
    """x * sigmoid(x)"""
    return _gated(sigmoid(x), x)


@silu.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * silu_slope(x)


@ow.elementwise(types=real_floating)
def silu_slope(x: Any) -> Any:
    """The derivative of `silu`."""
    small = np.exp(-abs(x))
    large = 1 / (1 + small)  # sigmoid(|x|)
    return large * ((1 if x >= 0 else small) + _gated(small * large, x))


@silu_slope.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (sigmoid_slope(x) * (2 + _within(x, 1000) * ow.tanh(-0.5 * x)))


_samples(silu, lambda x: x * _logistic(x))
_samples(silu_slope, _slope_of(lambda x: x * _logistic(x)))

_ROOT_HALF, _PEAK = math.sqrt(0.5), 1 / math.sqrt(2 * math.pi)
# Φ(-a) exp(a² / 2) / t in t = 1 / (1 + 0.3 a), for a up to 14.5 (mpmath.chebyfit)
_TAIL = (
    0.002164514877302051, 0.02614223708002006, -0.13948129169593607, 0.18822108508542754,
    -0.04252897013846525, 0.12433813278065244, 0.10087527339868575, 0.12063335623019027,
    0.11963568389040612,
)  # fmt: skip


def _normal_below(x: Any) -> Any:
    """Φ(x). With erf, the left tail would cancel."""
    return 0.5 * math.erfc(-_ROOT_HALF * x)


@ow.scalar_body(_normal_below, dtypes=("float32",))
def _(x: Any) -> Any:
    # Much of erfc's work goes into an exact square, which is lost on an argument that was rounded anyway.
    t = 1 / ow.fma(abs(x), 0.3, 1.0)
    tail = math.exp(-0.5 * x * x) * (t * ow.polynomial(t, _TAIL))
    return 1 - tail if x > 0 else tail


@ow.elementwise(types=real_floating)
def gelu_exact(x: Any) -> Any:
    """x * Φ(x), where Φ is the standard normal distribution."""
    return _gated(_normal_below(x), x)


@gelu_exact.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * gelu_exact_slope(x)


@ow.elementwise(types=real_floating)
def gelu_exact_slope(x: Any) -> Any:
    """The derivative of `gelu_exact`."""
    return _normal_below(x) + _gated(_PEAK * math.exp(-0.5 * x * x), x)


@gelu_exact_slope.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    square = ow.square(_within(x, 50))
    return ow.where(abs(x) > 50, 0, dy * (_PEAK * ow.exp(-0.5 * square) * (2 - square)))


def _normal_cdf(x: float) -> float:
    return math.erfc(-x / math.sqrt(2)) / 2


_samples(gelu_exact, lambda x: x * _normal_cdf(x))
_samples(gelu_exact_slope, lambda x: _normal_cdf(x) + x * math.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))

# (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. Here 2u = _LINEAR * x + _CUBIC * x³.
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@ow.elementwise(types=real_floating)
def gelu_tanh(x: Any) -> Any:
    """x * (1 + tanh(√(2 / π) * (x + 0.044715 * x³))) / 2"""
    return _gated(sigmoid(x * (_LINEAR + _CUBIC * x * x)), x)


@gelu_tanh.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * gelu_tanh_slope(x)


@ow.elementwise(types=real_floating)
def gelu_tanh_slope(x: Any) -> Any:
    """The derivative of `gelu_tanh`."""
    inner = x * (_LINEAR + _CUBIC * x * x)
    return sigmoid(inner) + _gated(sigmoid_slope(inner), x * (_LINEAR + 3 * _CUBIC * x * x))


@gelu_tanh_slope.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    near = _within(x, 22)
    square = near * near
    inner, rise = near * (_LINEAR + _CUBIC * square), _LINEAR + 3 * _CUBIC * square
    slope = sigmoid_slope(inner)  # multiplied in first, or the products would overflow float16
    bend = slope * (2 * _LINEAR + 12 * _CUBIC * square) + slope * rise * rise * near * ow.tanh(-0.5 * inner)
    return ow.where(abs(x) > 22, 0, dy * bend)


def _gelu_by_tanh(x: Any) -> Any:
    return x / (1 + np.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


_samples(gelu_tanh, _gelu_by_tanh)
_samples(gelu_tanh_slope, _slope_of(_gelu_by_tanh))


def gelu(x: Any, approximate: bool = False) -> Tensor:
    """x * Φ(x), where Φ is the standard normal distribution; with `approximate`, its usual tanh form."""
    if not isinstance(approximate, bool | np.bool_):
        raise TypeError(f"gelu: approximate must be True or False, not {approximate!r}")
    return gelu_tanh(x) if approximate else gelu_exact(x)
