"""Where values belong in a sorted vector."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_routines.operands import cast, promoted, require_rank, unrounded

_COMPARED = 8  # up to this length, comparing with every element is quicker, and fuses
_BLOCK = 64  # searches that take their steps together, so that none waits for memory


@ow.op
def binary_search(tables: Tensor, values: Tensor, *, right: bool) -> ow.Spec:
    """For a matrix of values, their places in the sorted rows of `tables`, which may be one row for all."""
    if tables.shape[0] != 1:
        ow.same_size(tables.shape[0], values.shape[0])
    return ow.Spec(values.shape, np.int64)


def _precedes(element: Any, value: Any, right: bool) -> Any:
    """Whether `value` goes behind `element`. NaN sorts last."""
    if right:
        return (element <= value) | (value != value)
    return (element < value) | ((value != value) & (element == element))


@binary_search.cpu
def _(tables: Any, values: Any, out: Any, *, right: bool, part: Any) -> None:
    count = values.shape[1]
    blocks = (count + _BLOCK - 1) // _BLOCK
    for job in ow.share(part, len(values) * blocks):
        row, start = job // blocks, job % blocks * _BLOCK
        table = tables[row if len(tables) > 1 else 0]
        wanted, places = values[row, start : start + _BLOCK], out[row, start : start + _BLOCK]
        for i in range(len(places)):
            places[i] = 0
        left = len(table) + 1  # the places that each search has not ruled out
        while left > 1:
            half = left // 2
            for i in range(len(places)):
                places[i] += half * _precedes(table[np.uint64(places[i] + half - 1)], wanted[i], right)
            left -= half


@binary_search.cost
def _(tables: Tensor, values: Tensor, *, right: bool) -> int:
    return 2 * values.size * (ow.size_hint(tables.shape[1]).bit_length() + 1)


@binary_search.cuda
def _(tables: Any, values: Any, out: Any, *, right: bool, part: Any) -> None:
    row, i = part[0] // values.shape[1], part[0] % values.shape[1]
    table, place, left = row if tables.shape[0] > 1 else 0, 0, tables.shape[1] + 1
    while left > 1:
        half = left // 2
        if _precedes(tables[table, place + half - 1], values[row, i], right):
            place += half
        left -= half
    out[row, i] = place


@binary_search.batch(shared=True)
def _(tables: Tensor, values: Tensor, *, right: bool) -> Tensor:
    shape = _, rows, count = ow.broadcast_shapes((len(tables), 1, 1), values.shape)
    values, length = ow.broadcast_to(values, shape), tables.shape[2]
    if tables.shape[1] != rows or tables.shape[:2] == (1, 1):  # one search for all that share a table
        flat = len(tables), values.size // max(len(tables), 1)
    else:
        tables, flat = ow.broadcast_to(tables, (*shape[:2], length)), (shape[0] * rows, count)
    found = binary_search(ow.reshape(tables, (flat[0], length)), ow.reshape(values, flat), right)
    return ow.reshape(found, shape)


@binary_search.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    table, values = np.arange(11) // 2, rng.integers(-1, 7, (2, 70))
    yield Sample(table[None], values, right=True, expect=np.searchsorted(table, values, "right"))


def comparable(x: Tensor) -> Tensor:
    """`x` in a dtype that kernels can compare."""
    return cast(x, np.uint8 if ow.dtypes.is_bool(x.dtype) else ow.dtypes.computed_as(x.dtype))


@ow.composite(name="searchsorted")
def _searchsorted(a: Tensor, v: Tensor, *, side: str) -> Tensor:
    """`searchsorted` without a sorter."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    require_rank(a, 1, "a")
    a, v = map(comparable, promoted(a, v))
    if ow.dtypes.is_complex(a.dtype) or (isinstance(a.size, int) and a.size <= _COMPARED):
        elements = ow.reshape(a, (a.size, *[1] * v.ndim))
        return ow.sum(_precedes(elements, v, side == "right"), 0)
    return ow.reshape(binary_search(a[None], ow.reshape(v, (1, v.size)), side == "right"), v.shape)


@_searchsorted.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, v = np.sort(rng.normal(size=5)), rng.normal(size=(2, 3))
    yield Sample(a, v, side="left", expect=np.searchsorted(a, v))


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """For each of `v`, the first (or for `side="right"` the last) place in the sorted `a` where it fits.

    `sorter` holds indices that sort `a`. Each search takes logarithmic time, unless the numbers are complex.
    """
    a = unrounded(a)
    return _searchsorted(a if sorter is None else ow.take(a, sorter), unrounded(v), side)
