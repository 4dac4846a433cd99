"""Where each buffer of a plan lies: in the arena, in a thread's scratch, or behind a slot."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opweave.backend import (
    Buffer,
    Constant,
    Current,
    Input,
    Life,
    Result,
    Spec,
    Temporary,
    Update,
    largest,
    lay_out,
)
from opweave_cpu.codegen.kernel import Location
from opweave_cpu.runtime.records import Slot
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.schedule.phases import Schedule
from opweave_cpu.schedule.sweeps import Sweep
from opweave_cpu.target import thread_count

_PAGE = 4096
_ROUNDING = 2  # parts are whole vectors of rows, so a size may need more scratch than a larger one


class Address(NamedTuple):
    """Where a kernel finds a buffer: so many bytes after the address in a slot.

    A tile buffer holds only the current rows, in the thread's scratch, and has `row_bytes` instead of a slot.
    """

    slot: int
    offset: int
    row_bytes: int = 0


class _Use(NamedTuple):
    phase: int
    sweep: Sweep
    position: int  # of the job in its sweep
    job: Job


class Placement:
    def __init__(self, schedule: Schedule, part_rows: Mapping[Sweep, int], feeds: int, results: int) -> None:
        self.result_slot = len(Slot) + feeds
        self.slot_count = self.result_slot + results
        self.variable_slots: dict[Buffer, int] = {}
        self.cached: set[Buffer] = set()  # they outlast the call
        self.tile_buffers: dict[Buffer, int] = {}  # only a few rows of these exist at a time: a row's bytes
        phases = [*schedule.cached, *schedule.phases]
        uses: dict[Buffer, list[_Use]] = defaultdict(list)
        for number, phase in enumerate(phases):
            for sweep in phase:
                for position, job in enumerate(sweep.jobs):
                    for buffer in job.buffers:
                        uses[buffer].append(_Use(number, sweep, position, job))
        self._computed = [buffer for buffer in uses if isinstance(buffer.role, Temporary | Result)]
        shared: dict[Buffer, Life] = {}
        local: dict[Sweep, dict[Buffer, Life]] = defaultdict(dict)
        for buffer, found in uses.items():
            first, last = found[0], found[-1]
            if isinstance(buffer.role, Current | Update):
                self.variable_slots[buffer] = self.slot_count
                self.slot_count += 1
            elif not buffer.temporary:
                continue
            elif first.phase < len(schedule.cached) <= last.phase:
                self.cached.add(buffer)
                shared[buffer] = Life(largest(buffer.nbytes), -1, len(phases))
            elif _stays_within_one_sweep(buffer, found):
                self.tile_buffers[buffer] = row = buffer.nbytes // first.sweep.cut.rows
                local[first.sweep][buffer] = Life(
                    largest(row * part_rows[first.sweep], _ROUNDING), first.position, last.position
                )
            else:
                shared[buffer] = Life(largest(buffer.nbytes), first.phase, last.phase)
        self.offsets, size = lay_out(shared)
        scratch = 0
        for lives in local.values():
            offsets, needed = lay_out(lives)
            self.offsets.update(offsets)
            scratch = max(scratch, needed)
        self.scratch, self.scratch_stride = (math.ceil(n / _PAGE) * _PAGE for n in (size, scratch))
        self.nbytes = self.scratch + self.scratch_stride * thread_count()

    def address(self, location: Location) -> Address:
        buffer, offset = location.buffer, location.element * location.buffer.dtype.itemsize
        match buffer.role:
            case Temporary():
                return Address(Slot.ARENA, self.offsets[buffer] + offset, self.tile_buffers.get(buffer, 0))
            case Constant(array):
                return Address(Slot.ZERO, array.ctypes.data + offset)
            case Input(position):
                return Address(len(Slot) + position, offset)
            case Result(position):
                return Address(self.result_slot + position, offset)
        return Address(self.variable_slots[buffer], offset)

    def require_memory(self, results: Sequence[Spec]) -> None:
        needed = self.nbytes + sum(largest(math.prod(spec.shape)) * spec.dtype.itemsize for spec in results)
        try:
            np.empty(needed, np.uint8)  # untouched, it costs nothing; the system refuses what could never fit
        except (MemoryError, ValueError):
            raise too_large(needed, [b for b in self._computed if b not in self.tile_buffers]) from None


def _stays_within_one_sweep(buffer: Buffer, uses: Sequence[_Use]) -> bool:
    sweep = uses[0].sweep
    by_rows = all(use.sweep is sweep and use.job.aligned[buffer] for use in uses)
    return buffer.size > 0 and len(sweep.jobs) > 1 and by_rows


def too_large(needed: int, buffers: Iterable[Buffer]) -> MemoryError:
    worst = sorted(buffers, key=lambda buffer: -largest(buffer.nbytes))[:3]
    named = ", ".join(f"{_name(buffer)} ({buffer.nbytes / 2**30:.1f} GiB)" for buffer in worst)
    return MemoryError(f"the plan needs {needed / 2**30:.1f} GiB; the largest tensors are {named}")


def _name(buffer: Buffer) -> str:
    written = None if buffer.tensor is None else buffer.tensor.info.written
    return "a partial result" if written is None else f"{written.name} at {written.info.source}"
