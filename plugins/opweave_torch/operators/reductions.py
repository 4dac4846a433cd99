"""Sums, extremes, spreads and norms."""

from collections.abc import Callable, Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import (
    as_expected,
    axis_of,
    cast,
    choose,
    in_result_dtype,
    promoted,
    reduced_axes,
    with_an_axis,
)
from opweave_torch.table import expected, operator

Dims = int | Sequence[int] | None


def _accumulating(reduce: Callable[..., Tensor], name: str) -> None:
    """Declare a reduction that first casts to the dtype of its result."""

    @operator(name)
    def _(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
        (x,) = in_result_dtype(x) if ow.dtypes.is_integer(expected().dtype) else promoted(x)
        return reduce(x, reduced_axes(x, dims), keepdim)


_accumulating(ow.sum, "aten.sum")
_accumulating(ow.prod, "aten.prod")
_accumulating(ow.mean, "aten.mean")
_accumulating(ow.max, "aten.amax")
_accumulating(ow.min, "aten.amin")
_accumulating(ow.logsumexp, "aten.logsumexp")
_accumulating(ow.max, "aten.max.default")
_accumulating(ow.min, "aten.min.default")


@operator("aten.nansum")
def _(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = choose(ow.isnan(x), 0, x) if ow.dtypes.is_inexact(x.dtype) else x
    return ow.sum(*promoted(x), reduced_axes(x, dims), keepdim)


def _primitive(reduce: Callable[..., Tensor], name: str) -> None:
    operator(name)(lambda x, dims, *, output_dtype=None: reduce(*promoted(x), tuple(dims)))


_primitive(ow.sum, "prims.sum")
_primitive(ow.prod, "prims.prod")
_primitive(ow.max, "prims.amax")
_primitive(ow.min, "prims.amin")


def _logical(reduce: Callable[..., Tensor], *names: str) -> None:
    @operator(*names)
    def _(x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        return reduce(x, () if dims in ([], ()) else reduced_axes(x, dims), keepdim)


_logical(ow.all, "aten.all", "aten._is_all_true")
_logical(ow.any, "aten.any", "aten._is_any_true")


@operator("aten.count_nonzero")
def _(x: Tensor, dims: Dims = None) -> Tensor:
    return ow.count_nonzero(x, reduced_axes(x, dims))


@operator("aten.aminmax")
def _(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    return [reduce(x, reduced_axes(x, dim), keepdim) for reduce in (ow.min, ow.max)]


def _extreme(find: Callable[..., Tensor], name: str) -> None:
    @operator(f"aten.arg{name}")
    def _(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return as_expected(find(with_an_axis(x), dim, keepdim))

    @operator(f"aten.{name}.dim")
    def _(x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        # The value is read at its index, so that of equal elements only the first gets the gradient.
        x, axis = with_an_axis(x), axis_of(x, dim)
        index = find(x, axis, True)
        return as_expected([ow.take_along_axis(x, index, axis), index])


_extreme(ow.argmax, "max")
_extreme(ow.argmin, "min")


def _spread(measure: Callable[..., Tensor], name: str) -> None:
    @operator(f"aten.{name}.correction")
    def alone(x: Tensor, dims: Dims = None, *, correction: Any = None, keepdim: bool = False) -> Tensor:
        return measure(x, reduced_axes(x, dims), keepdim, ddof=1 if correction is None else correction)

    @operator(f"aten.{name}_mean.correction")
    def _(x: Tensor, dims: Dims = None, *, correction: Any = None, keepdim: bool = False) -> list[Tensor]:
        mean = ow.mean(x, reduced_axes(x, dims), keepdim)
        return [alone(x, dims, correction=correction, keepdim=keepdim), mean]


_spread(ow.var, "var")
_spread(ow.std, "std")


@operator("prims.var")
def _(x: Tensor, dims: Sequence[int], correction: Any = 1, *, output_dtype: Any = None) -> Tensor:
    return ow.var(x, tuple(dims), ddof=1 if correction is None else correction)


@operator("aten.linalg_vector_norm", "aten.norm")
def _(x: Tensor, order: Any = 2, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = x if dtype is None else cast(x, dtype)
    return ow.vector_norm(x, reduced_axes(x, dims), keepdim, 2 if order is None else order)


@operator("aten.trace")
def _(x: Tensor) -> Tensor:
    return ow.trace(*promoted(x))
