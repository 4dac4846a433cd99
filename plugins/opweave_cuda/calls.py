"""The kernel that calls a general op's own CUDA kernel."""

from __future__ import annotations

import inspect
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from opweave.backend import OpCall, is_float, regroup
from opweave_cuda.driver import Limits
from opweave_cuda.source import KernelSource


class Body(NamedTuple):
    """An author's kernel, with its literals typed as `dtype`."""

    op: str
    function: Any
    dtype: np.dtype


def write_call(source: KernelSource, call: OpCall, limits: Limits) -> tuple[Any, Any]:
    """Return the blocks and threads of its launch."""
    op = call.op
    kernel, buffers = op.kernels["cuda"], (*call.inputs, *call.outputs)
    real = next((b.dtype for b in buffers if is_float(b.dtype)), np.dtype(np.float64))
    arrays = [source.array(buffer, shape=shape) for buffer, shape in zip(buffers, call.shapes, strict=True)]
    inputs, attrs = regroup(arrays[: len(call.node.inputs)], call.node.attrs)
    args = [f"({''.join(f'{x}, ' for x in arg)})" if isinstance(arg, list) else str(arg) for arg in inputs]
    args += arrays[len(call.node.inputs) :]

    rule = op.launches["cuda"]
    wanted = call.outputs[0].size if rule is None else op.invoke(rule, call.node.inputs, call.node.attrs)
    if isinstance(wanted, tuple):
        (blocks, threads), total = wanted, "cuda.gridsize(1)"
    else:
        threads = max(1, min(operator.index(wanted), limits.threads))
        blocks, total = math.ceil(wanted / threads), str(operator.index(wanted))
    for name in list(inspect.signature(kernel).parameters)[len(args) :]:
        args.append(f"(cuda.grid(1), {total})" if name == "part" else source.named(_typed(attrs[name], real)))
    with source.block(None if isinstance(wanted, tuple) else f"if cuda.grid(1) < {total}"):
        source.line(f"{source.named(Body(op.name, kernel, real))}({', '.join(args)})")
    return blocks, threads


def _typed(value: Any, real: np.dtype) -> Any:
    if isinstance(value, tuple):
        return tuple(_typed(item, real) for item in value)
    return real.type(value) if isinstance(value, float) else value
