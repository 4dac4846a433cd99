"""Layers that carry a state along a sequence. Their gates are PyTorch's, in the same order."""

from __future__ import annotations

from typing import Any

import numpy as np

import opweave as ow
from opweave_train import arguments
from opweave_train.initializers import Initializer, glorot_uniform, orthogonal, zeros
from opweave_train.layer import Layer

State = tuple[ow.Tensor, ...]  # each is (batch, units), and the first is the output


class Recurrent(Layer):
    """From `(batch, steps, features)` to `(batch, steps, units)`, or with `last_only` to `(batch, units)`.

    In `layer(x, state=None, lengths=None, with_state=False)`, `state` is the first state, by default zeros.
    Steps from an example's length on give zeros and leave its state alone. `with_state` gives
    `(output, last state)`. A subclass names its gates and the parts of its state, and defines `advance`.
    """

    gates: tuple[str, ...]
    state_parts: tuple[str, ...]

    def __init__(
        self,
        units: int,
        *,
        reverse: bool = False,
        last_only: bool = False,
        checkpoints: int | None = None,
        use_bias: bool = True,
        initializer: Initializer = glorot_uniform,
        hidden_initializer: Initializer = orthogonal,
        bias_initializer: Initializer = zeros,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        title = self._title
        self.units = arguments.count(title, "units", units)
        self.reverse, self.last_only, self.use_bias = reverse, last_only, use_bias
        self.checkpoints = None if checkpoints is None else arguments.count(title, "checkpoints", checkpoints)
        self.initializer = arguments.function(title, "initializer", initializer, "ow.train.he_normal")
        self.hidden_initializer = arguments.function(
            title, "hidden_initializer", hidden_initializer, "ow.train.orthogonal"
        )
        if use_bias:
            arguments.function(title, "bias_initializer", bias_initializer, "ow.train.zeros")
        self.bias_initializer = bias_initializer

    def advance(self, state: State, from_input: ow.Tensor, from_hidden: ow.Tensor) -> State:
        """The next state, given `x @ weights + bias` and `state[0] @ hidden_weights`."""
        raise NotImplementedError

    def first_bias(self, gate: str) -> float:
        """What is added to the values of `bias_initializer` for a gate."""
        return 0.0

    def build(self, x: ow.Tensor) -> None:
        self._require_sequences(x)
        self.weights = self._new_weights("weights", self.features(x), self.initializer)
        self.hidden_weights = self._new_weights("hidden_weights", self.units, self.hidden_initializer)
        self.bias = None
        if self.use_bias:
            offsets = np.repeat([self.first_bias(gate) for gate in self.gates], self.units)
            self.bias = self.new_variable(
                "bias", offsets.shape, lambda shape: self.bias_initializer(shape) + offsets
            )

    def forward(
        self, x: ow.Tensor, state: Any = None, *, training: Any, lengths: Any = None, with_state: bool = False
    ) -> Any:
        self._require_sequences(x)
        if self.features(x) != self.weights.shape[0]:
            raise ow.ShapeError(
                f"{self._title}: x has {x.shape[-1]} features but the layer was built for "
                f"{self.weights.shape[0]} (x: {x.shape})"
            )
        dtype = self.weights.dtype
        x = ow.astype(x, np.result_type(x.dtype, dtype) if ow.dtypes.is_float(x.dtype) else dtype)
        xs, present = ow.swapaxes(x, 0, 1), None
        if lengths is not None:
            present = ow.arange(x.shape[1])[:, None, None] < self._lengths(lengths, x)[:, None]
            xs = ow.where(present, xs, 0)  # a NaN in the padding would reach the weights' gradient
        last, ys = ow.scan(
            self._step,
            self._first_state(state, x),
            (xs, present),
            reverse=self.reverse,
            checkpoints=self.checkpoints,
        )
        if self.last_only:
            y = last[0]
        else:
            y = ow.swapaxes(ys if present is None else ow.where(present, ys, 0), 0, 1)
        return (y, last if len(last) > 1 else last[0]) if with_state else y

    def _step(self, state: State, inputs: tuple[ow.Tensor, ow.Tensor | None]) -> tuple[State, Any]:
        x, present = inputs
        from_input = x @ self.weights if self.bias is None else x @ self.weights + self.bias
        following = self.advance(state, from_input, state[0] @ self.hidden_weights)
        if present is not None:
            following = tuple(ow.where(present, new, old) for new, old in zip(following, state, strict=True))
        return following, None if self.last_only else following[0]

    def _by_gate(self, x: ow.Tensor) -> list[ow.Tensor]:
        return [x[:, start : start + self.units] for start in range(0, x.shape[1], self.units)]

    def _new_weights(self, name: str, rows: int, initializer: Initializer) -> ow.Variable:
        """Each gate's matrix is drawn by itself, so that it has the right fans or is orthogonal."""
        return self.new_variable(
            name,
            (rows, len(self.gates) * self.units),
            lambda _: np.hstack([initializer((rows, self.units)) for _ in self.gates]),
        )

    def _first_state(self, state: Any, x: ow.Tensor) -> State:
        shape, names = (x.shape[0], self.units), self.state_parts
        if state is None:
            return tuple(ow.zeros(shape, x.dtype) for _ in names)
        parts = state if len(names) > 1 else (state,)
        if not isinstance(parts, tuple | list) or len(parts) != len(names):
            raise TypeError(f"{self._title}: state must be a tuple ({', '.join(names)}), not {state!r:.200}")
        tensors = [ow.as_tensor(part, x.dtype) for part in parts]
        for name, part in zip(names, tensors, strict=True):
            if not (_may_equal(part.shape, shape) or _may_equal(part.shape, shape[1:])):
                raise ow.ShapeError(
                    f"{self._title}: the state's {name} must have the shape {shape} or {shape[1:]}, "
                    f"not {part.shape}"
                )
        return tuple(ow.broadcast_to(part, shape) for part in tensors)

    def _lengths(self, lengths: Any, x: ow.Tensor) -> ow.Tensor:
        tensor = ow.as_tensor(lengths)
        if not ow.dtypes.is_integer(tensor.dtype):
            raise TypeError(f"{self._title}: lengths must be integers, not {tensor.dtype}")
        if not _may_equal(tensor.shape, x.shape[:1]):
            raise ow.ShapeError(
                f"{self._title}: needs one length for each example (lengths: {tensor.shape}, x: {x.shape})"
            )
        return tensor

    def _require_sequences(self, x: ow.Tensor) -> None:
        if x.shape is None or len(x.shape) != 3:
            raise ow.ShapeError(f"{self._title}: x needs the axes batch, steps and features (x: {x.shape})")


class LSTM(Recurrent):
    """Long short-term memory, whose state is `(hidden, cell)`. The options are `Recurrent`'s.

        i, f, g, o = split(x @ weights + bias + hidden @ hidden_weights)
        cell = sigmoid(f) * cell + sigmoid(i) * tanh(g)
        hidden = sigmoid(o) * tanh(cell)

    The bias of `f` starts 1 higher than the others, so that a new layer remembers.
    """

    gates = ("input", "forget", "candidate", "output")
    state_parts = ("hidden", "cell")

    def first_bias(self, gate: str) -> float:
        return 1.0 if gate == "forget" else 0.0

    def advance(self, state: State, from_input: ow.Tensor, from_hidden: ow.Tensor) -> State:
        admit, keep, candidate, emit = self._by_gate(from_input + from_hidden)
        cell = ow.nn.sigmoid(keep) * state[1] + ow.nn.sigmoid(admit) * ow.tanh(candidate)
        return ow.nn.sigmoid(emit) * ow.tanh(cell), cell


class GRU(Recurrent):
    """Gated recurrent units, whose state is one tensor, `hidden`. The options are `Recurrent`'s.

    a, b = split(x @ weights + bias), split(hidden @ hidden_weights)
    reset, update = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    hidden = update * hidden + (1 - update) * tanh(a[2] + reset * (b[2] + hidden_bias))
    """

    gates = ("reset", "update", "candidate")
    state_parts = ("hidden",)

    def build(self, x: ow.Tensor) -> None:
        super().build(x)
        self.hidden_bias = None
        if self.use_bias:
            self.hidden_bias = self.new_variable("hidden_bias", (self.units,), self.bias_initializer)

    def advance(self, state: State, from_input: ow.Tensor, from_hidden: ow.Tensor) -> State:
        a, b = self._by_gate(from_input), self._by_gate(from_hidden)
        reset, update = ow.nn.sigmoid(a[0] + b[0]), ow.nn.sigmoid(a[1] + b[1])
        recalled = b[2] if self.hidden_bias is None else b[2] + self.hidden_bias
        return (update * state[0] + (1 - update) * ow.tanh(a[2] + reset * recalled),)


def _may_equal(shape: Any, wanted: tuple[Any, ...]) -> bool:
    """Symbolic sizes are compared only once they are fed."""
    if shape is None or len(shape) != len(wanted):
        return False
    return all(
        a == b for a, b in zip(shape, wanted, strict=True) if isinstance(a, int) and isinstance(b, int)
    )
