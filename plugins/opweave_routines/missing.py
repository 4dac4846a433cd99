"""Reductions that skip NaN. What they skip adds no NaN to a gradient either."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_routines.operands import operand


def _present(a: Tensor, where: Any = None) -> Any:
    """A reduction's `where=` for the elements that are not NaN."""
    if not ow.dtypes.is_inexact(a.dtype):
        return where
    return ~ow.isnan(a) if where is None else ~ow.isnan(a) & where


def _filled(a: Any, fill: float) -> Tensor:
    a = operand(a)
    return ow.where(ow.isnan(a), fill, a) if ow.dtypes.is_inexact(a.dtype) else a


def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """`sum`, with NaN counted as 0."""
    return ow.sum(_filled(a, 0), axis, keepdims, dtype=dtype, initial=initial, where=where)


def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
) -> Tensor:
    """`prod`, with NaN counted as 1."""
    return ow.prod(_filled(a, 1), axis, keepdims, dtype=dtype, initial=initial, where=where)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumsum`, with NaN counted as 0."""
    return ow.cumsum(_filled(a, 0), axis, dtype)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumprod`, with NaN counted as 1."""
    return ow.cumprod(_filled(a, 1), axis, dtype)


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = None
) -> Tensor:
    """`mean` of the elements that are not NaN."""
    a = operand(a)
    return ow.mean(a, axis, keepdims, dtype, where=_present(a, where))


def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    """`var` of the elements that are not NaN. It is NaN unless there are more than `ddof` of them."""
    return _spread(ow.var, operand(a), axis, keepdims, dtype, ddof, correction, where, mean)


def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    """`std` of the elements that are not NaN. It is NaN unless there are more than `ddof` of them."""
    return _spread(ow.std, operand(a), axis, keepdims, dtype, ddof, correction, where, mean)


def _spread(
    op: ow.Op,
    a: Tensor,
    axis: Any,
    keepdims: bool,
    dtype: Any,
    ddof: Any,
    correction: Any,
    where: Any,
    mean: Any,
) -> Tensor:
    present = _present(a, where)
    found = op(a, axis, keepdims, dtype, ddof, correction, where=present, mean=mean)
    if not ow.dtypes.is_inexact(a.dtype):
        return found
    return ow.where(ow.sum(present, axis, keepdims) > (correction or ddof), found, math.nan)


def _extreme(op: ow.Op, a: Tensor, axis: Any, keepdims: bool, initial: Any, where: Any) -> Tensor:
    if not ow.dtypes.is_inexact(a.dtype) or initial is not None:
        return op(a, axis, keepdims, initial=initial, where=_present(a, where))
    found = op(_filled(a, ow.dtypes.extremes(a.dtype)[op is ow.min]), axis, keepdims, where=where)
    return ow.where(ow.all(ow.isnan(a), axis, keepdims), math.nan, found)


def nanmax(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """`max` of the elements that are not NaN, or NaN if all are."""
    return _extreme(ow.max, operand(a), axis, keepdims, initial, where)


def nanmin(
    a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Tensor:
    """`min` of the elements that are not NaN, or NaN if all are."""
    return _extreme(ow.min, operand(a), axis, keepdims, initial, where)


def _place_of(op: ow.Op, a: Tensor, axis: int | None, keepdims: bool, fill: float) -> Tensor:
    found = op(_filled(a, fill), axis, keepdims)
    return ow.required(found, ow.any(~ow.isnan(a), axis), f"nan{op.name}: all elements of a slice are NaN")


def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmax`, with NaN counted as -inf. A slice of nothing but NaN is an error."""
    return _place_of(ow.argmax, operand(a), axis, keepdims, -math.inf)


def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """`argmin`, with NaN counted as inf. A slice of nothing but NaN is an error."""
    return _place_of(ow.argmin, operand(a), axis, keepdims, math.inf)


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    """`x` with `nan` for NaN, and for infinities `posinf` and `neginf`, or else the largest floats."""
    if not copy:
        raise ValueError("nan_to_num: a tensor cannot change in place: leave copy= out, and use the result")
    x = operand(x)
    if ow.dtypes.is_complex(x.dtype):
        real, imag = (nan_to_num(part(x), True, nan, posinf, neginf) for part in (ow.real, ow.imag))
        return real + 1j * imag
    if not ow.dtypes.is_float(x.dtype):
        return x
    largest = np.finfo(x.dtype).max
    fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    for found, fill in zip((ow.isnan(x), x == math.inf, x == -math.inf), fills, strict=True):
        x = ow.where(found, ow.as_tensor(fill, x.dtype), x)
    return x
