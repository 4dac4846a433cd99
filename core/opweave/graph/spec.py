"""A tensor's shape and dtype, and the arithmetic on them that shape rules share."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.dtypes import DTYPES, as_dtype
from opweave.errors import AxisError, ShapeError
from opweave.graph.dynamic import is_dynamic
from opweave.graph.sizes import Dim, Size, size_from, size_function


@dataclass(frozen=True, init=False)
class Spec:
    """What a shape rule returns. A size of None is unknown, and so is the rank if `shape` is None."""

    shape: Any
    dtype: np.dtype

    def __init__(self, shape: Iterable[Any] | None, dtype: Any) -> None:
        if shape is not None:
            shape = tuple([n if type(n) is int else _as_size(n) for n in shape])
            for n in shape:
                if type(n) is int and n < 0:
                    raise ShapeError(f"the shape {shape} has a negative size")
        object.__setattr__(self, "shape", shape)
        known = isinstance(dtype, np.dtype) and dtype in DTYPES
        object.__setattr__(self, "dtype", dtype if known else as_dtype(dtype))


def as_size(value: Any) -> Any:
    """Return `operator.index(value)`, unless it is a symbolic size or a stand-in for a size that varies."""
    varies = isinstance(value, Size) or (is_dynamic(value) and isinstance(value, int))
    return value if varies else operator.index(value)


def _as_size(size: Any) -> Any:
    if size is None or isinstance(size, Size):
        return size
    # A dynamic size is never 0, so no pass has to ask.
    return size if is_dynamic(size) and isinstance(size, int) and size >= 1 else operator.index(size)


@size_function
def broadcast(*sizes: int) -> int:
    first, *others = [size for size in sizes if size != 1] or (1,)
    if others := [size for size in others if size != first]:
        raise ShapeError(f"sizes {first} and {others[0]} do not broadcast; make them equal, or one of them 1")
    return first


def _broadcast_unknown(a: Size, b: Size) -> Dim:
    """One flat formula, which does not grow when the same sizes meet again and again."""
    left, right = (size.arguments_of(broadcast) or (size,) for size in (a, b))
    if set(right) <= set(left):
        return a
    return b if set(left) <= set(right) else size_from(broadcast, *dict.fromkeys(left + right))


def broadcast_shapes(*shapes: tuple[Dim, ...]) -> tuple[Any, ...]:
    """NumPy's broadcasting, on sizes that may be unknown."""
    result: list[Dim] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, new in enumerate(shape, len(result) - len(shape)):
            old = result[axis]
            if old == new or new == 1:
                continue
            if old == 1 or (isinstance(old, Size) and not isinstance(new, Size)):
                result[axis] = new
            elif isinstance(old, Size) and isinstance(new, Size):
                result[axis] = _broadcast_unknown(old, new)
            elif isinstance(old, int) and isinstance(new, int):
                result[axis] = broadcast(old, new)
    return tuple(result)


def normalize_axis(axis: Any, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= operator.index(axis) < rank:
        raise AxisError(f"axis {axis} is out of range for {rank} dimensions")
    return operator.index(axis) % rank


def normalize_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or all for None, counted from the front and in the order given."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(normalize_axis(a, rank) for a in (axis if isinstance(axis, tuple | list) else (axis,)))
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axis} name one axis twice")
    return axes
