"""Random bits as a hash of a position, a key and a count. All arithmetic is modulo 2**64.

The hash is SplitMix64's, with two secret words made from the key and the count. The first is its seed. The
second enters between its rounds, so that no call's numbers are a shifted copy of another's.
"""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_LOW_HALF = 0xFFFFFFFF
SAMPLE_STREAM = np.array([0x0123456789ABCDEF, 5], np.uint64)


def _unsigned(*dtypes: np.dtype, **_attrs: Any) -> list[Any]:
    return [np.uint64] * (len(dtypes) + 1)


@ow.elementwise(types=_unsigned)
def random_bits(position: Any, seed: Any, secret: Any, *, dropped: int = 0) -> Any:
    """The 64 bits at `position` in the sequence that two words select, less the `dropped` lowest."""
    z = position * _STEP + seed
    z = ((z ^ (z >> 30)) * _FIRST) ^ secret
    z = (z ^ (z >> 27)) * _SECOND
    return (z ^ (z >> 31)) >> dropped


def hashed(stream: Tensor, positions: Tensor, draw: int) -> Tensor:
    """64 random bits for each position. An op that needs more numbers its `draw`s."""
    key, count = stream[0], stream[1]
    seed, secret = (random_bits(count, key, word + 1) for word in (2 * draw, 2 * draw + 1))
    return random_bits(positions, seed, secret)


def nth_fraction(word: Any, n: Any) -> Any:
    """For a sampler that rejects draws: the `n`th of the float64 in (0, 1) that follow from `word`."""
    bits = random_bits(np.uint64(n), word, np.uint64(0), np.uint64(12))
    return (np.int64(bits) + 0.5) * 2.0**-52


@ow.elementwise(name="random_below", types=_unsigned)
def below(upper: Any, lower: Any, count: Any) -> Any:
    """The whole part of `count` times a fraction of 128 random bits. A `count` of 0 stands for 2**64.

    No outcome is likelier than another by more than one part in 2**64, and there is no loop of rejections.
    """
    # Long multiplication in digits of 32 bits, which vector units can multiply. The carry starts at 1,
    # far below what counts, or LLVM would recognise a 128-bit product, which has no vector form.
    low, high, whole = count & _LOW_HALF, count >> 32, 1
    for digit in (lower & _LOW_HALF, lower >> 32, upper & _LOW_HALF, upper >> 32):
        whole = digit * high + (whole >> 32) + ((digit * low + (whole & _LOW_HALF)) >> 32)
    return upper if count == 0 else whole


def _plain_hash(position: Any, seed: Any, secret: Any) -> np.ndarray:
    z = np.atleast_1d(position).astype(np.uint64) * _STEP + seed
    z = (z ^ z >> 30) * _FIRST ^ secret
    z = (z ^ z >> 27) * _SECOND
    return z ^ z >> 31


def plain_bits(positions: np.ndarray, draw: int) -> np.ndarray:
    """What `hashed` gives for `SAMPLE_STREAM`, in NumPy."""
    key, count = SAMPLE_STREAM
    return _plain_hash(positions, *(_plain_hash(count, key, 2 * draw + word) for word in (1, 2)))


def plain_fractions(words: np.ndarray, n: int) -> np.ndarray:
    """What `nth_fraction` gives, in NumPy."""
    return ((_plain_hash(n, words, 0) >> 12) + 0.5) * 2.0**-52


@random_bits.samples
def _(_rng: np.random.Generator) -> Any:
    # Without a secret these are SplitMix64's first outputs for the seed 0.
    expect = np.array([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F], np.uint64)
    zero = np.zeros((), np.uint64)
    yield ow.Sample(np.arange(1, 4, dtype=np.uint64), zero, zero, expect=expect)


@below.samples
def _(rng: np.random.Generator) -> Any:
    words = rng.integers(1, 2**64, (3, 21), np.uint64)
    exact = [((upper << 64) + lower) * count >> 128 for upper, lower, count in words.T.tolist()]
    yield ow.Sample(*words, expect=np.array(exact, np.uint64))
