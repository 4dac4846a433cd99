"""Finds the work that gives the same result at every call, such as packing weights that are only read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from opweave.backend import Buffer
from opweave_cpu.schedule.jobs import Job
from opweave.backend import CONSTANT
from opweave.backend import Tensor
from opweave.backend import VARIABLE

_GROWTH = 2  # what is kept between calls is at most this many times the size of what it was made from


def on_constants(jobs: Sequence[Job]) -> tuple[list[Job], list[Job]]:
    """The jobs that depend on constants alone, and the others."""
    return _parted(jobs, lambda job: any(b.role not in ("constant", "work") for b in job.aligned))


def on_resting_variables(jobs: Sequence[Job], updated: Collection[Tensor]) -> tuple[list[Job], list[Job]]:
    """The jobs that depend only on variables that are not `updated`, and the others."""

    def changes(buffer: Buffer) -> bool:
        return (
            buffer.owner in updated if buffer.role == "variable" else buffer.role not in ("constant", "work")
        )

    def moves(job: Job) -> bool:
        written = job.written
        read = sum(buffer.nbytes for buffer in job.aligned if buffer not in written)
        return any(map(changes, job.aligned)) or any(0 < _GROWTH * read < b.nbytes for b in written)

    return _parted(jobs, moves)


def _parted(jobs: Sequence[Job], moves: Callable[[Job], bool]) -> tuple[list[Job], list[Job]]:
    """A job must run at every call if it reads, or also writes, a buffer that such a job writes."""
    users: dict[Buffer, list[Job]] = defaultdict(list)
    for job in jobs:
        for buffer in job.aligned:
            users[buffer].append(job)
    stack = [job for job in jobs if job.has_effect or moves(job)]
    moving = set(stack)
    while stack:
        for buffer in stack.pop().written:
            found = [job for job in users.pop(buffer, ()) if job not in moving]
            moving.update(found)
            stack += found
    return [job for job in jobs if job not in moving], [job for job in jobs if job in moving]


class Resting:
    """The same question about tensors, before there are jobs. It is shown each one after its inputs."""

    def __init__(self, updated: Collection[Tensor]) -> None:
        self._updated, self._derived = updated, set[Tensor]()

    def see(self, node: Tensor) -> None:
        if any(map(self.has, node.inputs)) and all(x.op is CONSTANT or self.has(x) for x in node.inputs):
            self._derived.add(node)

    def has(self, tensor: Tensor) -> bool:
        return tensor not in self._updated if tensor.op is VARIABLE else tensor in self._derived
