"""Keeps images with their channels last, though the model speaks of NCHW.

A convolution's result is `channels_first(y)`. The next op looks through that, so none is ever computed but
where an op needs the model's own order.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

import opweave as ow
from opweave import Sample, Tensor


@ow.composite
def channels_first(x: Tensor) -> Tensor:
    """The last axis as the second."""
    return ow.moveaxis(x, -1, 1)


@channels_first.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 3, 4, 5))
    yield Sample(x, expect=x.transpose(0, 3, 1, 2))


def is_image(x: Tensor) -> bool:
    return x.op is channels_first and x.shape is not None


def as_image(x: Tensor) -> Tensor:
    """Return the NCHW view of a tensor that has its channels last."""
    return channels_first(x) if x.ndim > 2 else x


def channels_last(x: Tensor) -> Tensor:
    return x.inputs[0] if is_image(x) else ow.moveaxis(x, 1, -1) if x.ndim > 2 else x


class Layout:
    """The order in which some tensors of one rank are best worked on: channels last if any is an image."""

    def __init__(self, *tensors: Tensor) -> None:
        self.rank, self.moved = tensors[0].ndim, any(map(is_image, tensors))
        self.tensors = [channels_last(x) if self.moved else x for x in tensors]
        self.order = [0, *range(2, self.rank), 1] if self.moved else list(range(self.rank))

    def axis(self, axis: int) -> int:
        return self.order.index(ow.normalize_axis(axis, self.rank))

    def axes(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(self.axis, axes))

    def restored(self, y: Tensor) -> Tensor:
        return channels_first(y) if self.moved else y


def pointwise(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Call `function`, which broadcasts its arguments, on the tensors in the layout that they have."""
    if not any(map(is_image, tensors)) or any(x.shape is None for x in tensors):
        return function(*tensors)
    rank = max(x.ndim for x in tensors)
    full = [ow.expand_dims(x, tuple(range(rank - x.ndim))) if 0 < x.ndim < rank else x for x in tensors]
    return channels_first(function(*map(channels_last, full)))


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    return x if x.dtype == dtype else pointwise(lambda x: ow.astype(x, dtype), x)
