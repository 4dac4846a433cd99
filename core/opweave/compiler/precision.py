"""`precision="bfloat16"`: contractions of float32 round their operands, and still add in float32.

    dot(a, b)  ->  dot(float32(bfloat16(a)), float32(bfloat16(b)))

Any device computes that as it stands. One that can read 16 bits finds them with `as_half`.
"""

from __future__ import annotations

from opweave.compiler.rewriter import Rewriter
from opweave.dtypes import BFLOAT16, FLOAT32, is_half
from opweave.graph.dynamic import hint
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import DOT, GATHER
from opweave.ir.program import Program
from opweave.registry import core_ops


def checked_precision(precision: str | None) -> str | None:
    if precision not in (None, "bfloat16"):
        raise ValueError(f'precision must be None or "bfloat16", not {precision!r}')
    return precision


def round_operands(program: Program) -> Program:
    def rule(node: Tensor) -> Tensor | None:
        if node.op is not DOT or node.dtype != FLOAT32 or all(map(_is_rounded, node.inputs)):
            return None
        return DOT.apply(tuple(x if _is_rounded(x) else _rounded(x) for x in node.inputs), node.attrs)

    return Rewriter(rule).program(program) if DOT.kind in program.kinds else program


def as_half(x: Tensor) -> Tensor | None:
    """Return a tensor of 16-bit floats with the values of `x`, if `x` was only widened from one and moved."""
    views = []
    while _only_moves(x):
        views.append(x)
        x = x.inputs[0]
    if x.op.kind != "elementwise" or not is_half(x.inputs[0].dtype) or not _is_cast_to_float32(x):
        return None
    x = x.inputs[0]
    for view in reversed(views):
        x = GATHER.apply((x, *view.inputs[1:]), view.attrs)
    return x


def _is_cast_to_float32(x: Tensor) -> bool:
    return x.op is core_ops.astype(x.inputs[0], FLOAT32).op and x.dtype == FLOAT32


def _only_moves(x: Tensor) -> bool:
    return x.op is GATHER and x.attrs["fill"] == 0


def _is_rounded(x: Tensor) -> bool:
    return (half := as_half(x)) is not None and half.dtype == BFLOAT16


def _rounded(x: Tensor) -> Tensor:
    """An image is rounded before it is padded, so that all its readers share the work."""
    pads = _only_moves(x) and hint(x.inputs[0].size) <= hint(x.size)
    rounded = as_tensor(as_tensor(x.inputs[0] if pads else x, BFLOAT16), FLOAT32)
    return GATHER.apply((rounded, *x.inputs[1:]), x.attrs) if pads else rounded
