"""Lays buffers out in one arena, so that those that are never alive together share their bytes."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from opweave.graph.arrays import ALIGNMENT

Key = TypeVar("Key", bound=Hashable)
_HOLES_TRIED = 256  # keeps the time linear where very many buffers are alive


class Life(NamedTuple):
    nbytes: int
    first: int  # the first and the last moment of use
    last: int


def lay_out(lives: Mapping[Key, Life]) -> tuple[dict[Key, int], int]:
    """Return each buffer's offset, and the size of the arena.

    A buffer takes the smallest hole that it fits.
    """
    offsets: dict[Key, int] = {}
    holes: list[tuple[int, int]] = []  # (start, end), sorted
    alive: list[tuple[int, int, int]] = []  # a heap of (last, start, end)
    top = 0
    for key, life in sorted(lives.items(), key=lambda item: (item[1].first, -item[1].nbytes)):
        while alive and alive[0][0] < life.first:
            _free(holes, *heapq.heappop(alive)[1:])
        size = max(-(-life.nbytes // ALIGNMENT), 1) * ALIGNMENT
        fitting = [hole for hole in holes[:_HOLES_TRIED] if hole[1] - hole[0] >= size]
        if fitting:
            start, end = hole = min(fitting, key=lambda hole: hole[1] - hole[0])
            holes.remove(hole)
            if start + size < end:
                bisect.insort(holes, (start + size, end))
        else:
            start = holes.pop()[0] if holes and holes[-1][1] == top else top
            top = start + size
        offsets[key] = start
        heapq.heappush(alive, (life.last, start, start + size))
    return offsets, top


def _free(holes: list[tuple[int, int]], start: int, end: int) -> None:
    at = bisect.bisect(holes, (start, end))
    if at < len(holes) and holes[at][0] == end:
        end = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        at -= 1
        start = holes.pop(at)[0]
    holes.insert(at, (start, end))
