"""LSTM, GRU and plain recurrent layers, each as one loop. Packed sequences are left to PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.activations import dropout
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


def _lstm(state: State, from_input: Tensor, from_hidden: Tensor) -> State:
    write, keep, candidate, read = ow.split(from_input + from_hidden, 4, -1)
    memory = ow.nn.sigmoid(keep) * state[1] + ow.nn.sigmoid(write) * ow.tanh(candidate)
    return ow.nn.sigmoid(read) * ow.tanh(memory), memory


def _gru(state: State, from_input: Tensor, from_hidden: Tensor) -> State:
    xs, hs = ow.split(from_input, 3, -1), ow.split(from_hidden, 3, -1)
    reset, keep = ow.nn.sigmoid(xs[0] + hs[0]), ow.nn.sigmoid(xs[1] + hs[1])
    candidate = ow.tanh(xs[2] + reset * hs[2])
    return (candidate + keep * (state[0] - candidate),)


def _layer(cell: Cell, xs: Tensor, state: State, weights: _Weights, reverse: bool) -> tuple[State, Tensor]:
    def step(state: State, from_input: Tensor) -> tuple[State, Tensor]:
        y, *rest = cell(state, from_input, linear(state[0], weights.hidden, weights.hidden_bias))
        y = y if weights.projection is None else linear(y, weights.projection)
        return (y, *rest), y

    inputs = linear(widened(xs), weights.input, weights.input_bias)
    return ow.scan(step, tuple(map(widened, state)), inputs, reverse=reverse)


def _stack_of(cell: Cell) -> Callable[..., Any]:
    def convert(
        xs: Tensor,
        first: Tensor | Sequence[Tensor],
        parameters: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        rate: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Any:
        firsts, directions = [first] if isinstance(first, Tensor) else first, 1 + bidirectional
        each, xs = len(parameters) // (layers * directions), ow.swapaxes(xs, 0, 1) if batch_first else xs
        lasts = []
        for layer in range(layers):
            if layer and rate and training:
                xs = dropout(xs, rate, True)[0]
            outputs = []
            for number in range(layer * directions, (layer + 1) * directions):
                own: list[Any] = list(parameters[number * each : (number + 1) * each])
                weights = _Weights(*own) if has_biases else _Weights(*own[:2], None, None, *own[2:])
                state = tuple(part[number] for part in firsts)
                last, ys = _layer(cell, xs, state, weights, reverse=number % directions == 1)
                lasts.append(last)
                outputs.append(ys)
            xs = ow.concatenate(outputs, -1)
        return ow.swapaxes(xs, 0, 1) if batch_first else xs, *map(ow.stack, zip(*lasts, strict=True))

    return convert


operator("aten.lstm.input")(_stack_of(_lstm))
operator("aten.gru.input")(_stack_of(_gru))
operator("aten.rnn_tanh.input")(_stack_of(lambda _state, x, h: (ow.tanh(x + h),)))
operator("aten.rnn_relu.input")(_stack_of(lambda _state, x, h: (ow.nn.relu(x + h),)))


def _onednn_layer(tensors: Sequence[Tensor], has_biases: bool, reverse: bool) -> list[Tensor]:
    """Without biases, other tensors stand in their places."""
    xs, *weights, hidden, memory = tensors
    state = tuple(ow.reshape(part, part.shape[-2:]) for part in (hidden, memory))
    last, ys = _layer(_lstm, xs, state, _Weights(*weights[: 4 if has_biases else 2]), reverse)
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
    upstream = [
        widened(ow.zeros_like(y) if dy is None else dy) for y, dy in zip(results, upstream, strict=True)
    ]
    found = pullback(lambda *xs: _onednn_layer(xs, has_biases, reverse), tensors, upstream)
    if not has_biases:
        found[3:5] = [ow.zeros(spec.shape, spec.dtype) for spec in expected()[3:5]]
    return found
