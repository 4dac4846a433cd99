"""Counts of successes and of events.

A small mean inverts the distribution function. A large one takes Hörmann's transformed rejection (1993),
whose cost does not grow. It draws the distance from the mean's whole part, and compares probabilities in a
form without large terms, so counts beyond 2**53 are right too.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_math.arithmetic import minimum
from opweave_math.comparisons import where
from opweave_math.conversions import astype
from opweave_math.exponentials import log1p
from opweave_math.hashing import nth_fraction, plain_fractions
from opweave_math.random.keys import sampler, stream_for
from opweave_math.random.parameters import float_dtype, guarded, refuse_shape, require
from opweave_math.random.words import fraction_of, waiting_time_of, words_for
from opweave_math.scans import cumsum

_LARGEST_RATE = 9.2e18  # leaves int64 room for the far tail
_SMALL_MEAN = 10  # below which Hörmann's hat does not cover the distribution
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_SMALL_RESTS = np.array([math.lgamma(k + 1) - k * math.log(max(k, 1)) + k for k in range(16)])


def _real(name: str, value: Any) -> Tensor:
    float_dtype(name, None, value)
    return ow.as_tensor(value, np.float64)


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _is_chance(p: Any) -> Any:
    return (p > 0) & (p <= 1)


def _trials(name: str, n: Any) -> Tensor:
    require(name, "n must not be negative", lambda n: n >= 0, n)
    if not ow.dtypes.is_integer(given := ow.as_tensor(n).dtype):
        raise TypeError(f"random.{name}: n must be an integer, not {given}")
    return ow.as_tensor(n, np.int64)


def _is_rate(lam: Any) -> Any:
    return (lam >= 0) & (lam <= np.float64(_LARGEST_RATE))


@sampler
def bernoulli(p: Any = 0.5, size: Any = None, *, key: Any = None) -> Tensor:
    """Booleans that are True with the probability `p`."""
    refuse_shape("bernoulli", p, size)
    require("bernoulli", "p must be from 0 to 1", _is_probability, p)
    p = _real("bernoulli", p)
    stream = guarded(stream_for("bernoulli", key), _is_probability(p), "probability")
    return fraction_of(words_for(stream, [p], size), np.float64, 53) < p


@sampler
def poisson(lam: Any = 1.0, size: Any = None, *, key: Any = None) -> Tensor:
    """Numbers of events, as int64, with the mean `lam`."""
    refuse_shape("poisson", lam, size)
    require("poisson", f"lam must be from 0 to {_LARGEST_RATE:g}", _is_rate, lam)
    lam = _real("poisson", lam)
    return _poisson(lam, words_for(guarded(stream_for("poisson", key), _is_rate(lam), "rate"), [lam], size))


@sampler
def binomial(n: Any, p: Any, size: Any = None, *, key: Any = None) -> Tensor:
    """Numbers of successes, as int64, in `n` trials that each succeed with the probability `p`."""
    require("binomial", "p must be from 0 to 1", _is_probability, p)
    n, p = _trials("binomial", n), _real("binomial", p)
    stream = guarded(stream_for("binomial", key), (n >= 0) & _is_probability(p), "trials")
    return _binomial(p, n, words_for(stream, [n, p], size))


@sampler
def geometric(p: Any, size: Any = None, *, key: Any = None) -> Tensor:
    """Numbers of trials, as int64, up to and with the first success, which each has with probability `p`."""
    refuse_shape("geometric", p, size)
    require("geometric", "p must be above 0 and up to 1", _is_chance, p)
    p = _real("geometric", p)
    words = words_for(guarded(stream_for("geometric", key), _is_chance(p), "chance"), [p], size)
    failures = waiting_time_of(words, p.dtype) / -log1p(-p)
    return where(failures < 2.0**63, astype(failures, np.int64) + 1, np.iinfo(np.int64).max)


@sampler
def multinomial(n: Any, pvals: Any, size: Any = None, *, key: Any = None) -> Tensor:
    """Vectors of int64 that count how many of `n` trials end in each class, whose probabilities are `pvals`.

    `n` and the leading axes of `pvals` broadcast to `size`. The last class takes what the others leave of 1.
    """
    name = "multinomial"
    slack = max(8 * float(np.finfo(float_dtype(name, None, pvals)).eps), 1e-12)  # for the rounding of a sum

    def are_shares(p: Any) -> Any:
        return _is_probability(p) & (p[..., :-1].sum(-1, dtype=np.float64, keepdims=True) <= 1 + slack)

    n, p = _trials(name, n), ow.stop_gradient(_real(name, pvals))
    if not p.shape or p.shape[-1] == 0:
        raise ValueError(f"random.{name}: pvals needs a last axis with a class or more, not shape {p.shape}")
    require(name, "pvals must be from 0 to 1, with a sum that is not above 1", are_shares, pvals)
    stream = guarded(stream_for(name, key), (n[..., None] >= 0) & are_shares(p), "shares")
    words = words_for(stream, [p, n[..., None]], size, vectors=True)
    # What rounding alone leaves over must not go to a last class that is impossible.
    rest = 1 - p.sum(-1, keepdims=True)
    p = ow.concatenate([p[..., :-1], p[..., -1:] + where(abs(rest) > slack, rest, 0)], -1)
    shares = where(p > 0, p / cumsum(p[..., ::-1], -1)[..., ::-1], 0)  # of the trials that are left

    def step(left: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        count = _binomial(minimum(given[0], 1), left, given[1])
        return left - count, count

    classes = ow.moveaxis(shares, -1, 0), ow.moveaxis(words, -1, 0)
    return ow.moveaxis(ow.scan(step, ow.broadcast_to(n, words.shape[:-1]), classes)[1], 0, -1)


def _stirling_rest(k: Any) -> Any:
    """log k! - (k log k - k)"""
    if k < len(_SMALL_RESTS):
        return _SMALL_RESTS[int(k)]
    return 0.5 * math.log(math.tau * k) + ow.polynomial(1 / (k * k), _STIRLING) / k


def _log_poisson(mean: Any, gap: Any) -> Any:
    """The logarithm of the Poisson probability of the count `mean + gap`."""
    k = np.rint(mean + gap)
    return gap - (k * math.log1p(gap / mean) if k else 0.0) - _stirling_rest(k)


def _searched(word: Any, first: Any, rise: Any, fall: Any) -> Any:
    """Inverts the distribution with P(0) = `first` and P(k) / P(k - 1) = `rise` / k - `fall`."""
    attempt = 1
    while True:
        left, term, k = nth_fraction(word, attempt), first, 0
        while left > term > 0:
            k += 1
            left, term = left - term, term * (rise / k - fall)
        if term > 0:  # else rounding has left the terms' sum short of 1
            return k
        attempt += 1


def _proposal(word: Any, attempt: Any, a: Any, b: Any, centre: Any) -> Any:
    """A whole number from the hat, how far its uniform was from an end, and a second uniform."""
    u = nth_fraction(word, 2 * attempt) - 0.5
    margin = 0.5 - abs(u)
    return np.floor((2 * a / margin + b) * u + centre), margin, nth_fraction(word, 2 * attempt + 1)


@ow.elementwise(name="random_poisson", types=lambda *_: (np.float64, np.uint64, np.int64))
def _poisson(lam: Any, word: Any) -> Any:
    """The count for `random.poisson` that follows from a random word."""
    if not 0 < lam <= _LARGEST_RATE:
        return 0
    if lam < _SMALL_MEAN:
        return _searched(word, math.exp(-lam), lam, 0.0)
    whole, b = np.floor(lam), 0.931 + 2.53 * math.sqrt(lam)
    a, attempt = 0.02483 * b - 0.059, 0
    while True:
        attempt += 1
        step, margin, v = _proposal(word, attempt, a, b, lam - whole + 0.43)
        if (margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2)) or (
            step >= -whole
            and (margin >= 0.013 or v <= margin)
            and math.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b))
            <= _log_poisson(lam, step - (lam - whole))
        ):
            return np.int64(whole) + np.int64(step)


def _rare_successes(p: Any, n: Any, word: Any) -> Any:
    """For `p` up to a half. A binomial probability is proportional to two Poisson ones."""
    mean, odds = n * p, p / (1 - p)
    if mean < _SMALL_MEAN:
        return min(_searched(word, math.exp(n * math.log1p(-p)), (n + 1.0) * odds, odds), n)
    whole, spread = np.floor(mean), math.sqrt(mean * (1 - p))
    b, part, attempt = 1.15 + 2.53 * spread, mean - whole, 0
    a, mode = 0.0248 * b - 0.0873 + 0.01 * p, np.floor(part + p) - part
    while True:
        attempt += 1
        step, margin, v = _proposal(word, attempt, a, b, part + 0.5)
        if -whole <= step <= n - whole and (
            (margin >= 0.07 and v <= 0.92 - 4.2 / b)
            or math.log(v * (2.83 + 5.1 / b) * spread / (a / (margin * margin) + b))
            <= (_log_poisson(mean, step - part) - _log_poisson(mean, mode))
            + (_log_poisson(n - mean, part - step) - _log_poisson(n - mean, -mode))
        ):
            return np.int64(whole) + np.int64(step)


@ow.elementwise(name="random_binomial", types=lambda *_: (np.float64, np.int64, np.uint64, np.int64))
def _binomial(p: Any, n: Any, word: Any) -> Any:
    """The count for `random.binomial` that follows from a random word."""
    if not (n > 0 and 0 <= p <= 1):
        return 0
    rare = _rare_successes(min(p, 1 - p), n, word)
    return rare if p <= 0.5 else n - rare


def _plain_inverse(words: np.ndarray, probabilities: list[float]) -> np.ndarray:
    return np.searchsorted(np.cumsum(probabilities), plain_fractions(words, 1))


@_poisson.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    words = rng.integers(0, 2**64, 21, np.uint64)
    probabilities = [math.exp(-2.5) * 2.5**k / math.factorial(k) for k in range(30)]
    yield Sample(np.array(2.5), words, expect=_plain_inverse(words, probabilities))


@_binomial.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    words = rng.integers(0, 2**64, 21, np.uint64)
    probabilities = [math.comb(9, k) * 0.25**k * 0.75 ** (9 - k) for k in range(10)]
    yield Sample(np.array(0.25), np.array(9), words, expect=_plain_inverse(words, probabilities))
