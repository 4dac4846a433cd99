"""Activations and dropout."""

import functools
from collections.abc import Callable

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.creation import refuse_seed
from opweave_onnx.importing.layout import pointwise
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return ow.nn.elu(x, alpha)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ow.clip(alpha * x + beta, 0, 1)


# The recurrent ops name these too, and rely on the defaults.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Celu": lambda x, alpha=1.0: alpha * _elu(x / alpha),
    "Elu": _elu,
    "Gelu": lambda x, approximate="none": ow.nn.gelu(x, {"none": False, "tanh": True}[approximate]),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: ow.nn.leaky_relu(x, alpha),
    "Mish": lambda x: x * ow.tanh(ow.nn.softplus(x)),
    "Relu": lambda x: ow.nn.relu(x),
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "Shrink": lambda x, bias, lambd: ow.where(x < -lambd, x + bias, ow.where(x > lambd, x - bias, 0)),
    "Sigmoid": lambda x: ow.nn.sigmoid(x),
    "Softplus": lambda x: ow.nn.softplus(x),
    "Softsign": lambda x: ow.nn.softsign(x),
    "Swish": lambda x, alpha: x * ow.nn.sigmoid(alpha * x),
    "Tanh": lambda x: ow.tanh(x),
    "ThresholdedRelu": lambda x, alpha=1.0: ow.where(x > alpha, x, 0),
}


@converter(*ACTIVATIONS, any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(functools.partial(ACTIVATIONS[node.op], **node.attrs), node[0])


@converter("PRelu", any_rank=True)
def _(node: Node) -> Tensor:
    return pointwise(lambda x, slope: ow.where(x < 0, slope * x, x), *node.inputs)


@converter("Dropout", reads=["ratio", "training_mode"])
def _(node: Node) -> tuple[Tensor, Tensor]:
    x = node[0]
    training = node.opset >= 12 and bool(node.value("training_mode", False))
    if not training or not (ratio := float(node.value("ratio", 0.5))):
        return x, ow.ones(x.shape, bool)
    refuse_seed(node)
    mask = ow.nn.dropout(ow.ones(x.shape, x.dtype), ratio)
    return x * mask, mask != 0
