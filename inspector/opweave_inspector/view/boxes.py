"""The boxes, frames and edges of a folded graph."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opweave import Tensor
from opweave_inspector.schema import Box, Edge, Family, Flow, Frame, Pane, Row
from opweave_inspector.view.details import group_details, node_details
from opweave_inspector.view.folding import Folded, Group, nodes_in
from opweave_inspector.view.graph import FORWARD, UPDATES, Graph, Node
from opweave_inspector.view.wording import (
    attribute_text,
    clipped,
    counted,
    gradient_title,
    listed,
    node_title,
    shape_text,
    short_name,
    value_of,
)

_MOST_ROWS, _LONGEST_NOTE = 6, 30
_HUB_EDGES, _FAR = 6, 4
# Gradients flow up, to stand in the order of their forward ops. Updates are many and short, so they stack.
_FLOWS: dict[str, Flow] = {FORWARD: "down", UPDATES: "right"}
# A box takes the colour of the first of these kinds that it holds.
_FAMILIES: dict[str, Family] = {
    "contraction": "contraction",
    "general": "other",
    "host": "other",
    "reduction": "reduction",
    "cumulative": "reduction",
    "elementwise": "elementwise",
    "index map": "movement",
}


@dataclass
class _Links:
    """How one box meets the others. The dicts are sets that keep their order."""

    inputs: dict[Tensor, None] = field(default_factory=dict)
    outputs: dict[Tensor, None] = field(default_factory=dict)
    counterparts: dict[str, None] = field(default_factory=dict)
    drawn: set[str] = field(default_factory=set)  # the boxes with an edge to this one


def panes_of(graph: Graph, folded: Folded) -> list[Pane]:
    links = _links(graph, folded)
    return [_pane(pane, links, graph, folded) for pane in graph.panes]


def _pane(pane: str, links: dict[str, _Links], graph: Graph, folded: Folded) -> Pane:
    edges = _edges(pane, links, graph, folded)
    if pane != UPDATES:  # whose hub is one step from all its readers
        edges = _without_hubs(edges, [item.id for item, _ in folded.boxes[pane]])
    for edge in edges:
        links[edge.target].drawn.add(edge.source)
    return Pane(
        id=pane,
        title=_pane_title(pane),
        flow=_FLOWS.get(pane, "up"),
        ops=sum(node.role == "op" for node in graph.panes[pane]),
        boxes=[_box(item, frame, links[item.id], graph, folded) for item, frame in folded.boxes[pane]],
        frames=[Frame(group.id, clipped(group.title), frame) for group, frame in folded.frames[pane]],
        edges=edges,
    )


def _pane_title(pane: str) -> str:
    order = pane.removeprefix("gradient")
    return pane.title() if order == pane else "Gradient" if order == "1" else f"Gradient, order {order}"


def _links(graph: Graph, folded: Folded) -> dict[str, _Links]:
    links: dict[str, _Links] = defaultdict(_Links)
    for node, box in folded.box_of.items():
        for tensor in node.reads:
            source = folded.box_of[graph.node_of[tensor]] if tensor in graph.node_of else None
            if source != box:
                links[box].inputs[tensor] = None
                if source is not None:
                    links[source].outputs[tensor] = None
        if node.forward is not None and node.forward in graph.node_of:
            forward = folded.box_of[graph.node_of[node.forward]]
            links[box].counterparts[forward] = links[forward].counterparts[box] = None
    return links


def _edges(pane: str, links: dict[str, _Links], graph: Graph, folded: Folded) -> list[Edge]:
    carried: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    for item, _ in folded.boxes[pane]:
        for tensor in links[item.id].inputs:
            source = graph.node_of.get(tensor)
            if source is not None and source.pane == pane:
                carried[folded.box_of[source], item.id].append(tensor)
    return [Edge(f"{a}_{b}", a, b, value_of(tensors[0]), len(tensors)) for (a, b), tensors in carried.items()]


def _without_hubs(edges: list[Edge], order: Sequence[str]) -> list[Edge]:
    """A hub's long edges, such as from an input to every step of a loop, would take seconds to lay out."""
    position = {box: index for index, box in enumerate(order)}
    leaving, arriving = Counter(edge.source for edge in edges), Counter(edge.target for edge in edges)
    return [
        edge
        for edge in edges
        if max(leaving[edge.source], arriving[edge.target]) <= _HUB_EDGES
        or position[edge.target] - position[edge.source] <= _FAR
    ]


def _box(item: Group | Node, frame: str | None, links: _Links, graph: Graph, folded: Folded) -> Box:
    nodes = nodes_in(item)
    sources = [graph.node_of[tensor] for tensor in links.inputs if tensor in graph.node_of]
    saved = list(dict.fromkeys(source for source in sources if folded.box_of[source] not in links.drawn))
    if isinstance(item, Group):
        title, details = item.title, group_details(item, list(links.inputs), list(links.outputs))
        is_rule = item.kind == "rule"
        note = listed(map(node_title, nodes))
        if not is_rule or len(note) > _LONGEST_NOTE:
            note = counted(sum(node.role == "op" for node in nodes), "op")
    else:
        title, details, note = node_title(item), node_details(item), ""
        is_rule = item.forward is not None and not _is_in_open_rule(item, frame, folded)
        if is_rule and item.forward is not None:
            title, note = gradient_title(item.forward), title
    rows = [Row("note", clipped(note))] if note else []
    if isinstance(item, Node) or item.kind in ("rule", "update"):
        rows += _rows(links, saved, graph, with_constants=isinstance(item, Node))
    elif far := [source for source in saved if source.pane == nodes[0].pane]:
        rows.append(_reads_row(far))
    return Box(
        id=item.id,
        role="group" if isinstance(item, Group) else item.role,
        family=_family(graph, nodes, is_rule),
        title=clipped(title),
        rows=rows,
        frame=frame,
        counterparts=list(links.counterparts),
        saved=list(dict.fromkeys(folded.box_of[source] for source in saved)),
        details=details,
    )


def _is_in_open_rule(node: Node, frame: str | None, folded: Folded) -> bool:
    return any(group.id == frame and group.kind == "rule" for group, _ in folded.frames[node.pane])


def _rows(links: _Links, saved: Sequence[Node], graph: Graph, *, with_constants: bool) -> list[Row]:
    inline = [tensor for tensor in links.inputs if tensor not in graph.node_of]
    rows = [
        Row("variable", clipped(short_name(tensor)), clipped(shape_text(tensor.shape)))
        for tensor in inline
        if tensor.op.kind == "variable"
    ]
    if with_constants:
        values = (tensor.attrs["value"] for tensor in inline if tensor.op.kind != "variable")
        rows += [Row("constant", "constant", clipped(attribute_text(value))) for value in values]
    if saved:
        rows.append(_reads_row(saved))
    rows += [
        Row("gradient", clipped(gradient_title(graph.gradient_of[tensor])), clipped(shape_text(tensor.shape)))
        for tensor in links.outputs
        if tensor in graph.gradient_of
    ]
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS - 1 :] = [Row("note", f"and {len(rows) - _MOST_ROWS + 1:,} more")]
    return rows


def _reads_row(sources: Sequence[Node]) -> Row:
    names = (node_title(node) if node.forward is None else gradient_title(node.forward) for node in sources)
    return Row("saved", "reads", clipped(listed(names)))


def _family(graph: Graph, nodes: Sequence[Node], is_rule: bool) -> Family:
    forward = nodes[0].forward
    if is_rule and forward is not None and forward in graph.node_of:
        nodes = [graph.node_of[forward]]  # so that the two panes match in colour
    kinds = {tensor.op.kind for node in nodes for tensor in node.members}
    return next((family for kind, family in _FAMILIES.items() if kind in kinds), "movement")
