"""Loop nests, which are what a device turns into kernels, and the block that lists them in order.

    for i0<128, reduce i1<10               # the loops may run in any order
      %0 = load input0[10*i0 + i1]
      %1 = exp(%0)
      store result0[10*i0 + i1] = %1
      %3 = reduce sum(%1)                  # the steps that read it run once for each i0
      store result1[i0] = %3

An axis's extent is what bounds every index. A device may read it at run time, as the CPU does.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from opweave.graph.dynamic import dynamic_in
from opweave.graph.indices import Axis, Index
from opweave.graph.memo import cached_property
from opweave.graph.source_info import Source
from opweave.graph.tensor import Tensor
from opweave.ir.axes import simpler_axes
from opweave.ir.buffers import Access, Buffer
from opweave.ir.steps import Contract, Reducer, Scan, Step, StepList, Store, StorePartial

T = TypeVar("T")

_ANYWHERE = Index({Axis(-2, 2**62): 1})


@dataclass(eq=False)  # like its steps, it never changes
class Nest:
    axes: tuple[Axis, ...]  # in the order of the tensors' dimensions
    reduction_axes: tuple[Axis, ...]  # some of `axes`, in the same order
    steps: tuple[Step, ...]
    tensors: tuple[Tensor, ...] = ()  # what it computes
    in_place: bool = False  # it changes a variable's current value, so it runs after all else has succeeded
    piece: bool = False  # other nests write the rest of its buffer, in any order
    overwrites: bool = False  # it changes what earlier items read, so no item may move past it

    @property
    def parallel_axes(self) -> tuple[Axis, ...]:
        reduced = self.reduction_axes
        return tuple([axis for axis in self.axes if axis not in reduced]) if reduced else self.axes

    @cached_property
    def points(self) -> int:
        return math.prod([axis.extent for axis in self.axes])

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether any number in it is a dynamic size."""
        sizes = [self.points, *[access.buffer.size for access in self.accesses]]
        return bool(dynamic_in(sizes)) or any(index.is_dynamic for index in self.indices)

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        """Those of all its steps, each once."""
        return tuple(dict.fromkeys([index for step in self.steps for index in step.indices]))

    @property
    def source(self) -> Source | None:
        """The user's line that its faults are reported at."""
        return self.tensors[0].info.source if self.tensors else None

    @cached_property
    def reducers(self) -> dict[int, Reducer]:
        """Its reductions, scans and contraction, by position. Their axes are gone if they had size 1."""
        return {number: step for number, step in enumerate(self.steps) if isinstance(step, Reducer)}

    @property
    def contraction(self) -> Contract | None:
        return self._first(Contract)

    @property
    def scan(self) -> Scan | None:
        return self._first(Scan)

    def _first(self, kind: type[T]) -> T | None:
        for step in self.reducers.values():
            if isinstance(step, kind):
                return step
        return None

    @cached_property
    def epilogue(self) -> frozenset[int]:
        """The positions of the reducers, and of the steps that come after them because they read one."""
        after = set(self.reducers)
        for number, step in enumerate(self.steps):
            if not after.isdisjoint(step.operands):
                after.add(number)
        return frozenset(after)

    @cached_property
    def stores(self) -> dict[int, Store]:
        return {number: step for number, step in enumerate(self.steps) if isinstance(step, Store)}

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple([access for step in self.steps for access in accesses_of(step)])

    def pruned(self, needed: Callable[[Store], bool]) -> Nest:
        """Return the nest with only the stores that `needed` accepts, and the steps that they read."""
        live: set[int] = set()
        for number, step in reversed(list(enumerate(self.steps))):
            if number in live or type(step) is StorePartial or (type(step) is Store and needed(step)):
                live.add(number)
                live.update(step.operands)
        if len(live) == len(self.steps):
            return self
        remaining = StepList()
        remaining.extend(self.steps, {}, lambda number, _: None if number in live else -1)
        reduced = self.reduction_axes if live & self.reducers.keys() else ()
        return replace(self, steps=tuple(remaining.steps), reduction_axes=reduced)

    def with_simpler_axes(self, fixed: Collection[Axis] = ()) -> Nest:
        """Return the same work on as few and as plain axes as possible. Those in `fixed` stay as they are."""
        fixed = self.reduction_axes if self.scan else tuple(fixed)
        axes, reduction_axes, indices = simpler_axes(self.axes, self.reduction_axes, self.indices, fixed)
        if (axes, reduction_axes, indices) == (self.axes, self.reduction_axes, self.indices):
            return self
        new = dict(zip(self.indices, indices, strict=True))
        steps = tuple([step.remapped(int, new.__getitem__) for step in self.steps])
        return replace(self, axes=axes, reduction_axes=reduction_axes, steps=steps)


@dataclass(frozen=True, eq=False)
class OpCall:
    """A call of a general or host op, or a loop or a branch, which takes and gives whole buffers."""

    node: Tensor
    inputs: tuple[Buffer, ...]  # the node's, then any tables
    outputs: tuple[Buffer, ...]  # the results, then any scratch
    shapes: tuple[tuple[int, ...], ...]  # of the inputs and outputs
    overwrites: bool = False  # as for a nest

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.node,)

    @property
    def is_dynamic(self) -> bool:
        return bool(dynamic_in([self.shapes, *self.node.attrs.values()]))

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return (
            *(Access(buffer, _ANYWHERE) for buffer in self.inputs),
            *(Access(buffer, _ANYWHERE, writes=True) for buffer in self.outputs),
        )


Item: TypeAlias = Nest | OpCall


@dataclass(frozen=True, eq=False)
class Block:
    """A lowered program. Each item comes after those that write what it reads."""

    items: tuple[Item, ...]
    outputs: tuple[Buffer, ...]  # the results and updates, every element of which must be written

    def with_items(self, items: Collection[Item]) -> Block:
        return replace(self, items=tuple(items))

    def map_nests(self, change: Callable[[Nest], Nest]) -> Block:
        """Passes reach every nest through this. A nest that is left without steps is dropped."""
        items = (change(item) if isinstance(item, Nest) else item for item in self.items)
        return self.with_items([item for item in items if isinstance(item, OpCall) or item.steps])


def stretches(items: Iterable[T], overwrites: Callable[[T], bool]) -> Iterator[list[T]]:
    """Yield the runs of items within which the order may change. One that overwrites is a run of its own."""
    for alone, run in itertools.groupby(items, overwrites):
        items = list(run)
        yield from ([item] for item in items) if alone else [items]


def accesses_of(step: Step) -> tuple[Access, ...]:
    """Return a step's own accesses, and then the reads of index tensors within its indices."""
    accesses = step.accesses
    for index in step.indices:
        if not index.affine:
            reads = (call for call in index.calls() if call.kind == "read")
            accesses += tuple(Access(call.detail.source, call.arguments[0]) for call in reads)
    return accesses
