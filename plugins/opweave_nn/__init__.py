"""Ops for neural networks. Images are NHWC and filters HWIO."""

from opweave_nn.activations import leaky_relu, relu, sigmoid
from opweave_nn.convolution import (
    conv1d,
    conv2d,
    conv2d_filter_gradient,
    conv2d_input_gradient,
    conv2d_transpose,
)
from opweave_nn.pooling import (
    avg_pool2d,
    avg_pool2d_gradient,
    max_pool2d,
    max_pool2d_gradient,
    max_pool2d_select,
)
from opweave_nn.softmax import log_softmax, softmax, softmax_cross_entropy

__all__ = [
    "avg_pool2d", "avg_pool2d_gradient", "conv1d", "conv2d", "conv2d_filter_gradient", "conv2d_input_gradient",
    "conv2d_transpose", "leaky_relu", "log_softmax", "max_pool2d", "max_pool2d_gradient", "max_pool2d_select",
    "relu", "sigmoid", "softmax", "softmax_cross_entropy",
]  # fmt: skip
