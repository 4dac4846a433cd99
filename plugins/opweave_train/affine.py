"""Layers of the form `activation(linear(x, weights) + bias)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import opweave as ow
from opweave_train import arguments
from opweave_train.initializers import Initializer, glorot_uniform, zeros
from opweave_train.layer import Layer

Activation: TypeAlias = Callable[[ow.Tensor], ow.Tensor]


class Affine(Layer):
    """A subclass gives the shape of the weights and the linear map."""

    units: int
    weights: ow.Variable
    bias: ow.Variable | None

    def __init__(
        self,
        activation: Activation | None,
        *,
        use_bias: bool = True,
        initializer: Initializer = glorot_uniform,
        bias_initializer: Initializer = zeros,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        if activation is not None:
            arguments.function(self._title, "activation", activation, "ow.nn.relu")
        arguments.function(self._title, "initializer", initializer, "ow.train.he_normal")
        if use_bias:
            arguments.function(self._title, "bias_initializer", bias_initializer, "ow.train.zeros")
        self.activation, self.use_bias = activation, use_bias
        self.initializer, self.bias_initializer = initializer, bias_initializer

    def weights_shape(self, features: int) -> tuple[int, ...]:
        raise NotImplementedError

    def linear(self, x: ow.Tensor) -> ow.Tensor:
        raise NotImplementedError

    def new_weights(self, shape: tuple[int, ...]) -> ow.Variable:
        return self.new_variable("weights", shape, self.initializer)

    def build(self, x: ow.Tensor) -> None:
        self.weights = self.new_weights(self.weights_shape(self.features(x)))
        self.bias = self.new_variable("bias", (self.units,), self.bias_initializer) if self.use_bias else None

    def forward(self, x: ow.Tensor, *, training: Any) -> ow.Tensor:
        # NumPy's promotion would make float64 of integers beside float32 weights.
        y = self.linear(x if ow.dtypes.is_inexact(x.dtype) else ow.astype(x, self.weights.dtype))
        if self.bias is not None:
            y = y + self.bias
        return y if self.activation is None else self.activation(y)
