"""Tensors made from a shape. PyTorch has worked out their shapes and dtypes already."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import cast
from opweave_torch.table import expected, operator


def _filled(value: Any) -> Tensor:
    return ow.broadcast_to(cast(value, expected().dtype), expected().shape)


@operator(
    "aten.zeros", "aten.zeros_like", "aten.new_zeros", "aten.zero", "aten._efficientzerotensor",
    "aten.empty", "aten.empty_like", "aten.new_empty", "aten.empty_strided", "aten.new_empty_strided",
    "aten.empty_permuted", "prims.empty_strided", "prims.empty_permuted",
)  # fmt: skip
def _(*_shape: Any, **_options: Any) -> Tensor:
    return _filled(0)


@operator("aten.ones", "aten.ones_like", "aten.new_ones")
def _(*_shape: Any, **_options: Any) -> Tensor:
    return _filled(1)


@operator("aten.full", "aten.full_like", "aten.new_full", "aten.scalar_tensor", "prims.scalar_tensor")
def _(*arguments: Any, **_options: Any) -> Tensor:
    return _filled(arguments[-1])


def _progression(start: Any, step: Any) -> Tensor:
    wide = np.int64 if ow.dtypes.is_integer(expected().dtype) else np.float64
    values = cast(ow.positions(expected().shape), wide)
    values = values if type(step) is int and step == 1 else values * cast(step, wide)
    return values if type(start) is int and start == 0 else values + cast(start, wide)


@operator("aten.arange.default")
def _(_end: Any, **_options: Any) -> Tensor:
    return _progression(0, 1)


@operator("aten.arange.start", "aten.arange.start_step")
def _(start: Any, _end: Any, step: Any = 1, **_options: Any) -> Tensor:
    return _progression(start, step)


@operator("prims.iota")
def _(_length: Any, *, start: Any, step: Any, **_options: Any) -> Tensor:
    return _progression(start, step)


@operator("aten.eye")
def _(*_sizes: Any, **_options: Any) -> Tensor:
    rows, columns = expected().shape
    return ow.eye(rows, columns, dtype=expected().dtype)


def _evenly_spaced(start: Any, end: Any, dtype: np.dtype) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    (count,) = expected().shape
    start, end, at = cast(start, dtype), cast(end, dtype), ow.positions(count)
    step = (end - start) / cast(ow.size_from(max, count - 1, 1), dtype)
    from_start = (at < count // 2) | (at == 0)
    return ow.where(from_start, start + step * cast(at, dtype), end - step * cast(count - 1 - at, dtype))


def _widest() -> np.dtype:
    return np.promote_types(expected().dtype, np.float64)


@operator("aten.linspace")
def _(start: Any, end: Any, _steps: Any, **_options: Any) -> Tensor:
    dtype = expected().dtype
    return cast(_evenly_spaced(cast(start, dtype), cast(end, dtype), _widest()), dtype)


@operator("aten.logspace")
def _(start: Any, end: Any, _steps: Any, base: float = 10.0, **_options: Any) -> Tensor:
    dtype = expected().dtype
    exponents = _evenly_spaced(cast(start, dtype), cast(end, dtype), _widest())
    return cast(cast(base, exponents.dtype) ** exponents, dtype)


@operator("aten.tril_indices")
def _(rows: Any, columns: Any, offset: int = 0, **_options: Any) -> Tensor:
    return ow.stack(ow.tril_indices(rows, offset, columns))


@operator("aten.triu_indices")
def _(rows: Any, columns: Any, offset: int = 0, **_options: Any) -> Tensor:
    return ow.stack(ow.triu_indices(rows, offset, columns))
