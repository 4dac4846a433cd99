"""Resize, one axis at a time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import highest, lowest
from opweave_onnx.importing.layout import Layout
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_BYTES_PER_TAP = 64  # with the arrays on the way


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float
    start: float  # of the region, as a fraction
    end: float


def _known(size: Any) -> Any:
    return size if ow.is_dynamic(size) else int(size)


def _scaled(size: int, scale: float) -> int:
    """In float32, as the scales are: 10 * 0.7 is 7."""
    return int(np.float32(scale) * size)


def _coordinates(node: Node, axis: _Axis) -> Any:
    """Return the coordinate of each new pixel among the old ones, as a tensor if a size varies."""
    old, new, scale, start, end = axis
    at = (ow if any(map(ow.is_dynamic, axis)) else np).arange(new, dtype=np.float64)
    centred, exact = (at + 0.5) / scale - 0.5, scale * old
    across = at / max(new - 1, 1)
    modes = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / exact),
        "pytorch_half_pixel": centred if new > 1 else at * 0,
        "tf_half_pixel_for_nn": centred + 0.5,
        "align_corners": across * (old - 1),
        "asymmetric": at / scale,
        "tf_crop_and_resize": (start + (across if new > 1 else at + 0.5) * (end - start)) * (old - 1),
    }
    return node.choice("coordinate_transformation_mode", modes, "asymmetric")


def _resized(node: Node, x: Tensor, position: int, axis: _Axis) -> Tensor:
    reach = node.choice("mode", {"nearest": 0, "linear": 1, "cubic": 2})
    stretch = max(1 / axis.scale, 1) if node.attrs.get("antialias") else 1
    half = math.ceil(reach * stretch)
    node.budget.add_bytes(ow.size_hint(axis.new * (2 * half + 1) * _BYTES_PER_TAP))
    at = _coordinates(node, axis)
    trailing = (1,) * (x.ndim - position - 1)
    if not reach:
        # Before opset 11 the rounding is unspecified, and this is ONNX Runtime's.
        rounding = node.choice("nearest_mode", _ROUNDINGS, "floor" if axis.scale >= 1 else "ceil")
        y = ow.take(x, rounding(at.round(9)).clip(0, axis.old - 1).astype(np.int64), position)
    else:
        slope, repeats = node.attrs.get("cubic_coeff_a", 0), not node.attrs.get("exclude_outside")
        y = ow.nn.resample(
            x, at, position, node.attrs["mode"], stretch=stretch, slope=slope, repeat_edges=repeats
        )
    if node.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return y
    inside = (at >= 0) & (at <= axis.old - 1)
    return ow.where(inside.reshape(-1, *trailing), y, node.attrs["extrapolation_value"])


@converter("Resize", "Upsample", reads=["roi", "scales", "sizes"])
def _(node: Node) -> Tensor:
    layout = Layout(node[0])
    (x,), node.rank = layout.tensors, layout.rank
    positions = layout.axes(node.attrs.get("axes", range(x.ndim)))
    lengths, count = [x.shape[position] for position in positions], len(positions)
    cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    region = (node.sizes("roi") if cropped else None) or (0,) * count + (1,) * count
    if sizes := node.sizes("sizes"):
        scales = [
            1 if new == old else _known(new) / _known(old) for new, old in zip(sizes, lengths, strict=True)
        ]
        policies = {"stretch": None, "not_larger": min, "not_smaller": max}
        if pick := node.choice("keep_aspect_ratio_policy", policies, "stretch"):
            scales = [pick(scales)] * count
            sizes = [math.floor(scales[0] * _known(old) + 0.5) for old in lengths]
    else:
        scales = node.sizes("scales")
        sizes = [
            old if s == 1 else ow.size_from(_scaled, _known(old), s)
            for s, old in zip(scales, lengths, strict=True)
        ]
    for position, *facts in zip(
        positions, lengths, sizes, scales, region[:count], region[count:], strict=True
    ):
        axis = _Axis(*facts)
        if not axis.scale > 0:
            raise ValueError(f"a scale must be positive, not {axis.scale}")
        if (axis.scale, axis.start, axis.end) != (1, 0, 1):
            x = _resized(node, x, position, axis._replace(old=_known(axis.old), new=_known(axis.new)))
    rounds = not ow.dtypes.is_float(node[0].dtype) and ow.dtypes.is_float(x.dtype)
    return layout.restored(
        ow.clip(ow.rint(x), lowest(node[0].dtype), highest(node[0].dtype)) if rounds else x
    )
