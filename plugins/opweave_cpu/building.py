"""The CPU's way from an optimised program to a tape, with every pass in order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opweave.backend import (
    DOT,
    MODES,
    Changes,
    Constant,
    Context,
    Device,
    Invariance,
    Program,
    Rewriter,
    ScalarFunctions,
    Tensor,
    aligned_empty,
    pipeline,
)
from opweave_cpu.passes.contractions import arrange_contraction, packed_axes
from opweave_cpu.passes.scatters import arrange_scatter
from opweave_cpu.runtime.arena import TapeArena
from opweave_cpu.runtime.linking import Linked
from opweave_cpu.runtime.poison import POISON, PoisonedTape
from opweave_cpu.runtime.tape import Tape
from opweave_cpu.schedule.invariant import split_off
from opweave_cpu.schedule.jobs import Job, jobs_for
from opweave_cpu.schedule.phases import Schedule, schedule
from opweave_cpu.schedule.placement import too_large


class Cpu(Device):
    name = "cpu"

    def can_run(self, node: Tensor) -> bool:
        return node.op.kind == "host" or super().can_run(node)

    def build(self, program: Program, context: Context) -> Tape:
        fuse, functions = context.fuse, context.functions
        # With neither feeds nor updates, a function is as a rule called once, and caching would gain nothing.
        invariance = Invariance(program, caching=fuse and bool(program.inputs or program.updates))

        program = pipeline.after("arrange for the CPU", _arranged(program, invariance, fuse))
        block = pipeline.lower(program, fuse=fuse, fixed_axes=packed_axes)
        jobs = [job for item in block.items for job in jobs_for(item, functions)]
        pipeline.after("split reductions", block.with_items([job.item for job in jobs]))

        constant, jobs = split_off(jobs, invariance, Changes.NEVER)
        _fold_constants(constant, functions)
        cached, jobs = split_off(jobs, invariance, Changes.WITH_VARIABLES)
        phases = pipeline.after("schedule", Schedule(schedule(cached), schedule(jobs, chain=fuse)))

        if "arena" not in context.state:
            context.state["arena"] = TapeArena()
        feeds, results = (
            [tensor.spec for tensor in tensors] for tensors in (program.inputs, program.outputs)
        )
        linked = pipeline.after("link", Linked(phases, feeds, results, context.state["arena"], functions))
        return PoisonedTape(linked) if MODES.poison else Tape(linked)


def _arranged(program: Program, invariance: Invariance, fuse: bool) -> Program:
    def rule(node: Tensor) -> Tensor | None:
        return arrange_contraction(node, invariance, fuse=fuse) if node.op is DOT else arrange_scatter(node)

    return Rewriter(rule).program(program)


def _fold_constants(jobs: Sequence[Job], functions: ScalarFunctions) -> None:
    """Run these jobs now, once. What they write is constant from then on."""
    buffers = {buffer for job in jobs for buffer in job.written}
    try:
        for buffer in buffers:
            buffer.role = Constant(aligned_empty((buffer.size,), buffer.dtype))
            if MODES.poison:
                buffer.role.array.view(np.uint8)[:] = POISON
    except (MemoryError, ValueError):
        raise too_large(sum(buffer.nbytes for buffer in buffers), buffers) from None
    if jobs:
        Tape(Linked(Schedule((), schedule(jobs, chain=False)), (), (), TapeArena(), functions)).run(())
