"""Rules for reductions, and for the composites of them that wait for a symbolic size."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import highest
from opweave_onnx.exporting.rules import native, rule

_NAMES = {"sum": "ReduceSum", "prod": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
_NAMES |= {"any": "ReduceMax", "all": "ReduceMin"}


@rule(*_NAMES)
def _(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    if not (axes := ow.normalize_axes(axis, x.ndim)):
        return ow.astype(x, y.dtype)
    if y.dtype != bool:
        return native(_NAMES[y.op.name], y, x, axes, keepdims=int(keepdims))
    # By counting, which is right for no elements too.
    x = ow.astype(x, bool)
    return ow.sum(x, axes, keepdims) > 0 if y.op.name in ("any", "max") else ow.sum(~x, axes, keepdims) == 0


@rule("finite_peak")
def _(_y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    peak = ow.max(x, axis, keepdims)
    return ow.where(ow.isfinite(peak), peak, 0)


@rule("argmax_of")
def _(y: Tensor, x: Tensor, places: Tensor, *, axis: Any, keepdims: bool) -> Tensor:
    x, places = ow.broadcast_arrays(x, places)
    wins = ow.where(ow.any(ow.isnan(x), axis, True), ow.isnan(x), x == ow.max(x, axis, True))
    return ow.min(ow.where(wins, places, highest(y.dtype)), axis, keepdims)


@rule("argmax", "argmin")
def _(y: Tensor, x: Tensor, *, axis: Any, keepdims: bool) -> Tensor | None:
    if axis is None or x.dtype == bool:
        return None
    return native(f"Arg{y.op.name[3:].title()}", y, x, axis=axis, keepdims=int(keepdims))


@rule("cumulative_sum")
def _(y: Tensor, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    return native("CumSum", y, x, np.int64(axis), reverse=int(reverse))


@rule("argsort", "sort")
def _(y: Tensor, x: Tensor, *, axis: Any, descending: bool, **_attrs: Any) -> Tensor:
    x, axis = (ow.ravel(x), 0) if axis is None else (x, axis)
    order = _best_first(x, x.shape[axis], axis, descending)
    return order if y.op.name == "argsort" else ow.take_along_axis(x, order, axis)


@rule("top_k")
def _(_y: Tensor, x: Tensor, *, k: Any, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    order = _best_first(x, k, axis, largest)
    return ow.take_along_axis(x, order, axis), order


def _best_first(x: Tensor, count: Any, axis: int, largest: bool) -> Tensor:
    axis = ow.normalize_axis(axis, x.ndim)
    spec = ow.Spec([count if k == axis else n for k, n in enumerate(x.shape)], np.int64)
    return native("TopK", spec, x, (count,), axis=axis, largest=int(largest), result=1)


@rule("softmax", "log_softmax", "softmax_or_zeros")
def _(y: Tensor, x: Tensor, *, axis: Any) -> Tensor:
    x, axes = ow.astype(x, y.dtype), ow.normalize_axes(axis, x.ndim)
    if y.op.name == "softmax_or_zeros":
        return ow.where(ow.max(x, axes, True) == -math.inf, 0, ow.nn.softmax(x, axes))
    if len(axes) == 1:
        return native("Softmax" if y.op.name == "softmax" else "LogSoftmax", y, x, axis=axes[0])
    logarithm = x - ow.logsumexp(x, axes, True)
    return ow.exp(logarithm) if y.op.name == "softmax" else logarithm


def summed_to(value: Tensor, shape: Any) -> Tensor:
    """`value` in a shape that broadcasts against its own. A symbolic size may turn out to be 1."""
    if value.dtype == bool:
        return summed_to(ow.astype(value, np.int64), shape) > 0
    rank = max(value.ndim, len(shape))
    padded = (1,) * (rank - len(shape)) + tuple(shape)
    value = ow.reshape(value, (1,) * (rank - value.ndim) + value.shape)
    ones = native("NonZero", ow.Spec((1, None), np.int64), ow.constant(padded, np.int64) == 1)
    axes = native("Squeeze", ow.Spec((None,), np.int64), ones, (0,))
    spec = ow.Spec(padded, value.dtype)
    total = native("ReduceSum", spec, value, axes, keepdims=1, noop_with_empty_axes=1)
    return ow.reshape(native("Expand", spec, total, padded), shape)


@rule("unbroadcast")
def _(y: Tensor, value: Tensor, like: Tensor) -> Tensor | None:
    return summed_to(value, like.shape[: like.ndim]) if y.body is None else None
