"""The memory that loop nests read and write, and the role that each buffer has in a call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from opweave.graph.bounds import at_most
from opweave.graph.indices import ALWAYS, Axis, Index, along, bounds_where
from opweave.graph.memo import memoised
from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable


@dataclass(frozen=True)
class Input:
    """The buffer is the feed at `position`, and is never written."""

    position: int
    name: ClassVar = "input"


@dataclass(frozen=True)
class Result:
    """The buffer is the result at `position`, which the caller gets."""

    position: int
    name: ClassVar = "result"


@dataclass(frozen=True, eq=False)
class Current:
    """The buffer holds a variable's value. Only a nest that is `in_place` writes it."""

    variable: Variable
    name: ClassVar = "variable"


@dataclass(frozen=True, eq=False)
class Update:
    """The buffer takes a variable's next value, and becomes the current one when the call has succeeded."""

    variable: Variable
    name: ClassVar = "update"


@dataclass(frozen=True, eq=False)
class Constant:
    """The buffer holds `array`, which is contiguous and is never written."""

    array: np.ndarray
    name: ClassVar = "constant"


@dataclass(frozen=True)
class Temporary:
    """The buffer is working memory, which the device lays out as it likes."""

    name: ClassVar = "work"


Role: TypeAlias = Input | Result | Current | Update | Constant | Temporary
_WORK = Temporary()


@dataclass(eq=False, slots=True)
class Buffer:
    """Flat memory for one tensor."""

    size: int
    dtype: np.dtype
    role: Role = _WORK
    tensor: Tensor | None = field(default=None, repr=False)  # None for a device's own partial results

    @staticmethod
    def of(tensor: Tensor, role: Role | None = None) -> Buffer:
        return Buffer(tensor.size, tensor.dtype, role or _WORK, tensor)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def temporary(self) -> bool:
        return isinstance(self.role, Temporary)


class Access(NamedTuple):
    """A read or a write of `buffer[offset]`, at the points where `guard` holds."""

    buffer: Buffer
    offset: Index
    guard: Index = ALWAYS
    writes: bool = False

    def stays_in_its_row(self, row: Axis, axes: Mapping[Axis, Index]) -> bool:
        """Say whether each index of `row` touches only its own equal slice of the buffer.

        `axes` gives the nest's axes in terms of `row` and others.
        """
        return _stays_in_its_row(self.buffer.size, self.offset, self.guard, row, *axes.items())


@memoised
def _stays_in_its_row(size: int, offset: Index, guard: Index, row: Axis, *moves: tuple[Axis, Index]) -> bool:
    width, rest = divmod(size, row.extent)
    if rest:
        return False
    axes = dict(moves)
    low, high = bounds_where(offset.substitute(axes) - along(row) * width, guard.substitute(axes))
    return at_most(0, low) and at_most(high + 1, width)
