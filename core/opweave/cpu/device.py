"""The CPU's way from a rewritten program to a tape."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave.compiler.fuse import fused
from opweave.compiler.lower import Lowering
from opweave.compiler.nest import Buffer, Call
from opweave.compiler.program import Program
from opweave.compiler.rebuild import Rebuilder
from opweave.cpu.jobs import Job, jobs_for
from opweave.cpu.operands import arrange
from opweave.cpu.placement import Arena
from opweave.cpu.signatures import Functions
from opweave.cpu.sweeps import Sweep, is_host, schedule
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
    program = Rebuilder(arrange).program(program)
    functions = Functions()
    work = fused(Lowering(program, fuse=fuse).work(), join=fuse)
    jobs = _fold_constants([job for item in work for job in jobs_for(item, functions)], functions)
    feeds, results = ([tensor.spec for tensor in tensors] for tensors in (program.inputs, program.outputs))
    phases = _effects_last(jobs) if hopeful and any(map(_has_effect, jobs)) else schedule(jobs, chain=fuse)
    return NativeTape(phases, feeds, results, shared.setdefault("arena", Arena()), functions)


def _effects_last(jobs: list[Job]) -> list[list[Sweep]]:
    """Phases in which every shortcut has been checked before the first effect."""
    early: list[Job] = []
    late: list[Job] = []
    written: set[Buffer] = set()
    touched: set[Buffer] = set()
    for job in jobs:
        accesses = job.item.accesses
        waits = _has_effect(job) or any(a.buffer in (touched if a.writes else written) for a in accesses)
        (late if waits else early).append(job)
        if waits:
            touched.update(access.buffer for access in accesses)
            written.update(access.buffer for access in accesses if access.writes)
    phases = schedule(early + late, after_all=_has_effect)
    first = next(n for n, phase in enumerate(phases) if any(_has_effect(j) for s in phase for j in s.jobs))
    rest = (job for phase in phases[first:] for sweep in phase for job in sweep.jobs)
    if any(tensor.op is FINITE for job in rest for tensor in job.item.tensors):
        raise _TooLateError
    return phases


def _has_effect(job: Job) -> bool:
    """A host op counts: nothing is known of what it does."""
    return is_host(job) or (isinstance(job.item, Call) and job.item.node.op.effectful)


def _fold_constants(jobs: list[Job], functions: Functions) -> list[Job]:
    """Run now, once, the jobs that read only constants. Gives the others."""
    writes: dict[Buffer, int] = {}
    for access in (access for job in jobs for access in job.item.accesses if access.writes):
        writes[access.buffer] = writes.get(access.buffer, 0) + 1
    once, others = [], []
    for job in jobs:
        written = [access.buffer for access in job.item.accesses if access.writes]
        constant = all(access.writes or access.buffer.role == "constant" for access in job.item.accesses)
        if (
            constant
            and not _has_effect(job)
            and all(buffer.role == "work" and writes[buffer] == 1 for buffer in written)
        ):
            for buffer in written:
                buffer.role, buffer.owner = "constant", aligned_empty((buffer.size,), buffer.dtype)
            once.append(job)
        else:
            others.append(job)
    if once:
        NativeTape(schedule(once, chain=False), (), (), Arena(), functions).run(())
    return others
