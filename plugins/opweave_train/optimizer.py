"""What all optimizers share: clipping, a schedule, and state that lies in variables or in a tree."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.clipping import clip_by_global_norm, clip_by_magnitude
from opweave_train.scaling import scaled

Updates: TypeAlias = dict[ow.Variable, ow.Tensor]
Gradients: TypeAlias = dict[ow.Variable, ow.Tensor]


class OptimizerState(NamedTuple):
    """What an optimizer remembers about a tree of parameters."""

    steps: Any  # an int64 scalar
    slots: dict[str, Any]  # each nested like the parameters


class Optimizer:
    """A subclass defines `step`, and keeps what it remembers between steps in `slot`s.

    `learning_rate` is a number, a scalar tensor or a schedule. Gradients are clipped to `clip_value` element
    by element and to `clip_norm` together, and then `weight_decay` times the variable is added to each.
    State belongs to the optimizer, so functions compiled from several calls of `updates` share it.
    `init` and `update` run the same `step` on trees of arrays, and leave the state to their caller.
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
        self._schedule = learning_rate if callable(learning_rate) else None
        if self._schedule is not None:
            with ow.scope(self.name):
                self._clock.append(ow.Variable(0, "scheduled_steps", "int64"))
                learning_rate = _scheduled(self._schedule, self._clock[0])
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
        return self._applied(gradients, variables)

    def _applied(self, gradients: list[Any], variables: list[Any]) -> Updates:
        with ow.scope(self.name):
            gradients = self._clipped(list(map(self._fitted, gradients, variables)))
            updates = self.step({w: self.decayed(w, g) for w, g in zip(variables, gradients, strict=True)})
            updates |= {clock: clock + 1 for clock in self._clock}
            return {variable: ow.as_tensor(new, variable.dtype) for variable, new in updates.items()}

    @ow.jit
    def init(self, parameters: Any) -> OptimizerState:
        """The state before the first `update` of a tree of arrays or tensors."""
        weights, tree = self._weights(parameters)
        twin = self._on_tensors(weights, steps := ow.constant(0, "int64"))
        twin._applied(weights, weights)  # which asks for its slots
        return twin._gathered(tree, weights, steps, {})

    @ow.jit
    def update(self, parameters: Any, gradients: Any, state: OptimizerState) -> tuple[Any, OptimizerState]:
        """The parameters and the state after one step. `gradients` is nested like `parameters`."""
        if not isinstance(state, OptimizerState):
            raise TypeError(
                f"{self.name}: update takes the parameters, the gradients and the state from init"
            )
        weights, tree = self._weights(parameters)
        twin = self._on_tensors(weights, steps := ow.as_tensor(state.steps, "int64").named("steps"))
        for name, values in state.slots.items():
            for w, value in zip(weights, self._like(tree, values, f"the state's {name}"), strict=True):
                if value is not None:
                    twin._state[name, w] = self._held(value, w, name)
        given, slopes = dict(twin._state), self._like(tree, gradients, "the gradients")
        updates = twin._applied(
            [ow.zeros_like(w) if g is None else g for w, g in zip(weights, slopes, strict=True)], weights
        )
        if len(twin._state) > len(given):
            raise ValueError(f"{self.name}: the state lacks {[*twin._state][-1][0]}: take it from this init")
        if not updates.keys() <= {*weights, *given.values()}:
            raise TypeError(f"{self.name}: on a tree, its step can keep state only in slots and counters")
        return tree.fill(updates.get(w, w) for w in weights), twin._gathered(
            tree, weights, steps + 1, updates
        )

    def _weights(self, parameters: Any) -> tuple[list[Any], Any]:
        """A node of its own for each leaf, to stand where `step` expects a variable."""
        leaves, tree = ow.tree_flatten(parameters)
        if not leaves:
            raise ValueError(f"{self.name}: there are no parameters to update")
        weights = []
        for leaf, path in zip(leaves, tree.paths(), strict=True):
            name = "/".join(map(str, path)) or "parameter"
            dtype = np.dtype(
                getattr(leaf, "dtype", type(leaf) if isinstance(leaf, float | complex) else object)
            )
            if not ow.dtypes.is_inexact(dtype):
                raise TypeError(
                    f"{self.name}: can only update floats or complex numbers, but {name} is {leaf!r}"
                )
            weights.append(ow.as_tensor(leaf, dtype).named(name))
        return weights, tree

    def _on_tensors(self, weights: list[Any], steps: Any) -> Optimizer:
        """A copy without variables, whose slots and step count are tensors."""
        twin = copy.copy(self)
        twin._state, twin._clock = {("steps", w): steps for w in weights}, []
        if self._schedule is not None:
            twin.learning_rate = _scheduled(self._schedule, steps)
        return twin

    def _like(self, tree: Any, value: Any, role: str) -> list[Any]:
        if value is None or (leaves := tree.leaves_of(value)) is None:
            raise ValueError(f"{self.name}: {role} must be nested like the parameters")
        return leaves

    def _held(self, value: Any, weight: ow.Tensor, name: str) -> Any:
        slot = ow.as_tensor(value).named(name)
        if not _fits(slot.shape, weight.shape):
            raise ow.ShapeError(f"{self.name}: the state's {name} has the shape {slot.shape} for {weight!r}")
        return slot

    def _gathered(self, tree: Any, weights: list[Any], steps: Any, updates: Updates) -> OptimizerState:
        names = dict.fromkeys(name for name, _ in self._state if name != "steps")
        new = {key: updates.get(slot, slot) for key, slot in self._state.items()}
        return OptimizerState(steps, {name: tree.fill(new.get((name, w)) for w in weights) for name in names})

    def step(self, gradients: Gradients) -> Updates:
        """The new values of the variables and the slots. A complex gradient comes conjugated."""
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

    def slot(self, name: str, variable: ow.Variable, *, real: bool = False) -> ow.Variable:
        """State with the shape of `variable`, which starts at zero. With `real` it is never complex."""
        if (name, variable) not in self._state:
            dtype = _working_dtype(variable)
            self._state[name, variable] = _zeros(name, variable, np.finfo(dtype).dtype if real else dtype)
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
        # For a complex variable, the loss rises fastest along the conjugate of its gradient.
        return ow.conj(gradient) if ow.dtypes.is_complex(gradient.dtype) else gradient

    def _clipped(self, gradients: list[ow.Tensor]) -> list[ow.Tensor]:
        if self.clip_value is not None:
            gradients = [clip_by_magnitude(gradient, self.clip_value) for gradient in gradients]
        return gradients if self.clip_norm is None else clip_by_global_norm(gradients, self.clip_norm)


def _scheduled(schedule: Any, steps: ow.Tensor) -> ow.Tensor:
    return ow.as_tensor(schedule(ow.astype(steps, "float64")), "float64")


def _zeros(name: str, weight: ow.Tensor, dtype: np.dtype) -> Any:
    if not isinstance(weight, ow.Variable):
        return ow.zeros_like(weight, dtype)
    owner = ".".join((*weight.info.scope, weight.label or "variable"))
    return ow.Variable(np.zeros(weight.shape, dtype), f"{owner}.{name}".replace("/", "."))


def _working_dtype(variable: ow.Variable) -> np.dtype:
    """At least float32: squared gradients and epsilon underflow in float16."""
    return np.promote_types(variable.dtype, "float32")


def _fits(shape: Any, expected: Any) -> bool:
    """Whether two shapes, which may be partly unknown, can be equal."""
    if shape is None or expected is None:
        return True
    pairs = zip(shape, expected, strict=False)
    return len(shape) == len(expected) and all(a == b or not (type(a) is type(b) is int) for a, b in pairs)
