"""A table of learnt vectors."""

from typing import Any

import opweave as ow
from opweave_train import arguments
from opweave_train.initializers import Initializer, normal
from opweave_train.layer import Layer


class Embedding(Layer):
    """From integers below `count`, of any shape, to vectors of `features`. The gradient is sparse."""

    takes_indices = True

    def __init__(
        self, count: int, features: int, *, initializer: Initializer | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.shape = (
            arguments.count(self._title, "count", count),
            arguments.count(self._title, "features", features),
        )
        chosen = normal(features**-0.5) if initializer is None else initializer
        self.initializer = arguments.function(self._title, "initializer", chosen, "lambda shape: table")

    def build(self, x: ow.Tensor) -> None:
        self.table = self.new_variable("table", self.shape, self.initializer)

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.embedding(self.table, x)
