"""RNN, GRU and LSTM, as a scan for each direction."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.activations import ACTIVATIONS
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter

_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_PARAMETERS = {"Elu": 1, "HardSigmoid": 2, "LeakyRelu": 1, "ThresholdedRelu": 1, "Affine": 2, "ScaledTanh": 2}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: ACTIVATIONS[name] for name in "Relu Tanh Sigmoid Softsign Softplus".split()},
    **{name: ACTIVATIONS[name] for name in _PARAMETERS if name in ACTIVATIONS},
    "Affine": lambda x, alpha, beta: alpha * x + beta,
    "ScaledTanh": lambda x, alpha, beta: alpha * ow.tanh(beta * x),
}


def _activations(node: Node, directions: int) -> list[Callable[[Tensor], Tensor]]:
    """Return the activations of all directions in turn. Each takes the next alpha and beta it needs."""
    given = [iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    functions: list[Any] = []
    for name in node.attrs.get("activations") or _DEFAULTS[node.op] * directions:
        if name not in _FUNCTIONS:
            raise UnsupportedError(f"the activation {name!r}")
        pairs = zip(("alpha", "beta"), given[: _PARAMETERS.get(name, 0)], strict=False)
        options = {key: value for key, values in pairs for value in itertools.islice(values, 1)}
        functions.append(functools.partial(_FUNCTIONS[name], **options))
    return functions


def _step(node: Node, direction: int, functions: Sequence[Any]) -> Callable[..., list[Tensor]]:
    """Return the cell's function, from the input's share of the gates and the state to the next state."""
    recurrent, limit = node.transposed("R", (0, 2, 1))[direction], node.attrs.get("clip")
    width = recurrent.shape[0]
    bias = (
        ow.zeros(recurrent.shape[1], recurrent.dtype)
        if node["B"] is None
        else node["B"][direction, recurrent.shape[1] :]
    )

    def gate(k: int, x: Tensor) -> Tensor:
        return functions[k](x if limit is None else ow.clip(x, -limit, limit))

    def rnn(x: Tensor, h: Tensor) -> list[Tensor]:
        return [gate(0, x + h @ recurrent + bias)]

    def gru(x: Tensor, h: Tensor) -> list[Tensor]:
        z, r = ow.split(gate(0, x[:, : 2 * width] + h @ recurrent[:, : 2 * width] + bias[: 2 * width]), 2, 1)
        weights, offset = recurrent[:, 2 * width :], bias[2 * width :]
        past = r * (h @ weights + offset) if node.attrs["linear_before_reset"] else (r * h) @ weights + offset
        return [(1 - z) * gate(1, x[:, 2 * width :] + past) + z * h]

    def lstm(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, o, f, new = ow.split(x + h @ recurrent + bias, 4, 1)
        peep_i, peep_o, peep_f = [None] * 3 if node["P"] is None else ow.split(node["P"][direction], 3)
        if peep_i is not None:
            i, f = i + peep_i * c, f + peep_f * c
        i = gate(0, i)
        c = (1 - i if node.attrs["input_forget"] else gate(0, f)) * c + i * gate(1, new)
        return [gate(0, o if peep_o is None else o + peep_o * c) * functions[2](c), c]

    steps: dict[str, Callable[..., list[Tensor]]] = {"RNN": rnn, "GRU": gru, "LSTM": lstm}
    return steps[node.op]


def _masked(
    step: Callable[..., list[Tensor]], state: list[Tensor], slices: tuple[Tensor, Tensor | None]
) -> tuple[list[Tensor], Tensor]:
    """Return the next state and the output. A sequence that has ended keeps its state, and gives zeros."""
    gates, active = slices
    new = step(gates, *state)
    if active is None:
        return new, new[0]
    return [ow.where(active, a, b) for a, b in zip(new, state, strict=True)], ow.where(active, new[0], 0)


@converter(*_DEFAULTS)
def _(node: Node) -> list[Tensor]:
    batch_first, lengths = node.attrs.get("layout"), node["sequence_lens"]
    backwards = node.choice(
        "direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )

    def swapped(x: Tensor) -> Tensor:
        return ow.swapaxes(x, 0, 1) if batch_first else x

    x, functions, each = swapped(node[0]), _activations(node, len(backwards)), len(_DEFAULTS[node.op])
    node.expected = [ow.Spec((None,) * rank, x.dtype) for rank in (4, 3, 3)[: node.outputs]]
    starts = [node[name] for name in ("initial_h", "initial_c")[: 1 + (node.op == "LSTM")]]
    active = None if lengths is None else (ow.positions((x.shape[0], 1)) < lengths)[:, :, None]
    sequences, ends = [], []
    for direction, back in enumerate(backwards):
        gates = x @ node.transposed("W", (0, 2, 1))[direction]
        gates = gates if node["B"] is None else gates + node["B"][direction, : gates.shape[2]]
        step = _step(node, direction, functions[direction * each :])
        zeros = ow.zeros((x.shape[1], node.shape("R")[2]), x.dtype)
        state = [
            zeros if start is None else ow.broadcast_to(swapped(start)[direction], zeros.shape)
            for start in starts
        ]
        state, outputs = ow.scan(functools.partial(_masked, step), state, (gates, active), reverse=back)
        sequences.append(outputs)
        ends.append(state)
    y = ow.stack(sequences, 1)
    return [
        ow.moveaxis(y, 2, 0) if batch_first else y,
        *(swapped(ow.stack(end)) for end in zip(*ends, strict=True)),
    ]
