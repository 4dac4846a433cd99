"""Powers, exponentials and logarithms."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.elementwise(types=np.exp)
def exp(x: Any) -> Any:
    return np.exp(x)


@exp.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * y


@ow.elementwise(types=np.log)
def log(x: Any) -> Any:
    return np.log(x)


@log.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy / x


@ow.elementwise(types=np.tanh)
def tanh(x: Any) -> Any:
    return np.tanh(x)


@tanh.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return dy * (1 - y * y)


@ow.elementwise(types=np.sqrt)
def sqrt(x: Any) -> Any:
    return np.sqrt(x)


@sqrt.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return 0.5 * dy / y


@ow.elementwise(types=np.square)
def square(x: Any) -> Any:
    return x * x


@square.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (2 * x)


@ow.elementwise(types=np.power)
def pow(x: Any, y: Any) -> Any:
    return x**y


@pow.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, power: Tensor) -> Any:
    # x**0 is constant and 0**p is flat in p, though the formulas would give 0 * inf for them.
    lowered = ow.where(power == 0, 0, power - 1)
    return dy * (power * x**lowered), dy * y * log(ow.where(x == 0, 1, x))
