"""Writes a plan's phases as the records that the native runtime walks."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.backend import (
    Buffer,
    Constant,
    Current,
    Kernel,
    Nest,
    OpCall,
    ScalarFunctions,
    Spec,
    Update,
    VariableState,
    describe,
    hint,
    threshold,
)
from opweave_cpu.codegen import writing
from opweave_cpu.codegen.kernel import Location, PerRow, Reported
from opweave_cpu.codegen.lookahead import Lookahead, streams
from opweave_cpu.runtime.arena import TapeArena
from opweave_cpu.runtime.host import Callback, HostCall
from opweave_cpu.runtime.interrupts import LONGEST_PART
from opweave_cpu.runtime.pool import pool_address
from opweave_cpu.runtime.records import LINE, Header, Slot
from opweave_cpu.runtime.tables import Tables
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.schedule.phases import Phases, Schedule
from opweave_cpu.schedule.placement import Placement
from opweave_cpu.schedule.sweeps import Sweep
from opweave_cpu.target import cache_bytes, target, thread_count

_FAR_BYTES = threshold(1 << 20, small=1 << 10)  # a buffer that will not be in a core's own cache


class FaultReport(NamedTuple):
    fault: Reported
    words: np.ndarray  # that a kernel writes: a flag, and a value


class _PhaseRecord(NamedTuple):
    """The fields of `records.Phase`."""

    tasks: int
    task_count: int
    threaded: bool
    clock: int
    commits: bool


class Linked:
    """`header` is the tape's first record. The cached phases come first."""

    def __init__(
        self,
        schedule: Schedule,
        feeds: Sequence[Spec],
        results: Sequence[Spec],
        arena: TapeArena | None,
        functions: ScalarFunctions,
        tables: Tables,
        *,
        threads: bool = True,
    ) -> None:
        """Without an `arena` it is the tape of a body, which gets its memory from the kernel that runs it."""
        phases = [*schedule.cached, *schedule.phases]
        self.phase_count, self._cached_count, self._functions = len(phases), len(schedule.cached), functions
        self.arena, self.results, self._is_body = arena or TapeArena(), results, arena is None
        self.kernels: list[Kernel] = []
        self.faults: list[FaultReport] = []
        self.hosts: dict[int, list[HostCall]] = {}  # by the phase that they come before
        self.tables = tables  # which the tapes of its bodies share
        self._table = self.tables.add
        self._recipe: list[Hashable] = []  # what the cached phases compute, and where they leave it
        self._steps_on_the_way: dict[Buffer, int] = {}
        self._far: dict[Sweep, Any] = {}
        threaded = [
            threads and sum(sweep.cut.cycles for sweep in phase) >= target().threaded for phase in phases
        ]
        self._cuts = {
            sweep: sweep.tasks(shared)
            for phase, shared in zip(phases, threaded, strict=True)
            for sweep in phase
        }
        self._part_rows = {sweep: tasks[0].step for sweep, tasks in self._cuts.items()}
        self.jobs = [job for sweep in self._cuts for job in sweep.jobs]
        self.placement = Placement(schedule, self._part_rows, len(feeds), len(results))
        if arena is not None:
            self.placement.require_memory(results)
        self.slots = np.zeros(self.placement.slot_count, np.int64)
        self.slots[Slot.ROOT] = self.slots.ctypes.data
        self.faults += [fault for job in self.jobs if job.region for fault in job.region.faults]
        self.clocks = np.zeros((thread_count(), len(self.jobs) + len(phases) + LINE), np.int64)
        written = (buffer.role for job in self.jobs for buffer in job.written)
        self.updated = {role.variable for role in written if isinstance(role, Current | Update)}
        records, writer = [], writing.Writer(functions)
        for number, phase in enumerate(phases):
            tasks = self._tasks(number, phase, writer)
            alone = self._is_body and any(job.on_host for sweep in phase for job in sweep.jobs)
            shared = threaded[number] and len(tasks) > 1 and thread_count() > 1 and not alone
            commits = any(job.commits for sweep in phase for job in sweep.jobs)
            records.append(
                _PhaseRecord(self._table(tasks), len(tasks), shared, len(self.jobs) + number, commits)
            )
        self.uses_threads = any(record.threaded for record in records)
        self.header = self._header(records, feeds, schedule.cached)

    def take_memory(self) -> None:
        """Make room for its first run. Planning must not, since another plan may be running meanwhile."""
        self.arena.reserve(self.placement.nbytes)
        for buffer in self.placement.variable_slots:
            if isinstance(buffer.role, Update):
                buffer.role.variable.spare()

    def __str__(self) -> str:
        placement, numbers = self.placement, itertools.count()
        lines = [
            f"arena of {placement.scratch} bytes, and {placement.scratch_stride} of scratch for each thread"
        ]
        for sweep, tasks in self._cuts.items():
            kernels = [next(numbers) for _ in sweep.jobs]
            head = f"phase {self.kernels[kernels[0]].phase}: kernels {', '.join(map(str, kernels))}"
            lines += [f"{head} on rows {low} to {high}, {step} at a time" for low, high, step in tasks]
        return "\n".join(lines)

    def _tasks(self, number: int, phase: Sequence[Sweep], writer: writing.Writer) -> list[tuple[int, ...]]:
        tasks, placement = [], self.placement
        for position, sweep in enumerate(phase):
            calls = []
            for job in sweep.jobs:
                clock = len(self.kernels)
                listings = dict if job.on_host else functools.partial(writing.listings, job, self._functions)
                self.kernels.append(
                    describe(
                        [job.item],
                        "cpu",
                        listings,
                        phase=number,
                        tile_buffers=placement.tile_buffers,
                        cached=placement.cached,
                    )
                )
                if job.on_host:
                    assert isinstance(job.item, OpCall)
                    calls += self._link_host(HostCall(job.item, placement, self.tables, clock), number)
                else:
                    calls.append((*self._link(job, sweep, writer, number < self._cached_count), clock))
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
        return [record for _, record in sorted(tasks, key=operator.itemgetter(0))]

    def _link_host(self, call: HostCall, phase: int) -> list[tuple[int, ...]]:
        """The outermost tape pauses for a host op. The tape of a body calls it like a kernel."""
        if not self._is_body:
            self.hosts.setdefault(phase, []).append(call)
            return []
        callback = Callback(call)
        self.faults.append(FaultReport(callback, callback.words))
        return [(callback.address, 0, call.clock)]

    def _has_long_kernels(self) -> bool:
        """A loop polls for Ctrl-C between steps, which is enough if they are short."""
        unknown = any(isinstance(job.item, OpCall) and not job.region for job in self.jobs)
        return unknown or sum(job.cycles for job in self.jobs) >= LONGEST_PART

    def _link(self, job: Job, sweep: Sweep, writer: writing.Writer, cached: bool) -> tuple[int, int]:
        long = job.cycles * hint(self._part_rows[sweep]) / hint(sweep.cut.rows) > 2 * LONGEST_PART
        code = writer.write(job, long=long)
        arguments: list[int] = []
        for argument in code.arguments:
            if type(argument) is int:
                arguments.append(argument)
            elif isinstance(argument, Location):
                arguments += self.placement.address(argument)
            elif isinstance(argument, Lookahead):
                arguments.append(self._table(self._lookahead(job, sweep, argument.tiles)))
            elif argument is PerRow:
                arguments.append(job.units // sweep.cut.rows * job.scale)
            elif not isinstance(argument, int) and isinstance(argument, Reported):
                self.faults.append(FaultReport(argument, np.zeros(2, np.int64)))
                arguments.append(self.faults[-1].words.ctypes.data)
            else:
                arguments.append(argument)
        if cached:
            self._recipe.append((code.address, self._part_rows[sweep], *map(self._meaning, code.arguments)))
        return code.address, self._table(arguments)

    def _meaning(self, argument: Any) -> Hashable:
        """Return what an argument stands for, in terms that another plan of the function would use too."""
        if not isinstance(argument, Location):
            return argument
        buffer, element = argument
        match buffer.role:
            case Constant(array):
                return id(array), element
            case Current(variable):
                return id(variable), element
        if buffer in self.placement.cached:
            return "cached", self.placement.offsets[buffer], element
        return "passing", self._steps_on_the_way.setdefault(buffer, len(self._steps_on_the_way)), element

    def _lookahead(self, job: Job, sweep: Sweep, tiles: int) -> list[int]:
        if sweep not in self._far:
            streamed = {b: None for member in sweep.jobs for b, aligned in member.aligned.items() if aligned}
            places = {
                b: self.placement.address(Location(b, 0)) for b in streamed if hint(b.nbytes) >= _FAR_BYTES
            }
            contractions = [
                member for member in sweep.jobs if isinstance(member.item, Nest) and member.item.contraction
            ]
            total = sum(member.cycles for member in contractions)
            ends = itertools.accumulate(member.cycles / total for member in contractions)
            self._far[sweep] = (
                [(b, at.slot, at.offset) for b, at in places.items() if not at.row_bytes],
                dict(zip(contractions, ends, strict=True)),
                total,
            )
        far, reached, total = self._far[sweep]
        parts = math.ceil(hint(sweep.cut.rows) / hint(self._part_rows[sweep]))
        if sum(hint(buffer.nbytes) for buffer, *_ in far) > parts * cache_bytes():
            far = []  # the next part would only push this one out of the cache
        if job.tasks:  # it visits every tile in each part
            tiles *= parts
        return streams(far, sweep.cut.rows, tiles, reached[job] - job.cycles / total, job.cycles / total)

    def _header(self, phases: Sequence[_PhaseRecord], feeds: Sequence[Spec], cached: Phases) -> np.ndarray:
        placement, arena = self.placement, self.arena
        sources = [(arena.state.ctypes.data, Slot.ARENA.value, False)]
        for buffer, slot in placement.variable_slots.items():
            match buffer.role:
                case Update(variable):
                    sources.append((_field(variable, VariableState.SPARE), slot, True))
                case Current(variable):
                    sources.append((_field(variable, VariableState.CURRENT), slot, False))
        read = (b.role for phase in cached for sweep in phase for job in sweep.jobs for b in job.buffers)
        watched = {role.variable for role in read if isinstance(role, Current)}
        wanted = [
            (id(s.dtype.type), len(s.shape), self._table(s.shape), len(Slot) + i) for i, s in enumerate(feeds)
        ]
        recipe = self._recipe_number = arena.number_for(tuple(self._recipe))
        fields = {
            Header.PHASES: self._table(phases),
            Header.END: len(phases),
            Header.COMMITS: 1,
            Header.SLOTS: self.slots.ctypes.data,
            Header.FEEDS: self._table(wanted),
            Header.FEED_COUNT: len(feeds),
            Header.RESULT_SLOT: placement.result_slot,
            Header.SLOT_SOURCES: self._table(sources),
            Header.SLOT_SOURCE_COUNT: len(sources),
            Header.SCRATCH: placement.scratch,
            Header.SCRATCH_STRIDE: placement.scratch_stride,
            Header.CLOCK_STRIDE: self.clocks.shape[1],
            Header.POOL: pool_address() if self.uses_threads else 0,
            Header.STOPPABLE: self._is_body and self._has_long_kernels(),
            Header.ARRAY_TYPE: id(np.ndarray),
            Header.ARENA: arena.state.ctypes.data,
            Header.CACHED_PHASES: len(cached),
            Header.RECIPE: int(recipe),
            Header.WATCHED: self._table([_field(v, VariableState.VERSION) for v in watched]),
            Header.WATCHED_COUNT: len(watched),
            Header.CHANGED: self._table([_field(v, VariableState.VERSION) for v in self.updated]),
            Header.CHANGED_COUNT: len(self.updated),
        }
        return np.array([fields.get(field, 0) for field in Header], np.int64)


def _field(variable: Any, field: VariableState) -> int:
    return variable.state.ctypes.data + variable.state.itemsize * field
