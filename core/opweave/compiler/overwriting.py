"""Finds where a body can change a large array in place, so that a step costs what it writes.

An input and an output of a body may share their memory. A chain of scatters, loops and branches from the one
to the other then runs in that memory, if all that reads a version can run before the next link changes it.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opweave.graph.dynamic import hint
from opweave.graph.memo import memoised
from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import SCATTER
from opweave.ir.program import Program
from opweave.ir.regions import is_region
from opweave.modes import threshold

LARGE = threshold(128, small=4)  # elements, above which a copy costs more than a kernel of its own
_INDEXED = threshold(16, small=3)  # elements, above which a write at a moving place happens in memory
_FEW = 4  # times fewer values than elements


class Link(NamedTuple):
    before: Tensor
    writer: Tensor  # a scatter, a loop or a branch
    after: Tensor


@memoised
def shared_memory(node: Tensor) -> dict[int, int]:
    """Return, by position, the outputs of a node's bodies that gain by sharing the memory of an input."""
    if node.op.kind == "loop":
        loop = node.attrs["loop"]
        starts = (_common_start([loop.body], number) for number in range(loop.carries))
        return {number: start for number, start in enumerate(starts) if start == 1 + number}
    found: dict[int, int] = {}
    for output in range(len(node.specs or ())):
        position = _common_start(node.attrs["branches"], output)
        if position is not None and position not in found.values():
            found[output] = position
    return found


def _position(tensors: Sequence[Tensor], wanted: Tensor | None) -> int | None:
    return next((position for position, tensor in enumerate(tensors) if tensor is wanted), None)


def _common_start(bodies: Sequence[Program], output: int) -> int | None:
    """Return the position of the input that every body changes into this output, if sharing them pays."""
    if (size := hint(bodies[0].outputs[output].size)) <= _INDEXED:
        return None
    chains = [list(_links_to(body.outputs[output])) for body in bodies]
    writers = (link.writer for links in chains for link in links)
    if size <= LARGE and not any(is_region(writer) or len(writer.inputs) > 2 for writer in writers):
        return None
    starts = {
        _position(body.inputs, links[-1].before if links else body.outputs[output])
        for body, links in zip(bodies, chains, strict=True)
    }
    return starts.pop() if len(starts) == 1 else None


def writes_little(scatter: Tensor) -> bool:
    return _FEW * hint(scatter.inputs[1].size) <= hint(scatter.size)


def _links_to(tensor: Tensor) -> Iterator[Link]:
    """Yield the links that lead to `tensor`, from the last to the first."""
    while True:
        if tensor.op is SCATTER and (writes_little(tensor) or tensor.attrs.get("accumulates")):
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
        self.needs: dict[Tensor, list[Tensor]] = {}  # what must run first, if more than the inputs
        for earlier, later in itertools.pairwise(program.effects):
            self.needs[later] = [*later.inputs, earlier]
        if not shared:
            return
        readers = defaultdict(list)
        for node in program.order:
            for x in node.inputs:
                readers[x].append(node)
        claimed = set[Tensor]()
        for output, position in shared.items():
            links = list(_links_to(program.outputs[output]))
            start = links[-1].before if links else program.outputs[output]
            versions = {link.before for link in links}
            if start is not program.inputs[position] or not versions.isdisjoint([*program.outputs, *claimed]):
                continue
            if any(sum(x is link.before for x in link.writer.inputs) > 1 for link in links):
                continue
            trial = dict(self.needs)
            for link in links:
                others = [node for node in readers[link.before] if node is not link.writer]
                trial[link.writer] = [*trial.get(link.writer, link.writer.inputs), *others]
            if _in_order([link.writer for link in links], trial) is None:
                continue
            self.needs, self.chains[output] = trial, links
            claimed |= versions
            self.readers.update(node for link in links for node in readers[link.before])
        if claimed:
            wanted = set(order)
            self.order = [node for node in _in_order(program.order, self.needs) or () if node in wanted]


def _in_order(roots: Sequence[Tensor], needs: Mapping[Tensor, Sequence[Tensor]]) -> list[Tensor] | None:
    """Return the roots and all that they need, each after what it needs. None if one needs itself."""
    done: dict[Tensor, None] = {}
    waiting, stack = set[Tensor](), list(reversed(roots))
    while stack:
        node = stack[-1]
        if node in done or node in waiting:
            done[stack.pop()] = None
            continue
        waiting.add(node)
        missing = [x for x in needs.get(node, node.inputs) if x not in done]
        if not waiting.isdisjoint(missing):
            return None
        stack += reversed(missing)
    return list(done)
