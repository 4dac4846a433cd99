"""Pooling as layers, for `Sequential`."""

from typing import Any

import opweave as ow
from opweave_train.layer import Layer


class MaxPool2D(Layer):
    """`ow.nn.max_pool2d`, by default over windows that do not overlap."""

    def __init__(self, window: Any = 2, strides: Any = None, padding: Any = "VALID", **options: Any) -> None:
        super().__init__(**options)
        self.arguments = window, strides, padding

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.max_pool2d(x, *self.arguments)


class AvgPool2D(MaxPool2D):
    """`ow.nn.avg_pool2d`, likewise."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        return ow.nn.avg_pool2d(x, *self.arguments)
