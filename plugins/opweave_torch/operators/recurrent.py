"""LSTM, GRU and plain recurrent layers, each as one loop. `recurrence.py` says how they arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import widened
from opweave_torch.operators.products import linear
from opweave_torch.table import expected, operator, pullback

State = tuple[Tensor, ...]  # each is (batch, units), and the first is the output
Cell = Callable[[State, Tensor, Tensor], State]  # of the state, and the gates' terms from input and output
_ONEDNN_LSTM = 2


class _Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


def _gates(terms: Tensor, count: int) -> list[Tensor]:
    units = terms.shape[-1] // count
    return [terms[..., gate * units : (gate + 1) * units] for gate in range(count)]


def _lstm(state: State, from_input: Tensor, from_hidden: Tensor) -> State:
    write, keep, candidate, read = _gates(from_input + from_hidden, 4)
    memory = ow.nn.sigmoid(keep) * state[1] + ow.nn.sigmoid(write) * ow.tanh(candidate)
    return ow.nn.sigmoid(read) * ow.tanh(memory), memory


def _gru(state: State, from_input: Tensor, from_hidden: Tensor) -> State:
    xs, hs = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, keep = ow.nn.sigmoid(xs[0] + hs[0]), ow.nn.sigmoid(xs[1] + hs[1])
    candidate = ow.tanh(xs[2] + reset * hs[2])
    return (candidate + keep * (state[0] - candidate),)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "tanh": lambda _state, x, h: (ow.tanh(x + h),),
    "relu": lambda _state, x, h: (ow.nn.relu(x + h),),
}


@operator("opweave.recurrent_layer")
def _layer(tensors: Sequence[Tensor], cell: str, has_biases: bool, reverse: bool) -> list[Tensor]:
    """One direction of one layer. Returns all outputs, and the parts of the last state."""
    xs, *others = map(widened, tensors)
    parts = 2 if cell == "lstm" else 1
    given: list[Any] = others[parts:]
    weights = _Weights(*(given if has_biases else [*given[:2], None, None, *given[2:]]))

    def step(state: State, from_input: Tensor) -> tuple[State, Tensor]:
        y, *rest = _CELLS[cell](state, from_input, linear(state[0], weights.hidden, weights.hidden_bias))
        y = y if weights.projection is None else linear(y, weights.projection)
        return (y, *rest), y

    last, ys = ow.scan(
        step, tuple(others[:parts]), linear(xs, weights.input, weights.input_bias), reverse=reverse
    )
    return [ys, *last]


@operator("opweave.recurrent_layer_backward")
def _(upstream: Sequence[Tensor], tensors: Sequence[Tensor], *options: Any) -> list[Tensor]:
    return pullback(
        lambda *xs: _layer(xs, *options), list(map(widened, tensors)), list(map(widened, upstream))
    )


def _onednn_layer(tensors: Sequence[Tensor], has_biases: bool, reverse: bool) -> list[Tensor]:
    """Without biases, other tensors stand in their places."""
    xs, *weights, hidden, memory = tensors
    state = tuple(ow.reshape(part, part.shape[-2:]) for part in (hidden, memory))
    ys, *last = _layer([xs, *state, *weights[: 4 if has_biases else 2]], "lstm", has_biases, reverse)
    return [ys, *(ow.reshape(part, hidden.shape) for part in last)]


def _require_plain_lstm(mode: int, batch_sizes: Sequence[int]) -> None:
    if mode != _ONEDNN_LSTM or batch_sizes:
        raise UnsupportedError(
            "of oneDNN's recurrent layers, opweave has the LSTM on sequences of one length"
        )


@operator("aten.mkldnn_rnn_layer.default")
def _(*arguments: Any) -> Any:
    """One direction of one layer, with the steps first whatever `batch_first` says."""
    *tensors, reverse, batch_sizes, mode, _, _, has_biases, _, _, _ = arguments
    _require_plain_lstm(mode, batch_sizes)
    return *_onednn_layer(tensors, has_biases, reverse), ow.zeros(0, "uint8")


@operator("aten.mkldnn_rnn_layer_backward.default")
def _(*arguments: Any) -> Any:
    tensors, results, upstream = list(map(widened, arguments[:7])), arguments[7:10], arguments[10:13]
    reverse, mode, _, _, has_biases, _, _, batch_sizes, _, _ = arguments[13:]
    _require_plain_lstm(mode, batch_sizes)
    upstream = tuple(
        widened(ow.zeros_like(y) if dy is None else dy) for y, dy in zip(results, upstream, strict=True)
    )
    found = pullback(lambda *xs: _onednn_layer(xs, has_biases, reverse), tensors, upstream)
    if not has_biases:
        found[3:5] = [ow.zeros(spec.shape, spec.dtype) for spec in expected()[3:5]]
    return found
