"""PyTorch's conventions for arguments: type promotion, numbers beside tensors, and `dim`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.dtypes import numpy_dtype, torch_dtype
from opweave_torch.errors import UnsupportedError
from opweave_torch.table import expected, operator


def cast(value: Any, dtype: Any) -> Tensor:
    """Return a tensor, a number or a size in `dtype`. As in PyTorch, an integer that does not fit wraps."""
    dtype = ow.as_dtype(dtype)
    if type(value) in (bool, int, float, complex):
        with np.errstate(all="ignore"):
            return ow.constant(np.array(value if dtype.kind in "bc" else value.real).astype(dtype))
    if not isinstance(value, Tensor):
        value = ow.constant(value, np.int64 if isinstance(value, int | ow.Size) else np.float64)
    if ow.dtypes.is_inexact(value.dtype) and dtype.kind in "iu" and dtype.itemsize < 4:
        value = ow.astype(ow.real(value), np.int32)  # so that -1.0 becomes 255 in uint8
    return ow.astype(value, dtype)


def widened(x: Tensor) -> Tensor:
    """Return `x` in the dtype that PyTorch computes with, so that a formula rounds to float16 only once."""
    return ow.astype(x, ow.dtypes.computed_as(x.dtype))


def result_dtype() -> np.dtype:
    """Return the dtype of the current call's first result."""
    spec = expected()
    return (spec if isinstance(spec, ow.Spec) else spec[0]).dtype


def in_result_dtype(*values: Any) -> list[Tensor]:
    return [cast(value, result_dtype()) for value in values]


def promoted(*values: Any) -> list[Tensor]:
    """Return the values in the dtype in which the current call's result is computed."""
    dtype = ow.dtypes.computed_as(result_dtype())
    return [cast(value, dtype) for value in values]


def in_common_dtype(x: Any, y: Any) -> list[Tensor]:
    """Return two operands as PyTorch promotes them: a number counts least, and a tensor without axes next."""
    dtype = numpy_dtype(torch.result_type(_stand_in(x), _stand_in(y)))
    return [cast(x, dtype), cast(y, dtype)]


def _stand_in(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty((0,) if value.ndim else (), dtype=torch_dtype(value.dtype), device="meta")
    return value if type(value) in (bool, complex) else 0 if isinstance(value, int | ow.Size) else 0.0


def is_number(value: Any, wanted: float) -> bool:
    """Return whether an argument is the plain number `wanted`, and not a tensor or a size."""
    return type(value) in (bool, int, float) and value == wanted


def pointwise(function: Callable[..., Tensor], *names: str) -> None:
    """Declare operators that apply `function` to all their arguments, promoted to the result's dtype."""
    operator(*names)(lambda *operands: function(*promoted(*operands)))


def real_pointwise(function: Callable[..., Tensor], *names: str) -> None:
    """Declare `pointwise` operators that opweave has for real numbers only."""
    pointwise(lambda *operands: function(*map(real_only, operands)), *names)


def real_only(x: Tensor) -> Tensor:
    if ow.dtypes.is_complex(x.dtype):
        raise UnsupportedError("opweave has it for real numbers only")
    return x


def with_an_axis(x: Tensor) -> Tensor:
    """Return `x`, or a vector of its one element: PyTorch lets `dim` be 0 or -1 for a tensor without axes."""
    return x if x.ndim else ow.reshape(x, (1,))


def axis_of(x: Tensor, dim: int) -> int:
    return ow.normalize_axis(dim, max(x.ndim, 1))


def reduced_axes(x: Tensor, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """Return the axes that a reduction's `dim` names, where None and an empty list mean all."""
    if dims is None or dims in ([], ()) or not x.ndim:
        return tuple(range(x.ndim))
    return tuple(axis_of(x, dim) for dim in ([dims] if isinstance(dims, int) else dims))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the key that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def positions_along(size: Any, axis: int, rank: int) -> Tensor:
    """Return 0 to `size` along one of `rank` axes, to broadcast along the others."""
    return ow.positions(tuple(size if k == axis else 1 for k in range(rank)))


def as_expected(results: Any) -> Any:
    """Return the results, reshaped if they differ from PyTorch's by axes of size 1."""

    def fitted(y: Tensor, spec: ow.Spec) -> Tensor:
        return y if y is None or y.ndim == len(spec.shape) else ow.reshape(y, spec.shape)

    if isinstance(results, Tensor):
        return fitted(results, expected())
    return [fitted(y, spec) for y, spec in zip(results, expected(), strict=True)]


def choose(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    """Return `where`, for a choice that guards against no NaN, and so needs no mask in gradients."""
    return ow.where(ow.routing(condition), if_true, if_false)
