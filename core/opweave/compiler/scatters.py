"""Makes a scatter-add mean what it says: its base, plus an accurate sum of the values that meet in a place.

Devices add one value at a time. After this lowering they do so only into zeros, and in a wider float where
many values may meet.
"""

from __future__ import annotations

from typing import NamedTuple

from opweave.compiler.program import Program
from opweave.compiler.rebuild import Rebuilder
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.collisions import Slots, is_sparse, most_meeting, summed
from opweave.kinds.primitives import SCATTER, filled, onto, uniform_value
from opweave.modes import threshold


class _Wider(NamedTuple):
    dtype: str
    most: int  # values that may meet before it is used


_CHAIN = threshold(256, small=8)
_WIDER = {
    "float16": _Wider("float32", 2),
    "float32": _Wider("float64", _CHAIN),
    "complex64": _Wider("complex128", _CHAIN),
}


def with_accurate_scatters(program: Program) -> Program:
    if not any(map(_may_lose_digits, walk(program.roots))):
        return program
    return Rebuilder(_summed_first).program(program)


def _may_lose_digits(node: Tensor) -> bool:
    if node.op is not SCATTER or node.attrs["mode"] != "add" or node.dtype.kind not in "fc":
        return False
    return _needs_wider(node) if uniform_value(node.inputs[0]) == 0 else most_meeting(node) > 1


def _needs_wider(node: Tensor) -> bool:
    wider = _WIDER.get(node.dtype.name)
    return wider is not None and most_meeting(node, few=wider.most) > wider.most


def _summed_first(node: Tensor) -> Tensor | None:
    if not _may_lose_digits(node):
        return None
    base, values, *_ = node.inputs
    onto_zeros = uniform_value(base) == 0
    if is_sparse([node]):
        if onto_zeros:
            return onto(base, summed([node]))
        slots = Slots.of([node])
        return slots.scattered(base, slots.replayed(slots.gathered(base), [node]), "set")
    dtype = _WIDER[node.dtype.name].dtype if _needs_wider(node) else node.dtype
    sums = onto(filled(node.shape, 0, dtype), node, as_tensor(values, dtype))
    return as_tensor(sums if onto_zeros else as_tensor(base, dtype) + sums, node.dtype)
