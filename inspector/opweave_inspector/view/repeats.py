"""Finds stretches of a sequence that repeat, such as the steps of an unrolled loop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_PERIOD, _FEWEST_COPIES, _MOST_CANDIDATES = 160, 3, 4000


class Repeat(NamedTuple):
    start: int
    period: int
    copies: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.copies


def find_repeats(codes: Sequence[int]) -> list[Repeat]:
    """Return the repeats in order, without overlap. The longest wins, and then the shortest period."""
    sequence, candidates = np.array(codes, np.int64), []
    for period in range(1, min(len(codes) // _FEWEST_COPIES, _LONGEST_PERIOD) + 1):
        matches = np.concatenate(([False], sequence[period:] == sequence[:-period], [False]))
        starts, stops = np.flatnonzero(matches[1:] != matches[:-1]).reshape(-1, 2).T
        long = stops - starts >= (_FEWEST_COPIES - 1) * period
        candidates += [
            (start - stop - period, period, start)
            for start, stop in zip(starts[long].tolist(), stops[long].tolist(), strict=True)
        ]
    taken, found = np.zeros(len(codes), bool), []
    for shortfall, period, start in sorted(candidates)[:_MOST_CANDIDATES]:
        free = start + np.flatnonzero(~taken[start : start - shortfall])
        if len(free) >= _FEWEST_COPIES * period and free[-1] - free[0] < len(free):
            found.append(Repeat(int(free[0]), period, len(free) // period))
            taken[found[-1].start : found[-1].stop] = True
    return sorted(found)
