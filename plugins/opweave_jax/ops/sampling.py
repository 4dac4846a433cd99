"""The hash behind JAX's random numbers, and the gradient of its gamma samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

_PARITY = 0x1BD11BDA


def _round(a: Any, b: Any, turn: int) -> Any:
    # Numba widens every integer to 64 bits, and these casts narrow it again.
    a = np.uint32(a + b)
    return a, np.uint32(a ^ np.uint32(np.uint32(b << turn) | (b >> (32 - turn))))


def _four_rounds(a: Any, b: Any, turns: Any, first_key: Any, second_key: Any, count: int) -> Any:
    a, b = _round(a, b, turns[0])
    a, b = _round(a, b, turns[1])
    a, b = _round(a, b, turns[2])
    a, b = _round(a, b, turns[3])
    return np.uint32(a + first_key), np.uint32(np.uint32(b + second_key) + count)


def _twenty_rounds(k0: Any, k1: Any, a: Any, b: Any) -> Any:
    k0, k1 = np.uint32(k0), np.uint32(k1)
    k2 = np.uint32(k0 ^ k1 ^ _PARITY)
    a, b = _four_rounds(np.uint32(a + k0), np.uint32(b + k1), (13, 15, 26, 6), k1, k2, 1)
    a, b = _four_rounds(a, b, (17, 29, 16, 24), k2, k0, 2)
    a, b = _four_rounds(a, b, (13, 15, 26, 6), k0, k1, 3)
    a, b = _four_rounds(a, b, (17, 29, 16, 24), k1, k2, 4)
    return _four_rounds(a, b, (13, 15, 26, 6), k2, k0, 5)


@ow.elementwise(types=lambda *_: [*[np.uint32] * 4, np.uint64])
def threefry(first_key: Any, second_key: Any, first_count: Any, second_count: Any) -> Any:
    """The Threefry-2x32 hash of two words under a key of two. Its first word is the result's upper half."""
    a, b = _twenty_rounds(first_key, second_key, first_count, second_count)
    return np.uint64(a) << np.uint64(32) | np.uint64(b)


@ow.elementwise(types=lambda *_: [np.uint32] * 5)
def threefry_word(first_key: Any, second_key: Any, first_count: Any, second_count: Any) -> Any:
    """The exclusive or of the two words of `threefry`, which fills a vector with twice as many."""
    a, b = _twenty_rounds(first_key, second_key, first_count, second_count)
    return a ^ b


# The known answers that Threefry's authors publish: for zeros, for ones, and for digits of pi.
_QUESTIONS = np.array(
    [[0, 2**32 - 1, word] for word in (0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3)], np.uint32
)
_ANSWERS = np.array([0x6B20015999BA4EFE, 0x1CB996FCBB002BE7, 0xC4923A9C483DF7A0], np.uint64)
threefry.samples(lambda _: [Sample(*_QUESTIONS, expect=_ANSWERS)])
threefry_word.samples(lambda _: [Sample(*_QUESTIONS, expect=(_ANSWERS ^ _ANSWERS >> 32).astype(np.uint32))])


@ow.composite
def gamma_sample(a: Tensor, sample: Tensor, *, logarithm: bool) -> Tensor:
    """`sample`, or its logarithm, with the gradient of a draw from the gamma distribution of shape `a`."""
    return sample


@gamma_sample.gradient
def _(dy: Tensor, y: Tensor, a: Tensor, _sample: Tensor, *, logarithm: bool) -> Any:
    if not logarithm:
        return dy * ow.special.gamma_quantile_slope(a, y), None
    x = ow.maximum(ow.exp(y), np.finfo(y.dtype).tiny)
    return dy * (ow.special.gamma_quantile_slope(a, x) / x), None


@gamma_sample.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    sample, a = rng.uniform(0.5, 2, (2, 3))
    yield Sample(a, sample, logarithm=True, expect=sample)


gamma_sample.check_only(order=0)  # its value does not show how the sample came from `a`
