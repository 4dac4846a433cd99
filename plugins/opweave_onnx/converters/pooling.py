"""Pooling, with channels last."""

import math
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.sliding import (
    Slide,
    as_attribute,
    pads_of,
    per_axis,
    plain_padding,
    slides_of,
    sliding_windows,
)
from opweave_onnx.dtypes import lowest
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.layout import as_image, channels_last
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _taps(slides: Sequence[Slide]) -> tuple[int, ...]:
    """Return the axes that span one window in the result of `sliding_windows`."""
    return tuple(range(1 + len(slides), 1 + 2 * len(slides)))


def _plain_options(x: Tensor, slides: Sequence[Slide]) -> tuple[Any, ...] | None:
    """Return the arguments for the pooling of `ow.nn`, or None if that cannot do it."""
    padding = plain_padding(slides, x.shape[1:-1])
    if padding is None or any(
        s.dilation > 1 or max(p) >= s.size for s, p in zip(slides, padding, strict=True)
    ):
        return None
    return (
        [s.size for s in slides],
        [s.stride for s in slides],
        padding if any(map(any, padding)) else "VALID",
    )


def _image_and_slides(node: Node) -> tuple[Tensor, list[Slide]]:
    x = channels_last(node[0])
    return x, slides_of(node, x.shape[1:-1], node.attrs["kernel_shape"])


@converter("MaxPool")
def _(node: Node) -> list[Tensor]:
    x, slides = _image_and_slides(node)
    options = _plain_options(x, slides)
    if options and node.outputs == 1:
        pool = (ow.nn.max_pool1d, ow.nn.max_pool2d, ow.nn.max_pool3d)[len(slides) - 1]
        return [as_image(pool(x, *options))]
    windows = sliding_windows(x, as_attribute(slides), lowest(x.dtype))
    batch, *lengths, channels = x.shape
    if node.choice("storage_order", {0: False, 1: True}):
        places = ow.transpose(ow.positions((batch, channels, *lengths[::-1])), (0, *range(x.ndim - 1, 0, -1)))
    else:
        places = channels_last(ow.positions((batch, channels, *lengths)))
    indices = ow.argmax_of(windows, sliding_windows(places, as_attribute(slides), 2**62), _taps(slides))
    return [as_image(ow.max(windows, _taps(slides))), as_image(indices)]


@converter("AveragePool")
def _(node: Node) -> Tensor:
    x, slides = _image_and_slides(node)
    if (
        node.attrs["count_include_pad"]
        and node.attrs.get("ceil_mode")
        and any(s.dilation > 1 for s in slides)
    ):
        # ONNX's own cases count what overhangs the padding, and ONNX Runtime does not.
        raise UnsupportedError("ceil_mode, count_include_pad and dilations together")
    counts_padding = node.attrs["count_include_pad"] and any(s.before != 0 or s.after != 0 for s in slides)
    if not counts_padding and (options := _plain_options(x, slides)):
        pool = (ow.nn.avg_pool1d, ow.nn.avg_pool2d, ow.nn.avg_pool3d)[len(slides) - 1]
        return as_image(pool(x, *options))
    totals = ow.sum(sliding_windows(x, as_attribute(slides)), _taps(slides))
    lengths = x.shape[1:-1]
    if counts_padding:  # but not what `ceil_mode` adds beyond it
        lengths = [s.before + n + s.after for s, n in zip(slides, lengths, strict=True)]
        slides = [slide._replace(before=0) for slide in slides]
    counts = ow.sum(sliding_windows(ow.ones((1, *lengths, 1), x.dtype), as_attribute(slides)), _taps(slides))
    return as_image(totals / counts)


@converter("LpPool")
def _(node: Node) -> Tensor:
    x, slides = _image_and_slides(node)
    return as_image(
        ow.vector_norm(sliding_windows(x, as_attribute(slides)), _taps(slides), ord=node.attrs["p"])
    )


@converter("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _(node: Node) -> Tensor:
    x = channels_last(node[0])
    axes = tuple(range(1, x.ndim - 1))
    if node.op == "GlobalLpPool":
        return as_image(ow.vector_norm(x, axes, True, node.attrs["p"]))
    return as_image((ow.max if node.op == "GlobalMaxPool" else ow.mean)(x, axes, True))


@converter("MaxUnpool", reads=["output_shape"])
def _(node: Node) -> Tensor:
    x, node.rank = node[0], node[0].ndim
    rank = x.ndim - 2
    axes = zip(
        x.shape[2:],
        node.attrs["kernel_shape"],
        per_axis(node, "strides", rank),
        pads_of(node, rank),
        strict=True,
    )
    shape = (*x.shape[:2], *((n - 1) * stride + size - sum(pads) for n, size, stride, pads in axes))
    if node.sizes("output_shape", shape) != shape:
        # ONNX's own cases read the indices in the inferred shape, and ONNX Runtime in the given one.
        raise UnsupportedError("an output_shape other than the inferred one")
    return ow.reshape(ow.scatter_set(ow.zeros(math.prod(shape), x.dtype), node[1], x), shape)
