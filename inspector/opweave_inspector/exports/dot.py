"""Whole graphs as DOT, with every node: a cluster for each function, pane and scope."""

from collections.abc import Sequence

import graphviz

from opweave import Variable
from opweave_inspector.exports.picture import COLOURS
from opweave_inspector.subject import Subject
from opweave_inspector.view.graph import FAMILIES, Node
from opweave_inspector.view.wording import pane_title, printable, rule_title, shape_text

_FONT = {"fontname": "Helvetica", "fontsize": "10"}
_DEEPEST_SCOPE = 40


def as_dot(subjects: Sequence[Subject]) -> str:
    root = graphviz.Digraph(
        graph_attr={**_FONT, "labeljust": "l", "color": "#c3c9d4", "style": "rounded"},
        node_attr={**_FONT, "shape": "box", "style": "rounded,filled", "penwidth": "0"},
        edge_attr={**_FONT, "color": "#7b8494"},
    )
    for subject in subjects:
        _add(root, subject)
    return str(root.source)


def _add(root: graphviz.Digraph, subject: Subject) -> None:
    graph, prefix = subject.outline.graph, f"f{subject.id}_"
    clusters: dict[tuple[str, ...], graphviz.Digraph] = {(): root}
    for node in graph.nodes:
        path = (subject.name, pane_title(node.pane), *node.scope[:_DEEPEST_SCOPE])
        for depth in range(1, len(path) + 1):
            if path[:depth] not in clusters:
                title = {"label": _text(path[depth - 1])}
                clusters[path[:depth]] = graphviz.Digraph(
                    f"cluster_{prefix}{len(clusters)}", graph_attr=title
                )
        clusters[path].node(prefix + node.id, _label(node, graph.badges.get(node.start)), **_colours(node))
    for path in list(clusters)[:0:-1]:  # `subgraph` copies, so the inner ones must be complete
        clusters[path[:-1]].subgraph(clusters[path])
    for node in graph.nodes:
        for wire in dict.fromkeys(node.reads):
            if source := graph.node_of.get(wire):
                label = _text(f" {shape_text(wire.shape)} {wire.dtype}")
                style = "solid" if source.pane == node.pane else "dashed"
                root.edge(prefix + source.id, prefix + node.id, label, style=style)


def _label(node: Node, badge: str | None) -> str:
    lines = [node.title, *([rule_title(node)] if node.forward is not None else [])]
    lines += [f"{wire.name}  {shape_text(wire.shape)}" for wire in node.reads if isinstance(wire, Variable)]
    return _text("\n".join([*lines, *([f"({badge})"] if badge else [])]))


def _colours(node: Node) -> dict[str, str]:
    if node.role in ("op", "conflict"):
        return {
            "fillcolor": COLOURS[FAMILIES[node.rank] if node.role == "op" else "bad"],
            "fontcolor": "white",
        }
    return {"fillcolor": COLOURS["terminal"]}


def _text(text: str) -> str:
    """Escape a label, since Graphviz reads backslashes and HTML entities even within quotes."""
    return graphviz.nohtml(printable(text).replace("\\", "\\\\").replace("&", "&amp;").replace("\n", "\\n"))
