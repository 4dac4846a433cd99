"""ONNX's `Scan` and `Loop` around the inside of a region."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.movement import cut
from opweave_onnx.exporting.rules import INLINE, Subgraph, formal, native, native_results

_NO_LIMIT = 2**63 - 1


class Carry(NamedTuple):
    initial: Tensor
    parameter: Tensor
    following: Tensor


class Scanned(NamedTuple):
    whole: Tensor
    parameter: Tensor


def total(term: Tensor, spec: ow.Spec) -> Carry:
    """Return a carry that sums `term` over the steps."""
    return Carry(_zeros(spec), so_far := formal(spec), so_far + term)


@dataclass(frozen=True)
class Steps:
    """A loop to be written. Its results are the last carries, and then the stacks."""

    node: Tensor  # whose last inputs are what `region` captures
    region: Any
    carries: Sequence[Carry]
    scanned: Sequence[Scanned] = ()
    stacked: Sequence[Tensor] = ()

    def run(self, length: Any, *, reverse: bool = False) -> list[Tensor]:
        """Emit a `Scan` if there is something to scan. Without a `length`, the first carry decides."""
        if length is None:
            return self._while()
        if length == 0:
            return [*self._initial, *map(_zeros, self._specs(0)[len(self.carries) :])]
        return self._scan(length, reverse) if self.scanned else self.indexed(length, reverse=reverse)

    def indexed(self, length: Any, *, reverse: bool) -> list[Tensor]:
        """Emit a `Loop` that gathers its slices. Unlike ONNX Runtime's `Scan`, it may take no step."""
        start, step, goes_on = ow.constant(0).serial, formal(ow.Spec((), np.int64)), formal(ow.Spec((), bool))
        count = ow.constant(length, np.int64)
        position = count - 1 - step if reverse else step
        given = {x: native("Gather", x, whole, position, axis=0) for whole, x in self.scanned}
        given |= {self.region.step: position, **{x: x for x in self._parameters}, **self._captured}
        body = Subgraph((), self._outputs, given, self.region.step.serial)
        outputs = native_results(INLINE, [y.spec for y in self._outputs], body=body)
        outside = {x: x for x in (count, *self._captured.values(), *(whole for whole, _ in self.scanned))}
        graph = Subgraph([step, goes_on, *self._parameters], [goes_on, *outputs], outside, start)
        specs, carries = self._specs(length), len(self.carries)
        ys = native_results("Loop", specs, count, True, *self._initial, body=graph)
        stacks = [_even_if_empty(y, spec) for y, spec in zip(ys[carries:], specs[carries:], strict=True)]
        return [*ys[:carries], *(map(_reversed, stacks) if reverse else stacks)]

    def _while(self) -> list[Tensor]:
        graph, limit = self._graph([self.region.step, *self._parameters]), ow.constant(_NO_LIMIT, np.int64)
        ys = native_results("Loop", self._specs(None)[1:], limit, *self._initial, body=graph)
        return [ow.constant(False), *ys]

    def _scan(self, length: Any, reverse: bool) -> list[Tensor]:
        region, scanned = self.region, list(self.scanned)
        if region.step in set(ow.walk(self._outputs, lambda x: () if x in region.boundary else x.sources())):
            scanned.append(Scanned(ow.positions((length,)), region.step))
        attrs: dict[str, Any] = {"num_scan_inputs": len(scanned)}
        for side, listed in (("input", scanned), ("output", self.stacked)):
            if reverse and listed:
                attrs[f"scan_{side}_directions"] = [1] * len(listed)
        graph = self._graph([*self._parameters, *(x.parameter for x in scanned)])
        inputs = [*self._initial, *(x.whole for x in scanned)]
        return native_results("Scan", self._specs(length), *inputs, body=graph, **attrs)

    def _graph(self, inputs: Sequence[Tensor]) -> Subgraph:
        return Subgraph(inputs, self._outputs, self._captured, self.region.step.serial)

    def _specs(self, length: Any) -> list[ow.Spec]:
        return [*(x.spec for x in self._initial), *(self.region.outer_spec(y, length) for y in self.stacked)]

    @property
    def _initial(self) -> list[Tensor]:
        return [carry.initial for carry in self.carries]

    @property
    def _parameters(self) -> list[Tensor]:
        return [carry.parameter for carry in self.carries]

    @property
    def _outputs(self) -> list[Tensor]:
        return [*(carry.following for carry in self.carries), *self.stacked]

    @property
    def _captured(self) -> dict[Tensor, Tensor]:
        return dict(zip(self.region.captured[::-1], self.node.inputs[::-1], strict=False))


def _zeros(spec: ow.Spec) -> Tensor:
    if spec.shape is None or None in spec.shape:
        raise ow.UnknownSizeError
    return ow.zeros(spec.shape, spec.dtype)


def _even_if_empty(stack: Tensor, spec: ow.Spec) -> Tensor:
    """After no steps a runtime cannot tell a stack's symbolic sizes."""
    if spec.shape is None or None in spec.shape or all(isinstance(n, int) for n in spec.shape[1:]):
        return stack
    return native("Reshape", stack, stack, stack.shape, allowzero=1)


def _reversed(stack: Tensor) -> Tensor:
    return native("Identity", stack, cut(stack, {0: (None, None, -1)}))
