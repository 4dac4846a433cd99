"""The CPU's way from an optimised program to a tape, with every pass in order."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opweave.backend import (
    DOT,
    MODES,
    SCATTER,
    Axis,
    Block,
    Body,
    Buffer,
    Changes,
    Constant,
    Context,
    Device,
    Invariance,
    Item,
    OpCall,
    Program,
    Rewriter,
    ScalarFunctions,
    Tensor,
    aligned_empty,
    attend_in_blocks,
    bodies_of,
    dynamic_in,
    group_rows,
    hint,
    hoist_invariants,
    inline_shifts,
    is_region,
    long_axes_last,
    narrow_rows_in_lanes,
    need_values,
    nested_nodes,
    outline_small_ops,
    pipeline,
    replace_regions,
    shared_memory,
    with_bodies,
)
from opweave_cpu.passes.attention import choose_blocking
from opweave_cpu.passes.contractions import arrange_contraction, packed_axes
from opweave_cpu.passes.grouping import group_scatters
from opweave_cpu.passes.loops import (
    choose_grouping,
    has_independent_steps,
    is_brief,
    is_small,
    loops_briefly,
    pays_for_a_plan,
    with_sums,
)
from opweave_cpu.passes.scatters import arrange_scatter
from opweave_cpu.regions.carries import homes_in_registers, homes_on_tape, without_copies
from opweave_cpu.regions.control import Region
from opweave_cpu.regions.registers import InRegisters
from opweave_cpu.regions.tapes import OnTape
from opweave_cpu.runtime.arena import TapeArena
from opweave_cpu.runtime.linking import Linked
from opweave_cpu.runtime.poison import POISON, PoisonedTape
from opweave_cpu.runtime.tables import Tables
from opweave_cpu.runtime.tape import Tape
from opweave_cpu.schedule.invariant import split_off
from opweave_cpu.schedule.jobs import Job, jobs_for
from opweave_cpu.schedule.phases import Schedule, schedule
from opweave_cpu.schedule.placement import too_large
from opweave_cpu.target import machine_cpus, region_tasks, target

_SCRATCH = 32 << 20  # bytes for each CPU, beyond which a loop has no spare tasks to even out their times


class Cpu(Device):
    name = "cpu"

    def can_run(self, node: Tensor) -> bool:
        return node.op.kind == "host" or is_region(node) or super().can_run(node)

    def build(self, program: Program, context: Context) -> Tape:
        builder = _Builder(context.fuse, context.functions, Tables())
        # With neither feeds nor updates, a function is as a rule called once, and caching would gain nothing.
        invariance = Invariance(program, caching=context.fuse and bool(program.inputs or program.updates))
        if context.fuse:
            program = pipeline.after(
                "narrow rows in lanes", narrow_rows_in_lanes(program, target().vector_bytes)
            )
        if program.has_regions or not program.kinds.isdisjoint([DOT.kind, SCATTER.kind]):
            program = builder.arranged(program, invariance)
        program = pipeline.after("arrange for the CPU", program)
        phases = builder.scheduled(program, invariance)
        if "arena" not in context.state:
            context.state["arena"] = TapeArena()
        linked = builder.linked(program, phases, context.state["arena"])
        return PoisonedTape(linked) if MODES.poison else Tape(linked)


@dataclass(frozen=True)
class _Builder:
    fuse: bool
    functions: ScalarFunctions
    tables: Tables
    threads: bool = True  # else each thread already runs a copy of what is built
    in_region: bool = False
    # By each body's identity, since equal ones report their faults at different lines.
    small_blocks: dict[int, tuple[Body, Block | None]] = field(default_factory=dict)

    def arranged(self, program: Program, invariance: Invariance) -> Program:
        def rule(node: Tensor) -> Tensor | None:
            if node.op is DOT:
                return arrange_contraction(node, invariance, fuse=self.fuse, in_region=self.in_region)
            return arrange_scatter(node)

        def region(node: Tensor) -> Tensor:
            if (written_out := self._with_brief_loops(node)) is not None:
                return written_out
            if all(map(is_small, bodies_of(node))):
                sizes = dynamic_in([inner.shape for inner in nested_nodes(node)])
                if not sizes or pays_for_a_plan(node):
                    need_values(sizes)
                    return with_bodies(node, with_sums)
            inner = replace(self, threads=self.threads and not has_independent_steps(node), in_region=True)
            node = with_bodies(
                node,
                lambda body: inner.arranged(inline_shifts(body) if self.fuse else body, Invariance(body)),
            )
            return hoist_invariants(node) if node.op.kind == "loop" else node  # such as packing a weight

        if self.fuse and self.threads:
            program = group_rows(program, choose_grouping)
        if self.fuse and not self.in_region:
            program = long_axes_last(program)
        if self.fuse:
            program = attend_in_blocks(program, functools.partial(choose_blocking, threads=self.threads))
        return Rewriter(rule).program(replace_regions(program, region))

    def _with_brief_loops(self, node: Tensor) -> Tensor | None:
        """Arrange a loop with small products or calls for registers, or return None if it does not fit."""
        if not self.fuse or node.op.kind != "loop":
            return None
        body = node.attrs["loop"].body
        if not is_small(body, with_loops=True) or not any(map(loops_briefly, nested_nodes(node))):
            return None
        found = hoist_invariants(with_bodies(node, lambda body: with_sums(body, with_loops=True)))
        loop = found.inputs[0].inputs[0]
        return found if self._in_registers(loop.attrs["loop"].body, shared_memory(loop)) else None

    def scheduled(
        self, program: Program, invariance: Invariance, shared: Mapping[int, int] | None = None
    ) -> Schedule:
        block = pipeline.lower(program, fuse=self.fuse, fixed_axes=packed_axes, shared=shared)
        if self.fuse and SCATTER.kind in program.kinds:
            block = pipeline.after("group scatters", group_scatters(block))
        jobs = [job for item in block.items for job in self._jobs(item)]
        pipeline.after("split reductions", block.with_items([job.item for job in jobs]))
        constant, jobs = split_off(jobs, invariance, Changes.NEVER)
        _fold_constants(constant, self.functions)
        cached, jobs = split_off(jobs, invariance, Changes.WITH_VARIABLES)
        return pipeline.after("schedule", Schedule(schedule(cached), schedule(jobs, chain=self.fuse)))

    def linked(self, program: Program, phases: Schedule, arena: TapeArena | None) -> Linked:
        feeds, results = (
            [tensor.spec for tensor in tensors] for tensors in (program.inputs, program.outputs)
        )
        return pipeline.after(
            "link", Linked(phases, feeds, results, arena, self.functions, self.tables, threads=self.threads)
        )

    def _jobs(self, item: Item) -> Sequence[Job]:
        if not (isinstance(item, OpCall) and is_region(item.node)):
            return list(jobs_for(item, self.functions))
        region = self._region(item.node)
        scratch = Buffer(region.nbytes, np.dtype(np.uint8), tensor=item.node)
        call = replace(item, outputs=(*item.outputs, scratch), shapes=(*item.shapes, (region.nbytes,)))
        split = Axis(0, item.node.attrs["loop"].length) if region.tasks else None
        return [
            Job(
                call, region.cycles, split, most_parts=max(region.tasks, 1), tasks=region.tasks, region=region
            )
        ]

    def _region(self, node: Tensor) -> Region:
        tasks = (
            min(region_tasks(), hint(node.attrs["loop"].length))
            if self.threads and has_independent_steps(node)
            else 0
        )
        builder, shared = replace(self, threads=self.threads and not tasks), shared_memory(node)
        small = [builder._in_registers(body, shared) for body in bodies_of(node)]
        if (loop := node.attrs.get("loop")) is None:
            bodies = [
                replace(found, apart=True) if found else builder._on_tape(body, shared)
                for found, body in zip(small, bodies_of(node), strict=True)
            ]
            return Region(node, bodies, shared)
        if small[0]:
            return Region(node, [small[0]], shared, homes_in_registers(loop, shared), tasks)
        homes = homes_on_tape(loop, shared)
        region = Region(node, [builder._on_tape(without_copies(loop, homes), shared)], shared, homes, tasks)
        modest = hint(region.nbytes) <= _SCRATCH * machine_cpus()
        return region if modest else replace(region, tasks=min(tasks, machine_cpus()))

    def _is_written_out(self, node: Tensor) -> bool:
        return all(self._small_block(body, shared_memory(node)) for body in bodies_of(node))

    def _in_registers(self, body: Body, shared: Mapping[int, int]) -> InRegisters | None:
        block = self._small_block(body, shared)
        return None if block is None else self._written_out(block, shared)

    def _small_block(self, body: Body, shared: Mapping[int, int]) -> Block | None:
        """Return a body lowered for registers, if it fits them."""
        if id(body) not in self.small_blocks:
            block = self._lowered_whole(body, shared)
            fits = block is not None and self._written_out(block, shared).fits
            self.small_blocks[id(body)] = body, block if fits else None
        return self.small_blocks[id(body)][1]

    def _lowered_whole(self, body: Body, shared: Mapping[int, int]) -> Block | None:
        if not (self.fuse and is_small(body, with_loops=True)) or dynamic_in([x.shape for x in body.nodes]):
            return None
        if not all(map(self._is_written_out, filter(is_region, body.nodes))):
            return None
        block = pipeline.lower(body, fuse=False, shared=shared)
        return None if any(item.is_dynamic for item in block.items) else block

    def _written_out(self, block: Block, shared: Mapping[int, int]) -> InRegisters:
        inner = replace(self, threads=False)
        calls = (item for item in block.items if isinstance(item, OpCall) and is_region(item.node))
        return InRegisters(block, shared, {call: inner._region(call.node) for call in calls})

    def _on_tape(self, body: Body, shared: Mapping[int, int]) -> OnTape:
        def is_outlined(node: Tensor, in_place: Collection[Tensor]) -> bool:
            return is_brief(node, in_place) and self._is_written_out(node)

        if self.fuse:
            body = outline_small_ops(body, shared, is_outlined, self._is_written_out)
            pipeline.after("outline small ops", body)
        return OnTape(self.linked(body, self.scheduled(body, Invariance(body), shared), None))


def _fold_constants(jobs: Sequence[Job], functions: ScalarFunctions) -> None:
    """Run these jobs now, once. What they write is constant from then on."""
    buffers = {buffer for job in jobs for buffer in job.written}
    try:
        for buffer in buffers:
            buffer.role = Constant(aligned_empty((buffer.size,), buffer.dtype))
            if MODES.poison:
                buffer.role.array.view(np.uint8)[:] = POISON
    except (MemoryError, ValueError):
        raise too_large(sum(buffer.nbytes for buffer in buffers), buffers) from None
    if jobs:
        Tape(Linked(Schedule((), schedule(jobs, chain=False)), (), (), TapeArena(), functions, Tables())).run(
            ()
        )
