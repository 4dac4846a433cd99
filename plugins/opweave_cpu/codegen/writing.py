"""Writes each job's kernel, once for all that differ only in their buffers, as in an unrolled loop."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from opweave.backend import Buffer, Call, Nest, Step, accesses_of
from opweave_cpu.llvm import machine
from opweave_cpu.codegen.calls import write_call
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.codegen.kernel import NOT_FINITE, Fault, KernelCode, Location
from opweave_cpu.codegen.loops import write_loops
from opweave.backend import Functions
from opweave_cpu.codegen.tiles import write_tiles


class Written(NamedTuple):
    address: int
    words: list[Any]


class Writer:
    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._models: dict[Hashable, tuple[Written, dict[Buffer, int]]] = {}

    def write(self, job: Job, *, long: bool) -> Written:
        nest = job.item
        if isinstance(nest, Call) or _reads_indices(nest):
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

        def moved(word: Any) -> Any:
            if isinstance(word, Location):
                buffer, shift = moves[word.buffer]
                return Location(buffer, word.element + shift)
            own = isinstance(word, Fault) and word is not NOT_FINITE
            return word._replace(source=nest.source) if own else word

        return Written(model.address, list(map(moved, model.words)))

    def _anew(self, job: Job, long: bool) -> Written:
        code = _code(job, self._functions, long)
        return Written(machine.address_of(code.sources()), code.words)


def _reads_indices(nest: Nest) -> bool:
    indices = (index for step in nest.steps for index in step.indices if not index.affine)
    return any(call.kind == "read" for index in indices for call in index.calls())


def _form(nest: Nest, starts: dict[Buffer, int]) -> Hashable:
    """All that shapes a nest's code: a buffer counts by its size and dtype, an offset from the first."""
    names = {buffer: (number, buffer.size, buffer.dtype) for number, buffer in enumerate(starts)}

    def form(step: Step) -> Hashable:
        places = [(names[a.buffer], a.offset - starts[a.buffer], a.guard) for a in accesses_of(step)]
        if not places:
            return step
        return step.kind, step.dtype, step.args, None if step.kind == "load" else step.detail[-1], *places

    return nest.axes, nest.folded, nest.backwards, *map(form, nest.steps)


def _code(job: Job, functions: Functions, long: bool) -> KernelCode:
    code = KernelCode(functions, long=long)
    if isinstance(job.item, Call):
        write_call(code, job.item, job.split)
    elif job.layout is None:
        write_tiles(code, job.item, job.split)
    else:
        write_loops(code, job.item, job.layout, job.split)
    return code


def listings(job: Job) -> dict[str, str]:
    module = machine.optimised(_code(job, Functions(), long=False).sources(), machine.ENTRY)
    return {"LLVM IR": str(module), "assembly": machine.target_machine().emit_assembly(module)}
