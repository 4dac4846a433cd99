"""A function's tensors as the nodes that a person wrote, each in its pane.

A composite and all in its body are one node, as are an op with several results and the tensors that
pick them. Variables and constants are no nodes: they appear as rows in the boxes that read them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from opweave import Conflict, Tensor, Variable, walk
from opweave_inspector.view.graph import FORWARD, UPDATES, Graph, Node, rank_of
from opweave_inspector.view.ordering import MOST_APART, beside_their_ops, with_their_rules
from opweave_inspector.view.wording import short_name

_INLINE_KINDS = ("variable", "constant", "size")
Reads = dict[Tensor, Sequence[Tensor]]


def read_graph(
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[str, Tensor]],
    updates: Mapping[Variable, Tensor],
    residuals: Mapping[Tensor, Tensor],
    later: Sequence[Tensor],
) -> Graph:
    """If the backward pass is a function of its own, `later` are its results, and `residuals` its feeds."""
    unnamed = _under_their_names([tensor for _, tensor in outputs], updates)
    nodes, owner = _nodes([*inputs, *unnamed, *residuals.values()], updates)
    nodes = _as_one_graph(nodes, residuals, later) if later else nodes
    panes = {node.tensor: node.pane for node in nodes if node.pane != UPDATES}
    for (name, _), tensor in zip(outputs, unnamed, strict=True):
        pane = panes.get(owner[tensor]) or _pane(owner[tensor].info.order)
        read = _unwrapped(residuals.get(_unwrapped(tensor), tensor))
        nodes.append(Node("output", pane, name, (read,), tensor=tensor))
    nodes = beside_their_ops(with_their_rules(nodes))
    goals = {node.tensor: node.variable for node in nodes if node.pane == UPDATES}
    for variable, tensor in updates.items():
        goal = goals.get(owner[tensor])
        nodes.append(
            Node("update", UPDATES, variable.name, (_unwrapped(tensor),), tensor=tensor, variable=goal)
        )
    nodes.sort(key=lambda node: -1 if node.variable is None else node.variable.serial)
    graph = Graph(nodes)
    _find_gradients(graph)
    _add_badges(graph)
    return graph


def _under_their_names(results: Sequence[Tensor], updates: Mapping[Variable, Tensor]) -> list[Tensor]:
    """A result's box shows its name. So a `.named` has no box where there are many, or after a gradient."""
    named = {y for y in results if y.op.name == "identity" and y.label is not None and len(y.inputs) == 1}
    if named := {y for y in named if len(results) > MOST_APART or y.inputs[0].info.order}:
        named -= {x for y in walk([*results, *updates.values()], _related) for x in _related(y)}
        named -= set(updates.values())
    return [y.inputs[0] if y in named else y for y in results]


def _as_one_graph(
    nodes: list[Node], residuals: Mapping[Tensor, Tensor], later: Sequence[Tensor]
) -> list[Node]:
    """Have the backward pass read the forward one's tensors, and move all its own to the gradient's pane."""
    order = walk(later, _read_by)
    backward, varying = set(order), set[Tensor]()  # the latter depend on an upstream gradient
    for tensor in order:
        if (tensor.op.kind == "input" and tensor not in residuals) or not varying.isdisjoint(
            _read_by(tensor)
        ):
            varying.add(tensor)
    nodes = [node for node in nodes if node.tensor not in residuals]
    for node in (node for node in nodes if node.tensor in backward):
        node.reads = [_unwrapped(residuals.get(wire, wire)) for wire in node.reads]  # type: ignore[arg-type]
        if node.pane == FORWARD:
            node.pane, node.scope = (
                _pane(1),
                node.scope if node.tensor in varying else ("recomputed", *node.scope),
            )
    return nodes


def read_conflict(conflict: Conflict) -> Graph:
    """Return the graph that leads to an op that could not be made, with a node for that op."""
    place, title, inputs = conflict.info, conflict.op.name, conflict.inputs
    if (written := place.written) is not None:  # it was found while planning, so the user's graph has the op
        place, title, inputs = written.info, written.op.name, written.inputs
    nodes, _ = _nodes(inputs, {})
    pane = _pane(place.order)
    graph = Graph([*nodes, Node("conflict", pane, title, tuple(map(_unwrapped, inputs)), scope=place.scope)])
    _add_badges(graph)
    return graph


def _nodes(
    roots: Sequence[Tensor], updates: Mapping[Variable, Tensor]
) -> tuple[list[Node], dict[Tensor, Tensor]]:
    tensors = _shown([*roots, *updates.values()])
    owner, reads = _owners(tensors)
    parts: dict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        if tensor not in reads:
            parts[owner[tensor]].append(tensor)

    heads = [tensor for tensor in reversed(reads) if tensor.op.kind not in _INLINE_KINDS]
    updating = _updating(heads, roots, owner, reads) if updates else []
    goal = _goals(updating, updates.items(), owner, reads)
    nodes = []
    for tensor in sorted(heads, key=lambda tensor: tensor.op.kind != "input"):
        place, is_input = tensor.info, tensor.op.kind == "input"
        forward = None if place.forward is None or is_input else owner.get(place.forward)
        # Summing a hidden identity's gradients belongs with the op before it, not in its own scope.
        scope = forward.info.scope if forward is not None and _is_wrapper(place.forward) else place.scope
        members = (*parts.get(tensor, ()), tensor)
        node = Node(
            "input" if is_input else "op",
            UPDATES if tensor in goal else _pane(place.order),
            short_name(tensor),
            reads[tensor],
            members,
            () if is_input else scope,
            tensor,
            forward,
            goal.get(tensor),
            rank_of(members),
        )
        nodes.append(node)
    return nodes, owner


def _shown(roots: Sequence[Tensor]) -> list[Tensor]:
    """A gradient's op may have been moved out of a body, but its forward op stays hidden in there."""
    tensors, inside = walk(roots, _related), set[Tensor]()
    if not any(tensor.op.kind == "parameter" for tensor in tensors):
        return tensors
    for tensor in tensors:
        if tensor.op.kind == "parameter" or not inside.isdisjoint(_read_by(tensor)):
            inside.add(tensor)
    return walk(roots, lambda tensor: _read_by(tensor) if tensor.info.forward in inside else _related(tensor))


def _read_by(tensor: Tensor) -> Sequence[Tensor]:
    return tensor.sources() if tensor.body is None else (*tensor.inputs, *tensor.sources())


def _related(tensor: Tensor) -> Iterable[Tensor]:
    # Following `forward` keeps the loss in the picture where a function returns only its gradients.
    forward = tensor.info.forward
    found = _read_by(tensor)
    return found if forward is None else (*found, forward)


def _is_wrapper(tensor: Tensor | None) -> bool:
    """Return whether `tensor` is an identity without a name, such as `ow.with_update` makes."""
    return (
        tensor is not None
        and tensor.op.name == "identity"
        and tensor.label is None
        and len(tensor.inputs) == 1
    )


def _unwrapped(tensor: Tensor) -> Tensor:
    while _is_wrapper(tensor):
        tensor = tensor.inputs[0]
    return tensor


def _owners(tensors: Sequence[Tensor]) -> tuple[dict[Tensor, Tensor], Reads]:
    """Return for each tensor the one that stands for it, and for each of those, last first, its reads."""
    owner: dict[Tensor, Tensor] = {}
    reads: Reads = {}
    wrappers = set(filter(_is_wrapper, tensors))
    for tensor in reversed(tensors):  # so an outer composite claims the inner ones
        if tensor in owner or tensor.op.kind == "output" or tensor in wrappers:
            continue
        owner[tensor], read = tensor, tensor.inputs
        if tensor.body is not None:
            inside, captured = _body_of(tensor, tensor.body)
            owner.update(dict.fromkeys(inside, tensor))
            read = (*read, *captured)
        reads[tensor] = read if wrappers.isdisjoint(read) else tuple(map(_unwrapped, read))
    for tensor in tensors:
        if tensor not in owner:
            owner[tensor] = owner[tensor.inputs[0]]
    return owner, reads


def _body_of(composite: Tensor, body: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the tensors that a composite built, and those that it captured from outside."""
    seen, pending, source = set(composite.inputs), [body], composite.info.source
    inside, captured = [], []
    while pending:
        if (tensor := pending.pop()) in seen:
            continue
        seen.add(tensor)
        if tensor.info.source == source and tensor.op.kind not in ("input", "variable"):
            inside.append(tensor)
            pending += tensor.inputs if tensor.body is None else (*tensor.inputs, tensor.body)
        else:
            captured.append(tensor)
    return inside, captured


def _updating(
    heads: Sequence[Tensor], roots: Sequence[Tensor], owner: Mapping[Tensor, Tensor], reads: Reads
) -> list[Tensor]:
    """Return the tensors that only updates need, and no result or gradient."""
    needed, found = {owner[root] for root in roots}, []
    for tensor in reversed(heads):
        if tensor in needed or tensor.info.order or tensor.op.kind == "input":
            needed.update(map(owner.__getitem__, reads[tensor]))
            if tensor.info.forward is not None and tensor.info.forward in owner:
                needed.add(owner[tensor.info.forward])
        else:
            found.append(tensor)
    return found[::-1]


def _goals(
    updating: Sequence[Tensor],
    updates: Iterable[tuple[Tensor, Tensor]],
    owner: Mapping[Tensor, Tensor],
    reads: Reads,
) -> dict[Tensor, Tensor | None]:
    """Map each tensor to the variable that it updates, or None if several. Moments go with their weight."""
    assigned = {owner[value]: variable for variable, value in updates}
    among, goal = set(updating), dict[Tensor, Tensor | None]()
    for tensor in reversed(updating):
        variable = goal.setdefault(tensor, assigned.get(tensor))
        for source in (owner[read] for read in reads[tensor]):
            if source in among and goal.setdefault(source, variable) is not variable:
                goal[source] = None
    return goal


def _pane(order: int) -> str:
    return f"gradient{order}" if order else FORWARD


def _find_gradients(graph: Graph) -> None:
    """Record as variables' gradients the tensors that leave the gradient panes for an update or result."""
    for node in graph.nodes:
        if node.pane != UPDATES and node.role != "output":
            continue
        for wire in node.reads:
            maker = graph.node_of.get(wire)
            if maker is None or maker.forward is None:
                continue
            differentiated = graph.node_of.get(maker.forward)
            read = differentiated.reads if differentiated else (maker.forward,)
            fitting = [v for v in read if isinstance(v, Variable) and v.shape == wire.shape]
            if node.variable is not None and node.variable.shape == wire.shape:
                graph.gradient_of[wire] = node.variable
            elif len(fitting) == 1:
                graph.gradient_of.setdefault(wire, fitting[0])
            if differentiated is None and maker.title == "zeros_like":  # `ow.gradients` found no path
                graph.starved.update(fitting)


def _add_badges(graph: Graph) -> None:
    for node in graph.nodes:
        if node.role == "conflict":
            graph.badges[node.start] = "conflict"
        elif node.tensor is not None and node.role == "op" and hasattr(node.tensor.op, "lack"):
            graph.badges[node.start] = "missing plugin"
        elif graph.starved and node.pane != UPDATES and not graph.starved.isdisjoint(node.reads):
            graph.badges[node.start] = "no gradient"
