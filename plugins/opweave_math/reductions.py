"""Sums, extremes and their positions."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import maximum, minimum
from opweave_math.dtypes import COMPLEX, accumulated
from opweave_math.samples import ANY, TRUTH, sample_along_axes


def _lowest(dtype: np.dtype) -> Any:
    lowest, _ = ow.dtypes.extremes(dtype)
    return lowest


def _highest(dtype: np.dtype) -> Any:
    _, highest = ow.dtypes.extremes(dtype)
    return highest


@ow.reduction(start=0, types=accumulated)
def sum(a: Any, b: Any) -> Any:
    """The sum. Booleans and narrow integers are summed in 64 bits."""
    return a + b


@sum.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    return dy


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
    ties = sum(ow.astype(chosen, np.promote_types(x.dtype, np.float32)), axis, True)
    return ow.Masked(dy / ties, chosen)


@ow.reduction(start=False, types=lambda _: (bool, bool))
def any(a: Any, b: Any) -> Any:
    """Whether some element is nonzero."""
    return a | b


@ow.reduction(start=True, types=lambda _: (bool, bool))
def all(a: Any, b: Any) -> Any:
    """Whether every element is nonzero."""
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


@ow.scalar_body(argmax_of.function, dtypes=COMPLEX)
def _(a: Any, b: Any) -> Any:
    (x, i), (y, j) = a, b
    wins = (np.greater(x, y) | (x != x)) & (y == y)
    return a if wins | (((x == y) | ((x != x) & (y != y))) & (i < j)) else b


@argmax_of.enter
def _(x: Any, position: Any) -> Any:
    return x, position


@argmax_of.finish
def _(state: Any) -> Any:
    _, position = state
    return position


@argmax_of.samples
def _(rng: np.random.Generator) -> Any:
    x = rng.normal(size=(3, 7))
    yield ow.Sample(x, 10 * np.arange(7), axis=1, expect=10 * x.argmax(1))


def reversed_order(x: Tensor) -> Tensor:
    """Numbers that compare the other way round. For integers not `-x`: the lowest has no negative."""
    return -x if ow.dtypes.is_inexact(x.dtype) else ~x


@ow.composite
def argmax(x: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, or of the first NaN. Without `axis`, in the flattened `x`."""
    if isinstance(axis, tuple):
        raise TypeError(f"axis must be one integer or None, not {axis}")
    axes = ow.normalize_axes(axis, x.ndim)
    return argmax_of(
        x, ow.positions(tuple(n if a in axes else 1 for a, n in enumerate(x.shape))), axes, keepdims
    )


@ow.composite
def argmin(x: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, or of the first NaN. Without `axis`, in the flattened `x`."""
    return argmax(reversed_order(x), axis, keepdims)


sample_along_axes(sum, np.sum, ANY, {}, {"axis": (0, -1), "keepdims": True})
sample_along_axes(max, np.max, ANY, {"axis": -1})
sample_along_axes(min, np.min, ANY, {"axis": (0, 1), "keepdims": True})
sample_along_axes(any, np.any, TRUTH, {"axis": 0})
sample_along_axes(all, np.all, TRUTH, {"axis": 0})
sample_along_axes(argmax, np.argmax, ANY, {}, {"axis": 1, "keepdims": True})
sample_along_axes(argmin, np.argmin, ANY, {"axis": -1})
