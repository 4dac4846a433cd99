"""Attention that keeps no matrix of scores: its gradient computes them again from each row's log-sum-exp.

Queries are (batch, heads, tokens, features), and keys and values may have fewer heads. Long sequences go a
tile of scores at a time, which stays in the cache, and tiles that are hidden altogether are skipped.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.softmax import peak_of
from opweave_nn.tiling import Hiding, Tiles, by_key_head


class _Softmax(NamedTuple):
    """Of some of the keys, for each query. Two such parts can be joined."""

    peak: Tensor  # of the scores
    total: Tensor  # of exp(scores - peak)
    mixed: Tensor  # the values, times those terms

    @staticmethod
    def of(scores: Tensor, value: Tensor, earlier: Any = None) -> "_Softmax":
        peak = ow.as_tensor(peak_of(scores, -1), scores.dtype)
        peak = peak if earlier is None else ow.maximum(peak, earlier.peak)
        terms = ow.exp(scores - _finite(peak))
        total, mixed = ow.sum(terms, -1, True), terms @ value
        if earlier is None:
            return _Softmax(peak, total, mixed)
        fading = ow.exp(earlier.peak - _finite(peak))
        return _Softmax(peak, earlier.total * fading + total, earlier.mixed * fading + mixed)

    def finished(self) -> tuple[Tensor, Tensor]:
        total = ow.where(self.total == 0, 1, self.total)
        return self.mixed * (1 / total), _finite(self.peak) + ow.log(total)


def _finite(peak: Tensor) -> Tensor:
    return ow.where(peak == -math.inf, 0, peak)


def _scale(query: Tensor, scale: float | None) -> Any:
    return ow.size_from(max, query.shape[-1], 1) ** -0.5 if scale is None else scale


@ow.composite
def attention_with_totals(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`attention` with a mask that is added, and each query's log-sum-exp of scores, or 0 if it sees none."""
    if not ow.dtypes.is_float(query.dtype):
        raise TypeError(f"takes floats, not {query.dtype}")
    rows, factor = by_key_head(query, query, key), _scale(query, scale)
    if tiles := Tiles.of(query, key, value, mask, causal):
        y, log_totals = _attended_in_tiles(tiles, rows * factor, key, value)
    else:
        scores = Hiding.whole(query, key, mask, causal).applied(rows @ key.mT * factor)
        y, log_totals = _Softmax.of(scores, value).finished()
    return ow.reshape(y, (*query.shape[:3], value.shape[3])), ow.reshape(log_totals, query.shape[:3])


def _attended_in_tiles(tiles: Tiles, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    def head(queries: Any, keys: Any) -> Any:
        def rows(query: Tensor, row_ids: Any) -> Any:
            def tile(softmax: _Softmax, inputs: Any) -> Any:
                key, value, column_ids = inputs

                def joined() -> _Softmax:
                    return _Softmax.of(tiles.hiding(row_ids, column_ids).applied(query @ key), value, softmax)

                return tiles.unless_hidden(row_ids, column_ids, joined, softmax), None

            zeros = ow.zeros_like(query[:, :1])
            first = _Softmax(zeros - math.inf, zeros, ow.zeros((tiles.height, value.shape[-1]), query.dtype))
            return ow.scan(tile, first, (*keys, tiles.column_ids))[0].finished()

        return _mapped(rows, *queries)

    keys = tiles.cut_keys(key).mT, tiles.cut_keys(value)
    return list(map(tiles.joined_rows, _mapped(head, (tiles.cut_rows(query), tiles.row_ids), keys)))


def _mapped(function: Any, *sequences: Any) -> Any:
    return ow.scan(lambda _, items: (None, function(*items)), None, sequences)[1]


@attention_with_totals.shape
def _(query: Tensor, _key: Tensor, value: Tensor, _mask: Any = None, **_attrs: Any) -> Any:
    rows, width = (query.shape or [None] * 4)[:3], (value.shape or [None])[-1]
    return ow.Spec((*rows, width), query.dtype), ow.Spec(rows, query.dtype)


class _Keys(NamedTuple):
    """As inputs of a loop, the transposes are made once, and not for each tile."""

    key: Tensor
    key_columns: Tensor
    value_columns: Tensor

    @staticmethod
    def of(key: Tensor, value: Tensor) -> "_Keys":
        return _Keys(key, key.mT, value.mT)


class _Rows(NamedTuple):
    """What the gradient knows of each query."""

    query: Tensor  # scaled, so that these scores are no copy of the forward ones, which would be kept
    upstream: Tensor
    correction: Tensor  # what the softmax's gradient subtracts
    log_total: Tensor

    @staticmethod
    def of(query: Tensor, key: Tensor, upstream: Tensor, correction: Tensor, log_totals: Tensor) -> "_Rows":
        parts = query, upstream, correction[..., None], log_totals[..., None]
        return _Rows(*(by_key_head(x, query, key) for x in parts))

    def weights_and_slopes(self, keys: _Keys, hiding: Hiding) -> tuple[Tensor, Tensor]:
        """Return the softmax of the scores, and their gradient."""
        weights = ow.exp(hiding.applied(self.query @ keys.key_columns) - self.log_total)
        return weights, weights * (self.upstream @ keys.value_columns - self.correction)

    def gradients(self, keys: _Keys, hiding: Hiding) -> tuple[Tensor, Tensor, Tensor]:
        weights, slopes = self.weights_and_slopes(keys, hiding)
        return slopes @ keys.key, slopes.mT @ self.query, weights.mT @ self.upstream


@ow.composite
def attention_gradients(
    upstream: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    correction: Tensor,
    log_totals: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `attention_with_totals`. `correction` is `vecdot(upstream, y)`, for its result `y`."""
    factor = _scale(query, scale)
    rows = _Rows.of(query * factor, key, upstream, correction, log_totals)
    if tiles := Tiles.of(query, key, value, mask, causal, correction):
        dquery, dkey, dvalue = _gradients_in_tiles(tiles, rows, key, value)
    else:
        dquery, dkey, dvalue = rows.gradients(_Keys.of(key, value), Hiding.whole(query, key, mask, causal))
    return ow.reshape(dquery * factor, query.shape), dkey, dvalue


def _gradients_in_tiles(tiles: Tiles, rows: _Rows, key: Tensor, value: Tensor) -> tuple[Tensor, ...]:
    def head(queries: Any, keys: Any) -> Any:
        def columns(dqueries: Tensor, inputs: Any) -> Any:
            keys, column_ids = inputs

            def tile(sums: Any, inputs: Any) -> Any:
                rows, row_ids, dquery = inputs

                def added() -> Any:
                    terms = rows.gradients(keys, tiles.hiding(row_ids, column_ids))
                    return tuple(map(ow.add, (dquery, *sums), terms))

                found = tiles.unless_hidden(row_ids, column_ids, added, (dquery, *sums))
                return found[1:], found[0]

            return ow.scan(
                tile, (ow.zeros_like(keys.key), ow.zeros_like(keys.value_columns.mT)), (*queries, dqueries)
            )[::-1]

        return ow.scan(columns, ow.zeros_like(queries[0].query), (keys, tiles.column_ids))

    # A query that only fills a tile has an infinite total, so that its weights are 0.
    parts = map(tiles.cut_rows, (rows.query, rows.upstream, rows.correction))
    cut = _Rows._make((*parts, tiles.cut_rows(rows.log_total, math.inf)))
    dquery, sums = _mapped(head, (cut, tiles.row_ids), _Keys.of(*map(tiles.cut_keys, (key, value))))
    return tiles.joined_rows(dquery), *map(tiles.joined_keys, sums)


@attention_gradients.shape
def _(_upstream: Tensor, query: Tensor, key: Tensor, value: Tensor, *_others: Any, **_attrs: Any) -> Any:
    return [ow.Spec(x.shape, query.dtype) for x in (query, key, value)]


@attention_with_totals.gradient
def _(
    upstream: tuple[Tensor, Tensor],
    results: tuple[Tensor, Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool,
    scale: float | None,
) -> Any:
    correction = ow.vecdot(upstream[0], results[0]) - upstream[1]
    found = attention_gradients(upstream[0], query, key, value, correction, results[1], mask, causal, scale)
    if mask is None:
        return *found, None
    rows = _Rows.of(query * _scale(query, scale), key, upstream[0], correction, results[1])
    slopes = rows.weights_and_slopes(_Keys.of(key, value), Hiding.whole(query, key, mask, causal))[1]
    return *found, ow.reshape(slopes, (*query.shape[:3], key.shape[2]))


class _Case(NamedTuple):
    query: np.ndarray
    key: np.ndarray
    value: np.ndarray
    mask: np.ndarray
    weights: np.ndarray
    log_totals: np.ndarray


def _case(rng: np.random.Generator) -> _Case:
    """Causal, with two heads of queries on one of keys."""
    query, key, value, mask = (rng.normal(size=s) for s in [(2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 3), (3, 5)])
    terms = np.exp(query @ key.swapaxes(2, 3) / 2 + mask) * np.tri(3, 5)
    return _Case(query, key, value, mask, terms / terms.sum(-1, keepdims=True), np.log(terms.sum(-1)))


@attention_with_totals.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    case = _case(rng)
    yield Sample(*case[:4], expect=(case.weights @ case.value, case.log_totals), causal=True)


@attention_gradients.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    (query, key, value, mask, weights, log_totals), dy = _case(rng), rng.normal(size=(2, 2, 3, 3))
    correction = (dy * (weights @ value)).sum(-1) - rng.normal(size=log_totals.shape)  # the totals' cotangent
    slopes = weights * (dy @ value.swapaxes(2, 3) - correction[..., None]) / 2
    shared = [(a.swapaxes(2, 3) @ b).sum(1, keepdims=True) for a, b in ((slopes, query), (weights, dy))]
    yield Sample(
        dy, query, key, value, correction, log_totals, mask, expect=(slopes @ key, *shared), causal=True
    )
