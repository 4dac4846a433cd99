"""A job is a nest or a call, with the axis along which it can be cut, and a guess at its cost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opweave.backend import (
    Access,
    Axis,
    Buffer,
    Contract,
    Index,
    Item,
    Nest,
    OpCall,
    ScalarFunctions,
    along,
    cached_property,
    hint,
    memoised,
    threshold,
)
from opweave_cpu.codegen.calls import takes_part
from opweave_cpu.codegen.layouts import Layout, choose_layout, has_a_dear_scalar_epilogue
from opweave_cpu.codegen.tiles import TILE_DEPTH, TILE_ROWS, Split, roles_of
from opweave_cpu.regions.control import Region
from opweave_cpu.schedule.partial_results import split_epilogue, split_reduction
from opweave_cpu.target import machine_cpus, partial_tasks, target

_STAYS_CACHED = threshold(256 << 10, small=2 << 10)


@dataclass(frozen=True, eq=False)
class Job:
    item: Item
    cycles: float
    split: Axis | None = None
    scale: int = 1  # indices of the split axis that cannot be parted
    most_parts: int = 1  # a finer cut would lose speed
    tasks: int = 0  # if not 0, it keeps a partial result for each of exactly this many tasks
    layout: Layout | None = None
    region: Region | None = None  # if it is a loop or a branch

    @property
    def units(self) -> int:
        return -(-self.split.extent // self.scale) if self.split else 1

    @property
    def on_host(self) -> bool:
        return isinstance(self.item, OpCall) and self.item.op.kind == "host"

    @property
    def has_effect(self) -> bool:
        """A host op counts: nothing is known of what it does. So does a loop, whose stacks it owns."""
        return (
            self.on_host
            or self.region is not None
            or (isinstance(self.item, OpCall) and self.item.op.effectful)
        )

    @property
    def alone(self) -> bool:
        """Whether it must run on the caller's thread, with the workers free."""
        return self.on_host or (self.region is not None and self.region.alone)

    @property
    def commits(self) -> bool:
        return isinstance(self.item, Nest) and self.item.in_place

    @property
    def writes_a_piece(self) -> bool:
        return isinstance(self.item, Nest) and self.item.piece

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys([access.buffer for access in self.item.accesses]))

    @cached_property
    def written(self) -> frozenset[Buffer]:
        return frozenset([access.buffer for access in self.item.accesses if access.writes])

    @cached_property
    def aligned(self) -> dict[Buffer, bool]:
        """For each buffer, this says whether every unit of the job touches only its own equal slice of it."""
        if self.split is None:
            return dict.fromkeys(self.buffers, False)
        found: dict[Buffer, bool] = {}
        row, axes = _by_units(self.split, self.scale)
        for access in self.item.accesses:
            found[access.buffer] = found.get(access.buffer, True) and access.stays_in_its_row(row, axes)
        return found

    def keeps_to_its_slice(self, access: Access) -> bool:
        if self.split is None:
            return False
        return access.stays_in_its_row(*_by_units(self.split, self.scale))


@memoised
def _by_units(split: Axis, scale: int) -> tuple[Axis, Mapping[Axis, Index]]:
    """Return an axis over the units, and the split axis in terms of that."""
    unit = Axis(-3, -(-split.extent // scale))
    return unit, {split: along(unit) * scale + along(Axis(-4, scale))}


def jobs_for(item: Item, functions: ScalarFunctions) -> Iterator[Job]:
    if isinstance(item, OpCall):
        yield _call_job(item)
        return
    job = _job(item, _first(item.parallel_axes))
    if tasks := _tasks_with_partial_results(job, item):
        partial, final = split_reduction(item, tasks, functions)
        yield replace(_job(partial, partial.reduction_axes[0]), tasks=tasks)
        yield _job(final, _first(final.parallel_axes))
    elif job.layout and has_a_dear_scalar_epilogue(item, job.layout):
        yield from (_job(part, job.split) for part in split_epilogue(item, functions) or [item])
    else:
        yield job


def _first(axes: Sequence[Axis]) -> Axis | None:
    return axes[0] if axes else None


def _call_job(call: OpCall) -> Job:
    size = sum(hint(buffer.size) for buffer in (*call.inputs, *call.outputs))
    shared = call.op.kind != "host" and takes_part(call)
    # Where nothing tells what an author's loop costs, one that threads can share counts as dear.
    cycles, parts = call.op.cost_of(call.node.inputs, call.node.attrs) or (
        16 * size if shared else size,
        None,
    )
    cycles, parts = hint(cycles), hint(parts)
    if not shared:
        return Job(call, cycles)
    parts = max(1, min(4 * machine_cpus(), parts if parts is not None else 4 * machine_cpus()))
    return Job(call, cycles, Axis(0, parts), most_parts=parts)


def _job(nest: Nest, split: Axis | None) -> Job:
    return _loop_job(nest, split) if nest.contraction is None else _tile_job(nest, nest.contraction, split)


def _loop_job(nest: Nest, split: Axis | None) -> Job:
    layout = choose_layout(nest)
    most = (
        1 if split is None else max(1, hint(split.extent) // (layout.lanes if split == layout.across else 1))
    )
    job = Job(
        nest,
        layout.cycles + sum(hint(a.buffer.nbytes) for a in nest.accesses if a.writes) / 32,
        split,
        1,
        most,
        layout=layout,
    )
    # Threads must not share a scatter whose places may collide.
    risky = [
        a for a in nest.accesses if a.writes and split not in nest.reduction_axes and not _apart(a, split)
    ]
    return job if all(map(job.keeps_to_its_slice, risky)) else Job(nest, job.cycles, layout=layout)


def _tile_job(nest: Nest, contraction: Contract, split: Axis | None) -> Job:
    roles = roles_of(nest)
    tile, rows = roles.tile, math.prod(hint(axis.extent) for axis in roles.rows)
    columns, points = hint(roles.column.extent), hint(nest.points)
    padding = math.ceil(columns / tile.width) * tile.width / columns
    results = math.prod(hint(axis.extent) for axis in nest.parallel_axes)
    cycles = padding * (points * (0.55 if roles.rows else 2) + results * len(nest.steps)) / tile.lanes
    if split in roles.summed:
        return Job(nest, cycles, split, 1, max(1, min(hint(split.extent), points // results // TILE_DEPTH)))
    if contraction.tiling.split is Split.COLUMNS or split == roles.column:
        return Job(nest, cycles, roles.column, tile.width, math.ceil(columns / tile.width))
    assert split is not None
    least = TILE_ROWS * (4 if hint(contraction.right.buffer.nbytes) > _STAYS_CACHED else 1)
    most = (
        hint(split.extent)
        if split in roles.outer
        else min(hint(split.extent), max(rows // least, min(machine_cpus(), rows // 8), 1))
    )
    return Job(nest, cycles, split, 1, most)


def _apart(access: Access, split: Axis | None) -> bool:
    return split is None or access.offset.distinct(access.offset.axes | {split})


def _tasks_with_partial_results(job: Job, nest: Nest) -> int:
    """Return how many tasks should share the first reduction axis, each with a result of its own, or 0."""
    if not nest.reduction_axes or nest.scan or job.cycles < target().threaded / 8:
        return 0
    first = nest.reduction_axes[0]
    results, tasks = math.prod(axis.extent for axis in nest.parallel_axes), partial_tasks(first.extent)
    if nest.contraction is not None:
        return tasks if nest.contraction.tiling.split is Split.DEPTH else 0
    return tasks if first == nest.axes[0] and 4 * tasks * hint(results) <= hint(nest.points) else 0
