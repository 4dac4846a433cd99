"""Writes each job's kernel, once for all that differ only in their buffers, as in an unrolled loop."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from opweave.backend import (
    BadIndex,
    Buffer,
    Contract,
    Load,
    Nest,
    OpCall,
    Raised,
    ScalarFunctions,
    Step,
    Store,
    StorePartial,
    optimised,
)
from opweave_cpu.codegen.calls import write_call
from opweave_cpu.codegen.kernel import KernelCode, Location
from opweave_cpu.codegen.loops import write_loops
from opweave_cpu.codegen.tiles import write_tiles
from opweave_cpu.llvm import machine
from opweave_cpu.schedule.jobs import Job


class Written(NamedTuple):
    address: int
    arguments: list[Any]


class Writer:
    def __init__(self, functions: ScalarFunctions) -> None:
        self._functions = functions
        self._models: dict[Hashable, tuple[Written, dict[Buffer, int]]] = {}

    def write(self, job: Job, *, long: bool) -> Written:
        nest = job.item
        if isinstance(nest, OpCall) or _reads_indices(nest):
            return self._anew(job, long)
        starts: dict[Buffer, int] = {}  # where it first touches each buffer
        for access in nest.accesses:
            starts.setdefault(access.buffer, access.offset.constant)
        key = _form(nest, starts), job.split, job.layout, long
        if (found := self._models.get(key)) is None:
            found = self._models[key] = self._anew(job, long), starts
        model, old_starts = found
        moves = {
            old: (new, starts[new] - old_starts[old]) for old, new in zip(old_starts, starts, strict=True)
        }

        def moved(argument: Any) -> Any:
            if type(argument) is int:
                return argument
            if isinstance(argument, Location):
                buffer, shift = moves[argument.buffer]
                return Location(buffer, argument.element + shift)
            return (
                replace(argument, source=nest.source) if isinstance(argument, BadIndex | Raised) else argument
            )

        return Written(model.address, list(map(moved, model.arguments)))

    def _anew(self, job: Job, long: bool) -> Written:
        code = _code(job, self._functions, long)
        return Written(machine.address_of(code.sources()), code.kernel_arguments)


def _reads_indices(nest: Nest) -> bool:
    return any(call.kind == "read" for index in nest.indices for call in index.calls())


def _form(nest: Nest, starts: dict[Buffer, int]) -> Hashable:
    """Return all that shapes a nest's code. A buffer counts by size and dtype, an offset from the first."""
    names = {buffer: (number, buffer.size, buffer.dtype) for number, buffer in enumerate(starts)}

    def form(step: Step) -> Hashable:
        if not (accesses := step.accesses):
            return step
        places = [(names[a.buffer], a.offset - starts[a.buffer], a.guard) for a in accesses]
        match step:
            case Load():
                return Load, *places
            case Store():
                return Store, step.value, step.adds, *places
            case StorePartial():
                return StorePartial, step.state, step.combine, *places
            case Contract():
                return Contract, step.accumulator, step.tiling, *places
        return step

    return nest.axes, nest.reduction_axes, *map(form, nest.steps)


def _code(job: Job, functions: ScalarFunctions, long: bool) -> KernelCode:
    code = KernelCode(functions, long=long)
    if isinstance(job.item, OpCall) and job.region:
        job.region.write(code, job.item, job.split)
    elif isinstance(job.item, OpCall):
        write_call(code, job.item, job.split)
    elif job.layout is None:
        write_tiles(code, job.item, job.split)
    else:
        write_loops(code, job.item, job.layout, job.split)
    return code


def listings(job: Job, functions: ScalarFunctions) -> dict[str, str]:
    module = optimised(_code(job, functions, long=False).sources(), machine.ENTRY, machine.target_machine())
    return {"LLVM IR": str(module), "assembly": machine.target_machine().emit_assembly(module)}
