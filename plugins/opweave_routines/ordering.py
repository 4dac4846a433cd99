"""Partial sorts, and sorts by several keys."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.operands import cast, operand, require_integers
from opweave_routines.searching import binary_search, comparable

_WORKSPACES = 64  # at most this many threads select at once
_FEW_RANKS = 16  # up to this many, a gradient compares every element with each
_DRAW = 20  # bits of the random state that choose one candidate for the pivot


@ow.op
def partition_order(rows: Tensor, ranks: Tensor) -> ow.Spec:
    """For each row, an order of its places that is the sorted one at `ranks`, which may be one row for all.

    No element before such a rank is larger, and none behind it is smaller. NaN comes last.
    """
    if ranks.shape[0] != 1:
        ow.same_size(ranks.shape[0], rows.shape[0])
    return ow.Spec(rows.shape, np.int64)


@partition_order.scratch
def _(rows: Tensor, _ranks: Tensor) -> list[ow.Spec]:
    shape = min(rows.shape[0], _WORKSPACES), rows.shape[1] + 1
    return [ow.Spec(shape, rows.dtype), ow.Spec(shape, bool)]


def _split(keys: Any, places: Any, low: int, high: int, pivot: Any, equal_too: bool) -> Any:
    """Move the keys below `pivot` to the front without a branch, and give their end."""
    front = np.uint64(low)  # unsigned, so that Numba adds no test for an index from the end
    for i in range(np.uint64(low), np.uint64(high)):
        key, place = keys[i], places[i]
        keys[i], places[i] = keys[front], places[front]
        keys[front], places[front] = key, place
        front += np.uint64(key <= pivot if equal_too else key < pivot)
    return np.int64(front)


def _pivot(keys: Any, low: int, high: int, state: Any) -> Any:
    """The median of three random keys, so that no order of the data is slow."""
    width, mask = high - low, (1 << _DRAW) - 1
    a = keys[low + (((state >> 4) & mask) * width >> _DRAW)]
    b = keys[low + (((state >> (4 + _DRAW)) & mask) * width >> _DRAW)]
    c = keys[low + (((state >> (4 + 2 * _DRAW)) & mask) * width >> _DRAW)]
    small, large = (a, b) if a < b else (b, a)
    return small if c < small else large if c > large else c


def _select(keys: Any, places: Any, borders: Any, rank: int) -> None:
    """Quickselect between the nearest borders. No key before a border is above one behind it."""
    low, high, state = rank, rank + 1, np.int64(rank)
    while not borders[low]:
        low -= 1
    while not borders[high]:
        high += 1
    while high - low > 1:
        state = state * 6364136223846793005 + 1442695040888963407
        pivot = _pivot(keys, low, high, state)
        end = _split(keys, places, low, high, pivot, False)
        if end == low:  # the pivot is the smallest, so all that equal it are in place
            end = _split(keys, places, low, high, pivot, True)
            for i in range(low, end):
                borders[i] = True
            low = end - 1
        borders[end] = True
        low, high = (low, end) if rank < end else (end, high)


@partition_order.cpu
def _(rows: Any, ranks: Any, out: Any, all_keys: Any, all_borders: Any, *, part: Any) -> None:
    length = rows.shape[1]
    for space in ow.share(part, len(all_keys)):
        keys, borders = all_keys[space], all_borders[space]
        for r in ow.share((space, len(all_keys)), len(rows)):
            row, places, missing = rows[r], out[r], 0
            for i in range(length):
                keys[i], places[i], borders[i] = row[i], i, False
                missing += row[i] != row[i]
            if missing:
                found = 0
                for i in range(length):
                    at = i - found if row[i] == row[i] else length - missing + found
                    keys[at], places[at] = row[i], i
                    found += row[i] != row[i]
            borders[0] = borders[length - missing] = True
            for rank in ranks[r if len(ranks) > 1 else 0]:
                if 0 <= rank < length - missing:
                    _select(keys, places, borders, rank)


@partition_order.cost
def _(rows: Tensor, ranks: Tensor) -> tuple[int, int]:
    return 12 * rows.size * max(ranks.shape[1].bit_length(), 1), min(rows.shape[0], _WORKSPACES)


@partition_order.batch(shared=True)
def _(rows: Tensor, ranks: Tensor) -> Tensor:
    leading = ow.broadcast_shapes(rows.shape[:2], ranks.shape[:2])

    def flat(x: Tensor) -> Tensor:
        return ow.reshape(ow.broadcast_to(x, (*leading, x.shape[2])), (math.prod(leading), x.shape[2]))

    found = partition_order(flat(rows), ranks[0] if ranks.shape[:2] == (1, 1) else flat(ranks))
    return ow.reshape(found, (*leading, rows.shape[2]))


@partition_order.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    rows = rng.permutation(27).reshape(3, 9)
    yield Sample(rows, np.arange(1, 9, 2)[None], expect=np.argsort(rows))


def _partitioned(rows: Tensor, ranks: Tensor) -> Tensor:
    return ow.argsort(rows) if ow.dtypes.is_complex(rows.dtype) else partition_order(comparable(rows), ranks)


@ow.composite
def order_statistics(rows: Tensor, ranks: Tensor) -> Tensor:
    """The elements that each row would have at `ranks` if it were sorted. Ties share the gradient equally."""
    return ow.take_along_axis(rows, ow.take_along_axis(_partitioned(rows, ranks), ranks))


@order_statistics.gradient
def _(dy: Tensor, y: Tensor, rows: Tensor, _ranks: Tensor) -> Any:
    y, rows, dy = comparable(y), comparable(rows), comparable(dy)
    if ow.dtypes.is_complex(y.dtype) or (isinstance(y.shape[1], int) and y.shape[1] <= _FEW_RANKS):
        hits = [rows == y[:, k, None] for k in range(y.shape[1])]
        shares = [dy[:, k, None] / ow.sum(cast(hit, dy.dtype), 1, True) for k, hit in enumerate(hits)]
        total = sum(ow.where(hit, share, 0) for hit, share in zip(hits, shares, strict=True))
        return ow.Masked(total, functools.reduce(ow.logical_or, hits, ow.constant(False))), None
    levels = ow.sort(y)
    slots = ow.minimum(binary_search(levels, rows, False), y.shape[1] - 1)
    hit, zeros = ow.take_along_axis(levels, slots) == rows, ow.zeros_like(dy)
    totals = ow.take_along_axis.add_into(zeros, dy, binary_search(levels, y, False))
    ties = ow.take_along_axis.add_into(zeros, cast(hit, dy.dtype), slots)
    return ow.Masked(ow.take_along_axis(totals / ow.maximum(ties, 1), slots), hit), None


@order_statistics.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    rows = rng.normal(size=(2, 7))
    yield Sample(rows, np.array([[3, 0]]), expect=np.sort(rows)[:, [3, 0]])


def as_rows(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`x` as a matrix whose rows run over `axes`."""
    others = [a for a in range(x.ndim) if a not in axes]
    shape = [math.prod(x.shape[a] for a in group) for group in (others, axes)]
    return ow.reshape(ow.transpose(x, (*others, *axes)), shape)


def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """The indices that partition `a`. It takes linear time, unless the numbers are complex."""
    if kind != "introselect":
        raise ValueError(f"argpartition: kind must be 'introselect', not {kind!r}")
    a, kth = ow.ravel(a) if axis is None else operand(a), ow.ravel(kth)
    require_integers(kth, "argpartition: kth")
    axis = ow.normalize_axis(axis or 0, a.ndim)
    if a.size == 0:
        return ow.argsort(a, axis)
    ranks = ow.take(ow.positions(a.shape[axis]), kth)  # counted from the front, and checked
    order = _partitioned(as_rows(a, (axis,)), ranks[None])
    return ow.moveaxis(ow.reshape(order, ow.moveaxis(a, axis, -1).shape), -1, axis)


def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    """`a` with the elements at `kth` in their sorted places, smaller ones before and larger ones behind.

    The order among those is not NumPy's, which leaves it undefined.
    """
    return ow.take_along_axis(a, argpartition(a, kth, axis, kind), axis)


def lexsort(keys: Any, axis: int = -1) -> Tensor:
    """The indices that sort by the last of `keys`, ties by the one before it, and so on. It is stable."""
    keys = [operand(key) for key in keys]
    if not keys or any(key.ndim != keys[0].ndim for key in keys):
        raise ow.ShapeError("lexsort: needs one or more keys of the same shape")
    order = ow.argsort(keys[0], axis)
    for key in keys[1:]:
        for a, b in zip(key.shape, order.shape, strict=True):
            ow.same_size(a, b, "lexsort: the keys must have the same shape, but have sizes {} and {}")
        order = ow.take_along_axis(order, ow.argsort(ow.take_along_axis(key, order, axis), axis), axis)
    return order


def sort_complex(a: Any) -> Tensor:
    """`a` sorted by real and then imaginary part, as complex numbers."""
    found = ow.sort(a)
    return cast(found, np.promote_types(found.dtype, np.complex64))
