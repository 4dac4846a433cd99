"""How the visible boxes meet. A box is named by its position in `Folded.boxes`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opweave_inspector.view.folding import Folded
from opweave_inspector.view.graph import UPDATES, Graph, Wire

_HUB_EDGES, _FAR = 6, 4
_MOST_NEIGHBOURS = 48


class Link(NamedTuple):
    source: int
    target: int
    wire: Wire  # the first that goes this way
    wires: int


@dataclass(frozen=True)
class Links:
    visible: Sequence[int]
    drawn: Sequence[Link]
    undrawn: Sequence[Link]  # between panes, across a hub, or out of the neighbourhood
    counterparts: dict[int, list[int]]


def links_of(graph: Graph, folded: Folded, around: int | None = None, hops: int = 2) -> Links:
    """Return the links between boxes. `around` limits them to `hops` from that box and its counterparts."""
    links, counterparts = _all_links(graph, folded), _counterparts(graph, folded)
    panes = [graph.nodes[item.start].pane for item, _ in folded.boxes]
    within = [link for link in links if panes[link.source] == panes[link.target]]
    if around is None:
        visible = set(range(len(panes)))
        drawn = _without_hubs(within, panes)
    else:
        centres = [around, *counterparts[around]]
        saved = [link.source for link in links if link.target in centres]
        visible = _neighbourhood(centres, saved, within, hops)
        near = [link for link in within if link.source in visible and link.target in visible]
        drawn = near if len(near) <= 2 * _MOST_NEIGHBOURS else _without_hubs(near, panes)
    ends = {(link.source, link.target) for link in drawn}
    undrawn = [link for link in links if (link.source, link.target) not in ends]
    return Links(sorted(visible), drawn, undrawn, counterparts)


def _all_links(graph: Graph, folded: Folded) -> list[Link]:
    sources, targets, count = folded.box_of[graph.sources], folded.box_of[graph.readers], len(folded.boxes)
    reads = np.flatnonzero((sources >= 0) & (sources != targets))
    pairs = targets[reads] * count + sources[reads]
    _, distinct = np.unique(pairs * (graph.serials.max(initial=0) + 1) + graph.serials[reads], True)
    found, first, wires = np.unique(pairs[distinct], return_index=True, return_counts=True)
    columns = (found.tolist(), reads[distinct[first]].tolist(), wires.tolist())
    return [
        Link(pair % count, pair // count, graph.wires[read], n)
        for pair, read, n in zip(*columns, strict=True)
    ]


def _counterparts(graph: Graph, folded: Folded) -> dict[int, list[int]]:
    count, forwards = len(folded.boxes), folded.box_of[graph.forwards]
    found: dict[int, list[int]] = defaultdict(list)
    for pair in np.unique((forwards * count + folded.box_of[:-1])[forwards >= 0]).tolist():
        forward, backward = divmod(pair, count)
        if forward != backward:
            found[forward].append(backward)
            found[backward].append(forward)
    return found


def _without_hubs(links: Sequence[Link], panes: Sequence[str]) -> list[Link]:
    """Drop a hub's long edges, such as from an input to each step of a loop: they are slow to lay out."""
    leaving, arriving = Counter(link.source for link in links), Counter(link.target for link in links)
    return [
        link
        for link in links
        if max(leaving[link.source], arriving[link.target]) <= _HUB_EDGES
        or abs(link.target - link.source) <= _FAR
        or panes[link.source] == UPDATES  # whose hub is one step from all its readers
    ]


def _neighbourhood(
    centres: Sequence[int], saved: Sequence[int], links: Sequence[Link], hops: int
) -> set[int]:
    """Return the boxes up to `hops` upstream or downstream of `centres`, without their siblings."""
    found = dict.fromkeys([*centres, *saved])
    above = below = set(centres)
    for _ in range(hops):
        above = {link.source for link in links if link.target in above}
        below = {link.target for link in links if link.source in below}
        found.update(dict.fromkeys(sorted(above | below)))
    return set(list(found)[:_MOST_NEIGHBOURS])
