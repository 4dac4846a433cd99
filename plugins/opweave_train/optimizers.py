"""Rules that turn gradients into the `updates` of `ow.compile`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

import opweave as ow

Updates: TypeAlias = dict[ow.Variable, ow.Tensor]
Gradients: TypeAlias = dict[ow.Variable, ow.Tensor]


class Optimizer:
    """A subclass defines `step`, and keeps what it remembers between steps in `slot`s.

    `learning_rate` is a number or a scalar tensor, such as a variable that is assigned between steps.
    State belongs to the optimizer, so functions compiled from several calls of `updates` share it.
    """

    def __init__(self, learning_rate: Any, *, name: str | None = None) -> None:
        self.name = name or type(self).__name__.lower()
        if not isinstance(learning_rate, ow.Tensor):
            self._check("learning_rate", learning_rate, below=math.inf)
        elif learning_rate.shape != ():
            raise ow.ShapeError(f"{self.name}: learning_rate must be a scalar, not {learning_rate!r}")
        self.learning_rate = learning_rate
        self._state: dict[tuple[str, ow.Variable], ow.Variable] = {}

    @property
    def variables(self) -> list[ow.Variable]:
        """The optimizer's own state."""
        return list(dict.fromkeys(self._state.values()))

    def updates(self, loss: ow.Tensor, variables: Iterable[ow.Variable]) -> Updates:
        """The new values of `variables` and of the optimizer's state after one step down `loss`."""
        variables = list(dict.fromkeys(self._trainable(variables)))
        return self.apply(ow.gradients(loss, variables), variables)

    def apply(self, gradients: Iterable[ow.Tensor], variables: Iterable[ow.Variable]) -> Updates:
        """Like `updates`, from gradients that the caller has computed, and maybe changed."""
        gradients, variables = list(gradients), self._trainable(variables)
        if len(gradients) != len(variables):
            raise ValueError(f"{self.name}: {len(gradients)} gradients for {len(variables)} variables")
        if len(set(variables)) < len(variables):
            raise ValueError(f"{self.name}: a variable is listed twice; add up its gradients")
        with ow.scope(self.name):
            paired: Gradients = {}
            for variable, gradient in zip(variables, gradients, strict=True):
                paired[variable] = ow.as_tensor(gradient, _working_dtype(variable))
                if not _fits(paired[variable].shape, variable.shape):
                    raise ow.ShapeError(
                        f"{self.name}: a gradient of shape {paired[variable].shape} for {variable!r}"
                    )
            return {
                variable: ow.as_tensor(new, variable.dtype) for variable, new in self.step(paired).items()
            }

    def step(self, gradients: Gradients) -> Updates:
        raise NotImplementedError

    def slot(self, name: str, variable: ow.Variable) -> ow.Variable:
        """State with the shape of `variable`, which starts at zero."""
        if (name, variable) not in self._state:
            value = np.zeros(variable.shape, _working_dtype(variable))
            self._state[name, variable] = ow.Variable(value, f"{variable.name}/{name}".replace("/", "."))
        return self._state[name, variable]

    def counters(self, variables: Iterable[ow.Variable]) -> dict[ow.Variable, ow.Variable]:
        """A step count for each variable. Those that the optimizer first meets together share one."""
        variables = list(variables)
        if new := [variable for variable in variables if ("steps", variable) not in self._state]:
            earlier = len({state for (name, _), state in self._state.items() if name == "steps"})
            counter = ow.Variable(0, f"steps_{earlier + 1}" if earlier else "steps", "int64")
            self._state.update((("steps", variable), counter) for variable in new)
        return {variable: self._state["steps", variable] for variable in variables}

    def _trainable(self, variables: Iterable[ow.Variable]) -> list[ow.Variable]:
        listed: list[Any] = [variables] if isinstance(variables, ow.Tensor) else list(variables)
        if not listed:
            raise ValueError(f"{self.name}: there are no variables to update")
        for variable in listed:
            if not isinstance(variable, ow.Variable) or variable.dtype.kind != "f":
                raise TypeError(f"{self.name}: can only update variables of a float dtype, not {variable!r}")
        return listed

    def _check(self, role: str, value: float, *, below: float) -> float:
        if not 0 <= value < below:
            raise ValueError(f"{self.name}: {role} must lie in [0, {below}), not {value!r}")
        return float(value)


class SGD(Optimizer):
    """Gradient descent: `velocity = momentum * velocity + gradient`, then `w -= learning_rate * velocity`.

    With `nesterov`, the step is along `gradient + momentum * velocity`.
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, name=name)
        self.momentum, self.nesterov = self._check("momentum", momentum, below=1), nesterov

    def step(self, gradients: Gradients) -> Updates:
        updates: Updates = {}
        for variable, gradient in gradients.items():
            direction = gradient
            if self.momentum:
                velocity = self.slot("velocity", variable)
                updates[velocity] = direction = self.momentum * velocity + gradient
                if self.nesterov:
                    direction = gradient + self.momentum * direction
            updates[variable] = variable - ow.as_tensor(self.learning_rate, gradient.dtype) * direction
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
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, name=name)
        self.beta1, self.beta2 = self._check("beta1", beta1, below=1), self._check("beta2", beta2, below=1)
        self.epsilon = self._check("epsilon", epsilon, below=math.inf)

    def step(self, gradients: Gradients) -> Updates:
        counters = self.counters(gradients)
        updates: Updates = {counter: counter + 1 for counter in dict.fromkeys(counters.values())}
        factors = {counter: self._corrected(steps) for counter, steps in updates.items()}
        for variable, gradient in gradients.items():
            rate, epsilon = (ow.as_tensor(factor, gradient.dtype) for factor in factors[counters[variable]])
            m, v = self.slot("m", variable), self.slot("v", variable)
            updates[m] = self.beta1 * m + (1 - self.beta1) * gradient
            updates[v] = self.beta2 * v + (1 - self.beta2) * (gradient * gradient)
            updates[variable] = variable - rate * updates[m] / (ow.sqrt(updates[v]) + epsilon)
        return updates

    def _corrected(self, steps: ow.Tensor) -> tuple[ow.Tensor, ow.Tensor]:
        """The learning rate and epsilon with both corrections folded in, so that no element pays for them."""
        t = ow.astype(steps, "float64")  # in float32, 1 - 0.999**t would keep only four digits
        root = ow.sqrt(1 - self.beta2**t)
        return ow.as_tensor(self.learning_rate, "float64") * root / (1 - self.beta1**t), self.epsilon * root


def _working_dtype(variable: ow.Variable) -> np.dtype:
    """At least float32: squared gradients and epsilon underflow in float16."""
    return np.promote_types(variable.dtype, "float32")


def _fits(shape: Any, expected: tuple[int, ...]) -> bool:
    """Whether `shape`, which may be partly unknown, can be `expected`."""
    if shape is None:
        return True
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(a == b or not isinstance(a, int) for a, b in pairs)
