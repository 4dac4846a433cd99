"""Rewrites of arithmetic. None changes which results are NaN or infinite."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor, primitives
from opweave_math.arithmetic import add, divide, multiply, negative, positive, subtract
from opweave_math.comparisons import equal, greater, greater_equal, less, less_equal, not_equal, where
from opweave_math.conversions import _astype
from opweave_math.exponentials import pow, sqrt
from opweave_math.logic import bitwise_and, bitwise_invert, bitwise_or, logical_and, logical_not, logical_or
from opweave_math.reductions import any, max, min, sum

reshaped, uniform_value = primitives.reshaped, primitives.uniform_value
_MAX_MULTIPLIED_POWER = 4
_FOLDED: dict[Any, Any] = {
    add: np.add,
    subtract: np.subtract,
    multiply: np.multiply,
    divide: np.divide,
    negative: np.negative,
    equal: np.equal,
    not_equal: np.not_equal,
    less: np.less,
    less_equal: np.less_equal,
    greater: np.greater,
    greater_equal: np.greater_equal,
    logical_not: np.logical_not,
    bitwise_invert: np.invert,
}


@ow.rewrite(*_FOLDED)
def fold_numbers(y: Tensor, *inputs: Tensor) -> Tensor | None:
    """2 - 1 -> 1, so that other rules can see the number"""
    if uniform_value(inputs[0]) is None or None in (values := list(map(uniform_value, inputs))):
        return None
    with np.errstate(all="ignore"):
        return ow.constant(
            _FOLDED[y.op](*(x.dtype.type(v) for x, v in zip(inputs, values, strict=True))), y.dtype
        )


@ow.rewrite(_astype)
def fold_conversion(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor | None:
    """int64(True) -> 1. A float may have no integer."""
    if (known := uniform_value(x)) is None or ow.dtypes.is_inexact(x.dtype) or ow.dtypes.is_inexact(y.dtype):
        return None
    return ow.constant(np.array(known, x.dtype).astype(y.dtype))


@ow.rewrite(logical_and, bitwise_and, logical_or, bitwise_or)
def known_truth(y: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """a & True, a | False, a & a -> a;  a & False -> False;  a | True -> True"""
    if not a.dtype == b.dtype == bool:
        return None
    neutral = y.op in (logical_and, bitwise_and)
    for x, other in ((a, b), (b, a)):
        if (known := uniform_value(x)) is not None:
            return other if known == neutral else x
    return a if a is b else None


@ow.rewrite(where)
def known_condition(_y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """where(True, a, b), where(c, a, a) -> a;  where(c, where(c, a, _), b) -> where(c, a, b)"""
    if (known := uniform_value(condition)) is not None:
        return a if known else b
    if a is b:
        return a
    return where(condition, a.inputs[1], b) if a.op is where and a.inputs[0] is condition else None


@ow.rewrite(multiply, divide)
def by_one(y: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """a * 1, a / 1 -> a"""
    if ow.dtypes.is_complex(y.dtype):
        return None
    return a if uniform_value(b) == 1 else b if y.op is multiply and uniform_value(a) == 1 else None


@ow.rewrite(positive)
def unchanged(_y: Tensor, x: Tensor) -> Tensor:
    """+x -> x"""
    return x


@ow.rewrite(negative)
def double_negative(_y: Tensor, x: Tensor) -> Tensor | None:
    """--x -> x"""
    return x.inputs[0] if x.op is negative else None


@ow.rewrite(pow)
def small_power(y: Tensor, x: Tensor, power: Tensor) -> Tensor | None:
    """x ** 3 -> x * x * x"""
    known = uniform_value(power)
    if known == 0:
        return ow.constant(1, y.dtype)
    if known == 0.5 and ow.dtypes.is_float(y.dtype):
        return sqrt(x)  # as NumPy does
    if known == -1 and ow.dtypes.is_float(y.dtype):
        return 1 / x
    if known in range(1, _MAX_MULTIPLIED_POWER + 1):
        return math.prod([x] * (int(known.real) - 1), start=x)
    return None


@ow.rewrite(pow)
def half_power(y: Tensor, x: Tensor, power: Tensor) -> Tensor | None:
    """x ** 2.5 -> x * x * sqrt(x);  x ** -1.5 -> r * sqrt(r), where r = 1 / x"""
    known = uniform_value(power)
    if y.dtype not in (np.float32, np.float64) or known is None or known == 0.5:
        return None
    if not abs(known) < _MAX_MULTIPLIED_POWER or known % 1 != 0.5:
        return None
    base = where(x == -math.inf, math.inf, x + 0.0)  # such a power ignores the signs of infinity and of zero
    if known == -0.5:  # the reciprocal of a subnormal would overflow
        return 1 / sqrt(base)
    base = base if known > 0 else 1 / base
    return math.prod([base] * int(abs(known)), start=sqrt(base))


@ow.rewrite(sum, max, min, any)
def nothing_to_reduce(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor | None:
    """sum over axes of size 1 -> a reshape"""
    return reshaped(x, y.shape) if x.size == y.size else None
