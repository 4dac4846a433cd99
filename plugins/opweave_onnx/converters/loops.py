"""`Loop` and `Scan`, whose body is converted once unless a shape in it differs from step to step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters import unrolling
from opweave_onnx.importing import bodies, waiting
from opweave_onnx.importing.bodies import VaryingShapeError
from opweave_onnx.importing.folding import is_count
from opweave_onnx.importing.graphs import FAULTS
from opweave_onnx.importing.limits import check_steps
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


class _EarlyExitError(Exception):
    """The body may end the loop before its trip count does."""


class _Carry(NamedTuple):
    step: Tensor
    goes_on: Tensor
    state: list[Tensor]


def _rolled(node: Node, build: Callable[[], list[Tensor] | None]) -> list[Tensor] | bool:
    """Return the results of `build`, or else whether it may succeed once the sizes are known."""
    try:
        return build() or False
    except VaryingShapeError as error:
        return not error.certain and not waiting.has_fixed_shapes(node)
    except ow.UnknownSizeError:
        return not waiting.has_fixed_shapes(node)
    except OverflowError:
        raise
    except FAULTS:  # the body may need the number of the step as a constant; if not, unrolling fails too
        return False


def _step(node: Node, carry: _Carry) -> tuple[_Carry, list[Tensor]]:
    """Convert the body of a `Loop`. Return the next carry, and the scan outputs."""
    inputs = [carry.step, ow.constant(True), *carry.state]
    condition, *results = bodies.traced(node, node.attrs["body"], inputs)
    state, stacked = results[: len(carry.state)], results[len(carry.state) :]
    bodies.require_alike(carry.state, state)
    goes_on = ow.constant(True) if node.position(1) is None else _scalar(condition)
    return _Carry(carry.step + 1, goes_on, state), stacked


def _scalar(x: Tensor) -> Tensor:
    return x if x.shape == () else ow.reshape(x, ())


def _holds(node: Node, condition: Tensor) -> bool:
    """Return whether a condition is known to be true."""
    return bool(node.frame.model.folder.value(condition))


def _counted(node: Node, first: _Carry, length: Any, *, may_exit: bool) -> list[Tensor]:
    """Run `length` steps. Unless `may_exit`, raise if the body's condition could stop them earlier."""

    def step(carry: _Carry, _x: None) -> tuple[_Carry, list[Tensor]]:
        following, stacked = _step(node, carry)
        if not may_exit and not _holds(node, following.goes_on):
            raise _EarlyExitError
        if isinstance(length, int):
            check_steps(length)
        return following._replace(goes_on=carry.goes_on), stacked

    last, stacked = ow.scan(step, first, length=length)
    return [*last.state, *stacked]


def _trip_count(node: Node, goes_on: Tensor) -> Any:
    """Return the most steps that a `Loop` takes, as a number, a size or a tensor."""
    if (known := node.known(0)) is not None and node.frame.model.folder.value(goes_on) is not None:
        count = known.item() if _holds(node, goes_on) else 0
        return count if is_count(count) else ow.size_from(max, count, 0)
    return ow.where(goes_on, ow.maximum(_scalar(node[0]), 0), 0)


def _loop(node: Node) -> list[Tensor] | None:
    """Return the results of a `Loop`, or None if it is for `unrolling` to convert or to refuse."""
    goes_on = ow.constant(True) if node.position(1) is None else _scalar(node[1])
    first = _Carry(ow.constant(0, np.int64), goes_on, node.inputs[2:])
    if node.position(0) is not None:
        if isinstance(length := _trip_count(node, goes_on), int) and not length:
            return None
        try:
            return _counted(node, first, length, may_exit=False)
        except _EarlyExitError:
            pass
    limit = None if node.position(0) is None else _scalar(node[0])
    start, stacks = ow.constant(0).serial, len(node.attrs["body"].output) > 1 + len(first.state)

    def step(carry: _Carry) -> _Carry:
        following, _ = _step(node, carry)
        if limit is None and _holds(node, following.goes_on):
            raise ValueError("it never ends")
        return following

    last = ow.while_loop(lambda c: c.goes_on if limit is None else c.goes_on & (c.step < limit), step, first)
    if not stacks:
        return last.state
    # A stack needs its length beforehand, so the steps run twice. Random ops would draw other numbers.
    if any(isinstance(x, ow.RandomStream) for y in bodies.built_since(start, [last.step]) for x in y.inputs):
        return None
    return _counted(node, first, last.step, may_exit=True)


@converter("Loop", reads=[0, 1], any_rank=True)
def _(node: Node) -> Sequence[Tensor]:
    if not isinstance(found := _rolled(node, lambda: _loop(node)), bool):
        return found
    body, state = node.attrs["body"], node.inputs[2:]
    trial = node.run(body, [ow.constant(0, np.int64), ow.constant(True), *state])[1:]
    node.expected = [ow.Spec(None, y.dtype) for y in trial]
    if found:
        return waiting.postponed(node, [k for k in (0, 1) if node.known(k) is not None])
    if any(node.position(k) is not None and node.known(k) is None for k in (0, 1)):
        return waiting.postponed(node, [0, 1])
    return unrolling.loop(node, trial)


def _scan(node: Node, state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    if any(x.shape is None for x in (*state, *inputs)):
        raise VaryingShapeError(certain=False)

    def step(carry: list[Tensor], slices: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = bodies.traced(node, node.attrs["body"], [*carry, *slices])
        bodies.require_alike(carry, results[: len(carry)])
        return results[: len(carry)], results[len(carry) :]

    last, stacked = ow.scan(step, state, inputs)
    return [*last, *stacked]


@converter("Scan", any_rank=True)
def _(node: Node) -> Sequence[Tensor]:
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
    if isinstance(found := _rolled(node, lambda: _scan(node, state, inputs)), bool):
        samples = (x[0] if x.shape is None else ow.zeros(x.shape[1:], x.dtype) for x in inputs)
        trial = node.run(body, [*state, *samples])
        node.expected = [ow.Spec(None, y.dtype) for y in trial]
        if found:
            return waiting.postponed(node, ())
        found = unrolling.scan(node, state, inputs, trial)
    outputs = found[len(state) :]
    return found[: len(state)] + [
        ow.moveaxis(ow.flip(y, 0) if back else y, 0, axis)
        for y, (axis, back) in zip(outputs, ways("output", len(outputs)), strict=True)
    ]
