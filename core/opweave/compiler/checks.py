"""Makes a program fail, before it changes anything, if a result or an update is not finite."""

from __future__ import annotations

from collections.abc import Collection

from opweave.compiler.rewriter import Rewriter
from opweave.dtypes import is_inexact
from opweave.graph.indices import ALWAYS, axes_of, offset_along
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import Slots, never_meet
from opweave.ir.primitives import FINITE, SCATTER, View, gather, scatter_chain
from opweave.ir.program import Program


def check_finite(program: Program, unchecked: Collection[int] = ()) -> Program:
    """`unchecked` has the positions of outputs that may hold anything."""
    outputs = tuple(y if n in unchecked else _checked(y) for n, y in enumerate(program.outputs))
    updates = tuple((variable, _checked_update(variable, new)) for variable, new in program.updates)
    checked = Program(program.inputs, outputs, updates, program.effects)
    sparse = any(new.op is SCATTER for _, new in updates)  # its slots are built with ops that must expand
    return Rewriter(lambda _: None).program(checked) if sparse else checked


def _checked(tensor: Tensor) -> Tensor:
    if not is_inexact(tensor.dtype) or not tensor.size:
        return tensor
    with At(tensor.info):
        return FINITE.apply((tensor,), {})


def _checked_update(variable: Tensor, new: Tensor) -> Tensor:
    """Scatters into a variable's own value stay in place. The elements that they touch are worked out apart,
    checked, and then written."""
    base, chain = scatter_chain(new)
    if base is not variable or not is_inexact(new.dtype):
        return _checked(new)
    if not chain:
        return variable
    with At(new.info):
        if not never_meet(chain):
            slots = Slots.of(chain)
            return slots.scattered(variable, _checked(slots.replayed(slots.gathered(variable), chain)), "set")
        for link in chain:
            (_, values, *tables), view = link.inputs, link.attrs["view"]
            if view.guard != ALWAYS:
                values = gather(
                    values, View(view.shape, offset_along(axes_of(view.shape)), view.guard), tables
                )
            if link.attrs["mode"] == "add":
                values = gather(variable, view, tables) + values
            base = SCATTER.apply((base, _checked(values), *tables), {**link.attrs, "mode": "set"})
    return base
