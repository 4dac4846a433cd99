"""A table of learnt vectors."""

from typing import Any

import opweave as ow
from opweave_train.initializers import Initializer, normal
from opweave_train.layer import Layer


class Embedding(Layer):
    """From integers below `count`, of any shape, to vectors of `features`. The gradient is sparse."""

    takes_indices = True

    def __init__(
        self, count: int, features: int, *, initializer: Initializer | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.shape = self._count("count", count), self._count("features", features)
        self.initializer = initializer or normal(features**-0.5)

    def build(self, x: ow.Tensor) -> None:
        self.table = self.new_variable("table", self.shape, self.initializer)

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.embedding(self.table, x)
