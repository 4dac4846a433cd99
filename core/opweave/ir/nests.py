"""A fused group: loops over some axes, and the steps to take at each point. Devices print these.

axes i0<128 i1<10, folded i1          # the loops may run in any order
0 load   logits[10*i0 + i1]
1 load   top[i0]
2 apply  subtract(0, 1)
3 apply  exp(2)
4 store  e[10*i0 + i1] = 3
5 fold   sum(3)                       # over the folded axes; steps that read it run after them
6 store  total[i0] = 5
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opweave.ir.axes import merged, split_axes
from opweave.graph.indices import ALWAYS, Axis, Index
from opweave.graph.tensor import Tensor


@dataclass(eq=False)
class Buffer:
    """Memory for one tensor. `role` is input, variable, constant, result, update or work."""

    size: int
    dtype: np.dtype
    role: str = "work"
    owner: Any = None  # the input's or result's position, the variable, or the constant's array
    tensor: Tensor | None = field(default=None, repr=False)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Scalar(NamedTuple):
    """An author's scalar function, with its literals typed as `dtype` and its other attributes bound."""

    op: str
    function: Callable[..., Any]
    dtype: np.dtype
    bound: tuple[tuple[int, Any], ...] = ()  # (position among the arguments, value)
    exactly: Hashable = ()  # tells bound values apart that are equal but act otherwise: 1 and 1.0


class Fold(NamedTuple):
    combine: Scalar
    start: Any
    running: bool = False  # give the state after each element, not only the last


class Step(NamedTuple):
    """One value, from earlier steps' (`args`) and from indices.

    kind      args           indices          detail
    constant                                  its bytes
    index                    value            None, or (op, size) to check it against
    load                     offset, guard    the buffer
    select    value, fill    guard
    cast      value
    finite    value                           reports a fault if the value is not
    apply     arguments      guard            Scalar; with no dtype the value is a reduction's state
    state     components
    fold      state                           Fold
    dot                      two offsets      (buffer, buffer, the device's tiling)
    store     value          offset, guard    (buffer, "set" or "add")
    carry     state          offset           (buffers, Scalar): combine into a task's partial result
    """

    kind: str
    dtype: Any = None
    args: tuple[int, ...] = ()
    indices: tuple[Index, ...] = ()
    detail: Any = None


class Access(NamedTuple):
    buffer: Buffer
    offset: Index
    guard: Index = ALWAYS
    writes: bool = False


class Steps:
    """A growing list of steps in which equal steps are one."""

    def __init__(self) -> None:
        self.list: list[Step] = []
        self._numbers: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        if step not in self._numbers:
            self._numbers[step] = len(self.list)
            self.list.append(step)
        return self._numbers[step]

    def extend(
        self, steps: Sequence[Step], axes: Mapping[Axis, Index], known: Callable[[int, Step], int | None]
    ) -> list[int]:
        """Add `steps` over other axes, except those for which `known` names a step that is already here."""
        numbers: list[int] = []
        for number, step in enumerate(steps):
            found = known(number, step)
            if found is None:
                indices = tuple(index.substitute(axes) for index in step.indices)
                found = self.add(step._replace(args=tuple(numbers[a] for a in step.args), indices=indices))
            numbers.append(found)
        return numbers


@dataclass(frozen=True, eq=False)
class Nest:
    axes: tuple[Axis, ...]  # in the order of the tensors' dimensions
    folded: frozenset[Axis]
    steps: tuple[Step, ...]
    tensors: tuple[Tensor, ...] = ()  # what it computes
    in_place: bool = False  # it changes a variable's live buffer, so it runs after all else has succeeded
    piece: bool = False  # other loops write the rest of its buffer, in any order
    backwards: bool = False  # a running fold goes from the end

    @property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis not in self.folded)

    @property
    def points(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def source(self) -> Any:
        """The user's line that its faults are reported at."""
        return self.tensors[0].place.source if self.tensors else None

    @cached_property
    def product(self) -> Step | None:
        return next((step for step in self.steps if step.kind == "dot"), None)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(access for step in self.steps for access in accesses_of(step))

    def pruned(self, needed: Callable[[Step], bool]) -> Nest:
        """Only the stores that `needed` accepts, and the steps that they read."""
        live: set[int] = set()
        for number in reversed(range(len(self.steps))):
            step = self.steps[number]
            if number in live or (step.kind in ("store", "carry") and needed(step)):
                live.update((number, *step.args))
        steps = Steps()
        steps.extend(self.steps, {}, lambda number, _: None if number in live else -1)
        return replace(self, steps=tuple(steps.list))

    def normalised(self, fixed: Collection[Axis] = ()) -> Nest:
        """The same work on as few and as plain axes as possible. Those in `fixed` stay as they are."""
        distinct = list(dict.fromkeys(index for step in self.steps for index in step.indices))
        if any(step.kind == "fold" and step.detail.running for step in self.steps):
            fixed = self.folded
        pieces, indices = split_axes([axis for axis in self.axes if axis.extent != 1], distinct, fixed)
        axes: list[Axis] = []
        folded = {piece for axis in pieces if axis in self.folded for piece in pieces[axis]}
        for axis in (piece for parts in pieces.values() for piece in parts):
            alike = (
                axes
                and (axes[-1] in folded) == (axis in folded)
                and axis not in fixed
                and axes[-1] not in fixed
            )
            both = merged(axes[-1], axis, indices) if alike else None
            if both is None:
                axes.append(axis)
            else:
                axes[-1], indices = both
                folded.update(axes[-1:] if axis in folded else ())
        new = dict(zip(distinct, indices, strict=True))
        steps = tuple(step._replace(indices=tuple(new[i] for i in step.indices)) for step in self.steps)
        return replace(self, axes=tuple(axes), folded=frozenset(folded.intersection(axes)), steps=steps)


@dataclass(frozen=True, eq=False)
class Call:
    """A general or host op: whole buffers in, whole buffers out."""

    node: Tensor
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]  # the results, then any scratch
    shapes: tuple[tuple[int, ...], ...]  # of the inputs and outputs

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.node,)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        anywhere = Index({Axis(-2, 2**62): 1})
        return (
            *(Access(b, anywhere) for b in self.inputs),
            *(Access(b, anywhere, writes=True) for b in self.outputs),
        )


def accesses_of(step: Step) -> Iterator[Access]:
    if step.kind == "load":
        yield Access(step.detail, step.indices[0], step.indices[1])
    elif step.kind == "store":
        yield Access(step.detail[0], step.indices[0], step.indices[1], writes=True)
    elif step.kind == "dot":
        yield from map(Access, step.detail[:2], step.indices)
    elif step.kind == "carry":
        yield from (Access(buffer, step.indices[0], writes=True) for buffer in step.detail[0])
    for index in step.indices:
        yield from (
            Access(call.detail.source, call.arguments[0]) for call in index.calls() if call.kind == "read"
        )
