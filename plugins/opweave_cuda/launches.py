"""Decides which kernels compute a program, and with how many threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.backend import (
    DOT,
    SCATTER,
    Axis,
    Buffer,
    Item,
    Nest,
    OpCall,
    Program,
    Rewriter,
    ScalarFunctions,
    Tensor,
    along,
    as_sum,
    as_tensor,
    axes_of,
    bodies_of,
    computed_as,
    dtypes_of,
    is_bool,
    is_float,
    is_region,
    kind,
    pipeline,
    shared_memory,
    stretches,
    unravel,
)
from opweave_cuda.batches import in_one_batch
from opweave_cuda.calls import write_call
from opweave_cuda.driver import Limits
from opweave_cuda.rows import Partials, Rows, Team, count, power_of_two
from opweave_cuda.scatters import may_collide, passes_of
from opweave_cuda.source import KernelSource
from opweave_cuda.tiles import tiling_of, write_tiles

_SERIAL = 256  # terms that one thread adds, at most: beyond that it is slow, and its sum inaccurate
_MAX_CHAIN = 6
_SHARED_BYTES = 48 * 1024  # that a block may declare, on every GPU


class Launch(NamedTuple):
    items: Sequence[Item]
    source: KernelSource
    blocks: Any
    threads: Any

    @property
    def commits(self) -> bool:
        return isinstance(self.items[0], Nest) and self.items[0].in_place


class RegionLaunches(NamedTuple):
    """A loop or a branch, with the launches of each body."""

    call: OpCall
    bodies: Sequence[Sequence[Launch | RegionLaunches]]
    shared: Mapping[int, int]  # the outputs of a body that overwrite an input

    @property
    def items(self) -> Sequence[Item]:
        return (self.call,)

    @property
    def commits(self) -> bool:
        return False


def launches_for(
    program: Program,
    limits: Limits,
    functions: ScalarFunctions,
    *,
    fuse: bool,
    shared: Mapping[int, int] | None = None,
) -> list[Launch | RegionLaunches]:
    """Return a program's launches. Those that change a variable in place come last."""

    def region(call: OpCall) -> RegionLaunches:
        inner = shared_memory(call.node)
        bodies = [launches_for(b, limits, functions, fuse=fuse, shared=inner) for b in bodies_of(call.node)]
        return RegionLaunches(call, bodies, inner)

    program = pipeline.after("arrange for the GPU", Rewriter(_arranged).program(in_one_batch(program)))
    block, planner = pipeline.lower(program, fuse=fuse, shared=shared), _Planner(functions, limits)
    items = [item for item in block.items if isinstance(item, OpCall) or count(item.parallel_axes)]
    found: list[Launch | RegionLaunches] = []
    for stretch in stretches(items, lambda item: item.overwrites):
        for chain in _chained(stretch, join=fuse):
            if isinstance(head := chain[0], OpCall) and is_region(head.node):
                found.append(region(head))
            else:
                found += planner.launches(chain)
    return sorted(found, key=lambda one: one.commits)


def flattened(launches: Sequence[Launch | RegionLaunches]) -> Iterator[Launch]:
    """Yield the launches, with those of a region's bodies in its place."""
    for one in launches:
        if isinstance(one, Launch):
            yield one
        else:
            yield from (launch for body in one.bodies for launch in flattened(body))


def _arranged(node: Tensor) -> Tensor | None:
    """Do away with narrow atomic sums, and with contractions in which a tile would reuse nothing."""
    narrow = not is_bool(node.dtype) and node.dtype.itemsize < 4
    if narrow and (node.op is DOT or (node.op is SCATTER and node.attrs["mode"] == "add")):
        wide = [as_tensor(x, f"{kind(node.dtype)}4") for x in node.inputs[:2]]
        return as_tensor(node.op.apply((*wide, *node.inputs[2:]), node.attrs), node.dtype)
    if node.op is not DOT:
        return None
    axes = [axis for axis in axes_of(node.shape + node.attrs["summed"]) if axis.extent > 1]
    parallel, summed = (
        [axis for axis in axes if (axis.number < node.ndim) == side] for side in (True, False)
    )
    a, b = (offset.axes.intersection(parallel) for offset in node.attrs["offsets"])
    return None if is_float(node.dtype) and summed and a - b and b - a else as_sum(node, parallel, summed)


def _chained(items: Sequence[Item], *, join: bool) -> list[list[Item]]:
    """A nest joins the kernel that wrote what it reads last, if both keep to the same rows."""
    chains: list[list[Any]] = []
    writer: dict[Buffer, int] = {}
    for item in items:
        last = max((writer[a.buffer] for a in item.accesses if a.buffer in writer), default=None)
        if last is None or not join or not isinstance(item, Nest) or not _can_follow(chains[last], item):
            last = len(chains)
            chains.append([])
        chains[last].append(item)
        writer.update((access.buffer, last) for access in item.accesses if access.writes)
    return chains


def _can_follow(chain: Sequence[Any], nest: Nest) -> bool:
    head = chain[0]
    if len(chain) >= _MAX_CHAIN or not _by_rows(head) or not head.reducers or not _by_rows(nest):
        return False
    rows = count(head.parallel_axes)
    if rows == 1 or nest.points % rows or (nest.reducers and count(nest.parallel_axes) != rows):
        return False
    if max(head.points, nest.points) > rows * _SERIAL**2 or nest.points > 4 * head.points:
        return False
    written = {access.buffer for member in chain for access in member.accesses if access.writes}
    shared = written & {access.buffer for access in nest.accesses}
    return all(_keeps_to_its_row(member, rows, shared) for member in (*chain, nest))


def _by_rows(item: Any) -> bool:
    if not isinstance(item, Nest) or item.contraction or item.in_place or not item.points or item.scan:
        return False
    sets = not any(store.adds for store in item.stores.values())
    return sets and not may_collide(item) and item.axes[: len(item.parallel_axes)] == item.parallel_axes


def _keeps_to_its_row(nest: Nest, rows: int, buffers: set[Buffer]) -> bool:
    row, column = Axis(-1, rows), Axis(-2, nest.points // rows)
    point = unravel(along(row) * column.extent + along(column), [axis.extent for axis in nest.axes])
    axes = dict(zip(nest.axes, point, strict=True))
    return all(access.stays_in_its_row(row, axes) for access in nest.accesses if access.buffer in buffers)


class _Planner:
    def __init__(self, functions: ScalarFunctions, limits: Limits) -> None:
        self.functions, self.limits = functions, limits

    def launches(self, chain: Sequence[Any]) -> Iterator[Launch]:
        head = chain[0]
        if isinstance(head, OpCall):
            source = KernelSource(self.functions)
            blocks, threads = write_call(source, head, self.limits)
            if np.prod(blocks):
                yield Launch(chain, source, blocks, threads)
        elif head.contraction:
            yield from self._contraction(head)
        elif head.reducers:
            yield from self._narrowed(chain)._reductions(chain)
        else:
            for body in passes_of(head) if may_collide(head) else [None]:
                yield self._by_rows(
                    chain, self._team(head.points, 1), lambda rows, body=body: rows.plain(head, body)
                )

    def _narrowed(self, chain: Sequence[Nest]) -> _Planner:
        """Return a planner with no more threads to a block than can keep their states in shared memory."""
        types = (self.functions.step_types(nest)[n] for nest in chain for n in nest.reducers)
        each = sum(computed_as(dtype).itemsize for type in types for dtype in dtypes_of(type))
        most = power_of_two(_SHARED_BYTES // each + 1) // 2
        return _Planner(self.functions, self.limits._replace(threads=min(self.limits.threads, most)))

    def _team(self, rows: int, columns: int, *, adjacent: bool = True) -> Team:
        """Give a row enough threads to keep the device busy, read whole lines, and keep each sum short."""
        wanted = max(self.limits.busy / rows, columns / _SERIAL, 32 * adjacent)
        most = self.limits.threads // (1 if adjacent else min(power_of_two(rows), 32, self.limits.threads))
        group = min(power_of_two(wanted), power_of_two(columns), most)
        return Team(rows, group, min(self.limits.threads, group * power_of_two(rows)), adjacent)

    def _by_rows(self, items: Sequence[Nest], team: Team, write: Any) -> Launch:
        source = KernelSource(self.functions)
        with (rows := Rows(source, team)).each():
            write(rows)
        return Launch(items, source, min(team.blocks, self.limits.blocks), team.threads)

    def _reductions(self, chain: Sequence[Nest]) -> Iterator[Launch]:
        head = chain[0]
        results, length = count(head.parallel_axes), count(head.reduction_axes)
        adjacent = not head.parallel_axes or head.axes[-1] in head.reduction_axes
        team = self._team(results, length, adjacent=adjacent)
        each = math.ceil(length / team.group)
        parts = max(min(self.limits.busy // (results * team.group), each // 8), math.ceil(each / _SERIAL))
        if head.scan:
            yield self._by_rows(chain, team, lambda rows: rows.scan(head))
        elif len(chain) == 1 and parts > 1:
            partials = self._partials(head, parts)
            threads = min(self.limits.threads, team.group * power_of_two(parts * results))
            yield self._by_rows(
                chain,
                team._replace(rows=parts * results, threads=threads),
                lambda rows: rows.reduce(head, partials),
            )
            yield self._gathering(head, partials, parts)
        else:

            def write(rows: Rows) -> None:
                for nest in chain:
                    (rows.reduce if nest.reducers else rows.plain)(nest)
                    rows.wait()

            yield self._by_rows(chain, team, write)

    def _contraction(self, nest: Nest) -> Iterator[Launch]:
        source, tiling = KernelSource(self.functions), tiling_of(nest, self.limits)
        partials = self._partials(nest, tiling.parts) if tiling.parts > 1 else {}
        write_tiles(source, nest, tiling, next((buffers[0] for buffers in partials.values()), None))
        yield Launch([nest], source, min(count(tiling.grid), self.limits.blocks), tiling.down * tiling.across)
        if partials:
            yield self._gathering(nest, partials, tiling.parts)

    def _partials(self, nest: Nest, parts: int) -> Partials:
        types, size = self.functions.step_types(nest), parts * count(nest.parallel_axes)
        return {n: tuple(Buffer(size, computed_as(d)) for d in dtypes_of(types[n])) for n in nest.reducers}

    def _gathering(self, nest: Nest, partials: Partials, parts: int) -> Launch:
        team = self._team(count(nest.parallel_axes), parts, adjacent=False)
        return self._by_rows([nest], team, lambda rows: rows.gather_parts(nest, partials))
