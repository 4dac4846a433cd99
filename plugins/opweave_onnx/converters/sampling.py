"""GridSample, with gradients for the image and the grid."""

import functools
import itertools
import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing.layout import as_image, channels_last
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter

_REACHES = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _inward(node: Node, at: Tensor, length: int) -> Tensor:
    """Bring a coordinate into the image, unless that is padded with zeros."""
    mode = node.choice("padding_mode", {mode: mode for mode in ("zeros", "border", "reflection")})
    if mode == "reflection":
        low, width = (0, max(length - 1, 1)) if node.attrs["align_corners"] else (-0.5, length)
        at = low + width - abs((at - low) % (2 * width) - width)
    return at if mode == "zeros" else ow.clip(at, 0, length - 1)


def _taps(node: Node, grid: Tensor, length: int) -> list[tuple[Tensor, Any]]:
    """Return the pixels that are read along one axis, each with its weight."""
    at = (grid + 1) / 2 * (length - 1) if node.attrs["align_corners"] else ((grid + 1) * length - 1) / 2
    reach = node.choice("mode", _REACHES)
    if not reach:
        return [(ow.rint(_inward(node, at, length)), 1)]
    taps = []
    for offset in range(1 - reach, reach + 1):
        pixel = ow.floor(at) + offset
        distance = pixel - at if offset > 0 else at - pixel
        weight = 1 - distance if reach == 1 else ow.nn.cubic_weight(distance, -0.75)
        taps.append((_inward(node, pixel, length), weight))
    return taps


@converter("GridSample")
def _(node: Node) -> Tensor:
    x, grid, node.rank = channels_last(node[0]), node[1], node[0].ndim
    if grid.ndim != x.ndim or grid.shape[-1] != x.ndim - 2:
        raise ValueError(f"a grid of shape {grid.shape} does not suit an image of shape {node[0].shape}")
    axes = [_taps(node, grid[..., -1 - k], int(length)) for k, length in enumerate(x.shape[1:-1])]
    node.budget.add_nodes(10 * math.prod(map(len, axes)))
    batch = ow.broadcast_to(ow.positions((x.shape[0], *[1] * len(axes))), grid.shape[:-1])
    terms = []
    for corner in itertools.product(*axes):
        index = ow.stack([batch, *(ow.astype(pixel, np.int64) for pixel, _ in corner)], -1)
        weight = math.prod(weight for _, weight in corner)
        terms.append(
            ow.gather_nd(x, index, "drop") * (weight[..., None] if isinstance(weight, Tensor) else weight)
        )
    return as_image(functools.reduce(ow.add, terms))
