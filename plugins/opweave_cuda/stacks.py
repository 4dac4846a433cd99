"""The stacks of a loop whose steps are not known beforehand. They grow by chunks, and stay between calls."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import numpy as np

from opweave.backend import threshold
from opweave_cuda import driver

_CHUNK_BYTES = threshold(1 << 20, small=16)

_handles = itertools.count(1)
_by_handle: weakref.WeakValueDictionary[int, Stack] = weakref.WeakValueDictionary()


class Stack:
    """The host gives each step the address of its row, so the rows need not be adjacent and never move."""

    def __init__(self, row_bytes: int) -> None:
        self.row_bytes = row_bytes
        self.handle = next(_handles)  # what stands for it among the tensors
        self._rows_per_chunk = max(_CHUNK_BYTES // max(row_bytes, 1), 1)
        self._chunks: list[tuple[int, Any]] = []  # each with its address
        _by_handle[self.handle] = self

    @staticmethod
    def of(handle: int) -> Stack:
        return _by_handle[handle]

    def address(self, row: int) -> int:
        """Return where a row lies, making room for it if need be."""
        chunk, within = divmod(row, self._rows_per_chunk)
        while chunk >= len(self._chunks):
            memory = driver.allocate((self._rows_per_chunk * self.row_bytes,), np.uint8)
            self._chunks.append((driver.address_of(memory), memory))
        return self._chunks[chunk][0] + within * self.row_bytes

    def release(self) -> None:
        driver.stream().synchronize()
        self._chunks = []
