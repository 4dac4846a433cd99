"""Cross-entropies, computed from logits. They give one loss for each example, and leave the mean to you."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor
from opweave_nn.activations import sigmoid, sigmoid_slope, softplus
from opweave_nn.operands import float_dtype, real_floating, refuse_complex, widened
from opweave_nn.softmax import log_softmax, peak_of


@ow.elementwise
def weighted(weight: Any, value: Any) -> Any:
    """weight * value, where a weight of 0 silences an infinite value."""
    return 0 if (weight == 0) & (value == value) else weight * value


@weighted.gradient
def _(dy: Tensor, _y: Tensor, weight: Tensor, value: Tensor) -> Any:
    return weighted(dy, value), dy * weight


@weighted.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    weight, value = rng.normal(size=(2, 3, 7))
    yield Sample(weight, value, expect=weight * value)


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


@pick_label.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 5))
    yield Sample(x, np.array([4, 0, 4]), expect=x[[0, 1, 2], [4, 0, 4]])


@ow.composite
def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One loss for each row: -Σ labels * log_softmax(logits) over the last axis.

    `labels` are probabilities of the logits' shape, or integers with one axis fewer. A logit of -inf rules
    its class out.
    """
    refuse_complex(labels.dtype)
    if ow.dtypes.is_integer(labels.dtype) and labels.ndim != logits.ndim:
        # The shift cancels, so the gradient is the softmax less one element of each row.
        shifted = widened(logits) - ow.stop_gradient(ow.as_tensor(peak_of(logits, -1)))
        surprise = ow.log(ow.sum(ow.exp(shifted), -1)) - pick_label(shifted, labels)
        return ow.astype(surprise, float_dtype(logits))
    scores = log_softmax(widened(logits))
    if labels.ndim != logits.ndim:
        raise ValueError("labels must be integers, or have the shape of the logits")
    ow.same_size(logits.shape[-1], labels.shape[-1], "the logits have {} classes but the labels {}")
    return ow.astype(-ow.sum(weighted(ow.astype(labels, scores.dtype), scores), -1), float_dtype(logits))


@softmax_cross_entropy.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, dense, classes = rng.normal(size=(2, 3, 7)), rng.uniform(size=(2, 3, 7)), rng.integers(7, size=(2, 3))
    surprise = -np.log(np.exp(x) / np.exp(x).sum(-1, keepdims=True))
    yield Sample(x, dense, expect=(dense * surprise).sum(-1))
    yield Sample(x, classes, expect=(np.eye(7)[classes] * surprise).sum(-1))


@ow.elementwise(types=real_floating)
def logistic_loss(logit: Any, label: Any) -> Any:
    """`sigmoid_cross_entropy` of two tensors that broadcast."""
    # One op, because the kinks of max and abs at 0 cancel in the value but not in their gradients.
    return weighted(1 - label if logit > 0 else label, abs(logit)) + softplus(-abs(logit))


@logistic_loss.gradient
def _(dy: Tensor, _y: Tensor, logit: Tensor, label: Tensor) -> Any:
    return dy * logistic_error(logit, label), weighted(dy, -logit)


@ow.elementwise(types=real_floating)
def logistic_error(logit: Any, label: Any) -> Any:
    """sigmoid(logit) - label, accurate when the two are close to 1 as well."""
    tail = sigmoid(-abs(logit))
    return (1 - label) - tail if logit > 0 else tail - label


@logistic_error.gradient
def _(dy: Tensor, _y: Tensor, logit: Tensor, _label: Tensor) -> Any:
    return dy * sigmoid_slope(logit), -dy


@logistic_error.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, labels = rng.normal(size=(3, 7)), rng.uniform(size=7)
    yield Sample(x, labels, expect=1 / (1 + np.exp(-x)) - labels)


@ow.composite
def sigmoid_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """One loss for each logit: -labels * log(p) - (1 - labels) * log(1 - p), where p = sigmoid(logits).

    `labels` broadcast to the logits' shape, never beyond it: (n,) against (n, 1) is an error.
    """
    refuse_complex(labels.dtype)
    return logistic_loss(logits, ow.broadcast_to(ow.astype(labels, float_dtype(logits)), logits.shape))


@sigmoid_cross_entropy.samples
@logistic_loss.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, labels = 3 * rng.normal(size=(3, 7)), rng.uniform(size=(3, 7))
    p = 1 / (1 + np.exp(-x))
    yield Sample(x, labels, expect=-labels * np.log(p) - (1 - labels) * np.log(1 - p))
