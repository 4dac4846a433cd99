"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Iterator

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_onnx.dtypes import dtype_of
from opweave_onnx.importing.layout import cast, pointwise
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor Greater IsNaN
    Less Log1p Reciprocal Sign Sin Sinh Sqrt Tan Where""".split()
_OTHER_NAME = {
    "And": "logical_and", "BitwiseAnd": "bitwise_and", "BitwiseNot": "bitwise_invert",
    "BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor", "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal", "Mul": "multiply", "Neg": "negative", "Not": "logical_not",
    "Or": "logical_or", "Round": "rint", "Sub": "subtract", "Xor": "logical_xor",
}  # fmt: skip
SAME_MEANING = {
    name: getattr(ow, _OTHER_NAME.get(name, name.lower())) for name in (*_SAME_NAME, *_OTHER_NAME)
}
_VARIADIC = {"Max": ow.maximum, "Min": ow.minimum, "Sum": ow.add, "Mean": ow.add}


@converter(*SAME_MEANING, any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(SAME_MEANING[node.op], *node.inputs)


@converter(*_VARIADIC, any_rank=True)
def _(node: Node) -> Tensor:
    y = pointwise(lambda *inputs: functools.reduce(_VARIADIC[node.op], inputs), *node.inputs)
    return pointwise(lambda y: y / len(node.sources), y) if node.op == "Mean" else y


@ow.composite
def truncated_divide(x: Tensor, y: Tensor) -> Tensor:
    """The quotient of integers, rounded towards 0."""
    return ow.where((x % y != 0) & ((x < 0) != (y < 0)), x // y + 1, x // y)


@truncated_divide.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([7, -7, 7, -6]), np.array([2, 2, -2, 2]), expect=np.array([3, -3, -3, -3]))


@converter("Div", any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(ow.divide if ow.dtypes.is_float(node[0].dtype) else truncated_divide, *node.inputs)


def _truncated_remainder(x: Tensor, y: Tensor) -> Tensor:
    if ow.dtypes.is_float(x.dtype):
        return ow.copysign(abs(x) % abs(y), x)
    return x - truncated_divide(x, y) * y


@converter("Mod", any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(node.choice("fmod", {0: ow.remainder, 1: _truncated_remainder}), *node.inputs)


@converter("Pow", any_rank=True)
def _(node: Node) -> Tensor:
    base, exponent = node[0], node.setting(1)
    common = (
        base.dtype
        if ow.dtypes.is_float(base.dtype)
        else np.dtype("f8" if ow.dtypes.is_float(exponent.dtype) else "i8")
    )
    return pointwise(ow.pow, cast(base, common), cast(exponent, common))


@converter("BitShift", any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(node.choice("direction", {"LEFT": ow.left_shift, "RIGHT": ow.right_shift}), *node.inputs)


@converter("IsInf", any_rank=True)
def _(node: Node) -> Tensor:
    above, below = bool(node.attrs["detect_positive"]), bool(node.attrs["detect_negative"])
    return pointwise(lambda x: ((x == math.inf) & above) | ((x == -math.inf) & below), node[0])


@converter("Clip", any_rank=True)
def _(node: Node) -> Tensor:
    if node.opset < 11:
        return pointwise(lambda x: ow.clip(x, node.attrs["min"], node.attrs["max"]), node[0])
    y = node[0]
    for limit, bound in ((ow.maximum, node.setting("min")), (ow.minimum, node.setting("max"))):
        y = y if bound is None else pointwise(limit, y, bound)
    return y


@converter("Cast", any_rank=True)
def _(node: Node) -> Tensor:
    return cast(node[0], dtype_of(node.attrs["to"]))


@converter("CastLike", any_rank=True)
def _(node: Node) -> Tensor:
    return cast(node[0], np.dtype(node.dtypes[1]))
