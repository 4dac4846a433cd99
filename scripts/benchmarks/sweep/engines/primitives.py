"""The primitives that the cases are written in, beyond those of the models."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from benchmarks.engines.engine import Array, Engine

if TYPE_CHECKING:
    from benchmarks.sweep.case import Case

Call: TypeAlias = Callable[[], Any]  # returns once its results are complete, in memory of their own
Arrays: TypeAlias = Sequence[np.ndarray]
Shape: TypeAlias = tuple[int, ...]


class Primitives(Engine):
    """They are spelled as in NumPy here. An engine overrides those that it has otherwise, or fused."""

    key: str  # among `ENGINES`
    library: Any  # the top-level module
    random_keys: Sequence[Array] = ()  # while JAX traces a random case, the one to draw from
    math: Any  # has argmax, cumsum, exp, log, sin and tanh

    @abstractmethod
    def forward(self, case: Case, arrays: Arrays) -> Call:
        """A call that gives the result, from arrays that are already in the engine's own form."""

    @abstractmethod
    def backward(self, case: Case, arrays: Arrays, upstream: np.ndarray) -> Call:
        """A call that gives a list: the result, then the gradient for each float input."""

    def result_shape(self, case: Case, arrays: Arrays) -> Shape:
        return self.to_numpy(case, self.forward(case, arrays)())[0].shape

    def to_numpy(self, case: Case, results: Any) -> list[np.ndarray]:
        """What a call gave, with images as NHWC and filters as HWIO."""
        return list(map(np.asarray, results if isinstance(results, list) else [results]))

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        return self.xp.where(condition, a, b)

    def max(self, x: Array, axis: int) -> Array:
        return self.xp.amax(x, axis=axis)

    def variance(self, x: Array, axis: int) -> Array:
        return self.xp.var(x, axis=axis, correction=0)

    def softmax(self, x: Array, axis: int) -> Array:
        return self.nn.softmax(x, axis)

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array:
        return self.xp.concatenate(parts, axis)

    def pad(self, x: Array, widths: Sequence[tuple[int, int]]) -> Array:
        return self.xp.pad(x, widths)

    def reflect(self, x: Array, width: int) -> Array:
        """Pads the last two of three axes."""
        return self.xp.pad(x, ((0, 0), (width, width), (width, width)), "reflect")

    def flip(self, x: Array, axis: int) -> Array:
        return self.xp.flip(x, (axis,))

    def take(self, x: Array, indices: Array, axis: int) -> Array:
        return self.xp.take(x, indices, axis)

    def sort(self, x: Array) -> Array:
        return self.xp.sort(x)

    def argsort(self, x: Array) -> Array:
        return self.xp.argsort(x)

    def dense(self, x: Array, weights: Array, bias: Array) -> Array:
        return x @ weights + bias

    def scaled_layer_norm(self, x: Array, scale: Array, offset: Array) -> Array:
        return self.layer_norm(x) * scale + offset

    def causal_attention(self, queries: Array, keys: Array, values: Array) -> Array:
        scores = queries @ self.transpose(keys, (0, 1, 3, 2)) * queries.shape[-1] ** -0.5
        hidden = np.triu(np.full(tuple(scores.shape[-2:]), -np.inf, np.float32), 1)
        return self.nn.softmax(scores + hidden) @ values

    def mish(self, x: Array) -> Array:
        return x * self.math.tanh(self.math.log1p(self.math.exp(x)))

    def exact_gelu(self, x: Array) -> Array:
        return self.nn.gelu(x, approximate=False)

    @abstractmethod
    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        """For each row, with an integer label."""

    @abstractmethod
    def segment_sum(self, x: Array, segments: Array, count: int) -> Array: ...

    @abstractmethod
    def patches(self, x: Array, window: int, stride: int) -> Array:
        """Of a plain NHWC array, without padding. Each patch becomes the channels of one pixel."""

    @abstractmethod
    def top_k(self, x: Array, k: int) -> Array:
        """The values, along the last axis."""

    @abstractmethod
    def uniform(self, shape: Shape) -> Array: ...

    @abstractmethod
    def normal(self, shape: Shape) -> Array: ...

    @abstractmethod
    def dilated_conv(self, x: Array, filters: Array, stride: int, dilation: int) -> Array:
        """With SAME padding."""

    @abstractmethod
    def depthwise_conv(self, x: Array, filters: Array) -> Array:
        """With SAME padding, and filters of shape (height, width, 1, channels)."""

    @abstractmethod
    def overlapping_max_pool(self, x: Array, window: int, stride: int) -> Array:
        """Without padding."""

    @abstractmethod
    def average_pool(self, x: Array, window: int) -> Array:
        """Over windows that do not overlap."""
