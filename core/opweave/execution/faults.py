"""The faults that kernels report while they run, and the errors that they become."""

from __future__ import annotations

import ctypes
import pickle
from dataclasses import dataclass
from typing import TypeAlias

from opweave.errors import NotFiniteError
from opweave.graph.source_info import Source
from opweave.ir.steps import IndexCheck


@dataclass(frozen=True)
class BadIndex:
    """An index is out of range. The kernel reports the index."""

    check: IndexCheck
    source: Source | None

    def error(self, index: int) -> Exception:
        op, size = self.check
        return IndexError(f"{op}: index {index} is out of range for size {size}, at {self.source}")


class _ExceptionRecord(ctypes.Structure):
    _fields_ = (("pickle", ctypes.c_void_p), ("size", ctypes.c_int32))


@dataclass(frozen=True)
class Raised:
    """An author's function raised. The kernel reports the address of Numba's record of the exception."""

    op: str
    source: Source | None

    def error(self, record: int) -> Exception:
        if record == 1:
            return RuntimeError(f"{self.op}: the kernel failed, at {self.source}")
        found = _ExceptionRecord.from_address(record)
        kind, args, _ = pickle.loads(ctypes.string_at(found.pickle, found.size))
        words = [str(arg) for arg in args or () if isinstance(arg, str | int | float)]
        return (kind or RuntimeError)(
            f"{self.op}: {' '.join(words) or 'raised in the kernel'}, at {self.source}"
        )


@dataclass(frozen=True)
class NotFinite:
    """A checked value is NaN or infinite."""

    def error(self, _value: int = 0) -> Exception:
        return NotFiniteError()


Fault: TypeAlias = BadIndex | Raised | NotFinite
