"""Draws with a key, which the oracle repeats with a hash of its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from fuzzer import bounded
from fuzzer.bounded import Value, add, multiply
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, known_as, moved
from fuzzer.steps import step


def _hash(position: Any, seed: Any, secret: Any) -> np.ndarray:
    z = np.atleast_1d(position).astype(np.uint64) * 0x9E3779B97F4A7C15 + seed
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 ^ secret
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def _words(key: Value, size: tuple[int, ...], draw: int = 0) -> np.ndarray:
    seed, secret = (_hash(key.array[1], key.array[0], 2 * draw + word) for word in (1, 2))
    return _hash(np.arange(math.prod(size)), seed, secret).reshape(size)


def _children(key: Value, numbers: Any, *salt: int) -> Value:
    words = _hash(np.asarray(numbers)[..., None], key.array + np.array(salt, np.uint64), key.array[::-1])
    return Value(words, np.uint64)


FUNCTIONS["random.split"] = lambda key, num: _children(
    key, range(num), 0xA4093822299F31D0, 0x082EFA98EC4E6C89
)
FUNCTIONS["random.fold_in"] = lambda key, data: _children(
    key, data.array, 0x452821E638D01377, 0xBE5466CF34E90C6C
)


def _key(b: Builder) -> Ref:
    key = b.leaf(b.rng.integers(0, 2**64, 2, np.uint64), b.one_of(["input", "variable", "constant"]))
    if b.chance(0.3):
        key = b.call("getitem", b.call("random.split", key, 3), b.below(3))
    return b.call("random.fold_in", key, b.random((), "int32")) if b.chance(0.3) else key


def _of_fraction(formula: Callable[[Any], Any], words: np.ndarray, dtype: np.dtype) -> Value:
    """A monotonic formula of the words' fraction, which the engine has only to the digits of its dtype."""
    fraction, spacing = words / 2.0**64, float(np.finfo(dtype).eps)
    slack = 2 * spacing * fraction + 2.0 ** (1 - 8 * dtype.itemsize)
    error = abs(formula(np.minimum(fraction + slack, 1)) - formula(np.maximum(fraction - slack, 0)))
    return bounded.rounded(formula(fraction), dtype, error + 4 * spacing, ulps=4)


_STANDARD: dict[str, Callable[[Any], Any]] = {
    "gumbel": lambda u: -np.log(-np.log1p(-u)),
    "laplace": lambda u: -np.log(u),
    "logistic": lambda u: np.log(2 / u - 1),
}


def _scaled(name: str) -> Callable[..., Value]:
    def sampler(loc: Value, scale: Any, key: Value) -> Value:
        words = _words(key, loc.shape)
        if name == "normal":
            radius = _of_fraction(lambda u: np.sqrt(-2 * np.log(u)), words, loc.dtype)
            angle = math.tau * (_words(key, loc.shape, 1) / 2.0**64)
            drawn = multiply(radius, Value(np.cos(angle), loc.dtype, 16 * float(np.finfo(loc.dtype).eps)))
        else:
            drawn = _of_fraction(_STANDARD[name], words, loc.dtype)
            drawn = drawn if name == "gumbel" else multiply(drawn, Value(2.0 * (words & 1) - 1, loc.dtype))
        return add(loc, multiply(scale, drawn))

    return sampler


FUNCTIONS.update({f"random.{name}": _scaled(name) for name in (*_STANDARD, "normal")})


def _nth_fraction(words: np.ndarray, n: int) -> np.ndarray:
    return ((_hash(n, words, 0).reshape(words.shape) >> 12) + 0.5) / 2.0**52


@known_as("random.gamma")
def gamma(shape: float, scale: Value, key: Value) -> Value:
    words, d = _words(key, scale.shape), shape + (shape < 1) - 1 / 3
    drawn = np.full(scale.shape, np.nan)
    for first in range(1, 60, 3):
        radius, angle, u = (_nth_fraction(words, first + k) for k in range(3))
        x = np.sqrt(-2 * np.log(radius)) * np.cos(math.tau * angle)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        drawn = np.where(np.isnan(drawn) & (np.log(u) < x * x / 2 + d * (1 - v + np.log(v))), d * v, drawn)
    drawn = drawn * (words / 2.0**64) ** (1 / shape if shape < 1 else 0)
    return multiply(bounded.rounded(drawn, scale.dtype, 1e-11 * drawn), scale)


def _counts(distribution: Any, size: tuple[int, ...], key: Value) -> Value:
    return Value(np.searchsorted(distribution.cdf(range(99)), _nth_fraction(_words(key, size), 1)), np.int64)


FUNCTIONS["random.poisson"] = lambda lam, size, key: _counts(stats.poisson(lam), size, key)
FUNCTIONS["random.binomial"] = lambda n, p, size, key: _counts(stats.binom(n, p), size, key)
FUNCTIONS["random.bernoulli"] = lambda p, size, key: Value(_words(key, size) / 2.0**64 < p, bool)


def _shuffled(key: Value, wanted: int, count: int) -> np.ndarray:
    order = np.arange(count)
    for i, word in enumerate(_words(key, (wanted,)).tolist()):
        j = i + (word * (count - i) >> 64)
        order[[i, j]] = order[[j, i]]
    return order[:wanted]


@known_as("random.choice")
def choice(a: Value, size: int, replace: bool, axis: int, key: Value) -> Value:
    count = a.shape[axis]
    again = np.array([word * count >> 64 for word in _words(key, (size,)).tolist()])
    return moved(np.take, a, again if replace else _shuffled(key, size, count), axis)


FUNCTIONS["random.permutation"] = lambda x, axis, key: choice(x, x.shape[axis], False, axis, key)


@step(1)
def noise(b: Builder, x: Ref) -> Ref:
    require(b[x].dtype in ("float32", "float64"))
    name = b.one_of([*_STANDARD, "normal", "normal", "gamma", "gamma"])
    scale = b.call("add", b.call("multiply", x, x), 1)
    return b.call(f"random.{name}", b.one_of([0.4, 1.0, 7.0]) if name == "gamma" else x, scale, key=_key(b))


_DRAWS: list[tuple[Any, ...]] = [
    ("bernoulli", 0.3), ("poisson", 3.5), ("binomial", 12, 0.25), ("geometric", 0.3), ("weibull", 1.5),
    ("multinomial", 12, (0.25, 0.125, 0.625)),
]  # fmt: skip


@step(1)
def chosen(b: Builder, x: Ref) -> Ref:
    require(b[x].size and b[x].ndim)
    axis, key = b.below(b[x].ndim), _key(b)
    x = b.call("reshape", x, b[x].shape)  # a population needs a known rank
    match b.below(4):
        case 0:
            return b.call("random.permutation", x, axis, key=key)
        case 1:
            size = b.one_of([n for n in (1, 2, 5, 33) if n <= b[x].shape[axis]])
            return b.call("random.choice", x, size, b.chance(0.5), axis=axis, key=key)
    name, *parameters = b.one_of(_DRAWS)
    if name == "weibull":
        require(b[x].dtype in ("float32", "float64"))
        shapes = b.leaf(np.full(b[x].shape, parameters[0], b[x].dtype), "constant")
        return b.call("multiply", x, b.call("random.weibull", shapes, key=key))
    counts = b.call(f"random.{name}", *parameters, b[x].shape, key=key)
    counts = b.call("getitem", counts, (..., b.below(3))) if name == "multinomial" else counts
    return b.call("multiply", x, b.call("astype", counts, b[x].dtype))


@known_as("random.weibull")
def weibull(a: Value, key: Value) -> Value:
    logarithm = _of_fraction(lambda u: np.log(-np.log1p(-u)), _words(key, a.shape), a.dtype)
    return FUNCTIONS["exp"](bounded.divide(logarithm, a))


@known_as("random.geometric")
def geometric(p: float, size: tuple[int, ...], key: Value) -> Value:
    return Value(stats.geom(p).ppf(_words(key, size) / 2.0**64), np.int64)


@known_as("random.multinomial")
def multinomial(n: int, pvals: tuple[float, ...], size: tuple[int, ...], key: Value) -> Value:
    """For probabilities that are each at most half of what is left."""
    fractions, left, counts = _nth_fraction(_words(key, (*size, len(pvals))), 1), np.full(size, n), []
    for k, p in enumerate(pvals[:-1]):
        counts.append(stats.binom.ppf(fractions[..., k], left, p / sum(pvals[k:])))
        left = left - counts[-1]
    return Value(np.stack([*counts, left], -1), np.int64)
