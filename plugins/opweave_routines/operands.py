"""How the routines that are plain functions read their arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


def operand(value: Any) -> Tensor:
    """`value` as a tensor. Python floats keep their digits until they meet a tensor, as they do in an op."""
    if isinstance(value, Tensor):
        return value
    tensor = ow.as_tensor(value)
    is_number = not hasattr(value, "dtype") and (ow.dtypes.is_inexact(tensor.dtype) or type(value) is int)
    return ow.positive(value) if is_number else tensor


def unrounded(value: Any) -> Tensor:
    """`value` as a tensor whose Python floats stay float64 whatever they meet, to compare exactly."""
    x = operand(value)
    return ow.astype(x, x.dtype)


def size_of_count(count: Any) -> Any:
    """An integer tensor as a size, and anything else as it is."""
    return ow.positions(count).size if isinstance(count, Tensor) else count


def inexact(x: Tensor) -> Tensor:
    """`x`, with booleans and integers as float64."""
    return x if ow.dtypes.is_inexact(x.dtype) else ow.astype(x, np.float64)


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that a formula of several steps is computed in."""
    return cast(x, ow.dtypes.computed_as(inexact(x).dtype))


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`astype`, but a Python number that has the dtype already stays one."""
    return x if x.dtype == dtype else ow.astype(x, dtype)


def promoted(*tensors: Tensor) -> list[Tensor]:
    """The tensors in their common dtype."""
    dtype = np.result_type(*(x.dtype for x in tensors))
    return [cast(x, dtype) for x in tensors]


def as_floats(*values: Any) -> list[Tensor]:
    """Tensors of one inexact dtype. Python floats take that of narrower tensors beside them."""
    tensors = [operand(value) for value in values]
    narrow = any(ow.dtypes.wider(x.dtype) is not None for x in tensors)
    return promoted(*map(inexact, ow.as_tensors(tensors) if narrow else map(unrounded, tensors)))


def along(x: Tensor, axis: int, key: Any) -> Tensor:
    """`x[..., key, ...]`, with `key` at an axis that is counted from the front."""
    return x[(slice(None),) * axis + (key,)]


def replaced(shape: Sequence[Any], axis: int, *sizes: Any) -> tuple[Any, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def lying_along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector as one axis of `rank`, to broadcast along the others."""
    return ow.reshape(vector, replaced((1,) * rank, axis, vector.size))


def require_rank(x: Tensor, rank: int, what: str) -> None:
    if x.ndim != rank:
        kind = ("a scalar", "a vector", "a matrix")[rank]
        raise ow.ShapeError(f"{what} must be {kind}, but has the shape {x.shape}")


def require_real(x: Tensor, what: str) -> None:
    if ow.dtypes.is_complex(x.dtype):
        raise TypeError(f"{what} must be real, not {x.dtype}")


def require_integers(x: Tensor, what: str) -> None:
    if ow.dtypes.is_inexact(x.dtype):
        raise TypeError(f"{what} must be integers, not {x.dtype}")


@ow.size_function
def _at_least(size: int, least: int, what: str) -> int:
    if size < least:
        raise ow.ShapeError(f"{what} must be at least {least}, not {size}")
    return size


def at_least(size: Any, least: int, what: str) -> Any:
    """`size`, which is checked now or, in a composite, when the graph is fed."""
    ow.same_size(ow.size_from(_at_least, size, least, what), size)
    return size


def every(conditions: Sequence[Tensor]) -> Tensor:
    return functools.reduce(ow.logical_and, conditions)
