"""Says where a NaN or an infinity began, in terms of the graph as it was written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave.dtypes import is_inexact
from opweave.graph.node_type import OUTPUT
from opweave.graph.source_info import Source
from opweave.graph.tensor import Tensor
from opweave.ir.program import Program
from opweave.ir.regions import is_region
from opweave.numerics.places import operands
from opweave.numerics.regions import entered
from opweave.numerics.source import Evaluate, find_source


class NumericsError(FloatingPointError):
    """A result or an update was NaN or infinite. The step has changed nothing, so it can be probed."""

    feeds: dict[str, np.ndarray]  # copies, by input name: `function(**error.feeds)` fails again
    tensor: Tensor  # in which it began. It may lie in a gradient, or inside a composite
    forward: Tensor  # that tensor, or the one of the forward graph that it is a gradient of
    source: Source | None  # the file and line of `forward`
    order: int  # of the derivative; 0 in the forward pass
    element: tuple[int, ...]  # the first one at fault
    value: np.ndarray  # of the primitive op in which it began ...
    inputs: list[tuple[str, np.ndarray]]  # ... and the names and values of that op's inputs
    iterations: tuple[int, ...] = ()  # of the loops around it, from 0, the outermost first
    call: int | None = None  # the function's timed calls up to this one, if it was being timed

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to another process without its tensors."""
        return type(self), self.args, {k: v for k, v in vars(self).items() if not isinstance(v, Tensor)}


def explain(
    program: Program, written: Mapping[Tensor, Tensor], evaluate: Evaluate, feeds: dict[str, np.ndarray]
) -> NumericsError | None:
    """None if the step is finite when it runs unfused. `written` has the user's tensors for the inputs."""
    if (found := find_source(program, evaluate)) is None:
        return None

    loops: list[tuple[Tensor, int]] = []
    step = 0
    while found.node.op is OUTPUT and is_region(region := found.node.inputs[0]):
        inside = entered(found.node, evaluate)
        if (deeper := find_source(inside.program, evaluate)) is None or deeper.given:
            break
        found = deeper
        loop = region if region.info.written is None else region.info.written
        if inside.step is not None and "length" in loop.attrs:
            first, stride = region.attrs["loop"].numbering
            step += first + inside.step * stride
            if loop.attrs["body"].draws is not None:  # it is no loop over the segments between checkpoints
                loops.append((loop, step))
                step = 0

    def as_written(node: Tensor) -> Tensor:
        return written.get(node, node if node.info.written is None else node.info.written)

    node, tensor = found.node, as_written(found.node)
    forward = tensor
    while forward.info.forward is not None:
        forward = forward.info.forward
    value, *arrays = evaluate([node, *operands(node)])
    inputs = [(as_written(x).name, array) for x, array in zip(operands(node), arrays, strict=True)]
    where = f" at index {found.element}" if value.size > 1 else ""
    if found.given:
        holder = {"input": "the feed of", "variable": "the variable"}.get(tensor.op.kind)
        text = (
            f"{f'{holder} {tensor.name!r}' if holder else 'a constant'} holds {value[found.element]}{where}"
        )
    else:
        how = _how(node, found.element, arrays)
        text = f"{_title(tensor, forward)} gives {value[found.element]}{where}: {how}"
    steps = "".join(f", in {_iteration(loop, step)}" for loop, step in reversed(loops))
    error = NumericsError(f"{text}{steps}, at {forward.info.source}")
    error.iterations = tuple(step for _, step in loops)
    error.feeds, error.tensor, error.forward, error.source = feeds, tensor, forward, forward.info.source
    error.order, error.element, error.value, error.inputs = tensor.info.order, found.element, value, inputs
    return error


def unexplained(written: Program, feeds: Sequence[np.ndarray]) -> NumericsError:
    """For a value on the edge of overflow, a host op that gives something else each time, or a huge step."""
    tensor = next(root for root in written.roots if is_inexact(root.dtype))
    error = NumericsError("a result or an update is not finite, but running the step again did not show why")
    error.feeds = {x.name: array.copy() for x, array in zip(written.inputs, feeds, strict=True)}
    error.tensor, error.forward, error.source, error.order = tensor, tensor, None, 0
    error.element, error.value, error.inputs = (), np.array(np.nan), []
    return error


def _iteration(loop: Tensor, step: int) -> str:
    return f"iteration {step} of {loop.op.name.removesuffix('_gradient')}"


def _title(tensor: Tensor, forward: Tensor) -> str:
    name = "/".join((*forward.info.scope, forward.info.within or forward.op.name))
    order = tensor.info.order
    return name if not order else f"the gradient of {name}" if order == 1 else f"derivative {order} of {name}"


def _how(node: Tensor, element: tuple[int, ...], arrays: list[Any]) -> str:
    op = (node.inputs[0] if node.op.kind == "output" else node).op
    if op.why_not_finite and (op.kind == "elementwise" or all(np.isfinite(array).all() for array in arrays)):
        return op.why_not_finite
    name = op.name
    if node.op.kind == "elementwise":
        return (
            f"{name}({', '.join(f'{np.broadcast_to(array, node.shape)[element]:.6g}' for array in arrays)})"
        )
    sizes = [np.abs(array).max(initial=0) for array in arrays if is_inexact(array.dtype)]
    return f"{name} of values as large as {' and '.join(f'{size:.3g}' for size in sizes) or 'its indices'}"
