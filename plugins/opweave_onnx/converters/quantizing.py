"""Linear quantization to 8 bits or more. Products are summed in float64, which is exact for them."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.convolution import convolved, filter_axes
from opweave_onnx.dtypes import dtype_of, highest, lowest
from opweave_onnx.importing.layout import as_image, channels_last
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _spread(value: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """Shape a scale or zero point to broadcast against `x`: per tensor, per slice or per block."""
    if value.size == 1 and not block:
        return ow.reshape(value, ())
    axis = ow.normalize_axis(axis, x.ndim)
    if block:
        return ow.take(value, ow.arange(x.shape[axis]) // block, axis)
    return ow.reshape(value, [-1 if k == axis else 1 for k in range(x.ndim)])


def _saturated(x: Tensor, zero: Any, dtype: np.dtype) -> Tensor:
    return ow.astype(ow.clip(ow.rint(ow.astype(x, np.float64)) + zero, lowest(dtype), highest(dtype)), dtype)


def _scale_and_zero(node: Node) -> list[Any]:
    options = node[0], node.attrs.get("axis", 1), node.attrs.get("block_size", 0)
    return [0 if (value := node.fixed(k)) is None else _spread(value, *options) for k in (1, 2)]


@converter("QuantizeLinear", any_rank=True)
def _(node: Node) -> Tensor:
    dtype = node.result_dtype(0) or np.dtype("uint8")
    node.expected = [ow.Spec(None, dtype)]
    scale, zero = _scale_and_zero(node)
    precision = dtype_of(node.attrs["precision"]) if node.attrs.get("precision") else scale.dtype
    quotient = ow.astype(node[0], precision) / ow.astype(scale, precision)
    return _saturated(quotient, zero, dtype)


@converter("DequantizeLinear", any_rank=True)
def _(node: Node) -> Tensor:
    dtype = node.result_dtype(0) or node.dtypes[1]
    node.expected = [ow.Spec(None, dtype)]
    scale, zero = _scale_and_zero(node)
    steps = ow.astype(ow.astype(node[0], np.int32) - zero, np.float32)
    return ow.astype(steps * scale, dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    wide = ow.astype(x, np.float64)
    return wide if zero is None else wide - (zero if zero.ndim > 1 else _spread(zero, x, axis))


def _contraction(node: Node, a: int, a_zero: int, b: int, b_zero: int) -> Tensor:
    if "MatMul" in node.op:
        return _centred(node[a], node[a_zero], -2) @ _centred(node[b], node[b_zero], -1)
    filter = _centred(node.transposed(b, filter_axes(node[a].ndim)), node[b_zero], -1)
    return convolved(node, _centred(channels_last(node[a]), node[a_zero], -1), filter)


@converter("MatMulInteger", "ConvInteger")
def _(node: Node) -> Tensor:
    y = ow.astype(_contraction(node, 0, 2, 1, 3), np.int64)
    return as_image(y) if node.op == "ConvInteger" else y


@converter("QLinearMatMul", "QLinearConv")
def _(node: Node) -> Tensor:
    y = _contraction(node, 0, 2, 3, 5) + (0 if node[8] is None else node[8])
    scales = [node.fixed(k) for k in (1, 4, 6)]
    a, b, out = (s if s.ndim > 1 else _spread(s, y, k) for s, k in zip(scales, (-2, -1, -2), strict=True))
    y = _saturated(y * (a * b / out), _spread(node[7], y, -2), node[7].dtype)
    return as_image(y) if node.op == "QLinearConv" else y
