"""Arithmetic and the elementary functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax.avals import dtype_of
from opweave_jax.ops import kinks
from opweave_jax.primitives.conversions import converted
from opweave_jax.primitives.integers import truncated_divide, truncated_remainder
from opweave_jax.primitives.known import known_number
from opweave_jax.table import primitive

_SAME_NAME = (
    "acos acosh add asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor imag log log1p nextafter "
    "real rsqrt sin sinh sqrt square tan tanh"
).split()
_AWAY_FROM_ZERO = 0  # in `lax.RoundingMethod`


def declare_equivalents(ops: dict[str, Callable[..., Tensor]]) -> None:
    """Declare the primitives that are one op of their operands, whatever their parameters say."""
    for name, op in ops.items():
        primitive(name)(lambda _, *operands, op=op: op(*operands))


declare_equivalents({name: getattr(ow, name) for name in _SAME_NAME})
declare_equivalents(
    {
        "add_any": ow.add,
        "clamp": kinks.clamp,
        "complex": ow.complex_from_parts,
        "conj": ow.conj,
        "is_finite": ow.isfinite,
        "neg": ow.negative,
        "sub": ow.subtract,
    }
)


@primitive("max", "min")
def _(equation: Any, x: Tensor, y: Tensor) -> Tensor:
    op, beats = (ow.maximum, ow.greater) if equation.primitive.name == "max" else (ow.minimum, ow.less)
    if not ow.dtypes.is_complex(x.dtype):
        # Of two zeros opweave gives the second, while to XLA -0.0 is less. This order serves a fixed 0.
        return op(y, x) if known_number(x if op is ow.maximum else y) == 0 else op(x, y)
    # XLA only compares complex numbers, so that a NaN does not always spread.
    wins = ow.where(ow.real(x) == ow.real(y), beats(ow.imag(x), ow.imag(y)), beats(ow.real(x), ow.real(y)))
    return ow.where(ow.routing(ow.isnan(x) | ow.isnan(y)), ow.where(wins, x, y), op(x, y))


@primitive("mul")
def _(equation: Any, x: Tensor, y: Tensor) -> Tensor:
    dtype = dtype_of(equation.outvars[0].aval.dtype)  # `out_dtype` may be wider
    return ow.astype(x, dtype) * ow.astype(y, dtype)


@primitive("div")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return truncated_divide(x, y) if ow.dtypes.is_integer(x.dtype) else x / y


@primitive("rem")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    return truncated_remainder(x, y) if ow.dtypes.is_integer(x.dtype) else ow.fmod(x, y)


@primitive("pow")
def _(_equation: Any, x: Tensor, y: Tensor) -> Tensor:
    power = ow.pow(x, converted(y, x.dtype))
    if known_number(y) == 0.5 and ow.dtypes.is_float(x.dtype):  # opweave takes the square root, as NumPy does
        return ow.where(ow.routing(x == -np.inf), np.inf, power + 0.0)
    return power


@primitive("integer_pow")
def _(equation: Any, x: Tensor) -> Tensor:
    exponent = int(equation.params["y"])
    return x if exponent == 1 else ow.square(x) if exponent == 2 else kinks.integer_power(x, exponent)


@primitive("abs")
def _(_equation: Any, x: Tensor) -> Tensor:
    return kinks.magnitude(x) if ow.dtypes.is_float(x.dtype) else ow.abs(x)


@primitive("sign")
def _(_equation: Any, x: Tensor) -> Tensor:
    if ow.dtypes.is_integer(x.dtype):
        return ow.sign(x)
    x = ow.stop_gradient(x)
    return ow.where(x == 0, x, ow.sign(x)) if ow.dtypes.is_float(x.dtype) else ow.sign(x)  # -0.0 stays


@primitive("round")
def _(equation: Any, x: Tensor) -> Tensor:
    if equation.params["rounding_method"] != _AWAY_FROM_ZERO:
        return ow.rint(x)
    whole = ow.trunc(x)  # adding a half first would round up the float just below it
    return ow.where(ow.abs(x - whole) >= 0.5, whole + ow.sign(x), whole)


@primitive("logistic")
def _(_equation: Any, x: Tensor) -> Tensor:
    return 1 / (1 + ow.exp(-x)) if ow.dtypes.is_complex(x.dtype) else ow.nn.sigmoid(x)


@primitive("atan2")
def _(_equation: Any, y: Tensor, x: Tensor) -> Tensor:
    if not ow.dtypes.is_complex(x.dtype):
        return ow.atan2(y, x)
    unit = np.array(1j, x.dtype)
    return -unit * ow.log((x + unit * y) / ow.sqrt(x * x + y * y))
