"""A graph with known sizes and nothing but primitives, as it passes from stage to stage."""

from __future__ import annotations

from dataclasses import dataclass

from opweave.graph.tensor import Tensor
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
