"""The four operations, and what only looks at signs and sizes."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.elementwise(types=np.add)
def add(x: Any, y: Any) -> Any:
    return x + y


@add.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return dy, dy


@ow.elementwise(types=np.subtract)
def subtract(x: Any, y: Any) -> Any:
    return x - y


@subtract.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return dy, -dy


@ow.elementwise(types=np.multiply)
def multiply(x: Any, y: Any) -> Any:
    return x * y


@multiply.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy * b, dy * a


@ow.elementwise(types=np.divide)
def divide(x: Any, y: Any) -> Any:
    return x / y


@divide.gradient
def _(dy: Tensor, y: Tensor, _a: Tensor, b: Tensor) -> Any:
    return dy / b, -(dy * y) / b


@ow.elementwise(types=np.negative)
def negative(x: Any) -> Any:
    return -x


@negative.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return -dy


@ow.elementwise(types=np.positive)
def positive(x: Any) -> Any:
    return x


@positive.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return dy


@ow.elementwise(types=np.absolute)
def abs(x: Any) -> Any:
    return np.abs(x)


@abs.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor) -> Tensor:
    return dy * (ow.astype(x > 0, x.dtype) - ow.astype(x < 0, x.dtype))


@ow.elementwise(types=np.maximum)
def maximum(x: Any, y: Any) -> Any:
    """The larger of two; NaN if either is. Where they are equal, each gets half of the gradient."""
    return x if (x > y) | (x != x) else y


@ow.elementwise(types=np.minimum)
def minimum(x: Any, y: Any) -> Any:
    """The smaller of two; NaN if either is. Where they are equal, each gets half of the gradient."""
    return x if (x < y) | (x != x) else y


@maximum.gradient
@minimum.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    share = ow.where(a == b, 0.5 * dy, dy)
    return ow.Masked(share, a == y), ow.Masked(share, b == y)
