"""The CPU's way from a rewritten program to a tape."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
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
from opweave.cpu.signatures import Functions
from opweave.cpu.steady import Resting, on_constants, on_resting_variables
from opweave.cpu.sweeps import Phases, schedule, schedule_effects_last
from opweave.cpu.tape import NativeTape
from opweave.cpu.winograd import fewer_multiplications, has_shortcut
from opweave.errors import NotFiniteError
from opweave.execution.timings import Sample
from opweave.graph.arrays import aligned_empty
from opweave.graph.tensor import walk
from opweave.kinds.primitives import FINITE


def build(program: Program, shared: dict[str, Any], *, fuse: bool = True) -> NativeTape | _Hopeful:
    """`shared` is the device's own to keep things in that all plans of one function use."""
    if fuse and any(map(has_shortcut, walk(program.roots))):
        with contextlib.suppress(NotFiniteError, _TooLateError):  # the first among the constants
            quick = _tape(Rebuilder(fewer_multiplications).program(program), shared, fuse, hopeful=True)
            return _Hopeful(quick, lambda: _tape(program, shared, fuse))
    return _tape(program, shared, fuse)


class _TooLateError(Exception):
    """A step could find that a shortcut has failed only after something that must not happen twice."""


class _Hopeful:
    """A tape with shortcuts that hold for finite values, and a plain one for the steps that have others."""

    def __init__(self, quick: NativeTape, plain: Callable[[], NativeTape]) -> None:
        self._quick, self._plain = quick, functools.cache(plain)
        self.kernels, self.arena_bytes = quick.kernels, quick.arena_bytes

    def run(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        with contextlib.suppress(NotFiniteError):
            return self._quick.run(feeds)
        return self._plain().run(feeds)

    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[tuple[np.ndarray, ...] | None, Sample]:
        with contextlib.suppress(NotFiniteError):
            return self._quick.run_timed(feeds)
        return self._plain().run(feeds), Sample(np.zeros((1, len(self.kernels))), np.zeros(len(self.kernels)))


def _tape(program: Program, shared: dict[str, Any], fuse: bool, *, hopeful: bool = False) -> NativeTape:
    updated = {variable for variable, _ in program.updates}
    # With neither feeds nor updates, a function is as a rule called once.
    keeps = fuse and bool(program.inputs or updated)
    program = Rebuilder(functools.partial(arrange, Resting(updated) if keeps else None)).program(program)
    functions = Functions()
    work = fused(Lowering(program, fuse=fuse).work(), join=fuse)
    once, jobs = on_constants([job for item in work for job in jobs_for(item, functions)])
    _fold(once, functions)
    kept, jobs = on_resting_variables(jobs, updated) if keeps else ([], jobs)
    feeds, results = ([tensor.spec for tensor in tensors] for tensors in (program.inputs, program.outputs))
    risky = hopeful and any(job.has_effect for job in jobs)
    phases = _checked_before_effects(jobs) if risky else schedule(jobs, chain=fuse)
    arena = shared.setdefault("arena", Arena())
    return NativeTape(Linked(schedule(kept), phases, feeds, results, arena, functions))


def _checked_before_effects(jobs: Sequence[Job]) -> Phases:
    phases = schedule_effects_last(jobs)
    first = next(n for n, phase in enumerate(phases) if any(j.has_effect for s in phase for j in s.jobs))
    rest = (job for phase in phases[first:] for sweep in phase for job in sweep.jobs)
    if any(tensor.op is FINITE for job in rest for tensor in job.item.tensors):
        raise _TooLateError
    return phases


def _fold(jobs: Sequence[Job], functions: Functions) -> None:
    """Run these now, once. What they write is constant from then on."""
    buffers = {buffer for job in jobs for buffer in job.written}
    try:
        for buffer in buffers:
            buffer.role, buffer.owner = "constant", aligned_empty((buffer.size,), buffer.dtype)
    except (MemoryError, ValueError):
        raise too_large(sum(buffer.nbytes for buffer in buffers), buffers) from None
    if jobs:
        NativeTape(Linked((), schedule(jobs, chain=False), (), (), Arena(), functions)).run(())
