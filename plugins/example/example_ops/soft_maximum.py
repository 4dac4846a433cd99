"""A reduction whose state is a pair."""

import math
from typing import Any

import numpy as np

import opweave as ow


@ow.reduction(start=(-math.inf, 0.0))
def log_sum_exp(a: Any, b: Any) -> Any:
    """log Σ exp(x) in one pass. The state is the largest x so far, and Σ exp(x - largest)."""
    top = max(a[0], b[0])
    return top, _rescaled(a, top) + _rescaled(b, top)


def _rescaled(state: Any, top: Any) -> Any:
    return state[1] if state[0] == top else state[1] * math.exp(state[0] - top)  # inf - inf would be NaN


@log_sum_exp.enter
def _(x: Any) -> Any:
    return x, 1.0


@log_sum_exp.finish
def _(state: Any) -> Any:
    return state[0] + math.log(state[1])


@log_sum_exp.gradient
def _(dy: ow.Tensor, y: ow.Tensor, x: ow.Tensor, *, axis: tuple[int, ...]) -> ow.Tensor:
    return dy * ow.exp(x - y)


@log_sum_exp.reference
def _(x: np.ndarray, *, axis: Any, keepdims: Any) -> np.ndarray:
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)
