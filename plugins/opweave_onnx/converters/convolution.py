"""Convolution and its transpose, with channels last and filters as (*taps, inputs, outputs)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_onnx.converters.sliding import (
    Slide,
    as_attribute,
    as_windows,
    odd_pixel_first,
    pads_of,
    per_axis,
    plain_padding,
    slides_of,
    sliding_windows,
)
from opweave_onnx.importing.layout import as_image, channels_last
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@ow.contraction
def convolve_nd(x: Operand, filter: Operand, *, slides: Any, groups: int) -> Any:
    """A convolution whose windows may overhang their padding, with each group on an axis of its own."""
    ow.same_size(filter.shape[-1] % groups, 0, "the filter's outputs do not divide into the groups")
    return ow.nn.convolution_sum(x, filter, as_windows(slides), groups)


@convolve_nd.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, filter = rng.normal(size=(2, 3, 4)), rng.normal(size=(2, 4, 5))
    expected = x[:, :2] @ filter[0] + x[:, 1:] @ filter[1]
    yield Sample(x, filter, slides=((2, 1, 1, 0, 0, 2),), groups=1, expect=expected[:, :, None])


def filter_axes(rank: int) -> tuple[int, ...]:
    """Return the permutation from ONNX's order of a filter's axes to opweave's."""
    return (*range(2, rank), 1, 0)


def _groups(node: Node) -> int:
    if node.attrs["group"] < 1:
        raise ValueError("group must be positive")
    return node.attrs["group"]


def convolved(node: Node, x: Tensor, filter: Tensor) -> Tensor:
    """Convolve an image that has its channels last, by the node's attributes."""
    slides, groups = slides_of(node, x.shape[1:-1], filter.shape[:-2]), _groups(node)
    if (padding := plain_padding(slides, x.shape[1:-1])) is not None:
        strides, dilations = [s.stride for s in slides], [s.dilation for s in slides]
        convolve = (ow.nn.conv1d, ow.nn.conv2d, ow.nn.conv3d)[len(slides) - 1]
        return convolve(x, filter, strides, padding, dilations, groups)
    y = convolve_nd(x, filter, as_attribute(slides), groups)
    return ow.reshape(y, (*y.shape[:-2], filter.shape[-1]))


@converter("Conv")
def _(node: Node) -> Tensor:
    y = convolved(node, channels_last(node[0]), node.transposed(1, filter_axes(node[0].ndim)))
    return as_image(y if node[2] is None else y + node[2])


@converter("ConvTranspose")
def _(node: Node) -> Tensor:
    x, filter, groups = channels_last(node[0]), node.transposed(1, filter_axes(node[0].ndim)), _groups(node)
    rank, first = x.ndim - 2, odd_pixel_first(node)
    wanted = node.attrs.get("output_shape", (None,) * rank)[-rank:]
    options = per_axis(node, "strides", rank), per_axis(node, "dilations", rank), pads_of(node, rank)
    slides, lengths = [], []
    for places, size, length, extra, stride, dilation, (before, after) in zip(
        x.shape[1:-1],
        filter.shape[:-2],
        wanted,
        per_axis(node, "output_padding", rank, 0),
        *options,
        strict=True,
    ):
        whole = stride * (places - 1) + extra + (size - 1) * dilation + 1
        if length is None:
            length = whole - before - after if first is None else places * stride
        if first is not None or "output_shape" in node.attrs:
            before = (ow.size_from(max, whole - length, 0) + (first is not False)) // 2
        slides.append(Slide(size, stride, dilation, before, whole - extra - length - before, places))
        lengths.append(length)
    ow.same_size(x.shape[-1], filter.shape[-1], "x has {} channels but the filter expects {}")
    like = ow.zeros((x.shape[0], *lengths, filter.shape[-2] * groups), x.dtype)
    grouped = ow.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    y = convolve_nd.gradient_for(0, grouped, like, filter, as_attribute(slides), groups)
    return as_image(y if node[2] is None else y + node[2])


@converter("Col2Im", reads=["image_shape", "block_shape"])
def _(node: Node) -> Tensor:
    x, lengths, sizes = node[0], node.sizes("image_shape"), node.sizes("block_shape")
    slides, rank = slides_of(node, lengths, sizes), len(sizes)
    channels = x.shape[1] // math.prod(sizes)
    blocks = ow.reshape(x, (x.shape[0], channels, *sizes, *(slide.places for slide in slides)))
    blocks = ow.transpose(blocks, (0, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 1))
    like = ow.zeros((x.shape[0], *lengths, channels), x.dtype)
    return as_image(sliding_windows.adjoint(like, blocks, as_attribute(slides)))
