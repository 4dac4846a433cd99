"""Comparisons, logic, bits, and choices between values."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import cast, choose, in_common_dtype, in_result_dtype, pointwise
from opweave_torch.table import operator


def _comparison(function: Callable[..., Tensor], name: str) -> None:
    operator(f"aten.{name}", f"prims.{name}")(lambda x, other: function(*in_common_dtype(x, other)))


_comparison(ow.equal, "eq")
_comparison(ow.not_equal, "ne")
_comparison(ow.less, "lt")
_comparison(ow.less_equal, "le")
_comparison(ow.greater, "gt")
_comparison(ow.greater_equal, "ge")

operator("aten.isnan")(lambda x: ow.isnan(x))
operator("aten.isinf")(lambda x: ow.isinf(x))
operator("aten.isfinite", "prims.isfinite")(lambda x: ow.isfinite(x))
operator("aten.isposinf")(lambda x: ow.isinf(x) & (x > 0))
operator("aten.isneginf")(lambda x: ow.isinf(x) & (x < 0))
operator("aten.signbit", "prims.signbit")(lambda x: ow.signbit(x) if ow.dtypes.is_float(x.dtype) else x < 0)

for _name in ("and", "or", "xor", "not"):
    pointwise(getattr(ow, f"logical_{_name}"), f"aten.logical_{_name}")
    pointwise(getattr(ow, f"bitwise_{_name}"), f"aten.bitwise_{_name}", f"prims.bitwise_{_name}")
pointwise(ow.left_shift, "aten.bitwise_left_shift", "aten.__lshift__", "prims.shift_left")
pointwise(ow.right_shift, "aten.bitwise_right_shift", "aten.__rshift__", "prims.shift_right_arithmetic")

pointwise(ow.maximum, "aten.maximum", "prims.maximum")
pointwise(ow.minimum, "aten.minimum", "prims.minimum")
# Of two equal numbers, the first gets the gradient.
pointwise(lambda x, y: choose((x >= y) | ow.isnan(y), x, y), "aten.fmax", "prims.fmax")
pointwise(lambda x, y: choose((x <= y) | ow.isnan(y), x, y), "aten.fmin", "prims.fmin")


def _bounded(x: Tensor, bound: Any, beyond: Callable[..., Tensor]) -> Tensor:
    """Return `bound` where `x` is beyond it. On the bound, `x` keeps its whole gradient."""
    if bound is None:
        return x
    x, limit = in_result_dtype(x, bound)
    may_be_nan = ow.dtypes.is_float(x.dtype) and (isinstance(bound, Tensor) or bound != bound)
    return choose(beyond(x, limit) | ow.isnan(limit) if may_be_nan else beyond(x, limit), limit, x)


@operator("aten.clamp", "aten.clamp_min")
def _(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if isinstance(low, Tensor) and isinstance(high, Tensor):  # where they meet, `low` gets no gradient
        low = choose(low == high, ow.stop_gradient(low), low)
    return _bounded(_bounded(x, low, ow.less), high, ow.greater)


@operator("aten.clamp_max")
def _(x: Tensor, high: Any) -> Tensor:
    return _bounded(x, high, ow.greater)


@operator("aten.where.self", "prims.where")
def _(condition: Tensor, x: Any, other: Any) -> Tensor:
    return ow.where(cast(condition, np.bool_), *in_result_dtype(x, other))


@operator("aten.masked_fill")
def _(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return ow.where(mask, *in_result_dtype(value, x))
