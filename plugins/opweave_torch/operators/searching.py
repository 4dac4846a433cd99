"""Searching and counting, where data may decide the size of the result."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import axis_of, cast, in_common_dtype, real_only
from opweave_torch.table import expected, operator


@operator("aten.searchsorted")
def _searchsorted(
    table: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    table, values = in_common_dtype(table if sorter is None else ow.take_along_axis(table, sorter), values)

    def search(row: Tensor, wanted: Tensor) -> Tensor:
        places = ow.searchsorted(row, wanted, side or ("right" if right else "left"))
        return ow.where(ow.isnan(wanted), row.shape[0], places)

    if table.ndim == 1:
        return search(table, values)
    rows = math.prod(table.shape[:-1])
    places = ow.vmap(search)(*(ow.reshape(x, (rows, x.shape[-1])) for x in (table, values)))
    return ow.reshape(places, values.shape)


@operator("aten.bucketize")
def _(values: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return _searchsorted(boundaries, values, right=right)


@operator("aten.nonzero")
def _(x: Tensor) -> Tensor:
    return ow.argwhere(x)


@operator("aten.nonzero_static")
def _(x: Tensor, *, size: Any, fill_value: int = -1) -> Tensor:
    return ow.argwhere(x, size=size, fill_value=fill_value)


@operator("aten.masked_select")
def _(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = ow.broadcast_arrays(x, mask)
    return ow.take(x, ow.flatnonzero(mask))


@operator("aten.repeat_interleave.Tensor")
def _(repeats: Tensor, *, output_size: Any = None) -> Tensor:
    ends = ow.cumsum(ow.required(repeats, repeats >= 0, "repeat_interleave: repeats must not be negative"))
    if output_size is None:
        output_size = ow.size_of(ow.sum(repeats))
    else:
        ends = ow.required(ends, ow.sum(repeats) == output_size, "repeat_interleave: output_size is wrong")
    return ow.searchsorted(ends, ow.positions(output_size), "right")


@operator("aten.bincount")
def _(x: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    return ow.bincount(x, None if weights is None else cast(weights, expected().dtype), minlength)


@operator("aten.histc")
def _(x: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    x = cast(ow.ravel(x), ow.dtypes.computed_as(x.dtype))
    ends = (ow.min(x), ow.max(x)) if low == high and x.size != 0 else (low, high)
    low, high = (cast(end, x.dtype) for end in ends)
    x = ow.required(x, ow.isfinite(low) & ow.isfinite(high), "histc: the range is not finite")
    margin = cast(low == high, x.dtype)
    low, high = low - margin, high + margin
    places = ow.minimum(cast((x - low) * bins / (high - low), np.int64), bins - 1)
    return ow.bincount(ow.where((x >= low) & (x <= high), places, bins), length=bins)


def _with_what_is_wanted(values: Tensor, inverse: Tensor, counts: Tensor) -> list[Tensor]:
    """Return as many results as the call has. One that it did not ask for is an empty vector."""
    return [
        ow.zeros(0, spec.dtype) if spec.shape == (0,) else y
        for y, spec in zip((values, inverse, counts), expected(), strict=False)
    ]


@operator("aten._unique", "aten._unique2")
def _(x: Tensor, *_options: Any) -> list[Tensor]:
    found = ow.unique_all(real_only(x))
    return _with_what_is_wanted(found.values, found.inverse_indices, found.counts)


@operator("aten.unique_dim")
def _(x: Tensor, dim: int, *_options: Any) -> list[Tensor]:
    if 0 in x.shape:
        raise UnsupportedError("the tensor is empty")
    values, inverse, counts = ow.unique(real_only(x), False, True, True, axis_of(x, dim), equal_nan=False)
    return _with_what_is_wanted(values, ow.ravel(inverse), counts)


@operator("aten.unique_consecutive")
def _(x: Tensor, _inverse: bool = False, _counts: bool = False, dim: int | None = None) -> list[Tensor]:
    shape = x.shape if dim is None else (x.shape[dim],)
    x, axis = (ow.ravel(x), 0) if dim is None else (x, axis_of(x, dim))
    others = tuple(k for k in range(x.ndim) if k != axis)
    is_new = ow.any(x != ow.roll(x, 1, axis), others) | (ow.positions(x.shape[axis]) == 0)
    starts, inverse = ow.flatnonzero(is_new), ow.cumsum(is_new) - 1
    counts = ow.zeros(starts.shape, np.int64).at[inverse].add(1)
    return _with_what_is_wanted(ow.gather(x, starts, axis), ow.reshape(inverse, shape), counts)
