"""Softmax and its logarithm. Each row is shifted by its own largest logit, so none overflows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_nn.operands import float_dtype, refuse_complex, widened


def peak_of(logits: Tensor, axis: Any) -> Any:
    refuse_complex(logits.dtype)
    # An unknown length makes the op wait for its feeds, since an empty row has no largest logit.
    if not all(logits.shape[a] for a in ow.normalize_axes(axis, logits.ndim)):
        return 0
    return ow.max(widened(logits), axis, True)


@ow.composite
def softmax(logits: Tensor, *, axis: Any = -1) -> Tensor:
    """exp(x) / Σ exp(x), over one axis or several."""
    weights = ow.exp(widened(logits) - peak_of(logits, axis))
    return ow.astype(weights * (1 / ow.sum(weights, axis, True)), float_dtype(logits))


@ow.composite
def softmax_or_zeros(logits: Tensor, *, axis: Any = -1) -> Tensor:
    """`softmax`, but a row of nothing except -inf gives zeros in place of NaN."""
    peak = peak_of(logits, axis)
    weights = ow.exp(widened(logits) - ow.where(peak == -math.inf, 0.0, peak))
    total = ow.sum(weights, axis, True)
    return ow.astype(weights * (1 / ow.where(total == 0, 1, total)), float_dtype(logits))


@softmax.gradient
@softmax_or_zeros.gradient
def _(dy: Tensor, y: Tensor, _logits: Tensor, *, axis: Any) -> Tensor:
    dy, y = widened(dy), widened(y)
    return y * (dy - ow.sum(dy * y, axis, True))


@ow.composite
def log_softmax(logits: Tensor, *, axis: Any = -1) -> Tensor:
    """x - log Σ exp(x), over one axis or several."""
    shifted = widened(logits) - peak_of(logits, axis)
    return ow.astype(shifted - ow.log(ow.sum(ow.exp(shifted), axis, True)), float_dtype(logits))


@log_softmax.gradient
def _(dy: Tensor, y: Tensor, _logits: Tensor, *, axis: Any) -> Tensor:
    dy, y = widened(dy), widened(y)
    return dy - ow.exp(y) * ow.sum(dy, axis, True)


@softmax.shape
@softmax_or_zeros.shape
@log_softmax.shape
def _(logits: Tensor, *, axis: Any) -> ow.Spec:
    return ow.Spec(logits.shape, float_dtype(logits))


@softmax.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for shape, axis in [((3, 19), (-1,)), ((3, 2, 5), (0, 2))]:
        x = rng.normal(size=shape)
        yield Sample(x, expect=np.exp(x) / np.exp(x).sum(axis, keepdims=True), axis=axis)


@softmax_or_zeros.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = np.where(np.tri(4, 5, -1), rng.normal(size=(4, 5)), -np.inf)
    yield Sample(x, expect=np.vstack([np.zeros(5), np.exp(x[1:]) / np.exp(x[1:]).sum(1, keepdims=True)]))


@log_softmax.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    for shape, axis in [((3, 19), -1), ((5, 3), 0)]:
        x = rng.normal(size=shape)
        yield Sample(x, expect=x - np.log(np.exp(x).sum(axis, keepdims=True)), axis=axis)
