"""Rules for loops and their gradients, `vmap` and branches. Each returns all results of its node."""

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.rules import INLINE, Subgraph, native_results
from opweave_onnx.exporting.subgraphs import Carry, Scanned, Steps, total


def _forward(node: Tensor) -> tuple[list[Carry], list[Scanned]]:
    body, count = node.attrs["body"], node.attrs["carries"]
    carries = list(map(Carry, node.inputs[:count], body.parameters, body.outputs))
    return carries, list(map(Scanned, node.inputs[count:], body.parameters[count:]))


def _loop(node: Tensor) -> list[Tensor]:
    body, (carries, scanned) = node.attrs["body"], _forward(node)
    steps = Steps(node, body, carries, scanned, body.outputs[len(carries) :])
    return steps.run(node.attrs["length"], reverse=node.attrs["reverse"])


def _loop_gradient(node: Tensor) -> list[Tensor]:
    """Run the loop again to stack its carries, and then the gradient of each step, from last to first.

    The node's results are gradients for carries, for scanned tensors and for captured ones, in that order.
    """
    attrs, (carries, scanned) = node.attrs, _forward(node)
    body, adjoint, count = attrs["body"], attrs["adjoint"], len(attrs["body"].parameters)
    parameters = [carry.parameter for carry in carries]
    forward = Steps(node, body, carries, scanned, parameters)
    history = forward.run(attrs["length"], reverse=attrs["reverse"])[len(carries) :] if carries else []
    length = history[0].shape[0] if attrs["length"] is None else attrs["length"]

    upstream, seeds = node.inputs[count:], adjoint.parameters[count:]
    carried = sum(n < len(carries) for n in attrs["upstream"])
    first_summed = sum(n < count for n in attrs["gradients"])
    totals = list(map(total, adjoint.outputs[first_summed:], (node.specs or ())[first_summed:]))
    backward = Steps(
        node,
        adjoint,
        [*map(Carry, upstream[:carried], seeds, adjoint.outputs), *totals],
        [*map(Scanned, history, parameters), *scanned, *map(Scanned, upstream[carried:], seeds[carried:])],
        adjoint.outputs[carried:first_summed],
    )
    ys = backward.indexed(length, reverse=not attrs["reverse"])
    return [*ys[:carried], *ys[carried + len(totals) :], *ys[carried : carried + len(totals)]]


def _map(node: Tensor) -> list[Tensor]:
    body, summed = node.attrs["body"], node.attrs["summed"]
    count = len(body.outputs) - summed
    totals = list(map(total, body.outputs[count:], (node.specs or ())[count:]))
    scanned = list(map(Scanned, node.inputs, body.parameters))
    ys = Steps(node, body, totals, scanned, body.outputs[:count]).run(node.attrs["size"])
    return [*ys[summed:], *ys[:summed]]


def _branches(node: Tensor) -> list[Tensor]:
    (index, *operands), regions, specs = node.inputs, node.attrs["branches"], node.specs or ()
    wide = index if index.dtype in (bool, np.uint64) else ow.astype(index, np.int64)

    def among(first: int, stop: int) -> Subgraph:
        """Halve the branches. An index out of range so comes to the first or the last."""
        if stop - first == 1:
            region = regions[first]
            given = dict(zip(region.arguments, operands, strict=True))
            return Subgraph((), region.outputs, given, region.step.serial)
        given = {x: x for x in (wide, *operands)}
        return Subgraph((), chosen(first, stop), given, node.serial)

    def chosen(first: int, stop: int) -> list[Tensor]:
        middle = (first + stop) // 2
        is_later = wide if wide.dtype == bool and middle == 1 else wide >= middle
        graphs = {"then_branch": among(middle, stop), "else_branch": among(first, middle)}
        return native_results("If", specs, is_later, **graphs)

    return native_results(INLINE, specs, body=among(0, 1)) if len(regions) == 1 else chosen(0, len(regions))


_LOOPS = ("scan", "fori_loop", "while_loop")
BY_NAME = {
    **dict.fromkeys(_LOOPS, _loop),
    **{f"{name}_gradient": _loop_gradient for name in _LOOPS},
    **dict.fromkeys(("cond", "switch", "checkpoint"), _branches),
    "vmap": _map,
}
