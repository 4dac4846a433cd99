"""Pooling over height and width, and its gradients. `orig_output` is never read."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import raw_op
from opweave_tf.layouts import four_axes, from_nhwc, in_nhwc_order, padding_of, spatial, to_nhwc

# The samples pool pairs of rows, where the first of each pair is the larger if `_ORDERED` is pooled.
_IMAGE, _PAIRS = (2, 4, 3, 3), ((1, 2, 1, 1), (1, 2, 1, 1), "VALID")
_ORDERED = -np.arange(72.0).reshape(_IMAGE) / 10
_MAXIMA = _ORDERED, _ORDERED[:, ::2]


def _spread(dy: np.ndarray, *weights: float) -> np.ndarray:
    return np.kron(dy, np.reshape(weights, (1, 2, 1, 1)))


def _options(ksize: Any, strides: Any, padding: str, explicit: Any, data_format: str) -> tuple[Any, ...]:
    """The native ops' attributes."""
    window = spatial(ksize, "ksize", data_format), spatial(strides, "strides", data_format)
    return *window, padding_of(padding, explicit, data_format)


@raw_op(lambda x: Sample(x, *_PAIRS, expect=np.maximum(x[:, ::2], x[:, 1::2])), _IMAGE)
def MaxPool(
    input: Tensor,
    ksize: Any,
    strides: Any,
    padding: str,
    explicit_paddings: Any = (),
    data_format: str = "NHWC",
) -> Tensor:
    """The largest value of each window."""
    options = _options(ksize, strides, padding, explicit_paddings, data_format)
    return from_nhwc(ow.nn.max_pool2d(to_nhwc(input, data_format), *options), data_format)


@raw_op(lambda x: Sample(*_MAXIMA, x[:, :2], *_PAIRS, expect=_spread(x[:, :2], 1, 0)), _IMAGE)
def MaxPoolGrad(
    orig_input: Tensor,
    orig_output: Tensor,
    grad: Tensor,
    ksize: Any,
    strides: Any,
    padding: str,
    explicit_paddings: Any = (),
    data_format: str = "NHWC",
) -> Tensor:
    """Each of `grad`, added where its window of `orig_input` is first at its largest."""
    options = _options(ksize, strides, padding, explicit_paddings, data_format)
    dy, x = to_nhwc(grad, data_format), to_nhwc(orig_input, data_format)
    return from_nhwc(ow.nn.max_pool2d_gradient(dy, x, *options), data_format)


@raw_op(lambda x: Sample(*_MAXIMA, x, *_PAIRS, expect=x[:, ::2]), _IMAGE)
def MaxPoolGradGrad(
    orig_input: Tensor,
    orig_output: Tensor,
    grad: Tensor,
    ksize: Any,
    strides: Any,
    padding: str,
    data_format: str = "NHWC",
) -> Tensor:
    """From each window of `grad`, the element where that window of `orig_input` is first at its largest."""
    options = _options(ksize, strides, padding, None, data_format)
    values, x = to_nhwc(grad, data_format), to_nhwc(orig_input, data_format)
    return from_nhwc(ow.nn.max_pool2d_select(values, x, *options), data_format)


@raw_op(lambda x: Sample(x, *_PAIRS, expect=(x[:, ::2] + x[:, 1::2]) / 2), _IMAGE)
def AvgPool(value: Tensor, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC") -> Tensor:
    """The mean of the part of each window that lies in the image."""
    options = _options(ksize, strides, padding, None, data_format)
    return from_nhwc(ow.nn.avg_pool2d(to_nhwc(value, data_format), *options), data_format)


@raw_op(lambda x: Sample(_IMAGE, x[:, :2], *_PAIRS, expect=_spread(x[:, :2], 0.5, 0.5)), _IMAGE)
def AvgPoolGrad(
    orig_input_shape: Any, grad: Tensor, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC"
) -> Tensor:
    """The gradient of `AvgPool` for an input of `orig_input_shape`."""
    options = _options(ksize, strides, padding, None, data_format)
    shape = in_nhwc_order(orig_input_shape, "orig_input_shape", data_format)
    return from_nhwc(ow.nn.avg_pool2d_gradient(to_nhwc(grad, data_format), shape, *options), data_format)


for _op in (MaxPool, MaxPoolGrad, MaxPoolGradGrad, AvgPool, AvgPoolGrad):
    _op.shape(four_axes)
