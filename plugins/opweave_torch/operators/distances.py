"""Distances between all pairs of rows."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import choose
from opweave_torch.table import expected, operator, pullback


def _all_differences(first: Tensor, second: Tensor) -> Tensor:
    return first[..., :, None, :] - second[..., None, :, :]


def _differences_within(x: Tensor) -> Tensor:
    rows, columns = ow.triu_indices(x.shape[0], 1)
    return x[rows] - x[columns]


def _gradient(dy: Tensor, differences: Tensor, p: float, distances: Tensor) -> Tensor:
    """Return the gradient of the differences. It is 0 at every kink, and ties do not share it."""
    distances = distances[..., None]
    if p == 2:
        slopes = differences / distances
    elif p == math.inf:
        slopes = choose(abs(differences) == distances, ow.sign(differences), 0)
    else:
        slopes = ow.sign(differences) * (abs(differences) / distances) ** (p - 1)
    return choose((differences != 0) & (distances != 0) & (p != 0), dy[..., None] * slopes, 0)


@operator("aten._cdist_forward")
def _(first: Tensor, second: Tensor, p: float, _compute_mode: Any) -> Tensor:
    return ow.vector_norm(_all_differences(first, second), -1, ord=p)


@operator("aten._cdist_backward")
def _(dy: Tensor, first: Tensor, second: Tensor, p: float, distances: Tensor) -> Tensor:
    dx = ow.sum(_gradient(dy, _all_differences(first, second), p, distances), -2)
    return ow.zeros(expected().shape, dx.dtype) if distances.size == 0 else dx


@operator("aten._pdist_forward")
def _(x: Tensor, p: float = 2) -> Tensor:
    return ow.vector_norm(_differences_within(x), -1, ord=p)


@operator("aten._pdist_backward")
def _(dy: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    (dx,) = pullback(_differences_within, [x], _gradient(dy, _differences_within(x), p, distances))
    return dx
