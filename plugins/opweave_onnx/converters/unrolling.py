"""Converts the body of a `Loop` or a `Scan` anew for each step, so that its shapes may change.

`trial` holds the results of one step, without the condition. They give the shapes if there are no steps.
"""

import itertools
from collections.abc import Sequence

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.node import Node


def _stacked(steps: Sequence[Sequence[Tensor]], trial: Sequence[Tensor]) -> list[Tensor]:
    if not steps:
        return [ow.zeros((0, *y.shape[: y.ndim]), y.dtype) for y in trial]
    return [ow.stack(column) for column in zip(*steps, strict=True)]


def loop(node: Node, trial: Sequence[Tensor]) -> list[Tensor]:
    body, state, yes = node.attrs["body"], node.inputs[2:], ow.constant(True)
    count, goes_on = node.value(0), node.value(1, np.array(True))
    steps = []
    for step in itertools.count() if count is None else range(count.item()):
        if not goes_on.item():
            break
        condition, *results = node.run(body, [ow.constant(step, np.int64), yes, *state])
        state = results[: len(state)]
        steps.append(results[len(state) :])
        if condition is yes or node[1] is None:  # it takes every step, so the cost is known now
            node.budget.check_nodes(
                (2**63 if count is None else count.item() - step - 1) * (len(body.node) + 3)
            )
        elif (goes_on := node.frame.model.folder.value(condition)) is None:
            raise UnsupportedError(
                "a condition that depends on the data, as well as shapes that change or random scan outputs"
            )
    return [*state, *_stacked(steps, trial[len(state) :])]


def scan(node: Node, state: list[Tensor], inputs: Sequence[Tensor], trial: Sequence[Tensor]) -> list[Tensor]:
    body, count = node.attrs["body"], len(inputs[0])
    for x in inputs[1:]:
        ow.same_size(count, len(x))
    node.budget.check_nodes(count * (len(body.node) + 2))
    steps = []
    for step in range(count):
        results = node.run(body, [*state, *(x[step] for x in inputs)])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return [*state, *_stacked(steps, trial[len(state) :])]
