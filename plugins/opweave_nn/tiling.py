"""Cuts the scores of attention into tiles, and says which scores a mask or causality hides."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import opweave as ow
from opweave import Tensor

_WHOLE = 1 << 17  # scores of one head, up to which they are not cut
_HEIGHT, _ROW_GRAIN = 132, 6  # the most queries of a tile, and what their number is a multiple of
_WIDE, _NARROW = 192, 128  # keys of a tile. Rows of 256 would crowd into few cache sets.


def by_key_head(x: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """(batch, heads, tokens, n) -> (batch, heads of the keys, rows, n): the queries that share their keys."""
    rows = query.shape[1] // ow.size_from(max, key.shape[1], 1) * query.shape[2]
    x = ow.broadcast_to(x, (*query.shape[:3], x.shape[-1]))
    return ow.reshape(x, (query.shape[0], key.shape[1], rows, x.shape[-1]))


def _places(*shape: Any) -> Tensor:
    return ow.astype(ow.positions(shape), "int32")


class Hiding(NamedTuple):
    added: Tensor | None
    seen: Tensor | None

    @staticmethod
    def whole(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Hiding:
        return Hiding(
            None if mask is None else by_key_head(ow.atleast_1d(mask), query, key),
            by_key_head(_places(query.shape[2], 1), query, key) >= _places(key.shape[2]) if causal else None,
        )

    def applied(self, scores: Tensor) -> Tensor:
        scores = scores if self.added is None else scores + ow.astype(self.added, scores.dtype)
        return scores if self.seen is None else ow.where(ow.routing(self.seen), scores, -math.inf)


class RowIds(NamedTuple):
    """For the queries of a tile."""

    last_key: Tensor  # that each may see
    mask_row: Tensor | None
    needed: Tensor  # for each block of keys, whether the tile that it makes with them counts


class ColumnIds(NamedTuple):
    """For the keys of a tile."""

    block: Tensor
    places: Tensor
    mask: Tensor | None  # these columns of all the mask's rows


@dataclass(frozen=True)
class Tiles:
    """Tensors are cut to (batch * heads, blocks, rows of a block, n), with padding after the last row."""

    query: Tensor
    key: Tensor
    mask: Tensor | None
    causal: bool
    finite: Tensor  # if not, a NaN may have to spread through hidden scores
    height: int
    width: int

    @staticmethod
    def of(
        query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool, *others: Tensor
    ) -> Tiles | None:
        """Return None if the scores are too few to cut."""
        rows, keys = map(ow.size_hint, (by_key_head(query, query, key).shape[2], key.shape[2]))
        if rows * keys <= _WHOLE or 2 * rows < _HEIGHT or not all(ow.size_hint(x.size) for x in (key, value)):
            return None
        height = math.ceil(rows / math.ceil(rows / _HEIGHT) / _ROW_GRAIN) * _ROW_GRAIN
        width = _NARROW if -keys % _WIDE > -keys % _NARROW + keys / 16 else _WIDE
        checked = () if mask is None else (query, key, value, *others)
        finite = functools.reduce(
            ow.logical_and, [ow.all(ow.isfinite(x)) for x in checked], ow.constant(True)
        )
        return Tiles(query, key, mask, causal, finite, height, width)

    def cut_rows(self, x: Tensor, fill: Any = 0) -> Tensor:
        return _cut(x, self.height, fill)

    def cut_keys(self, x: Tensor) -> Tensor:
        return _cut(x, self.width, 0)

    def joined_rows(self, x: Tensor) -> Tensor:
        return _joined(x, by_key_head(self.query, self.query, self.key).shape[:3])

    def joined_keys(self, x: Tensor) -> Tensor:
        return _joined(x, self.key.shape[:3])

    @functools.cached_property
    def column_ids(self) -> ColumnIds:
        keys, table = self.key.shape[2], None
        blocks = -(-keys // self.width)
        if self.mask is not None:
            table = ow.broadcast_to(self.mask, (*self.mask.shape[:-1], keys))
            table = ow.reshape(table, (math.prod(self.mask.shape[:-1]), keys))
            table = ow.pad(table, [(0, 0), (0, blocks * self.width - keys)], constant_values=-math.inf)
            table = ow.swapaxes(ow.reshape(table, (table.shape[0], blocks, self.width)), 0, 1)
        return ColumnIds(ow.positions((blocks,)), _places(blocks, self.width), table)

    @functools.cached_property
    def row_ids(self) -> RowIds:
        def cut(x: Tensor, fill: int) -> Tensor:
            return self.cut_rows(by_key_head(x, self.query, self.key), fill)

        last = ow.full((1,), self.key.shape[2] - 1, "int32")
        last = cut(ow.minimum(_places(self.query.shape[2], 1), last) if self.causal else last, -1)
        needed, mask_row = self.column_ids.places[:, 0] <= last, None
        if self.mask is not None:
            mask_row = cut(ow.positions((*self.mask.shape[:-1], 1)), 0)[..., 0]
            open_rows = ow.any(self.column_ids.mask != -math.inf, -1).T
            needed &= ow.take(open_rows, mask_row, 0, "clip") | ~self.finite
        return RowIds(last, mask_row, ow.any(needed, 2))

    @staticmethod
    def hiding(rows: RowIds, columns: ColumnIds) -> Hiding:
        added = None if columns.mask is None else ow.take(columns.mask, rows.mask_row, 0, "clip")
        return Hiding(added, columns.places <= rows.last_key)

    @staticmethod
    def unless_hidden(rows: RowIds, columns: ColumnIds, compute: Callable[[], Any], otherwise: Any) -> Any:
        """The branch also keeps the compiler from joining the products of a loop's tiles into a large one."""
        return ow.cond(ow.take(rows.needed, columns.block, 0, "clip"), compute, lambda: otherwise)


def _cut(x: Tensor, size: int, fill: Any) -> Tensor:
    batch, heads, count, width = x.shape
    blocks = -(-count // size)
    x = ow.pad(x, [(0, 0), (0, 0), (0, blocks * size - count), (0, 0)], constant_values=fill)
    return ow.reshape(x, (batch * heads, blocks, size, width))


def _joined(x: Tensor, shape: tuple[Any, ...]) -> Tensor:
    return ow.reshape(x, (*shape[:2], x.shape[1] * x.shape[2], x.shape[3]))[:, :, : shape[2]]
