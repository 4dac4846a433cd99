"""Makes a scatter-add mean what it says: its base, plus an accurate sum of the values that meet in a place.

Devices add one value at a time. After this lowering they do so only into zeros, and in a wider float where
many values may meet.
"""

from __future__ import annotations

from opweave.compiler.rewriter import Rewriter
from opweave.dtypes import is_half, is_inexact, wider
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import Slots, is_sparse, most_meeting, summed
from opweave.ir.primitives import DOT, SCATTER, filled, onto, uniform_value
from opweave.ir.program import Program
from opweave.modes import threshold

# Values that may meet before they are added in a wider dtype. Two of 16 bits round only once.
_CHAIN, _HALF_CHAIN = threshold(256, small=8), 2


def sum_collisions_first(program: Program) -> Program:
    if SCATTER.kind not in program.kinds or not any(map(_may_lose_digits, program.order)):
        return program
    return Rewriter(_summed_first).program(program)


def _may_lose_digits(node: Tensor) -> bool:
    if node.op is not SCATTER or node.attrs["mode"] != "add" or not is_inexact(node.dtype):
        return False
    return _needs_wider(node) if uniform_value(node.inputs[0]) == 0 else most_meeting(node) > 1


def _needs_wider(node: Tensor) -> bool:
    most = _HALF_CHAIN if is_half(node.dtype) else _CHAIN
    return wider(node.dtype) is not None and most_meeting(node, few=most) > most


def _summed_first(node: Tensor) -> Tensor | None:
    if not _may_lose_digits(node):
        return None
    base, values, *_ = node.inputs
    onto_zeros = uniform_value(base) == 0
    if is_sparse([node]):
        # Read only by the scatter, a product is computed in the result's memory, as for a tied embedding.
        if onto_zeros or (base.op is DOT and not is_half(node.dtype)):
            return onto(base, summed([node]))
        slots = Slots.of([node])
        return slots.scattered(base, slots.replayed(slots.gathered(base), [node]), "set")
    dtype = wider(node.dtype) if _needs_wider(node) else node.dtype
    sums = onto(filled(node.shape, 0, dtype), node, as_tensor(values, dtype))
    return as_tensor(sums if onto_zeros else as_tensor(base, dtype) + sums, node.dtype)
