"""A fused group as text for people, in the form that `nest` shows."""

from __future__ import annotations

import numpy as np

from opweave.ir.nests import Buffer, Call, Nest, Step
from opweave.graph.indices import ALWAYS


def listing(item: Nest | Call) -> str:
    names: dict[Buffer, str] = {}
    for access in item.accesses:
        names.setdefault(access.buffer, f"{access.buffer.role}{len(names)}")
    if isinstance(item, Call):
        inputs, outputs = (", ".join(names[b] for b in part) for part in (item.inputs, item.outputs))
        return f"{outputs} = {item.node.op.name}({inputs})"
    axes = " ".join(f"i{axis.number}<{axis.extent}" for axis in item.axes) or "none"
    folded = " ".join(f"i{axis.number}" for axis in item.axes if axis in item.folded)
    lines = [f"{number:2} {step.kind:8} {_text(step, names)}" for number, step in enumerate(item.steps)]
    return "\n".join([f"axes {axes}" + (f", folded {folded}" if folded else ""), *lines])


def _text(step: Step, names: dict[Buffer, str]) -> str:
    args = ", ".join(f"%{number}" for number in step.args)
    guard = f" if {step.indices[1]}" if step.kind in ("load", "store") and step.indices[1] != ALWAYS else ""
    match step.kind:
        case "constant":
            return str(np.frombuffer(step.detail, step.dtype)[0])
        case "load":
            return f"{names[step.detail]}[{step.indices[0]}]{guard}"
        case "store":
            sign = "+=" if step.detail[1] == "add" else "="
            return f"{names[step.detail[0]]}[{step.indices[0]}] {sign} {args}{guard}"
        case "dot":
            return " * ".join(f"{names[b]}[{i}]" for b, i in zip(step.detail, step.indices, strict=False))
        case "apply" | "fold":
            return f"{(step.detail if step.kind == 'apply' else step.detail.combine).op}({args})"
        case "cast":
            return f"{step.dtype}({args})"
    return " ".join([args, *map(str, step.indices)]).strip()
