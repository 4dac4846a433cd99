"""Random words of 64 bits in the shape of a draw, and the floats that are made of them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import minimum
from opweave_math.conversions import astype
from opweave_math.exponentials import log, log1p, sqrt
from opweave_math.hashing import SAMPLE_STREAM, hashed, plain_bits
from opweave_math.trigonometry import cos


def positions_for(size: Any, *parameters: Tensor) -> Tensor:
    """0, 1, 2 and so on, in the shape of a draw."""
    shape = ow.broadcast_shapes((), *(parameter.shape for parameter in parameters))
    if size is None:
        return ow.positions(shape)
    size = size if isinstance(size, tuple) else (size,)
    if len(shape) > len(size) or any(n not in (1, m) for n, m in zip(shape[::-1], size[::-1], strict=False)):
        if not all(type(n) is int for n in (*shape, *size)):
            raise ow.UnknownSizeError
        raise ValueError(f"parameters of shape {shape} do not broadcast to the size {size}")
    return ow.positions(size)


def known_shape(size: Any) -> tuple[Any, ...] | None:
    """What `size` tells of a draw's shape before the feeds do."""
    plain = isinstance(size, tuple) and all(isinstance(n, int | ow.Size) for n in size)
    return size if plain else (size,) if isinstance(size, int | ow.Size) else None


@ow.composite(name="random_words")
def words_for(
    stream: Tensor, parameters: Sequence[Tensor], *, size: Any, draw: int = 0, vectors: bool = False
) -> Tensor:
    """Random uint64 in the shape `size`, to which `parameters` broadcast, or else in their own shape.

    With `vectors`, each draw is a vector along the parameters' last axis, which `size` leaves out.
    """
    if vectors:
        if not all(parameter.ndim for parameter in parameters):
            raise ValueError("the parameters of a random vector need an axis for its elements")
        if size is not None:
            size = (*(size if isinstance(size, tuple) else (size,)), parameters[0].shape[-1])
    return hashed(stream, positions_for(size, *parameters), draw)


@words_for.shape
def _(_stream: Tensor, parameters: Sequence[Tensor], *, size: Any, draw: int, vectors: bool) -> ow.Spec:
    shape = known_shape(size)
    if vectors and shape is not None:
        shape = (*shape, parameters[0].shape[-1]) if parameters[0].shape else None
    return ow.Spec(shape, np.uint64)


@words_for.samples
def _(_rng: np.random.Generator) -> Iterator[ow.Sample]:
    expect = plain_bits(np.arange(21).reshape(3, 7), 1)
    yield ow.Sample(SAMPLE_STREAM, [np.ones(7)], size=3, draw=1, vectors=True, expect=expect)


def fraction_of(words: Tensor, dtype: Any, digits: int) -> Tensor:
    """Multiples of 2**-digits from 0 up to 1. Signed and narrow integers convert to floats fastest."""
    whole = astype(words >> (64 - digits), np.int32 if digits < 32 else np.int64)
    return astype(whole, dtype) * 2.0**-digits


def fine_fraction_of(words: Tensor, dtype: np.dtype) -> Tensor:
    """Above 0 and up to 1, with more digits near 0 than a mantissa has: they become the far tail.

    The lowest bit of each word is left for a sign.
    """
    digits = 8 * dtype.itemsize - 1
    return fraction_of(words, dtype, digits) + 2.0 ** -(digits + 1)


def open_fraction_of(words: Tensor, dtype: np.dtype) -> Tensor:
    """`fine_fraction_of`, but below 1."""
    return minimum(fine_fraction_of(words, dtype), 1 - float(np.finfo(dtype).epsneg))


def waiting_time_of(words: Tensor, dtype: np.dtype) -> Tensor:
    """Exponential, positive and finite, with fine steps near 0, where the winners of a race are."""
    return -log1p(-open_fraction_of(words, dtype))


def standard_normal_of(first: Tensor, second: Tensor, dtype: np.dtype) -> Tensor:
    """By the method of Box and Muller."""
    radius = sqrt(-2 * log(fine_fraction_of(first, dtype)))
    return radius * cos(math.tau * fraction_of(second, dtype, np.finfo(dtype).nmant + 1))
