"""The kernel that calls a general op's own kernel from the tape."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.backend import (
    Array,
    Axis,
    Bound,
    KernelError,
    OpCall,
    Raised,
    is_dynamic,
    is_float,
    is_half,
    regroup,
)
from opweave_cpu.codegen import numbers
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Value

_INT64 = np.dtype(np.int64)


def cpu_kernel(call: OpCall) -> Any:
    op = call.op
    if "cpu" not in op.kernels:
        raise KernelError(
            f"{op.name} has no CPU kernel: declare one with @{op.name}.cpu, at {call.node.info.source}"
        )
    return op.kernels["cpu"]


def takes_part(call: OpCall) -> bool:
    return "part" in inspect.signature(cpu_kernel(call)).parameters


def write_call(code: KernelCode, call: OpCall, split: Axis | None, places: Sequence[Value] = ()) -> None:
    """`places` says where the call's buffers lie, if they are not the tape's."""
    op, kernel = call.op, cpu_kernel(call)
    buffers = (*call.inputs, *call.outputs)
    if halves := [buffer.dtype for buffer in buffers if is_half(buffer.dtype)]:
        raise KernelError(f"{op.name}: Numba has no {halves[0]} on the CPU; cast the inputs to float32")
    tensors = {*call.inputs[: len(call.node.inputs)], *call.outputs[: len(call.node.specs or (call.node,))]}
    dtypes = [op.kernel_dtype(b.dtype) if b in tensors else b.dtype for b in buffers]
    real = next(filter(is_float, dtypes), np.dtype(np.float64))
    size = code.integer if places else code.parameter
    # For each of the kernel's parameters: its type, and the values that stand for it.
    arrays = [
        (Array(dtype, len(shape), i >= len(call.inputs)), [place, *map(size, shape)])
        for i, (place, dtype, shape) in enumerate(
            zip(places or map(code.address, buffers), dtypes, call.shapes, strict=True)
        )
    ]
    inputs, attrs = regroup(arrays[: len(call.node.inputs)], call.node.attrs)
    arguments = [_joined(x) if isinstance(x, list) else x or (Bound(None), []) for x in inputs]
    arguments += arrays[len(call.node.inputs) :]
    names = list(inspect.signature(kernel).parameters)[len(arguments) :]
    if unknown := [name for name in names if name not in attrs and name != "part"]:
        raise KernelError(
            f"{op.name}: the kernel takes {unknown[0]!r}, which is no input, output, scratch or attribute"
        )

    def run(part: Value, count: Value) -> None:
        rest = [
            ((_INT64, _INT64), [part, count]) if name == "part" else _attribute(code, attrs[name], real)
            for name in names
        ]
        signature, values = _joined(arguments + rest)
        function = code.functions.get(op.name, kernel, real, signature)
        code.libraries[function.source] = None
        raised = code.stack("i64")
        code.call("void", function.name, *values, raised)
        with code.when(code.word(raised, 0).differs(0), rare=True):
            code.report(Raised(op.name, call.node.info.source), code.word(raised, 0))

    if split is None:
        run(code.integer(0), code.integer(1))
    else:
        count = code.parameter(split.extent)
        with code.loop(*code.stretch(split.extent)) as part:
            run(part, count)


def _joined(arguments: list[Any]) -> tuple[tuple[Any, ...], list[Value]]:
    return tuple(type for type, _ in arguments), [value for _, values in arguments for value in values]


def _attribute(code: KernelCode, value: Any, real: np.dtype) -> tuple[Any, list[Value]]:
    """Numbers and tuples of them are passed at run time; anything else is compiled in."""
    if isinstance(value, tuple) and value and all(isinstance(item, int | float) for item in value):
        return _joined([_attribute(code, item, real) for item in value])
    if not isinstance(value, int | float):
        return Bound(value), []
    if is_dynamic(value) and isinstance(value, int):
        return _INT64, [code.parameter(value)]
    dtype = real if isinstance(value, float) else np.dtype(bool) if isinstance(value, bool) else _INT64
    return dtype, [
        part.lane(0) for part in numbers.parameter(code, np.array(value, dtype).tobytes(), dtype).parts
    ]
