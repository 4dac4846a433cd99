"""The dtypes and shapes that the families of ops ask of their tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

IMAGE_AXES = {1: "width", 2: "height, width", 3: "depth, height, width"}
_COUNTS = {1: "three", 2: "four", 3: "five"}


def refuse_complex(*dtypes: np.dtype) -> None:
    if any(ow.dtypes.is_complex(dtype) for dtype in dtypes):
        raise TypeError("is not defined for complex numbers")


def real(*dtypes: np.dtype, **_attrs: Any) -> Sequence[np.dtype]:
    """The type rule `ow.promoted`, for an op that compares its inputs."""
    refuse_complex(*dtypes)
    return ow.promoted(*dtypes)


def real_floating(*dtypes: np.dtype, **_attrs: Any) -> Sequence[np.dtype]:
    """The type rule `ow.floating`, for an op that compares its inputs."""
    refuse_complex(*dtypes)
    return ow.floating(*dtypes)


def float_dtype(x: Tensor) -> np.dtype:
    """The dtype of a result that cannot be an integer."""
    return ow.floating(x.dtype)[0]


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32, since sums and squares soon overflow float16."""
    return ow.astype(x, np.promote_types(float_dtype(x), np.float32))


def require_rank(x: Tensor, rank: int, name: str = "x", axes: str = "batch, {} and channels") -> Tensor:
    """`x`, which must have `rank` image axes and two others."""
    if x.ndim != rank + 2:
        raise ValueError(f"{name} must have the {_COUNTS[rank]} axes {axes.format(IMAGE_AXES[rank])}")
    return x


def require_shape(x: Tensor, shape: Sequence[Any], name: str) -> Tensor:
    """`x`, which must have `shape` itself, not just one that broadcasts to it."""
    message = f"{name} must have the shape {tuple(shape)}"
    if x.ndim != len(shape):
        raise ValueError(message)
    for size, wanted in zip(x.shape, shape, strict=True):
        ow.same_size(size, wanted, message)
    return x
