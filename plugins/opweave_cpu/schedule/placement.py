"""Where each buffer of a plan lies: in the arena, in a thread's scratch, or behind a slot."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from opweave.backend import Life, lay_out
from opweave.backend import Buffer
from opweave_cpu.schedule.jobs import Job
from opweave_cpu.codegen.kernel import Location
from opweave_cpu.runtime.records import ArenaCell, Slot
from opweave_cpu.runtime.results import Results
from opweave_cpu.schedule.sweeps import Phases, Sweep
from opweave_cpu.target import thread_count
from opweave.backend import aligned_empty
from opweave.backend import Spec

_PAGE = 4096


class Arena:
    """The working memory that all plans of one function take turns in."""

    def __init__(self) -> None:
        self.memory = aligned_empty((0,), np.uint8)
        self.results = Results()
        self.cell = np.array([self.memory.ctypes.data, 0, 0], np.int64)
        self._numbers: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
        self._counter = itertools.count(1)

    def reserve(self, nbytes: int) -> None:
        if nbytes > self.memory.size:
            self.memory = aligned_empty((nbytes,), np.uint8)
            self.cell[[ArenaCell.MEMORY, ArenaCell.RECIPE]] = self.memory.ctypes.data, 0

    def number_for(self, recipe: Hashable) -> np.ndarray:
        """Equal recipes get the same number, for as long as a tape holds it."""
        return self._numbers.setdefault(recipe, np.array(next(self._counter)))


class Placement:
    def __init__(
        self, phases: Phases, kept_phases: int, part_rows: Mapping[Sweep, int], feeds: int, results: int
    ) -> None:
        self.result_slot = len(Slot) + feeds
        self.slot_count = self.result_slot + results
        self.variable_slots: dict[Buffer, int] = {}
        self.kept: set[Buffer] = set()  # they outlast the call
        uses: dict[Buffer, list[tuple[int, Sweep, int, Job]]] = defaultdict(list)
        for number, phase in enumerate(phases):
            for sweep in phase:
                for position, job in enumerate(sweep.jobs):
                    for buffer in job.aligned:
                        uses[buffer].append((number, sweep, position, job))
        self._computed = [buffer for buffer in uses if buffer.role in ("work", "result")]
        shared: dict[Buffer, Life] = {}
        local: dict[Sweep, dict[Buffer, Life]] = defaultdict(dict)
        self.passing: dict[Buffer, int] = {}  # only a few rows of these exist at a time: a row's bytes
        for buffer, found in uses.items():
            (first, sweep, start, _), (last, _, end, _) = found[0], found[-1]
            if buffer.role in ("variable", "update"):
                self.variable_slots[buffer] = self.slot_count
                self.slot_count += 1
            elif buffer.role != "work":
                continue
            elif first < kept_phases <= last:
                self.kept.add(buffer)
                shared[buffer] = Life(buffer.nbytes, -1, len(phases))
            elif (
                buffer.size
                and len(sweep.jobs) > 1
                and all(s is sweep and job.aligned[buffer] for _, s, _, job in found)
            ):
                self.passing[buffer] = buffer.nbytes // sweep.cut.rows
                local[sweep][buffer] = Life(self.passing[buffer] * part_rows[sweep], start, end)
            else:
                shared[buffer] = Life(buffer.nbytes, first, last)
        self.offsets, size = lay_out(shared)
        scratch = 0
        for lives in local.values():
            offsets, needed = lay_out(lives)
            self.offsets.update(offsets)
            scratch = max(scratch, needed)
        self.scratch, self.scratch_stride = (math.ceil(n / _PAGE) * _PAGE for n in (size, scratch))
        self.nbytes = self.scratch + self.scratch_stride * thread_count()

    def words(self, location: Location) -> tuple[int, int, int]:
        buffer, offset = location.buffer, location.element * location.buffer.dtype.itemsize
        if buffer.role == "work":
            return Slot.ARENA, self.offsets[buffer] + offset, self.passing.get(buffer, 0)
        if buffer.role == "constant":
            return Slot.ZERO, buffer.owner.ctypes.data + offset, 0
        first = {"input": len(Slot), "result": self.result_slot}.get(buffer.role)
        return self.variable_slots[buffer] if first is None else first + buffer.owner, offset, 0

    def reserve(self, arena: Arena, results: Sequence[Spec]) -> None:
        needed = self.nbytes + sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in results)
        try:
            np.empty(needed, np.uint8)  # untouched, it costs nothing; the system refuses what could never fit
            arena.reserve(self.nbytes)
        except (MemoryError, ValueError):
            raise too_large(needed, [b for b in self._computed if b not in self.passing]) from None


def too_large(needed: int, buffers: Iterable[Buffer]) -> MemoryError:
    largest = sorted(buffers, key=lambda buffer: -buffer.nbytes)[:3]
    named = ", ".join(f"{_name(buffer)} ({buffer.nbytes / 2**30:.1f} GiB)" for buffer in largest)
    return MemoryError(f"the plan needs {needed / 2**30:.1f} GiB; the largest tensors are {named}")


def _name(buffer: Buffer) -> str:
    written = None if buffer.tensor is None else buffer.tensor.place.written
    return "a partial result" if written is None else f"{written.name} at {written.place.source}"
