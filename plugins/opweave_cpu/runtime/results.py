"""Memory for a call's results.

A large result starts on a cache line, and takes the place of an earlier one that nobody holds any more.
Fresh memory would cost a page fault for every 4 KiB, which is more than most kernels take to fill it.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable

import numpy as np

from opweave.backend import ALIGNMENT

_LARGE, _TOO_LARGE_TO_KEEP = 32 << 10, 256 << 20  # bytes
_ROOMY = 4  # times its own size, the memory that a result may keep alive where sizes vary
_KEPT = 2  # for each result: a caller usually holds one while the next is computed


def _references(rooms: list[tuple[np.ndarray, int]], number: int) -> int:
    return sys.getrefcount(rooms[number][0])


_UNUSED = _references([(np.empty(0), 0)], 0)


class Results:
    """Shared by all plans of one function, so that what it keeps does not grow with their number."""

    def __init__(self) -> None:
        self._rooms: dict[int, list[tuple[np.ndarray, int]]] = {}  # by position: bytes, and where they align

    def maker(self, position: int, shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < _LARGE:
            return functools.partial(np.empty, shape, dtype)
        return functools.partial(
            _recycled, self._rooms.setdefault(position, []), shape, dtype, nbytes + ALIGNMENT
        )


def _recycled(
    rooms: list[tuple[np.ndarray, int]], shape: tuple[int, ...], dtype: np.dtype, size: int
) -> np.ndarray:
    # Every view of a result refers to its room, so the count shows whether any is left.
    for number in range(len(rooms)):
        if size <= rooms[number][0].size <= _ROOMY * size and _references(rooms, number) == _UNUSED:
            return np.ndarray(shape, dtype, *rooms[number])
    room = np.empty(size, np.uint8)
    start = -room.ctypes.data % ALIGNMENT
    if size < _TOO_LARGE_TO_KEEP:
        rooms[:] = [(room, start), *rooms[: _KEPT - 1]]
    return np.ndarray(shape, dtype, room, start)
