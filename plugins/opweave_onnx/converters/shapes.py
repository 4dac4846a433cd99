"""Shapes, and ops that rearrange, join or cut whole tensors."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing.layout import Layout, as_image, channels_last
from opweave_onnx.importing.limits import check_rank
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def rank_from(x: Tensor) -> int | None:
    """Return the length of a vector that holds a shape, if it is known."""
    if not isinstance(x.size, int):
        return None
    check_rank(x.size)
    return x.size


@converter("Shape")
def _(node: Node) -> Tensor:
    return ow.constant(node.shape(0)[node.attrs.get("start") : node.attrs.get("end")], np.int64)


@converter("Size")
def _(node: Node) -> Tensor:
    return ow.constant(math.prod(node.shape(0)), np.int64)


@converter("Reshape", reads=["shape"])
def _(node: Node) -> Tensor:
    x, node.rank = node[0], rank_from(node[1])
    copies = not node.attrs.get("allowzero")
    return ow.reshape(x, [x.shape[k] if copies and n == 0 else n for k, n in enumerate(node.sizes("shape"))])


@converter("Flatten")
def _(node: Node) -> Tensor:
    x, axis = node[0], node.attrs["axis"]
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for {x.ndim} dimensions")
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return ow.reshape(channels_last(x) if all(n == 1 for n in x.shape[2:]) else x, shape)


@converter("Squeeze", reads=["axes"])
def _(node: Node) -> Tensor:
    axes = node.integers("axes")
    return ow.squeeze(node[0], axes or None if node.opset < 13 else axes)


@converter("Unsqueeze", reads=["axes"])
def _(node: Node) -> Tensor:
    check_rank(len(axes := node.integers("axes")))
    return ow.expand_dims(node[0], axes)


@converter("Transpose")
def _(node: Node) -> Tensor:
    layout = Layout(node[0])
    axes = layout.axes(node.attrs.get("perm", range(layout.rank)[::-1]))
    return layout.tensors[0] if axes == tuple(range(layout.rank)) else ow.transpose(layout.tensors[0], axes)


@converter("Expand", reads=["shape"])
def _(node: Node) -> Tensor:
    x, length = node[0], rank_from(node[1])
    node.rank = None if length is None else max(length, x.ndim)
    return ow.broadcast_to(x, ow.broadcast_shapes(x.shape, node.sizes("shape")))


@converter("Tile", reads=["repeats"])
def _(node: Node) -> Tensor:
    node.rank = node[0].ndim
    if len(repeats := node.sizes("repeats")) != node.rank:
        raise ValueError(f"it needs {node.rank} repeats, not {len(repeats)}")
    return ow.tile(node[0], repeats)


@converter("Concat")
def _(node: Node) -> Tensor:
    layout = Layout(*node.inputs)
    return layout.restored(ow.concatenate(layout.tensors, layout.axis(node.attrs["axis"])))


@converter("Split", reads=["split"])
def _(node: Node) -> list[Tensor]:
    layout = Layout(node[0])
    (x,), axis, node.rank = layout.tensors, layout.axis(node.attrs["axis"]), layout.rank
    if not (sizes := node.sizes("split")):
        part = (x.shape[axis] + node.outputs - 1) // node.outputs
        last = x.shape[axis] - part * (node.outputs - 1) if node.opset >= 18 else part
        sizes = (*[part] * (node.outputs - 1), last)
    if len(sizes) != node.outputs or any(isinstance(n, int) and n < 0 for n in sizes):
        raise ValueError(f"it cannot give {node.outputs} parts of the sizes {sizes}")
    return [layout.restored(y) for y in ow.split_with_sizes(x, sizes, axis)]


@converter("Pad", reads=["pads", "axes"])
def _(node: Node) -> Tensor:
    layout = Layout(node[0])
    (x,), node.rank = layout.tensors, layout.rank
    pads, axes = node.sizes("pads"), layout.axes(node.integers("axes", range(x.ndim)))
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    mode = node.choice("mode", {mode: mode for mode in ("constant", "reflect", "edge", "wrap")})
    value = node.attrs.get("value") if node.opset < 11 else node.fixed("constant_value")
    if isinstance(value, Tensor):
        known = node.known("constant_value")
        value = ow.reshape(value, ()) if known is None or known.dtype == object else known.item()
    crop = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    crops, widths = min(pads, default=0) < 0, [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":  # the border mirrors what is left, whereas a constant one can itself be cropped
        return layout.restored(ow.pad(x[crop] if crops else x, widths, mode))
    y = ow.pad(x, widths, constant_values=value)
    return layout.restored(y[crop] if crops else y)


@converter("DepthToSpace", "SpaceToDepth")
def _(node: Node) -> Tensor:
    x, size = channels_last(node[0]), node.attrs["blocksize"]
    by_channel = node.choice("mode", {"DCR": False, "CRD": True}, "DCR")

    def regrouped(x: Tensor, inner: Any) -> Tensor:
        return (
            ow.reshape(ow.reshape(x, (*x.shape[:3], x.shape[3] // inner, inner)).mT, x.shape)
            if by_channel
            else x
        )

    if node.op == "DepthToSpace":
        return as_image(ow.depth_to_space(regrouped(x, size * size), size))
    return as_image(regrouped(ow.space_to_depth(x, size), x.shape[3]))


@converter("Trilu", reads=["k"])
def _(node: Node) -> Tensor:
    node.rank = node[0].ndim
    return (ow.triu if node.attrs["upper"] else ow.tril)(node[0], *node.sizes("k", (0,)))


@converter("ReverseSequence")
def _(node: Node) -> Tensor:
    return ow.reverse_sequence(node[0], node[1], node.attrs["time_axis"], node.attrs["batch_axis"])
