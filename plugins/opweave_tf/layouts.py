"""TensorFlow's two orders of an image's axes, and its attributes with one entry for each axis."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_tf.declaring import chosen, integers, listed, of_rank

_ORDERS = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}  # where each has batch, height, width and channels


def in_nhwc_order(values: Any, what: str, data_format: str) -> list[Any]:
    return [listed(values, what, 4)[axis] for axis in chosen(data_format, "data_format", _ORDERS)]


def to_nhwc(x: Tensor, data_format: str) -> Tensor:
    order = in_nhwc_order((0, 1, 2, 3), "the axes", data_format)
    return of_rank(x, 4, "an image") if data_format == "NHWC" else ow.transpose(x, order)


def from_nhwc(x: Tensor, data_format: str) -> Tensor:
    return x if data_format == "NHWC" else ow.transpose(x, (0, 3, 1, 2))


def spatial(values: Any, what: str, data_format: str = "NHWC") -> tuple[int, int]:
    """The entries for height and width. Those for batch and channels must be 1."""
    batch, height, width, channels = in_nhwc_order(tuple(integers(values, what, 4)), what, data_format)
    if (batch, channels) != (1, 1):
        raise ValueError(f"{what} must be 1 for the batch and the channels, unlike {values}")
    return height, width


def padding_of(padding: str, explicit: Any = None, data_format: str = "NHWC") -> Any:
    """The native ops' `padding`. `explicit` is None for an op that has no "EXPLICIT"."""
    chosen(padding, "padding", dict.fromkeys(["SAME", "VALID", "EXPLICIT"][: 2 if explicit is None else 3]))
    amounts = integers(explicit or (), "explicit_paddings", 8 if padding == "EXPLICIT" else 0)
    if padding != "EXPLICIT":
        return padding
    batch, height, width, channels = in_nhwc_order(
        tuple(zip(amounts[::2], amounts[1::2], strict=True)), "", data_format
    )
    if any(batch + channels):
        raise ValueError("explicit_paddings must be 0 for the batch and the channels")
    return height, width


def four_axes(first: Tensor, *_tensors: Tensor, **_attrs: Any) -> ow.Spec:
    """A shape rule."""
    return ow.Spec((None,) * 4, first.dtype)
