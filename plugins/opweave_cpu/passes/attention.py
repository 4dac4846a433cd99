"""Chooses the blocks in which attention goes through its scores."""

from __future__ import annotations

import math

from opweave.backend import Blocking, threshold
from opweave_cpu.target import machine_cpus

_FEWEST, _MOST = threshold(64, small=2), threshold(144, small=3)  # rows of a block
_SCORES = 1 << 20  # of a block, unless it would have too few rows
_BANDS, _GRAIN = threshold(8, small=3), threshold(64, small=1)  # each band has its own copy of the kernels


def choose_blocking(heads: int, rows: int, columns: int, *, threads: bool) -> Blocking:
    """Give every CPU as many tasks as the others, and if possible cut the rows without a remainder."""
    cpus = machine_cpus() if threads else 1
    even = heads % cpus == 0 or heads >= 4 * cpus
    shares = 1 if even else max(1, min(cpus // math.gcd(heads, cpus), rows // _MOST))
    most = min(max(_SCORES // columns, _FEWEST), _MOST)
    turns = range(math.ceil(rows / (shares * most)), rows // (shares * _FEWEST) + 1)
    count = shares * next((n for n in turns if rows % (n * shares) == 0), turns.start)
    return Blocking(math.ceil(rows / count), shares, math.ceil(columns / (_BANDS * _GRAIN)) * _GRAIN)
