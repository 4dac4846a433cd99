"""A plan in runnable form: kernel addresses and their arguments, in records that native code walks."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import signal
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.compiler.nest import Buffer, Call, Nest
from opweave.cpu import machine, runtime
from opweave.cpu.calls import write_call
from opweave.cpu.jobs import Job
from opweave.cpu.kernel import (
    ARENA_SLOT,
    FIXED_SLOTS,
    STATUS_SLOT,
    Fault,
    KernelCode,
    Location,
    PerRow,
    error_for,
)
from opweave.cpu.lookahead import Lookahead, streams
from opweave.cpu.loops import write_loops
from opweave.cpu.placement import Arena, Placement
from opweave.cpu.pool import pool_address
from opweave.cpu.records import LINE, Status, Tape
from opweave.cpu.signatures import Functions
from opweave.cpu.sweeps import Sweep, is_host
from opweave.cpu.target import target, thread_count
from opweave.cpu.tiles import write_tiles
from opweave.execution.kernels import HOST, Kernel, described
from opweave.execution.timings import Sample
from opweave.graph.spec import Spec
from opweave.graph.variable import MIRRORED

_FAR_BYTES = 1 << 20  # a buffer that will not be in a core's own cache
_LONG_CYCLES = 1 << 26  # a shorter tape ends soon enough after Ctrl-C


class NativeTape:
    def __init__(
        self,
        phases: Sequence[Sequence[Sweep]],
        feeds: Sequence[Spec],
        results: Sequence[Spec],
        arena: Arena,
        functions: Functions,
    ) -> None:
        self._arena, self._run = arena, runtime.run_tape()
        self._makers = [arena.results.maker(position, spec) for position, spec in enumerate(results)]
        self._only = self._makers[0] if len(results) == 1 else None
        self._kept: list[Any] = []  # all that the records point to
        self._faults: list[tuple[Fault, np.ndarray]] = []
        self._hosts: dict[
            int, list[tuple[int, Call]]
        ] = {}  # by the phase that they come before, with their clocks
        self._busy = False
        self.kernels: list[Kernel] = []
        threaded = [sum(sweep.cut.cycles for sweep in phase) >= target().threaded for phase in phases]
        cuts = {
            sweep: sweep.tasks(shared)
            for phase, shared in zip(phases, threaded, strict=True)
            for sweep in phase
        }
        self._part_rows = {sweep: tasks[0][2] for sweep, tasks in cuts.items()}
        self._far: dict[Sweep, Any] = {}
        self._placement = Placement(phases, self._part_rows, len(feeds), len(results))
        self._variables = {buffer.owner for buffer in self._placement.variable_slots}
        accesses = (access for sweep in cuts for job in sweep.jobs for access in job.item.accesses)
        self._updated = {
            a.buffer.owner for a in accesses if a.writes and a.buffer in self._placement.variable_slots
        }
        self.arena_bytes = self._placement.nbytes
        self._reserve(results)
        self._slots = np.zeros(self._placement.slot_count, np.int64)
        count = sum(len(sweep.jobs) for sweep in cuts)
        records = []
        # A step that is stopped may have to start again, so it must not have had an effect.
        nodes = (job.item.node for sweep in cuts for job in sweep.jobs if isinstance(job.item, Call))
        long = sum(sweep.cut.cycles for sweep in cuts) >= _LONG_CYCLES
        stoppable = long and all(node.op.repeatable or not node.op.effectful for node in nodes)
        for number, phase in enumerate(phases):
            tasks = self._tasks(number, phase, cuts, functions)
            commits = any(isinstance(j.item, Nest) and j.item.in_place for sweep in phase for j in sweep.jobs)
            shared = threaded[number] and len(tasks) > 1 and thread_count() > 1
            records.append(
                (self._table(tasks), len(tasks), shared, count + number, stoppable and not commits)
            )
        self._phase_count = len(records)
        self._phase_of = np.array([-1 if k.device == HOST else k.phase for k in self.kernels], np.intp)
        self._clocks = np.zeros((thread_count(), count + len(records) + LINE), np.int64)
        self._tape = self._header(records, feeds)
        self._address = self._tape.ctypes.data

    def run(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        """The results, or None if the feeds are not plain arrays of this tape's shapes and dtypes."""
        if MIRRORED.data:
            self._bring_variables_home()
        results = (self._only(),) if self._only else tuple([make() for make in self._makers])
        status = (
            self._run_with_pauses(feeds, results) if self._hosts else self._run(self._address, feeds, results)
        )
        if not status:
            return results
        if status == Status.FAULT:
            raise self._fault()
        return self._after_interrupt(feeds) if status == Status.INTERRUPTED else None

    def _after_interrupt(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        """No variable has changed. If the signal's handler raises nothing, the step starts again."""
        self._tape[Tape.INTERRUPTED] = 0
        self._clear_faults()
        signal.raise_signal(signal.SIGINT)
        return self.run(feeds)

    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[tuple[np.ndarray, ...] | None, Sample]:
        self._clocks[:] = 0
        self._tape[Tape.CLOCKS] = self._clocks.ctypes.data
        try:
            results = self.run(feeds)
        finally:
            self._tape[Tape.CLOCKS] = 0
        count, phase = len(self.kernels), self._phase_of
        busy, wall = 1e-9 * self._clocks[:, :count], 1e-9 * self._clocks[0, count:]
        # A kernel gets its share of the wall-clock time of its phase. A host op has a clock of its own.
        total = busy.sum(0)
        totals = np.bincount(phase[phase >= 0], total[phase >= 0], len(wall))
        return results, Sample(
            busy, np.where(phase >= 0, total * wall[phase] / np.maximum(totals[phase], 1e-12), total)
        )

    def _bring_variables_home(self) -> None:
        for variable in self._variables:
            variable.current(changing=variable in self._updated)

    def _reserve(self, results: Sequence[Spec]) -> None:
        needed = self._placement.nbytes + sum(math.prod(s.shape) * s.dtype.itemsize for s in results)
        try:
            np.empty(needed, np.uint8)  # untouched, it costs nothing; the system refuses what could never fit
            self._arena.reserve(self._placement.nbytes)
        except (MemoryError, ValueError):
            largest = ", ".join(f"{_name(b)} ({b.nbytes / 2**30:.1f} GiB)" for b in self._placement.largest())
            raise MemoryError(
                f"the plan needs {needed / 2**30:.1f} GiB; the largest tensors are {largest}"
            ) from None

    def _table(self, rows: Any) -> int:
        self._kept.append(np.array(rows, np.int64))
        return self._kept[-1].ctypes.data

    def _tasks(
        self, number: int, phase: Sequence[Sweep], cuts: Any, functions: Functions
    ) -> list[tuple[int, ...]]:
        tasks = []
        for position, sweep in enumerate(phase):
            calls = []
            for job in sweep.jobs:
                clock = len(self.kernels)
                listings = None if is_host(job) else functools.partial(_listings, job)
                self.kernels.append(described(job.item, number, "cpu", listings, self._placement.is_passing))
                if is_host(job):
                    assert isinstance(job.item, Call)
                    self._hosts.setdefault(number, []).append((clock, job.item))
                else:
                    calls.append((*self._link(job, sweep, functions), clock))
            table, count = self._table(calls), len(cuts[sweep])
            # Sorted by this, a thread's tasks cover the same rows in every sweep.
            where = [
                (task + 0.5) / count if count > 1 else (position + 0.5) / len(phase) for task in range(count)
            ]
            tasks += [
                (where[task], (table, len(calls), *rows, task))
                for task, rows in enumerate(cuts[sweep])
                if calls
            ]
        return [record for _, record in sorted(tasks, key=lambda pair: pair[0])]

    def _link(self, job: Job, sweep: Sweep, functions: Functions) -> tuple[int, int]:
        code = write_kernel(job, functions)
        words: list[int] = []
        for word in code.words:
            if isinstance(word, Location):
                words += self._placement.words(word)
            elif isinstance(word, Lookahead):
                words.append(self._table(self._lookahead(job, sweep, word.tiles)))
            elif isinstance(word, Fault):
                self._faults.append((word, np.zeros(2, np.int64)))
                words.append(self._faults[-1][1].ctypes.data)
            else:
                words.append(job.units // sweep.cut.rows * job.scale if word is PerRow else word)
        return machine.address_of(code.sources()), self._table(words)

    def _lookahead(self, job: Job, sweep: Sweep, tiles: int) -> list[int]:
        if sweep not in self._far:
            streamed = {b: None for member in sweep.jobs for b, aligned in member.aligned.items() if aligned}
            places = [(b, *self._placement.words(Location(b, 0))) for b in streamed if b.nbytes >= _FAR_BYTES]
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

    def _header(self, phases: Sequence[tuple[int, ...]], feeds: Sequence[Spec]) -> np.ndarray:
        placement = self._placement
        cells = [(self._arena.cell.ctypes.data, ARENA_SLOT, False)]
        for buffer, slot in placement.variable_slots.items():
            if updated := buffer.role == "update":
                buffer.owner.spare()
            cells.append((buffer.owner.cell.ctypes.data + 8 * updated, slot, updated))
        wanted = [
            (id(s.dtype.type), len(s.shape), self._table(s.shape), FIXED_SLOTS + i)
            for i, s in enumerate(feeds)
        ]
        fields = {
            Tape.PHASES: self._table(phases),
            Tape.END: len(phases),
            Tape.COMMITS: 1,
            Tape.SLOTS: self._slots.ctypes.data,
            Tape.FEEDS: self._table(wanted),
            Tape.FEED_COUNT: len(feeds),
            Tape.RESULT_SLOT: placement.result_slot,
            Tape.CELLS: self._table(cells),
            Tape.CELL_COUNT: len(cells),
            Tape.SCRATCH: placement.scratch,
            Tape.SCRATCH_STRIDE: placement.scratch_stride,
            Tape.CLOCK_STRIDE: self._clocks.shape[1],
            Tape.POOL: pool_address() if any(phase[2] for phase in phases) else 0,
            Tape.ARRAY_TYPE: id(np.ndarray),
        }
        return np.array([fields.get(field, 0) for field in Tape], np.int64)

    def _run_with_pauses(self, feeds: tuple[Any, ...], results: tuple[np.ndarray, ...]) -> int:
        if self._busy:
            raise RuntimeError("a host op called the function that it is part of")
        self._busy, begin = True, 0
        try:
            for end in (*self._hosts, self._phase_count):
                self._tape[[Tape.BEGIN, Tape.END, Tape.COMMITS]] = begin, end, end not in self._hosts
                if status := self._run(self._address, feeds, results):
                    return status
                for clock, call in self._hosts.get(end, ()):
                    started = time.perf_counter_ns()
                    self._run_host(call)
                    self._clocks[0, clock] = time.perf_counter_ns() - started
                begin = end
        finally:
            self._busy = False
        return Status.DONE

    def _run_host(self, call: Call) -> None:
        views = [
            self._view(b, shape) for b, shape in zip((*call.inputs, *call.outputs), call.shapes, strict=True)
        ]
        inputs, outputs = views[: len(call.inputs)], views[len(call.inputs) :]
        op: Any = call.node.op
        for view, array in zip(outputs, op.run_on_host(inputs, call.node.attrs, outputs), strict=True):
            view[...] = array

    def _view(self, buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
        slot, offset, _ = self._placement.words(Location(buffer, 0))
        memory = (ctypes.c_char * buffer.nbytes).from_address(int(self._slots[slot]) + offset)
        return np.frombuffer(memoryview(memory), buffer.dtype, buffer.size).reshape(shape)

    def _fault(self) -> Exception:
        fault, value = next((fault, int(cell[1])) for fault, cell in self._faults if cell[0])
        self._clear_faults()
        return error_for(fault, value)

    def _clear_faults(self) -> None:
        for _, cell in self._faults:
            cell[0] = 0
        self._slots[STATUS_SLOT] = 0


def write_kernel(job: Job, functions: Functions) -> KernelCode:
    code = KernelCode(functions)
    if isinstance(job.item, Call):
        write_call(code, job.item, job.split)
    elif job.layout is None:
        write_tiles(code, job.item, job.split)
    else:
        write_loops(code, job.item, job.layout, job.split)
    return code


def _listings(job: Job) -> dict[str, str]:
    sources = write_kernel(job, Functions()).sources()
    module = machine.optimised(sources, machine.ENTRY)
    return {"LLVM IR": str(module), "assembly": machine.target_machine().emit_assembly(module)}


def _name(buffer: Buffer) -> str:
    written = None if buffer.tensor is None else buffer.tensor.place.written
    return "a partial result" if written is None else f"{written.name} at {written.place.source}"
