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
from opweave_nn.attending import grouped_matmul as grouped_matmul
from opweave_nn.blockwise import attention_gradients as attention_gradients
from opweave_nn.blockwise import attention_with_totals as attention_with_totals
from opweave_nn.convolution import (
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_filter_gradient,
    conv2d_input_gradient,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
)
from opweave_nn.convolution import convolution_sum as convolution_sum
from opweave_nn.dropping import dropout
from opweave_nn.embeddings import embedding
from opweave_nn.losses import sigmoid_cross_entropy, softmax_cross_entropy
from opweave_nn.normalization import batch_moments, batch_norm, group_norm, layer_norm, rms_norm
from opweave_nn.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool2d_gradient,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool2d_gradient,
    max_pool2d_select,
    max_pool3d,
)
from opweave_nn.resizing import cubic_weight as cubic_weight
from opweave_nn.resizing import resample as resample
from opweave_nn.resizing import resize
from opweave_nn.rotating import rotary_embedding
from opweave_nn.softmax import log_softmax, softmax
from opweave_nn.softmax import softmax_or_zeros as softmax_or_zeros

# Names that are imported as themselves are left out: they serve the other built-in plugins, and may change.
__all__ = [
    "attention", "attention_weights", "avg_pool1d", "avg_pool2d", "avg_pool2d_gradient", "avg_pool3d",
    "batch_moments", "batch_norm", "conv1d", "conv1d_transpose", "conv2d", "conv2d_filter_gradient",
    "conv2d_input_gradient", "conv2d_transpose", "conv3d", "conv3d_transpose", "dropout", "elu", "embedding",
    "gelu", "group_norm", "layer_norm", "leaky_relu", "leaky_relu_gradient", "log_softmax", "max_pool1d",
    "max_pool2d", "max_pool2d_gradient", "max_pool2d_select", "max_pool3d", "relu", "relu6", "relu_gradient",
    "resize", "rms_norm", "rotary_embedding", "sigmoid", "sigmoid_cross_entropy", "silu", "softmax",
    "softmax_cross_entropy", "softplus", "softsign",
]  # fmt: skip
