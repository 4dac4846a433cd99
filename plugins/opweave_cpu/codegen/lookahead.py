"""While a contraction computes, it fetches what the next part of its sweep will read and write.

The sweep's other kernels do little but move data, so on their own they would wait for memory while the
contraction leaves it idle.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opweave.backend import Buffer, hint
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Local

LINE_BYTES = 64
_MOST_LINES = 48  # for one tile; more would fill the queue of misses and stall the contraction


class Lookahead(NamedTuple):
    """An argument: the address of a count and of that many `Stream`s, for a contraction of `tiles` tiles."""

    tiles: int


class Stream(NamedTuple):
    slot: int
    offset: int
    row_bytes: int
    skipped: int  # bytes of each row's worth that earlier contractions of the sweep fetch
    step: int  # bytes to fetch for each tile


def streams(
    places: Sequence[tuple[Buffer, int, int]], rows: int, tiles: int, earlier: float, share: float
) -> list[int]:
    """Return the table for a contraction that does `share` of its sweep's contractions, after `earlier`."""
    found, budget = [], _MOST_LINES * LINE_BYTES
    for buffer, slot, offset in places:
        row = buffer.nbytes // rows
        step = min(budget, math.ceil(hint(buffer.nbytes) * share / tiles / LINE_BYTES) * LINE_BYTES)
        budget -= step
        found += [Stream(slot, offset, row, int(hint(row) * earlier), step)] if step else []
    return [len(found), *(word for stream in found for word in stream)]


class Fetcher:
    def __init__(self, code: KernelCode, tiles: int) -> None:
        self.code, self.table = code, code.pointer(code.parameter(Lookahead(tiles)))
        self.done = Local(code.integer(0))

    def fetch_some(self) -> None:
        code, arguments = self.code, self.code.arguments
        with code.loop(0, code.word(self.table, 0)) as number:
            words = (
                code.word(self.table, number * len(Stream._fields) + (1 + n))
                for n in range(len(Stream._fields))
            )
            slot, offset, row, skipped, step = words
            part = arguments["high"] * row + (arguments["high"] - arguments["low"]) * skipped
            start = code.word(arguments["slots"], slot) + offset + part + self.done.get() * step
            with code.loop(start, start + step, LINE_BYTES, runs=True) as address:
                code.prefetch(code.pointer(address), locality=2)
        self.done.set(self.done.get() + 1)
