"""The memory of a plan: each tensor's, and how much is alive as a call goes on."""

from collections import Counter

import numpy as np

from opweave import Memory
from opweave_inspector.measures.plan import Placement, TimedPlan
from opweave_inspector.schema import MemoryRow, MemoryUse
from opweave_inspector.view.planned import memory_name
from opweave_inspector.view.wording import shape_text

_MOST_ROWS, _MOST_POINTS = 100, 200
_TOTALS = {
    "variable": "variables",
    "update": "new values",
    "input": "feeds",
    "result": "results",
    "constant": "constants",
}


def memory_use(plan: TimedPlan, placement: Placement) -> MemoryUse:
    memories: dict[int, Memory] = {}
    first_use: dict[int, int] = {}  # by the kernel's index
    last_use: dict[int, int] = {}
    for index, kernel in enumerate(plan.kernels):
        for memory in (*kernel.reads, *kernel.writes):
            memories[memory.key] = memory
            first_use.setdefault(memory.key, index)
            last_use[memory.key] = len(plan.kernels) - 1 if memory.cached else index

    held = {key for key, memory in memories.items() if memory.role == "work" and not memory.tile_buffer}
    changes = np.zeros(len(plan.kernels) + 1, int)
    for key in held:
        changes[first_use[key]] += memories[key].nbytes
        changes[last_use[key] + 1] -= memories[key].nbytes
    alive = changes.cumsum()[:-1]
    peak = int(alive.argmax())

    def row(memory: Memory) -> MemoryRow:
        first, last = first_use[memory.key], last_use[memory.key]
        role = "in cache" if memory.tile_buffer else memory.role
        at_peak = memory.key in held and first <= peak <= last
        name = memory_name(memory, *plan.names, f"for {plan.labels[first]}")
        shape = shape_text(memory.shape)
        return MemoryRow(name, shape, memory.dtype, role, memory.nbytes, at_peak, placement.nodes(first))

    by_role: Counter[str] = Counter()
    for memory in memories.values():
        by_role[memory.role] += memory.nbytes
    totals = [
        ("arena", plan.timings.arena_bytes),
        *((t, by_role[r]) for r, t in _TOTALS.items() if by_role[r]),
    ]
    largest = sorted(memories.values(), key=lambda memory: (memory.tile_buffer, -memory.nbytes))[:_MOST_ROWS]
    points = [int(part.max()) for part in np.array_split(alive, min(len(alive), _MOST_POINTS))]
    rows = list(map(row, largest))
    return MemoryUse(totals, int(alive[peak]), plan.labels[peak], points, rows, len(memories) - len(rows))
