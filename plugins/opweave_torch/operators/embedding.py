"""Rows of a table, alone or reduced in bags."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import widened
from opweave_torch.table import expected, operator

_SUM, _MEAN, _MAX = range(3)


@operator("aten.embedding.default")
def _(table: Tensor, ids: Tensor, padding: Any, by_frequency: bool, _sparse: bool) -> Tensor:
    rows = ow.nn.embedding(table, ids)
    if by_frequency:  # the rows themselves, with a smaller gradient
        fixed = ow.stop_gradient(rows)
        change = ow.where(ow.routing(ow.isfinite(fixed)), rows - fixed, 0)
        rows = fixed + change / _frequencies(ids, table.shape[0], rows.dtype)
    if isinstance(padding, int) and padding < 0:
        return rows
    return ow.where(ow.routing((ids == padding)[..., None]), ow.stop_gradient(rows), rows)


def _frequencies(ids: Tensor, count: Any, dtype: Any) -> Tensor:
    """For each id, how often it occurs, on a new last axis."""
    return ow.astype(ow.take(ow.segment_sum(ow.ones_like(ids), ids, count), ids), dtype)[..., None]


@operator("aten.embedding_dense_backward.default")
def _(upstream: Tensor, ids: Tensor, count: Any, padding: Any, by_frequency: bool) -> Tensor:
    upstream = widened(upstream)
    if by_frequency:
        upstream = upstream / _frequencies(ids, count, upstream.dtype)
    if not (isinstance(padding, int) and padding < 0):
        upstream = ow.where((ids == padding)[..., None], 0, upstream)
    return ow.scatter_add(ow.zeros((count, upstream.shape[-1]), upstream.dtype), ids, upstream)


@operator("aten.embedding_renorm.default")
def _(table: Tensor, ids: Tensor, most: Any, order: Any) -> Tensor:
    rows = ow.take(table, ids, 0)
    norms = ow.vector_norm(widened(rows), -1, True, order)
    shrunk = ow.astype(ow.where(norms > most, rows * (most / (norms + 1e-7)), rows), table.dtype)
    return ow.scatter_set(table, ids, shrunk)


class _Bags(NamedTuple):
    owners: Tensor  # for each id its bag, or -1 if it is padding or lies past the last bag
    sizes: Tensor


def _owners(ids: Tensor, offsets: Tensor) -> Tensor:
    return ow.searchsorted(ow.astype(offsets, "int64"), ow.arange(ids.shape[0]), "right") - 1


def _bags(ids: Tensor, offsets: Tensor, count: Any, padding: int) -> _Bags:
    owners = _owners(ids, offsets)
    owners = ow.where((ids == padding) | (owners >= count), -1, owners)
    return _Bags(owners, ow.segment_sum(ow.ones_like(owners), owners, count))


def _require_plain(by_frequency: bool, sparse: bool) -> None:
    if by_frequency or sparse:
        raise UnsupportedError("embedding_bag has no scale_grad_by_freq and no sparse gradient")


def _first_largest(rows: Tensor, bags: _Bags) -> Tensor:
    """For each bag and column, the place of its first largest element; for an empty bag, 0."""
    count, places = bags.sizes.shape[0], ow.arange(rows.shape[0])[:, None]
    owners = ow.where(bags.owners < 0, count, bags.owners)  # a spare bag takes the rest
    shape, last = (count + 1, rows.shape[1]), ow.iinfo("int64").max
    values = ow.stop_gradient(ow.where(ow.isnan(rows), -math.inf, rows))
    peaks = ow.full(shape, -math.inf, rows.dtype).at[owners].max(values)
    # PyTorch starts from a bag's first row and takes what is greater, so only a NaN there is kept.
    leads = (places[:, 0] == ow.full(shape[:1], last).at[owners].min(places[:, 0])[owners])[:, None]
    wins = (values == peaks[owners]) | (leads & ow.isnan(rows))
    found = ow.full(shape, last).at[owners].min(ow.where(wins, places, last))[:-1]
    return ow.where(found == last, 0, found)


@operator("aten._embedding_bag.default", "aten._embedding_bag_forward_only.default")
def _(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    has_last_offset: bool,
    padding: int,
) -> Any:
    """The other results serve only the gradient. Of those, ours reads the ids that gave each maximum."""
    _require_plain(by_frequency, sparse)
    if ids.ndim != 1 or ids.shape[0] == 0:
        raise UnsupportedError("embedding_bag needs a vector of ids that is not empty")
    count = offsets.shape[0] - int(has_last_offset)
    valid = (offsets[0] == 0) & (offsets[-1] <= ids.shape[0]) & ow.all(offsets[1:] >= offsets[:-1])
    offsets = ow.required(offsets, valid, "embedding_bag: offsets must rise from 0 to at most the ids' count")
    bags, rows = _bags(ids, offsets, count, padding), widened(ow.nn.embedding(table, ids))
    others = [ow.zeros(spec.shape, spec.dtype) for spec in expected()[1:]]
    if mode == _MAX:
        places = _first_largest(rows, bags)
        y = ow.where(bags.sizes[:, None] > 0, ow.take_along_axis(rows, places, 0), 0)
        return y, *others[:2], ow.take(ids, places) if others[2].ndim == 2 else others[2]
    y = ow.segment_sum(rows if weights is None else rows * weights[:, None], bags.owners, count)
    return y / ow.astype(ow.maximum(bags.sizes, 1), y.dtype)[:, None] if mode == _MEAN else y, *others


def _from_bags(upstream: Tensor, bags: _Bags) -> Tensor:
    """For each id, the gradient of its bag."""
    return ow.gather_nd(upstream, bags.owners[:, None], "drop")


@operator("aten._embedding_bag_backward.default")
def _(
    upstream: Tensor,
    ids: Tensor,
    offsets: Tensor,
    _owners: Tensor,
    _sizes: Tensor,
    largest_ids: Tensor,
    count: Any,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int,
) -> Tensor:
    _require_plain(by_frequency, sparse)
    upstream, bags = widened(upstream), _bags(ids, offsets, upstream.shape[0], padding)
    zeros = ow.zeros((count, upstream.shape[1]), upstream.dtype)
    if mode == _MAX:
        columns = ow.arange(upstream.shape[1])
        return zeros.at[largest_ids, columns].add(ow.where(bags.sizes[:, None] > 0, upstream, 0))
    if mode == _MEAN:
        upstream = upstream / ow.astype(ow.maximum(bags.sizes, 1), upstream.dtype)[:, None]
    rows = _from_bags(upstream, bags)
    return ow.scatter_add(zeros, ids, rows if weights is None else rows * weights[:, None])


@operator("aten._embedding_bag_per_sample_weights_backward.default")
def _(
    upstream: Tensor, table: Tensor, ids: Tensor, offsets: Tensor, _owners: Tensor, _mode: int, padding: int
) -> Tensor:
    bags = _bags(ids, offsets, upstream.shape[0], padding)
    products = ow.vecdot(_from_bags(upstream, bags), ow.nn.embedding(table, ids))
    return ow.where(bags.owners < 0, 0, products)
