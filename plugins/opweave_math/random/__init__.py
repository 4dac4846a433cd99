"""Random tensors, under the names of `numpy.random.Generator`'s methods.

Without `key=`, an op draws afresh at each call of a compiled function, and `ow.seed` makes that repeatable.
With it, the draw is a pure function of the key. Either way each element is a hash of its position and two
words, so it fuses like any arithmetic and depends on neither device nor threads.

As in NumPy, the shape is the argument `size`, and by default that of the parameters. It may hold symbolic
sizes, or be an integer tensor such as `ow.shape(x)`.
"""

# ruff: noqa: I001 (sorted imports would put each name on a line of its own)
from opweave_math.random.basic import categorical, integers, normal, random, standard_normal, uniform
from opweave_math.random.choosing import choice, permutation
from opweave_math.random.counts import bernoulli, binomial, geometric, multinomial, poisson
from opweave_math.random.gammas import beta, chisquare, dirichlet, gamma, standard_gamma, standard_t
from opweave_math.random.keys import fold_in, key, split
from opweave_math.random.transformed import (
    exponential, gumbel, laplace, logistic, lognormal, multivariate_normal, standard_cauchy,
    standard_exponential, truncated_normal, weibull,
)  # fmt: skip

__all__ = [
    "bernoulli", "beta", "binomial", "categorical", "chisquare", "choice", "dirichlet", "exponential",
    "fold_in", "gamma", "geometric", "gumbel", "integers", "key", "laplace", "logistic", "lognormal",
    "multinomial", "multivariate_normal", "normal", "permutation", "poisson", "random", "split",
    "standard_cauchy", "standard_exponential", "standard_gamma", "standard_normal", "standard_t",
    "truncated_normal", "uniform", "weibull",
]  # fmt: skip
