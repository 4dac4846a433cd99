"""Fully connected layers, and the reshape that leads into them."""

import math
from typing import Any

import opweave as ow
from opweave_train import arguments
from opweave_train.affine import Activation, Affine
from opweave_train.layer import Layer


class Dense(Affine):
    """`activation(x @ weights + bias)`, from `(..., features)` to `(..., units)`.

    The options are `use_bias`, `initializer`, `bias_initializer`, `name` and `dtype`.
    """

    def __init__(self, units: int, activation: Activation | None = None, **options: Any) -> None:
        super().__init__(activation, **options)
        self.units = arguments.count(self._title, "units", units)

    def weights_shape(self, features: int) -> tuple[int, ...]:
        return features, self.units

    def linear(self, x: ow.Tensor) -> ow.Tensor:
        return x @ self.weights


class Flatten(Layer):
    """From `(batch, ...)` to `(batch, features)`."""

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        if not x.shape:
            raise ow.ShapeError(f"{self._title}: x needs a known rank and a batch axis, but is {x!r}")
        return ow.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
