"""Convolution and its two gradients. An input with a multiple of the filter's channels is read in groups."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import listed, raw_op
from opweave_tf.layouts import four_axes, from_nhwc, in_nhwc_order, padding_of, spatial, to_nhwc

_IMAGE, _ONES = (2, 4, 6, 3), (1, 1, 1, 1)
_FILTER, _EVERY_OTHER = np.cos(np.arange(36.0)).reshape(2, 2, 3, 3), ((1, 2, 2, 1), "VALID")


def _options(
    channels: Any, inputs: Any, strides: Any, padding: str, explicit: Any, data_format: str, dilations: Any
) -> dict[str, Any]:
    """The native ops' attributes."""
    return {
        "strides": spatial(strides, "strides", data_format),
        "padding": padding_of(padding, explicit, data_format),
        "dilations": spatial(dilations, "dilations", data_format),
        "groups": 1 if channels == inputs else max(int(channels) // max(int(inputs), 1), 1),
    }


def _size(x: Tensor, axis: int) -> Any:
    if x.ndim != 4:
        raise ValueError(f"images and filters must have 4 axes, not {x.ndim}")
    return x.shape[axis]


def _sampled(formula: str, x: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`formula` on the 2 by 2 blocks of an image."""
    return np.einsum(formula, x.reshape(2, 2, 2, 3, 2, 3), other)


@raw_op(lambda x: Sample(x, _FILTER, *_EVERY_OTHER, expect=_sampled("niujvc,uvco->nijo", x, _FILTER)), _IMAGE)
def Conv2D(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: str,
    use_cudnn_on_gpu: bool = True,
    explicit_paddings: Any = (),
    data_format: str = "NHWC",
    dilations: Any = _ONES,
) -> Tensor:
    """Slides a filter (height, width, inputs, outputs) over images."""
    x = to_nhwc(input, data_format)
    options = _options(
        _size(x, 3), _size(filter, 2), strides, padding, explicit_paddings, data_format, dilations
    )
    return from_nhwc(ow.nn.conv2d(x, filter, **options), data_format)


@raw_op(
    lambda dy: Sample(
        _IMAGE, _FILTER, dy, *_EVERY_OTHER, expect=np.einsum("nijo,uvco->niujvc", dy, _FILTER).reshape(_IMAGE)
    ),
    (2, 2, 3, 3),
)
def Conv2DBackpropInput(
    input_sizes: Any,
    filter: Tensor,
    out_backprop: Tensor,
    strides: Any,
    padding: str,
    use_cudnn_on_gpu: bool = True,
    explicit_paddings: Any = (),
    data_format: str = "NHWC",
    dilations: Any = _ONES,
) -> Tensor:
    """The gradient of `Conv2D` for an input of `input_sizes`, which may give only height and width."""
    dy, inputs = to_nhwc(out_backprop, data_format), _size(filter, 2)
    short = len(listed(input_sizes, "input_sizes")) == 2
    shape = (
        [_size(dy, 0), *input_sizes, inputs]
        if short
        else in_nhwc_order(input_sizes, "input_sizes", data_format)
    )
    options = _options(shape[3], inputs, strides, padding, explicit_paddings, data_format, dilations)
    return from_nhwc(ow.nn.conv2d_input_gradient(dy, filter, shape, **options), data_format)


@raw_op(
    lambda x: Sample(
        x, _FILTER.shape, x[:, :2, :3], *_EVERY_OTHER, expect=_sampled("niujvc,nijo->uvco", x, x[:, :2, :3])
    ),
    _IMAGE,
)
def Conv2DBackpropFilter(
    input: Tensor,
    filter_sizes: Any,
    out_backprop: Tensor,
    strides: Any,
    padding: str,
    use_cudnn_on_gpu: bool = True,
    explicit_paddings: Any = (),
    data_format: str = "NHWC",
    dilations: Any = _ONES,
) -> Tensor:
    """The gradient of `Conv2D` for a filter of `filter_sizes`."""
    x, shape = to_nhwc(input, data_format), listed(filter_sizes, "filter_sizes", 4)
    options = _options(_size(x, 3), shape[2], strides, padding, explicit_paddings, data_format, dilations)
    return ow.nn.conv2d_filter_gradient(to_nhwc(out_backprop, data_format), x, shape, **options)


Conv2D.shape(four_axes)
Conv2DBackpropInput.shape(four_axes)
Conv2DBackpropFilter.shape(four_axes)
