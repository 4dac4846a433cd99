"""Fused groups as jobs: each with the axis along which it can be cut, and a guess at its cost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from opweave.backend import Access, Buffer, Call, Fold, Nest, Step, Steps
from opweave_cpu.codegen.calls import takes_part
from opweave_cpu.codegen.loops import Layout, choose_layout
from opweave_cpu.codegen.numbers import dtypes_of
from opweave_cpu.codegen.points import TASK, addition, step_types
from opweave.backend import Functions
from opweave_cpu.target import machine_cpus, partial_tasks, target
from opweave_cpu.codegen.tiles import TILE_DEPTH, TILE_ROWS, roles_of
from opweave.backend import ALWAYS, Axis, along, bounds_where, offset_along
from opweave.backend import threshold

_STAYS_CACHED = threshold(256 << 10, small=2 << 10)
_LINE = 16  # elements; tasks' partial results lie this far apart at least


@dataclass(frozen=True, eq=False)
class Job:
    item: Nest | Call
    cycles: float
    split: Axis | None = None
    scale: int = 1  # indices of the split axis that cannot be parted
    most_parts: int = 1  # a finer cut would lose speed
    tasks: int = 0  # if not 0, it keeps a partial result for each of exactly this many tasks
    layout: Layout | None = None

    @property
    def units(self) -> int:
        return math.ceil(self.split.extent / self.scale) if self.split else 1

    @property
    def on_host(self) -> bool:
        return isinstance(self.item, Call) and self.item.node.op.kind == "host"

    @property
    def has_effect(self) -> bool:
        """A host op counts: nothing is known of what it does."""
        return self.on_host or (isinstance(self.item, Call) and self.item.node.op.effectful)

    @property
    def commits(self) -> bool:
        return isinstance(self.item, Nest) and self.item.in_place

    @cached_property
    def written(self) -> frozenset[Buffer]:
        return frozenset(access.buffer for access in self.item.accesses if access.writes)

    @cached_property
    def aligned(self) -> dict[Buffer, bool]:
        """For each buffer: whether every unit of the job touches only its own equal slice of it."""
        found: dict[Buffer, bool] = {}
        for access in self.item.accesses:
            found[access.buffer] = found.get(access.buffer, True) and self.keeps_to_its_slice(access)
        return found

    def keeps_to_its_slice(self, access: Access) -> bool:
        if self.split is None or access.buffer.size % self.units:
            return False
        unit = Axis(-3, self.units)
        cut = {self.split: along(unit) * self.scale + along(Axis(-4, self.scale))}
        row = access.buffer.size // self.units
        low, high = bounds_where(
            access.offset.substitute(cut) - along(unit) * row, access.guard.substitute(cut)
        )
        return low >= 0 and high < row


def jobs_for(item: Nest | Call, functions: Functions) -> Iterator[Job]:
    if isinstance(item, Call):
        yield _call_job(item)
        return
    nest = _normalised(item)
    job = _job(nest, nest.kept[0] if nest.kept else None)
    tasks = _partial_results(job, nest)
    if tasks:
        partial, final = _split_fold(nest, tasks, functions)
        yield replace(
            _job(partial, partial.axes[0] if nest.product is None else roles_of(nest).summed[0]), tasks=tasks
        )
        yield _job(final, final.kept[0] if final.kept else None)
    else:
        yield job


def _normalised(nest: Nest) -> Nest:
    packed = nest.product is not None and nest.product.detail[2].panel
    return nest.normalised(nest.kept[-1:] if packed else ())


def _call_job(call: Call) -> Job:
    size = sum(buffer.size for buffer in (*call.inputs, *call.outputs))
    if call.node.op.kind == "host" or not takes_part(call):
        return Job(call, size)
    # Nothing tells what an author's loop costs, so it counts as dear.
    parts = 4 * machine_cpus()
    return Job(call, 16 * size, Axis(0, parts), most_parts=parts)


def _job(nest: Nest, split: Axis | None) -> Job:
    if nest.product is None:
        layout = choose_layout(nest)
        most = 1 if split is None else max(1, split.extent // (layout.lanes if split == layout.across else 1))
        job = Job(
            nest,
            layout.cycles + sum(a.buffer.nbytes for a in nest.accesses if a.writes) / 32,
            split,
            1,
            most,
            layout=layout,
        )
        # Threads must not share a scatter whose places may collide.
        risky = [a for a in nest.accesses if a.writes and split not in nest.folded and not _apart(a, split)]
        return job if all(map(job.keeps_to_its_slice, risky)) else Job(nest, job.cycles, layout=layout)
    roles, (_, b, tiling) = roles_of(nest), nest.product.detail
    tile, rows = roles.tile, math.prod(axis.extent for axis in roles.rows)
    padding = math.ceil(roles.column.extent / tile.width) * tile.width / roles.column.extent
    results = math.prod(axis.extent for axis in nest.kept)
    cycles = padding * (nest.points * (0.55 if roles.rows else 2) + results * len(nest.steps)) / tile.lanes
    if split in roles.summed:
        return Job(nest, cycles, split, 1, max(1, min(split.extent, nest.points // results // TILE_DEPTH)))
    if tiling.shared == "columns" or split == roles.column:
        return Job(nest, cycles, roles.column, tile.width, math.ceil(roles.column.extent / tile.width))
    assert split is not None
    least = TILE_ROWS * (4 if b.nbytes > _STAYS_CACHED else 1)
    most = (
        split.extent
        if split in roles.outer
        else min(split.extent, max(rows // least, min(machine_cpus(), rows // 8), 1))
    )
    return Job(nest, cycles, split, 1, most)


def _apart(access: Access, split: Axis | None) -> bool:
    return split is None or access.offset.distinct(access.offset.axes | {split})


def _partial_results(job: Job, nest: Nest) -> int:
    """How many tasks should share the first folded axis, each with a result of its own; 0 for none."""
    if (
        not nest.folded
        or job.cycles < target().threaded / 8
        or any(s.kind == "fold" and s.detail.running for s in nest.steps)
    ):
        return 0
    first = next(axis for axis in nest.axes if axis in nest.folded)
    results, tasks = math.prod(axis.extent for axis in nest.kept), partial_tasks(first.extent)
    if nest.product is not None:
        return tasks if nest.product.detail[2].shared == "depth" else 0
    return tasks if first == nest.axes[0] and 4 * tasks * results <= nest.points else 0


def _split_fold(nest: Nest, tasks: int, functions: Functions) -> tuple[Nest, Nest]:
    """A nest that folds into one partial result for each task, and one that folds those and goes on."""
    task, types = Axis(TASK, tasks), step_types(nest, functions)
    stride = math.ceil(math.prod(axis.extent for axis in nest.kept) / _LINE) * _LINE
    offset = along(task) * stride + offset_along(nest.kept)
    late: set[int] = set()
    for number, step in enumerate(nest.steps):
        if step.kind in ("fold", "dot") or late.intersection(step.args):
            late.add(number)
    carries, final, folds = [], Steps(), {}
    for number, step in enumerate(nest.steps):
        if step.kind in ("fold", "dot"):
            fold = step.detail if step.kind == "fold" else Fold(addition(step.dtype), 0)
            buffers = tuple(Buffer(tasks * stride, dtype) for dtype in dtypes_of(types[number]))
            carries.append(Step("carry", None, (number,), (offset,), (buffers, fold.combine)))
            loads = tuple(final.add(Step("load", b.dtype, (), (offset, ALWAYS), b)) for b in buffers)
            state = final.add(Step("state", None, loads)) if isinstance(types[number], tuple) else loads[0]
            folds[number] = final.add(Step("fold", None, (state,), (), fold))
    final.extend(nest.steps, {}, lambda number, _: folds.get(number))
    after = {
        (step.detail, step.indices) for n, step in enumerate(nest.steps) if n in late and step.kind == "store"
    }

    def is_late(store: Step) -> bool:
        return (store.detail, store.indices) in after

    partial = replace(nest, steps=(*nest.steps, *carries)).pruned(lambda store: not is_late(store))
    rest = Nest((*nest.kept, task), frozenset({task}), tuple(final.list), nest.tensors, piece=nest.piece)
    return partial, rest.pruned(is_late)
