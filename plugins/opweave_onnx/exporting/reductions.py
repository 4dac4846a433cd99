"""Rules for reductions, and for the composites of them that wait for a symbolic size."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import highest
from opweave_onnx.exporting import integers
from opweave_onnx.exporting.rules import native, rule, select, widened


def _reduced(name: str, like: Any, x: Tensor, axes: Any, keepdims: bool) -> Tensor:
    return native(name, ow.Spec(like.shape, x.dtype), x, axes, keepdims=int(keepdims))


@rule("sum", "prod", "max", "min", "any", "all")
def _(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    name = y.op.name
    if not (axes := ow.normalize_axes(axis, x.ndim)):
        return ow.astype(x, y.dtype)
    if y.dtype == bool:  # by counting, which is right for no elements too
        x = ow.astype(x, bool)
        return ow.sum(x, axes, keepdims) > 0 if name in ("any", "max") else ow.sum(~x, axes, keepdims) == 0

    def reduced(x: Tensor) -> Tensor:
        return _reduced(f"Reduce{name.title()}", y, x, axes, keepdims)

    if name == "sum":
        return integers.summed(x, reduced)
    if name == "prod":
        return ow.reshape(integers.product(x, axes), y.shape) if ow.dtypes.is_integer(x.dtype) else reduced(x)
    if ow.dtypes.is_integer(x.dtype):
        return integers.from_key(reduced(integers.sort_key(x)), y.dtype)
    return select(ow.any(ow.isnan(x), axes, keepdims), math.nan, reduced(x))  # a runtime may skip NaN


@rule("finite_peak")
def _(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    axes = ow.normalize_axes(axis, x.ndim)
    peak = _reduced("ReduceMax", y, x, axes, keepdims) if axes else x
    return select(ow.isfinite(peak), peak, 0)


@rule("argmax_of")
def _(y: Tensor, x: Tensor, places: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    x, places = ow.broadcast_arrays(x, places)
    wins = ow.where(ow.any(ow.isnan(x), axis, True), ow.isnan(x), x == ow.max(x, axis, True))
    return ow.min(ow.where(wins, places, highest(y.dtype)), axis, keepdims)


@rule("argmax", "argmin")
def _(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor | None:
    if axis is None:
        return None

    def first(name: str, x: Tensor) -> Tensor:
        return native(name, y, integers.sort_key(x), axis=axis, keepdims=int(keepdims))

    found = first(f"Arg{y.op.name[3:].title()}", x)
    if not ow.dtypes.is_float(x.dtype):
        return found
    return select(ow.any(ow.isnan(x), axis, keepdims), first("ArgMax", ow.isnan(x)), found)


@rule("cumulative_sum")
def _(y: Tensor, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    x = integers.as_int64(x)
    return ow.astype(native("CumSum", x, x, np.int64(axis), reverse=int(reverse)), y.dtype)


@rule("cumulative_prod")
def _(y: Tensor, x: Tensor, *, axis: int, reverse: bool) -> Tensor | None:
    if ow.dtypes.is_complex(x.dtype):
        return None
    rows = ow.moveaxis(integers.as_int64(widened(ow.astype(x, y.dtype))), axis, 0)
    one = ow.ones((1, *rows.shape[1:]), rows.dtype)
    rows = ow.concatenate([rows, one])  # ONNX Runtime's Scan needs at least one step
    _, found = ow.scan(lambda product, row: (product * row,) * 2, one[0], rows, reverse=reverse)
    return ow.astype(ow.moveaxis(found[:-1], 0, axis), y.dtype)


@rule("argsort", "sort")
def _(y: Tensor, x: Tensor, *, axis: Any, descending: bool, **_attrs: Any) -> Tensor:
    x, axis = (ow.ravel(x), 0) if axis is None else (x, axis)
    order = best_first(x, x.shape[axis], axis, descending)
    return order if y.op.name == "argsort" else ow.take_along_axis(x, order, axis)


@rule("top_k")
def _(_y: Tensor, x: Tensor, *, k: Any, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    order = best_first(x, k, axis, largest)
    return ow.take_along_axis(x, order, axis), order


def best_first(x: Tensor, count: Any, axis: int, largest: bool) -> Tensor:
    axis = ow.normalize_axis(axis, x.ndim)
    spec = ow.Spec([count if k == axis else n for k, n in enumerate(x.shape)], np.int64)
    if largest and ow.dtypes.is_float(x.dtype):  # NaN counts as largest, and must come last
        x, largest = -x, False
    return native("TopK", spec, integers.sort_key(x), (count,), axis=axis, largest=int(largest), result=1)


@rule("softmax", "log_softmax", "softmax_or_zeros")
def _(y: Tensor, x: Tensor, *, axis: Any) -> Tensor:
    x, axes = ow.astype(x, y.dtype), ow.normalize_axes(axis, x.ndim)
    if y.op.name == "softmax_or_zeros":
        return ow.where(ow.max(x, axes, True) == -math.inf, 0, ow.nn.softmax(x, axes))
    if len(axes) == 1 and y.op.name == "softmax":
        return native("Softmax", y, x, axis=axes[0])
    if len(axes) == 1 and x.dtype != np.float64:  # ONNX Runtime's for float64 hides NaN
        return native("LogSoftmax", y, x, axis=axes[0])
    shifted = widened(x) - ow.max(widened(x), axes, True)
    total = ow.sum(ow.exp(shifted), axes, True)
    return ow.astype(ow.exp(shifted) / total if y.op.name == "softmax" else shifted - ow.log(total), y.dtype)


def summed_to(value: Tensor, shape: Any) -> Tensor:
    """Sum `value` down to a shape that broadcasts against its own. A symbolic size may turn out to be 1."""
    if value.dtype == bool:
        return summed_to(ow.astype(value, np.int64), shape) > 0
    rank = max(value.ndim, len(shape))
    padded = (1,) * (rank - len(shape)) + tuple(shape)
    value = ow.reshape(value, (1,) * (rank - value.ndim) + value.shape)
    ones = native("NonZero", ow.Spec((1, None), np.int64), ow.constant(padded, np.int64) == 1)
    axes = native("Squeeze", ow.Spec((None,), np.int64), ones, (0,))
    total = integers.summed(
        value,
        lambda x: native("ReduceSum", ow.Spec(padded, x.dtype), x, axes, keepdims=1, noop_with_empty_axes=1),
    )
    return ow.reshape(native("Expand", total, total, padded), shape)


@rule("unbroadcast")
def _(y: Tensor, value: Tensor, like: Tensor) -> Tensor | None:
    return summed_to(value, like.shape[: like.ndim]) if y.body is None else None
