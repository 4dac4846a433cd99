"""Dropout."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_nn.operands import float_dtype, widened


def dropout(
    x: Any, rate: Any = 0.5, training: Any = True, *, noise_shape: Any = None, key: Any = None
) -> Tensor:
    """Zeroes each element with probability `rate`, afresh at each call, and divides the rest by 1 - rate.

    Unless `training`, it gives `x`. Both `rate` and `training` may be scalar tensors. `noise_shape`
    broadcasts to the shape of `x`, and along its axes of size 1 elements are kept or dropped together. With a
    `key`, the same elements are dropped at each call.
    """
    x = ow.as_tensor(x)
    if not isinstance(rate, Tensor) and not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
        raise ValueError(f"dropout: rate must be a number from 0 to 1, not {rate!r}")
    if (not isinstance(training, Tensor) and not training) or (not isinstance(rate, Tensor) and rate == 0):
        return ow.astype(x, float_dtype(x))
    rate = ow.as_tensor(rate, np.finfo(widened(x).dtype).dtype)
    if isinstance(training, Tensor):
        rate = ow.where(training, rate, 0)
    if noise_shape is None:
        noise_shape = ow.shape(x) if x.shape is None else x.shape
    return drop(x, ow.random.uniform(size=noise_shape, key=key), rate)


@ow.composite
def drop(x: Tensor, noise: Tensor, rate: Tensor) -> Tensor:
    """`dropout` on given uniform noise: an element is dropped where that is below `rate`."""
    if rate.ndim:
        raise ValueError("rate must be a scalar")
    kept = ow.routing(ow.broadcast_to(noise >= rate, x.shape))
    return ow.astype(ow.where(kept, widened(x) * (1 / (1 - rate)), 0), float_dtype(x))


@drop.shape
def _(x: Tensor, _noise: Tensor, _rate: Tensor) -> ow.Spec:
    return ow.Spec(x.shape, float_dtype(x))


@drop.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    x, noise = rng.normal(size=(3, 7)), np.linspace(0.05, 0.95, 7)
    yield ow.Sample(x, noise, np.array(0.25), expect=x * (noise > 0.25) / 0.75)
