"""A plan in runnable form: it starts the native runtime, and does what that leaves to Python."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backend import HOST, MIRRORED, Current, OpCall, Sample, Update, dynamic_in
from opweave_cpu.runtime import native
from opweave_cpu.runtime.host import Callback
from opweave_cpu.runtime.linking import Linked
from opweave_cpu.runtime.records import Header, Slot, Status

_LONG_CYCLES = 1 << 26  # a shorter tape ends soon enough after Ctrl-C


class Tape:
    def __init__(self, linked: Linked) -> None:
        self._linked, self._run = linked, native.run_tape()
        self._makers: list[Any] = [
            None if dynamic_in(spec.shape) else self._maker(n, spec.shape)
            for n, spec in enumerate(linked.results)
        ]
        self._only = self._makers[0] if len(self._makers) == 1 else None
        self._resized = {
            n: linked.tables.shape_of(linked.results[n].shape)
            for n, make in enumerate(self._makers)
            if not make
        }
        self.dynamic = linked.tables.dynamic
        self._header, self._address, self._hosts = linked.header, linked.header.ctypes.data, linked.hosts
        self._busy, self._is_new = False, True
        self._calls_python = bool(self._hosts) or any(
            isinstance(fault, Callback) for fault, _ in linked.faults
        )
        self._variables = {
            b.role.variable for b in linked.placement.variable_slots if isinstance(b.role, Current | Update)
        }
        self.kernels, self.arena_bytes = linked.kernels, linked.placement.nbytes
        self._phase_of = np.array([-1 if k.device == HOST else k.phase for k in self.kernels], np.intp)
        ops = [job.item.op for job in linked.jobs if isinstance(job.item, OpCall)]  # of unknown cost
        long = bool(ops) or sum(job.cycles for job in linked.jobs) >= _LONG_CYCLES
        self._header[Header.STOPPABLE] = long
        self._only_once = long and any(op.effectful and not op.repeatable for op in ops)

    def _maker(self, position: int, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
        return self._linked.arena.results.maker(position, shape, self._linked.results[position].dtype)

    def resize(self, numbers: Sequence[int]) -> None:
        self._linked.tables.resize(numbers)
        for n, shape in self._resized.items():
            self._makers[n] = self._maker(n, shape())
        self._only = self._makers[0] if len(self._makers) == 1 else None

    def run(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        """Return the results, or None if the feeds are not plain arrays of this tape's shapes and dtypes."""
        if self._is_new:
            self._linked.take_memory()
            self._is_new = False
        if MIRRORED.data:
            self._bring_variables_home()
        if self._only_once:  # it could not start again, so it stops only for a handler that is sure to raise
            self._header[Header.STOPPABLE] = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        results = (self._only(),) if self._only else tuple([make() for make in self._makers])
        status = (
            self._run_with_pauses(feeds, results)
            if self._calls_python
            else self._run(self._address, feeds, results)
        )
        if not status:
            return results
        if status == Status.FAULT:
            raise self._fault()
        return self._after_interrupt(feeds) if status == Status.INTERRUPTED else None

    def _after_interrupt(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        """No variable has changed. If the signal's handler raises nothing, the step starts again."""
        self._linked.slots[Slot.INTERRUPTED] = 0
        self._clear_faults()
        signal.raise_signal(signal.SIGINT)
        return self.run(feeds)

    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[tuple[np.ndarray, ...] | None, Sample]:
        self._linked.clocks[:] = 0
        self._header[Header.CLOCKS] = self._linked.clocks.ctypes.data
        try:
            results = self.run(feeds)
        finally:
            self._header[Header.CLOCKS] = 0
        count, phase = len(self.kernels), self._phase_of
        busy, wall = 1e-9 * self._linked.clocks[:, :count], 1e-9 * self._linked.clocks[0, count:]
        # A kernel gets its share of the wall-clock time of its phase. A host op has a clock of its own.
        total = busy.sum(0)
        totals = np.bincount(phase[phase >= 0], total[phase >= 0], len(wall))
        return results, Sample(
            busy, np.where(phase >= 0, total * wall[phase] / np.maximum(totals[phase], 1e-12), total)
        )

    def _bring_variables_home(self) -> None:
        for variable in self._variables:
            variable.current(changing=variable in self._linked.updated)

    def _run_with_pauses(self, feeds: tuple[Any, ...], results: tuple[np.ndarray, ...]) -> int:
        if self._busy:
            raise RuntimeError("a host op called the function that it is part of")
        self._busy, begin = True, 0
        try:
            for end in (*self._hosts, self._linked.phase_count):
                self._header[[Header.BEGIN, Header.END, Header.COMMITS]] = begin, end, end not in self._hosts
                if status := self._run(self._address, feeds, results):
                    return status
                for call in self._hosts.get(end, ()):
                    started = time.perf_counter_ns()
                    call.run(self._linked.slots)
                    self._linked.clocks[0, call.clock] = time.perf_counter_ns() - started
                begin = end
        finally:
            self._busy = False
        return Status.DONE

    def _fault(self) -> Exception:
        fault, (_, value) = next(report for report in self._linked.faults if report.words.any())
        self._clear_faults()
        return fault.error(int(value))

    def _clear_faults(self) -> None:
        for report in self._linked.faults:
            report.words[:] = 0
        self._linked.slots[Slot.STATUS] = 0
