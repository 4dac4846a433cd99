"""Orders jobs into phases, and chains those that work row by row into sweeps.

The sweeps of one phase do not depend on each other, and no thread waits for another until the phase ends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opweave.backend import Buffer, Current, Input, Nest, OpCall, describe, stretches, threshold
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.schedule.sweeps import Cut, Sweep

_MANY = threshold(16, small=2)  # writers of one buffer, beyond which not each is compared with each reader
_LITTLE = threshold(64, small=4)  # times less work than all jobs have
Phases = Sequence[Sequence[Sweep]]


class Schedule(NamedTuple):
    cached: Phases  # they run only when a variable that they read has changed
    phases: Phases

    def __str__(self) -> str:
        lines = []
        for number, phase in enumerate([*self.cached, *self.phases]):
            lines.append(f"phase {number}{' (cached)' * (number < len(self.cached))}")
            lines += [f"  sweep of {s.cut.rows} rows: {' | '.join(map(_label, s.jobs))}" for s in phase]
        return "\n".join(lines)


def _label(job: Job) -> str:
    return describe([job.item], "cpu").label


def schedule(jobs: Sequence[Job], *, chain: bool = True) -> Phases:
    """Put each job in the earliest phase that it can. Those that change a variable in place come last."""
    runs = stretches(jobs, lambda job: job.item.overwrites)
    phases = [part for run in runs for phase in _phases(run, chain) for part in _with_regions_apart(phase)]
    return [*phases, *([Sweep.of(job)] for job in jobs if job.commits)]


def _with_regions_apart(phase: Sequence[Sweep]) -> Phases:
    """A loop that shares its steps' work among the threads needs them all."""
    alone = [sweep for sweep in phase if sweep.jobs[0].region and sweep.jobs[0].alone]
    return list(
        filter(None, [[sweep for sweep in phase if sweep not in alone], *([sweep] for sweep in alone)])
    )


def _phases(jobs: Sequence[Job], chain: bool) -> Phases:
    scheduler = _Scheduler(jobs)
    movers = scheduler.attach_preparations() if chain else set()
    for job in jobs:
        if not job.commits and job not in movers:
            scheduler.place(job, chain=chain)
    return scheduler.phases()


class _Dependency(NamedTuple):
    writer: Job
    user: Job
    buffer: Buffer

    @property
    def row_by_row(self) -> bool:
        return self.writer.aligned[self.buffer] and self.user.aligned[self.buffer]


class _Scheduler:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._order = {job: position for position, job in enumerate(jobs)}
        self._sweeps = {job: Sweep.of(job) for job in jobs if not job.commits}
        self._writers: dict[Buffer, list[Job]] = defaultdict(list)
        self._readers: dict[Buffer, set[Job]] = defaultdict(set)
        self._last_effect = 0  # its phase
        self._cycles = sum(job.cycles for job in jobs)
        for job in jobs:
            for access in job.item.accesses:
                if not access.writes:
                    self._readers[access.buffer].add(job)
                elif job not in self._writers[access.buffer][-1:]:
                    self._writers[access.buffer].append(job)

    def phases(self) -> Phases:
        phases: dict[int, list[Sweep]] = defaultdict(list)
        for sweep in dict.fromkeys(self._sweeps.values()):
            sweep.jobs.sort(key=self._order.__getitem__)
            phases[sweep.phase].append(sweep)
        return [phases[number] for number in sorted(phases)]

    def place(self, job: Job, *, chain: bool) -> None:
        """Give the job's sweep a phase: that of the last sweeps it needs if it can join them, or the next."""
        sweep = self._sweeps[job]
        needs = self._dependencies(sweep)
        top = max((self._sweeps[need.writer].phase for need in needs), default=-1)
        # Phase 0 is for work on weights alone, so that it does not hold up the sweeps that need it.
        fed = any(isinstance(buffer.role, Input) for member in sweep.jobs for buffer in member.buffers)
        fed = fed and not self._is_a_preliminary(sweep)
        sweep.phase = max(top + 1, int(fed))
        if isinstance(job.item, OpCall) and job.item.op.effectful:
            sweep.phase = self._last_effect = max(sweep.phase, self._last_effect + 1)
        elif chain and top >= int(fed):
            self._follow(sweep, [need for need in needs if self._sweeps[need.writer].phase == top], top)
        for buffer in {need.buffer for need in needs if job in self._readers[need.buffer]}:
            self._thin_out_writers(buffer)

    def _is_a_preliminary(self, sweep: Sweep) -> bool:
        """Say whether a sweep does little, and others need all of it at once, as with fed weights."""
        if sweep.cut.cycles * _LITTLE > self._cycles:
            return False
        uses = [(b, user) for job in sweep.jobs for b in job.written for user in self._readers[b]]
        return not any(user.aligned[buffer] for buffer, user in uses)

    def _dependencies(self, sweep: Sweep) -> list[_Dependency]:
        return [
            _Dependency(writer, member, buffer)
            for member in sweep.jobs
            for buffer in member.buffers
            if not member.writes_a_piece or member in self._readers[buffer]  # pieces come in any order
            for writer in self._writers[buffer]
            if self._order[writer] < self._order[member] and self._sweeps.get(writer, sweep) is not sweep
        ]

    def _follow(self, sweep: Sweep, needs: Sequence[_Dependency], phase: int) -> None:
        """Join the sweeps that these dependencies lie in, if all go row by row and one cut suits them."""
        if not all(need.row_by_row for need in needs):
            return
        others = list(dict.fromkeys(self._sweeps[need.writer] for need in needs))
        cut: Cut | None = sweep.cut
        for other in others:
            cut = cut and cut.joined(other.cut)
        if cut:
            self._merge([*others, sweep], cut, phase)

    def _thin_out_writers(self, buffer: Buffer) -> None:
        """Of a finished buffer's many writers, keep as few as hold its readers back just as long."""
        writers = self._writers[buffer]
        if len(writers) > _MANY and not isinstance(buffer.role, Current):
            top = max(self._sweeps[writer].phase for writer in writers)
            latest = [writer for writer in writers if self._sweeps[writer].phase == top]
            self._writers[buffer] = [writer for writer in latest if not writer.aligned[buffer]][:1] or latest

    def _merge(self, sweeps: Sequence[Sweep], cut: Cut, phase: int) -> None:
        largest = max(sweeps, key=lambda sweep: len(sweep.jobs))
        for sweep in sweeps:
            if sweep is not largest:
                largest.jobs += sweep.jobs
                self._sweeps.update(dict.fromkeys(sweep.jobs, largest))
        largest.cut, largest.phase = cut, phase

    def attach_preparations(self) -> set[Job]:
        """Move each job that only prepares a buffer into its user's sweep, however late that is."""
        moved = set()
        for user, preparation in [*self._fills_of_scatters(), *self._copies_of_operands()]:
            sweeps = [self._sweeps[user], self._sweeps[preparation]]
            if cut := sweeps[0].cut.joined(sweeps[1].cut):
                self._merge(sweeps, cut, 0)
                moved.add(preparation)
        return moved

    def _fills_of_scatters(self) -> Iterator[tuple[Job, Job]]:
        for buffer, writers in self._writers.items():
            if len(writers) > 1 and all(job in self._sweeps and job.aligned[buffer] for job in writers[:2]):
                fill, scatter = writers[:2]
                if isinstance(fill.item, Nest) and len(fill.item.accesses) == 1 and not fill.writes_a_piece:
                    yield scatter, fill

    def _copies_of_operands(self) -> Iterator[tuple[Job, Job]]:
        for job in self._sweeps:
            contraction = job.item.contraction if isinstance(job.item, Nest) else None
            for operand in (
                dict.fromkeys(access.buffer for access in contraction.accesses) if contraction else ()
            ):
                if self._readers[operand] == {job} and operand.temporary and job.aligned[operand]:
                    yield from (
                        (job, maker) for maker in self._writers[operand] if self._only_makes(maker, operand)
                    )

    def _only_makes(self, job: Job, buffer: Buffer) -> bool:
        copies = isinstance(job.item, Nest) and not job.item.reduction_axes
        whole = len(self._writers[buffer]) == 1 or job.writes_a_piece
        return copies and whole and job.written == {buffer} and job.aligned[buffer]
