"""Sums, extremes and their positions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import add, maximum, minimum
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


def mask_for(x: Tensor, where: Any) -> Tensor:
    """A reduction's `where=`, in the shape of `x`."""
    mask = ow.as_tensor(where)
    if not ow.dtypes.is_bool(mask.dtype):
        raise TypeError(f"where must be booleans, not {mask.dtype}")
    return ow.broadcast_to(mask, ow.shape(x) if x.shape is None else x.shape)


def masked(x: Any, where: Any, fill: Callable[[np.dtype], Any]) -> Any:
    """`x`, with `fill(dtype)` in the place of the elements that a reduction's `where=` leaves out."""
    if where is None or where is True:
        return x
    x = x if isinstance(x, Tensor) else ow.broadcast_to(x, ow.as_tensor(x).shape)  # an op keeps all digits
    other = fill(x.dtype)
    return ow.where(mask_for(x, where), x, bool(other) if ow.dtypes.is_bool(x.dtype) else other)


def _first_value(initial: Any, dtype: np.dtype) -> Tensor:
    first = ow.as_tensor(initial, dtype)
    if first.shape != ():
        raise ValueError(f"initial must be a scalar, but has the shape {first.shape}")
    return first


def take_where_and_initial(op: ow.Op, combine: ow.Op, neutral: int) -> None:
    """Give a sum or a product NumPy's `where=` and `initial=`."""

    @op.variant
    def _(x: Any, axis: Any = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Any:
        y = op(masked(x, where, lambda _: neutral), axis, keepdims)
        return y if initial is None else combine(y, _first_value(initial, y.dtype))


take_where_and_initial(sum, add, 0)


@any.variant
def _(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Tensor:
    return any(masked(x, where, lambda _: 0), axis, keepdims)


@all.variant
def _(x: Any, axis: Any = None, keepdims: bool = False, *, where: Any = None) -> Tensor:
    return all(masked(x, where, lambda _: 1), axis, keepdims)


@ow.composite(name="extreme_from")
def _extreme_from(x: Tensor, initial: Tensor, *, axis: Any, keepdims: bool, largest: bool) -> Tensor:
    """`max` or `min` of `initial` and the elements, of which there may be none."""
    if not math.prod(x.shape[a] for a in ow.normalize_axes(axis, x.ndim)):
        return ow.broadcast_to(initial, any(x, axis, keepdims).shape)
    return maximum(max(x, axis, keepdims), initial) if largest else minimum(min(x, axis, keepdims), initial)


@_extreme_from.shape
def _(x: Tensor, _initial: Tensor, *, axis: Any, keepdims: bool, largest: bool) -> ow.Spec:
    return ow.Spec(any(x, axis, keepdims).shape, x.dtype)


@_extreme_from.samples
def _(rng: np.random.Generator) -> Any:
    x = rng.normal(size=(3, 2))
    yield ow.Sample(x, np.array(0.1), axis=1, keepdims=False, largest=True, expect=x.max(1, initial=0.1))


def _take_bound(op: ow.Op, neutral: Callable[[np.dtype], Any]) -> None:
    @op.variant
    def _(x: Any, axis: Any = None, keepdims: bool = False, *, initial: Any = None, where: Any = None) -> Any:
        if initial is None and (where is None or where is True):
            return op(x, axis, keepdims)
        if initial is None:
            raise ValueError("where= may leave nothing to choose from, so it needs initial= too")
        x = masked(x, where, neutral)
        return _extreme_from(x, _first_value(initial, op(x, ()).dtype), axis, keepdims, op is max)


_take_bound(max, _lowest)
_take_bound(min, _highest)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """The number of elements that are not zero. NaN is one of them."""
    return sum(ow.not_equal(a, 0), axis, keepdims)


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
