"""Scatters in which several values may meet in one place, and how to sum those values first.

Adding them to a weight one at a time would round each away. So a table's touched rows get compact slots:

    keys   = [7, 3, 7]                      # the row of each stretch of values
    owner[keys] = [0, 1, 2]                 # one entry for each row, of which only these are ever touched
    slots  = owner[keys] = [2, 1, 2]        # equal rows have equal slots
    sums[slots] += values                   # from zeros
    table[keys] += sums  where slots == [0, 1, 2]

All of it is made of primitives, so every device runs it, in a time that follows the values and not the table.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from opweave.dtypes import is_inexact
from opweave.graph import indices
from opweave.graph.bounds import at_most, gcd, larger, largest, smaller
from opweave.graph.dynamic import dynamic_in, hint
from opweave.graph.indices import ALWAYS, Axis, Index, Table, along, axes_of, offset_along
from opweave.graph.leaves import as_tensor
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import (
    POSITIONS,
    SCATTER,
    View,
    filled,
    gather,
    reshaped,
    scatter,
    sparse_terms,
    view_over,
)
from opweave.modes import threshold
from opweave.registry import core_ops

Box = tuple[tuple[int, int], ...]  # the first and last index on each axis
_MAX_COMPARED = threshold(64, small=3)  # boxes that are compared pair by pair; more must lie in a row
_MAX_COUNTED = 1 << 20  # places that planning may list one by one
_SPARSE = 4  # times as many elements as values, from which a pass over all of them costs more than slots


def most_meeting(term: Tensor, *, few: int = 1) -> int:
    """Return at most how many of a scatter's values meet in one place.

    Past `few`, it tries harder to be exact.
    """
    if term.attrs.get("distinct"):
        return 1
    offset, axes = term.attrs["view"].offset, axes_of(term.attrs["view"].shape)
    apart: list[Axis] = []  # values that differ only along these axes never meet
    for axis in sorted(axes, key=lambda axis: (-hint(axis.extent), axis.number)):
        if _determines(offset, [*apart, axis], [*apart, axis]):
            apart.append(axis)
    bound = largest(math.prod(axis.extent for axis in axes if axis not in apart))
    if (
        bound <= few
        or few == 1
        or offset.is_dynamic
        or dynamic_in([term.attrs["view"].shape])
        or any(call.kind == "read" for call in offset.calls())
    ):
        return bound
    free = {
        axis: indices.ZERO
        for axis in axes
        if axis not in offset.tangled and _determines(offset, [axis], axes)
    }
    counted = view_over([axis for axis in axes if axis not in free], offset.substitute(free))
    if math.prod(counted.shape) > _MAX_COUNTED:
        return bound
    places = np.broadcast_to(
        indices.evaluated(counted.offset, indices.grid(axes_of(counted.shape))), counted.shape
    )
    return int(np.unique(places, return_counts=True)[1].max())


def _determines(offset: Index, wanted: Collection[Axis], varying: Collection[Axis]) -> bool:
    """Say whether each `wanted` axis can be read off `offset` like a digit while `varying` ones change."""
    atoms = [atom for atom in offset.terms if not Index({atom: 1}).axes.isdisjoint(varying)]
    atoms.sort(key=lambda atom: abs(hint(offset.terms[atom])))
    strides, reach = [abs(offset.terms[atom]) for atom in atoms], 0
    for position, (atom, stride) in enumerate(zip(atoms, strides, strict=True)):
        low, high = Index({atom: 1}).bounds
        below, reach = reach, reach + stride * (high - low)
        if atom in wanted and not (
            at_most(below + 1, stride)
            and ((step := gcd(*strides[position + 1 :])) == 0 or at_most(reach + 1, step))
        ):
            return False
    return all(axis.extent == 1 or axis in offset.terms for axis in wanted)


def never_meet(terms: Sequence[Tensor]) -> bool:
    """Say whether it is sure that no two values of these scatters go to one place."""
    if any(most_meeting(term) > 1 for term in terms):
        return False
    if len(terms) == 1:
        return True
    boxes = [tuple(i.bounds for i in indices.unravel(t.attrs["view"].offset, t.shape)) for t in terms]
    boxes.sort(key=lambda box: [hint(end) for ends in box for end in ends])
    if len(boxes) <= _MAX_COMPARED:
        return not any(itertools.starmap(_overlap, itertools.combinations(boxes, 2)))
    rank = len(boxes[0])
    return any(
        all(at_most(a[axis][1] + 1, b[axis][0]) for a, b in itertools.pairwise(boxes)) for axis in range(rank)
    )


def _overlap(a: Box, b: Box) -> bool:
    return not any(at_most(q[1] + 1, p[0]) or at_most(p[1] + 1, q[0]) for p, q in zip(a, b, strict=True))


def is_sparse(terms: Sequence[Tensor]) -> bool:
    return _SPARSE * sum(hint(term.inputs[1].size) for term in terms) <= hint(terms[0].size)


def disjoint_terms(tensor: Tensor) -> list[Tensor]:
    """Return scatters into zeros that make up `tensor` and never meet, or none if it is dense.

    Each value is then a whole element of `tensor`, so arithmetic on it rounds as it would on `tensor`.
    """
    terms = sparse_terms(tensor)
    if not terms or not is_inexact(tensor.dtype) or never_meet(terms):
        return terms
    return [summed(terms)] if is_sparse(terms) else []


def summed(terms: Sequence[Tensor]) -> Tensor:
    """Return one scatter into zeros that adds at each place the sum of what the terms add there."""
    slots, dtype = Slots.of(terms), terms[0].dtype
    rows = [
        reshaped(gather(term.inputs[1], split.in_order), (split.count, slots.width))
        for term, split in zip(terms, slots.splits, strict=True)
    ]
    row, column = axes_of(shape := (slots.table.size, slots.width))
    places = View(shape, slots.at(along(row), 0) + along(column))
    sums = scatter(filled(shape, 0, dtype), _joined(rows), places, [slots.table])
    return slots.scattered(filled(terms[0].shape, 0, dtype), reshaped(sums, slots.places.shape), "add")


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return core_ops.concatenate(list(parts)) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class _Split:
    """A scatter's places as a start, which the `outer` axes choose, and a fixed pattern along the `inner`."""

    view: View
    outer: tuple[Axis, ...]
    inner: tuple[Axis, ...]  # by falling stride

    @staticmethod
    def of(view: View, *, by_rows: bool) -> _Split:
        plain = view.offset.axes - view.offset.tangled - view.guard.axes if by_rows else ()
        inner = sorted(plain, key=lambda axis: (-hint(view.offset.terms[axis]), axis.number))
        return _Split(view, tuple(axis for axis in axes_of(view.shape) if axis not in plain), tuple(inner))

    @property
    def count(self) -> int:
        return math.prod(axis.extent for axis in self.outer)

    @property
    def start(self) -> Index:
        return self.view.offset.substitute(dict.fromkeys(self.inner, indices.ZERO))

    @property
    def pattern(self) -> Index:
        """The places within a row, over axes that are numbered from 1."""
        return Index(
            {Axis(n, axis.extent): self.view.offset.terms[axis] for n, axis in enumerate(self.inner, 1)}
        )

    @property
    def in_order(self) -> View:
        """The values, with the outer axes first."""
        return view_over([*self.outer, *self.inner], offset_along(axes_of(self.view.shape)))


@dataclass(frozen=True)
class Slots:
    """A compact tensor with a row for each stretch of values that some scatters move."""

    splits: Sequence[_Split]
    table: Tensor  # for each stretch, the row that holds it and all others that go to the same places
    keys: Tensor
    places: View  # of the compact tensor in the scatters' base, over the tables (keys, table)

    @staticmethod
    def of(terms: Sequence[Tensor]) -> Slots:
        for by_rows in (True, False):  # single elements always do, where rows may overlap in part
            splits = [_Split.of(term.attrs["view"], by_rows=by_rows) for term in terms]
            starts, pattern = [split.start for split in splits], splits[0].pattern
            origin = starts[0].constant
            step = gcd(*(n for start in starts for n in (*start.terms.values(), start.constant - origin)))
            step = step or terms[0].size
            highest = smaller(
                functools.reduce(larger, [start.bounds[1] for start in starts]), terms[0].size - 1
            )
            key = Axis(0, larger(highest, 0) // step + 1)
            place = along(key) * step + origin % step + pattern
            if all(split.pattern == pattern for split in splits) and place.distinct(place.axes):
                break
        keys = _joined([_keys(t, split, step, key.extent) for t, split in zip(terms, splits, strict=True)])
        stretch = along(Axis(0, keys.size))
        guarded = any(split.view.guard != ALWAYS for split in splits)
        own_key = indices.read(Table(0, keys.size, (0, key.extent - 1 + guarded)), stretch)
        # No key reads an entry that it has not written, so the others need no value.
        numbers = as_tensor(core_ops.positions(keys.shape), np.min_scalar_type(largest(keys.size)))
        attrs = {"view": View(keys.shape, own_key), "mode": "set", "rest_unread": True}
        owners = SCATTER.apply((filled((key.extent + 1,), 0, numbers.dtype), numbers, keys), attrs)
        table = as_tensor(gather(owners, attrs["view"], [keys]), np.int64)  # type: ignore[arg-type]
        slot = indices.read(Table(1, keys.size, (0, keys.size - 1)), stretch)
        guard = indices.inside(slot - stretch, 1)
        if guarded:
            guard = indices.minimum(guard, indices.inside(own_key, key.extent))
        shape = (keys.size, *(axis.extent for axis in splits[0].inner))
        return Slots(splits, table, keys, View(shape, own_key * step + origin % step + pattern, guard))

    @property
    def width(self) -> int:
        return math.prod(self.places.shape[1:])

    def at(self, stretch: Index, source: int) -> Index:
        """Return where a stretch's row begins in the compact tensor; `table` is index tensor `source`."""
        count = self.table.size
        return indices.read(Table(source, count, (0, count - 1)), stretch) * self.width

    def gathered(self, base: Tensor) -> Tensor:
        """Return the compact tensor with the elements of `base`, and zeros in its unused rows."""
        return gather(base, self.places, [self.keys, self.table])

    def scattered(self, base: Tensor, compact: Tensor, mode: str) -> Tensor:
        attrs = {"view": self.places, "mode": mode, "distinct": True}
        return SCATTER.apply((base, compact, self.keys, self.table), attrs)

    def replayed(self, compact: Tensor, terms: Sequence[Tensor]) -> Tensor:
        """Apply the scatters, one after another, to the compact tensor in place of their base."""
        first = 0
        for term, split in zip(terms, self.splits, strict=True):
            _, values, *tables = term.inputs
            offset = self.at(offset_along(split.outer) + first, len(tables)) + offset_along(split.inner)
            attrs = {**term.attrs, "view": split.view._replace(offset=offset)}
            compact = SCATTER.apply((compact, values, *tables, self.table), attrs)
            first += split.count
        return compact


def _keys(term: Tensor, split: _Split, step: int, unused: int) -> Tensor:
    """Return the row of each stretch of a scatter's values; `unused` where its guard fails."""
    guard = split.view.guard
    key = view_over(split.outer, split.start // step * guard + (ALWAYS - guard) * unused)
    found = POSITIONS.apply(term.inputs[2:], {"shape": key.shape, "index": key.offset, "check": None})
    return reshaped(found, (split.count,))
