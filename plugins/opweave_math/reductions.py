"""Sums, extremes and their positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import maximum, minimum


def _summed(dtype: np.dtype) -> Sequence[np.dtype]:
    return [np.zeros(0, dtype).sum().dtype] * 2


def _lowest(dtype: np.dtype) -> Any:
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min if dtype.kind in "iu" else False


def _highest(dtype: np.dtype) -> Any:
    return math.inf if dtype.kind == "f" else np.iinfo(dtype).max if dtype.kind in "iu" else True


@ow.reduction(start=0, types=_summed)
def sum(a: Any, b: Any) -> Any:
    return a + b


@sum.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    return dy


@ow.composite
def mean(x: Tensor, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    result = x.dtype if x.dtype.kind in "fc" else np.dtype(np.float64)
    count = math.prod(x.shape[a] for a in ow.normalize_axes(axis, x.ndim))
    return ow.astype(sum(ow.astype(x, np.promote_types(result, np.float32)), axis, keepdims) / count, result)


@ow.reduction(start=_lowest, types=ow.promoted, empty=False)
def max(a: Any, b: Any) -> Any:
    """The largest element; NaN if there is one. Ties share the gradient equally."""
    return maximum(a, b)


@ow.reduction(start=_highest, types=ow.promoted, empty=False)
def min(a: Any, b: Any) -> Any:
    """The smallest element; NaN if there is one. Ties share the gradient equally."""
    return minimum(a, b)


@max.gradient
@min.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: tuple[int, ...]) -> Any:
    chosen = ow.logical_or(x == y, x != x)
    return ow.Masked(dy / sum(ow.astype(chosen, x.dtype), axis, True), chosen)


@ow.reduction(start=False, types=lambda _: (bool, bool))
def any(a: Any, b: Any) -> Any:
    return a | b


@ow.reduction(start=True, types=lambda _: (bool, bool))
def all(a: Any, b: Any) -> Any:
    return a & b


@ow.reduction(
    start=lambda dtype: (_lowest(dtype), _highest(np.dtype(np.int32))),
    types=lambda x, position: (x, position, position),
    empty=False,
)
def argmax_of(a: Any, b: Any) -> Any:
    """`argmax_of(x, positions, axis)`: the least of the positions at which `x` is largest, or NaN."""
    (x, i), (y, j) = a, b
    wins = (x > y) | ((x != x) & (y == y))
    ties = (x == y) | ((x != x) & (y != y))
    first = wins | (ties & (i < j))
    return (x if first else y), (i if first else j)


@argmax_of.enter
def _(x: Any, position: Any) -> Any:
    return x, position


@argmax_of.finish
def _(state: Any) -> Any:
    _, position = state
    return position


@ow.composite
def argmax(x: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN."""
    axes = ow.normalize_axes(axis, x.ndim)
    return argmax_of(
        x, ow.positions(tuple(n if a in axes else 1 for a, n in enumerate(x.shape))), axes, keepdims
    )
