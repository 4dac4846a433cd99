"""Finds where a body can change a large array in place, so that a step costs what it writes.

An input and an output of a body may share their memory. A chain of scatters, loops and branches from the one
to the other then runs in that memory, if all that reads a version can run before the next link changes it.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opweave.graph.dynamic import hint
from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import SCATTER
from opweave.ir.program import Program
from opweave.ir.regions import is_region
from opweave.modes import threshold

LARGE = threshold(128, small=4)  # elements, above which a copy costs more than a kernel of its own
_FEW = 4  # times fewer values than elements


class Link(NamedTuple):
    before: Tensor
    writer: Tensor  # a scatter, a loop or a branch
    after: Tensor


def shared_memory(node: Tensor) -> dict[int, int]:
    """Return, by position, the outputs of a node's bodies that gain by sharing the memory of an input."""
    if node.op.kind == "loop":
        loop = node.attrs["loop"]
        pairs = [(number, 1 + number) for number in range(loop.carries)]
        return {y: x for y, x in pairs if _start_of(loop.body, y) is loop.body.inputs[x]}
    found: dict[int, int] = {}
    for output in range(len(node.specs or ())):
        starts = {_position(body.inputs, _start_of(body, output)) for body in node.attrs["branches"]}
        if len(starts) == 1 and (position := starts.pop()) is not None and position not in found.values():
            found[output] = position
    return found


def _position(tensors: Sequence[Tensor], wanted: Tensor | None) -> int | None:
    return next((position for position, tensor in enumerate(tensors) if tensor is wanted), None)


def _start_of(program: Program, output: int) -> Tensor | None:
    tensor = program.outputs[output]
    if hint(tensor.size) <= LARGE:
        return None
    return next((link.before for link in reversed(list(_links_to(tensor)))), tensor)


def _links_to(tensor: Tensor) -> Iterator[Link]:
    """Yield the links that lead to `tensor`, from the last to the first."""
    while True:
        if tensor.op is SCATTER and _FEW * hint(tensor.inputs[1].size) <= hint(tensor.size):
            link = Link(tensor.inputs[0], tensor, tensor)
        elif tensor.op is OUTPUT and is_region(node := tensor.inputs[0]):
            is_loop = (
                node.op.kind == "loop"
            )  # its results begin with a count, and its body's inputs with a step
            position = shared_memory(node).get(tensor.attrs["index"] - is_loop)
            if position is None:
                return
            link = Link(node.inputs[position + (not is_loop)], node, tensor)
        else:
            return
        yield link
        tensor = link.before


class Overwriting:
    """The chains that can run in place, and an order of the program's tensors that lets them."""

    def __init__(self, program: Program, shared: Mapping[int, int], order: Sequence[Tensor]) -> None:
        self.chains: dict[int, list[Link]] = {}  # by the position of the output
        self.order = list(order)
        self.readers: set[Tensor] = set()  # they must be stored, or they would be computed too late
        if not shared:
            return
        readers = defaultdict(list)
        for node in program.order:
            for x in node.inputs:
                readers[x].append(node)
        needs = {node: list(node.inputs) for node in program.order}
        for earlier, later in zip(program.effects, program.effects[1:], strict=False):
            needs[later].append(earlier)
        claimed, wanted = set[Tensor](), set(order)
        for output, position in shared.items():
            links = list(_links_to(program.outputs[output]))
            start = links[-1].before if links else program.outputs[output]
            versions = {link.before for link in links}
            if start is not program.inputs[position] or not versions.isdisjoint([*program.outputs, *claimed]):
                continue
            if any(sum(x is link.before for x in link.writer.inputs) > 1 for link in links):
                continue
            trial = dict(needs)
            for link in links:
                others = [node for node in readers[link.before] if node is not link.writer]
                trial[link.writer] = [*trial[link.writer], *others]
            try:
                ordered = list(graphlib.TopologicalSorter(trial).static_order())
            except graphlib.CycleError:
                continue
            needs, self.chains[output] = trial, links
            claimed |= versions
            self.readers.update(node for link in links for node in readers[link.before])
            self.order = [node for node in ordered if node in wanted] if links else self.order
