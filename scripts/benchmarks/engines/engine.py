"""The primitives that models are written in."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

if TYPE_CHECKING:
    from benchmarks.models import Model

Array: TypeAlias = Any  # an engine's own tensor
Step: TypeAlias = Callable[[], SupportsFloat]

DEVICE_VARIABLE = "OPWEAVE_BENCHMARK_DEVICE"  # tells a worker where to run
DEVICE = os.environ.get(DEVICE_VARIABLE, "cpu")
LEARNING_RATE = 1e-3
EPSILON = 1e-5  # of both normalisations


class Engine(ABC):
    """The larger primitives are spelled out in plain ops here. A peer overrides those that it has fused."""

    version: str
    xp: Any  # has NumPy's mean, reshape, sin, sqrt, sum, tanh and transpose
    nn: Any  # has leaky_relu, log_softmax, relu, sigmoid and softmax

    @abstractmethod
    def training_step(self, model: Model) -> Step:
        """A function that takes one step of SGD, and returns the loss once the work is done."""

    def stand_in(self, model: Model) -> Engine | None:
        """An engine to take the losses from, if this one's fastest idiom computes slightly other ones."""
        return None

    @abstractmethod
    def gradient(self, function: Callable[[Array], Array], x: Array) -> Array:
        """The gradient of `sum(function(x))`, which can be differentiated again."""

    @abstractmethod
    def conv(self, x: Array, filters: Array, stride: int) -> Array:
        """With SAME padding."""

    @abstractmethod
    def max_pool(self, x: Array) -> Array:
        """Over 2 by 2 windows that do not overlap."""

    def transpose(self, x: Array, axes: tuple[int, ...]) -> Array:
        return self.xp.transpose(x, axes)

    def flatten(self, images: Array) -> Array:
        return self.xp.reshape(images, (images.shape[0], -1))

    def spatial_mean(self, images: Array) -> Array:
        return self.xp.mean(images, axis=(1, 2))

    def leaky_relu(self, x: Array, slope: float) -> Array:
        return self.nn.leaky_relu(x, slope)

    def log_softmax(self, x: Array) -> Array:
        return self.nn.log_softmax(x)

    def gelu(self, x: Array) -> Array:
        return 0.5 * x * (1 + self.xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    def batch_norm(self, images: Array, scale: Array, offset: Array) -> Array:
        return self._standardized(images, (0, 1, 2)) * scale + offset

    def layer_norm(self, x: Array) -> Array:
        return self._standardized(x, -1)

    def attention(self, queries: Array, keys: Array, values: Array) -> Array:
        scores = queries @ self.transpose(keys, (0, 1, 3, 2)) * queries.shape[-1] ** -0.5
        return self.nn.softmax(scores) @ values

    def lstm(self, xs: Array, start: Array, from_input: Array, from_hidden: Array, bias: Array) -> Array:
        """The last hidden state. Both the hidden state and the cell begin as `start`."""
        size = start.shape[-1]

        def advance(state: tuple[Array, Array], x: Array) -> tuple[Array, Array]:
            hidden, cell = state
            gates = x @ from_input + hidden @ from_hidden + bias
            admit, keep, candidate, emit = [gates[:, i * size : (i + 1) * size] for i in range(4)]
            cell = self.nn.sigmoid(keep) * cell + self.nn.sigmoid(admit) * self.xp.tanh(candidate)
            return self.nn.sigmoid(emit) * self.xp.tanh(cell), cell

        return self.fold(advance, (start, start), xs)[0]

    def fold(self, advance: Callable[[Any, Array], Any], state: Any, xs: Array) -> Any:
        """The state after `advance` has met each slice along the first axis of `xs`."""
        for position in range(xs.shape[0]):
            state = advance(state, xs[position])
        return state

    def _standardized(self, x: Array, axis: int | tuple[int, ...]) -> Array:
        centred = x - self.xp.mean(x, axis=axis, keepdims=True)
        return centred / self.xp.sqrt(self.xp.mean(centred * centred, axis=axis, keepdims=True) + EPSILON)
