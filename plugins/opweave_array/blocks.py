"""Moving blocks of pixels to the batch or the channel axis, and back."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_array.padding import crop, pad, widths
from opweave_array.shapes import as_shape, exact_quotient, reshape, transpose


def _positive(*sizes: Any) -> None:
    if any(isinstance(size, int) and size < 1 for size in sizes):
        raise ValueError(f"a block's sizes must be positive, not {sizes}")


def _spatial_axes(x: Tensor, block_shape: Any) -> range:
    _positive(*as_shape(block_shape))
    if not 0 < len(as_shape(block_shape)) < x.ndim:
        raise ValueError(f"x needs a batch axis, and one for each size of the block {block_shape}")
    return range(1, len(as_shape(block_shape)) + 1)


@ow.composite
def space_to_batch(x: Tensor, *, block_shape: Any, paddings: Any = 0) -> Tensor:
    """Pads the axes after the first, cuts them into blocks, and makes each place in a block a batch."""
    axes, block = _spatial_axes(x, block_shape), as_shape(block_shape)
    rest = x.shape[axes.stop :]
    x = pad(x, [(0, 0), *widths(paddings, len(axes)), *[(0, 0)] * len(rest)])
    counts = [exact_quotient(x.shape[k], size) for k, size in zip(axes, block, strict=True)]
    cut = reshape(x, (x.shape[0], *sum(zip(counts, block, strict=True), ()), *rest))
    order = (*(2 * k for k in axes), 0, *(2 * k - 1 for k in axes), *range(2 * len(axes) + 1, cut.ndim))
    return reshape(transpose(cut, order), (x.shape[0] * math.prod(block), *counts, *rest))


@space_to_batch.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 5, 3))
    padded = np.pad(x, ((0, 0), (1, 0), (0, 0)))
    yield Sample(x, block_shape=(2,), paddings=((1, 0),), expect=np.r_[padded[:, ::2], padded[:, 1::2]])


@ow.composite
def batch_to_space(x: Tensor, *, block_shape: Any, crops: Any = 0) -> Tensor:
    """The inverse of `space_to_batch`, with `crops` for its paddings."""
    axes, block = _spatial_axes(x, block_shape), as_shape(block_shape)
    batch, rest = exact_quotient(x.shape[0], math.prod(block)), x.shape[axes.stop :]
    cut = reshape(x, (*block, batch, *x.shape[1:]))
    order = (
        len(axes),
        *(n for k in axes for n in (len(axes) + k, k - 1)),
        *range(2 * len(axes) + 1, cut.ndim),
    )
    sizes = [x.shape[k] * size for k, size in zip(axes, block, strict=True)]
    whole = reshape(transpose(cut, order), (batch, *sizes, *rest))
    return crop(whole, [(0, 0), *widths(crops, len(axes)), *[(0, 0)] * len(rest)])


@batch_to_space.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(2, 6, 3))
    yield Sample(np.r_[x[:, ::2], x[:, 1::2]], block_shape=(2,), crops=((1, 0),), expect=x[:, 1:])


def _image_sizes(x: Tensor, block_size: Any) -> tuple[Any, ...]:
    _positive(block_size)
    if x.ndim != 4:
        raise ValueError("x must have the four axes batch, height, width and channels")
    return x.shape


@ow.composite
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    """Makes each square block of an NHWC tensor one pixel, whose channels are the block's pixels in turn."""
    batch, height, width, channels = _image_sizes(x, block_size)
    rows, columns = exact_quotient(height, block_size), exact_quotient(width, block_size)
    cut = reshape(x, (batch, rows, block_size, columns, block_size * channels))
    return reshape(transpose(cut, (0, 1, 3, 2, 4)), (batch, rows, columns, block_size**2 * channels))


@ow.composite
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    """The inverse of `space_to_depth`."""
    batch, rows, columns, depth = _image_sizes(x, block_size)
    channels = exact_quotient(depth, block_size**2)
    cut = reshape(x, (batch, rows, columns, block_size, block_size * channels))
    return reshape(
        transpose(cut, (0, 1, 3, 2, 4)), (batch, rows * block_size, columns * block_size, channels)
    )


def _image_and_blocks(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = rng.normal(size=(2, 4, 6, 3))
    return x, np.concatenate([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], -1)


@space_to_depth.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    image, blocks = _image_and_blocks(rng)
    yield Sample(image, block_size=2, expect=blocks)


@depth_to_space.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    image, blocks = _image_and_blocks(rng)
    yield Sample(blocks, block_size=2, expect=image)
