"""The distinct elements of a tensor, found by sorting. A value's gradient goes to its first occurrence."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_array.creation import ones, positions, zeros
from opweave_array.gathering import gather
from opweave_array.joining import concatenate
from opweave_array.searching import flatnonzero
from opweave_array.shapes import expand_dims, moveaxis, ravel, reshape


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def _order_of_rows(rows: Tensor) -> Tensor:
    """Stable sorts, from the column that matters least to the one that matters most."""
    count, width = rows.shape
    if width == 0:
        return positions(count)
    return ow.scan(
        lambda order, column: (gather(order, ow.argsort(gather(column, order))), None),
        positions(count),
        ow.stop_gradient(rows).T,
        reverse=True,
    )[0]


def _distinct(x: Any, axis: int | None, equal_nan: bool, size: Any, fill_value: Any) -> UniqueAll:
    x = ow.as_tensor(x)
    if size is None and fill_value is not None:
        raise ValueError("unique: fill_value needs size")
    if not isinstance(size, ow.Size | None) and operator.index(size) < 0:
        raise ValueError(f"unique: size must not be negative, not {size}")
    items = ravel(x) if axis is None else moveaxis(x, axis, 0)
    count, rest = items.shape[0], items.shape[1:]
    rows = items if axis is None else reshape(items, (count, math.prod(rest)))
    order = ow.argsort(rows) if axis is None else _order_of_rows(rows)
    ordered = gather(rows, order)
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and axis is None and ow.dtypes.is_inexact(x.dtype):  # NumPy keeps slices with NaN apart
        differs &= ~ow.isnan(ordered[:-1])
    is_first = concatenate(
        [ones(ordered[:1].shape[0], bool), differs if axis is None else ow.any(differs, 1)]
    )
    inverse = gather.set_into(zeros(count, np.int64), ow.cumsum(is_first) - 1, order)
    if size is None:
        starts = flatnonzero(is_first)
        counts = concatenate([starts, ow.constant([count])])[1:]
        counts, indices = reshape(counts, starts.shape) - starts, gather(order, starts)
        values = gather(items, indices)
    else:
        bounds = flatnonzero(is_first, size=size + 1, fill_value=count)
        counts = bounds[1:] - bounds[:-1]
        indices = order.at[ow.where(counts > 0, bounds[:-1], 0)].get(mode="fill", fill_value=0)
        values = items.at[indices].get(mode="fill", fill_value=0)
        if fill_value is not None:
            found = expand_dims(counts > 0, range(1, items.ndim))
            values = ow.where(found, values, ow.as_tensor(fill_value, x.dtype))
    if axis is None:
        return UniqueAll(
            values, indices, reshape(inverse, ow.shape(x) if x.shape is None else x.shape), counts
        )
    return UniqueAll(moveaxis(values, 0, axis), indices, inverse, counts)


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    size: Any = None,
    fill_value: Any = None,
) -> Any:
    """The distinct elements, or slices along `axis`, in order. With `size`, no Python has to count them.

    The result is then cut to `size`, or padded with `fill_value`, which by default is the least element.
    """
    found = _distinct(ar, axis, equal_nan, size, fill_value)
    wanted = (True, return_index, return_inverse, return_counts)
    results = tuple(part for part, asked in zip(found, wanted, strict=True) if asked)
    return results if len(results) > 1 else found.values


def unique_all(x: Any, *, size: Any = None, fill_value: Any = None) -> UniqueAll:
    """`unique`'s `values`, `indices`, `inverse_indices` and `counts`. Each NaN is distinct."""
    return _distinct(x, None, False, size, fill_value)


def unique_counts(x: Any, *, size: Any = None, fill_value: Any = None) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: Any, *, size: Any = None, fill_value: Any = None) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Any, *, size: Any = None, fill_value: Any = None) -> Tensor:
    """The `values` of `unique_all`."""
    return unique_all(x, size=size, fill_value=fill_value).values
