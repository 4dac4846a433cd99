"""Normalisation."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.sliding import sliding_windows
from opweave_onnx.dtypes import dtype_of
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.layout import as_image, channels_last
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@converter("BatchNormalization")
def _(node: Node) -> list[Tensor]:
    x = channels_last(node[0]) if node[0].ndim > 1 else node[0][:, None]
    scale, offset, epsilon = node[1], node[2], node.attrs["epsilon"]
    # Statistics are variables that a user may assign, but no gradient reaches them.
    moving = [ow.stop_gradient(node[k]) for k in (3, 4)]
    if node.opset < 14 and any(node.proto.output[1:]):
        raise UnsupportedError("the training outputs of opsets before 14")
    training = node.attrs.get("training_mode")
    y = ow.nn.batch_norm(x, scale, offset, *(() if training else moving), epsilon=epsilon)
    y = as_image(y) if node[0].ndim > 1 else y[:, 0]
    if not training:
        return [y]
    keep = node.attrs["momentum"]
    return [
        y,
        *(keep * old + (1 - keep) * new for old, new in zip(moving, ow.nn.batch_moments(x), strict=True)),
    ]


def _by_group(node: Node, groups: Any) -> Tensor:
    """The image with its channels last, normalised over its pixels and each group of channels."""
    return ow.nn.group_norm(channels_last(node[0]), groups=groups, epsilon=node.attrs["epsilon"])


@converter("InstanceNormalization")
def _(node: Node) -> Tensor:
    return as_image(_by_group(node, node[0].shape[1]) * node[1] + node[2])


@converter("GroupNormalization")
def _(node: Node) -> Tensor:
    groups, scale, offset = node.attrs["num_groups"], node[1], node[2]
    if node.opset < 21:  # one for each group
        scale, offset = (ow.repeat(value, node[0].shape[1] // groups) for value in (scale, offset))
    return as_image(_by_group(node, groups) * scale + offset)


@converter("LayerNormalization", any_rank=True)
def _(node: Node) -> list[Tensor]:
    x, scale, offset, epsilon = node[0], node[1], node[2], node.attrs["epsilon"]
    statistics = [dtype_of(node.attrs["stash_type"]) for _ in range(1, node.outputs)]
    node.expected = [ow.Spec(None, dtype) for dtype in (x.dtype, *statistics)]
    axes = tuple(range(ow.normalize_axis(node.attrs["axis"], x.ndim), x.ndim))
    if all(value is None or value.shape == x.shape[axes[0] :] for value in (scale, offset)):
        y = ow.nn.layer_norm(x, scale, offset, axes, epsilon)
    else:
        y = ow.nn.layer_norm(x, axis=axes, epsilon=epsilon) * scale + (0 if offset is None else offset)
    if not statistics:
        return [y]
    wide = ow.astype(x, statistics[0])
    return [y, ow.mean(wide, axes, True), ow.rsqrt(ow.var(wide, axes, True) + epsilon)]


@converter("MeanVarianceNormalization")
def _(node: Node) -> Tensor:
    # ONNX's own body takes E[x²] - E[x]², which cancels for data far from zero.
    axes, epsilon = tuple(node.attrs["axes"]) or None, node.attrs.get("epsilon", 1e-9)
    center, scale = ow.center_and_scale(node[0], axes)
    near = (node[0] - center) / scale
    return (near - ow.mean(near, axes, True)) / (ow.std(near, axes, True) + epsilon / scale)


@converter("LpNormalization")
def _(node: Node) -> Tensor:
    x = ow.astype(node[0], np.promote_types(node[0].dtype, np.float32))  # the norm may overflow float16
    norm = ow.vector_norm(x, node.attrs["axis"], True, node.choice("p", {1: 1, 2: 2}))
    return ow.where(norm == 0, 0, x / norm)


@converter("LRN")
def _(node: Node) -> Tensor:
    x, attrs, size = channels_last(node[0]), node.attrs, node.attrs["size"]
    x = ow.astype(x, np.promote_types(x.dtype, np.float32))  # squares soon overflow float16
    squares = ow.reshape(x * x, (math.prod(x.shape[:-1]), x.shape[-1], 1))
    windows = sliding_windows(squares, ((size, 1, 1, (size - 1) // 2, size // 2, x.shape[-1]),))
    totals = ow.reshape(ow.sum(windows, 2), x.shape)
    return as_image(x / (attrs["bias"] + attrs["alpha"] / size * totals) ** attrs["beta"])
