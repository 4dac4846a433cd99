"""The four operations, and the larger or smaller of two numbers."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.dtypes import COMPLEX
from opweave_math.samples import ANY, POSITIVE, sample_like


@ow.elementwise(types=np.add)
def add(x: Any, y: Any) -> Any:
    """`x + y`."""
    return x + y


@add.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return dy, dy


@ow.elementwise(types=np.subtract)
def subtract(x: Any, y: Any) -> Any:
    """`x - y`."""
    return x - y


@subtract.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _b: Tensor) -> Any:
    return dy, -dy


@ow.elementwise(types=np.multiply)
def multiply(x: Any, y: Any) -> Any:
    """`x * y`."""
    return x * y


@multiply.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy * b, dy * a


@ow.elementwise(types=np.divide)
def divide(x: Any, y: Any) -> Any:
    """`x / y`, which is a float even for integers."""
    return x / y


@ow.scalar_body(divide.function, dtypes=COMPLEX)
def _(x: Any, y: Any) -> Any:
    return np.divide(x, y)  # Numba's operator raises for a complex zero


@divide.gradient
def _(dy: Tensor, y: Tensor, _a: Tensor, b: Tensor) -> Any:
    return dy / b, -(dy * y) / b


@ow.elementwise(types=np.reciprocal)
def reciprocal(x: Any) -> Any:
    """`1 / x` in the dtype of `x`, so that integers beyond ±1 give 0."""
    return 1 / x


@ow.scalar_body(reciprocal.function, dtypes=COMPLEX)
def _(x: Any) -> Any:
    return np.reciprocal(x)


@reciprocal.gradient
def _(dy: Tensor, y: Tensor, _x: Tensor) -> Tensor:
    return -(dy * y) * y


@ow.elementwise(types=np.negative)
def negative(x: Any) -> Any:
    """`-x`."""
    return -x


@negative.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return -dy


@ow.elementwise(types=np.positive)
def positive(x: Any) -> Any:
    """`+x`."""
    return x


@positive.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return dy


@ow.elementwise(types=np.maximum)
def maximum(x: Any, y: Any) -> Any:
    """The larger of two; NaN if either is. Where they are equal, each gets half of the gradient."""
    return x if (x > y) | (x != x) else y


@ow.scalar_body(maximum.function, dtypes=COMPLEX)
def _(x: Any, y: Any) -> Any:
    return np.maximum(x, y)


@ow.elementwise(types=np.minimum)
def minimum(x: Any, y: Any) -> Any:
    """The smaller of two; NaN if either is. Where they are equal, each gets half of the gradient."""
    return x if (x < y) | (x != x) else y


@ow.scalar_body(minimum.function, dtypes=COMPLEX)
def _(x: Any, y: Any) -> Any:
    return np.minimum(x, y)


@maximum.gradient
@minimum.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Any:
    share = ow.where(ow.routing(a == b), 0.5 * dy, dy)
    return ow.Masked(share, a == y), ow.Masked(share, b == y)


def clip(x: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tensor:
    """`minimum(maximum(x, min), max)`. Either bound may be None, and may be named `a_min` or `a_max`."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise TypeError("clip: give each bound once, as a_min or min, and as a_max or max")
    low, high = a_min if min is None else min, a_max if max is None else max
    if not isinstance(x, Tensor):  # Python floats take the dtype of the bounds
        typed = ow.as_tensors([x, *(bound for bound in (low, high) if hasattr(bound, "dtype"))])[0]
        x = (
            positive(x) if typed.dtype.name in ("float32", "complex64") else typed
        )  # a number keeps its digits
    x = ow.as_tensor(x)
    if ow.dtypes.is_integer(x.dtype):  # a Python integer beyond the dtype's range bounds nothing
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    raised = x if low is None else maximum(x, low)
    return raised if high is None else minimum(raised, high)


sample_like(add, np.add, ANY, ANY)
sample_like(subtract, np.subtract, ANY, ANY)
sample_like(multiply, np.multiply, ANY, ANY)
sample_like(divide, np.divide, ANY, POSITIVE)
sample_like(reciprocal, np.reciprocal, POSITIVE)
sample_like(negative, np.negative, ANY)
sample_like(positive, np.positive, ANY)
sample_like(maximum, np.maximum, ANY, ANY)
sample_like(minimum, np.minimum, ANY, ANY)
