"""From one dtype to another."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


@ow.elementwise(name="astype", types=lambda _, dtype: (dtype, dtype), casts=True)
def _astype(x: Any, *, dtype: str) -> Any:
    return x


@_astype.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, *, dtype: str) -> Tensor:
    return dy  # the core casts every gradient to its tensor's dtype


def astype(x: Any, dtype: Any) -> Tensor:
    """`x` in another dtype, converted as NumPy does."""
    wanted = ow.as_dtype(dtype)
    if not isinstance(x, Tensor):
        return ow.constant(x, wanted)
    return x if x.dtype == wanted else _astype(x, wanted.name)


@ow.elementwise(types=lambda dtype: (dtype, np.empty(0, dtype).real.dtype))
def real(x: Any) -> Any:
    return x.real


@real.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor) -> Tensor:
    return dy
