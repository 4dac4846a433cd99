"""Floats that are a formula of one uniform or normal draw, through which their gradients go."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_math.arithmetic import clip
from opweave_math.comparisons import isinf, where
from opweave_math.conversions import astype
from opweave_math.exponentials import exp, log, log1p, logaddexp, sqrt
from opweave_math.random.basic import normal
from opweave_math.random.keys import sampler, stream_for
from opweave_math.random.parameters import as_floats, float_dtype, require, require_not_negative
from opweave_math.random.words import (
    fine_fraction_of,
    open_fraction_of,
    standard_normal_of,
    waiting_time_of,
    words_for,
)
from opweave_math.trigonometry import tan

Standard = Callable[[Tensor, np.dtype], Tensor]  # from random words to floats of a dtype


def _scaled(name: str, standard: Standard, loc: Any, scale: Any, size: Any, dtype: Any, key: Any) -> Tensor:
    require_not_negative(name, "scale", scale)
    loc, scale = as_floats(name, size, dtype, loc, scale)
    drawn = standard(words_for(stream_for(name, key), [loc, scale], size), ow.dtypes.computed_as(loc.dtype))
    return astype(loc + where(scale < 0, math.nan, scale) * drawn, loc.dtype)


def _signed(words: Tensor, magnitude: Tensor) -> Tensor:
    return where(words & 1 == 1, magnitude, -magnitude)


def _exponential(words: Tensor, dtype: np.dtype) -> Tensor:
    return -log(open_fraction_of(words, dtype))


def _laplace(words: Tensor, dtype: np.dtype) -> Tensor:
    return _signed(words, _exponential(words, dtype))


def _gumbel(words: Tensor, dtype: np.dtype) -> Tensor:
    return -log(waiting_time_of(words, dtype))


def _logistic(words: Tensor, dtype: np.dtype) -> Tensor:
    return _signed(words, log(2 / fine_fraction_of(words, dtype) - 1))


def _cauchy(words: Tensor, dtype: np.dtype) -> Tensor:
    return _signed(words, 1 / tan(math.pi / 2 * fine_fraction_of(words, dtype)))


@sampler
def exponential(scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Exponential floats with the mean `scale`, which is one over the rate. Differentiable in it."""
    return _scaled("exponential", _exponential, 0.0, scale, size, dtype, key)


@sampler
def standard_exponential(size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Exponential floats with mean 1."""
    return exponential(size=size, dtype=dtype, key=key)


@sampler
def laplace(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Floats whose density is proportional to `exp(-abs(x - loc) / scale)`. Differentiable in both."""
    return _scaled("laplace", _laplace, loc, scale, size, dtype, key)


@sampler
def gumbel(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Floats with the distribution function `exp(-exp((loc - x) / scale))`. Differentiable in both."""
    return _scaled("gumbel", _gumbel, loc, scale, size, dtype, key)


@sampler
def logistic(
    loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Floats with the distribution function `sigmoid((x - loc) / scale)`. Differentiable in both."""
    return _scaled("logistic", _logistic, loc, scale, size, dtype, key)


@sampler
def standard_cauchy(size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Floats whose density is proportional to `1 / (1 + x**2)`."""
    return _scaled("standard_cauchy", _cauchy, 0.0, 1.0, size, dtype, key)


@sampler
def weibull(a: Any, size: Any = None, dtype: Any = None, *, key: Any = None) -> Tensor:
    """Floats with the distribution function `1 - exp(-x**a)`, and zeros if `a` is 0. Differentiable in it."""
    require_not_negative("weibull", "a", a)
    (a,) = as_floats("weibull", size, dtype, a)
    wide = ow.dtypes.computed_as(a.dtype)
    drawn = exp(log(waiting_time_of(words_for(stream_for("weibull", key), [a], size), wide)) / a)
    return astype(where(a == 0, 0, where(a < 0, math.nan, drawn)), a.dtype)


@sampler
def lognormal(
    mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """The exponential of a normal draw with `mean` and standard deviation `sigma`. Differentiable in both."""
    require_not_negative("lognormal", "sigma", sigma)
    mean, sigma = as_floats("lognormal", size, dtype, mean, sigma)
    wide = ow.dtypes.computed_as(mean.dtype)
    return astype(exp(normal(mean, where(sigma < 0, math.nan, sigma), size, wide, key=key)), mean.dtype)


@sampler
def truncated_normal(
    lower: Any, upper: Any, size: Any = None, dtype: Any = None, *, key: Any = None
) -> Tensor:
    """Standard normal floats, given that they lie from `lower` to `upper`. Differentiable in both.

    A bound may be infinite, or far out in a tail.
    """
    name = "truncated_normal"
    require(name, "needs lower <= upper", lambda a, b: ~(a > b), lower, upper)
    lower, upper = as_floats(name, size, dtype, lower, upper)
    words = words_for(stream_for(name, key), [lower, upper], size)
    dtype, wide = lower.dtype, ow.dtypes.computed_as(lower.dtype)
    lower, upper = astype(lower, wide), astype(upper, wide)
    # Probabilities have their digits near 0, so most of the interval is mirrored to the left.
    side = where(upper > -lower, -1, ow.ones((), wide))
    left, right = (
        _log_below(bound) for bound in (where(side < 0, -upper, lower), where(side < 0, -lower, upper))
    )
    share = open_fraction_of(words, wide)
    drawn = side * ow.special.ndtri_exp(logaddexp(left + log1p(-share), right + log(share)))
    # Rounding may pass a bound. The gradient is still the draw's.
    drawn = ow.stop_gradient(clip(drawn, lower, upper)) + (drawn - ow.stop_gradient(drawn))
    return astype(where(lower <= upper, drawn, math.nan), dtype)


def _log_below(bound: Tensor) -> Tensor:
    """The logarithm of the normal distribution function, with no gradient for an infinite bound."""
    return ow.special.log_ndtr(where(isinf(bound), ow.stop_gradient(bound), bound))


@sampler
def multivariate_normal(
    mean: Any, cov: Any, size: Any = None, *, method: str = "cholesky", dtype: Any = None, key: Any = None
) -> Tensor:
    """Gaussian vectors of shape `(*size, n)` with this mean and covariance. Differentiable in both.

    The leading axes of `mean` and `cov` broadcast to `size`. A singular `cov` needs `method="eigh"`, or its
    synonym "svd". One that is not positive (semi)definite gives NaN.
    """
    name = "multivariate_normal"
    if method not in ("cholesky", "eigh", "svd"):
        raise ValueError(f"random.{name}: method must be 'cholesky', 'eigh' or 'svd', not {method!r}")
    dtype = float_dtype(name, dtype, mean, cov)
    wide = ow.dtypes.computed_as(dtype)
    mean, cov = ow.as_tensor(mean, wide), ow.as_tensor(cov, wide)
    if mean.shape is None or cov.shape is None or mean.ndim < 1 or cov.ndim < 2:
        raise ValueError(
            f"random.{name}: mean must be (..., n) and cov (..., n, n), not {mean.shape} and {cov.shape}"
        )
    ow.same_size(mean.shape[-1], cov.shape[-1], f"random.{name}: mean has {{}} elements but cov {{}} columns")
    factor = ow.linalg.cholesky(cov) if method == "cholesky" else _root(cov)
    stream = stream_for(name, key)
    first, second = (words_for(stream, [mean, cov[..., 0, :]], size, draw, vectors=True) for draw in (0, 1))
    noise = standard_normal_of(first, second, wide)
    moved = noise @ factor.mT if cov.ndim == 2 else (factor @ noise[..., None])[..., 0]
    return astype(mean + moved, dtype)


def _root(cov: Tensor) -> Tensor:
    """A matrix whose product with its transpose is `cov`. Eigenvalues within rounding of 0 count as 0."""
    values, vectors = ow.linalg.eigh(cov)
    slack = values[..., -1:] * (4 * float(np.finfo(cov.dtype).eps)) * cov.shape[-1]
    return vectors * where(abs(values) <= slack, 0, sqrt(values))[..., None, :]
