"""Orders jobs into phases, and chains those that work row by row into sweeps.

A sweep takes a few rows through all of its jobs before it starts on the next few. What passes between
its jobs stays in one core's cache, and no thread waits for another until the phase ends.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opweave.backend import Buffer, Call, Nest
from opweave_cpu.runtime.interrupts import LONGEST_PART
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.target import cache_bytes, machine_cpus, target
from opweave.backend import threshold

_PER_CALL = threshold(400, small=2)  # cycles of work that make one more call of a kernel negligible
_TASKS_PER_CPU = 4
_LONG_ROW = threshold(1024, small=64)  # bytes
_STREAMS = 8  # so many long rows at once the processor can still fetch ahead
_MOST_ADDED = 512  # one after another, before accuracy suffers
_MANY = threshold(16, small=2)  # writers of one buffer, beyond which not each is compared with each reader


class Cut(NamedTuple):
    """How a set of jobs can be divided."""

    rows: int
    most_parts: int
    tasks: int
    cycles: float
    nbytes: int

    @staticmethod
    def of(job: Job) -> Cut:
        streamed = sum(buffer.nbytes for buffer, aligned in job.aligned.items() if aligned)
        return Cut(job.units, min(job.units, job.most_parts), job.tasks, job.cycles, streamed // 2)

    @property
    def least_parts(self) -> int:
        """What joining other jobs must not take away: a part for each CPU, and rows that fit the cache."""
        threads = machine_cpus() if self.cycles >= target().threaded else 1
        return min(self.most_parts, max(threads, self.nbytes // (2 * cache_bytes())))

    def joined(self, other: Cut) -> Cut | None:
        rows, tasks = math.gcd(self.rows, other.rows), max(self.tasks, other.tasks)
        most = min(rows, self.most_parts, other.most_parts)
        if (
            most < max(self.least_parts, other.least_parts, 2)
            or rows < tasks
            or {self.tasks, other.tasks} - {0, tasks}
        ):
            return None
        return Cut(rows, most, tasks, self.cycles + other.cycles, self.nbytes + other.nbytes)


@dataclass(eq=False)
class Sweep:
    jobs: list[Job]
    cut: Cut
    phase: int = 0

    def tasks(self, threaded: bool) -> list[tuple[int, int, int]]:
        """For each task: its first row, the row after its last, and the rows of one part."""
        cut, cpus = self.cut, machine_cpus()
        worthwhile = max(1, int(cut.cycles / (_PER_CALL * len(self.jobs))))
        count = (
            min(
                cut.most_parts,
                worthwhile,
                _TASKS_PER_CPU * cpus,
                max(cpus, int(cut.cycles / target().threaded)),
            )
            if threaded
            else 1
        )
        count = cut.tasks or (count if count < cpus else count - count % cpus)
        # A part should touch no more than half of a core's cache.
        wanted = math.ceil(max(2 * cut.nbytes / cache_bytes(), cut.cycles / LONGEST_PART))
        if cut.tasks and all(job.layout for job in self.jobs) and 2 * cut.nbytes >= _LONG_ROW * cut.rows:
            # A fold walks down the columns of a part, and adds each part's result to its task's.
            wanted = max(wanted, min(cut.rows // _STREAMS, _MOST_ADDED * count))
        parts = max(count, min(cut.most_parts, worthwhile, wanted))
        # Boundaries on round numbers keep vectors and tiles whole.
        grain = next(
            g for g in (64, 16, 4, 2, 1) if cut.rows % (g * count) == 0 or cut.rows >= 8 * g * count or g == 1
        )
        edges = [cut.rows * task // count // grain * grain for task in range(count)] + [cut.rows]
        step = math.ceil(max(b - a for a, b in itertools.pairwise(edges)) / (parts // count))
        grain = next(g for g in (64, 16, 4, 2, 1) if step >= 2 * g or step % g == 0)
        return [(low, high, math.ceil(step / grain) * grain) for low, high in itertools.pairwise(edges)]


Phases = Sequence[Sequence[Sweep]]


def schedule(jobs: Sequence[Job], *, chain: bool = True) -> Phases:
    """Phases of sweeps that do not depend on each other. Each job runs as early as it can."""
    order = {job: position for position, job in enumerate(jobs)}
    writers: dict[Buffer, list[Job]] = defaultdict(list)
    readers: dict[Buffer, set[Job]] = defaultdict(set)
    for job in jobs:
        for access in job.item.accesses:
            if not access.writes:
                readers[access.buffer].add(job)
            elif job not in writers[access.buffer][-1:]:
                writers[access.buffer].append(job)
    commits = [job for job in jobs if job.commits]
    home = {job: Sweep([job], Cut.of(job)) for job in jobs if not job.commits}
    followers = _preparations(home, writers, readers) if chain else set()
    effects = 0
    for job in [job for job in home if job not in followers]:
        sweep = home[job]
        links = [
            (writer, member, buffer)
            for member in sweep.jobs
            for buffer in member.aligned
            for writer in _awaited(member, buffer, writers, readers)
            if order[writer] < order[member] and writer in home and home[writer] is not sweep
        ]
        # Phase 0 is for work on variables alone, so that it does not hold up the sweeps that need it.
        fed = any(buffer.role == "input" for member in sweep.jobs for buffer in member.aligned)
        top = max((home[writer].phase for writer, _, _ in links), default=-1)
        latest = [(writer, member, buffer) for writer, member, buffer in links if home[writer].phase == top]
        others = list(dict.fromkeys(home[writer] for writer, _, _ in latest))
        follows = chain and others and top >= fed and all(w.aligned[b] and m.aligned[b] for w, m, b in latest)
        cut = sweep.cut if follows else None
        for other in others:
            cut = cut and cut.joined(other.cut)
        sweep.phase = max(top + 1, fed)
        if isinstance(job.item, Call) and job.item.node.op.effectful:
            sweep.phase = effects = max(sweep.phase, effects + 1)
        elif cut:
            _merge([*others, sweep], cut, top, home)
        for buffer in {
            buffer
            for _, _, buffer in links
            if job in readers[buffer] and buffer.role != "variable" and len(writers[buffer]) > _MANY
        }:
            writers[buffer] = _deciding(writers[buffer], buffer, home)
    phases: dict[int, list[Sweep]] = defaultdict(list)
    for sweep in dict.fromkeys(home.values()):
        sweep.jobs.sort(key=order.__getitem__)
        phases[sweep.phase].append(sweep)
    return [phases[number] for number in sorted(phases)] + [[Sweep([job], Cut.of(job))] for job in commits]


def _awaited(
    job: Job, buffer: Buffer, writers: dict[Buffer, list[Job]], readers: dict[Buffer, set[Job]]
) -> list[Job]:
    """The jobs that write `buffer`, unless `job` only writes a piece of it too."""
    return (
        []
        if isinstance(job.item, Nest) and job.item.piece and job not in readers[buffer]
        else writers[buffer]
    )


def _deciding(writers: list[Job], buffer: Buffer, home: dict[Job, Sweep]) -> list[Job]:
    """Of a finished buffer's many writers, as few as hold its readers back just as long."""
    top = max(home[writer].phase for writer in writers)
    latest = [writer for writer in writers if home[writer].phase == top]
    return [writer for writer in latest if not writer.aligned[buffer]][:1] or latest


def _merge(sweeps: Sequence[Sweep], cut: Cut, phase: int, home: dict[Job, Sweep]) -> None:
    largest = max(sweeps, key=lambda sweep: len(sweep.jobs))
    for sweep in sweeps:
        if sweep is not largest:
            largest.jobs += sweep.jobs
            home.update(dict.fromkeys(sweep.jobs, largest))
    largest.cut, largest.phase = cut, phase


def _preparations(
    home: dict[Job, Sweep], writers: dict[Buffer, list[Job]], readers: dict[Buffer, set[Job]]
) -> set[Job]:
    """Put jobs that only prepare a product's operand or a scatter's zeros into its sweep, however late."""
    moved = set()
    for buffer, (fill, *others) in [(buffer, found) for buffer, found in writers.items() if found]:
        if (
            others
            and fill in home
            and others[0] in home
            and len(fill.item.accesses) == 1
            and fill.aligned[buffer]
        ):
            cut = home[others[0]].cut.joined(home[fill].cut)
            if cut and others[0].aligned[buffer] and isinstance(fill.item, Nest) and not fill.item.piece:
                _merge([home[others[0]], home[fill]], cut, 0, home)
                moved.add(fill)
    for job in list(home):
        product = job.item.product if isinstance(job.item, Nest) else None
        for operand in dict.fromkeys(product.detail[:2]) if product else ():
            if readers[operand] != {job} or operand.role != "work" or not job.aligned[operand]:
                continue
            for maker in writers[operand]:
                copies = isinstance(maker.item, Nest) and not maker.item.folded
                alone = maker.written == {operand}
                whole = len(writers[operand]) == 1 or (isinstance(maker.item, Nest) and maker.item.piece)
                cut = home[job].cut.joined(home[maker].cut)
                if copies and alone and whole and cut and maker.aligned[operand]:
                    _merge([home[job], home[maker]], cut, 0, home)
                    moved.add(maker)
    return moved
