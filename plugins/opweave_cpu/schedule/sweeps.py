"""A sweep takes a few rows through all of its jobs before it starts on the next few.

What passes between its jobs stays in one core's cache.
"""

from __future__ import annotations

import functools
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from opweave.backend import at_most, gcd, hint, is_dynamic, kept_apart, larger, threshold
from opweave_cpu.runtime.interrupts import LONGEST_PART
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.target import cache_bytes, machine_cpus, target

_PER_CALL = threshold(400, small=2)  # cycles of work that make one more call of a kernel negligible
_TASKS_PER_CPU = 4
_LONG_ROW = threshold(1024, small=64)  # bytes
_STREAMS = 8  # so many long rows at once the processor can still fetch ahead
_MOST_ADDED = 512  # one after another, before accuracy suffers


class Cut(NamedTuple):
    """How a set of jobs can be divided."""

    rows: int
    most_parts: int
    tasks: int
    cycles: float
    nbytes: int
    chained: bool = False  # some of its jobs pass rows to others

    @staticmethod
    def of(job: Job) -> Cut:
        streamed = sum(hint(buffer.nbytes) for buffer, aligned in job.aligned.items() if aligned)
        return Cut(job.units, min(hint(job.units), job.most_parts), job.tasks, job.cycles, streamed // 2)

    @property
    def least_parts(self) -> int:
        """What joining other jobs must not take away: a part for each CPU, and rows that fit the cache."""
        threads = machine_cpus() if self.cycles >= target().threaded else 1
        return min(self.most_parts, max(threads, self.nbytes // (2 * cache_bytes()) * self.chained))

    def joined(self, other: Cut) -> Cut | None:
        rows, tasks = gcd(self.rows, other.rows), max(self.tasks, other.tasks)
        most = min(hint(rows), self.most_parts, other.most_parts)
        if (
            most < max(self.least_parts, other.least_parts, 2)
            or not at_most(tasks, rows)
            or {self.tasks, other.tasks} - {0, tasks}
        ):
            return None
        return Cut(rows, most, tasks, self.cycles + other.cycles, self.nbytes + other.nbytes, chained=True)


class TaskRows(NamedTuple):
    """The rows of a sweep that one task takes, `step` at a time."""

    low: int
    high: int
    step: int


@dataclass(eq=False)
class Sweep:
    jobs: list[Job]
    cut: Cut
    phase: int = 0

    @staticmethod
    def of(job: Job) -> Sweep:
        return Sweep([job], Cut.of(job))

    def tasks(self, threaded: bool) -> list[TaskRows]:
        cut, cpus, rows = self.cut, machine_cpus(), hint(self.cut.rows)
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
        if cut.tasks and all(job.layout for job in self.jobs) and 2 * cut.nbytes >= _LONG_ROW * rows:
            # A reduction walks down the columns of a part, and adds each part's result to its task's.
            wanted = max(wanted, min(rows // _STREAMS, _MOST_ADDED * count))
        parts = max(count, min(cut.most_parts, worthwhile, wanted))
        # Boundaries on round numbers keep vectors and tiles whole.
        grain = next(
            g
            for g in (64, 16, 4, 2, 1)
            if cut.rows % (g * count) == 0 or at_most(8 * g * count, cut.rows) or g == 1
        )
        edges = [kept_apart(cut.rows) * task // count // grain * grain for task in range(count)] + [cut.rows]
        longest = functools.reduce(larger, [b - a for a, b in itertools.pairwise(edges)])
        step = -(-longest // (parts // count))
        if is_dynamic(step) and parts > count:  # what suits the cache is so many bytes, at any size
            step = larger(hint(step) * hint(row := self._row_bytes()) // kept_apart(row), 1)
        grain = next((g for g in (64, 16, 4, 2) if hint(step) >= 2 * g or step % g == 0), 1)
        return [TaskRows(low, high, -(-step // grain) * grain) for low, high in itertools.pairwise(edges)]

    def _row_bytes(self) -> int:
        """Return a row's share of the largest buffer that the jobs go through row by row."""
        sizes = [buffer.nbytes for job in self.jobs for buffer, aligned in job.aligned.items() if aligned]
        return larger(max(sizes, key=hint, default=0) // self.cut.rows, 1)
