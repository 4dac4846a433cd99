"""Slices, diagonals and windows, and the operators that write them back."""

import sys
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import along, axis_of, cast, with_an_axis
from opweave_torch.table import expected, operator, pullback


def _slice_key(x: Tensor, dim: int, start: Any, end: Any, step: Any) -> tuple[Any, ...] | None:
    """Return the key of a slice, or None if it takes all."""
    axis = axis_of(x, dim)
    start = None if start == 0 else start
    end = None if end == x.shape[axis] or (type(end) is int and end == sys.maxsize) else end
    step = None if step == 1 else step
    return None if start is None and end is None and step is None else along(axis, slice(start, end, step))


@operator("aten.slice", "aten.slice_copy")
def _slice(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Tensor:
    key = _slice_key(x, dim, start, end, step)
    return x if key is None else x[key]


@operator("aten.slice_scatter")
def _slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Tensor:
    key = _slice_key(x, dim, start, end, step)
    return cast(source, x.dtype) if key is None else x.at[key].set(cast(source, x.dtype))


def _placed_in_zeros(dy: Tensor, read: Any) -> Tensor:
    """Return the gradient of `read(x)`. In this form the compiler adds several without their zeros."""
    (dx,) = pullback(read, [ow.zeros(expected().shape, dy.dtype)], dy)
    return dx


@operator("aten.slice_backward")
def _(dy: Tensor, _sizes: Any, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    return _placed_in_zeros(dy, lambda x: _slice(x, dim, start, end, step))


@operator("aten.select", "aten.select_copy")
def _select(x: Tensor, dim: int, index: Any) -> Tensor:
    return x[along(axis_of(x, dim), index)]


@operator("aten.select_scatter")
def _(x: Tensor, source: Tensor, dim: int, index: Any) -> Tensor:
    return x.at[along(axis_of(x, dim), index)].set(cast(source, x.dtype))


@operator("aten.select_backward")
def _(dy: Tensor, _sizes: Any, dim: int, index: Any) -> Tensor:
    return _placed_in_zeros(dy, lambda x: _select(x, dim, index))


@operator(
    "aten.split", "aten.split_copy", "aten.unsafe_split",
    "aten.split_with_sizes", "aten.split_with_sizes_copy", "aten.unsafe_split_with_sizes",
)  # fmt: skip
def _(x: Tensor, _sizes: Any, dim: int = 0) -> Sequence[Tensor]:
    return ow.split_with_sizes(x, tuple(piece.shape[dim] for piece in expected()), dim)


@operator("aten.unbind", "aten.unbind_copy")
def _(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [_select(x, dim, index) for index in range(len(expected()))]


@operator("aten.diagonal", "aten.diagonal_copy")
def _(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return ow.diagonal(x, offset, first, second)


@operator("aten.diagonal_scatter")
def _(x: Tensor, source: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    return ow.diagonal.set_into(x, cast(source, x.dtype), offset, first, second)


@operator("aten.diag_embed")
def _(x: Tensor, offset: int = 0, first: int = -2, second: int = -1) -> Tensor:
    return ow.moveaxis(ow.diag_embed(x, offset), (-2, -1), (first, second))


@operator("aten.unfold", "aten.unfold_copy")
def _unfold(x: Tensor, dim: int, size: Any, step: Any) -> Tensor:
    if not x.ndim:
        return with_an_axis(x)[:size]
    axis = axis_of(x, dim)
    return _slice(ow.sliding_window_view(x, size, axis), axis, step=step)


@operator("aten.unfold_backward")
def _(dy: Tensor, _sizes: Any, dim: int, size: Any, step: Any) -> Tensor:
    return _placed_in_zeros(dy, lambda x: _unfold(x, dim, size, step))
