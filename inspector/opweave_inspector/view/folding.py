"""Which nodes are drawn one by one, and which as one box for a whole group.

A group is a scope, the ops of one gradient rule, the update of one variable, or a section of a run too
long to show. Each holds nodes that were built in a row, so a scope entered twice is two groups and
folding one makes no cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from opweave_inspector.view.graph import UPDATES, Graph, Node
from opweave_inspector.view.wording import gradient_title

MAX_BOXES = 300
_UNASKED_SHARE = 2 / 3  # of the limit, so that opening a group seldom has to close another
_SECTION_LENGTH = 24

GroupKind = Literal["scope", "rule", "update", "section"]


@dataclass(frozen=True, eq=False)
class Group:
    id: str
    kind: GroupKind
    title: str
    children: Sequence[Group | Node]
    nodes: Sequence[Node]  # at any depth


@dataclass(frozen=True)
class Outline:
    """The groups of a graph, nested."""

    panes: Mapping[str, Sequence[Group | Node]]
    paths: Mapping[str, Sequence[Group]]  # by a group's id: those around it, outermost first, then itself


class _Level(NamedTuple):
    kind: GroupKind
    title: str
    key: int = 0  # tells apart neighbours with one title


def outline_of(graph: Graph) -> Outline:
    builder = _OutlineBuilder(max(MAX_BOXES // max(len(graph.panes), 2), _SECTION_LENGTH))
    panes = {pane: builder.nest(nodes, 0) for pane, nodes in graph.panes.items()}
    paths: dict[str, Sequence[Group]] = {}
    pending: list[tuple[Group, ...]] = [(group,) for items in panes.values() for group in _groups(items)]
    while pending:
        path = pending.pop()
        paths[path[-1].id] = path
        pending.extend((*path, group) for group in _groups(path[-1].children))
    return Outline(panes, paths)


class _OutlineBuilder:
    def __init__(self, longest_run: int) -> None:
        self.longest_run = longest_run
        self.ids = (f"g{number}" for number in itertools.count())

    def nest(self, nodes: Sequence[Node], depth: int) -> list[Group | Node]:
        items: list[Group | Node] = []
        for level, grouped in itertools.groupby(nodes, lambda node: _level(node, depth)):
            run = list(grouped)
            if level is None or (level.kind != "scope" and len(run) == 1):
                items.extend(run)
            else:
                items.append(Group(next(self.ids), level.kind, level.title, self.nest(run, depth + 1), run))
        if len(items) > self.longest_run:
            while len(items) > _SECTION_LENGTH:
                items = list(self.sections(items))
        return items

    def sections(self, items: Sequence[Group | Node]) -> Iterator[Group]:
        count, first = -(-len(items) // _SECTION_LENGTH), 1
        for index in range(count):
            children = items[index * len(items) // count : (index + 1) * len(items) // count]
            nodes = [node for child in children for node in nodes_in(child)]
            yield Group(
                next(self.ids), "section", f"ops {first:,} to {first + len(nodes) - 1:,}", children, nodes
            )
            first += len(nodes)


def _level(node: Node, depth: int) -> _Level | None:
    """The group that a node is in at one depth."""
    if node.variable is not None:
        return _Level("update", node.variable.name, node.variable.serial) if depth == 0 else None
    scope = node.tensor.place.scope if node.role == "op" else ()
    if node.pane == UPDATES and node.role == "op":
        return _Level("update", "/".join(scope) or "shared", -1) if depth == 0 else None
    if depth < len(scope):
        return _Level("scope", scope[depth])
    if depth == len(scope) and node.forward is not None:
        return _Level("rule", gradient_title(node.forward), node.forward.serial)
    return None


def nodes_in(item: Group | Node) -> Sequence[Node]:
    return item.nodes if isinstance(item, Group) else (item,)


def open_groups(
    outline: Outline, opened: Sequence[str] = (), closed: Collection[str] = (), limit: int = MAX_BOXES
) -> set[Group]:
    """The groups to draw open. The last of `opened` is always among them; others close to stay in `limit`."""
    paths = [outline.paths[group] for group in opened if group in outline.paths]
    by_age = dict.fromkeys(reversed(_open_unasked(outline, limit * _UNASKED_SHARE)))
    for path in paths:
        for group in reversed(path):  # a group is then always older than those around it
            by_age.pop(group, None)
            by_age[group] = None
    chosen = [group for group in by_age if not any(outer.id in closed for outer in outline.paths[group.id])]

    boxes, kept = sum(map(len, outline.panes.values())) + _boxes_gained(chosen), set(chosen)
    for group in chosen:
        if boxes <= limit or (paths and group in paths[-1]):
            break
        kept.remove(group)
        boxes -= _boxes_gained([group])
    return kept


def _open_unasked(outline: Outline, limit: float) -> list[Group]:
    """Scopes and sections, a whole depth at a time, for as long as they fit."""
    items = [item for items in outline.panes.values() for item in items]
    boxes, found = len(items), []
    while level := [group for group in _groups(items) if group.kind in ("scope", "section")]:
        boxes += _boxes_gained(level)
        if boxes > limit:
            break
        found.extend(level)
        items = [child for group in level for child in group.children]
    return found


def _boxes_gained(groups: Iterable[Group]) -> int:
    return sum(len(group.children) - 1 for group in groups)


def _groups(items: Iterable[Group | Node]) -> list[Group]:
    return [item for item in items if isinstance(item, Group)]


@dataclass(frozen=True)
class Folded:
    """What is visible. Each box and frame comes with the id of the frame around it."""

    boxes: Mapping[str, Sequence[tuple[Group | Node, str | None]]]  # by pane
    frames: Mapping[str, Sequence[tuple[Group, str | None]]]
    box_of: Mapping[Node, str]


def fold(outline: Outline, opened: Collection[Group]) -> Folded:
    boxes: dict[str, list[tuple[Group | Node, str | None]]] = {pane: [] for pane in outline.panes}
    frames: dict[str, list[tuple[Group, str | None]]] = {pane: [] for pane in outline.panes}
    box_of: dict[Node, str] = {}
    for pane, items in outline.panes.items():
        pending: list[tuple[Group | Node, str | None]] = [(item, None) for item in reversed(items)]
        while pending:
            item, frame = pending.pop()
            if isinstance(item, Group) and item in opened:
                frames[pane].append((item, frame))
                pending.extend((child, item.id) for child in reversed(item.children))
            else:
                boxes[pane].append((item, frame))
                box_of.update(dict.fromkeys(nodes_in(item), item.id))
    return Folded(boxes, frames, box_of)
