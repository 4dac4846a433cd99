"""Sorts the rows that a scatter adds by their target, so that threads can share the targets.

    for e<edges, j<64                       for row<nodes, k in starts[row] to starts[row + 1], j<64
      sums[64*key[e] + j] += x[e, j]   ->     sums[64*row + j] += x[order[k], j]

A few rows of the result are then finished at a time, in a sweep with the kernels that clear and read them.
The sort is stable, so each place gets its values in the same order as before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from opweave.backend import (
    ALWAYS,
    Axis,
    Block,
    Buffer,
    CheckFinite,
    Index,
    IndexValue,
    Item,
    Literal,
    Load,
    Nest,
    Scan,
    Step,
    StepList,
    Store,
    addition,
    along,
    at_most,
    cached_property,
    gcd,
    hint,
    indices,
    threshold,
)

_MANY = threshold(1 << 17, small=32)  # values
WIDE_ROW = threshold(16, small=2)  # elements of a row, beside which sorting it costs little
_INT64 = np.dtype(np.int64)


@dataclass(eq=False)
class GroupedScatter(Nest):
    """A nest whose first axis runs over the target's rows, and whose second over the sorted values.

    The store's guard says that the second lies from `start` to below `stop`, so a loop need take only those.
    """

    start: Index = field(kw_only=True)
    stop: Index = field(kw_only=True)

    @cached_property
    def points(self) -> int:
        return math.prod([axis.extent for axis in self.axes[1:]])


class _Keys(NamedTuple):
    """The row that each index of `axis` goes to, or `rows` for one that is dropped."""

    axis: Axis
    key: Index
    rows: int


class _Sorted(NamedTuple):
    starts: indices.Table  # where each row's values begin in `order`
    order: indices.Table


def group_scatters(block: Block) -> Block:
    items: list[Item] = []
    sorts: dict[_Keys, _Sorted] = {}
    for item in block.items:
        if item.overwrites:  # maybe the keys
            sorts.clear()
        elif isinstance(item, Nest) and (keys := _keys_of(item)):
            if keys not in sorts:
                sorts[keys] = _tables_for(keys)
                items += _counting_sort(keys, sorts[keys], item)
            item = _grouped(item, keys, sorts[keys])
        items.append(item)
    return block.with_items(items)


def _keys_of(nest: Nest) -> _Keys | None:
    """Return the keys of a scatter that adds many wide rows at places which its first axis looks up."""
    store = nest.steps[-1]
    if not (isinstance(store, Store) and store.adds and nest.axes) or hint(nest.points) < _MANY:
        return None
    if nest.in_place or len(nest.stores) > 1 or any(isinstance(step, CheckFinite) for step in nest.steps):
        return None
    first, *inner = nest.axes
    if store.offset.tangled != {first} or not store.guard.axes <= {first}:
        return None
    start = store.offset.substitute(dict.fromkeys(inner, indices.ZERO))
    width = gcd(*start.terms.values(), store.buffer.size)
    rows, key = store.buffer.size // width, start // width
    wide = math.prod(hint(axis.extent) for axis in inner) >= WIDE_ROW
    dense = at_most(2, rows) and hint(rows) <= 4 * hint(first.extent)
    if not (wide and dense and (store.offset - key * width).within(width)):
        return None
    key = key * store.guard + (ALWAYS - store.guard) * rows
    return _Keys(first, indices.minimum(indices.maximum(key, indices.ZERO), indices.number(rows)), rows)


def _table(size: int, highest: int) -> indices.Table:
    return indices.Table(Buffer(size, _INT64), size, (0, highest))


def _tables_for(keys: _Keys) -> _Sorted:
    count = keys.axis.extent
    return _Sorted(_table(keys.rows + 2, count), _table(count, count - 1))


def _counting_sort(keys: _Keys, tables: _Sorted, scatter: Nest) -> Iterator[Nest]:
    def nest(axis: Axis, *steps: Step, scans: bool = False) -> Nest:
        return Nest((axis,), (axis,) * scans, steps, scatter.tensors[:1])

    def literal(value: int) -> Literal:
        return Literal(_INT64, np.int64(value).tobytes())

    count, row = keys.axis.extent, Axis(0, keys.rows + 2)
    counts, ranks = Buffer(row.extent, _INT64), _table(count, count - 1)
    yield nest(row, literal(0), Store(0, counts, along(row), ALWAYS))
    # A value's rank within its row is the count before it. Colliding stores run one after another.
    yield nest(
        keys.axis,
        Load(counts, keys.key + 1, ALWAYS),
        Store(0, ranks.source, along(keys.axis), ALWAYS),
        literal(1),
        Store(2, counts, keys.key + 1, ALWAYS, adds=True),
    )
    yield nest(
        row,
        Load(counts, along(row), ALWAYS),
        Scan(0, addition(_INT64), 0, reverse=False),
        Store(1, tables.starts.source, along(row), ALWAYS),
        scans=True,
    )
    place = indices.read(tables.starts, keys.key) + indices.read(ranks, along(keys.axis))
    place = indices.minimum(place, indices.number(count - 1))
    yield nest(keys.axis, IndexValue(along(keys.axis)), Store(0, tables.order.source, place, ALWAYS))


def _grouped(nest: Nest, keys: _Keys, tables: _Sorted) -> GroupedScatter:
    (value, *inner), store = nest.axes, nest.stores[len(nest.steps) - 1]
    row, width = Axis(1 + max(axis.number for axis in nest.axes), keys.rows), store.buffer.size // keys.rows
    start, stop = (indices.read(tables.starts, along(row) + n) for n in (0, 1))
    guard = indices.minimum(
        indices.nonnegative(along(value) - start), indices.nonnegative(stop - 1 - along(value))
    )
    steps = StepList()
    numbers = steps.extend(
        nest.steps[:-1], {value: indices.read(tables.order, along(value))}, lambda *_: None
    )
    within = store.offset - store.offset.substitute(dict.fromkeys(inner, indices.ZERO)) // width * width
    steps.add(Store(numbers[store.value], store.buffer, along(row) * width + within, guard, adds=True))
    return GroupedScatter((row, *nest.axes), (), tuple(steps.steps), nest.tensors, start=start, stop=stop)
