"""Joins nests that run over the same points, so that values pass between them in registers."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, Axis, Index, offset_along, unravel
from opweave.graph.memo import memoised
from opweave.ir.buffers import Access, Buffer
from opweave.ir.nests import Block, Item, Nest, OpCall, stretches
from opweave.ir.primitives import BARRIER, GATHER
from opweave.ir.steps import Load, Step, StepList, Store
from opweave.modes import threshold

MAX_STEPS = threshold(128, small=40)


def fuse_nests(block: Block) -> Block:
    fused = []
    for items in stretches(block.items, lambda item: item.overwrites):
        grouping = _Grouping()
        for item in items:
            grouping.add(item)
        fused += [group.fused() for group in sorted(grouping.groups, key=_rank)]
    return block.with_items(fused)


def remove_dead_stores(block: Block) -> Block:
    """Drop the stores to working memory that nothing reads, as when all readers were fused with them."""
    read = {access.buffer for item in block.items for access in item.accesses if not access.writes}
    return block.map_nests(lambda nest: nest.pruned(lambda s: not s.buffer.temporary or s.buffer in read))


class _Rank(NamedTuple):
    """Every group reads only from groups of a lower rank."""

    depth: int
    number: int


_START = _Rank(0, 0)
_rank = operator.attrgetter("rank")


class _Position(Enum):
    """Where in a group's loops a member runs."""

    BODY = auto()  # at every point
    EPILOGUE = auto()  # once for each result of the reduction


class _Grouping:
    """Puts each item into a group that it reads from or that reads what it reads, or else into a new one."""

    def __init__(self) -> None:
        self.groups: list[_Group] = []
        self._last_writer: dict[Buffer, _Group] = {}
        self._last_reader: dict[Buffer, _Group] = {}
        self._last_effect = _START

    def add(self, item: Item) -> None:
        latest = self._latest_needed(item)
        floor = latest.rank if latest else _START
        home = self._joined(item, latest, floor) or self._new_group(item, floor)
        copies = _is_copy(item)
        for access in item.accesses:
            if access.writes:
                if self._last_writer.get(access.buffer, home).rank <= home.rank:
                    self._last_writer[access.buffer] = home
            elif not copies:
                self._last_reader[access.buffer] = home

    def _latest_needed(self, item: Item) -> _Group | None:
        """Return the last group that an item must follow. A piece does not wait for the other pieces."""
        piece = isinstance(item, Nest) and item.piece
        needs = [self._last_writer.get(a.buffer) for a in item.accesses if not (piece and a.writes)]
        return max(filter(None, needs), key=_rank, default=None)

    def _joined(self, item: Item, latest: _Group | None, floor: _Rank) -> _Group | None:
        """Put an item into the first group that takes it, and return that."""
        if isinstance(item, Nest) and not item.contraction and _writes_each_element_once(item):
            for group in self._candidates(item, latest, floor):
                if group.join(item):
                    return group
        return None

    def _candidates(self, nest: Nest, latest: _Group | None, floor: _Rank) -> list[_Group]:
        if not _is_copy(nest):
            points = hint(nest.points)
            others = [
                self._last_reader.get(a.buffer) for a in nest.accesses if hint(a.buffer.size) >= points > 1
            ]
        elif nest.piece:  # it joins the other pieces, and not the nest that makes its source
            others, latest = [self._last_writer.get(a.buffer) for a in nest.accesses if a.writes], None
        else:
            others = []
        later = [group for group in others if group and group.rank > floor]
        return list(dict.fromkeys(filter(None, [latest, *later])))

    def _new_group(self, item: Item, floor: _Rank) -> _Group:
        effectful = isinstance(item, OpCall) and item.op.effectful
        depth = max(floor, self._last_effect).depth if effectful else floor.depth
        self.groups.append(group := _Group(item, _Rank(depth + 1, len(self.groups))))
        if effectful:
            self._last_effect = group.rank
        return group


class _Group:
    """Nests that will be one."""

    def __init__(self, first: Item, rank: _Rank) -> None:
        self.first, self.rank = first, rank
        # The member whose axes the group takes: one with a reducer if there is any. None if nothing may join.
        self._frame = first if isinstance(first, Nest) and _writes_each_element_once(first) else None
        self._members: dict[Nest, _Position] = {}
        self._is_late: dict[Buffer, bool] = {}  # whether it is written only after the reduction
        self._writers: dict[Buffer, Nest] = {}
        self._body_axes: dict[tuple[Axis, ...], None] = {}  # of the members that run at every point
        self._step_count = 0
        if self._frame:
            self._admit(self._frame, _Position.BODY)

    def join(self, nest: Nest) -> bool:
        frame = self._frame
        if frame is None:
            return False
        inner = [access for access in nest.accesses if not access.writes and access.buffer in self._writers]
        if self._step_count + len(nest.steps) > MAX_STEPS or not self._reads_own_point(nest, inner):
            return False
        late = {self._is_late[access.buffer] for access in inner}
        if late == {True} and not nest.reducers:
            position = _Position.EPILOGUE if _compatible(nest.axes, frame.parallel_axes) else None
        else:
            position = _Position.BODY if True not in late and self._fits_body(nest, frame) else None
        if position is None:
            return False
        if nest.reducers and not frame.reducers:
            self._frame = nest
        self._admit(nest, position)
        self._step_count -= len(inner)  # a load that finds its value in the group needs no step
        return True

    def _reads_own_point(self, nest: Nest, inner: Sequence[Access]) -> bool:
        """Say whether a nest loads what the group writes only at its own point, and no piece of it."""
        own = offset_along(nest.axes)
        for buffer, offset, _, _ in inner:
            if offset != own or buffer.size != nest.points or self._writers[buffer].piece:
                return False
        loads = [step for step in nest.steps if isinstance(step, Load) and step.buffer in self._writers]
        return len(loads) == len(inner)

    def _fits_body(self, nest: Nest, frame: Nest) -> bool:
        if frame.contraction or nest.points != frame.points or (nest.reducers and _transposes(frame)):
            return False
        if nest.reducers and frame.reducers and _reduction_pattern(nest) != _reduction_pattern(frame):
            return False
        return nest.axes in self._body_axes or all(_compatible(nest.axes, axes) for axes in self._body_axes)

    def _admit(self, nest: Nest, position: _Position) -> None:
        self._members[nest] = position
        self._writers[buffer := _only_store(nest).buffer] = nest
        if in_body := position is _Position.BODY:
            self._body_axes[nest.axes] = None
        self._is_late[buffer] = bool(nest.reducers) or not in_body
        self._step_count += len(nest.steps)

    def fused(self) -> Item:
        frame = self._frame
        if frame is None or len(self._members) == 1:
            return self.first
        steps, values = StepList(), dict[Buffer, int]()

        def forwarded(_number: int, step: Step) -> int | None:
            return values.get(step.buffer) if isinstance(step, Load) else None

        for member, position in self._members.items():
            axes = frame.parallel_axes if position is _Position.EPILOGUE else frame.axes
            numbers = steps.extend(member.steps, _in_terms_of(member.axes, axes), forwarded)
            if not member.piece:
                store = _only_store(member)
                values[store.buffer] = numbers[store.value]
        tensors = tuple(dict.fromkeys(tensor for member in self._members for tensor in member.tensors))
        piece = any(member.piece for member in self._members)
        return replace(frame, steps=tuple(steps.steps), tensors=tensors, piece=piece)


@memoised
def _in_terms_of(old: tuple[Axis, ...], new: tuple[Axis, ...]) -> Mapping[Axis, Index]:
    """Return the index on each of the `old` axes, as loops over the `new` ones visit the same points."""
    if old == new:
        return {}
    return dict(zip(old, unravel(offset_along(new), [axis.extent for axis in old]), strict=True))


def _only_store(nest: Nest) -> Store:
    """Before fusion, each nest has one, as its last step."""
    store = nest.steps[-1]
    assert isinstance(store, Store)
    return store


def _is_copy(item: Item) -> bool:
    """Say whether an item only pads or packs. Such a copy belongs next to its reader."""
    return not item.tensors or item.tensors[0].op in (GATHER, BARRIER)


def _transposes(nest: Nest) -> bool:
    """Say whether a nest is a copy that turns a tensor over, which is fast only without a reduction."""
    if not nest.tensors or nest.tensors[0].op is not BARRIER or not nest.axes:
        return False
    return any(hint(access.offset.stride(nest.axes[-1]) or 0) > 1 for access in nest.accesses)


def _writes_each_element_once(nest: Nest) -> bool:
    """Say whether the nest writes each element of its buffer, or of its piece of it, once."""
    store, axes = _only_store(nest), nest.parallel_axes
    size = math.prod([axis.extent for axis in axes]) if nest.reduction_axes else nest.points
    plain = store.offset == offset_along(axes) and store.guard == ALWAYS and not store.adds
    covers = nest.piece or (plain and store.buffer.size == size)
    return covers and nest.points > 0 and not nest.in_place and not nest.scan


def _reduction_pattern(nest: Nest) -> list[tuple[bool, int]]:
    """Return the runs of parallel and of reduction axes, each with its number of points."""
    runs = itertools.groupby(
        (axis for axis in nest.axes if axis.extent not in (0, 1)), nest.reduction_axes.__contains__
    )
    return [(reduced, math.prod(axis.extent for axis in axes)) for reduced, axes in runs]


@memoised
def _compatible(a: tuple[Axis, ...], b: tuple[Axis, ...]) -> bool:
    """Say whether both shapes can be had by merging the axes of one finer shape."""
    cuts = sorted(
        {math.prod(axis.extent for axis in axes[i:]) for axes in (a, b) for i in range(len(axes))}, key=hint
    )
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(cuts))
