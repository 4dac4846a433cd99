"""Cuts a program into parts that take turns on several devices."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from opweave.execution.device import Device
from opweave.execution.placement import placed
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.node_type import OUTPUT
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE, Variable
from opweave.ir.primitives import scatter_chain
from opweave.ir.program import Program

_LEAVES = (INPUT, VARIABLE, CONSTANT)
_Updates = list[tuple[Variable, Tensor]]


class Part(NamedTuple):
    device: Device
    program: Program
    needs: list[Tensor]  # the whole program's tensors for its inputs ...
    gives: list[Tensor]  # ... and for its outputs


class _Turn(NamedTuple):
    """When a part runs. In each round every device has one turn, in their order."""

    round: int
    device: int  # its position among the devices

    def next_for(self, device: int) -> _Turn:
        """Return that device's first turn that is not before this one."""
        return _Turn(self.round + (device < self.device), device)


_FIRST = _Turn(0, 0)


def partition(program: Program, devices: Sequence[Device], default: str) -> list[Part]:
    """`devices` begins with the host. A node that asks for none of them goes to `default` if it can."""
    tensors = walk([*program.roots, *(variable for variable, _ in program.updates)])
    homes = placed(program, [t for t in tensors if t.op not in (INPUT, OUTPUT)], devices, default)
    nodes = [node for node in tensors if node.op not in _LEAVES]
    turns = _earliest_turns(nodes, homes)
    updates = _update_turns(program, nodes, homes, turns)
    members = defaultdict(list)
    for node in nodes:
        members[turns[node]].append(node)
    crossing = {x for node in nodes for x in node.inputs if x in turns and turns[x] != turns[node]}
    crossing.update(
        new for turn, pairs in updates.items() for _, new in pairs if turns.get(new, turn) != turn
    )
    crossing.update(program.outputs)
    # A result that nothing computes is copied where it lies.
    for leaf in dict.fromkeys(y for y in program.outputs if y not in turns and y.op is not INPUT):
        members[_Turn(0, homes[leaf])].append(leaf)
    order = sorted(members.keys() | updates.keys())
    return [_part(devices[turn.device], members[turn], updates[turn], crossing) for turn in order]


def _earliest_turns(nodes: Sequence[Tensor], homes: dict[Tensor, int]) -> dict[Tensor, _Turn]:
    turns: dict[Tensor, _Turn] = {}
    last_effect = _FIRST
    for node in nodes:
        if node.op is OUTPUT:
            turns[node] = turns[node.inputs[0]]
            continue
        ready = max(
            [turns.get(x, _FIRST) for x in node.inputs] + [last_effect if node.op.effectful else _FIRST]
        )
        turns[node] = ready.next_for(homes[node])
        last_effect = turns[node] if node.op.effectful else last_effect
    return turns


def _update_turns(
    program: Program, nodes: Sequence[Tensor], homes: dict[Tensor, int], turns: dict[Tensor, _Turn]
) -> dict[_Turn, _Updates]:
    """Put each device's updates in its last turn, and move the scatters that run in place there too.

    The host commits as soon as it has run, so its updates come after every other turn.
    """
    last_round = max(turns.values(), default=_FIRST).round
    last_turns = {0: _Turn(last_round + 2, 0)}
    for variable, new in program.updates:
        turn = max(_Turn(last_round, homes[variable]), turns.get(new, _FIRST).next_for(homes[variable]))
        last_turns[turn.device] = max(turn, last_turns.get(turn.device, turn))
    readers, updates = program.readers(nodes), defaultdict(list)
    for variable, new in program.updates:
        turn = last_turns[homes[variable]]
        updates[turn].append((variable, new))
        turns.update(dict.fromkeys(_in_place_links(new, turn.device, readers, turns), turn))
    return updates


def _in_place_links(
    new: Tensor, device: int, readers: Counter[Tensor], turns: dict[Tensor, _Turn]
) -> list[Tensor]:
    return scatter_chain(new, lambda link: readers[link] == 1 and turns[link].device == device).links


def _part(device: Device, members: list[Tensor], updates: _Updates, crossing: set[Tensor]) -> Part:
    inside: dict[Tensor, Tensor] = {}
    needs: dict[Tensor, Tensor] = {}

    def local(tensor: Tensor) -> Tensor:
        if tensor not in inside and tensor.op not in (VARIABLE, CONSTANT):
            inside[tensor] = needs[tensor] = Tensor(INPUT, (), {}, tensor.spec)
        return inside.get(tensor, tensor)

    for node in members:
        with At(node.info):
            if node.op not in _LEAVES:
                inputs = tuple(map(local, node.inputs))
                inside[node] = Tensor(node.op, inputs, node.attrs, node.specs or node.spec)
    gives = [node for node in members if node in crossing]
    outputs, new = tuple(map(local, gives)), tuple((variable, local(value)) for variable, value in updates)
    effects = tuple(inside[node] for node in members if node.op.effectful)
    return Part(device, Program(tuple(needs.values()), outputs, new, effects), list(needs), gives)
