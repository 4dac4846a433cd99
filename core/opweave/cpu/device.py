"""The CPU's way from a rewritten program to a tape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.compiler.fuse import fused
from opweave.compiler.lower import Lowering
from opweave.compiler.program import Program
from opweave.compiler.rebuild import Rebuilder
from opweave.cpu.jobs import Job, jobs_for
from opweave.cpu.linking import Linked
from opweave.cpu.operands import arrange
from opweave.cpu.placement import Arena, too_large
from opweave.cpu.poison import POISON, PoisonedTape
from opweave.cpu.signatures import Functions
from opweave.cpu.steady import Resting, on_constants, on_resting_variables
from opweave.cpu.sweeps import schedule
from opweave.cpu.tape import NativeTape
from opweave.graph.arrays import aligned_empty
from opweave.modes import MODES


def build(program: Program, shared: dict[str, Any], *, fuse: bool = True) -> NativeTape:
    """`shared` is the device's own to keep things in that all plans of one function use."""
    updated = {variable for variable, _ in program.updates}
    # With neither feeds nor updates, a function is as a rule called once.
    keeps = fuse and bool(program.inputs or updated)
    program = Rebuilder(functools.partial(arrange, Resting(updated) if keeps else None)).program(program)
    functions = shared.setdefault("functions", Functions())
    work = fused(Lowering(program, fuse=fuse).work(), join=fuse)
    once, jobs = on_constants([job for item in work for job in jobs_for(item, functions)])
    _fold(once, functions)
    kept, jobs = on_resting_variables(jobs, updated) if keeps else ([], jobs)
    feeds, results = ([tensor.spec for tensor in tensors] for tensors in (program.inputs, program.outputs))
    arena = shared.setdefault("arena", Arena())
    linked = Linked(schedule(kept), schedule(jobs, chain=fuse), feeds, results, arena, functions)
    return PoisonedTape(linked) if MODES.poison else NativeTape(linked)


def _fold(jobs: Sequence[Job], functions: Functions) -> None:
    """Run these now, once. What they write is constant from then on."""
    buffers = {buffer for job in jobs for buffer in job.written}
    try:
        for buffer in buffers:
            buffer.role, buffer.owner = "constant", aligned_empty((buffer.size,), buffer.dtype)
            if MODES.poison:
                buffer.owner.view(np.uint8)[:] = POISON
    except (MemoryError, ValueError):
        raise too_large(sum(buffer.nbytes for buffer in buffers), buffers) from None
    if jobs:
        NativeTape(Linked((), schedule(jobs, chain=False), (), (), Arena(), functions)).run(())
