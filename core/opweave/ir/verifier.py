"""Checks what every pass must leave true. The test mode `verify` runs it after each one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from opweave.graph import indices
from opweave.graph.bounds import at_most
from opweave.graph.dynamic import dynamic_in
from opweave.graph.indices import ALWAYS, Axis, Table, bounds_where
from opweave.ir.buffers import Access, Buffer, Constant, Current, Input
from opweave.ir.nests import Block, Item, Nest, OpCall, accesses_of
from opweave.ir.printer import listing
from opweave.ir.program import Program
from opweave.ir.regions import bodies_of
from opweave.ir.steps import Scan, Store, StorePartial

_POINTS_TRIED = 4096
_GIVEN = ("input", "variable", "parameter")


class VerifyError(AssertionError):
    """A pass has left the IR in a state that no device may be given. It is a fault of the compiler."""


def verify(ir: Program | Block, after: str) -> None:
    for problem in _program_problems(ir) if isinstance(ir, Program) else _block_problems(ir):
        raise VerifyError(f"after the pass {after!r}, {problem}")


def _program_problems(program: Program) -> Iterator[str]:
    for node in program.order:
        if node.body is not None or node.op.kind in ("composite", "index map", "contraction", "region"):
            yield f"{node!r} is no primitive"
        if node.shape is None or not all(isinstance(size, int) for size in node.shape):
            yield f"{node!r} has a size that is not known"
        for body in bodies_of(node):
            yield from _program_problems(body)
            yield from (
                f"a body of {node!r} reads {x!r} from outside" for x in body.nodes if x.op.kind in _GIVEN
            )
    for variable, new in program.updates:
        if new.spec != variable.spec:
            yield f"{new!r} does not fit {variable!r}"


def _block_problems(block: Block) -> Iterator[str]:
    written: Counter[Buffer] = Counter()  # elements that have been given a value, counted generously
    for item in block.items:
        problems = [*_flow_problems(item, written), *(_nest_problems(item) if isinstance(item, Nest) else ())]
        yield from (f"{problem}:\n{listing(item)}" for problem in problems)
        for buffer, count in _elements_set(item):
            written[buffer] += count
    for buffer in block.outputs:
        if written[buffer] < buffer.size:
            yield f"only {written[buffer]} elements of the {buffer.role.name} {buffer.tensor!r} are stored"


def _flow_problems(item: Item, written: Counter[Buffer]) -> Iterator[str]:
    in_place = isinstance(item, Nest) and item.in_place
    for buffer, _, _, writes in item.accesses:
        given = isinstance(buffer.role, Input | Constant | Current)
        if writes and given and not (item.overwrites or (in_place and isinstance(buffer.role, Current))):
            yield f"a buffer with the role {buffer.role.name} is written"
        if not writes and not given and buffer.size and not written[buffer]:
            yield "a buffer is read before it is written"


def _elements_set(item: Item) -> Iterator[tuple[Buffer, int]]:
    if isinstance(item, OpCall):
        yield from ((buffer, buffer.size) for buffer in item.outputs)
        return
    for step in item.steps:
        if isinstance(step, StorePartial) or (isinstance(step, Store) and not step.adds):
            count = math.prod(axis.extent for axis in step.offset.axes)
            yield from ((access.buffer, count) for access in step.accesses)


def _nest_problems(nest: Nest) -> Iterator[str]:
    used = {operand for step in nest.steps for operand in step.operands}
    for number, step in enumerate(nest.steps):
        if not all(0 <= operand < number for operand in step.operands):
            yield f"step {number} reads a step that does not come before it"
            return
        axes = frozenset().union(*(index.axes for index in step.indices))
        if any(axis.number >= 0 for axis in axes - set(nest.axes)):  # a negative one is the device's own
            yield f"step {number} uses an axis that has no loop"
        if (
            isinstance(step, Store)
            and (found := nest.steps[step.value].dtype) is not None
            and found != step.dtype
        ):
            yield f"step {number} stores {found} in a buffer of {step.dtype}"
        if nest.points and not all(map(_in_range, accesses_of(step))):
            yield f"step {number} leaves its buffer"
        if number in nest.reducers:
            if number not in used:
                yield f"the reduction in step {number} is never stored"
            if not nest.epilogue.isdisjoint(step.operands):
                yield f"the reduction in step {number} reads the result of another"
        elif number in nest.epilogue and not nest.scan and not axes.isdisjoint(nest.reduction_axes):
            yield f"step {number} comes after a reduction, but uses its axis"
    if nest.scan and not all(isinstance(step, Scan) for step in nest.reducers.values()):
        yield "a scan shares its nest with a reduction"
    for number, store in nest.stores.items():
        if number not in nest.epilogue and not nest.piece and _overwrites(store, nest):
            yield f"step {number} overwrites one place along a reduction axis, without a reduction"


def _overwrites(store: Store, nest: Nest) -> bool:
    return any(axis.extent > 1 and axis not in store.offset.axes for axis in nest.reduction_axes)


def _in_range(access: Access) -> bool:
    """Where bounds cannot prove it, this looks for a counterexample among the corners and random points."""
    low, high = bounds_where(access.offset, access.guard)
    if (at_most(0, low) and at_most(high + 1, access.buffer.size)) or dynamic_in(
        [low, high, access.buffer.size]
    ):
        return True
    if access.offset.is_dynamic or access.guard.is_dynamic:
        return True
    rng = np.random.default_rng(0)

    def sample(least: int, most: int) -> np.ndarray:
        ends = rng.choice([least, most], _POINTS_TRIED)
        return np.where(
            rng.random(_POINTS_TRIED) < 0.5, ends, rng.integers(least, most, _POINTS_TRIED, endpoint=True)
        )

    point: dict[Axis, np.ndarray] = {
        axis: sample(0, axis.extent - 1) for axis in sorted(access.offset.axes | access.guard.axes)
    }
    drawn: dict[Table, np.ndarray] = {}

    def read(table: Table, offset: np.ndarray) -> np.ndarray:
        least, most = table.bounds
        if table not in drawn:
            drawn[table] = sample(max(least, -access.buffer.size - 1), min(most, access.buffer.size + 1))
        return drawn[table][offset % _POINTS_TRIED]

    offset = indices.evaluated(access.offset, point, read)
    active = True if access.guard == ALWAYS else indices.evaluated(access.guard, point, read) != 0
    return not np.any(active & ((offset < 0) | (offset >= access.buffer.size)))
