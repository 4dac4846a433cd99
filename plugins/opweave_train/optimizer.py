"""What all optimizers share: from a loss to the `updates` of `ow.compile`, with clipping and a schedule."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.clipping import clip_by_global_norm
from opweave_train.scaling import scaled

Updates: TypeAlias = dict[ow.Variable, ow.Tensor]
Gradients: TypeAlias = dict[ow.Variable, ow.Tensor]


class Optimizer:
    """A subclass defines `step`, and keeps what it remembers between steps in `slot`s.

    `learning_rate` is a number, a scalar tensor or a schedule. Gradients are clipped to `clip_value` element
    by element and to `clip_norm` together, and then `weight_decay` times the variable is added to each.
    State belongs to the optimizer, so functions compiled from several calls of `updates` share it.
    """

    def __init__(
        self,
        learning_rate: Any,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or type(self).__name__.lower()
        self.weight_decay = self.checked("weight_decay", weight_decay, below=math.inf)
        for role, limit in (("clip_norm", clip_norm), ("clip_value", clip_value)):
            if limit is not None:
                arguments.positive(self.name, role, limit)
        self.clip_norm, self.clip_value = clip_norm, clip_value
        self._state: dict[tuple[str, ow.Variable], ow.Variable] = {}
        self._clock: list[ow.Variable] = []  # the steps that a schedule has seen, if there is one
        if callable(learning_rate):
            with ow.scope(self.name):
                self._clock.append(ow.Variable(0, "scheduled_steps", "int64"))
                learning_rate = ow.as_tensor(learning_rate(ow.astype(self._clock[0], "float64")), "float64")
        if not isinstance(learning_rate, ow.Tensor):
            learning_rate = self.checked("learning_rate", learning_rate, below=math.inf)
        elif learning_rate.shape != ():
            raise ow.ShapeError(f"{self.name}: learning_rate must be a scalar, not {learning_rate!r}")
        self.learning_rate = learning_rate

    @property
    def variables(self) -> list[ow.Variable]:
        """The optimizer's own state."""
        return list(self.named_variables().values())

    def named_variables(self) -> dict[str, ow.Variable]:
        """The state by slot, and by the order in which the optimizer met the variables."""
        met = {
            variable: n for n, variable in enumerate(dict.fromkeys(variable for _, variable in self._state))
        }
        names: dict[ow.Variable, str] = dict.fromkeys(self._clock, "scheduled_steps")
        for (slot, variable), state in self._state.items():
            names.setdefault(state, f"{slot}/{met[variable]}")
        return {name: state for state, name in names.items()}

    def updates(self, loss: ow.Tensor, variables: Iterable[ow.Variable]) -> Updates:
        """The new values of `variables` and of the optimizer's state after one step down `loss`."""
        variables = list(dict.fromkeys(arguments.trainable(self.name, variables)))
        return self.apply(ow.gradients(loss, variables), variables)

    def apply(self, gradients: Iterable[ow.Tensor], variables: Iterable[ow.Variable]) -> Updates:
        """Like `updates`, from gradients that the caller has computed, and maybe changed."""
        gradients, variables = list(gradients), arguments.trainable(self.name, variables)
        if len(gradients) != len(variables):
            raise ValueError(f"{self.name}: {len(gradients)} gradients for {len(variables)} variables")
        if len(set(variables)) < len(variables):
            raise ValueError(f"{self.name}: a variable is listed twice; add up its gradients")
        with ow.scope(self.name):
            gradients = self._clipped(list(map(self._fitted, gradients, variables)))
            updates = self.step({w: self.decayed(w, g) for w, g in zip(variables, gradients, strict=True)})
            updates |= {clock: clock + 1 for clock in self._clock}
            return {variable: ow.as_tensor(new, variable.dtype) for variable, new in updates.items()}

    def step(self, gradients: Gradients) -> Updates:
        raise NotImplementedError

    def decayed(self, variable: ow.Variable, gradient: ow.Tensor) -> ow.Tensor:
        return (
            gradient + self.weight_decay * ow.as_tensor(variable, gradient.dtype)
            if self.weight_decay
            else gradient
        )

    def times_rate(self, direction: ow.Tensor) -> ow.Tensor:
        """`learning_rate * direction`, which stays sparse if `direction` is."""
        rate = ow.as_tensor(self.learning_rate, direction.dtype)
        return scaled(direction, rate) if isinstance(self.learning_rate, ow.Tensor) else rate * direction

    def slot(self, name: str, variable: ow.Variable) -> ow.Variable:
        """State with the shape of `variable`, which starts at zero."""
        if (name, variable) not in self._state:
            value = np.zeros(variable.shape, _working_dtype(variable))
            owner = ".".join((*variable.info.scope, variable.label or "variable"))
            self._state[name, variable] = ow.Variable(value, f"{owner}.{name}".replace("/", "."))
        return self._state[name, variable]

    def counters(self, variables: Iterable[ow.Variable]) -> dict[ow.Variable, ow.Variable]:
        """A step count for each variable. Those that the optimizer first meets together share one."""
        variables = list(variables)
        if new := [variable for variable in variables if ("steps", variable) not in self._state]:
            earlier = len({state for (name, _), state in self._state.items() if name == "steps"})
            counter = ow.Variable(0, f"steps_{earlier + 1}" if earlier else "steps", "int64")
            self._state.update((("steps", variable), counter) for variable in new)
        return {variable: self._state["steps", variable] for variable in variables}

    def checked(self, role: str, value: float, *, below: float) -> float:
        return arguments.below(self.name, role, value, below)

    def _fitted(self, gradient: Any, variable: ow.Variable) -> ow.Tensor:
        gradient = ow.as_tensor(gradient, _working_dtype(variable))
        if not _fits(gradient.shape, variable.shape):
            raise ow.ShapeError(f"{self.name}: a gradient of shape {gradient.shape} for {variable!r}")
        return gradient

    def _clipped(self, gradients: list[ow.Tensor]) -> list[ow.Tensor]:
        if self.clip_value is not None:
            gradients = [ow.clip(gradient, -self.clip_value, self.clip_value) for gradient in gradients]
        return gradients if self.clip_norm is None else clip_by_global_norm(gradients, self.clip_norm)


def _working_dtype(variable: ow.Variable) -> np.dtype:
    """At least float32: squared gradients and epsilon underflow in float16."""
    return np.promote_types(variable.dtype, "float32")


def _fits(shape: Any, expected: tuple[int, ...]) -> bool:
    """Whether `shape`, which may be partly unknown, can be `expected`."""
    if shape is None:
        return True
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(a == b or not isinstance(a, int) for a, b in pairs)
