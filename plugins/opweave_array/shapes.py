"""The same elements under another shape or order of axes."""

import math
from typing import Any

import opweave as ow
from opweave import Operand, Tensor


def as_shape(shape: Any) -> tuple[Any, ...]:
    return shape if isinstance(shape, tuple) else (shape,)


def _completed(size: Any, *shape: Any) -> int:
    """The size that -1 stands for."""
    others = math.prod(n for n in shape if n != -1)
    if not others or size % others:
        raise ValueError(f"{size} elements do not fit the shape {shape}")
    return size // others


def _fed_size(wanted: int, size: int, *shape: int) -> int:
    return _completed(size, *shape) if wanted == -1 else wanted


@ow.index_map
def reshape(x: Operand, *, shape: Any) -> Any:
    """The elements in row-major order under `shape`, in which one size may be -1."""
    shape = as_shape(shape)
    if shape.count(-1) > 1:
        raise ValueError(f"the shape {shape} has more than one -1")
    if -1 in shape:
        others = math.prod(n for n in shape if n != -1)
        known = isinstance(x.size, int) and isinstance(others, int)
        missing = _completed(x.size, *shape) if known or others == 0 else x.size // others
        shape = tuple(missing if n == -1 else n for n in shape)
    else:
        shape = tuple(ow.size_from(_fed_size, n, x.size, *shape) if ow.is_fed(n) else n for n in shape)
    ow.same_size(x.size, math.prod(shape), f"{{}} elements do not fit the shape {shape}")
    return shape, lambda *index: x.viewed((x.size,))[ow.ravel_index(index, shape)]


@ow.index_map
def transpose(x: Operand, *, axes: Any = None) -> Any:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default the axes are reversed."""
    order = tuple(reversed(range(x.ndim))) if axes is None else ow.normalize_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"the axes {axes} must name each of the {x.ndim} axes once")
    return [x.shape[axis] for axis in order], lambda *index: x[[index[order.index(a)] for a in range(x.ndim)]]


@ow.composite
def matrix_transpose(x: Tensor) -> Tensor:
    """Swaps the last two axes."""
    if x.ndim < 2:
        raise ValueError("needs at least two axes")
    return transpose(x, (*range(x.ndim - 2), -1, -2))


@ow.index_map
def broadcast_to(x: Operand, *, shape: Any) -> Any:
    shape = as_shape(shape)
    extra = len(shape) - x.ndim
    if extra < 0:
        raise ValueError(f"cannot broadcast to the fewer axes of {shape}")
    for size, wanted in zip(x.shape, shape[extra:], strict=True):
        if isinstance(size, int) and size != 1:
            ow.same_size(size, wanted, f"cannot broadcast to {shape}")
    return shape, lambda *index: x[
        [0 if size == 1 else i for size, i in zip(x.shape, index[extra:], strict=True)]
    ]
