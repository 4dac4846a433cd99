"""Rounding, and division with a remainder."""

import math
import operator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.conversions import astype
from opweave_math.dtypes import INTEGERS, SIGNED
from opweave_math.samples import ANY, POSITIVE, sample_like


@ow.elementwise(types=np.floor)
def floor(x: Any) -> Any:
    """The largest whole number that is not above `x`."""
    return np.floor(x)


@ow.elementwise(types=np.ceil)
def ceil(x: Any) -> Any:
    """The smallest whole number that is not below `x`."""
    return np.ceil(x)


@ow.elementwise(types=np.trunc)
def trunc(x: Any) -> Any:
    """The next whole number towards 0."""
    return np.trunc(x)


@ow.scalar_body(floor.function, ceil.function, trunc.function, dtypes=("bool", *INTEGERS))
def _(x: Any) -> Any:
    return x  # by way of a float, a large integer would lose digits


@ow.elementwise(types=np.rint)
def rint(x: Any) -> Any:
    """The nearest whole number, as a float. Halves go to the even one."""
    return np.rint(x)


@ow.composite(any_rank=True)
def round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """`x` rounded to `decimals` places, or to tens, hundreds and so on below 0. Halves go to the even one."""
    scale = 10.0 ** abs(operator.index(decimals))
    if ow.dtypes.is_integer(x.dtype):
        return x if decimals >= 0 else _round_integer(x, 10**-decimals // 2)
    if decimals == 0:
        return rint(x)
    if decimals > 0:
        return rint(x * scale) / scale
    return astype(rint(x / scale) * scale, x.dtype)


def _round_integer(x: Tensor, half: int) -> Tensor:
    """The nearest multiple of `2 * half`. Floats would lose digits, and cannot be cast at the limits."""
    if half > np.iinfo(x.dtype).max:
        return x * 0
    wide = x if x.dtype == np.uint64 else astype(x, np.int64)
    halves = wide // half
    down_to_even = (halves * half == wide) & (halves & 3 == 1)
    return astype((halves + (halves & 1) - 2 * astype(down_to_even, wide.dtype)) * half, x.dtype)


@ow.elementwise(types=np.floor_divide)
def floor_divide(x: Any, y: Any) -> Any:
    """`x // y`. An integer divided by 0 gives 0, and the lowest one divided by -1 gives itself."""
    return x // y


@ow.scalar_body(floor_divide.function, dtypes=SIGNED)
def _(x: Any, y: Any) -> Any:
    return -x if y == -1 else x // y


@ow.scalar_body(floor_divide.function, operator.floordiv, np.floor_divide)
def _(x: Any, y: Any) -> Any:
    # floor(x / y) is one too large where the division rounds up to a whole number, as in 1 // 0.1.
    rest = np.fmod(x, y)
    near = (x - rest) / y - (1.0 if (rest != 0) & ((rest < 0) != (y < 0)) else 0.0)
    whole = np.floor(near) + (1.0 if near - np.floor(near) > 0.5 else 0.0)  # a tie goes down, as in NumPy
    return x / y if y == 0 else math.copysign(whole, x / y)


@ow.elementwise(types=np.remainder)
def remainder(x: Any, y: Any) -> Any:
    """`x % y`, which has the sign of `y`. For integers, `x % 0` is 0."""
    return x % y


@ow.scalar_body(remainder.function, operator.mod, np.remainder)
def _(x: Any, y: Any) -> Any:
    rest = np.fmod(x, y)
    return math.copysign(rest + y if (rest != 0) & ((rest < 0) != (y < 0)) else rest, y)


@remainder.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, b: Tensor) -> Any:
    return dy, -(dy * floor_divide(a, b))


@ow.elementwise(name="nextafter", types=np.nextafter)
def _nextafter(x: Any, y: Any) -> Any:
    """The float next to `x` in the direction of `y`."""
    return np.nextafter(x, y)


def _real_types(*dtypes: np.dtype, **_limits: float) -> list[np.dtype]:
    if ow.dtypes.is_complex(dtype := np.result_type(*dtypes)):
        raise TypeError(f"{dtype} numbers have no order")
    return [dtype] * 3


@ow.elementwise(name="nextafter_half", types=_real_types)
def _nextafter_half(
    x: Any, y: Any, *, step: float = 2.0**-11 + 2.0**-21, least: float = 2.0**-24, most: float = 65504.0
) -> Any:
    """`nextafter` for 16 bits, which are computed in float32: a step of just over half the spacing."""
    if (x == y) | (x != x) | (y != y):
        return y if x == x else x
    if math.isinf(x):
        return math.copysign(most, x)
    moved = x + math.copysign(max(abs(x) * step, least), y - x)
    return math.copysign(0.0, x) if moved == 0 else moved


@_nextafter.gradient
@_nextafter_half.gradient
def _(dy: Tensor, _y: Tensor, _a: Tensor, _b: Tensor, **_limits: float) -> Any:
    return dy, None


def nextafter(x: Any, y: Any) -> Tensor:
    """The float next to `x` in the direction of `y`."""
    result = _nextafter(x, y)
    if not ow.dtypes.is_half(result.dtype):
        return result
    limits = np.finfo(result.dtype)
    eps, least, most = map(float, (limits.eps, limits.smallest_subnormal, limits.max))
    return _nextafter_half(*result.inputs, step=(eps + eps**2) / 2, least=least, most=most)


@_nextafter_half.samples
def _(rng: np.random.Generator) -> Any:
    x, y = rng.normal(size=(2, 7)).astype(np.float16)
    yield ow.Sample(x, y, expect=np.nextafter(x, y))


for _op in (floor, ceil, trunc, rint, floor_divide):
    _op.no_gradient()

sample_like(floor, np.floor, ANY)
sample_like(ceil, np.ceil, ANY)
sample_like(trunc, np.trunc, ANY)
sample_like(rint, np.rint, ANY)
sample_like(round, np.round, (-50.0, 50.0), decimals=-1)
sample_like(floor_divide, np.floor_divide, ANY, POSITIVE)
sample_like(remainder, np.remainder, ANY, POSITIVE)
sample_like(_nextafter, np.nextafter, ANY, ANY)
