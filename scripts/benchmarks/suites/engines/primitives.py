"""What workloads are written in, beyond the primitives of the models."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from benchmarks.engines.engine import Array, Engine
from benchmarks.suites.workload import Problem, Program

Call: TypeAlias = Callable[[], Any]


class Primitives(Engine):
    """Those of the suites `science` and `ops`, which every engine has."""

    @abstractmethod
    def value_and_gradient(self, problem: Problem) -> Call:
        """A function that returns the value and the parameters' gradients once the work is done."""

    def compiled(self, program: Program) -> Call:
        """A function that returns the program's results once the work is done."""
        raise NotImplementedError(f"{self.version} does not run JAX programs")

    def prepared(self, problem: Problem | Program) -> Call:
        return self.compiled(problem) if isinstance(problem, Program) else self.value_and_gradient(problem)

    def leaves(self, results: Any) -> list[Array]:
        value, gradients = results
        return [value, *gradients]

    @abstractmethod
    def logsumexp(self, x: Array, axis: int) -> Array: ...

    @abstractmethod
    def segment_sum(self, rows: Array, segments: Array, count: int) -> Array: ...

    @abstractmethod
    def depthwise_conv(self, images: Array, filters: Array) -> Array:
        """Of NHWC images with 3 by 3 HWIO filters, with SAME padding."""

    def causal_attention(self, queries: Array, keys: Array, values: Array) -> Array:
        tokens, width = queries.shape[-2:]
        scores = queries @ self.xp.swapaxes(keys, -1, -2) * width**-0.5
        return self.nn.softmax(self.xp.where(np.tri(tokens, dtype=bool), scores, -np.inf)) @ values

    @abstractmethod
    def mish(self, x: Array) -> Array:
        """This and the next four are the ops of `benchmarks.third_party`."""

    def pixel_shuffle(self, x: Array) -> Array:
        batch, height, width, channels = x.shape
        squares = self.xp.swapaxes(self.xp.reshape(x, (batch, height, width, 2, 2, channels // 4)), 2, 3)
        return self.xp.reshape(squares, (batch, 2 * height, 2 * width, channels // 4))

    def cubic_norm(self, x: Array) -> Array:
        return self.xp.sum(abs(x) ** 3, axis=-1) ** (1 / 3)

    def filter_bank(self, signals: Array, taps: Array) -> Array:
        time = signals.shape[1] - len(taps) + 1
        return sum(signals[:, k : k + time] * taps[k] for k in range(len(taps)))

    @abstractmethod
    def leaky_memory(self, x: Array, keep: Array) -> Array: ...


class Transforming(Primitives):
    """With the transforms of the loops suite too, which take JAX's arguments."""

    scan: Callable[..., tuple[Any, Any]]
    vmap: Callable[..., Callable[..., Array]]
    hessian: Callable[..., Callable[..., Array]]
    solve_triangular: Callable[..., Array]
