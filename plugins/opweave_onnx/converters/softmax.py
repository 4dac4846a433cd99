"""Softmax, and logarithms of sums of exponentials that stay accurate where one term is nearly all."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_onnx.importing.layout import Layout, pointwise
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@ow.composite
def log_of_total(x: Tensor, *, axis: Any, keepdims: bool = True) -> Tensor:
    """log Σ exp(x), as the largest `x` plus log1p of the rest."""
    wide = ow.astype(x, np.promote_types(x.dtype, np.float32))
    peak = ow.max(wide, axis, True)
    below = wide < peak
    ties = ow.sum(ow.astype(~below, wide.dtype), axis, True) - 1
    total = peak + ow.log1p(ow.sum(ow.where(below, ow.exp(wide - peak), 0), axis, True) + ties)
    return ow.astype(total if keepdims else ow.squeeze(total, axis), x.dtype)


@log_of_total.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    return ow.nn.softmax(x, axis) * (dy if keepdims else ow.expand_dims(dy, axis))


@log_of_total.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, axis=(1,), keepdims=False, expect=np.log(np.exp(x).sum(1)))


def log_softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if any(x.shape[axis] == 0 for axis in axes):
        return x
    shifted = x - ow.stop_gradient(ow.max(x, axes, True))
    return shifted - log_of_total(shifted, axes)


def _softmax(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if not ow.dtypes.is_half(x.dtype) or any(x.shape[axis] == 0 for axis in axes):
        return ow.nn.softmax(x, axes)
    # ONNX defines it by these steps, and in float16 their roundings show.
    weights = ow.exp(x - ow.stop_gradient(ow.max(x, axes, True)))
    return ow.astype(weights / ow.sum(weights, axes, True), x.dtype)


@converter("Log", any_rank=True)
def _(node: Node) -> Tensor:
    x = node[0]
    if x.op is ow.sum and x.inputs[0].op is ow.exp and x.shape is not None and x.inputs[0].size != 0:
        return log_of_total(x.inputs[0].inputs[0], **x.attrs)  # a log-softmax that is written out
    return pointwise(ow.log, x)


def _axes(node: Node) -> tuple[int, ...]:
    """Return the axes to normalise over. Before opset 13, all axes from `axis` on count as one."""
    axis = ow.normalize_axis(node.attrs["axis"], node[0].ndim)
    return (axis,) if node.opset >= 13 else tuple(range(axis, node[0].ndim))


@converter("Softmax", "LogSoftmax")
def _(node: Node) -> Tensor:
    layout, function = Layout(node[0]), _softmax if node.op == "Softmax" else log_softmax
    return layout.restored(function(layout.tensors[0], layout.axes(_axes(node))))


@converter("Hardmax")
def _(node: Node) -> Tensor:
    x, axes = node[0], _axes(node)
    rows = ow.reshape(x, (*x.shape[: axes[0]], math.prod(x.shape[a] for a in axes), *x.shape[axes[-1] + 1 :]))
    return ow.reshape(ow.one_hot(ow.argmax(rows, axes[0]), rows.shape[axes[0]], axes[0]), x.shape)
