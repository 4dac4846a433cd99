"""The losses of classification."""

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.softmax import log_softmax
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@converter("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _(node: Node) -> list[Tensor]:
    scores, labels, weights = node[0], ow.astype(node[1], np.int64), node.fixed(2)
    if node.op == "SoftmaxCrossEntropyLoss":
        scores = log_softmax(scores, (1,))
    counted = (
        labels != node.attrs["ignore_index"] if "ignore_index" in node.attrs else ow.ones(labels.shape, bool)
    )
    labels = ow.where(counted, labels, 0)
    shares = ow.astype(counted, scores.dtype) * (1 if weights is None else ow.take(weights, labels, 0))
    losses = ow.where(counted, -ow.take_along_axis(scores, labels[:, None], 1)[:, 0] * shares, 0)
    reductions = {"none": losses, "sum": ow.sum(losses), "mean": ow.sum(losses) / ow.sum(shares)}
    return [node.choice("reduction", reductions), scores]
