"""Keeps each recurrent layer of a traced module as one operator. PyTorch would write out its steps.

These operators are only ever traced. `operators/recurrent.py` converts them to loops.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

_CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
_NAME = "opweave::recurrent_layer"
# The tensors are the sequence, the parts of the first state, and the weights.
_ARGUMENTS = "Tensor[] tensors, str cell, bool has_biases, bool reverse"

torch.library.define(_NAME, f"({_ARGUMENTS}) -> Tensor[]")
torch.library.define(f"{_NAME}_backward", f"(Tensor[] upstream, {_ARGUMENTS}) -> Tensor[]")


@torch.library.register_fake(_NAME)
def _(tensors: Sequence[Any], cell: str, _has_biases: bool, _reverse: bool) -> list[Any]:
    xs, *state = tensors[: 3 if cell == "lstm" else 2]
    return [xs.new_empty(xs.shape[0], *state[0].shape), *(x.new_empty(x.shape) for x in state)]


@torch.library.register_fake(f"{_NAME}_backward")
def _(_upstream: Sequence[Any], tensors: Sequence[Any], *_options: Any) -> list[Any]:
    return [x.new_empty(x.shape) for x in tensors]


class Layer(torch.autograd.Function):
    """Its rule is the true derivative, and serves only where another part of the module has its own."""

    @staticmethod
    def forward(context: Any, options: tuple[Any, ...], *tensors: Any) -> Any:
        context.options = options
        context.save_for_backward(*tensors)
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(torch.ops.opweave.recurrent_layer(tensors, *options))

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            found = torch.ops.opweave.recurrent_layer_backward(
                upstream, context.saved_tensors, *context.options
            )
        return None, *found


def kept_whole(function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
    """Return what to trace in the place of a call of one of PyTorch's functions."""
    # A packed sequence has its batch sizes in the second place, and so its weights in the fourth.
    is_plain = function in _CELLS and len(arguments) == 9 and isinstance(arguments[3], bool)
    return functools.partial(_layers, _CELLS[function]) if is_plain else function


def _layers(
    cell: str,
    xs: Any,
    first: Any,
    weights: Sequence[Any],
    has_biases: bool,
    layers: int,
    rate: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Any, ...]:
    firsts, directions = [first] if isinstance(first, torch.Tensor) else first, 1 + bidirectional
    each, xs = len(weights) // (layers * directions), xs.transpose(0, 1) if batch_first else xs
    lasts = []
    for layer in range(layers):
        xs, outputs = torch.dropout(xs, rate, training) if layer else xs, []
        for number in range(layer * directions, (layer + 1) * directions):
            own = *(part[number] for part in firsts), *weights[number * each : (number + 1) * each]
            ys, *last = Layer.apply((cell, has_biases, number % directions == 1), xs, *own)
            outputs.append(ys)
            lasts.append(last)
        xs = torch.cat(outputs, -1)
    return xs.transpose(0, 1) if batch_first else xs, *map(torch.stack, zip(*lasts, strict=True))
