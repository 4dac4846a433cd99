"""Sorting, and the largest few. Equal elements keep their order, and NaN comes last in either direction.

Every dtype and direction becomes ascending integer keys, so that one kernel finds the order. The values
are then a gather, which gives the gradients.
"""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.comparisons import isnan
from opweave_math.conversions import astype, imag, real
from opweave_math.reductions import reversed_order
from opweave_math.samples import ANY, sample_along_axes

_WORKSPACES = 64  # at most this many threads sort at once
_COUNTED = 64  # up to this length, comparing all pairs without branches beats a radix sort
_RANKED = 1 << 16  # up to this length, each thread of a GPU counts the keys before its own
_SPARE = 32  # candidates beyond those wanted that are gathered before the next sort
_DIGITS = 256
_KINDS = (None, "stable", "mergesort", "quicksort", "heapsort")  # NumPy's; a stable sort serves them all


@ow.elementwise(name="sort_key", types=lambda x: (x, np.int64 if x.itemsize == 8 else np.int32))
def _float_key(x: Any) -> Any:
    """An integer in the same order as the float `x`. Both zeros give 0, and NaN the largest integer."""
    size = np.float64(abs(x)).view(np.int64)
    return 2**63 - 1 if x != x else -size if x < 0 else size


_float_key.check_only(float32=False)  # it gives the bits


@ow.scalar_body(_float_key.function, dtypes=("float32",))
def _(x: Any) -> Any:
    size = np.float32(abs(x)).view(np.int32)
    return 2**31 - 1 if x != x else -size if x < 0 else size


def _key(x: Tensor) -> Tensor:
    if ow.dtypes.is_float(x.dtype):
        return _float_key(x)
    signed = np.int64 if x.dtype.itemsize == 8 else np.int32
    wraps = x.dtype in (np.uint32, np.uint64)  # flipping the top bit keeps their order as signed integers
    return astype(x ^ 2 ** (8 * x.dtype.itemsize - 1) if wraps else x, signed)


@ow.size_function
def _checked_count(count: int, length: int) -> int:
    if not 0 <= count <= length:
        raise ValueError(f"k must be from 0 to the axis's size {length}, not {count}")
    return count


@ow.op(name="sort_order")
def _order(keys: Tensor, *, count: Any) -> ow.Spec:
    """For each row of a matrix of integers, the places of its `count` smallest, in ascending order."""
    rows, length = keys.shape
    if count != length:
        ow.size_from(_checked_count, count, length)
    return ow.Spec((rows, count), np.int64)


@_order.scratch
def _(keys: Tensor, *, count: int) -> list[ow.Spec]:
    rows, length = keys.shape
    shape = min(rows, _WORKSPACES), 2, min(length, 2 * count + _SPARE)
    return [ow.Spec(shape, keys.dtype), ow.Spec(shape, np.int64), ow.Spec((shape[0], _DIGITS), np.int64)]


def _sort_by_counting(keys: Any, places: Any, length: int) -> int:
    """From side 0 to side 1: each key goes behind all smaller keys, and the equal ones that precede it."""
    source, whole = keys[0], np.uint64(length)
    for i in range(whole):
        key, rank = source[i], 0
        for j in range(whole):
            rank += (source[j] < key) | ((source[j] == key) & (j < i))
        keys[1, rank], places[1, rank] = key, places[0, i]
    return 1


def _sort_by_digits(keys: Any, places: Any, length: int, starts: Any) -> int:
    """A radix sort from side 0, on only as many bytes as the keys' range needs. Gives the side it ends on."""
    low = high = keys[0, 0]
    for i in range(length):
        low, high = (keys[0, i] if keys[0, i] < low else low), (keys[0, i] if keys[0, i] > high else high)
    side = shift = 0
    while shift < 64 and (high - low) >> shift:
        source, target, old, new = keys[side], keys[1 - side], places[side], places[1 - side]
        for digit in range(_DIGITS):
            starts[digit] = 0
        for i in range(length):
            starts[((source[i] - low) >> shift) & (_DIGITS - 1)] += 1
        total = 0
        for digit in range(_DIGITS):
            starts[digit], total = total, total + starts[digit]
        for i in range(length):
            digit = ((source[i] - low) >> shift) & (_DIGITS - 1)
            at = np.uint64(starts[digit])  # unsigned, so that Numba adds no test for an index from the end
            target[at], new[at] = source[i], old[i]
            starts[digit] += 1
        side, shift = 1 - side, shift + 8
    return side


@_order.cpu
def _sort_rows(rows: Any, out: Any, all_keys: Any, all_places: Any, all_starts: Any, part: Any) -> None:
    # Candidates gather on side 0. When it is full, the best stay, and the worst of them bars what follows.
    length, count, room = rows.shape[1], out.shape[1], all_keys.shape[2]
    for space in ow.share(part, len(all_keys)):
        keys, places = all_keys[space], all_places[space]
        for r in ow.share((space, len(all_keys)), len(rows)):
            row = rows[r]
            for i in range(room):
                keys[0, i], places[0, i] = row[i], i
            seen = held = room
            while True:
                if held <= _COUNTED:
                    side = _sort_by_counting(keys, places, held)
                else:
                    side = _sort_by_digits(keys, places, held, all_starts[space])
                if seen == length:
                    break
                for i in range(count):
                    keys[0, i], places[0, i] = keys[side, i], places[side, i]
                held, bar = count, keys[0, count - 1]
                while seen < length and held < room:
                    if row[np.uint64(seen)] < bar:
                        keys[0, held], places[0, held] = row[seen], seen
                        held += 1
                    seen += 1
            for i in range(count):
                out[r, i] = places[side, i]


@_order.cuda(launch=lambda keys, *, count: keys.size if keys.shape[1] <= _RANKED else _WORKSPACES)
def _(rows: Any, out: Any, all_keys: Any, all_places: Any, all_starts: Any, *, part: Any) -> None:
    length = rows.shape[1]
    if length > _RANKED:
        _sort_rows(rows, out, all_keys, all_places, all_starts, part)
        return
    r, i = part[0] // length, part[0] % length
    key, rank = rows[r, i], 0
    for j in range(length):
        if rows[r, j] < key or (rows[r, j] == key and j < i):
            rank += 1
    if rank < out.shape[1]:
        out[r, rank] = i


def _first_places(x: Tensor, axis: int, count: Any, descending: bool) -> Tensor:
    """The indices along `axis` of the first `count` elements in sorted order."""
    axis, x = ow.normalize_axis(axis, x.ndim), reversed_order(x) if descending else x
    others = [a for a in range(x.ndim) if a != axis]
    leading, length = [x.shape[a] for a in others], x.shape[axis]
    rows = ow.reshape(ow.transpose(x, (*others, axis)), (np.prod(leading, dtype=object), length))
    if ow.dtypes.is_complex(
        x.dtype
    ):  # stable sorts, from the key that matters least to the one that matters most
        places = _order(_key(imag(rows)), length)
        for part, kept in ((real(rows), length), (isnan(rows), count)):
            places = ow.take_along_axis(places, _order(ow.take_along_axis(_key(part), places), kept))
    else:
        places = _order(_key(rows), count)
    back = [*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)]
    return ow.transpose(ow.reshape(places, (*leading, count)), back)


def _along(x: Tensor, axis: int | None, kind: Any = None) -> tuple[Tensor, int]:
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {_KINDS}, not {kind!r}; to reverse, say descending=True")
    return (ow.reshape(x, (x.size,)), 0) if axis is None else (x, ow.normalize_axis(axis, x.ndim))


@ow.composite
def argsort(
    x: Tensor, *, axis: int | None = -1, kind: Any = None, descending: bool = False, stable: Any = True
) -> Tensor:
    """The indices that sort `x` along `axis`, or flattened for None. It is stable whatever `kind` says."""
    x, axis = _along(x, axis, kind)
    return _first_places(x, axis, x.shape[axis], descending)


@ow.composite
def sort(
    x: Tensor, *, axis: int | None = -1, kind: Any = None, descending: bool = False, stable: Any = True
) -> Tensor:
    """`x` sorted along `axis`, or flattened for None. NaN comes last in either direction."""
    x, axis = _along(x, axis, kind)
    return ow.take_along_axis(x, _first_places(x, axis, x.shape[axis], descending), axis)


@ow.composite
def top_k(x: Tensor, *, k: Any, axis: int | None = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest (or smallest) elements along `axis`, best first, and their indices. NaN comes last."""
    x, axis = _along(x, axis)
    places = _first_places(x, axis, ow.as_size(k), largest)
    return ow.take_along_axis(x, places, axis), places


@_float_key.samples
def _(_rng: np.random.Generator) -> Any:
    yield ow.Sample(np.array([-2.0, -0.0, 2, np.nan]), expect=np.array([-(2**62), 0, 2**62, 2**63 - 1]))


@_order.samples
def _(rng: np.random.Generator) -> Any:
    keys = rng.integers(-9, 9, (3, 50))
    yield ow.Sample(keys, count=3, expect=np.argsort(keys, kind="stable")[:, :3])


@top_k.samples
def _(rng: np.random.Generator) -> Any:
    x = rng.normal(size=(3, 7))
    yield ow.Sample(x, k=2, expect=(-np.sort(-x)[:, :2], np.argsort(-x)[:, :2]))


sample_along_axes(argsort, np.argsort, ANY, {"axis": 1})
sample_along_axes(sort, np.sort, ANY, {"axis": -1}, {"axis": None})
