"""Layers of the form `activation(linear(x, weights) + bias)`."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import opweave as ow
from opweave_train.initializers import Initializer, glorot_uniform, zeros
from opweave_train.layer import Layer

Activation: TypeAlias = Callable[[ow.Tensor], ow.Tensor]


class Affine(Layer):
    """A subclass gives the shape of the weights and the linear map."""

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
        if activation is not None and not callable(activation):
            raise TypeError(
                f"{self._title}: activation must be a function such as ow.nn.relu, not {activation!r}"
            )
        self.activation, self.use_bias = activation, use_bias
        self.initializer, self.bias_initializer = initializer, bias_initializer

    def weights_shape(self, features: int) -> tuple[int, ...]:
        raise NotImplementedError

    def linear(self, x: ow.Tensor) -> ow.Tensor:
        raise NotImplementedError

    def build(self, x: ow.Tensor) -> None:
        shape = self.weights_shape(self.features(x))
        self.weights = self.new_variable("weights", shape, self.initializer)
        self.bias = self.new_variable("bias", shape[-1:], self.bias_initializer) if self.use_bias else None

    def forward(self, x: ow.Tensor, *, training: bool) -> ow.Tensor:
        # NumPy's promotion would make float64 of integers beside float32 weights.
        y = self.linear(x if x.dtype.kind in "fc" else ow.astype(x, self.weights.dtype))
        if self.bias is not None:
            y = y + self.bias
        return y if self.activation is None else self.activation(y)

    def _count(self, role: str, value: Any) -> int:
        if not isinstance(value, Integral) or int(value) < 1:
            raise ValueError(f"{self._title}: {role} must be a positive integer, not {value!r}")
        return int(value)
