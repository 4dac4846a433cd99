"""Tensors put together from pieces, and with slices put in or left out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_routines.arranging import atleast_2d, atleast_3d, with_rank
from opweave_routines.choosing import compress
from opweave_routines.operands import cast, operand, replaced, require_integers
from opweave_routines.searching import searchsorted


def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    """`values` joined to the end of `arr` along an axis, or both flattened."""
    return ow.concatenate([operand(arr), operand(values)], axis)


def column_stack(tup: Sequence[Any]) -> Tensor:
    """Joins tensors along their second axis. A vector counts as one column."""
    return ow.concatenate([x if x.ndim > 1 else atleast_2d(x).T for x in map(operand, tup)], 1)


def dstack(tup: Sequence[Any]) -> Tensor:
    """Joins tensors along their third axis, as `atleast_3d` gives it."""
    return ow.concatenate([atleast_3d(x) for x in tup], 2)


def _nesting(blocks: Any) -> tuple[int, int]:
    """How deep the lists are, and the highest rank of a block."""
    if isinstance(blocks, tuple):
        raise TypeError("block: arrange the blocks in lists, not in tuples")
    if not isinstance(blocks, list):
        return 0, ow.as_tensor(blocks).ndim
    depths, ranks = zip(*map(_nesting, blocks), strict=True) if blocks else ((), ())
    if len(set(depths)) != 1:
        raise ValueError("block: the lists must not be empty, and all blocks must be equally deep in them")
    return depths[0] + 1, max(ranks)


def block(arrays: Any) -> Tensor:
    """Joins nested lists of blocks: the innermost along the last axis, the next along the one before it."""
    depth, rank = _nesting(arrays)

    def joined(blocks: Any, level: int) -> Tensor:
        if not level:
            return with_rank(blocks, max(depth, rank))
        return ow.concatenate([joined(item, level - 1) for item in blocks], -level)

    return joined(arrays, depth)


def diagflat(v: Any, k: int = 0) -> Tensor:
    """The matrix with the flattened `v` on diagonal `k`."""
    return ow.diag(ow.ravel(v), k)


def _along(arr: Any, axis: int | None) -> tuple[Tensor, int]:
    arr = ow.ravel(arr) if axis is None else operand(arr)
    return arr, ow.normalize_axis(axis or 0, arr.ndim)


def _indices(obj: Any, name: str) -> Tensor:
    index = ow.as_tensor(obj, np.int64 if isinstance(obj, list | tuple) and not obj else None)
    require_integers(index, f"{name}: obj")
    return index


def _from_front(index: Tensor, size: Any, last: Any, name: str) -> Tensor:
    index = cast(index, np.int64)
    index = ow.where(index < 0, index + size, index)
    return ow.required(index, (index >= 0) & (index <= last), f"{name}: an index is out of range")


def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    """`arr` without the slices at an index, several, a slice or a mask.

    The size depends on the data only if `obj` is a computed vector.
    """
    arr, axis = _along(arr, axis)
    size, index = arr.shape[axis], obj if isinstance(obj, slice) else _indices(obj, "delete")
    fixed = index if isinstance(index, slice) else index.fixed_value()
    if fixed is not None and isinstance(size, int):
        return ow.take(arr, np.delete(np.arange(size), fixed), axis)
    if isinstance(index, slice) or index.ndim:
        return compress(ow.index_set(ow.ones(size, bool), index, False), arr, axis)
    places = ow.positions(size - 1)
    return ow.take(arr, places + (places >= _from_front(index, size, size - 1, "delete")), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    """`arr` with `values` put in before an index, or before each of several."""
    arr, axis = _along(arr, axis)
    size, values = arr.shape[axis], with_rank(ow.as_tensor(values, arr.dtype), arr.ndim)
    index = ow.positions(size)[obj] if isinstance(obj, slice) else _indices(obj, "insert")
    if index.ndim > 1:
        raise ow.ShapeError(f"insert: obj must be a scalar or a vector, but has the shape {index.shape}")
    index = _from_front(
        ow.flatnonzero(index) if ow.dtypes.is_bool(index.dtype) else index, size, size, "insert"
    )
    values, old = values if index.ndim else ow.moveaxis(values, 0, axis), ow.positions(size)
    if index.size == 1:
        count = values.shape[axis]
        new, old = index + ow.positions(count), old + count * (old >= index)
    else:
        count, order = index.size, ow.argsort(index)
        new, old = index + ow.argsort(order), old + searchsorted(index[order], old, "right")
    found = ow.scatter_set(ow.zeros(replaced(arr.shape, axis, size + count), arr.dtype), old, arr, axis)
    return ow.scatter_set(found, new, values, axis)
