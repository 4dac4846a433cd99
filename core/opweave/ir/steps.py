"""The steps that a loop nest takes at each of its points.

A step is one value. It names the steps that it reads by their positions in the nest, and they come before it.
Its `dtype` is None if it is the state of a reduction, whose type Numba decides; `scalar.step_types` finds it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opweave.dtypes import computed_as, is_bool, is_integer
from opweave.graph.indices import Axis, Index
from opweave.ir.buffers import Access, Buffer
from opweave.registry import core_ops

Renumber: TypeAlias = Callable[[int], int]
Reindex: TypeAlias = Callable[[Index], Index]


class BoundArgument(NamedTuple):
    """An attribute that is compiled into a scalar function."""

    position: int
    value: Any


class Scalar(NamedTuple):
    """An author's scalar function, with its literals typed as `dtype`."""

    op: str
    function: Callable[..., Any]
    dtype: np.dtype
    bound: tuple[BoundArgument, ...] = ()
    bound_key: Hashable = ()  # tells apart bound values that are equal but act otherwise: 1 and 1.0

    def arguments(self, operands: Sequence[Any], wrap: Callable[[Any], Any]) -> list[Any]:
        """Return `operands` with `wrap` of each bound value in its place."""
        arguments = list(operands)
        for position, value in self.bound:
            arguments.insert(position, wrap(value))
        return arguments


def addition(dtype: np.dtype) -> Scalar:
    """Return the function with which a `Store` adds."""
    op = core_ops.logical_or if is_bool(dtype) else core_ops.add
    return Scalar(op.name, op.function, computed_as(dtype))


class _Step:
    """What a pass may ask of any step. Steps never change, but frozen ones take thrice as long to make."""

    __slots__ = ()

    operands: Any = ()
    indices: Any = ()
    accesses: Any = ()  # these leave out the index tensors that its indices read


@dataclass(slots=True, unsafe_hash=True)
class Literal(_Step):
    dtype: np.dtype
    bits: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.bits, self.dtype)[0]

    def remapped(self, _step: Renumber, _index: Reindex) -> Literal:
        return self


class IndexCheck(NamedTuple):
    op: str
    size: int


@dataclass(slots=True, unsafe_hash=True)
class IndexValue(_Step):
    """An index as a number. With a `check`, one that is negative or not below the size is a fault."""

    index: Index
    check: IndexCheck | None = None

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int64)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    def remapped(self, _step: Renumber, index: Reindex) -> IndexValue:
        return IndexValue(index(self.index), self.check)


@dataclass(slots=True, unsafe_hash=True)
class Load(_Step):
    """An element of a buffer. Outside `guard` nothing is read, and any value will do."""

    buffer: Buffer
    offset: Index
    guard: Index = field(hash=False)

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.offset, self.guard

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (Access(self.buffer, self.offset, self.guard),)

    def remapped(self, _step: Renumber, index: Reindex) -> Load:
        return Load(self.buffer, index(self.offset), index(self.guard))


@dataclass(slots=True, unsafe_hash=True)
class Select(_Step):
    """`value` where `guard` holds, and `fill` elsewhere."""

    dtype: np.dtype
    value: int
    fill: int
    guard: Index

    @property
    def operands(self) -> tuple[int, ...]:
        return self.value, self.fill

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.guard,)

    def remapped(self, step: Renumber, index: Reindex) -> Select:
        return Select(self.dtype, step(self.value), step(self.fill), index(self.guard))


@dataclass(slots=True, unsafe_hash=True)
class _Unary(_Step):
    dtype: np.dtype
    value: int

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.value,)

    def remapped(self, step: Renumber, _index: Reindex) -> Any:
        return type(self)(self.dtype, step(self.value))


class Cast(_Unary):
    """`value` converted as by NumPy's `astype`."""

    __slots__ = ()


class CheckFinite(_Unary):
    """`value` itself. If it is not finite, that is a fault."""

    __slots__ = ()


@dataclass(slots=True, unsafe_hash=True)
class Apply(_Step):
    """A scalar function of earlier steps. Outside `guard` it must neither raise nor hang."""

    dtype: np.dtype | None
    function: Scalar
    arguments: tuple[int, ...]
    guard: Index = field(hash=False)

    @property
    def operands(self) -> tuple[int, ...]:
        return self.arguments

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.guard,)

    def remapped(self, step: Renumber, index: Reindex) -> Apply:
        return Apply(self.dtype, self.function, tuple(map(step, self.arguments)), index(self.guard))


@dataclass(slots=True, unsafe_hash=True)
class Reduce(_Step):
    """The states of all points along the reduction axes, combined from `start` in any order and grouping."""

    state: int
    combine: Scalar
    start: Any  # a number, or a tuple with one for each part of the state
    dtype = None

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.state,)

    def remapped(self, step: Renumber, _index: Reindex) -> Reduce:
        return Reduce(step(self.state), self.combine, self.start)


@dataclass(slots=True, unsafe_hash=True)
class Scan(_Step):
    """At each point, the states up to it along the reduction axis, combined as (earlier, later)."""

    state: int
    combine: Scalar
    start: Any
    reverse: bool
    dtype = None

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.state,)

    def remapped(self, step: Renumber, _index: Reindex) -> Scan:
        return Scan(step(self.state), self.combine, self.start, self.reverse)


@dataclass(slots=True, unsafe_hash=True)
class Contract(_Step):
    """The sum of `left * right` along the reduction axes, added up in the dtype `accumulator`."""

    dtype: np.dtype
    left: Access
    right: Access
    accumulator: np.dtype
    tiling: Any = None  # what the device decided about this contraction

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.left.offset, self.right.offset

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.left, self.right

    @property
    def in_pairs(self) -> bool:
        """Whether each element of the operands is a word that holds two terms in bfloat16."""
        return is_integer(self.left.buffer.dtype) and not is_integer(self.dtype)

    def remapped(self, _step: Renumber, index: Reindex) -> Contract:
        left, right = (Access(operand.buffer, index(operand.offset)) for operand in self.accesses)
        return Contract(self.dtype, left, right, self.accumulator, self.tiling)


@dataclass(slots=True, unsafe_hash=True)
class Store(_Step):
    """Writes `value` where `guard` holds, or adds it. Of writes to one place, the last point's wins."""

    value: int
    buffer: Buffer
    offset: Index
    guard: Index = field(hash=False)
    adds: bool = False

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.value,)

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.offset, self.guard

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (Access(self.buffer, self.offset, self.guard, writes=True),)

    def remapped(self, step: Renumber, index: Reindex) -> Store:
        return Store(step(self.value), self.buffer, index(self.offset), index(self.guard), self.adds)


@dataclass(slots=True, unsafe_hash=True)
class StorePartial(_Step):
    """Combines a state into a task's partial result. Only a device that splits a reduction makes these."""

    state: int
    buffers: tuple[Buffer, ...]  # one for each part of the state
    offset: Index
    combine: Scalar
    dtype = None

    @property
    def operands(self) -> tuple[int, ...]:
        return (self.state,)

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset,)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(Access(buffer, self.offset, writes=True) for buffer in self.buffers)

    def remapped(self, step: Renumber, index: Reindex) -> StorePartial:
        return StorePartial(step(self.state), self.buffers, index(self.offset), self.combine)


@dataclass(slots=True, unsafe_hash=True)
class Pack(_Step):
    """A state made of its parts. Only a device that splits a reduction makes these."""

    parts: tuple[int, ...]
    dtype = None

    @property
    def operands(self) -> tuple[int, ...]:
        return self.parts

    def remapped(self, step: Renumber, _index: Reindex) -> Pack:
        return Pack(tuple(map(step, self.parts)))


Reducer: TypeAlias = Reduce | Scan | Contract
Step: TypeAlias = (
    Literal | IndexValue | Load | Select | Cast | CheckFinite | Apply | Reducer | Store | StorePartial | Pack
)


class StepList:
    """A growing list of steps in which equal steps are one."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        number = self._numbers.setdefault(step, len(self.steps))
        if number == len(self.steps):
            self.steps.append(step)
        return number

    def extend(
        self, steps: Sequence[Step], axes: Mapping[Axis, Index], known: Callable[[int, Step], int | None]
    ) -> list[int]:
        """Add `steps` over other axes, except those for which `known` names a step that is already here."""
        numbers: list[int] = []
        renumbered = numbers.__getitem__
        moved = (lambda index: index.substitute(axes)) if axes else (lambda index: index)
        for number, step in enumerate(steps):
            found = known(number, step)
            if found is None:
                found = self.add(step.remapped(renumbered, moved))
            numbers.append(found)
        return numbers
