"""Separates the jobs that need not run at every call from those that must."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from opweave.backend import Buffer, Changes, Invariance, Result, Update
from opweave_cpu.schedule.jobs import Job


def split_off(jobs: Sequence[Job], invariance: Invariance, most: Changes) -> tuple[list[Job], list[Job]]:
    """Return the jobs whose buffers change no more often than `most`, and the others.

    A job is among the others too if it reads, or also writes, a buffer that one of them writes.
    """

    def changes_more(buffer: Buffer) -> bool:
        if isinstance(buffer.role, Result | Update):
            return True
        return buffer.tensor is not None and invariance.of(buffer.tensor) > most

    users: dict[Buffer, list[Job]] = defaultdict(list)
    for job in jobs:
        for buffer in job.buffers:
            users[buffer].append(job)
    stack = [
        job for job in jobs if job.has_effect or job.item.is_dynamic or any(map(changes_more, job.buffers))
    ]
    others = set(stack)
    while stack:
        for buffer in stack.pop().written:
            found = [job for job in users.pop(buffer, ()) if job not in others]
            others.update(found)
            stack += found
    return [job for job in jobs if job not in others], [job for job in jobs if job in others]
