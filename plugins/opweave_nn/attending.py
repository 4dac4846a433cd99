"""Scaled dot-product attention."""

import math
from collections.abc import Iterator

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import real_floating, widened
from opweave_nn.softmax import softmax, softmax_or_zeros


def _widened_together(*tensors: Tensor) -> tuple[np.dtype, list[Tensor]]:
    """The result's dtype, and the tensors in a common one in which the scores do not overflow."""
    dtype = real_floating(*(x.dtype for x in tensors))[0]
    return dtype, [widened(ow.astype(x, dtype)) for x in tensors]


def _heads_in_a_group(heads: int, groups: int) -> int:
    return heads // groups if 1 < groups < heads and heads % groups == 0 else 1


def grouped_matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, where `b` may have one matrix on its third axis from the end for each run of `a`'s."""
    heads, groups = (x.shape[-3] if len(x.shape or ()) > 2 else 1 for x in (a, b))
    may_group = (
        heads != groups and any(isinstance(n, int) for n in (heads, groups)) and 1 not in (heads, groups)
    )
    if not may_group or (run := ow.size_from(_heads_in_a_group, heads, groups)) == 1:
        return a @ b
    # The rows of a group's heads make one matrix.
    y = ow.reshape(a, (*a.shape[:-3], heads // run, run * a.shape[-2], a.shape[-1])) @ b
    heads = heads if isinstance(heads, int) else y.shape[-3] * run  # a symbolic one may be 1, and broadcast
    return ow.reshape(y, (*y.shape[:-3], heads, a.shape[-2], y.shape[-1]))


@ow.composite
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(query @ key.mT * scale) @ value, on tensors of shape (..., tokens, features).

    Leading axes, such as batch and heads, broadcast. `scale` defaults to 1 / √features. `mask` broadcasts to
    (..., queries, keys): a bool mask is True where a query may see a key, and a float one is added to the
    scores. With `causal`, query i sees only the keys 0 to i. A query that may see no key gives zeros.

    For grouped-query attention, give `key` and `value` fewer heads than `query`, on the axis before the
    tokens. Each then serves a run of neighbouring query heads, and is not copied.
    """
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ValueError("query, key and value must each have the axes tokens and features")
    ow.same_size(key.shape[-2], value.shape[-2], "there are {} keys but {} values")
    dtype, (query, key, value) = _widened_together(query, key, value)
    return ow.astype(grouped_matmul(attention_weights(query, key, mask, causal, scale), value), dtype)


@ow.composite
def attention_weights(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """How much of each value `attention` gives each query: (..., queries, keys)."""
    if min(query.ndim, key.ndim) < 2:
        raise ValueError("query and key must each have the axes tokens and features")
    features = ow.same_size(query.shape[-1], key.shape[-1], "the queries have {} features but the keys {}")
    dtype, (query, key) = _widened_together(query, key)
    scores = grouped_matmul(query, key.mT) * (
        ow.size_from(max, features, 1) ** -0.5 if scale is None else scale
    )
    if mask is not None:
        scores = _masked(scores, mask)
    if causal:
        queries, keys = scores.shape[-2:]
        seen = ow.routing(ow.positions((queries, 1)) >= ow.positions((keys,)))
        scores = ow.where(seen, scores, -math.inf)
    return ow.astype(softmax(scores) if mask is None else softmax_or_zeros(scores), dtype)


@attention_weights.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    query, key = rng.normal(size=(2, 4, 3)), rng.normal(size=(5, 3))
    weights = np.exp(query @ key.T * 0.3)
    yield Sample(query, key, expect=weights / weights.sum(-1, keepdims=True), scale=0.3)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if not (ow.dtypes.is_bool(mask.dtype) or ow.dtypes.is_float(mask.dtype)):
        raise TypeError("the mask must be bool, to choose keys, or float, to be added to the scores")
    try:
        mask = ow.broadcast_to(mask, scores.shape)
    except ValueError:
        raise ValueError(f"the mask does not broadcast to the scores' shape {scores.shape}") from None
    return ow.where(mask, scores, -math.inf) if mask.dtype == bool else scores + ow.astype(mask, scores.dtype)


@attention.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    query, key, value = rng.normal(size=(2, 4, 3)), rng.normal(size=(2, 5, 3)), rng.normal(size=(2, 5, 7))

    def attended(allowed: np.ndarray, scale: float) -> np.ndarray:
        weights = np.exp(np.einsum("bqf,bkf->bqk", query, key) * scale) * allowed
        return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ value

    yield Sample(query, key, value, expect=attended(np.tri(4, 5), 1 / math.sqrt(3)), causal=True)
    mask = np.tri(4, 5, -1, dtype=bool)  # the first query sees nothing
    yield Sample(query, key, value, mask, expect=attended(mask, 0.3), scale=0.3)
