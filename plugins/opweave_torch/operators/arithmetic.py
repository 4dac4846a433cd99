"""The four operations, remainders, powers, signs and rounding."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import cast, choose, in_result_dtype, is_number, pointwise, promoted
from opweave_torch.table import operator

pointwise(ow.multiply, "aten.mul", "prims.mul")
pointwise(ow.negative, "aten.neg", "aten._neg_view", "aten._neg_view_copy", "prims.neg")
pointwise(lambda x: 1 / x, "aten.reciprocal", "prims.reciprocal")
pointwise(ow.floor, "aten.floor", "prims.floor")
pointwise(ow.ceil, "aten.ceil", "prims.ceil")
pointwise(ow.trunc, "aten.trunc", "prims.trunc")
pointwise(lambda x: x - ow.trunc(x), "aten.frac")
pointwise(ow.copysign, "aten.copysign")
pointwise(ow.gcd, "aten.gcd", "prims.gcd")
pointwise(ow.lcm, "aten.lcm")
pointwise(lambda x, values: ow.where(x == 0, values, cast(x > 0, x.dtype)), "aten.heaviside")


def _scaled(x: Any, factor: Any) -> Tensor:
    x, typed_factor = promoted(x, factor)
    return x if is_number(factor, 1) else x * typed_factor


@operator("aten.add", "prims.add")
def _(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return ow.add(*promoted(x, _scaled(other, alpha)))


@operator("aten.sub", "prims.sub")
def _(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return ow.subtract(*promoted(x, _scaled(other, alpha)))


@operator("aten.rsub")
def _(x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return ow.subtract(*promoted(other, _scaled(x, alpha)))


@operator("aten.addcmul")
def _(x: Tensor, first: Tensor, second: Tensor, *, value: Any = 1) -> Tensor:
    x, second = promoted(x, second)
    return x + _scaled(first, value) * second


@operator("aten.addcdiv")
def _(x: Tensor, first: Tensor, second: Tensor, *, value: Any = 1) -> Tensor:
    x, second = promoted(x, second)
    return x + _scaled(first, value) / second


@operator("aten.lerp")
def _(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    start, end, weight = promoted(start, end, weight)
    near = abs(weight) < 0.5  # from the nearer end, so that both ends are exact
    return choose(near, start, end) + choose(near, weight, weight - 1) * (end - start)


def _division(x: Any, divisor: Any) -> list[Tensor]:
    """Return both operands promoted. An integer divisor raises where it is 0."""
    x, y = promoted(x, divisor)
    if ow.dtypes.is_integer(y.dtype) and not (type(divisor) is int and divisor):
        y = ow.required(y, y != 0, "ZeroDivisionError: an integer is divided by zero")
    return [x, y]


def _truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    if ow.dtypes.is_inexact(x.dtype):
        return ow.trunc(x / y)
    floored = x // y
    return floored + cast(((x < 0) != (y < 0)) & (floored * y != x), x.dtype)


@operator("aten.div")
def _(x: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    divide: Any = {None: ow.divide, "floor": ow.floor_divide, "trunc": _truncated_quotient}[rounding_mode]
    return divide(*_division(x, other))


@operator("prims.div")
def _(x: Any, other: Any) -> Tensor:
    x, y = _division(x, other)
    return x / y if ow.dtypes.is_inexact(x.dtype) else _truncated_quotient(x, y)


@operator("aten.floor_divide")
def _(x: Any, other: Any) -> Tensor:
    return ow.floor_divide(*_division(x, other))


@operator("aten.remainder", "prims.remainder")
def _(x: Any, other: Any) -> Tensor:
    return ow.remainder(*_division(x, other))


@operator("aten.fmod", "prims.fmod")
def _(x: Any, other: Any) -> Tensor:
    return ow.fmod(*_division(x, other))


@operator("aten.pow", "prims.pow")
def _(base: Any, exponent: Any) -> Tensor:
    x, y = promoted(base, exponent)
    if ow.dtypes.is_bool(x.dtype):
        return x | ~y
    if ow.dtypes.is_inexact(x.dtype):
        return ow.rsqrt(x) if is_number(exponent, -0.5) and ow.dtypes.is_float(x.dtype) else x**y
    if type(exponent) is int and exponent >= 0:
        return x**y
    # A negative power of an integer is rounded towards 0, which leaves only those of 1 and -1.
    return ow.where((y < 0) & (abs(x) != 1), 0, x ** ow.where(y < 0, y & 1, y))


@operator("aten.abs", "prims.abs")
def _(x: Tensor) -> Tensor:
    return ow.abs(x)


@operator("aten.sign", "aten.sgn", "prims.sign")
def _(x: Tensor) -> Tensor:
    if ow.dtypes.is_float(x.dtype):
        return choose(ow.isnan(x), 0, ow.sign(x))
    return x if ow.dtypes.is_bool(x.dtype) else ow.sign(x)


@operator("aten.round", "prims.round")
def _(x: Tensor, *, decimals: int = 0) -> Tensor:
    return ow.round(*promoted(x), decimals)


@operator("aten.nextafter", "prims.nextafter")
def _(x: Tensor, other: Tensor) -> Tensor:
    return ow.nextafter(*in_result_dtype(x, other))


@operator("aten.frexp", "prims.frexp")
def _(x: Tensor) -> Any:
    return ow.frexp(x)


@operator("aten.ldexp")
def _(x: Tensor, other: Tensor) -> Tensor:
    if ow.dtypes.is_float(x.dtype) and ow.dtypes.is_integer(other.dtype):
        return ow.ldexp(x, cast(other, np.int64))
    x, other = promoted(x, other)
    return x * 2**other


@operator("aten.nan_to_num")
def _(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    return ow.nan_to_num(x, nan=0.0 if nan is None else nan, posinf=posinf, neginf=neginf)


pointwise(lambda x, y, z: x * y + z, "prims.fma")
