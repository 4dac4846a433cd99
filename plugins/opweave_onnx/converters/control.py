"""Branches and loops. The branch taken and the number of steps are part of a plan, and loops are unrolled."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _loose(tensors: Sequence[Tensor]) -> list[ow.Spec]:
    return [ow.Spec(None, x.dtype) for x in tensors]


@converter("If", reads=[0], any_rank=True)
def _(node: Node) -> list[Tensor]:
    if_false, if_true = node.attrs["else_branch"], node.attrs["then_branch"]
    if node.known(0) is None:
        try:
            node.expected = _loose(node.run(if_false, []))
        except (ValueError, IndexError):  # it may not suit shapes with which it is never taken
            node.expected = _loose(node.run(if_true, []))
    return node.run(if_true if node.value(0).item() else if_false, [])


def _stacked(steps: Sequence[Sequence[Tensor]], trial: Sequence[Tensor]) -> list[Tensor]:
    """Stack each output of the body over all steps. `trial` gives their shapes if there are no steps."""
    if not steps:
        return [ow.zeros((0, *y.shape[: y.ndim]), y.dtype) for y in trial]
    return [ow.stack(column) for column in zip(*steps, strict=True)]


@converter("Loop", reads=[0, 1], any_rank=True)
def _(node: Node) -> list[Tensor]:
    body, state, yes = node.attrs["body"], node.inputs[2:], ow.constant(True)
    trial = node.run(body, [ow.constant(0, np.int64), yes, *state])[1:]
    node.expected = _loose(trial)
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
            raise UnsupportedError("a condition that depends on the data")
    return [*state, *_stacked(steps, trial[len(state) :])]


@converter("Scan", any_rank=True)
def _(node: Node) -> list[Tensor]:
    body, scanned = node.attrs["body"], node.attrs["num_scan_inputs"]
    if not 0 < scanned <= len(node.sources):
        raise ValueError(f"it cannot scan {scanned} inputs")
    state, inputs = node.inputs[:-scanned], node.inputs[-scanned:]

    def ways(side: str, count: int) -> Any:
        listed = (node.attrs.get(f"scan_{side}_{what}", (0,) * count) for what in ("axes", "directions"))
        return zip(*listed, strict=True)

    inputs = [
        ow.moveaxis(ow.flip(x, axis) if back else x, axis, 0)
        for x, (axis, back) in zip(inputs, ways("input", scanned), strict=True)
    ]
    samples = (x[0] if x.shape is None else ow.zeros(x.shape[1:], x.dtype) for x in inputs)
    trial = node.run(body, [*state, *samples])
    node.expected = _loose(trial)
    count = len(inputs[0])
    for x in inputs[1:]:
        ow.same_size(count, len(x))
    node.budget.check_nodes(count * (len(body.node) + 2))
    steps = []
    for step in range(count):
        results = node.run(body, [*state, *(x[step] for x in inputs)])
        state = results[: len(state)]
        steps.append(results[len(state) :])
    outputs = _stacked(steps, trial[len(state) :])
    return state + [
        ow.moveaxis(ow.flip(y, 0) if back else y, 0, axis)
        for y, (axis, back) in zip(outputs, ways("output", len(outputs)), strict=True)
    ]
