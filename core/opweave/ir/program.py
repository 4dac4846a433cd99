"""A graph with known sizes and nothing but primitives, as it goes from pass to pass.

Its inputs are its parameters, and it refers to nothing else but variables and constants. So a part of a
graph, such as one device's share, is a program too, and every pass can be given one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from opweave.graph.memo import cached_property
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable


@dataclass(frozen=True)
class Program:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    updates: tuple[tuple[Variable, Tensor], ...] = ()
    effects: tuple[Tensor, ...] = ()  # they run even if a rewrite leaves nothing that reads them

    @property
    def roots(self) -> tuple[Tensor, ...]:
        return (*self.outputs, *(value for _, value in self.updates), *self.effects)

    @cached_property
    def order(self) -> tuple[Tensor, ...]:
        """All that its roots need, each tensor after those that it reads."""
        return tuple(walk(self.roots))

    def order_above(self, known: Collection[Tensor]) -> Sequence[Tensor]:
        """Return `order` without what only the `known` tensors read."""
        if not any(map(Tensor.sources, known)):
            return self.order
        return walk(self.roots, lambda tensor: () if tensor in known else tensor.sources())

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Those of its tensors' ops, by which a pass can see that it has nothing to do."""
        return frozenset([tensor.op.kind for tensor in self.order])

    @property
    def has_regions(self) -> bool:
        return "loop" in self.kinds or "branch" in self.kinds

    def readers(self, nodes: Iterable[Tensor]) -> Counter[Tensor]:
        """Count how often each tensor is read by `nodes`, or is a root."""
        return Counter([*[x for node in nodes for x in node.inputs], *self.roots])
