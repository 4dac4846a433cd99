"""A graph of AOTAutograd, converted: the forward pass and, for training, the backward pass with it."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.interpreter import Interpreter

_RECOMPUTED = (CheckpointPolicy.PREFER_RECOMPUTE, CheckpointPolicy.MUST_RECOMPUTE)


def is_backward(node: Any) -> bool:
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def without_tokens(graph: torch.fx.Graph) -> None:
    """Make plain calls of those that a token orders. opweave keeps effects in order by itself."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, target, *args = node.args
        with graph.inserting_before(node):
            plain = graph.call_function(target, tuple(args), node.kwargs)
        _, *results = node.meta["val"]
        several = len(target._schema.returns) > 1
        plain.meta.update(node.meta, val=results if several else next(iter(results), None), effectful=True)
        for user in list(node.users):
            if several and user.args[1]:
                user.args = (plain, user.args[1] - 1)
                continue
            user.replace_all_uses_with(plain if user.args[1] else token)
            graph.erase_node(user)
        graph.erase_node(node)
        token.meta["val"] = None


@dataclass(frozen=True)
class Update:
    """An input that a pass changes in place."""

    placeholder: Any
    value: Any  # a node
    in_backward: bool


class Joint:
    def __init__(self, graph: torch.fx.Graph, interpreter: Interpreter, values: dict[Any, Any]) -> None:
        self.graph, self.interpreter, self.values = graph, interpreter, values
        self.updates: list[Update] = []
        self.forward_effects: list[Tensor] = []
        self.backward_effects: list[Tensor] = []
        self._serials: list[int] = []  # of the last tensor that each node has built ...
        self._policies: list[bool | None] = []  # ... and what its checkpoint says of it
        differentiated: dict[int, Any] = {}  # by the sequence number of PyTorch's autograd
        principal = functools.cache(self._principal)
        for node in graph.nodes:
            if node.op in ("placeholder", "output") or node in values or self._takes_update(node):
                continue
            number, backward = node.meta.get("seq_nr"), is_backward(node)
            forward = principal(differentiated.get(number)) if backward else None
            with ow.gradient_of(forward, or_unknown=backward):
                interpreter.step(node, values)
            (self.backward_effects if backward else self.forward_effects).extend(interpreter.effects)
            interpreter.effects.clear()
            if tensors := _tensors_in(values.get(node)):
                self._note_policy(node, tensors)
                if not backward:
                    differentiated.setdefault(number, node)

    def _principal(self, node: Any) -> Tensor | None:
        if node is None:
            return None
        operands = [x for operand in node.all_input_nodes for x in _tensors_in(self.values.get(operand))]
        return ow.importing.principal(_tensors_in(self.values[node]), operands)

    def value_of(self, node: Any) -> Any:
        return self.interpreter.value(node, self.values)

    def recomputes(self, tensor: Tensor) -> bool | None:
        """Say whether `torch.utils.checkpoint` has a tensor computed again, or saved, or leaves it open."""
        place = bisect.bisect_left(self._serials, tensor.serial)
        return self._policies[place] if place < len(self._policies) else None

    def _takes_update(self, node: Any) -> bool:
        if not isinstance(node.target, torch._ops.OpOverload) or not node.target._schema.is_mutable:
            return False
        if node.target is not torch.ops.aten.copy_.default or node.args[0].op != "placeholder":
            raise UnsupportedError(f"{node.target} changes the storage of an input")
        self.updates.append(Update(node.args[0], node.args[1], is_backward(node)))
        node.replace_all_uses_with(node.args[0])
        return True

    def _note_policy(self, node: Any, tensors: Sequence[Tensor]) -> None:
        serial = max(tensor.serial for tensor in tensors)
        if not self._serials or serial > self._serials[-1]:
            self._serials.append(serial)
            self._policies.append(_policy(node))


def _tensors_in(value: Any) -> list[Tensor]:
    return [x for x in (value if isinstance(value, list | tuple) else [value]) if isinstance(x, Tensor)]


def _policy(node: Any) -> bool | None:
    """What a checkpoint gives to the code after it is left to the cut, or else nothing would be saved."""
    policy = node.meta.get("recompute")
    if policy is None or is_backward(node):
        return None
    if policy not in _RECOMPUTED:
        return False
    return None if _leaves(node, node.meta.get("ac_graph_id")) else True


def _leaves(node: Any, region: Any) -> bool:
    """Say whether a node, or a view or a part of it, is read outside its checkpoint."""
    for user in node.users:
        if is_backward(user):
            continue
        if user.target is operator.getitem or getattr(user.target, "is_view", False):
            if _leaves(user, region):
                return True
        elif user.meta.get("ac_graph_id") != region:
            return True
    return False
