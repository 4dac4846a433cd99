"""Losses. Those that PyTorch decomposes well, such as the squared error, are left to it."""

from __future__ import annotations

from typing import Any, NamedTuple

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import choose, widened
from opweave_torch.table import operator, pullback

_NONE, _MEAN, _SUM = range(3)
_LEAST_LOGARITHM = -100  # where `binary_cross_entropy` clamps


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else ow.mean(losses) if reduction == _MEAN else ow.sum(losses)


class _Labels(NamedTuple):
    classes: Tensor  # with 0 in the place of those that are ignored
    counted: Tensor
    weights: Tensor  # 0 where ignored


def _labels(scores: Tensor, labels: Tensor, weight: Tensor | None, ignored: Any) -> _Labels:
    labels = ow.astype(labels if scores.ndim > 1 else ow.reshape(labels, ()), "int64")
    counted, dtype = ow.routing(labels != ignored), widened(scores).dtype
    classes = ow.where(counted, labels, 0)
    weights = ow.ones((), dtype) if weight is None else widened(ow.gather(weight, classes))
    return _Labels(classes, counted, ow.where(counted, weights, 0))


@operator("aten.nll_loss_forward.default", "aten.nll_loss2d_forward.default")
def _(scores: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: Any) -> Any:
    classes, counted, weights = _labels(scores, labels, weight, ignored)
    rows = ow.moveaxis(scores, min(scores.ndim - 1, 1), -1)
    picked = widened(ow.gather(rows, classes, rows.ndim - 1, classes.ndim))
    losses, total = ow.where(counted, -picked * weights, 0), ow.sum(weights)
    if reduction == _NONE:
        return losses, total if scores.ndim == 1 else ow.zeros_like(total)
    return ow.sum(losses) / total if reduction == _MEAN else ow.sum(losses), total


@operator("aten.nll_loss_backward.default", "aten.nll_loss2d_backward.default")
def _(
    upstream: Tensor,
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: Any,
    total: Tensor,
) -> Tensor:
    classes, counted, weights = _labels(scores, labels, weight, ignored)
    upstream = widened(upstream) / widened(total) if reduction == _MEAN else widened(upstream)
    axis = min(scores.ndim - 1, 1)
    slopes = ow.expand_dims(ow.where(counted, -upstream * weights, 0), axis)
    # A comparison fuses with what reads it, where a scatter would fill memory as large as the scores.
    every = ow.reshape(ow.arange(scores.shape[axis]), (scores.shape[axis], *[1] * (scores.ndim - 1 - axis)))
    return ow.where(every == ow.expand_dims(classes, axis), slopes, 0)


@operator("aten.binary_cross_entropy.default")
def _(p: Tensor, labels: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    valid = (p >= 0) & (p <= 1) & (labels >= 0) & (labels <= 1)
    p = ow.required(widened(p), valid, "binary_cross_entropy: inputs and targets must lie from 0 to 1")
    yes, no = (ow.maximum(logarithm, _LEAST_LOGARITHM) for logarithm in (ow.log(p), ow.log1p(-p)))
    losses = (widened(labels) - 1) * no - labels * yes
    return _reduced(losses if weight is None else losses * weight, reduction)


@operator("aten.binary_cross_entropy_with_logits.default")
def _(
    logits: Tensor, labels: Tensor, weight: Tensor | None, positive_weight: Tensor | None, reduction: int
) -> Tensor:
    logits = widened(logits)
    labels, surprise = ow.astype(labels, logits.dtype), ow.nn.softplus(-logits)
    if positive_weight is not None:
        surprise = surprise * ((positive_weight - 1) * labels + 1)
    losses = (1 - labels) * logits + surprise
    return _reduced(losses if weight is None else losses * weight, reduction)


@operator("aten.multi_margin_loss.default")
def _margin_loss(
    scores: Tensor, labels: Tensor, power: Any, margin: Any, weight: Tensor | None, reduction: int
) -> Tensor:
    rows = widened(ow.atleast_2d(scores))
    classes = ow.reshape(labels, rows.shape[:1])
    shortfalls = ow.nn.relu(margin - ow.gather(rows, classes, 1, 1)[:, None] + rows)
    terms = shortfalls if power == 1 else ow.square(shortfalls)
    losses = ow.mean(ow.where(ow.arange(rows.shape[1]) == classes[:, None], 0, terms), 1)
    if weight is not None:
        losses = losses * ow.gather(weight, classes)
    return _reduced(ow.reshape(losses, labels.shape), reduction)


@operator("aten.multi_margin_loss_backward.default")
def _(upstream: Tensor, scores: Tensor, *arguments: Any) -> Tensor:
    return pullback(lambda x: _margin_loss(x, *arguments), [widened(scores)], widened(upstream))[0]


@operator("aten.multilabel_margin_loss_forward.default")
def _multilabel_loss(scores: Tensor, labels: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """A row's labels end at its first -1. The second result marks the classes that they name."""
    rows, classes = widened(ow.atleast_2d(scores)), ow.atleast_2d(labels)
    valid = (classes >= -1) & (classes < rows.shape[1])
    classes = ow.required(classes, valid, "multilabel_margin_loss: a target is out of range")
    listed = ow.cumsum(classes < 0, 1) == 0
    named = ow.any(listed[..., None] & (classes[..., None] == ow.arange(rows.shape[1])), 1)
    picked = ow.take_along_axis(rows, ow.maximum(classes, 0), 1)
    shortfalls = ow.nn.relu(1 - picked[..., None] + rows[:, None])
    losses = ow.sum(ow.where(listed[..., None] & ~named[:, None], shortfalls, 0), (1, 2)) / rows.shape[1]
    return _reduced(ow.reshape(losses, scores.shape[:-1]), reduction), ow.reshape(named, labels.shape)


@operator("aten.multilabel_margin_loss_backward.default")
def _(upstream: Tensor, scores: Tensor, labels: Tensor, reduction: int, _named: Tensor) -> Tensor:
    return pullback(
        lambda x: _multilabel_loss(x, labels, reduction)[0], [widened(scores)], widened(upstream)
    )[0]


@operator("aten.soft_margin_loss_backward")
def _(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    # PyTorch's decomposition subtracts a sigmoid from 1, which leaves no digits at a wide margin.
    dx = -target * ow.nn.sigmoid(-target * x) * dy
    return dx / x.size if reduction == _MEAN else dx


@operator("aten.smooth_l1_loss_backward.default")
def _(dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: Any) -> Tensor:
    # PyTorch's decomposition takes the sign of the error, which is 0 for NaN.
    error = widened(x) - widened(target)
    dx = choose(error <= -beta, -1, choose(error >= beta, 1, error / beta)) * widened(dy)
    return dx / error.size if reduction == _MEAN else dx
