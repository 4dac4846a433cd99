"""Takes loops and branches apart and puts them together, for the passes that build or change them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opweave.compiler.rewriter import Rewriter
from opweave.dtypes import is_half, wider
from opweave.graph.bounds import largest
from opweave.graph.dynamic import hint
from opweave.graph.indices import INT64
from opweave.graph.leaves import INPUT, as_tensor, constant
from opweave.graph.node_type import results
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import filled
from opweave.ir.regions import COUNT, FROM_ZERO, Body, Loop, Numbering, branch_node, loop_node

_LONG_SUM, _SMALL_SUM = 256, 128  # steps; elements


def stand_in(spec: Spec) -> Tensor:
    return Tensor(INPUT, (), {}, spec)


def substituted(tensors: Sequence[Tensor], values: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Return `tensors` as primitives, built anew with `values` in the place of its keys."""
    rewriter = Rewriter()
    rewriter.done.update(values)
    for tensor in walk(tensors, lambda t: () if t in values else t.sources()):  # effects keep their order
        rewriter.rewrite(tensor)
    return [rewriter.done[tensor] for tensor in tensors]


def cut_out(boundary: Sequence[Tensor], outputs: Sequence[Tensor], effects: Sequence[Tensor] = ()) -> Body:
    """Return the graph between `outputs` and `boundary`, which may be any tensors, as a body."""
    inputs = tuple(stand_in(tensor.spec) for tensor in boundary)
    roots = substituted([*outputs, *effects], dict(zip(boundary, inputs, strict=True)))
    inside = walk(roots)
    if not {tensor for tensor in inside if tensor.op is INPUT} <= set(inputs):
        raise ValueError("a body reads a tensor that it is not given")
    return Body(inputs, tuple(roots[: len(outputs)]), (), tuple(t for t in inside if t.op.effectful))


def read_by(roots: Iterable[Tensor], boundary: Iterable[Tensor]) -> set[Tensor]:
    """Return the tensors from `roots` back to `boundary`, with those of it that are reached."""
    stops = set(boundary)
    return set(walk(roots, lambda tensor: () if tensor in stops else tensor.sources()))


def dependents(nodes: Iterable[Tensor], sources: Iterable[Tensor]) -> set[Tensor]:
    """Return `sources`, and those of `nodes` that are computed from one. `nodes` must be in order."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.add(node)
    return found


class Argument(NamedTuple):
    outer: Tensor
    inner: Tensor  # any tensor: the body is cut off there


class Carry(NamedTuple):
    initial: Tensor
    inner: Tensor
    following: Tensor


class LoopResults(NamedTuple):
    steps: Tensor
    carries: Sequence[Tensor]
    stacked: Sequence[Tensor]


@dataclass
class LoopParts:
    """A loop while it is being changed. See `ir.regions.Loop`."""

    length: int | None
    step: Tensor = field(default_factory=lambda: stand_in(COUNT))
    carries: list[Carry] = field(default_factory=list)
    scanned: list[Argument] = field(default_factory=list)
    captured: list[Argument] = field(default_factory=list)
    stacked: list[Tensor] = field(default_factory=list)
    effects: Sequence[Tensor] = ()
    reverse: bool = False
    conditional: bool = False
    count: Tensor | None = None  # by default the length, or else no limit
    parallel: bool = False
    numbering: Numbering = FROM_ZERO

    @staticmethod
    def of(node: Tensor) -> LoopParts:
        loop: Loop = node.attrs["loop"]
        count, *outer = node.inputs
        step, *inner = loop.body.inputs
        arguments = list(map(Argument, outer, inner))[loop.carries :]
        return LoopParts(
            loop.length,
            step,
            list(map(Carry, outer, inner, loop.body.outputs[: loop.carries])),
            arguments[: loop.scanned],
            arguments[loop.scanned :],
            list(loop.stacked),
            loop.body.effects,
            loop.reverse,
            loop.conditional,
            count,
            loop.parallel,
            loop.numbering,
        )

    @property
    def boundary(self) -> list[Tensor]:
        return [self.step, *(c.inner for c in self.carries), *(a.inner for a in self.scanned + self.captured)]

    @property
    def roots(self) -> list[Tensor]:
        return [*(carry.following for carry in self.carries), *self.stacked, *self.effects]

    def accumulate(self, term: Tensor | None, like: Tensor | None = None) -> None:
        """Add a carry that sums `term` over the steps, or stays zeros `like` another tensor.

        A small one has more digits if there may be many steps.
        """
        model: Any = term if like is None else like
        long = (self.length is None or largest(self.length) > _LONG_SUM) and hint(model.size) <= _SMALL_SUM
        widened = wider(model.dtype) if long or is_half(model.dtype) else None
        dtype = model.dtype if widened is None else widened
        total = stand_in(Spec(model.shape, dtype))
        following = total if term is None else total + as_tensor(term, dtype)
        self.carries.append(Carry(filled(model.shape, 0, dtype), total, following))

    def build(self) -> LoopResults:
        """Make the node, without the arguments that it does not read and the stacks that exist already."""
        stacks = {x.inner: x.outer for x in self.scanned} if self.length is not None else {}
        new = [y for y in dict.fromkeys(self.stacked) if y not in stacks]
        outputs = [*(carry.following for carry in self.carries), *new]
        read = read_by([*outputs, *self.effects], self.boundary)
        scanned, captured = ([x for x in side if x.inner in read] for side in (self.scanned, self.captured))
        inner = [self.step, *(carry.inner for carry in self.carries), *(x.inner for x in scanned + captured)]
        body = cut_out(inner, outputs, self.effects)
        loop = Loop(
            body,
            len(self.carries),
            len(scanned),
            self.length,
            self.reverse,
            self.conditional,
            self.parallel,
            self.numbering,
        )
        most = INT64[1] if self.length is None else self.length
        count = constant(most, np.int64) if self.count is None else self.count
        outer = [count, *(carry.initial for carry in self.carries), *(x.outer for x in scanned + captured)]
        steps, *found = results(loop_node(loop, outer))
        stacks.update(zip(new, found[loop.carries :], strict=True))
        return LoopResults(steps, found[: loop.carries], [stacks[y] for y in self.stacked])


class Branch(NamedTuple):
    boundary: Sequence[Tensor]  # one for each operand
    outputs: Sequence[Tensor]
    effects: Sequence[Tensor] = ()

    @staticmethod
    def of(body: Body) -> Branch:
        return Branch(body.inputs, body.outputs, body.effects)


def build_branches(index: Tensor, operands: Sequence[Tensor], branches: Sequence[Branch]) -> Tensor:
    """Return the node that runs one of `branches`, without the operands that none reads."""
    read = [read_by([*branch.outputs, *branch.effects], branch.boundary) for branch in branches]
    used = [
        position
        for position in range(len(operands))
        if any(branch.boundary[position] in found for branch, found in zip(branches, read, strict=True))
    ]
    bodies = [cut_out([b.boundary[position] for position in used], b.outputs, b.effects) for b in branches]
    return branch_node(bodies, [index, *(operands[position] for position in used)])
