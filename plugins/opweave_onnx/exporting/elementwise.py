"""Rules for elementwise ops. `formulas` has those for the float functions that ONNX lacks."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.arithmetic import SAME_MEANING
from opweave_onnx.dtypes import code_of
from opweave_onnx.exporting import formulas, integers
from opweave_onnx.exporting.rules import native, rule, select, widened

_NAMES = {op.name: name for name, op in SAME_MEANING.items() if name not in ("Expm1", "Log1p", "Where")}
_NAMES |= {"divide": "Div", "maximum": "Max", "minimum": "Min", "pow": "Pow", "isinf": "IsInf"}
_NAMES |= {"relu": "Relu", "log": "Log", "tanh": "Tanh"}
_ON_BOOLS = {"add": "Or", "maximum": "Or", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
_ON_BOOLS |= {"multiply": "And", "minimum": "And", "bitwise_and": "And"}
_ON_INTEGERS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("floor", "ceil"), lambda x: x),
    **dict.fromkeys(("isnan", "isinf"), lambda x: ow.zeros(x.shape, bool)),
    "negative": lambda x: 0 - x,
    "pow": integers.power,
    "relu": lambda x: ow.maximum(x, ow.constant(0, x.dtype)),
    "maximum": lambda x, y: select(x > y, x, y),
    "minimum": lambda x, y: select(x < y, x, y),
}


@rule(*_NAMES)
def _(y: Tensor, *inputs: Tensor) -> Tensor:
    op: Any = y.op
    name, kind = op.name, ow.dtypes.kind(inputs[-1].dtype)
    if name.startswith("logical_"):
        inputs = tuple(ow.astype(x, bool) for x in inputs)
    elif kind == "b" and name in _ON_BOOLS:
        return native(_ON_BOOLS[name], y, *inputs)
    elif kind in "biu" and name in _ON_INTEGERS:
        return _ON_INTEGERS[name](*inputs)
    elif kind == "b" and name != "equal":
        return ow.astype(op(*(ow.astype(x, np.uint8) for x in inputs)), y.dtype)
    elif name in ("isinf", "sign") and ow.dtypes.is_half(inputs[0].dtype):  # whose Sign may give 0 for NaN
        return ow.astype(op(widened(inputs[0])), y.dtype)
    return native(_NAMES[name], y, *inputs)


@rule("where")
def _(_y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if not _may_be_minus_zero(a):
        return select(condition, a, b)
    opposite = condition ^ True  # a runtime would fuse a Not, and swap the two back
    if not _may_be_minus_zero(b):
        return select(opposite, b, a)
    return select(opposite, 1, a) * select(condition, 1, b)


def _may_be_minus_zero(x: Tensor) -> bool:
    if not ow.dtypes.is_float(x.dtype) or x.op.kind != "constant":
        return ow.dtypes.is_float(x.dtype)
    return bool(np.signbit(x.attrs["value"][x.attrs["value"] == 0]).any())


@rule("astype")
def _(y: Tensor, x: Tensor, **_attrs: Any) -> Tensor:
    return native("Cast", y, x, to=code_of(y.dtype))


@rule("remainder", "floor_divide")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if not ow.dtypes.is_float(y.dtype):
        return (integers.remainder if y.op.name == "remainder" else integers.floor_divide)(a, b)
    formula = formulas.float_remainder if y.op.name == "remainder" else formulas.float_floor_divide
    return ow.astype(formula(widened(a), widened(b)), y.dtype)


@rule("bitwise_left_shift", "bitwise_right_shift")
def _(y: Tensor, x: Tensor, count: Tensor) -> Tensor:
    return integers.shifted(x, count, left=y.op.name == "bitwise_left_shift")


@rule("round")
def _(y: Tensor, x: Tensor, *, decimals: int) -> Tensor | None:
    """A runtime keeps float16 intermediates in float32 unless it is told to round them."""
    if not ow.dtypes.is_half(x.dtype) or not decimals:
        return None
    scale = widened(ow.as_tensor(10.0 ** abs(decimals), x.dtype))
    there, back = (ow.multiply, ow.divide) if decimals > 0 else (ow.divide, ow.multiply)
    scaled = widened(ow.astype(there(widened(x), scale), x.dtype))
    return ow.astype(back(ow.rint(scaled), scale), x.dtype)


@rule("truncated_divide")
def _(y: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    return integers.truncated_divide(a, b) if a.dtype == b.dtype and ow.dtypes.is_integer(a.dtype) else None


_ON_ANY: dict[str, Callable[..., Tensor]] = {
    "isfinite": lambda x: ~(ow.isnan(x) | ow.isinf(x)),
    "not_equal": lambda x, y: ~(x == y),
    "relu6": lambda x: ow.clip(x, 0, 6),
    "square": lambda x: x * x,
    "trunc": lambda x: select(x > 0, ow.floor(x), ow.ceil(x)),
    **dict.fromkeys(("positive", "real", "conj"), lambda x: x),
}


@rule(*_ON_ANY)
def _(y: Tensor, *inputs: Tensor) -> Tensor | None:
    return None if ow.dtypes.is_complex(inputs[0].dtype) else ow.astype(_ON_ANY[y.op.name](*inputs), y.dtype)
