"""Ops for neural networks. Images are NHWC and filters HWIO."""

from opweave_nn.activations import (
    elu,
    gelu,
    leaky_relu,
    leaky_relu_gradient,
    relu,
    relu6,
    relu_gradient,
    sigmoid,
    silu,
    softplus,
    softsign,
)
from opweave_nn.attending import attention, attention_weights
from opweave_nn.convolution import (
    conv1d,
    conv2d,
    conv2d_filter_gradient,
    conv2d_input_gradient,
    conv2d_transpose,
)
from opweave_nn.dropping import dropout
from opweave_nn.embeddings import embedding
from opweave_nn.losses import sigmoid_cross_entropy, softmax_cross_entropy
from opweave_nn.normalization import batch_moments, batch_norm, layer_norm
from opweave_nn.pooling import (
    avg_pool2d,
    avg_pool2d_gradient,
    max_pool2d,
    max_pool2d_gradient,
    max_pool2d_select,
)
from opweave_nn.softmax import log_softmax, softmax

__all__ = [
    "attention", "attention_weights",
    "avg_pool2d", "avg_pool2d_gradient", "batch_moments", "batch_norm", "conv1d", "conv2d",
    "conv2d_filter_gradient", "conv2d_input_gradient", "conv2d_transpose", "dropout", "elu", "embedding",
    "gelu", "layer_norm", "leaky_relu", "leaky_relu_gradient", "log_softmax", "max_pool2d",
    "max_pool2d_gradient", "max_pool2d_select", "relu", "relu6", "relu_gradient", "sigmoid",
    "sigmoid_cross_entropy", "silu", "softmax", "softmax_cross_entropy", "softplus", "softsign",
]  # fmt: skip
