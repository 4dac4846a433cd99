"""A function's tensors as the nodes that a person wrote, each in its pane.

A composite and all in its body are one node, as are an op with several results and the tensors that
pick them. Variables and constants are no nodes: they appear as rows in the boxes that read them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opweave import Tensor, Variable, walk
from opweave_inspector.schema import Role

FORWARD, UPDATES = "forward", "updates"
INLINE_KINDS = ("variable", "constant", "size")


@dataclass(frozen=True, eq=False)
class Node:
    id: str
    role: Role
    pane: str
    tensor: Tensor  # for an output or an update, the value that it takes
    reads: Sequence[Tensor]
    members: Sequence[Tensor] = ()  # every tensor that it stands for
    forward: Tensor | None = None  # in a gradient, the node's or variable's tensor that it differentiates
    variable: Tensor | None = None  # in the updates, the one variable that it works towards
    name: str = ""


@dataclass(frozen=True)
class Graph:
    panes: Mapping[str, Sequence[Node]]  # in the order they are shown; nodes in the order they were built
    node_of: Mapping[Tensor, Node]
    gradient_of: Mapping[Tensor, Tensor]  # the variable that a gradient goes on to update


def read_graph(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], updates: Mapping[Variable, Tensor]
) -> Graph:
    tensors = walk([*inputs, *outputs, *updates.values()], _related)
    owner, reads = _owners(tensors)
    members: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        members[owner[tensor]].append(tensor)

    heads = [tensor for tensor in tensors if owner[tensor] is tensor and tensor.op.kind not in INLINE_KINDS]
    gradients = [tensor for tensor in heads if tensor.place.order]
    in_passes = set(walk([*inputs, *outputs, *gradients], _related))
    updating = [tensor for tensor in heads if tensor not in in_passes]
    goal = _goals(updating, updates.items(), owner, reads)

    nodes, node_of = [], {}
    for tensor in sorted(heads, key=lambda tensor: tensor.op.kind != "input"):
        role: Literal["input", "op"] = "input" if tensor.op.kind == "input" else "op"
        pane = _pane(tensor) if tensor in in_passes else UPDATES
        forward = None if tensor.place.forward is None else owner[tensor.place.forward]
        node = Node(
            f"n{tensor.serial}", role, pane, tensor, reads[tensor], members[tensor], forward, goal.get(tensor)
        )
        nodes.append(node)
        node_of.update(dict.fromkeys(node.members, node))
    for index, tensor in enumerate(outputs):
        name = "output" if len(outputs) == 1 else f"output {index}"
        nodes.append(Node(f"o{index}", "output", _pane(owner[tensor]), tensor, (tensor,), name=name))
    for index, (variable, tensor) in enumerate(updates.items()):
        towards = goal.get(owner[tensor])
        nodes.append(
            Node(f"u{index}", "update", UPDATES, tensor, (tensor,), (), None, towards, variable.name)
        )

    gradient_of = {
        tensor: node.variable
        for node in nodes
        if node.variable is not None
        for tensor in node.reads
        if tensor.place.order and tensor.shape == node.variable.shape
    }
    return Graph(_by_pane(nodes), node_of, gradient_of)


def _related(tensor: Tensor) -> Iterable[Tensor]:
    # Following `forward` keeps the loss in the picture where a function returns only its gradients.
    forward = tensor.place.forward
    return (*tensor.inputs, *tensor.sources(), *(() if forward is None else (forward,)))


def _owners(tensors: Sequence[Tensor]) -> tuple[dict[Tensor, Tensor], dict[Tensor, Sequence[Tensor]]]:
    """For each tensor the one that stands for it, and for each of those what it reads from outside."""
    owner: dict[Tensor, Tensor] = {}
    reads: dict[Tensor, Sequence[Tensor]] = {}
    for tensor in reversed(tensors):  # so an outer composite claims the inner ones
        if tensor not in owner and tensor.op.kind != "output":
            inside, captured = _body_of(tensor)
            owner.update(dict.fromkeys((*inside, tensor), tensor))
            reads[tensor] = (*tensor.inputs, *captured)
    for tensor in tensors:
        if tensor not in owner:
            owner[tensor] = owner[tensor.inputs[0]]
    return owner, reads


def _body_of(composite: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The tensors that a composite built, and those that it used without taking them as arguments."""
    if composite.body is None:
        return [], []
    arguments = set(composite.inputs)

    def is_inside(tensor: Tensor) -> bool:
        built_here = tensor.place.source == composite.place.source
        return built_here and tensor not in arguments and tensor.op.kind not in ("input", "variable")

    def parts(tensor: Tensor) -> Iterable[Tensor]:
        if not is_inside(tensor):
            return ()
        return tensor.inputs if tensor.body is None else (*tensor.inputs, tensor.body)

    found = [tensor for tensor in walk([composite.body], parts) if tensor not in arguments]
    return [t for t in found if is_inside(t)], [t for t in found if not is_inside(t)]


def _goals(
    updating: Sequence[Tensor],
    updates: Iterable[tuple[Tensor, Tensor]],
    owner: Mapping[Tensor, Tensor],
    reads: Mapping[Tensor, Sequence[Tensor]],
) -> dict[Tensor, Tensor | None]:
    """The variable whose update a tensor ends in, None if several. Adam's moments go with their weight."""
    assigned = {owner[value]: variable for variable, value in updates}
    among, goal = set(updating), dict[Tensor, Tensor | None]()
    for tensor in reversed(updating):
        variable = goal.setdefault(tensor, assigned.get(tensor))
        for source in (owner[read] for read in reads[tensor]):
            if source in among and goal.setdefault(source, variable) is not variable:
                goal[source] = None
    return goal


def _pane(tensor: Tensor) -> str:
    return f"gradient{tensor.place.order}" if tensor.place.order else FORWARD


def _by_pane(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    panes: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        panes[node.pane].append(node)
    if UPDATES in panes:
        panes[UPDATES].sort(key=lambda node: -1 if node.variable is None else node.variable.serial)
    return {
        pane: panes[pane] for pane in sorted(panes, key=lambda p: (p != FORWARD, p == UPDATES, len(p), p))
    }
