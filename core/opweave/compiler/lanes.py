"""Takes a few examples at a time through loops on a few numbers, with an example in each lane of a vector."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.compiler.batching import Batch, Value
from opweave.compiler.regions import Argument, LoopParts, stand_in
from opweave.graph import indices
from opweave.graph.dynamic import hint
from opweave.graph.indices import along, axes_of, offset_along
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import View, gather
from opweave.modes import threshold

_FEWEST, _MOST = threshold(8, small=2), threshold(32, small=4)  # examples that go together
_GROUP = 512  # elements of a tensor of the loop, for all of those examples


def lanes_for(examples: int, largest: int) -> int:
    """Return how many examples should go together if each has tensors of up to `largest` elements, or 0."""
    lanes = min(_MOST, 1 << max(_GROUP // largest, 1).bit_length() - 1)
    return lanes if _FEWEST <= lanes < hint(examples) else 0


def in_lanes(
    size: int, lanes: int, examples: Sequence[Argument], shared: Sequence[Argument], ys: Sequence[Tensor]
) -> list[Tensor]:
    """Return `ys` for all examples, from a loop whose steps are independent, and take `lanes` examples each.

    Those lie along the last axis, so that each number of an example is a whole vector. The last example is
    repeated to fill its group.
    """
    parts, given = LoopParts(groups := -(-size // lanes), captured=list(shared), parallel=True), {}
    for outer, inner in examples:
        group, *element, lane = axes_of(shape := (groups, *inner.shape, lanes))
        example = indices.minimum(offset_along([group, lane]), indices.number(size - 1))
        grouped = gather(outer, View(shape, example * inner.size + offset_along(element)))
        parts.scanned.append(Argument(grouped, stand_in(Spec(shape[1:], inner.dtype))))
        given[inner] = Value(parts.scanned[-1].inner, True)
    batch = Batch(lanes, given | {x.inner: Value(x.inner, False) for x in shared}, last=True)
    parts.stacked = list(map(batch.spread, batch.values(ys)))
    found = []
    for y, stack in zip(ys, parts.build().stacked, strict=True):
        row, *element = axes_of(shape := (size, *y.shape))
        place = (along(row) // lanes * y.size + offset_along(element)) * lanes + along(row) % lanes
        found.append(gather(stack, View(shape, place)))
    return found
