"""Cuts a program into stages that take turns on the CPU and the GPU."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from opweave.ir.program import Program
from opweave_cuda.scalars import can_raise
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.node_type import OUTPUT
from opweave.graph.place import At
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.ir.primitives import FINITE, SCATTER

DEVICES = ("cpu", "cuda")  # stages of even and of odd number


class Stage(NamedTuple):
    device: str
    program: Program
    needs: list[Tensor]  # the whole program's tensors for its inputs ...
    gives: list[Tensor]  # ... and for its outputs


def stages_of(program: Program, default: str) -> list[Stage]:
    """Each device's updates are in its last stage. The CPU's come after all, so no failure follows them."""
    nodes = [node for node in walk(program.roots) if node.op not in (INPUT, VARIABLE, CONSTANT)]
    levels: dict[Tensor, int] = {}
    effect = 0
    for node in nodes:
        side = (
            DEVICES.index(_device_of(node, default)) if node.op is not OUTPUT else levels[node.inputs[0]] % 2
        )
        least = max([levels.get(x, 0) for x in node.inputs] + [effect * node.op.effectful])
        levels[node] = least + (least - side) % 2
        effect = levels[node] if node.op.effectful else effect
    last_gpu = max(levels.values(), default=0) | 1
    updates = defaultdict(list)
    readers = Counter([*(x for node in nodes for x in node.inputs), *program.roots])
    for variable, new in program.updates:
        level = last_gpu + ((variable.place.device or default) == "cpu")
        updates[level].append((variable, new))
        while new.op is SCATTER and readers[new] == 1 and levels[new] % 2 == level % 2:  # it stays in place
            levels[new], new = level, new.inputs[0]
    members = defaultdict(list)
    for node in nodes:
        members[levels[node]].append(node)
    wanted = {x for node in nodes for x in node.inputs if x in levels and levels[x] != levels[node]}
    wanted.update(
        new for level, pairs in updates.items() for _, new in pairs if levels.get(new, level) != level
    )
    wanted.update(program.outputs)
    # A result that nothing computes is copied where it lies.
    for leaf in dict.fromkeys(y for y in program.outputs if y not in levels and y.op is not INPUT):
        members[DEVICES.index(leaf.place.device or default)].append(leaf)
    numbers = sorted(members.keys() | updates.keys())
    return [_stage(DEVICES[n % 2], members[n], updates[n], wanted) for n in numbers]


def _stage(device: str, members: list[Tensor], updates: list[Any], wanted: set[Tensor]) -> Stage:
    inside: dict[Tensor, Tensor] = {}
    needs: dict[Tensor, Tensor] = {}

    def local(tensor: Tensor) -> Tensor:
        if tensor not in inside and tensor.op not in (VARIABLE, CONSTANT):
            inside[tensor] = needs[tensor] = Tensor(INPUT, (), {}, tensor.spec)
        return inside.get(tensor, tensor)

    for node in members:
        with At(node.place):
            if node.op not in (INPUT, VARIABLE, CONSTANT):
                inside[node] = Tensor(
                    node.op, tuple(map(local, node.inputs)), node.attrs, node.specs or node.spec
                )
    gives = [node for node in members if node in wanted]
    outputs, new = tuple(map(local, gives)), tuple((variable, local(value)) for variable, value in updates)
    effects = tuple(inside[node] for node in members if node.op.effectful)
    return Stage(device, Program(tuple(needs.values()), outputs, new, effects), list(needs), gives)


def _device_of(node: Tensor, default: str) -> str:
    op: Any = node.op
    if (
        op.kind == "host"
        or (op.kind == "general" and "cuda" not in op.kernels)
        or any(map(can_raise, _functions(op)))
    ):
        return "cpu"
    if op.kind == "general" and "cpu" not in op.kernels:
        return "cuda"
    # Without a device of its own, an op goes to a variable that has one, rather than have that come to it.
    placed = (x.place.device for x in node.inputs if x.op is VARIABLE and x.place.device)
    return node.place.device or next(placed, default)


def _functions(op: Any) -> list[Any]:
    """The author's code that a GPU would run, where the CPU can take its place."""
    op = getattr(op, "reduction", op)
    if op.kind == "general":
        return [op.kernels["cuda"]] if "cpu" in op.kernels else []
    if op.kind == "reduction":
        return [function for function in (op.function, op.enter_function, op.finish_function) if function]
    return [op.function] if op.kind == "elementwise" and op is not FINITE else []
