"""PyTorch's images have their channels first, and the ops of `ow.nn` want them last.

Converters transpose on the way in and out. The compiler cancels those transposes between layers.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor


def channels_last(x: Tensor, rank: int) -> Tensor:
    """Return (batch, *pixels, channels) for an image with `rank` axes of pixels, with or without a batch."""
    return ow.transpose(x if x.ndim == rank + 2 else x[None], (0, *range(2, rank + 2), 1))


def channels_first(y: Tensor, like: Tensor) -> Tensor:
    """Undo `channels_last(like)` on a result."""
    y = ow.transpose(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))
    return y if like.ndim == y.ndim else ow.squeeze(y, 0)


def per_axis(values: Any, rank: int) -> tuple[Any, ...]:
    """Return an option for each axis. PyTorch lets one number stand for all."""
    each = tuple(values) if isinstance(values, Sequence) else (values,)
    return each * rank if len(each) == 1 else each


def widened(x: Tensor) -> Tensor:
    """Return `x` in the dtype that PyTorch computes with: float32 for the narrower floats."""
    return ow.astype(x, np.float32) if ow.dtypes.is_half(x.dtype) else x
