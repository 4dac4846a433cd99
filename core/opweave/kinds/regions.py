"""Regions: the bodies of loops, branches and `vmap`, as parts of the graph that are cut off at a boundary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from opweave.graph.leaves import INPUT
from opweave.graph.node_type import OUTPUT, NodeType
from opweave.graph.sizes import Named, unknowns_in
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.randomness.draws import DRAWS, reserved_streams
from opweave.randomness.seeds import RandomStream


class _Parameter(NodeType):
    name = kind = "parameter"

    def expand(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> NoReturn:
        raise ValueError("a tensor from inside a loop or a vmap is used outside it: return it from there")


PARAMETER = _Parameter()


def parameter(spec: Spec) -> Tensor:
    return Tensor(PARAMETER, (), {}, spec)


def step_parameter() -> Tensor:
    """Begin a region. What is built from now on belongs to it."""
    return parameter(Spec((), np.int64))


@dataclass(frozen=True, eq=False)
class Region:
    """The graph between `outputs` and a boundary. The node that holds it gives the boundary its values.

    A captured tensor stands for itself, so a body is never copied, and a derivative's region shares the nodes
    of the region that it comes from.
    """

    step: Tensor  # the number of the iteration or of the example
    parameters: tuple[Tensor, ...]  # they differ from step to step ...
    captured: tuple[Tensor, ...]  # ... and these do not
    outputs: tuple[Tensor, ...]
    draws: Tensor | None = None  # random ops draw anew for each value of this integer
    replayed: tuple[Tensor, ...] = ()  # another node has computed these too, and has had their effects

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return (*self.parameters, *self.captured)

    @cached_property
    def boundary(self) -> frozenset[Tensor]:
        return frozenset((self.step, *self.arguments))

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *self.replayed, *(() if self.draws is None else (self.draws,)))

    def nodes(self) -> list[Tensor]:
        """Return the tensors inside, in the order they were built."""
        inside = walk(self.roots, lambda tensor: () if tensor in self.boundary else _read(tensor))
        return [tensor for tensor in inside if tensor not in self.boundary]

    def closed(self) -> Region:
        """Return the region with all else that it reads from outside added to `captured`."""

        def is_outside(tensor: Tensor) -> bool:
            made = tensor.inputs[0] if tensor.op is OUTPUT else tensor
            earlier = made.serial < self.step.serial and tensor.specs is None
            return earlier or tensor.op in (INPUT, VARIABLE, PARAMETER)

        reached = walk(self.roots, lambda t: () if t in self.boundary or is_outside(t) else _read(t))
        inside = [tensor for tensor in reached if tensor not in self.boundary]
        outside = [*filter(is_outside, inside), *reserved_streams(t for t in inside if not is_outside(t))]
        return replace(self, captured=tuple(dict.fromkeys([*self.captured, *outside])))

    def varying(self, also: Iterable[Tensor] = ()) -> set[Tensor]:
        """Return the tensors that may differ from step to step, or that have an effect at each."""
        found = {self.step, *self.parameters, *also}
        if self.draws is not None:
            found.update(tensor for tensor in self.captured if isinstance(tensor, RandomStream))
        for node in self.nodes():
            may_draw = self.draws is not None and DRAWS in node.attrs
            if may_draw or any(t.op.effectful for t in within([node])) or not found.isdisjoint(_read(node)):
                found.add(node)
        return found

    def hoisted(self) -> Region:
        """Return the region without the work that is the same at every step, whose results it captures.

        The gradient then passes through that work once. What comes from constants alone stays, to be folded.
        """
        varying = self.varying(node for node in self.nodes() if any(map(has_users_rule, within([node]))))
        outside = set(self.captured)
        for node in self.nodes():
            if node not in varying and not outside.isdisjoint(_read(node)):
                outside.add(node)
        outside = {tensor for tensor in outside if tensor.specs is None}
        reached = walk(self.roots, lambda tensor: () if tensor in outside else _read(tensor))
        return replace(self, captured=tuple(tensor for tensor in reached if tensor in outside)).closed()

    def outer_spec(self, tensor: Tensor, *leading: Any) -> Spec:
        """Return a tensor's spec after `leading` sizes, without the sizes that only the inside knows."""

        def known_outside(size: Any) -> bool:
            measured = (unknown.tensor for unknown in unknowns_in(size) if not isinstance(unknown, Named))
            return all(t.serial < self.step.serial and t.op is not PARAMETER for t in measured)

        if tensor.shape is None:
            return tensor.spec
        return Spec((*leading, *(n if known_outside(n) else None for n in tensor.shape)), tensor.dtype)


def has_users_rule(node: Tensor) -> bool:
    """Say whether a node's gradient rule may be other than a derivative, as one that clips is."""
    declared = getattr(node.op, "gradient_rule", None) is not None and node.op.plugin is None
    declared = declared and not getattr(node.op, "is_derivative", False)
    return declared or node.op in (node.info.overrides or ())


def _read(tensor: Tensor) -> tuple[Tensor, ...]:
    """A gradient rule reads a composite's inputs even where its body does not."""
    return (*tensor.inputs, *tensor.sources())


class RegionOp(NodeType):
    """An op with regions among its attributes. It has several results, or a tuple of one."""

    kind = "region"

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def differentiable(self) -> bool:
        return True

    def specialised(self, specialiser: Any, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor:
        """Return a bundle of its results in terms of primitives, given inputs of known sizes."""
        raise NotImplementedError

    def pull_back(self, node: Tensor, upstream: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        """Return a `Cotangent` or None for each input, given one or None for each result."""
        raise NotImplementedError


def regions_of(node: Tensor) -> list[Region]:
    values = node.attrs.values() if isinstance(node.op, RegionOp) else ()
    items = (item for value in values for item in (value if type(value) is tuple else (value,)))
    return [item for item in items if isinstance(item, Region)]


def mentioned_by(tensor: Tensor) -> list[Tensor]:
    """Return all the tensors that a node refers to, which a copy of it or a file needs first."""
    inside = (t for region in regions_of(tensor) for t in (*region.boundary, *region.roots))
    sizes = unknowns_in(tensor.shape) if tensor.op is PARAMETER else ()
    return [
        *tensor.inputs,
        *tensor.sources(),
        *inside,
        *(u.tensor for u in sizes if not isinstance(u, Named)),
    ]


def within(graph: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield these tensors, and those inside their regions at any depth."""
    stack, seen = [iter(graph)], set[Tensor]()
    while stack:
        for tensor in stack.pop():
            if tensor not in seen:
                seen.add(tensor)
                if isinstance(tensor.op, RegionOp):
                    stack += [iter(region.nodes()) for region in regions_of(tensor)]
                yield tensor
