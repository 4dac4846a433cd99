"""Chooses the tensors that one segment of a plan hands to the next, which would else compute them again."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from opweave.graph.dynamic import hint
from opweave.graph.leaves import INPUT
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import GATHER, POSITIONS, SCATTER

_CHEAP = ("elementwise", GATHER.kind, POSITIONS.kind, "output", "bundle")


def worth_carrying(
    read: Iterable[Tensor], computed: Sequence[Tensor], given: Container[Tensor]
) -> list[Tensor]:
    """Return those of the `computed` tensors that are dear, and lie nearest to what is `read` later.

    `given` ones are at hand in any case.
    """
    fed, dear = set[Tensor](), set[Tensor]()  # what comes from variables alone is cached between calls
    for node in computed:
        if node in given or node.op is INPUT:
            fed.add(node)
        elif not fed.isdisjoint(node.inputs):
            fed.add(node)
            if node.op.kind not in _CHEAP or not dear.isdisjoint(node.inputs):
                dear.add(node)

    def is_carried(node: Tensor) -> bool:
        if node not in dear or node.specs is not None or node.op in (GATHER, SCATTER):
            return False  # a view costs nothing, and a scatter may stay sparse
        return node.op.kind != "elementwise" or any(hint(x.size) >= hint(node.size) for x in node.inputs)

    reached = walk(read, lambda node: () if node in given or is_carried(node) else node.inputs)
    return list(filter(is_carried, reached))
