"""Loops and branches as primitives. Each holds programs of its own, which read nothing but their inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opweave.graph.keys import hash_key
from opweave.graph.node_type import NodeType
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir.program import Program

COUNT = STACK = Spec((), np.int64)


class Body(Program):
    """A program in a region. Bodies that compute alike are equal, so that equal loops are merged."""

    @staticmethod
    def of(program: Program) -> Body:
        return Body(program.inputs, program.outputs, (), program.effects)

    @cached_property
    def nodes(self) -> list[Tensor]:
        """All its tensors but the inputs, each after those that it reads."""
        inputs = set(self.inputs)
        return [node for node in self.order if node not in inputs]

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        numbers = {node: number for number, node in enumerate((*self.inputs, *self.nodes))}
        nodes = tuple(
            (node.op, tuple(map(numbers.get, node.inputs)), hash_key(tuple(node.attrs.items())))
            for node in self.nodes
        )
        return tuple((x.shape, x.dtype) for x in self.inputs), nodes, tuple(map(numbers.get, self.outputs))

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Body) and self._key == other._key)


class Numbering(NamedTuple):
    """For errors. Where checkpoints cut a scan into nested loops, each adds `first + step * stride`."""

    first: int = 0
    stride: int = 1


FROM_ZERO = Numbering()


@dataclass(frozen=True)
class Loop:
    """What a loop node does with its inputs, which are `(count, *carries, *scanned, *captured)`.

    The body maps `(step, *carries, *slices, *captured)` to `(*carries, *slices)`. The node's results are the
    number of steps taken, the last carries, and the stacked slices.

    Without a `length`, slices go on and come from stacks that grow. Such a stack is an opaque scalar.
    """

    body: Body
    carries: int
    scanned: int
    length: int | None
    reverse: bool = False  # the step counts down to 0
    conditional: bool = False  # it stops early once the first carry is false
    parallel: bool = False  # it is there so that threads can share its steps
    numbering: Numbering = FROM_ZERO

    @property
    def stacked(self) -> tuple[Tensor, ...]:
        return self.body.outputs[self.carries :]


class RegionPrimitive(NodeType):
    def __init__(self, *, effectful: bool) -> None:
        self.effectful = effectful


class _LoopOp(RegionPrimitive):
    name = kind = "loop"

    def infer(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> tuple[Spec, ...]:
        loop: Loop = attrs["loop"]
        stacked = (
            STACK if loop.length is None else Spec((loop.length, *y.shape), y.dtype) for y in loop.stacked
        )
        return (COUNT, *(y.spec for y in loop.body.outputs[: loop.carries]), *stacked)


class _BranchOp(RegionPrimitive):
    """Runs one of `branches` on its other inputs. The first input, an int64 within range, says which."""

    name = kind = "branch"

    def infer(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> tuple[Spec, ...]:
        return tuple(y.spec for y in attrs["branches"][0].outputs)


_LOOPS = {effectful: _LoopOp(effectful=effectful) for effectful in (False, True)}
_BRANCHES = {effectful: _BranchOp(effectful=effectful) for effectful in (False, True)}


def loop_node(loop: Loop, inputs: Sequence[Tensor]) -> Tensor:
    return _node(_LOOPS[bool(loop.body.effects)], inputs, {"loop": loop})


def branch_node(branches: Sequence[Body], inputs: Sequence[Tensor]) -> Tensor:
    return _node(_BRANCHES[any(body.effects for body in branches)], inputs, {"branches": tuple(branches)})


def _node(op: NodeType, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor:
    return Tensor(op, tuple(inputs), attrs, op.infer(tuple(inputs), attrs))


def is_region(node: Tensor) -> bool:
    return isinstance(node.op, RegionPrimitive)


def bodies_of(node: Tensor) -> tuple[Body, ...]:
    if not is_region(node):
        return ()
    return (node.attrs["loop"].body,) if node.op.kind == "loop" else node.attrs["branches"]


def with_bodies(node: Tensor, change: Callable[[Body], Program]) -> Tensor:
    """Return a loop or a branch whose bodies have been changed, but not in their inputs and outputs."""
    bodies = [Body.of(change(body)) for body in bodies_of(node)]
    if node.op.kind == "loop":
        return loop_node(replace(node.attrs["loop"], body=bodies[0]), node.inputs)
    return branch_node(bodies, node.inputs)


def nested_nodes(node: Tensor) -> Iterator[Tensor]:
    """Yield the tensors in a node's bodies, at any depth."""
    stack = list(bodies_of(node))
    while stack:
        for inner in stack.pop().nodes:
            stack += bodies_of(inner)
            yield inner
