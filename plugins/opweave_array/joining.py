"""Joining tensors along an axis, and cutting them apart."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_array.creation import zeros
from opweave_array.shapes import expand_dims, ravel, replaced, reshape

_MISMATCH = "the pieces must have equal sizes along axis {}, not {{}} and {{}}"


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
    *starts, whole[axis] = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    return tuple(whole), [
        {"axis": axis, "start": at, "shape": s} for at, s in zip(starts, shapes, strict=True)
    ]


def _common_dtype(arrays: Sequence[Tensor], dtype: Any) -> np.dtype:
    given = {x.dtype for x in arrays}
    if dtype is not None and not all(np.can_cast(found, dtype, "same_kind") for found in given):
        raise TypeError(f"cannot cast every piece to {np.dtype(dtype)} within its kind")
    return np.result_type(*given) if dtype is None else ow.as_dtype(dtype)


@ow.composite(moves=True)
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


@ow.composite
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
