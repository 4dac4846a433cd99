"""Ops for neural networks. Images are NHWC and filters HWIO."""

from opweave_nn.activations import leaky_relu, relu, sigmoid
from opweave_nn.convolution import conv2d, conv2d_filter_gradient, conv2d_input_gradient
from opweave_nn.pooling import avg_pool2d, max_pool2d
from opweave_nn.softmax import log_softmax, softmax, softmax_cross_entropy

__all__ = [
    "avg_pool2d", "conv2d", "conv2d_filter_gradient", "conv2d_input_gradient", "leaky_relu", "log_softmax",
    "max_pool2d", "relu", "sigmoid", "softmax", "softmax_cross_entropy",
]  # fmt: skip
