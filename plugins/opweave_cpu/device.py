"""The CPU's way from a rewritten program to a tape."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.backend import fused
from opweave.backend import Lowering
from opweave.backend import Program
from opweave.backend import Rebuilder
from opweave_cpu.schedule.jobs import Job, jobs_for
from opweave_cpu.runtime.linking import Linked
from opweave_cpu.passes.contractions import arrange
from opweave_cpu.schedule.placement import Arena, too_large
from opweave_cpu.runtime.poison import POISON, PoisonedTape
from opweave.backend import Functions
from opweave_cpu.schedule.invariant import Resting, on_constants, on_resting_variables
from opweave_cpu.schedule.sweeps import schedule
from opweave_cpu.runtime.tape import NativeTape
from opweave.backend import aligned_empty
from opweave.backend import MODES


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
