"""A pane as DOT, and Graphviz's answer as a `Layout`.

The DOT holds only our own ids and sizes. The page draws all text, so no name can be read as syntax:

    subgraph cluster_g0 { label=<...an empty table as wide as the title...>; n12 [width=1.6 height=0.62] }
    n3 -> n12 [id=n3_n12 label=<...an empty table as wide as the shape...>]
"""

from collections.abc import Mapping
from typing import Any

import graphviz

from opweave_inspector.layout.sizes import LABEL_HEIGHT, box_size, edge_label_width, frame_title_width
from opweave_inspector.layout.tidy import tidied
from opweave_inspector.schema import Layout, Pane, Point, Rect, Route

_POINTS_PER_INCH = 72
_CLUSTER = "cluster_"
_RANK_DIRECTIONS = {"down": "TB", "up": "BT", "right": "LR"}


def write_dot(pane: Pane) -> str:
    root = graphviz.Digraph(
        graph_attr={
            "rankdir": _RANK_DIRECTIONS[pane.flow],
            "ranksep": "0.2",
            "nodesep": "0.25",
            "newrank": "true",
            "nslimit": "8",
        },
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.55"},
    )
    graphs: dict[str | None, graphviz.Digraph] = {None: root}
    top = "b" if pane.flow == "up" else "t"  # Graphviz flips the room for a title along with the ranks
    for frame in pane.frames:
        title = {"label": _blank(frame_title_width(frame)), "labeljust": "l", "labelloc": top, "margin": "8"}
        graphs[frame.id] = graphviz.Digraph(_CLUSTER + frame.id, graph_attr=title)
    for box in pane.boxes:
        width, height = (f"{size / _POINTS_PER_INCH:.4f}" for size in box_size(box))
        graphs[box.frame].node(box.id, width=width, height=height)
    for frame in reversed(pane.frames):  # `subgraph` copies, so the inner ones must be complete
        graphs[frame.frame].subgraph(graphs[frame.id])
    for edge in pane.edges:
        root.edge(edge.source, edge.target, id=edge.id, label=_blank(edge_label_width(edge)))
    return str(root.source)


def _blank(width: float) -> str:
    size = f'width="{round(width)}" height="{LABEL_HEIGHT}"'
    return f'<<table border="0" cellpadding="0" fixedsize="true" {size}><tr><td></td></tr></table>>'


def read_layout(pane: Pane, placed: Mapping[str, Any]) -> Layout:
    """Return the layout in `placed`, which is Graphviz's `json0` output with its y axis pointing up."""
    _, _, width, height = map(float, placed["bb"].split(","))

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x, round(height - y, 2)

    rects = {}
    for item in placed.get("objects", ()):
        if item["name"].startswith(_CLUSTER):
            left, bottom, right, top = map(float, item["bb"].split(","))
            rects[item["name"].removeprefix(_CLUSTER)] = Rect(left, height - top, right - left, top - bottom)
        else:
            x, y = point(item["pos"])
            across, down = (round(float(item[side]) * _POINTS_PER_INCH, 1) for side in ("width", "height"))
            rects[item["name"]] = Rect(x - across / 2, y - down / 2, across, down)

    routes, edges = {}, {edge.id: edge for edge in pane.edges}
    for item in placed.get("edges", ()):
        if "pos" in item:  # Graphviz leaves out an edge that it fails to route
            edge = edges[item["id"]]
            tip, *curve = map(point, item["pos"].removeprefix("e,").split())
            label = None
            if "lp" in item:
                x, y = point(item["lp"])
                label = x - edge_label_width(edge) / 2, y
            routes[edge.id] = Route(curve, tip, label)
    return tidied(pane, Layout(width, height, rects, routes))
