"""Tensors made from a shape."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_array.shapes import as_shape, broadcast_to


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return broadcast_to(ow.as_tensor(fill_value, dtype), shape)


@ow.composite
def zeros_like(x: Tensor, *, dtype: Any = None) -> Tensor:
    return full(x.shape, 0, x.dtype if dtype is None else dtype)


@zeros_like.shape
def _(x: Tensor, *, dtype: Any) -> ow.Spec:
    return ow.Spec(x.shape, x.dtype if dtype is None else dtype)


zeros_like.no_gradient()


@ow.index_map
def positions(*, shape: Any) -> Any:
    """0, 1, 2, ... as int64, in row-major order under `shape`."""
    return as_shape(shape), lambda *index: ow.ravel_index(index, as_shape(shape))


@ow.composite
def positions_like(x: Tensor) -> Tensor:
    return positions(x.shape)


@positions_like.shape
def _(x: Tensor) -> ow.Spec:
    return ow.Spec(x.shape, np.int64)
