"""The boxes, frames and edges of a folded graph."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from opweave import Tensor, cli
from opweave_inspector.schema import Box, Edge, Flow, Frame, Pane, Row
from opweave_inspector.view.folding import Folded
from opweave_inspector.view.graph import FAMILIES, FORWARD, UPDATES, Buffer, Graph, Node, Wire
from opweave_inspector.view.links import Link, Links
from opweave_inspector.view.outline import Group, Item
from opweave_inspector.view.wording import (
    TIMES,
    attribute_text,
    clipped,
    full_name,
    gradient_title,
    listed,
    pane_title,
    rule_title,
    shape_text,
    short_name,
    value_of,
)

_MOST_ROWS, _LONGEST_NOTE, _LONGEST_READS, _SAMPLED = 6, 30, 24, 500
# Gradients flow up, to stand in the order of their forward ops. Updates are many and short, so they stack.
_FLOWS: dict[str, Flow] = {FORWARD: "down", UPDATES: "right"}


def panes_of(graph: Graph, folded: Folded, links: Links) -> list[Pane]:
    painter = _Boxes(graph, folded, links)
    panes = {
        pane: Pane(pane, pane_title(pane), _FLOWS.get(pane, "up"), graph.ops_in(s.start, s.stop), [], [], [])
        for pane, s in graph.panes.items()
    }
    starts = np.array([folded.boxes[position].item.start for position in links.visible])
    for position in links.visible:
        panes[graph.nodes[folded.boxes[position].item.start].pane].boxes.append(painter.box(position))
    for group, outer in folded.frames:
        if ((group.start <= starts) & (starts < group.stop)).any():
            frame = Frame(group.id, clipped(group.title), group.title, outer.id if outer else None)
            panes[graph.nodes[group.start].pane].frames.append(frame)
    for link in links.drawn:
        source, target = folded.boxes[link.source].item, folded.boxes[link.target].item
        edge = Edge(f"{source.id}_{target.id}", source.id, target.id, value_of(link.wire), link.wires)
        panes[graph.nodes[source.start].pane].edges.append(edge)
    return [pane for pane in panes.values() if pane.boxes]


class _Boxes:
    def __init__(self, graph: Graph, folded: Folded, links: Links) -> None:
        self.graph, self.folded, self.links, self.visible = graph, folded, links, set(links.visible)
        self.badges = {int(folded.box_of[node]): badge for node, badge in reversed(graph.badges.items())}
        self.saved: dict[int, list[Link]] = defaultdict(list)
        self.far_readers: Counter[int] = Counter()
        for link in links.undrawn:
            self.saved[link.target].append(link)
            self.far_readers[link.source] += self._pane(link.source) == self._pane(link.target)

    def box(self, position: int) -> Box:
        item, frame = self.folded.boxes[position]
        first, is_group = self.graph.nodes[item.start], isinstance(item, Group)
        is_rule = item.kind == "rule" if isinstance(item, Group) else first.forward is not None
        is_rule = is_rule and not (frame and frame.kind == "rule")
        title = rule_title(first) if is_rule else item.title
        rows = [Row("note", clipped(note)) for note in self._notes(item, frame, is_rule) if note]
        if isinstance(item, Node) or item.kind in ("rule", "update"):
            rows += self._rows(item, self.saved[position])
        elif far := [link for link in self.saved[position] if self._pane(link.source) == first.pane]:
            rows.append(self._reads_row(far))
        if self.far_readers[position]:
            rows.append(Row("saved", "read by", f"{self.far_readers[position]:,} more"))
        return Box(
            id=item.id,
            role="group" if is_group else first.role,
            family=FAMILIES[self._rank(item, is_rule)],
            title=clipped(title),
            name=item.title if is_group else full_name(first),
            span=(item.start, item.stop),
            rows=rows,
            frame=frame.id if frame else None,
            counterparts=self._ids(self.links.counterparts[position]),
            saved=self._ids([link.source for link in self.saved[position]]),
            badge=self.badges.get(position, ""),
            stacked=isinstance(item, Group) and item.kind == "repeats",
        )

    def _pane(self, position: int) -> str:
        return self.graph.nodes[self.folded.boxes[position].item.start].pane

    def _ids(self, positions: Sequence[int]) -> list[str]:
        return [self.folded.boxes[position].item.id for position in positions if position in self.visible]

    def _rank(self, item: Item, is_rule: bool) -> int:
        if is_rule or (isinstance(item, Group) and self.graph.forwards[item.start] >= 0):
            origins = self.graph.origins[item.start : item.stop]  # so that the panes match in colour
            return int(self.graph.ranks[origins].min())
        return int(self.graph.ranks[item.start : item.stop].min())

    def _notes(self, item: Item, frame: Group | None, is_rule: bool) -> list[str]:
        first, ops = self.graph.nodes[item.start], self.graph.ops_in(item.start, item.stop)
        if isinstance(item, Node) or is_rule:
            unframed = frame is None or frame.kind != "rule"
            scope = first.scope[frame.depth if frame else 0 :] if unframed and first.pane != UPDATES else ()
            made_of = listed(node.title for node in self.graph.nodes[item.start : item.stop]) * is_rule
            where = "" if rule_title(first).lstrip("∇ ") == "/".join(scope) else "/".join(scope)
            what = made_of if len(where + made_of) <= _LONGEST_NOTE else cli.counted(ops, "op") * is_rule
            return [" · ".join(filter(None, (where, what)))]
        size = cli.counted(ops // item.copies, self.graph.noun)
        if item.kind == "update":
            return [size]
        return [f"{item.copies:,} {TIMES} {size}" if item.copies > 1 else size, self._heaviest(item)]

    def _heaviest(self, group: Group) -> str:
        """Name the ops that say most about a group: its contractions, if it has any."""
        ranks = self.graph.ranks[self.graph.origins[group.start : group.stop]]
        heavy = group.start + np.flatnonzero(ranks == ranks.min())[:_SAMPLED]
        titles = Counter(rule_title(self.graph.nodes[number]) for number in heavy.tolist())
        return clipped(listed(title for title, _ in titles.most_common(3)), _LONGEST_NOTE)

    def _rows(self, item: Item, saved: Sequence[Link]) -> list[Row]:
        graph, nodes = self.graph, self.graph.nodes[item.start : item.stop]
        inline = dict.fromkeys(wire for node in nodes for wire in node.reads if wire not in graph.node_of)
        gives = [wire for node in nodes for wire in node.gives]
        updated = [wire.name for wire in gives if isinstance(wire, Buffer) and wire.memory.role == "update"]
        read = (wire for wire in inline if not updated or wire.name not in updated)
        rows = [row for wire in read if (row := self._inline_row(wire, isinstance(item, Node)))]
        if saved:
            rows.append(self._reads_row(saved))
        for wire in gives:
            if wire in graph.gradient_of:
                title = gradient_title(graph.gradient_of[wire])
                rows.append(Row("gradient", clipped(title), clipped(shape_text(wire.shape))))
        if updated:
            more = f" +{len(updated) - 1}" if len(updated) > 1 else ""
            name = min((name.rpartition("/")[2] for name in updated), key=len)  # not the optimizer's state
            rows.append(Row("gradient", "updates", clipped(name) + more))
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS - 1 :] = [Row("note", f"and {len(rows) - _MOST_ROWS + 1:,} more")]
        return rows

    def _inline_row(self, wire: Wire, with_constants: bool) -> Row | None:
        tensor = wire if isinstance(wire, Tensor) else wire.memory.tensor
        if tensor is not None and tensor.op.kind == "variable":
            name, shape = clipped(short_name(tensor)), clipped(shape_text(wire.shape))
            return Row("starved" if tensor in self.graph.starved else "variable", name, shape)
        if isinstance(wire, Tensor) and with_constants:
            return Row("constant", "constant", clipped(attribute_text(wire.attrs.get("value"))))
        return None

    def _reads_row(self, links: Sequence[Link]) -> Row:
        names = (rule_title(self.graph.node_of[link.wire]) for link in links)
        return Row("saved", "reads", clipped(listed(names), _LONGEST_READS))
