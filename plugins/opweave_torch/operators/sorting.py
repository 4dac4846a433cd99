"""Sorting, and elements picked by their rank. PyTorch counts NaN as the largest number."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import along, as_expected, axis_of, cast, positions_along, with_an_axis
from opweave_torch.table import expected, operator


def _keys(x: Tensor) -> Tensor:
    """Return numbers in PyTorch's order of `x`. opweave would put NaN last in descending order too."""
    if not ow.dtypes.is_float(x.dtype):
        return x
    x = cast(x, ow.dtypes.computed_as(x.dtype))
    sizes = ow.bitcast(abs(x), f"i{x.dtype.itemsize}")
    return ow.where(ow.isnan(x), np.iinfo(sizes.dtype).max, ow.where(x < 0, -sizes, sizes))


def _picked(x: Tensor, index: Tensor, axis: int) -> list[Tensor]:
    return as_expected([ow.take_along_axis(x, index, axis), index])


@operator("aten.sort")
def _(x: Tensor, dim: int = -1, descending: bool = False, *, stable: Any = None) -> list[Tensor]:
    x, axis = with_an_axis(x), axis_of(x, dim)
    return _picked(x, ow.argsort(_keys(x), axis, descending=descending), axis)


@operator("aten.topk")
def _(x: Tensor, k: Any, dim: int = -1, largest: bool = True, _sorted: bool = True) -> list[Tensor]:
    x, axis = with_an_axis(x), axis_of(x, dim)
    _, index = ow.top_k(_keys(x), k if expected()[0].shape else 1, axis, largest)
    return _picked(x, index, axis)


@operator("aten.kthvalue")
def _(x: Tensor, k: Any, dim: int = -1, _keepdim: bool = False) -> list[Tensor]:
    x, axis = with_an_axis(x), axis_of(x, dim)
    _, index = ow.top_k(x, k, axis, largest=False)
    return _picked(x, index[along(axis, slice(-1, None))], axis)


def _median_index(x: Tensor, axis: int, skips_nan: bool) -> Tensor:
    """Return the place of the lower of the two middle elements, or else of the first NaN."""
    length, missing = x.shape[axis], ow.sum(ow.isnan(x), axis, True)
    if skips_nan:
        rank = ow.where(missing == length, length - 1, length - missing - 1) // 2
    else:
        rank = ow.where(missing > 0, length - missing, (length - 1) // 2)
    return ow.take_along_axis(ow.argsort(x, axis), rank, axis)


def _median(name: str, skips_nan: bool) -> None:
    @operator(f"{name}.dim")
    def _(x: Tensor, dim: int, _keepdim: bool = False) -> list[Tensor]:
        x, axis = with_an_axis(x), axis_of(x, dim)
        return _picked(x, _median_index(x, axis, skips_nan), axis)

    @operator(f"{name}.default")
    def _(x: Tensor) -> Tensor:
        if x.size == 0:
            return cast(np.nan, x.dtype)
        x = ow.ravel(x)
        median = x[_median_index(x, 0, skips_nan)[0]]
        equal, (lowest, _) = (x == median) | (ow.isnan(x) & ow.isnan(median)), ow.dtypes.extremes(x.dtype)
        return ow.max(ow.where(equal, x, lowest))  # so that its equals share the gradient


_median("aten.median", skips_nan=False)
_median("aten.nanmedian", skips_nan=True)


@operator("aten.mode")
def _(x: Tensor, dim: int = -1, _keepdim: bool = False) -> list[Tensor]:
    x, axis = with_an_axis(x), axis_of(x, dim)
    order, at = ow.argsort(x, axis), positions_along(x.shape[axis], axis, x.ndim)
    ordered = ow.take_along_axis(x, order, axis)
    starts = ow.max.cumulative(ow.where(ordered != ow.roll(ordered, 1, axis), at, 0), axis)
    # The end of the first of the longest runs: the smallest such value, where it last occurs.
    return _picked(x, ow.take_along_axis(order, ow.argmax(at - starts, axis, True), axis), axis)
