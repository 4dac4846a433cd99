"""Joining tensors along an axis, and cutting them apart."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.checks import required
from opweave_array.creation import zeros
from opweave_array.indexing import basic_slice, key_along
from opweave_array.shapes import exact_quotient, expand_dims, ravel, replaced, reshape

_MAX_UNKNOWNS = 32  # each start is a sum of all unknown sizes before it, which costs their square
_MISMATCH = "the pieces must have equal sizes along axis {}, not {{}} and {{}}"
_PLACES = "the axis has {} places, not {}"


@ow.index_map
def piece(x: Operand, *, axis: int, start: Any, shape: Any) -> Any:
    """The piece of `shape` that starts at `start` along `axis`, and fills the other axes."""
    for k, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if k != axis:
            ow.same_size(size, wanted, _MISMATCH.format(k))
    return shape, lambda *index: x[replaced(index, axis, index[axis] + start)]


@piece.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 7))
    yield Sample(x, axis=1, start=2, shape=(3, 4), expect=x[:, 2:6])


def _places(arrays: Sequence[Tensor], axis: Any) -> tuple[tuple[Any, ...], list[dict[str, Any]]]:
    """The shape of the concatenation, and for each tensor the attributes of its `piece`."""
    if not arrays:
        raise ValueError("needs at least one tensor")
    shapes = [(x.size,) if axis is None else x.shape for x in arrays]
    if len(set(map(len, shapes))) > 1 or not shapes[0]:
        raise ValueError("the pieces must have the same number of axes, and at least one")
    axis, whole = ow.normalize_axis(0 if axis is None else axis, len(shapes[0])), list(shapes[0])
    for shape, k in itertools.product(shapes, range(len(whole))):
        if k != axis:
            whole[k] = ow.same_size(whole[k], shape[k], _MISMATCH.format(k))
    if len({shape[axis] for shape in shapes if isinstance(shape[axis], ow.Size)}) > _MAX_UNKNOWNS:
        raise ow.UnknownSizeError("too many unknown sizes to add up before they are fed")
    *starts, whole[axis] = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    return tuple(whole), [
        {"axis": axis, "start": at, "shape": s} for at, s in zip(starts, shapes, strict=True)
    ]


def _common_dtype(arrays: Sequence[Tensor], dtype: Any) -> np.dtype:
    given = {x.dtype for x in arrays}
    if dtype is not None and not all(np.can_cast(found, dtype, "same_kind") for found in given):
        raise TypeError(f"cannot cast every piece to {np.dtype(dtype)} within its kind")
    return np.result_type(*given) if dtype is None else ow.as_dtype(dtype)


@ow.composite(moves=True, casts=True)
def concatenate(arrays: Sequence[Tensor], *, axis: Any = 0, dtype: Any = None) -> Tensor:
    """Joins tensors along an axis that they have. With `axis=None` each is flattened first."""
    shape, places = _places(arrays, axis)
    joined = zeros(shape, _common_dtype(arrays, dtype))
    for x, place in zip(arrays, places, strict=True):
        joined = piece.set_into(joined, ravel(x) if axis is None else x, **place)
    return joined


@concatenate.shape
def _(arrays: Sequence[Tensor], *, axis: Any, dtype: Any) -> ow.Spec:
    rank = 1 if axis is None else next((x.ndim for x in arrays if x.shape is not None), None)
    return ow.Spec(None if rank is None else (None,) * rank, _common_dtype(arrays, dtype))


@concatenate.gradient
def _(dy: Tensor, _y: Tensor, arrays: Sequence[Tensor], *, axis: Any, dtype: Any) -> list[Tensor]:
    pieces = [piece(dy, **place) for place in _places(arrays, axis)[1]]
    return [reshape(p, x.shape) for p, x in zip(pieces, arrays, strict=True)] if axis is None else pieces


@concatenate.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    arrays = [rng.normal(size=(3, n)) for n in (2, 0, 5)]
    for axis in (-1, None):
        yield Sample(arrays, axis=axis, expect=np.concatenate(arrays, axis))


concat = concatenate


@ow.composite(casts=True)
def stack(arrays: Sequence[Tensor], *, axis: int = 0, dtype: Any = None) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concatenate([expand_dims(x, (axis,)) for x in arrays], axis, dtype)


@stack.shape
def _(arrays: Sequence[Tensor], *, axis: Any, dtype: Any) -> ow.Spec:
    rank = next((x.ndim + 1 for x in arrays if x.shape is not None), None)
    return ow.Spec(None if rank is None else (None,) * rank, _common_dtype(arrays, dtype))


@stack.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    arrays = list(rng.normal(size=(2, 3, 5)))
    yield Sample(arrays, axis=-2, expect=np.stack(arrays, -2))


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return expand_dims(x, range(max(rank - x.ndim, 0)))


@ow.composite(casts=True)
def hstack(tup: Sequence[Tensor], *, dtype: Any = None) -> Tensor:
    """Joins tensors along their second axis, or vectors and scalars along the first."""
    return concatenate([_with_rank(x, 1) for x in tup], int(any(x.ndim > 1 for x in tup)), dtype)


@hstack.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    arrays = [rng.normal(size=3), rng.normal(size=())]
    yield Sample(arrays, expect=np.hstack(arrays))


@ow.composite(casts=True)
def vstack(tup: Sequence[Tensor], *, dtype: Any = None) -> Tensor:
    """Joins tensors along their first axis. A vector counts as one row."""
    return concatenate([_with_rank(x, 2) for x in tup], 0, dtype)


@vstack.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    arrays = [rng.normal(size=3), rng.normal(size=(2, 3))]
    yield Sample(arrays, expect=np.vstack(arrays))


@ow.composite
def concat_offsets(shapes: Sequence[Tensor], *, axis: int = 0) -> list[Tensor]:
    """For tensors whose shapes are these vectors, the index at which each starts in their concatenation."""
    table = stack(shapes)
    if table.ndim != 2:
        raise ValueError("each shape must be a vector")
    along = ow.positions(table.shape[1]) == ow.normalize_axis(axis, int(table.shape[1]))
    table = required(table, along | (table == table[0]), "concat_offsets: the other sizes must be equal")
    lengths = ow.where(along, table, 0)
    return list(ow.astype(ow.cumsum(lengths, 0), table.dtype) - lengths)


@concat_offsets.shape
def _(shapes: Sequence[Tensor], *, axis: Any) -> list[ow.Spec]:
    return [shape.spec for shape in shapes]


@concat_offsets.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample([np.array([2, 3]), np.array([2, 5])], axis=1, expect=(np.array([0, 0]), np.array([0, 3])))


@ow.index_map
def layer(x: Operand, *, axis: int, at: int, count: int) -> Any:
    """`x` at one place along an axis that must have `count` places."""
    ow.same_size(x.shape[axis], count, _PLACES)
    return replaced(x.shape, axis), lambda *index: x[*index[:axis], at, *index[axis:]]


@layer.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, axis=1, at=2, count=5, expect=x[:, 2])


@ow.composite(name="unstack")
def _unstack(x: Tensor, *, axis: int, num: int) -> list[Tensor]:
    """`unstack` into a known number of results."""
    axis = ow.normalize_axis(axis, x.ndim)
    if num < 1:  # no `layer` would check it
        ow.same_size(x.shape[axis], num, _PLACES)
    return [layer(x, axis, at, num) for at in range(num)]


@_unstack.shape
def _(x: Tensor, *, axis: Any, num: int) -> list[ow.Spec]:
    return [ow.Spec(x.shape and (None,) * (x.ndim - 1), x.dtype)] * num


@_unstack.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(5, 3))
    yield Sample(x, axis=-1, num=3, expect=tuple(x.T))


def unstack(x: Any, *, axis: Any = 0, num: int | None = None) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, without that axis. `num` gives their number if the shape does not."""
    x = ow.as_tensor(x)
    if num is None:
        if x.shape is not None and not isinstance(axis, Tensor):
            num = x.shape[ow.normalize_axis(axis, x.ndim)]
        if not isinstance(num, int):
            raise ow.ShapeError(f"unstack: the size of {x!r} along the axis is unknown: give it as num=")
    return _unstack(x, axis, num)


def cut(x: Tensor, axis: int, sizes: Sequence[Any]) -> list[Tensor]:
    """Pieces of these sizes along an axis."""
    starts = itertools.accumulate(sizes, initial=0)
    return [piece(x, axis, at, replaced(x.shape, axis, n)) for at, n in zip(starts, sizes, strict=False)]


def _cut_at(x: Tensor, axis: int, places: Sequence[Any]) -> list[Tensor]:
    bounds = itertools.pairwise([None, *places, None])
    return [basic_slice(x, key_along(axis, (start, stop, None))) for start, stop in bounds]


def _sections(count: Any) -> int:
    if operator.index(count) < 1:
        raise ValueError(f"the number of sections must be positive, not {count}")
    return count


@ow.composite
def split(ary: Tensor, *, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into a number of equal pieces, or before each of a list of indices."""
    axis = ow.normalize_axis(axis, ary.ndim)
    if isinstance(indices_or_sections, tuple):
        return _cut_at(ary, axis, indices_or_sections)
    count = _sections(indices_or_sections)
    return cut(ary, axis, [exact_quotient(ary.shape[axis], count)] * count)


@ow.composite
def array_split(ary: Tensor, *, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`split`, but the first pieces are longer by one if the axis does not divide evenly."""
    axis = ow.normalize_axis(axis, ary.ndim)
    if isinstance(indices_or_sections, tuple):
        return _cut_at(ary, axis, indices_or_sections)
    count = _sections(indices_or_sections)
    return cut(ary, axis, [(ary.shape[axis] + count - 1 - k) // count for k in range(count)])


@split.shape
@array_split.shape
def _(ary: Tensor, *, indices_or_sections: Any, axis: Any) -> list[ow.Spec]:
    if not isinstance(indices_or_sections, int | tuple):
        raise ValueError("the number of pieces must be known while the graph is built")
    count = len(indices_or_sections) + 1 if isinstance(indices_or_sections, tuple) else indices_or_sections
    return [ow.Spec(ary.shape and (None,) * ary.ndim, ary.dtype)] * _sections(count)


@split.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 6))
    for how in (2, (1, -2)):
        yield Sample(x, indices_or_sections=how, axis=1, expect=tuple(np.split(x, how, 1)))


@array_split.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=7)
    yield Sample(x, indices_or_sections=3, expect=tuple(np.array_split(x, 3)))


@ow.size_function
def _given_or_rest(size: int, rest: int) -> int:
    return rest if size == -1 else size


@ow.composite
def split_with_sizes(x: Tensor, *, sizes: Any, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into pieces of these sizes, of which one may be -1 for what is left."""
    axis = ow.normalize_axis(axis, x.ndim)
    if not isinstance(sizes, tuple) or not sizes or sizes.count(-1) > 1:
        raise ValueError(f"needs a list of sizes, with at most one -1, not {sizes}")
    rest = x.shape[axis] - sum(sizes) - 1
    found = [
        ow.size_from(_given_or_rest, n, rest) if ow.is_fed(n) else _given_or_rest(n, rest) for n in sizes
    ]
    ow.same_size(sum(found), x.shape[axis], "the sizes add up to {}, not {}")
    return cut(x, axis, found)


@split_with_sizes.shape
def _(x: Tensor, *, sizes: Any, axis: Any) -> list[ow.Spec]:
    if not isinstance(sizes, tuple):
        raise ValueError("the number of pieces must be known while the graph is built")
    return [ow.Spec(x.shape and (None,) * x.ndim, x.dtype)] * len(sizes)


@split_with_sizes.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 7))
    yield Sample(x, sizes=(2, -1, 1), axis=1, expect=(x[:, :2], x[:, 2:6], x[:, 6:]))
