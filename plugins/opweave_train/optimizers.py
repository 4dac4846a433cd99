"""The usual rules of descent, with PyTorch's arithmetic. All take the options of `Optimizer`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave_train import arguments
from opweave_train.optimizer import Gradients, Optimizer, Updates
from opweave_train.scaling import flushed, root, squarable, squared_magnitude


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + gradient`, then `w -= learning_rate * velocity`.

    With `nesterov`, the step is along `gradient + momentum * velocity`.
    """

    def __init__(
        self, learning_rate: Any = 0.01, momentum: float = 0.0, *, nesterov: bool = False, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = self.checked("momentum", momentum, below=1), nesterov

    def step(self, gradients: Gradients) -> Updates:
        updates: Updates = {}
        for variable, gradient in gradients.items():
            direction = gradient
            if self.momentum:
                velocity = self.slot("velocity", variable)
                updates[velocity] = direction = flushed(self.momentum * velocity + gradient)
                if self.nesterov:
                    direction = gradient + self.momentum * direction
            updates[variable] = variable - self.times_rate(direction)
        return updates


class RMSProp(Optimizer):
    """`w -= learning_rate * gradient / (sqrt(v) + epsilon)`, where `v` is a moving average of its square.

    With `centered`, `v` is its variance. With `momentum`, the quotient goes through a velocity as in `SGD`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        decay: float = 0.99,
        epsilon: float = 1e-8,
        momentum: float = 0.0,
        *,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.decay, self.momentum = (
            self.checked("decay", decay, below=1),
            self.checked("momentum", momentum, below=1),
        )
        self.epsilon, self.centered = self.checked("epsilon", epsilon, below=math.inf), centered

    def step(self, gradients: Gradients) -> Updates:
        updates: Updates = {}
        for variable, given in gradients.items():
            gradient = squarable(given)
            v = self.slot("v", variable, real=True)
            updates[v] = spread = _average(v, squared_magnitude(gradient), self.decay)
            if self.centered:
                m = self.slot("m", variable)
                updates[m] = _average(m, gradient, self.decay)
                spread = ow.maximum(spread - squared_magnitude(updates[m]), 0)  # rounding can take it below
            direction = gradient / (root(spread) + self.epsilon)
            if self.momentum:
                velocity = self.slot("velocity", variable)
                updates[velocity] = direction = flushed(self.momentum * velocity + direction)
            updates[variable] = variable - self.times_rate(direction)
        return updates


class Adam(Optimizer):
    """`w -= learning_rate * m / (sqrt(v) + epsilon)` (Kingma and Ba).

    `m` and `v` are moving averages of the gradient and its square, corrected for having started at zero.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1, self.beta2 = self.checked("beta1", beta1, below=1), self.checked("beta2", beta2, below=1)
        self.epsilon = self.checked("epsilon", epsilon, below=math.inf)

    def step(self, gradients: Gradients) -> Updates:
        counters = self.counters(gradients)
        updates: Updates = {counter: counter + 1 for counter in dict.fromkeys(counters.values())}
        factors = {counter: self._corrected(steps) for counter, steps in updates.items()}
        for variable, given in gradients.items():
            gradient = squarable(given)
            m, v = self.slot("m", variable), self.slot("v", variable, real=True)
            rate, epsilon = (ow.as_tensor(factor, v.dtype) for factor in factors[counters[variable]])
            updates[m] = _average(m, gradient, self.beta1)
            updates[v] = _average(v, squared_magnitude(gradient), self.beta2)
            updates[variable] = self._start(variable, v.dtype) - rate * updates[m] / (
                root(updates[v]) + epsilon
            )
        return updates

    def _start(self, variable: ow.Variable, dtype: Any) -> ow.Tensor:
        """Where a step starts from."""
        return variable

    def _corrected(self, steps: ow.Tensor) -> tuple[ow.Tensor, ow.Tensor]:
        """The learning rate and epsilon with both corrections folded in, so that no element pays for them."""
        t = ow.astype(steps, "float64")  # in float32, 1 - 0.999**t would keep only four digits
        factor = ow.sqrt(1 - self.beta2**t)
        return ow.as_tensor(self.learning_rate, "float64") * factor / (
            1 - self.beta1**t
        ), self.epsilon * factor


class AdamW(Adam):
    """`Adam` whose decay bypasses the averages: first, `w *= 1 - learning_rate * weight_decay`.

    Only the variables that `decays` accepts shrink, such as `lambda w: w.ndim > 1`; by default, all.
    """

    def __init__(
        self,
        *args: Any,
        weight_decay: float = 0.01,
        decays: Callable[[ow.Variable], bool] = lambda _: True,
        **options: Any,
    ) -> None:
        super().__init__(*args, weight_decay=weight_decay, **options)
        self.decays = arguments.function(self.name, "decays", decays, "lambda w: w.ndim > 1")

    def decayed(self, variable: ow.Variable, gradient: ow.Tensor) -> ow.Tensor:
        return gradient

    def _start(self, variable: ow.Variable, dtype: Any) -> ow.Tensor:
        kept = ow.as_tensor(1 - self.learning_rate * self.weight_decay, dtype)
        return kept * variable if self.decays(variable) else variable


def _average(old: ow.Tensor, new: ow.Tensor, decay: float) -> ow.Tensor:
    return flushed(decay * old + (1 - decay) * new)
