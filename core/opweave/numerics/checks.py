"""Makes a program fail, before it changes anything, if a result or an update is not finite."""

from __future__ import annotations

from opweave.compiler.program import Program
from opweave.graph.place import At
from opweave.graph.tensor import Tensor
from opweave.kinds.primitives import FINITE, SCATTER


def with_checks(program: Program) -> Program:
    updates = tuple((variable, _checked_update(variable, new)) for variable, new in program.updates)
    return Program(program.inputs, tuple(map(_checked, program.outputs)), updates, program.effects)


def _checked(tensor: Tensor) -> Tensor:
    if tensor.dtype.kind not in "fc" or not tensor.size:
        return tensor
    with At(tensor.place):
        return FINITE.apply((tensor,), {})


def _checked_update(variable: Tensor, new: Tensor) -> Tensor:
    """Scatters into a variable's own value stay in place, so it is their values that are checked."""
    chain, base = [], new
    while base.op is SCATTER:
        chain.append(base)
        base = base.inputs[0]
    if base is not variable:
        return _checked(new)
    for scatter in reversed(chain):
        with At(scatter.place):
            base = SCATTER.apply((base, _checked(scatter.inputs[1]), *scatter.inputs[2:]), scatter.attrs)
    return base
