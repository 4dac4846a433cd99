"""What every device does with a contraction that is not worth tiles."""

from __future__ import annotations

from collections.abc import Sequence

from opweave.graph.dynamic import hint
from opweave.graph.indices import Axis, Index
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import gather, reshaped, view_over
from opweave.registry import core_ops


def as_sum(node: Tensor, parallel: Sequence[Axis], summed: Sequence[Axis]) -> Tensor:
    """Return a contraction in which a tile would reuse nothing as an elementwise product and a sum."""
    # A summed axis that leads in both operands stays in front, so that threads can share it.
    offsets = node.attrs["offsets"]
    front = [axis for axis in summed if leads(axis, *offsets)]
    order = [*front, *parallel, *(axis for axis in summed if axis not in front)]
    terms = core_ops.multiply(*map(gather, node.inputs, [view_over(order, offset) for offset in offsets]))
    total = as_tensor(core_ops.sum(terms, tuple(map(order.index, summed))), node.dtype) if summed else terms
    return reshaped(total, node.shape)


def leads(axis: Axis, *offsets: Index) -> bool:
    return all(
        offset.terms.get(axis) == max(offset.terms.values(), key=hint, default=0) for offset in offsets
    )
