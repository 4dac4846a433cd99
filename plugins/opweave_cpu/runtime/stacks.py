"""The stacks of a loop of unknown length. They double when full, and stay between calls."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.backend import threshold
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Local, Value
from opweave_cpu.target import region_tasks

_FIRST_BYTES = threshold(1 << 16, small=1)
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


def most_bytes() -> int:
    """The system grants more memory than it has, and ends a process that uses it. So stacks stop at half."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class Stacks:
    """It is also the fault that the kernel reports when they cannot grow."""

    def __init__(self, row_bytes: Sequence[int], source: Any) -> None:
        self.row_bytes, self._source = row_bytes, source
        # For each task that may run the loop meanwhile: the rows that there is room for, and each address.
        self.table = np.zeros((region_tasks(), 1 + len(row_bytes)), np.int64)
        weakref.finalize(self, _release, self.table).atexit = False

    def opened(self, code: KernelCode, instance: Value) -> Growing:
        return Growing(self, code, instance)

    def error(self, steps: int) -> Exception:
        _release(self.table)
        return MemoryError(
            f"the gradient of a loop keeps {sum(self.row_bytes):,} bytes for each step, and has no room "
            f"for more than {steps:,} steps: bound the loop, or use ow.scan with checkpoints, "
            f"at {self._source}"
        )


def _release(table: np.ndarray) -> None:
    for address in table[:, 1:].ravel().tolist():
        _free(address)
    table[:] = 0


class Growing:
    """One run's stacks, in a kernel that is being written."""

    def __init__(self, stacks: Stacks, code: KernelCode, instance: Value) -> None:
        self._stacks, self._code = stacks, code
        table = code.pointer(code.parameter(stacks.table.ctypes.data))
        self._record = code.element(table, "i64", instance * stacks.table.shape[1])
        self._room, *self._bases = (Local(code.word(self._record, n)) for n in range(stacks.table.shape[1]))

    def bases(self) -> list[Value]:
        return [self._code.pointer(base.get()) for base in self._bases]

    def with_room_for(self, row: Value) -> list[Value]:
        code, each = self._code, max(sum(self._stacks.row_bytes), 1)
        with code.when(row >= self._room.get(), rare=True):
            room = (
                (row * 2)
                .maximum(code.parameter(_FIRST_BYTES // each + 1))
                .minimum(code.parameter(most_bytes() // each))
            )
            self._require(room > row, row)
            for number, (base, size) in enumerate(zip(self._bases, self._stacks.row_bytes, strict=True), 1):
                grown = code.call("ptr", "realloc", code.pointer(base.get()), room * code.parameter(size) + 1)
                address = grown.convert("ptrtoint", "i64")
                self._require(address.differs(0), row)
                base.set(address)
                code.set_word(self._record, number, address)
            self._room.set(room)
            code.set_word(self._record, 0, room)
        return self.bases()

    def _require(self, condition: Value, row: Value) -> None:
        with self._code.when(~condition, rare=True):
            self._code.report(self._stacks, row)
            self._code.leave()
