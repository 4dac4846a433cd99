"""The faults that kernels report while they run, and the errors that they become."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from opweave.errors import NotFiniteError
from opweave.graph.place import Source
from opweave.ir.steps import IndexCheck
from opweave.scalar.functions import raised_by


@dataclass(frozen=True)
class BadIndex:
    """An index is out of range. The kernel reports the index."""

    check: IndexCheck
    source: Source | None

    def error(self, index: int) -> Exception:
        op, size = self.check
        return IndexError(f"{op}: index {index} is out of range for size {size}, at {self.source}")


@dataclass(frozen=True)
class Raised:
    """An author's function raised. The kernel reports the address of Numba's record of the exception."""

    op: str
    source: Source | None

    def error(self, record: int) -> Exception:
        return raised_by(self.op, record, self.source)


@dataclass(frozen=True)
class NotFinite:
    """A checked value is NaN or infinite."""

    def error(self, _value: int = 0) -> Exception:
        return NotFiniteError()


Fault: TypeAlias = BadIndex | Raised | NotFinite
