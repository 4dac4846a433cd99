"""Finds chains of scatters that write every element exactly once, as a concatenation does.

Such a chain needs no base, and its links can run in any order and fuse like elementwise ops.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from opweave.graph.indices import axes_of, unravel
from opweave.graph.tensor import Tensor
from opweave.kinds.primitives import SCATTER, uniform_value
from opweave.modes import threshold

Box = tuple[tuple[int, int], ...]  # the first and last index on each axis
_MAX_COMPARED = threshold(64, small=3)  # boxes that are compared pair by pair; more must lie in a row


def pieces_among(order: Sequence[Tensor], readers: Mapping[Tensor, int]) -> dict[Tensor, bool]:
    """The links of all such chains, each with whether it is the first of its chain."""
    found: dict[Tensor, bool] = {}
    chains: dict[
        Tensor, tuple[list[Tensor], int]
    ] = {}  # by its last link: the links, and their values' count
    for node in order:
        if node.op is not SCATTER or not node.attrs["view"].plain:
            continue
        base = node.inputs[0]
        links, count = chains.pop(base) if base in chains and readers[base] == 1 else ([], 0)
        links.append(node)
        count += node.inputs[1].size
        if count < node.size:
            chains[node] = links, count
        elif count == node.size and _tile(links):
            found.update({link: link is links[0] for link in links})
    return found


def _tile(links: Sequence[Tensor]) -> bool:
    if any(link.attrs["mode"] == "add" for link in links) and uniform_value(links[0].inputs[0]) != 0:
        return False
    boxes = []
    for link in links:
        view = link.attrs["view"]
        box = tuple(index.bounds for index in unravel(view.offset, link.shape))
        if not view.offset.distinct(axes_of(view.shape)):
            return False
        boxes.append(box)
    boxes.sort()
    if len(boxes) <= _MAX_COMPARED:
        return not any(_overlap(a, b) for n, a in enumerate(boxes) for b in boxes[:n])
    rank = len(boxes[0])
    return any(all(a[axis][1] < b[axis][0] for a, b in itertools.pairwise(boxes)) for axis in range(rank))


def _overlap(a: Box, b: Box) -> bool:
    return all(p[0] <= q[1] and q[0] <= p[1] for p, q in zip(a, b, strict=True))
