"""More ways to add, move and mirror axes."""

import math
from collections.abc import Callable
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import at_least, operand


def _each(tensors: tuple[Any, ...], shape: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> Any:
    found = tuple(
        x if shape(x.shape) == x.shape else ow.reshape(x, shape(x.shape)) for x in map(operand, tensors)
    )
    return found[0] if len(found) == 1 else found


def with_rank(x: Any, rank: int) -> Tensor:
    """`x` with leading axes of size 1, as many as it lacks."""
    return _each((x,), lambda shape: (1,) * (rank - len(shape)) + shape)


def atleast_1d(*arys: Any) -> Any:
    """Each tensor with at least one axis."""
    return _each(arys, lambda shape: shape or (1,))


def atleast_2d(*arys: Any) -> Any:
    """Each tensor with at least two axes. A vector becomes a row."""
    return _each(arys, lambda shape: (1,) * (2 - len(shape)) + shape)


def atleast_3d(*arys: Any) -> Any:
    """Each tensor with at least three axes: `(n,)` becomes `(1, n, 1)`, and `(m, n)` becomes `(m, n, 1)`."""
    return _each(arys, lambda shape: shape if len(shape) > 2 else (*(1,) * (2 - len(shape)), *shape, 1))


def fliplr(m: Any) -> Tensor:
    """`m` with its columns in reverse order."""
    return ow.flip(m, 1)


def flipud(m: Any) -> Tensor:
    """`m` with its rows in reverse order."""
    return ow.flip(m, 0)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    """`m` turned by `k` right angles, from the first of `axes` towards the second."""
    m = operand(m)
    if len(axes) != 2:
        raise ValueError(f"rot90: needs two axes, not {axes}")
    first, second = ow.normalize_axes(tuple(axes), m.ndim)
    mirrored = ow.flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return ow.swapaxes(mirrored, first, second) if k % 2 else mirrored


def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    """`a` with `axis` moved to stand before the axis `start`."""
    a = operand(a)
    axis = ow.normalize_axis(axis, a.ndim)
    start = a.ndim if start == a.ndim else ow.normalize_axis(start, a.ndim)
    return ow.moveaxis(a, axis, start - (axis < start))


def resize(a: Any, new_shape: Any) -> Tensor:
    """The flattened `a`, cut short or repeated to fill `new_shape`. An empty `a` gives zeros."""
    a, places = operand(a), ow.positions(new_shape)
    if a.size == 0 or math.prod(places.shape) == 0:
        return ow.zeros(places.shape, a.dtype)
    return ow.take(a, places, mode="wrap")


def _split(name: str, ary: Any, indices_or_sections: Any, axis: int) -> list[Tensor]:
    at_least(ow.as_tensor(ary).ndim, axis + 1, f"{name}: the number of axes")
    return list(ow.split(ary, indices_or_sections, axis))


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the second axis, or a vector along its only one."""
    return _split("hsplit", ary, indices_or_sections, int(ow.as_tensor(ary).ndim > 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the first of two or more axes."""
    at_least(ow.as_tensor(ary).ndim, 2, "vsplit: the number of axes")
    return _split("vsplit", ary, indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    """`split` along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2)
