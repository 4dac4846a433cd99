"""Joins loops that run over the same points, so that values pass between them in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from opweave.ir.nests import Buffer, Call, Nest, Step, Steps
from opweave.graph.indices import ALWAYS, Axis, offset_along, unravel
from opweave.ir.primitives import GATHER
from opweave.modes import threshold

MAX_STEPS = threshold(128, small=40)


class _Group:
    """Loops that will be one. Every group reads only from groups that sort before it by `rank`."""

    def __init__(self, first: Nest | Call, rank: tuple[int, int]) -> None:
        self.first, self.rank, self.members = first, rank, [first]
        self.open = isinstance(first, Nest) and _is_plain(first)
        self.written = {access.buffer: first for access in first.accesses if access.writes}
        # The member whose axes the group takes: a reduction or product if there is one.
        self.frame = first
        self.size = len(first.steps) if isinstance(first, Nest) else 0
        self.partly = set(self.written if isinstance(first, Nest) and first.piece else ())
        self.after: set[Nest] = set()  # the members that run once per result of the fold

    def join(self, nest: Nest) -> bool:
        frame = self.frame
        if not (self.open and isinstance(frame, Nest) and _is_plain(nest)) or nest.product is not None:
            return False
        # A load that finds its value in the group needs no step of its own.
        inner = [access for access in nest.accesses if not access.writes and access.buffer in self.written]
        loads = sum(step.kind == "load" and step.detail in self.written for step in nest.steps)
        own = offset_along(nest.axes)
        if self.size + len(nest.steps) > MAX_STEPS or loads != len(inner):
            return False
        if any(a.offset != own or a.buffer.size != nest.points or a.buffer in self.partly for a in inner):
            return False
        after = {self._is_after(self.written[access.buffer]) for access in inner}
        if after == {True} and not _folds(nest):
            if not _compatible(nest.axes, frame.kept):
                return False
            self.after.add(nest)
        elif (
            True in after
            or frame.product is not None
            or nest.points != frame.points
            or not all(
                _compatible(nest.axes, m.axes)
                for m in self.members
                if isinstance(m, Nest) and m not in self.after
            )
        ):
            return False
        elif _folds(nest):
            if _folds(frame) and _pattern(nest) != _pattern(frame):
                return False
            self.frame = frame if _folds(frame) else nest
        self.members.append(nest)
        self.partly.update(access.buffer for access in nest.accesses if access.writes and nest.piece)
        self.size += len(nest.steps) - loads
        self.written.update({access.buffer: nest for access in nest.accesses if access.writes})
        return True

    def _is_after(self, member: Nest | Call) -> bool:
        return isinstance(member, Nest) and (member in self.after or _folds(member))

    def fused(self) -> Nest | Call:
        frame = self.frame
        if len(self.members) == 1 or not isinstance(frame, Nest):
            return frame
        steps = Steps()
        values: dict[Buffer, int] = {}
        for member in self.members:
            assert isinstance(member, Nest)
            flat = offset_along(frame.kept if member in self.after else frame.axes)
            point = unravel(flat, [axis.extent for axis in member.axes])
            axes = {} if member is frame else dict(zip(member.axes, point, strict=True))
            numbers = steps.extend(
                member.steps, axes, lambda _, s: values.get(s.detail) if s.kind == "load" else None
            )
            if not member.piece:
                values[member.steps[-1].detail[0]] = numbers[member.steps[-1].args[0]]
        tensors = tuple(dict.fromkeys(tensor for member in self.members for tensor in member.tensors))
        return replace(frame, steps=tuple(steps.list), tensors=tensors, piece=bool(self.partly))


def fused(work: Iterable[Nest | Call], *, join: bool = True) -> list[Nest | Call]:
    """The same work in fewer loops, each after those that it reads from, without stores that nobody reads."""
    groups: list[_Group] = []
    writer: dict[Buffer, _Group] = {}  # the last one
    reader: dict[Buffer, _Group] = {}
    effect = (0, 0)
    for item in work:
        piece = isinstance(item, Nest) and item.piece
        needs = [writer[a.buffer] for a in item.accesses if a.buffer in writer and not (piece and a.writes)]
        latest = max(needs, key=lambda group: group.rank, default=None)
        floor = latest.rank if latest else (0, 0)
        home = None
        if isinstance(item, Nest) and join:
            streams = [access.buffer for access in item.accesses if access.buffer.size >= item.points > 1]
            siblings = [
                reader[b] for b in streams if b in reader and reader[b].rank > floor and not _is_view(item)
            ]
            candidates = [latest, *siblings]
            if piece and _is_view(item):
                candidates = [writer[a.buffer] for a in item.accesses if a.writes and a.buffer in writer]
                candidates = [group for group in candidates if group and group.rank > floor]
            home = next((g for g in dict.fromkeys(candidates) if g and g.join(item)), None)
        if home is None:
            effectful = isinstance(item, Call) and item.node.op.effectful
            home = _Group(item, (max(floor, effect if effectful else floor)[0] + 1, len(groups)))
            effect = home.rank if effectful else effect
            groups.append(home)
        for access in item.accesses:
            if access.writes:
                writer[access.buffer] = max(
                    writer.get(access.buffer, home), home, key=lambda group: group.rank
                )
            elif not _is_view(item):
                reader[access.buffer] = home
    items = [group.fused() for group in sorted(groups, key=lambda group: group.rank)]
    read = {access.buffer for item in items for access in item.accesses if not access.writes}

    def needed(store: Step) -> bool:
        return store.detail[0].role != "work" or store.detail[0] in read

    items = [item.pruned(needed) if isinstance(item, Nest) else item for item in items]
    return [item for item in items if isinstance(item, Call) or item.steps]


def _is_view(item: Nest | Call) -> bool:
    """A padded or packed copy belongs next to its reader, not with other loops that read the same source."""
    return not item.tensors or item.tensors[0].op is GATHER


def _folds(nest: Nest) -> bool:
    return any(step.kind in ("fold", "dot") for step in nest.steps)


def _is_plain(nest: Nest) -> bool:
    """Whether the loop ends in writing each element of its buffer, or of its piece of it, once."""
    store = nest.steps[-1]
    whole = store.indices == (offset_along(nest.kept), ALWAYS) and store.detail[1] == "set"
    running = any(step.kind == "fold" and step.detail.running for step in nest.steps)
    size = math.prod(axis.extent for axis in nest.kept)
    covers = nest.piece or (whole and store.detail[0].size == size)
    return covers and nest.points > 0 and not nest.in_place and not running


def _pattern(nest: Nest) -> list[tuple[bool, int]]:
    runs = itertools.groupby(
        (axis for axis in nest.axes if axis.extent > 1), lambda axis: axis in nest.folded
    )
    return [(folded, math.prod(axis.extent for axis in axes)) for folded, axes in runs]


def _compatible(a: Sequence[Axis], b: Sequence[Axis]) -> bool:
    """Whether both shapes can be had by merging the axes of one finer shape."""
    cuts = sorted({math.prod(axis.extent for axis in axes[i:]) for axes in (a, b) for i in range(len(axes))})
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(cuts))
