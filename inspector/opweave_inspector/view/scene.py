"""One way of looking at a graph, and all that is then in sight."""

from dataclasses import dataclass
from functools import cached_property

from opweave_inspector.schema import Pane
from opweave_inspector.view.boxes import panes_of
from opweave_inspector.view.folding import MAX_BOXES, fold, open_groups
from opweave_inspector.view.graph import Wire
from opweave_inspector.view.links import links_of
from opweave_inspector.view.outline import Outline


@dataclass(frozen=True)
class Look:
    """A page's request for a view. The server keeps no state for a page."""

    plan: int | None = None  # the graph as this plan runs it, 0 for the latest; None for as written
    opened: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()
    around: str | None = None
    hops: int = 2
    reduced: bool = False


class Scene:
    def __init__(self, outline: Outline, look: Look) -> None:
        self.graph = outline.graph
        centre = outline.path(look.around or "")
        opened = (*look.opened, *(group.id for group in centre[-2:-1]))
        self.folded = fold(
            outline, open_groups(outline, opened, look.closed, 0 if look.reduced else MAX_BOXES)
        )
        around = int(self.folded.box_of[centre[-1].start]) if centre else None
        self.links = links_of(self.graph, self.folded, around, look.hops)

    @cached_property
    def panes(self) -> list[Pane]:
        return panes_of(self.graph, self.folded, self.links)

    @cached_property
    def wires(self) -> list[Wire]:
        """Return the wires on the scene's drawn edges."""
        return list(dict.fromkeys(link.wire for link in self.links.drawn))
