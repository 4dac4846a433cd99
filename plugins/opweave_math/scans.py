"""Running sums and products, and `prod`, whose gradient is made of them."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Tensor
from opweave_math.arithmetic import multiply
from opweave_math.conversions import astype
from opweave_math.dtypes import accumulated
from opweave_math.exponentials import exp, logaddexp
from opweave_math.reductions import sum, take_where_and_initial
from opweave_math.samples import ANY, POSITIVE, sample_along_axes


@ow.reduction(start=1, types=accumulated)
def prod(a: Any, b: Any) -> Any:
    """The product. Its gradients divide by nothing, so they are right at zeros too."""
    return a * b


@prod.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, axis: tuple[int, ...]) -> Tensor:
    for one in axis:
        dy, x = dy * _product_of_others(x, one), prod(x, one, True)
    return dy


take_where_and_initial(prod, multiply, 1)
_running_sum, _running_product = sum.cumulative, prod.cumulative


@ow.index_map(name="previous")
def _previous(x: Operand, *, axis: int, reverse: bool, fill: float) -> Any:
    """For each element, the one that a scan along `axis` meets before it, or `fill` for the first."""
    axis, step = ow.normalize_axis(axis, x.ndim), 1 if reverse else -1
    return x.shape, lambda *index: x[*index[:axis], index[axis] + step, *index[axis + 1 :]].padded(fill)


def _recurrence_op() -> Any:
    """The steps h -> a * h + b do not commute, so only the cumulative form of their reduction is of use."""

    @ow.reduction(start=(1, 0), name="recurrence")
    def chained(earlier: Any, later: Any) -> Any:
        """`h[i] = a[i] * h[i - 1] + b[i]` along an axis, from `h[-1] = 0`."""
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    chained.enter(lambda a, b: (a, b))
    chained.finish(lambda state: state[1])
    return chained.cumulative


_recurrence = _recurrence_op()


def _carried_back(dy: Tensor, factors: Tensor, axis: int, reverse: bool) -> Tensor:
    """The gradient of each step of a scan that multiplies by `factors`: its own, and its successors'."""
    return _recurrence(_previous(factors, axis, not reverse, 0), dy, axis, not reverse)


@_recurrence.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, _b: Tensor, *, axis: int, reverse: bool) -> Any:
    total = _carried_back(dy, a, axis, reverse)
    return total * _previous(y, axis, reverse, 0), total


@_running_product.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return _carried_back(dy, x, axis, reverse) * _previous(y, axis, reverse, 1)


@_running_sum.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return _running_sum(dy, axis, not reverse)


def _running_logsumexp_op() -> Any:
    @ow.reduction(start=-math.inf, name="logaddexp_over")
    def merged(a: Any, b: Any) -> Any:
        """`log(sum(exp(x)))`, two elements at a time."""
        return logaddexp(a, b)

    return merged.cumulative


_running_logsumexp = _running_logsumexp_op()


@_running_logsumexp.gradient
def _(dy: Tensor, y: Tensor, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    def share(part: Tensor) -> Tensor:
        return ow.where(part == -math.inf, 0, exp(part - y))

    return _carried_back(dy, share(_previous(y, axis, reverse, -math.inf)), axis, reverse) * share(x)


def _product_of_others(x: Tensor, axis: int) -> Tensor:
    """For each element, the product of all others along `axis`."""
    before, after = (_running_product(_previous(x, axis, back, 1), axis, back) for back in (False, True))
    return before * after


def _scan(op: ow.Op, x: Tensor, axis: int | None, dtype: Any, reverse: bool) -> Tensor:
    if not isinstance(reverse, int | None):
        raise TypeError("reverse must be a bool; there is no out=")
    if axis is None or x.ndim == 0:
        x, axis = ow.reshape(x, (x.size,)), axis or 0
    return op(x, axis, reverse) if dtype is None else astype(op(astype(x, dtype), axis, reverse), dtype)


@ow.composite(casts=True)
def cumsum(x: Tensor, *, axis: int | None = None, dtype: Any = None, reverse: bool = False) -> Tensor:
    """The sum up to each element along `axis`, or along the flattened `x`. `reverse` starts at the end."""
    return _scan(_running_sum, x, axis, dtype, reverse)


@ow.composite(casts=True)
def cumprod(x: Tensor, *, axis: int | None = None, dtype: Any = None, reverse: bool = False) -> Tensor:
    """The product up to each element, as for `cumsum`. Its gradients are right at zeros too."""
    return _scan(_running_product, x, axis, dtype, reverse)


@ow.composite
def logcumsumexp(x: Tensor, *, axis: int | None = None, reverse: bool = False) -> Tensor:
    """`log(cumsum(exp(x)))` of real numbers, without overflow. An element of -inf gets the gradient 0."""
    return _scan(_running_logsumexp, x, axis, None, reverse)


def _standard_scan(op: ow.Op, x: Any, axis: int | None, dtype: Any, initial: int | None) -> Tensor:
    if axis is None and ow.as_tensor(x).ndim > 1:
        raise ow.ShapeError(f"a running sum or product of the shape {ow.as_tensor(x).shape} needs an axis")
    y = op(x, axis, dtype)
    if initial is None:
        return y
    axis = ow.normalize_axis(axis or 0, y.ndim)
    return ow.pad(y, [(int(a == axis), 0) for a in range(y.ndim)], constant_values=initial)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """`cumsum`, which with `include_initial` starts at 0. Only a vector needs no `axis`."""
    return _standard_scan(cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """`cumprod`, which with `include_initial` starts at 1. Only a vector needs no `axis`."""
    return _standard_scan(cumprod, x, axis, dtype, 1 if include_initial else None)


@_previous.samples
def _(_rng: np.random.Generator) -> Any:
    yield ow.Sample(np.array([2.0, 3, 4]), axis=0, reverse=False, fill=1, expect=np.array([1.0, 2, 3]))


@_recurrence.samples
def _(_rng: np.random.Generator) -> Any:
    a, b = np.array([0.5, 2, 0, -1]), np.array([1.0, 3, 2, 5])
    yield ow.Sample(a, b, axis=0, expect=np.array([1.0, 5, 2, 3]))


@cumprod.samples
def _(rng: np.random.Generator) -> Any:
    x = rng.normal(size=(3, 5)) * (np.arange(5) % 3 != 1)
    yield ow.Sample(x, axis=1, reverse=True, expect=np.cumprod(x[:, ::-1], 1)[:, ::-1])


sample_along_axes(prod, np.prod, POSITIVE, {"axis": (0, 1)})
sample_along_axes(_running_sum, np.cumsum, ANY, {"axis": 1})
sample_along_axes(_running_product, np.cumprod, ANY, {"axis": 1})
sample_along_axes(_running_logsumexp, np.logaddexp.accumulate, ANY, {"axis": 1})
sample_along_axes(logcumsumexp, np.logaddexp.accumulate, ANY, {"axis": -1})
sample_along_axes(cumsum, np.cumsum, ANY, {})
