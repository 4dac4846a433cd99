"""Softmax and the losses on it. Each row is shifted by its own largest logit, so none overflows."""

from typing import Any

import opweave as ow
from opweave import Operand, Tensor


def _shifted(logits: Tensor, axis: Any) -> Tensor:
    logits = ow.astype(logits, ow.floating(logits.dtype)[0])
    if logits.size == 0:
        return logits
    return logits - ow.max(logits, axis, True)


@ow.composite
def softmax(logits: Tensor, *, axis: Any = -1) -> Tensor:
    """exp(x) / Σ exp(x)"""
    weights = ow.exp(_shifted(logits, axis))
    return weights * (1 / ow.sum(weights, axis, True))


@softmax.gradient
def _(dy: Tensor, y: Tensor, _logits: Tensor, *, axis: Any) -> Tensor:
    return y * (dy - ow.sum(dy * y, axis, True))


@ow.composite
def log_softmax(logits: Tensor, *, axis: Any = -1) -> Tensor:
    """x - log Σ exp(x)"""
    shifted = _shifted(logits, axis)
    return shifted - ow.log(ow.sum(ow.exp(shifted), axis, True))


@log_softmax.gradient
def _(dy: Tensor, y: Tensor, _logits: Tensor, *, axis: Any) -> Tensor:
    return dy - ow.exp(y) * ow.sum(dy, axis, True)


@ow.elementwise
def _weighted(weight: Any, value: Any) -> Any:
    """weight * value, where a weight of 0 silences an infinite value."""
    return 0 if (weight == 0) & (value == value) else weight * value


@_weighted.gradient
def _(dy: Tensor, _y: Tensor, weight: Tensor, value: Tensor) -> Any:
    return dy * value, dy * weight


@ow.index_map
def pick_label(x: Operand, labels: Operand) -> Any:
    """From each row, the element that its label names."""
    if labels.ndim != x.ndim - 1:
        raise ValueError("integer labels must have the shape of the logits without their last axis")
    shape = [
        ow.same_size(a, b, "{} rows of logits but {} labels")
        for a, b in zip(x.shape, labels.shape, strict=False)
    ]
    return shape, lambda *row: x[*row, labels[row]]


@ow.composite
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One loss for each row: -Σ labels * log_softmax(logits) over the last axis.

    `labels` are probabilities of the logits' shape, or integers with one axis fewer.
    """
    if labels.dtype.kind in "iu" and labels.ndim != logits.ndim:
        return -pick_label(log_softmax(logits), labels)
    if labels.ndim != logits.ndim:
        raise ValueError("labels must be integers, or have the shape of the logits")
    ow.same_size(logits.shape[-1], labels.shape[-1], "the logits have {} classes but the labels {}")
    scores = log_softmax(logits)
    return -ow.sum(_weighted(ow.astype(labels, scores.dtype), scores), -1)
