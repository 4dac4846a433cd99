"""A body of small tensors that is written out as straight code: whether it fits, and what it costs."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from opweave.backend import (
    ALWAYS,
    Apply,
    Block,
    Buffer,
    CheckFinite,
    Load,
    Nest,
    OpCall,
    Reduce,
    Step,
    Store,
    arithmetic_cost,
    is_inexact,
    offset_along,
    part_count,
)
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.regions.control import Frame, Region, RunBody
from opweave_cpu.regions.straight_code import SMALL, WIDE, StraightCode, product_in
from opweave_cpu.target import target

_SCALARS = 3  # elements
_MOVE = 2  # the cost of loading or storing a vector of a wide buffer
_LOOK_UP = 16  # the cost of an element whose place is known only at run time
_MOST_COST = 5000  # about half the vector instructions; more take longer to compile than kernels of their own


@dataclass(frozen=True, eq=False)
class InRegisters:
    """A body whose nests are written out. Large tensors, of which it touches a little, stay in memory."""

    block: Block
    shared: Mapping[int, int]
    regions: Mapping[OpCall, Region]
    apart: bool = False  # its outputs lie elsewhere than its inputs, as a branch's do, but for shared ones

    nbytes, alone, faults, compiled_in = 0, False, (), True

    @functools.cached_property
    def lanes(self) -> int:
        """The lanes of a vector of the floats that it has most of."""
        if all(nest.points <= _SCALARS for nest in self._nests):
            return 1  # shuffles would only lengthen the critical path
        counts: Counter[int] = Counter()
        for nest in self._nests:
            for store in nest.stores.values():
                if is_inexact(store.dtype):
                    counts[max(store.dtype.itemsize // part_count(store.dtype), 4)] += nest.points
        return target().vector_bytes // max(counts, key=counts.__getitem__, default=8)

    @functools.cached_property
    def _nests(self) -> list[Nest]:
        """Those that are written out."""
        return [item for item in self.block.items if isinstance(item, Nest) and item not in self.copies]

    @functools.cached_property
    def copies(self) -> dict[Nest, tuple[Buffer, Buffer]]:
        """The nests that only copy a wide buffer which is in memory anyway, with its source and target."""
        calls = [item for item in self.block.items if isinstance(item, OpCall)]
        given = {buffer for call in calls for buffer in call.outputs}
        pairs = ((item, _copied(item)) for item in self.block.items if isinstance(item, Nest))
        return {nest: pair for nest, pair in pairs if pair and (pair[0] in given or not pair[0].temporary)}

    @property
    def _calls(self) -> list[OpCall]:
        return [item for item in self.block.items if isinstance(item, OpCall) and item not in self.regions]

    @functools.cached_property
    def _own_cost(self) -> int:
        def cost(step: Step) -> int:
            return (
                arithmetic_cost(step.function.function)
                if isinstance(step, Apply)
                else isinstance(step, Reduce)
            )

        return sum(
            math.ceil(_written_out(nest) / self.lanes)
            * (2 if nest.contraction else sum(map(cost, nest.steps)))
            for nest in self._nests
        )

    @functools.cached_property
    def cost(self) -> int:
        """How much code it is."""
        inner = sum(body.cost for region in self.regions.values() for body in region.bodies)
        return self._own_cost + self._moves + inner + _LOOK_UP * sum(map(_look_ups, self._nests))

    @property
    def _moves(self) -> int:
        """The cost of its loads and stores of wide buffers. Those that it only hands on take up the stack."""
        passed = {a.buffer for item in self.block.items if isinstance(item, OpCall) for a in item.accesses}
        touched: Counter[Buffer] = Counter()
        for nest in self._nests:
            touched.update({a.buffer: nest.points for a in nest.accesses if not nest.contraction})
        stacked = sum(b.size for b in passed if b.temporary) + sum(b.size for b, _ in self.copies.values())
        moved = sum(
            min(count, buffer.size)
            for buffer, count in touched.items()
            if buffer.size > WIDE and (buffer in passed or not buffer.temporary)
        )
        return _MOVE * moved // self.lanes + stacked // WIDE

    @functools.cached_property
    def cycles(self) -> float:
        products = sum(nest.points for nest in self._nests if nest.contraction) / self.lanes / 2
        calls = sum(call.op.cost_of(call.node.inputs, call.node.attrs)[0] for call in self._calls)
        return 4 + self._own_cost + products + calls + sum(region.cycles for region in self.regions.values())

    @property
    def fits(self) -> bool:
        temporaries = (a.buffer for item in self.block.items for a in item.accesses if a.buffer.temporary)
        return (
            all(0 < _written_out(nest) <= SMALL for nest in self._nests)
            and all(product_in(nest) for nest in self._nests if nest.contraction)
            and not any(isinstance(step, CheckFinite) for nest in self._nests for step in nest.steps)
            and all(buffer.size <= SMALL for buffer in temporaries)
            and self.cost <= _MOST_COST
        )

    def prepared(self, code: KernelCode, frame: Frame) -> RunBody:
        return lambda inputs, outputs: StraightCode(self, code, frame, inputs, outputs).write()


def _copied(nest: Nest) -> tuple[Buffer, Buffer] | None:
    match nest.steps:
        case Load(source, offset, guard), Store(0, target, place, inside, False):
            whole = WIDE < source.size == target.size == nest.points <= SMALL and guard == inside == ALWAYS
            return (source, target) if whole and offset == place == offset_along(nest.axes) else None
    return None


def _written_out(nest: Nest) -> int:
    """Return how many points have code of their own. A contraction loops over its sum."""
    return math.prod(axis.extent for axis in nest.parallel_axes) if nest.contraction else nest.points


def _look_ups(nest: Nest) -> int:
    offsets = (access.offset for access in nest.accesses)
    return nest.points * sum(
        bool(offset.tangled) and any(call.kind == "read" for call in offset.calls()) for offset in offsets
    )
