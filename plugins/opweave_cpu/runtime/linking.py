"""Writes a plan's phases as the records that the native runtime walks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from opweave.backend import Buffer, Call, Nest
from opweave_cpu.codegen import writing
from opweave_cpu.runtime.interrupts import LONGEST_PART
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.codegen.kernel import Fault, Location, PerRow
from opweave_cpu.codegen.lookahead import Lookahead, streams
from opweave_cpu.schedule.placement import Arena, Placement
from opweave_cpu.runtime.pool import pool_address
from opweave_cpu.runtime.records import LINE, Slot, Tape, VariableCell
from opweave.backend import Functions
from opweave_cpu.schedule.sweeps import Phases, Sweep
from opweave_cpu.target import target, thread_count
from opweave.backend import Kernel, described
from opweave.backend import Spec
from opweave.backend import threshold

_FAR_BYTES = threshold(1 << 20, small=1 << 10)  # a buffer that will not be in a core's own cache


class Linked:
    """`header` is the Tape record. The `kept` phases come first, and run only if their results are stale."""

    def __init__(
        self,
        kept: Phases,
        phases: Phases,
        feeds: Sequence[Spec],
        results: Sequence[Spec],
        arena: Arena,
        functions: Functions,
    ) -> None:
        phases = [*kept, *phases]
        self.phase_count, self._kept_count = len(phases), len(kept)
        self.arena, self.results = arena, results
        self.kernels: list[Kernel] = []
        self.faults: list[tuple[Fault, np.ndarray]] = []
        self.hosts: dict[int, list[tuple[int, Call]]] = {}  # with clocks, by the phase that they come before
        self._held: list[Any] = []  # all that the records point to
        self._recipe: list[Hashable] = []  # what the kept phases compute, and where they leave it
        self._steps_on_the_way: dict[Buffer, int] = {}
        self._far: dict[Sweep, Any] = {}
        threaded = [sum(sweep.cut.cycles for sweep in phase) >= target().threaded for phase in phases]
        self._cuts = {
            sweep: sweep.tasks(shared)
            for phase, shared in zip(phases, threaded, strict=True)
            for sweep in phase
        }
        self._part_rows = {sweep: tasks[0][2] for sweep, tasks in self._cuts.items()}
        self.jobs = [job for sweep in self._cuts for job in sweep.jobs]
        self.placement = Placement(phases, len(kept), self._part_rows, len(feeds), len(results))
        self.placement.reserve(arena, results)
        self.slots = np.zeros(self.placement.slot_count, np.int64)
        self.clocks = np.zeros((thread_count(), len(self.jobs) + len(phases) + LINE), np.int64)
        self.updated = {b.owner for job in self.jobs for b in job.written if b.role in ("variable", "update")}
        records, writer = [], writing.Writer(functions)
        for number, phase in enumerate(phases):
            tasks = self._tasks(number, phase, writer)
            shared = threaded[number] and len(tasks) > 1 and thread_count() > 1
            commits = any(job.commits for sweep in phase for job in sweep.jobs)
            records.append((self._table(tasks), len(tasks), shared, len(self.jobs) + number, commits))
        self.header = self._header(records, feeds, kept)

    def _table(self, rows: Any) -> int:
        self._held.append(np.array(rows, np.int64))
        return self._held[-1].ctypes.data

    def _tasks(self, number: int, phase: Sequence[Sweep], writer: writing.Writer) -> list[tuple[int, ...]]:
        tasks, placement = [], self.placement
        for position, sweep in enumerate(phase):
            calls = []
            for job in sweep.jobs:
                clock = len(self.kernels)
                listings = dict if job.on_host else functools.partial(writing.listings, job)
                self.kernels.append(
                    described(job.item, number, "cpu", listings, placement.passing, placement.kept)
                )
                if job.on_host:
                    assert isinstance(job.item, Call)
                    self.hosts.setdefault(number, []).append((clock, job.item))
                else:
                    calls.append((*self._link(job, sweep, writer, number < self._kept_count), clock))
            table, count = self._table(calls), len(self._cuts[sweep])
            # Sorted by this, a thread's tasks cover the same rows in every sweep.
            where = [
                (task + 0.5) / count if count > 1 else (position + 0.5) / len(phase) for task in range(count)
            ]
            tasks += [
                (where[task], (table, len(calls), *rows, task))
                for task, rows in enumerate(self._cuts[sweep])
                if calls
            ]
        return [record for _, record in sorted(tasks, key=lambda pair: pair[0])]

    def _link(self, job: Job, sweep: Sweep, writer: writing.Writer, kept: bool) -> tuple[int, int]:
        long = job.cycles * self._part_rows[sweep] / sweep.cut.rows > 2 * LONGEST_PART
        code = writer.write(job, long=long)
        words: list[int] = []
        for word in code.words:
            if isinstance(word, Location):
                words += self.placement.words(word)
            elif isinstance(word, Lookahead):
                words.append(self._table(self._lookahead(job, sweep, word.tiles)))
            elif isinstance(word, Fault):
                self.faults.append((word, np.zeros(2, np.int64)))
                words.append(self.faults[-1][1].ctypes.data)
            else:
                words.append(job.units // sweep.cut.rows * job.scale if word is PerRow else word)
        if kept:
            self._recipe.append((code.address, self._part_rows[sweep], *map(self._meaning, code.words)))
        return code.address, self._table(words)

    def _meaning(self, word: Any) -> Hashable:
        """What a word stands for, in terms that another plan of the function would use too."""
        if not isinstance(word, Location):
            return word
        buffer = word.buffer
        if buffer.role != "work":
            return id(buffer.owner), word.element
        if buffer in self.placement.kept:
            return "kept", self.placement.offsets[buffer], word.element
        return "passing", self._steps_on_the_way.setdefault(buffer, len(self._steps_on_the_way)), word.element

    def _lookahead(self, job: Job, sweep: Sweep, tiles: int) -> list[int]:
        if sweep not in self._far:
            streamed = {b: None for member in sweep.jobs for b, aligned in member.aligned.items() if aligned}
            places = [(b, *self.placement.words(Location(b, 0))) for b in streamed if b.nbytes >= _FAR_BYTES]
            products = [
                member for member in sweep.jobs if isinstance(member.item, Nest) and member.item.product
            ]
            total = sum(member.cycles for member in products)
            ends = itertools.accumulate(member.cycles / total for member in products)
            self._far[sweep] = (
                [place[:3] for place in places if not place[3]],
                dict(zip(products, ends, strict=True)),
                total,
            )
        far, reached, total = self._far[sweep]
        if job.tasks:  # it visits every tile in each part
            tiles *= math.ceil(sweep.cut.rows / self._part_rows[sweep])
        return streams(far, sweep.cut.rows, tiles, reached[job] - job.cycles / total, job.cycles / total)

    def _header(self, phases: Sequence[tuple[int, ...]], feeds: Sequence[Spec], kept: Phases) -> np.ndarray:
        placement, arena = self.placement, self.arena
        cells = [(arena.cell.ctypes.data, Slot.ARENA.value, False)]
        for buffer, slot in placement.variable_slots.items():
            if swaps := buffer.role == "update":
                buffer.owner.spare()
            cells.append(
                (_field(buffer.owner, VariableCell.SPARE if swaps else VariableCell.LIVE), slot, swaps)
            )
        read = (b for phase in kept for sweep in phase for job in sweep.jobs for b in job.aligned)
        watched = {buffer.owner for buffer in read if buffer.role == "variable"}
        wanted = [
            (id(s.dtype.type), len(s.shape), self._table(s.shape), len(Slot) + i) for i, s in enumerate(feeds)
        ]
        self._held.append(recipe := arena.number_for(tuple(self._recipe)))
        fields = {
            Tape.PHASES: self._table(phases),
            Tape.END: len(phases),
            Tape.COMMITS: 1,
            Tape.SLOTS: self.slots.ctypes.data,
            Tape.FEEDS: self._table(wanted),
            Tape.FEED_COUNT: len(feeds),
            Tape.RESULT_SLOT: placement.result_slot,
            Tape.CELLS: self._table(cells),
            Tape.CELL_COUNT: len(cells),
            Tape.SCRATCH: placement.scratch,
            Tape.SCRATCH_STRIDE: placement.scratch_stride,
            Tape.CLOCK_STRIDE: self.clocks.shape[1],
            Tape.POOL: pool_address() if any(phase[2] for phase in phases) else 0,
            Tape.ARRAY_TYPE: id(np.ndarray),
            Tape.ARENA: arena.cell.ctypes.data,
            Tape.KEPT_PHASES: len(kept),
            Tape.RECIPE: int(recipe),
            Tape.WATCHED: self._table([_field(v, VariableCell.VERSION) for v in watched]),
            Tape.WATCHED_COUNT: len(watched),
            Tape.CHANGED: self._table([_field(v, VariableCell.VERSION) for v in self.updated]),
            Tape.CHANGED_COUNT: len(self.updated),
        }
        return np.array([fields.get(field, 0) for field in Tape], np.int64)


def _field(variable: Any, field: VariableCell) -> int:
    return variable.cell.ctypes.data + variable.cell.itemsize * field
