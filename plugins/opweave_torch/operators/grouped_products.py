"""Products in which each group of rows has a matrix of its own, as in a mixture of experts.

`ends` holds the row at which each group ends. A loop takes the groups' rows in tiles of one size.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.table import operator

_TILE = 96  # rows


def _over_tiles(
    step: Callable[[Tensor, Tensor, Tensor], Tensor], start: Tensor, ends: Tensor, count: Any
) -> Any:
    """Fold `step(total, group, rows)` over the tiles. Rows past a group's end are given as `count`."""
    size = min(count, _TILE) if isinstance(count, int) and count else _TILE
    ends = ow.astype(ends, np.int64)
    starts = ow.concatenate([ow.zeros(1, np.int64), ends[:-1]])
    tiles = (ow.maximum(ends - starts, 0) + (size - 1)) // size
    tiles_so_far = ow.cumsum(tiles)

    def tile(number: Tensor, total: Tensor) -> Tensor:
        group = ow.sum(tiles_so_far <= number)
        rows = starts[group] + (number - (tiles_so_far - tiles)[group]) * size + ow.arange(size)
        return step(total, group, ow.where(rows < ends[group], rows, ow.constant(count, np.int64)))

    return ow.fori_loop(0, ow.sum(tiles), tile, start)


def _rows_of(x: Tensor, rows: Tensor) -> Tensor:
    return ow.gather_nd(x, rows[:, None], "drop")


@operator("transformers.grouped_mm_fallback")
def _by_rows(x: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    """`x[rows of g] @ matrices[g]` for each group `g`, and zeros after the last."""

    def step(y: Tensor, group: Tensor, rows: Tensor) -> Tensor:
        return y.at[rows].add(_rows_of(x, rows) @ matrices[group], mode="drop")

    return _over_tiles(step, ow.zeros((x.shape[0], matrices.shape[2]), x.dtype), ends, x.shape[0])


def _summed_by_groups(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    """`a[rows of g].T @ b[rows of g]` for each group `g`."""

    def step(y: Tensor, group: Tensor, rows: Tensor) -> Tensor:
        return y.at[group].add(_rows_of(a, rows).T @ _rows_of(b, rows))

    return _over_tiles(step, ow.zeros((ends.shape[0], a.shape[1], b.shape[1]), a.dtype), ends, a.shape[0])


@operator("transformers.grouped_mm_fallback_backward")
def _(x: Tensor, matrices: Tensor, ends: Tensor, dy: Tensor) -> list[Tensor]:
    return [_by_rows(dy, matrices.mT, ends), _summed_by_groups(x, dy, ends)]


@operator("aten._grouped_mm")
def _(
    a: Tensor, b: Tensor, ends: Tensor | None = None, bias: Tensor | None = None, _dtype: Any = None
) -> Any:
    if bias is not None:
        raise UnsupportedError("a grouped product with a bias")
    if ends is None:
        return a @ b
    if a.ndim == 3:
        return _by_rows(b.T, a.mT, ends).T
    return _by_rows(a, b, ends) if b.ndim == 3 else _summed_by_groups(a.T, b, ends)
