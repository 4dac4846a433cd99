"""Reading and writing at index tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import (
    along,
    as_expected,
    axis_of,
    cast,
    is_number,
    positions_along,
    with_an_axis,
)
from opweave_torch.table import operator


def _key(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if i is None else i != 0 if i.dtype == np.uint8 else i for i in indices)


@operator("aten.index.Tensor", "aten._unsafe_index.Tensor")
def _(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x[_key(indices)]


@operator("aten.index_put", "aten._unsafe_index_put", "aten._index_put_impl")
def _(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False, _unsafe: Any = None
) -> Tensor:
    places, values = x.at[_key(indices)], cast(values, x.dtype)
    while values.ndim and values.shape[0] == 1:  # PyTorch allows more such axes than the places have
        values = values[0]
    return places.add(values) if accumulate else places.set(values)


def _from_start(index: Tensor, size: Any) -> Tensor:
    """Return indices of which a negative one is out of range, where NumPy's would count from the end."""
    return ow.where(index < 0, index - size, index)


def _element_key(x: Tensor, axis: int, index: Tensor) -> tuple[Tensor, ...]:
    """Return the places of `gather` and `scatter`. Along other axes, `index` may be shorter than `x`."""
    return tuple(
        _from_start(index, x.shape[axis]) if k == axis else positions_along(size, k, x.ndim)
        for k, size in enumerate(index.shape)
    )


def _spans(index: Tensor, x: Tensor, axis: int) -> bool:
    """Say whether `index` is as long as `x` along the other axes, as NumPy's quicker form needs."""
    return all(k == axis or a == b for k, (a, b) in enumerate(zip(index.shape, x.shape, strict=True)))


@operator("aten.gather")
def _(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    x, index = with_an_axis(x), with_an_axis(index)
    if index.size == 0:  # then it may have any rank and dtype
        return as_expected(ow.zeros(index.shape, x.dtype))
    axis = axis_of(x, dim)
    key = _element_key(x, axis, index)
    return as_expected(ow.take_along_axis(x, key[axis], axis) if _spans(index, x, axis) else x[key])


@operator("aten.index_select")
def _(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return as_expected(ow.gather(with_an_axis(x), with_an_axis(index), axis_of(x, dim)))


@operator("aten.take")
def _(x: Tensor, index: Tensor) -> Tensor:
    return ow.take(x, index)


@operator("aten.put")
def _(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    write = ow.take.add_into if accumulate else ow.take.set_into
    return write(x, ow.reshape(source, index.shape), index)


def _combined(x: Tensor, key: Any, values: Tensor, how: str | None, include_self: bool = True) -> Tensor:
    """Return `x` with `values` written at `key`, or reduced there with each other and with what was there."""
    if how is None:
        return x.at[key].set(values)
    if ow.dtypes.is_complex(x.dtype) and how in ("amax", "amin"):
        raise UnsupportedError("complex numbers have no order")
    lowest, highest = ow.dtypes.extremes(x.dtype)
    method, neutral = {
        "sum": ("add", 0),
        "add": ("add", 0),
        "mean": ("add", 0),
        "prod": ("multiply", 1),
        "multiply": ("multiply", 1),
        "amax": ("max", lowest),
        "amin": ("min", highest),
    }[how]
    start = x if include_self else x.at[key].set(cast(neutral, x.dtype))
    y = getattr(start.at[key], method)(values)
    if how != "mean":
        return y
    counts = cast(ow.maximum(ow.full(x.shape, int(include_self)).at[key].add(1), 1), x.dtype)
    return y / counts if ow.dtypes.is_inexact(x.dtype) else y // counts


@operator("aten.scatter", "aten.scatter_reduce")
def _scatter(
    x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None, *, include_self: bool = True
) -> Tensor:
    if index.size == 0:
        return x
    x, index, source = with_an_axis(x), with_an_axis(index), cast(source, x.dtype)
    if source.ndim and source.shape != index.shape:
        source = ow.reshape(source[tuple(slice(size) for size in index.shape)], index.shape)
    axis = axis_of(x, dim)
    key = _element_key(x, axis, index)
    if _spans(index, x, axis) and reduce in (None, "sum") and include_self:
        write = ow.take_along_axis.set_into if reduce is None else ow.take_along_axis.add_into
        return as_expected(write(x, source, key[axis], axis))
    return as_expected(_combined(x, key, source, reduce, include_self))


@operator("aten.scatter_add")
def _(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return _scatter(x, dim, index, source, "sum")


@operator("aten.index_copy", "aten.index_reduce")
def _into_slices(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    x, axis = with_an_axis(x), axis_of(x, dim)
    key = along(axis, _from_start(with_an_axis(index), x.shape[axis]))
    return as_expected(_combined(x, key, source, reduce, include_self))


@operator("aten.index_add")
def _(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Tensor:
    return _into_slices(
        x, dim, index, source if is_number(alpha, 1) else source * cast(alpha, x.dtype), "sum"
    )


@operator("aten.index_fill")
def _(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    key = along(axis_of(x, dim), with_an_axis(index))
    return as_expected(with_an_axis(x).at[key].set(cast(value, x.dtype)))


def _ranks(mask: Tensor) -> Tensor:
    """Return, for each element in row-major order, how many up to it hold, less one."""
    return ow.reshape(ow.cumsum(ow.ravel(mask)) - 1, mask.shape)


@operator("aten.masked_scatter")
def _(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = ow.broadcast_to(mask, ow.broadcast_shapes(mask.shape, x.shape))
    # One element more, for the places that the mask leaves out. Too short a source is still out of range.
    padded = ow.concatenate([ow.zeros(1, source.dtype), ow.ravel(source)])
    return ow.where(mask, ow.gather(padded, _ranks(mask) + 1), x)


@operator("aten.masked_scatter_backward")
def _(dy: Tensor, mask: Tensor, sizes: Sequence[Any]) -> Tensor:
    mask, zeros = ow.broadcast_to(mask, dy.shape), ow.ravel(ow.zeros(tuple(sizes), dy.dtype))
    return ow.reshape(zeros.at[ow.where(mask, _ranks(mask), zeros.size)].set(dy, mode="drop"), tuple(sizes))
