"""Tensors of indices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import cast, lying_along, require_integers, require_rank


def _sizes(shape: Any) -> tuple[Any, ...]:
    return ow.positions(shape).shape


def _slowest_first(rank: int, order: str, name: str) -> range:
    if order not in ("C", "F"):
        raise ValueError(f"{name}: order must be 'C' or 'F', not {order!r}")
    return range(rank) if order == "C" else range(rank - 1, -1, -1)


def in_range(index: Tensor, size: Any, mode: str, name: str) -> Tensor:
    """An index from 0 to below `size`, by one of NumPy's three modes."""
    require_integers(index, f"{name}: the indices")
    index = cast(index, np.int64)
    if mode == "raise":
        return ow.required(index, (index >= 0) & (index < size), f"{name}: an index is out of range")
    if mode not in ("wrap", "clip"):
        raise ValueError(f"{name}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return index % size if mode == "wrap" else ow.clip(index, 0, size - 1)


def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    """For positions in a flattened tensor of `shape`, their index along each axis."""
    shape = _sizes(shape)
    rest, found = in_range(ow.as_tensor(indices), math.prod(shape), "raise", "unravel_index"), {}
    for axis in reversed(_slowest_first(len(shape), order, "unravel_index")):
        found[axis], rest = rest % shape[axis], rest // shape[axis]
    return tuple(found[axis] for axis in range(len(shape)))


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Tensor:
    """For an index along each axis, the position in a flattened tensor of the shape `dims`."""
    dims = _sizes(dims)
    modes = [mode] * len(dims) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(dims):
        raise ValueError(f"ravel_multi_index: needs an index and a mode for each of {len(dims)} axes")
    found = ow.constant(0)
    for axis in _slowest_first(len(dims), order, "ravel_multi_index"):
        index = in_range(ow.as_tensor(multi_index[axis]), dims[axis], modes[axis], "ravel_multi_index")
        found = found * dims[axis] + index
    return found


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    """Each element's index along each axis, stacked on a new first axis, or `sparse` as one vector each."""
    shape = _sizes(dimensions)
    lines = tuple(ow.astype(line, dtype) for line in ix_(*map(ow.positions, shape)))
    if sparse:
        return lines
    return ow.stack([ow.broadcast_to(line, shape) for line in lines]) if lines else ow.zeros(0, dtype)


def ix_(*args: Any) -> tuple[Tensor, ...]:
    """Vectors of indices or booleans, each along an axis of its own, so that they index a block."""
    lines = [
        ow.as_tensor(arg, np.int64 if isinstance(arg, list | tuple) and not arg else None) for arg in args
    ]
    for line in lines:
        require_rank(line, 1, "ix_: each argument")
    lines = [ow.positions(line.size)[line] if ow.dtypes.is_bool(line.dtype) else line for line in lines]
    return tuple(lying_along(line, axis, len(lines)) for axis, line in enumerate(lines))


def diag_indices(n: Any, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal of a tensor with `ndim` axes of size `n`."""
    return (ow.positions(n),) * ndim


def diag_indices_from(arr: Any) -> tuple[Tensor, ...]:
    """`diag_indices` for a tensor whose axes all have one size."""
    shape = ow.as_tensor(arr).shape
    if len(shape) < 2:
        raise ow.ShapeError(f"diag_indices_from: needs at least two axes, not the shape {shape}")
    for size in shape:
        ow.same_size(size, shape[0], "diag_indices_from: the sizes {} and {} must be equal")
    return diag_indices(shape[0], len(shape))


def _triangle(name: str, n: Any, k: Any, m: Any) -> tuple[Tensor, ...]:
    shape = n, n if m is None else m
    if any(isinstance(size, ow.Size | Tensor) for size in (*shape, k)):
        return ow.nonzero(getattr(ow, name)(ow.ones(shape, bool), k))
    return tuple(map(ow.constant, getattr(np, f"{name}_indices")(n, k, m)))


def tril_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements of an `n` by `m` matrix up to diagonal `k`."""
    return _triangle("tril", n, k, m)


def triu_indices(n: Any, k: Any = 0, m: Any = None) -> tuple[Tensor, ...]:
    """The rows and the columns of the elements of an `n` by `m` matrix from diagonal `k` on."""
    return _triangle("triu", n, k, m)


def _triangle_of(function: Callable[..., Any], arr: Any, k: Any) -> tuple[Tensor, ...]:
    arr = ow.as_tensor(arr)
    require_rank(arr, 2, f"{function.__name__}_from: arr")
    return function(arr.shape[0], k, arr.shape[1])


def tril_indices_from(arr: Any, k: Any = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape of a matrix."""
    return _triangle_of(tril_indices, arr, k)


def triu_indices_from(arr: Any, k: Any = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape of a matrix."""
    return _triangle_of(triu_indices, arr, k)


def mask_indices(n: Any, mask_func: Callable[[Tensor, Any], Any], k: Any = 0) -> tuple[Tensor, ...]:
    """The rows and the columns of an `n` by `n` matrix that a function such as `triu` keeps."""
    return ow.nonzero(mask_func(ow.ones((n, n), np.int64), k))
