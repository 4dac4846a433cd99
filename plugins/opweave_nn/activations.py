"""Elementwise activations. At a kink, the gradient is that of the left side."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor


@ow.elementwise(types=ow.promoted)
def relu(x: Any) -> Any:
    """max(x, 0)"""
    return 0 if x <= 0 else x


@relu.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return relu_gradient(dy, y)


@ow.elementwise
def relu_gradient(dy: Any, x: Any) -> Any:
    """dy where x is positive, and 0 elsewhere."""
    return dy if x > 0 else 0


@relu_gradient.gradient
def _(ddy: Tensor, _y: Tensor, _dy: Tensor, x: Tensor) -> Any:
    return relu_gradient(ddy, x), None


@ow.elementwise
def leaky_relu(x: Any, *, alpha: float = 0.2) -> Any:
    """x where it is positive, and alpha * x elsewhere."""
    return x if x > 0 else alpha * x


@leaky_relu.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    # Unless alpha is negative, y has the sign of x, and x need not be kept.
    return leaky_relu_gradient(dy, y if isinstance(alpha, int | float) and alpha >= 0 else x, alpha)


@ow.elementwise
def leaky_relu_gradient(dy: Any, x: Any, *, alpha: float = 0.2) -> Any:
    """dy where x is positive, and alpha * dy elsewhere."""
    return dy if x > 0 else alpha * dy


@leaky_relu_gradient.gradient
def _(ddy: Tensor, _y: Tensor, _dy: Tensor, x: Tensor, *, alpha: float) -> Any:
    return leaky_relu_gradient(ddy, x, alpha), None


@ow.elementwise
def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x))"""
    small = math.exp(-abs(x))
    return (1 if x >= 0 else small) / (1 + small)


@sigmoid.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * (y * (1 - y))
