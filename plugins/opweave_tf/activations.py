"""Activations, their gradients as ops, and the softmax family."""

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_tf.declaring import raw_op


@raw_op(lambda x: Sample(x, expect=1 / (1 + np.exp(-x))))
def Sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))"""
    return ow.nn.sigmoid(x)


@raw_op(lambda x: Sample(*x, expect=x[1] * (x[0] - x[0] ** 2)))
def SigmoidGrad(y: Tensor, dy: Tensor) -> Tensor:
    """The gradient of `Sigmoid`, from its result."""
    return dy * y * (1 - y)


@raw_op(lambda x: Sample(x, expect=np.tanh(x)))
def Tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return ow.tanh(x)


@raw_op(lambda x: Sample(*x, expect=x[1] - x[1] * x[0] ** 2))
def TanhGrad(y: Tensor, dy: Tensor) -> Tensor:
    """The gradient of `Tanh`, from its result."""
    return dy * (1 - y * y)


@raw_op(lambda x: Sample(x, expect=x.clip(0)))
def Relu(features: Tensor) -> Tensor:
    """max(features, 0)"""
    return ow.nn.relu(features)


@raw_op(lambda x: Sample(*x, expect=x[0] * (x[1] > 0)))
def ReluGrad(gradients: Tensor, features: Tensor) -> Tensor:
    """`gradients` where `features` is positive, and 0 elsewhere."""
    return ow.where(features > 0, gradients, 0)


@raw_op(lambda x: Sample(x, expect=np.maximum(x, 0.2 * x)))
def LeakyRelu(features: Tensor, alpha: float = 0.2) -> Tensor:
    """`features` where it is positive, and `alpha` times it elsewhere."""
    return ow.nn.leaky_relu(features, alpha)


@raw_op(lambda x: Sample(*x, alpha=3.0, expect=x[0] * np.where(x[1] > 0, 1, 3)))
def LeakyReluGrad(gradients: Tensor, features: Tensor, alpha: float = 0.2) -> Tensor:
    """`gradients` where `features` is positive, and `alpha` times them elsewhere."""
    return ow.nn.leaky_relu_gradient(gradients, features, alpha)


def _shares(x: np.ndarray) -> np.ndarray:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@raw_op(lambda x: Sample(x, expect=_shares(x)))
def Softmax(logits: Tensor) -> Tensor:
    """exp(x) / Σ exp(x) over the last axis."""
    return ow.nn.softmax(logits)


@raw_op(lambda x: Sample(x, expect=np.log(_shares(x))))
def LogSoftmax(logits: Tensor) -> Tensor:
    """x - log Σ exp(x) over the last axis."""
    return ow.nn.log_softmax(logits)


@raw_op(lambda x: Sample(*x, expect=(-(x[1] * np.log(_shares(x[0]))).sum(-1), _shares(x[0]) - x[1])))
def SoftmaxCrossEntropyWithLogits(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The loss of each row, and `Softmax(features) - labels`. The labels get a gradient too."""
    features, labels = ow.broadcast_arrays(features, labels)
    return ow.nn.softmax_cross_entropy(features, labels), ow.nn.softmax(features) - labels
