"""Attention that keeps no matrix of scores: its gradient computes them again from each row's log-sum-exp.

Queries are (batch, heads, tokens, features), and keys and values may have fewer heads. Long sequences go a
block of queries at a time, so that the scores stay in the cache.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.softmax import peak_of

_WHOLE = 1 << 19  # scores of one example, up to which they are not cut into blocks
_BLOCK = 1 << 17  # scores of a block
_FEWEST_ROWS, _MOST_ROWS, _ROW_GRAIN = 48, 192, 6  # of a block


class _Rows(NamedTuple):
    """What attention knows of each query. The queries that share their keys lie along one axis."""

    query: Tensor
    place: Tensor | None  # in its sequence, if attention is causal
    mask_row: Tensor | None
    upstream: Tensor | None = None
    log_total: Tensor | None = None
    correction: Tensor | None = None  # what the softmax's gradient subtracts in each row


def _by_key_head(x: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """(batch, heads, tokens, n) -> (batch, heads of the keys, rows, n)"""
    rows = query.shape[1] // ow.size_from(max, key.shape[1], 1) * query.shape[2]
    x = ow.broadcast_to(x, (*query.shape[:3], x.shape[-1]))
    return ow.reshape(x, (query.shape[0], key.shape[1], rows, x.shape[-1]))


def _rows_of(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float) -> _Rows:
    place = ow.astype(ow.positions((query.shape[2], 1)), "int32") if causal else None
    mask_row = None if mask is None else ow.positions((*mask.shape[:-1], 1))
    return ow.tree_map(lambda x: _by_key_head(x, query, key), _Rows(query * scale, place, mask_row))


def _scores(rows: _Rows, key: Tensor, mask: Tensor | None, factor: float = 1.0) -> Tensor:
    scores = rows.query @ key.mT * factor
    if mask is not None and rows.mask_row is not None:
        table = ow.reshape(mask, (math.prod(mask.shape[:-1]), mask.shape[-1] if mask.ndim else 1))
        scores = scores + ow.astype(ow.take(table, rows.mask_row[..., 0], 0, "clip"), scores.dtype)
    if rows.place is not None:
        seen = rows.place >= ow.astype(ow.positions((key.shape[-2],)), "int32")
        scores = ow.where(ow.routing(seen), scores, -math.inf)
    return scores


def _scale(query: Tensor, scale: float | None) -> Any:
    return ow.size_from(max, query.shape[-1], 1) ** -0.5 if scale is None else scale


def _block_rows(rows: _Rows, key: Tensor) -> int:
    """Return how many queries make a block, or 0 if all are taken at once."""
    heads, count, keys = map(ow.size_hint, (*rows.query.shape[1:3], key.shape[2]))
    if heads * count * keys <= _WHOLE or count < _FEWEST_ROWS or not ow.size_hint(key.size):
        return 0
    blocks = math.ceil(count / min(max(_BLOCK // keys, _FEWEST_ROWS), _MOST_ROWS))
    return count if blocks == 1 else math.ceil(count / blocks / _ROW_GRAIN) * _ROW_GRAIN


def _in_blocks(step: Any, rows: _Rows, key: Tensor, value: Tensor, *, with_sums: bool) -> Any:
    """Run `sums, results = step(rows, key, value)`. `sums` add up over the rows, shaped as key and value."""
    if not (block := _block_rows(rows, key)):
        return step(rows, key, value)
    batch, heads, count = rows.query.shape[:3]
    blocks = -(-count // block)

    def cut(x: Tensor, fill: float = 0) -> Tensor:
        x = ow.pad(x, [(0, 0), (0, 0), (0, blocks * block - count), (0, 0)], constant_values=fill)
        return ow.reshape(x, (batch * heads, blocks, block, x.shape[-1]))

    def head(_: None, inputs: tuple[_Rows, Tensor, Tensor]) -> Any:
        def add(sums: Any, rows: _Rows) -> Any:
            terms, results = step(rows, *inputs[1:])
            return ow.tree_map(ow.add, sums, terms), results

        return None, ow.scan(add, tuple(map(ow.zeros_like, inputs[1:])) if with_sums else (), inputs[0])

    # A query that only fills a block has an infinite total, so that its weights are 0.
    totals = None if rows.log_total is None else cut(rows.log_total, math.inf)
    pieces = ow.tree_map(cut, rows._replace(log_total=None))._replace(log_total=totals)
    flat = [ow.reshape(x, (batch * heads, *x.shape[2:])) for x in (key, value)]
    sums, results = ow.scan(head, None, (pieces, *flat))[1]
    return (
        [ow.reshape(x, (batch, heads, *x.shape[1:])) for x in sums],
        [ow.reshape(x, (batch, heads, blocks * block, x.shape[-1]))[:, :, :count] for x in results],
    )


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

    def attend(rows: _Rows, key: Tensor, value: Tensor) -> Any:
        scores = _scores(rows, key, mask, _scale(query, scale))
        peak = ow.as_tensor(peak_of(scores, -1), scores.dtype)
        peak = ow.where(peak == -math.inf, 0, peak)
        weights = ow.exp(scores - peak)
        total = ow.sum(weights, -1, True)
        total = ow.where(total == 0, 1, total)
        return (), (weights @ value * (1 / total), peak + ow.log(total))

    rows = _rows_of(query, key, mask, causal, 1.0)
    y, log_totals = _in_blocks(attend, rows, key, value, with_sums=False)[1]
    return ow.reshape(y, (*query.shape[:3], value.shape[3])), ow.reshape(log_totals, query.shape[:3])


@attention_with_totals.shape
def _(query: Tensor, _key: Tensor, value: Tensor, _mask: Any = None, **_attrs: Any) -> Any:
    return ow.Spec((*query.shape[:3], value.shape[3]), query.dtype), ow.Spec(query.shape[:3], query.dtype)


def _gradient_rows(
    upstream: Tensor, query: Tensor, key: Tensor, correction: Tensor, log_totals: Tensor, *options: Any
) -> _Rows:
    """The queries take in the scale, so these scores are no copy of the forward ones, which would be kept."""
    extra = [_by_key_head(x, query, key) for x in (upstream, log_totals[..., None], correction[..., None])]
    return _Rows(*_rows_of(query, key, *options)[:3], *extra)


def _weights_and_slopes(
    rows: _Rows, key: Tensor, value: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The softmax of the scores, and their gradient."""
    weights = ow.exp(_scores(rows, key, mask) - rows.log_total)
    return weights, weights * (rows.upstream @ value.mT - rows.correction)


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

    def pull_back(rows: _Rows, key: Tensor, value: Tensor) -> Any:
        weights, slopes = _weights_and_slopes(rows, key, value, mask)
        return (slopes.mT @ rows.query, weights.mT @ rows.upstream), (slopes @ key * _scale(query, scale),)

    rows = _gradient_rows(upstream, query, key, correction, log_totals, mask, causal, _scale(query, scale))
    sums, results = _in_blocks(pull_back, rows, key, value, with_sums=True)
    return ow.reshape(results[0], query.shape), sums[0], sums[1]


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
    rows = _gradient_rows(upstream[0], query, key, correction, results[1], mask, causal, _scale(query, scale))
    slopes = _weights_and_slopes(rows, key, value, mask)[1]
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
    correction = (dy * (weights @ value)).sum(-1)
    slopes = weights * (dy @ value.swapaxes(2, 3) - correction[..., None]) / 2
    shared = [(a.swapaxes(2, 3) @ b).sum(1, keepdims=True) for a, b in ((slopes, query), (weights, dy))]
    yield Sample(
        dy, query, key, value, correction, log_totals, mask, expect=(slopes @ key, *shared), causal=True
    )
