"""Picking by index tensors, and the scatters that undo it.

Under NumPy's names a negative index counts from the end. In `gather`, `gather_nd` and the `scatter_nd`
family it is out of range.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.checks import required, within_kind
from opweave_array.creation import full, positions, positions_along, zeros
from opweave_array.shapes import broadcast_index, expand_dims, ravel, replaced, reshape

_MODES = {
    "raise": lambda i, size: i.from_end(size),
    "wrap": lambda i, size: i % size if size else i,
    "clip": lambda i, size: i.clip(0, size - 1),
}


def _same_shape(found: Sequence[Any], wanted: Sequence[Any], what: str) -> list[Any]:
    message = f"{what} must have the shape {tuple(wanted)}, not {tuple(found)}"
    if len(found) != len(wanted):
        raise ValueError(message)
    return [ow.same_size(a, b, message) for a, b in zip(found, wanted, strict=True)]


@ow.index_map
def take(a: Operand, indices: Operand, *, axis: int | None = None, mode: str = "raise") -> Any:
    """The slices at `indices` along an axis, or the elements of the flattened `a`.

    An index out of range raises IndexError; with `mode="wrap"` or `"clip"` it is brought into range.
    """
    if mode not in _MODES:
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    shape = (a.size,) if axis is None or not a.ndim else a.shape
    first = ow.normalize_axis(0 if axis is None else axis, len(shape))
    end = first + indices.ndim

    def element(*index: Any) -> Any:
        picked = _MODES[mode](indices[index[first:end]], shape[first])
        return a.viewed(shape)[*index[:first], picked, *index[end:]]

    return replaced(shape, first, *indices.shape), element


@take.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(3, 5, 2)), np.array([[4, -1], [0, 2]])
    yield Sample(x, i, axis=1, expect=np.take(x, i, 1))
    yield Sample(x, 9 * i, mode="wrap", expect=np.take(x, 9 * i, mode="wrap"))


@ow.index_map
def take_along_axis(arr: Operand, indices: Operand, *, axis: int | None = -1) -> Any:
    """For each place in `indices`, the element of `arr` with that index along `axis`."""
    sizes = (arr.size,) if axis is None else arr.shape
    along = ow.normalize_axis(0 if axis is None else axis, len(sizes))
    if indices.ndim != len(sizes):
        raise ValueError(f"indices must have {len(sizes)} axes")

    def element(*index: Any) -> Any:
        picked = indices[broadcast_index(indices.shape, index)].from_end(sizes[along])
        return arr.viewed(sizes)[replaced(broadcast_index(sizes, index), along, picked)]

    return ow.broadcast_shapes(replaced(sizes, along, 1), indices.shape), element


@take_along_axis.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(3, 5)), rng.integers(-5, 5, (3, 7))
    yield Sample(x, i, expect=np.take_along_axis(x, i, -1))


@ow.index_map
def gather(params: Operand, indices: Operand, *, axis: int = 0, batch_dims: int = 0) -> Any:
    """The slices at `indices` along an axis. The first `batch_dims` axes of both tensors are paired."""
    axis, batch = ow.normalize_axis(axis, params.ndim), batch_dims + (indices.ndim if batch_dims < 0 else 0)
    if not 0 <= batch <= min(axis, indices.ndim):
        raise ValueError(
            f"batch_dims must be at most the axis {axis} and the indices' rank, not {batch_dims}"
        )
    paired = _same_shape(indices.shape[:batch], params.shape[:batch], "the indices' batch axes")
    end = axis + indices.ndim - batch
    return (
        (*paired, *replaced(params.shape, axis, *indices.shape[batch:])[batch:]),
        lambda *index: params[*index[:axis], indices[index[:batch] + index[axis:end]], *index[end:]],
    )


@gather.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(2, 3, 5)), rng.integers(5, size=(2, 7))
    yield Sample(x, i, axis=2, batch_dims=1, expect=np.take_along_axis(x, i[:, None], 2))


@ow.index_map
def gather_nd(params: Operand, indices: Operand, *, mode: str = "raise") -> Any:
    """For each row of `indices` along its last axis, the slice `params[*row]`.

    With `mode="drop"` a row out of range gives zeros.
    """
    if mode not in ("raise", "drop"):
        raise ValueError(f"mode must be 'raise' or 'drop', not {mode!r}")
    if not indices.ndim or indices.shape[-1] > params.ndim:
        raise ValueError(f"the last axis of indices must hold at most {params.ndim} indices")
    rows, depth = indices.ndim - 1, indices.shape[-1]

    def element(*index: Any) -> Any:
        found = params[*(indices[*index[:rows], k] for k in range(depth)), *index[rows:]]
        return found.padded() if mode == "drop" else found

    return indices.shape[:-1] + params.shape[depth:], element


@gather_nd.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(3, 5, 2)), rng.integers(3, size=(7, 2))
    yield Sample(x, i, expect=x[tuple(i.T)])


@ow.composite
def scatter_add(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int | None = 0) -> Tensor:
    """`x` with `updates` added to the slices that `take(x, indices, axis)` reads. Repeats add up."""
    return take.add_into(x, within_kind(updates, x), indices, axis=axis)


@ow.composite
def scatter_set(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int | None = 0) -> Tensor:
    """`x` with `updates` in the place of the slices that `take(x, indices, axis)` reads. The last wins."""
    return take.set_into(x, within_kind(updates, x), indices, axis=axis)


@ow.composite
def put_along_axis(arr: Tensor, indices: Tensor, values: Tensor, *, axis: int | None) -> Tensor:
    """`arr` with `values` in the place of what `take_along_axis` reads. Unlike NumPy's, it returns a copy."""
    return take_along_axis.set_into(arr, values, indices, axis=axis)


@ow.composite
def scatter_nd_add(x: Tensor, indices: Tensor, updates: Tensor, *, mode: str = "raise") -> Tensor:
    """`x` with `updates` added to the slices that `gather_nd(x, indices, mode)` reads."""
    if updates.ndim and (wanted := gather_nd(x, indices, mode).shape) is not None:
        _same_shape(updates.shape, wanted, "updates")
    return gather_nd.add_into(x, within_kind(updates, x), indices, mode=mode)


@scatter_add.shape
@scatter_set.shape
@put_along_axis.shape
@scatter_nd_add.shape
def _(x: Tensor, _indices: Tensor, _updates: Tensor, **_attrs: Any) -> ow.Spec:
    return x.spec


@scatter_add.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i, updates = rng.normal(size=(5, 3)), np.array([4, 0, -1]), rng.normal(size=(3, 3))
    yield Sample(x, i, updates, expect=x + np.eye(5)[i].T @ updates)


@scatter_set.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, updates = rng.normal(size=(2, 3, 3))
    yield Sample(x, np.array([2, 0, 2]), updates, expect=np.stack([updates[1], x[1], updates[2]]))


@put_along_axis.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i, values = rng.normal(size=(3, 5)), np.array([[4], [0], [2]]), rng.normal(size=(3, 1))
    yield Sample(x, i, values, axis=1, expect=np.where(np.arange(5) == i, values, x))


@scatter_nd_add.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i, updates = rng.normal(size=(5, 3)), np.array([[4], [0], [4]]), rng.normal(size=(3, 3))
    yield Sample(x, i, updates, expect=x + np.eye(5)[i[:, 0]].T @ updates)


@ow.composite
def scatter_nd(indices: Tensor, updates: Tensor, *, shape: Any, mode: str = "raise") -> Tensor:
    """Zeros of `shape`, with `updates` added to the slices that the rows of `indices` name."""
    return scatter_nd_add(zeros(shape, updates.dtype), indices, updates, mode)


@scatter_nd.shape
def _(_indices: Tensor, updates: Tensor, *, shape: Any, mode: str) -> ow.Spec:
    return zeros(shape, updates.dtype).spec


@scatter_nd.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    i, updates = np.array([[4], [0], [4]]), rng.normal(size=(3, 2))
    yield Sample(i, updates, shape=(5, 2), expect=np.eye(5)[i[:, 0]].T @ updates)


@ow.index_map
def segment_rows(x: Operand, segment_ids: Operand, *, shape: Any) -> Any:
    """For each id, that row of `x`, or zeros if it is negative. The result must have `shape`."""
    rank = segment_ids.ndim
    _same_shape(shape[:rank], segment_ids.shape, "the data's first axes")
    return shape, lambda *index: x[segment_ids[index[:rank]], *index[rank:]].where(
        segment_ids[index[:rank]] >= 0
    )


@segment_rows.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(3, 5)), np.array([2, -1, 2])
    yield Sample(x, i, shape=(3, 5), expect=x[i] * (i >= 0)[:, None])


@ow.composite
def segment_sum(data: Tensor, segment_ids: Tensor, *, num_segments: Any) -> Tensor:
    """Row `k` is the sum of the slices of `data` whose id is `k`. Slices with a negative id are left out,
    and add no NaN to a gradient. Too large an id raises IndexError.
    """
    sums = zeros((num_segments, *data.shape[segment_ids.ndim :]), data.dtype)
    return segment_rows.add_into(sums, data, segment_ids, shape=data.shape)


@segment_sum.gradient
def _(dy: Tensor, _y: Tensor, data: Tensor, segment_ids: Tensor, **_attrs: Any) -> Any:
    kept = expand_dims(segment_ids, tuple(range(segment_ids.ndim, data.ndim))) >= 0
    return ow.Masked(segment_rows(dy, segment_ids, shape=data.shape), ow.routing(kept)), None


@segment_sum.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, i = rng.normal(size=(5, 3)), np.array([2, -1, 2, 0, 3])
    yield Sample(x, i, num_segments=4, expect=(np.arange(4)[:, None] == i) @ x)


@ow.composite
def one_hot(indices: Tensor, *, depth: Any, axis: int = -1, dtype: Any = "float32") -> Tensor:
    """A new axis of size `depth` that is 1 at each index and 0 elsewhere; all 0 for one out of range."""
    if not ow.dtypes.is_integer(indices.dtype):
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    axis = ow.normalize_axis(axis, indices.ndim + 1)
    return ow.astype(expand_dims(indices, axis) == positions_along(depth, axis, indices.ndim + 1), dtype)


@one_hot.shape
def _(indices: Tensor, *, depth: Any, axis: Any, dtype: Any) -> ow.Spec:
    return ow.Spec(None if indices.shape is None else (None,) * (indices.ndim + 1), dtype)


@one_hot.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([2, 0, 3]), depth=3, expect=np.eye(4, 3, dtype="float32")[[2, 0, 3]])


@ow.composite
def dynamic_stitch(indices: Sequence[Tensor], data: Sequence[Tensor]) -> Tensor:
    """Interleaves tensors: `result[indices[k][i]] = data[k][i]`. The last wins; other rows are zeros."""
    if not data or len(indices) != len(data):
        raise ValueError("needs one or more tensors of indices, and as many of data")
    row = data[0].shape[indices[0].ndim :]
    for i, values in zip(indices, data, strict=True):
        _same_shape(values.shape, i.shape + row, "each tensor of data")
    places = ow.concatenate([ravel(i) for i in indices])
    rows = ow.concatenate([reshape(values, (i.size, *row)) for i, values in zip(indices, data, strict=True)])
    if all(i.op.kind == "constant" for i in indices):
        count = max(itertools.chain([-1], *(i.attrs["value"].ravel().tolist() for i in indices))) + 1
    else:
        count = ow.max(ow.concatenate([[-1], ow.astype(places, np.int64)])) + 1
    return gather.set_into(zeros((count, *row), rows.dtype), rows, places)


@dynamic_stitch.shape
def _(_indices: Sequence[Tensor], data: Sequence[Tensor]) -> ow.Spec:
    return ow.Spec(None, np.result_type(*(values.dtype for values in data)))


@dynamic_stitch.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, b = rng.normal(size=(2, 5)), rng.normal(size=5)
    yield Sample([np.array([2, 0]), np.array(1)], [a, b], expect=np.stack([a[1], b, a[0]]))


@ow.composite
def invert_permutation(x: Tensor) -> Tensor:
    """The vector `y` with `y[x[i]] = i`. `x` must hold each of 0 to `len(x) - 1` once."""
    if x.ndim != 1:
        raise ValueError("x must be a vector")
    inverse = gather.set_into(full(x.shape, -1), positions(x.size), x)
    return ow.astype(required(inverse, inverse >= 0, "invert_permutation: an index is repeated"), x.dtype)


@invert_permutation.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.permutation(7)
    yield Sample(x, expect=np.argsort(x))
