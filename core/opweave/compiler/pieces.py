"""Finds chains of scatters that write every element exactly once, as a concatenation does.

Such a chain needs no base, and its links can run in any order and fuse like elementwise ops.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opweave.graph.dynamic import hint
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import never_meet
from opweave.ir.primitives import SCATTER, uniform_value


def pieces_among(order: Sequence[Tensor], readers: Mapping[Tensor, int]) -> dict[Tensor, bool]:
    """Return the links of all such chains, each with whether it is the first of its chain."""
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
        if hint(count) < hint(node.size):
            chains[node] = links, count
        elif count == node.size and _tile(links):
            found.update({link: link is links[0] for link in links})
    return found


def _tile(links: Sequence[Tensor]) -> bool:
    if any(link.attrs["mode"] == "add" for link in links) and uniform_value(links[0].inputs[0]) != 0:
        return False
    return never_meet(links)
