"""Which groups are open, and so which boxes are visible."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opweave_inspector.view.graph import UPDATES
from opweave_inspector.view.outline import Group, Item, Outline

MAX_BOXES = 300
# Of the limit, so that opening a group seldom has to close another.
_PASSES_SHARE, _UPDATES_SHARE = 0.6, 0.2
_OPEN_BY_DEFAULT = ("scope", "section", "step")


def open_groups(
    outline: Outline, opened: Sequence[str] = (), closed: Collection[str] = (), limit: int = MAX_BOXES
) -> set[Group]:
    """Return the groups to draw open. The last of `opened` stays in sight; others close to fit `limit`.

    A node among `opened` opens the groups around it.
    """
    passes = [item for pane, items in outline.panes.items() if pane != UPDATES for item in items]
    unasked = _open_unasked(outline.panes.get(UPDATES, ()), limit * _UPDATES_SHARE, closed)
    unasked += _open_unasked(passes, limit * _PASSES_SHARE, closed)
    by_age = dict.fromkeys(reversed(unasked))
    latest: list[Group] = []
    for path in filter(None, map(outline.path, opened)):
        latest = _groups(path)
        latest = latest[: next((n for n, group in enumerate(latest) if group.id in closed), None)]
        for group in reversed(latest):  # a group is then always older than those around it
            by_age.pop(group, None)
            by_age[group] = None

    boxes, still_open = sum(map(len, outline.panes.values())) + _boxes_gained(by_age), set(by_age)
    for group in by_age:
        if boxes <= limit or group in latest:
            break
        still_open.remove(group)
        boxes -= _boxes_gained([group])
    return still_open


def _open_unasked(items: Sequence[Item], limit: float, closed: Collection[str]) -> list[Group]:
    """Return the groups that open by default, level by level while they fit. Closing one opens no other."""
    boxes, found = len(items), list[Group]()
    level = [(group, False) for group in _groups(items)]
    while level := [(group, hidden) for group, hidden in level if group.kind in _OPEN_BY_DEFAULT]:
        for group, _ in level:
            boxes += len(group.children) - 1
            if boxes > limit:
                return found
        level = [(group, hidden or group.id in closed) for group, hidden in level]
        found += [group for group, hidden in level if not hidden]
        level = [(child, hidden) for group, hidden in level for child in _groups(group.children)]
    return found


def _boxes_gained(groups: Iterable[Group]) -> int:
    return sum(len(group.children) - 1 for group in groups)


def _groups(items: Iterable[Item]) -> list[Group]:
    return [item for item in items if isinstance(item, Group)]


class Framed(NamedTuple):
    """A visible node or group, and the open group around it."""

    item: Item
    frame: Group | None


@dataclass(frozen=True)
class Folded:
    """The visible boxes and frames, in the order of the nodes."""

    boxes: Sequence[Framed]
    frames: Sequence[tuple[Group, Group | None]]
    box_of: np.ndarray  # for each node the position of its box, and then a -1 for the node -1

    def box_id(self, node: int) -> str:
        return self.boxes[self.box_of[node]].item.id


def fold(outline: Outline, opened: Collection[Group]) -> Folded:
    boxes, frames = [], []
    pending: list[tuple[Item, Group | None]] = [(i, None) for items in outline.panes.values() for i in items]
    pending.reverse()
    while pending:
        item, frame = pending.pop()
        if isinstance(item, Group) and item in opened:
            frames.append((item, frame))
            pending.extend((child, item) for child in reversed(item.children))
        else:
            boxes.append(Framed(item, frame))
    box_of = np.repeat(np.arange(len(boxes)), [item.stop - item.start for item, _ in boxes])
    return Folded(boxes, frames, np.append(box_of, -1))
