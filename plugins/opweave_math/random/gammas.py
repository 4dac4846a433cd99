"""The gamma distribution, and those that are made of it. All compute in float64.

The sampler is Marsaglia and Tsang's (2000). A shape below 1 takes a draw for shape + 1 times U**(1 / shape),
whose logarithm is kept, since the product soon underflows.

Rejection has no useful derivative. So the gradient is implicit (Figurnov, Mohamed and Mnih, 2018): a draw
moves with its shape so that the distribution function keeps its value there.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_math.arithmetic import minimum
from opweave_math.comparisons import where
from opweave_math.conversions import astype
from opweave_math.exponentials import exp, log, rsqrt, sqrt
from opweave_math.hashing import nth_fraction, plain_fractions
from opweave_math.random.keys import sampler, stream_for
from opweave_math.random.parameters import float_dtype, refuse_shape, require, require_not_negative
from opweave_math.random.words import open_fraction_of, standard_normal_of, words_for
from opweave_math.reductions import max, sum

_WIDE = np.dtype(np.float64)
_REJECTED = 64.0  # beyond any normal deviate; a NaN here would mislead the search for one's source
_ALL_ZERO = 1e-100  # a shape whose draws are all 0, and whose slope comes near overflow
_TINY = 1e-200  # with shapes below it only their ratios matter, and logarithms of draws come near overflow


@sampler
def standard_gamma(shape: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Floats whose density is proportional to `x**(shape - 1) * exp(-x)`. Differentiable in `shape`."""
    return _scaled_gamma("standard_gamma", shape, 1.0, size, dtype, key)


@sampler
def gamma(shape: Any, scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """`scale` times `standard_gamma(shape)`, so the mean is `shape * scale`. Differentiable in both."""
    return _scaled_gamma("gamma", shape, scale, size, dtype, key)


def _scaled_gamma(name: str, shape: Any, scale: Any, size: Any, dtype: Any, key: Any) -> Tensor:
    require_not_negative(name, "shape", shape)
    require_not_negative(name, "scale", scale)
    dtype, (shape, scale) = _widened(name, size, dtype, shape, scale)
    drawn = _draw(shape, words_for(stream_for(name, key), [shape, scale], size), dtype).value
    return astype(where(shape == 0, 0, drawn) * where(scale < 0, math.nan, scale), dtype)


@sampler
def chisquare(df: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Chi-squared floats with `df` degrees of freedom. Differentiable in `df`."""
    _require_positive("chisquare", df=df)
    dtype, (df,) = _widened("chisquare", size, dtype, df)
    return astype(2 * _draw(df / 2, words_for(stream_for("chisquare", key), [df], size), dtype).value, dtype)


@sampler
def standard_t(df: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Student's t with `df` degrees of freedom, which for infinity is normal. Differentiable in `df`."""
    _require_positive("standard_t", df=df)
    dtype, (df,) = _widened("standard_t", size, dtype, df)
    stream = stream_for("standard_t", key)
    first, second, third = (words_for(stream, [df], size, draw) for draw in range(3))
    half = minimum(df / 2, 1e100)
    drawn = _draw(half, third, dtype)
    widening = sqrt(half / drawn.factor) * exp(-0.5 * drawn.exponent)
    return astype(standard_normal_of(first, second, ow.dtypes.computed_as(dtype)) * widening, dtype)


@sampler
def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Floats from 0 to 1, with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`. Differentiable."""
    _require_positive("beta", a=a, b=b)
    dtype, (a, b) = _widened("beta", size, dtype, a, b)
    stream, lift = stream_for("beta", key), _lift((a < _TINY) & (b < _TINY))
    x, y = (_draw(s * lift, words_for(stream, [a, b], size, n), dtype) for n, s in enumerate((a, b)))
    top = ow.stop_gradient(where(x.exponent > y.exponent, x.exponent, y.exponent))
    first, second = x.relative_to(top), y.relative_to(top)
    return astype(first / (first + second), dtype)


@sampler
def dirichlet(alpha: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Vectors of shape `(*size, n)` that sum to 1, with a mean proportional to `alpha`. Differentiable.

    The leading axes of `alpha` broadcast to `size`. A concentration of 0 gives 0, unless all are.
    """
    require_not_negative("dirichlet", "alpha", alpha)
    dtype, alpha = float_dtype("dirichlet", dtype, alpha), ow.as_tensor(alpha, _WIDE)
    words = words_for(stream_for("dirichlet", key), [alpha], size, vectors=True)
    if alpha.shape and alpha.shape[-1] == 0:
        return astype(words, dtype)
    drawn = _draw(alpha * _lift(max(alpha, -1, True) < _TINY), words, dtype)
    top = ow.stop_gradient(max(where(alpha == 0, -math.inf, drawn.exponent), -1, True))
    parts = where(alpha == 0, 0, drawn.relative_to(top))
    return astype(parts / sum(parts, -1, True), dtype)


def _require_positive(name: str, **parameters: Any) -> None:
    for role, value in parameters.items():
        require(name, f"{role} must be positive", lambda x: ~(x <= 0), value)


def _widened(name: str, size: Any, dtype: Any, *parameters: Any) -> tuple[np.dtype, list[Tensor]]:
    """The result's dtype, and the parameters in float64."""
    refuse_shape(name, parameters[0], size)
    return float_dtype(name, dtype, *parameters), [ow.as_tensor(value, _WIDE) for value in parameters]


def _lift(tiny: Tensor) -> Tensor:
    return where(tiny, np.float64(1e100), np.float64(1))


class _Draw(NamedTuple):
    """The standard gamma draw `factor * exp(exponent)`. The gradient goes through the exponent."""

    factor: Tensor
    exponent: Tensor

    @property
    def value(self) -> Tensor:
        return self.factor * exp(self.exponent)

    def relative_to(self, exponent: Tensor) -> Tensor:
        return self.factor * exp(self.exponent - exponent)


def _draw(shape: Tensor, words: Tensor, dtype: np.dtype) -> _Draw:
    """NaN unless the shape is positive. `dtype` is that of the gradient's precision."""
    fixed = ow.stop_gradient(shape)
    d = where(fixed > 0, where(fixed < 1, fixed + 1, fixed), math.nan) - 1 / 3
    # The first attempt succeeds 19 times in 20 or more, and has no loop, so it runs in vectors.
    root = 1 + _accepted_deviate(d, words, _first_deviate(d, words)) * (rsqrt(d) / 3)
    factor = d * root * root * root
    exponent = where(fixed < 1, log(open_fraction_of(words, _WIDE)) / fixed, 0)
    return _Draw(factor, exponent + _drift(shape, log(factor) + exponent, dtype == _WIDE))


def _attempt(d: Any, word: Any, n: Any) -> Any:
    """A normal deviate x if `d * (1 + x / sqrt(9 d))**3` is accepted as a draw, or else `_REJECTED`."""
    x = math.sqrt(-2 * math.log(nth_fraction(word, 3 * n + 1)))
    x *= math.cos(math.tau * nth_fraction(word, 3 * n + 2))
    t = x / (3 * math.sqrt(d))
    # log(1 + t) less the first three terms of its series, which cancel if t is small
    rest = math.log1p(t) - t * (1 - t * (0.5 - t / 3))
    bound = 3 * (d * rest) if abs(t) > 1e-3 else -x * x * t * t / 3 * (1 / 4 - t * (1 / 5 - t / 6))
    return x if math.log(nth_fraction(word, 3 * n + 3)) < bound else _REJECTED


@ow.elementwise(name="random_gamma_attempt", types=lambda *_: (np.float64, np.uint64, np.float64))
def _first_deviate(d: Any, word: Any) -> Any:
    """The normal deviate of a gamma sampler's first attempt, or 64 if it is rejected."""
    return _attempt(d, word, 0)


@ow.elementwise(name="random_gamma_retry", types=lambda *_: (np.float64, np.uint64, np.float64, np.float64))
def _accepted_deviate(d: Any, word: Any, first: Any) -> Any:
    """`first`, or where that was rejected, the deviate of the first later attempt that is accepted."""
    x, n = first, 0
    while x > _REJECTED / 2 and d > 0.5:
        n += 1
        x = _attempt(d, word, n)
    return x


_first_deviate.no_gradient()


@_accepted_deviate.gradient
def _(dy: Tensor, _y: Tensor, _d: Tensor, _word: Tensor, first: Tensor) -> Any:
    return None, None, where(first > _REJECTED / 2, 0, dy)


@ow.elementwise(name="random_gamma_drift")
def _drift(shape: Any, log_draw: Any, *, double: bool) -> Any:
    """Zero, with the derivative in `shape` of the logarithm of a gamma draw."""
    return 0.0


@_drift.gradient
def _(dy: Tensor, y: Tensor, shape: Tensor, log_draw: Tensor, *, double: bool) -> Any:
    log_x = log_draw + y
    slope = ow.special.log_quantile_slope(shape, exp(log_x), log_x, double=double)
    return dy * where(shape < _ALL_ZERO, 0, slope), None


_drift.check_only(order=0)


def _plain_attempt(d: np.ndarray, words: np.ndarray, n: int) -> np.ndarray:
    radius, angle, u = (plain_fractions(words, 3 * n + k) for k in (1, 2, 3))
    x = np.sqrt(-2 * np.log(radius)) * np.cos(math.tau * angle)
    v = (1 + x / np.sqrt(9 * d)) ** 3
    return np.where((v > 0) & (np.log(u) < x * x / 2 + d * (1 - v + np.log(abs(v)))), x, _REJECTED)


@_first_deviate.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    d, words = rng.uniform(0.7, 2, 41), rng.integers(0, 2**64, 41, np.uint64)
    yield Sample(d, words, expect=_plain_attempt(d, words, 0))


@_accepted_deviate.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    d, words = rng.uniform(0.7, 2, 41), rng.integers(0, 2**64, 41, np.uint64)
    expect = first = np.where(np.arange(41) % 4, _REJECTED, 0.5)
    for n in range(1, 9):
        expect = np.where(expect == _REJECTED, _plain_attempt(d, words, n), expect)
    yield Sample(d, words, first, expect=expect)


@_drift.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([0.3, 2, 9]), np.array([-4, 0.5, 2.4]), double=True, expect=np.zeros(3))
