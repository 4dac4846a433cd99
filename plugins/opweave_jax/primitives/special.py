"""Special functions. At poles JAX and SciPy choose differently between NaN and an infinity."""

import math
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.primitives.arithmetic import declare_equivalents
from opweave_jax.table import primitive

declare_equivalents(
    {
        "bessel_i0e": ow.special.i0e,
        "bessel_i1e": ow.special.i1e,
        "erf": ow.erf,
        "erf_inv": ow.special.erfinv,
        "erfc": ow.erfc,
        "igamma": ow.special.gammainc,
        "igammac": ow.special.gammaincc,
        "regularized_incomplete_beta": ow.special.betainc,
    }
)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == ow.floor(x))


@primitive("lgamma")
def _(_equation: Any, x: Tensor) -> Tensor:
    return ow.where(ow.routing(x == -math.inf), math.inf, ow.special.gammaln(x))


@primitive("digamma")
def _(_equation: Any, x: Tensor) -> Tensor:
    return ow.where(ow.routing(x == 0), math.nan, ow.special.digamma(x))


@primitive("polygamma")
def _(_equation: Any, n: Tensor, x: Tensor) -> Tensor:
    return ow.where(ow.routing(_is_pole(x) & (n % 2 == 0)), math.nan, ow.special.polygamma(n, x))


@primitive("zeta")
def _(_equation: Any, x: Tensor, q: Tensor) -> Tensor:
    at_pole = ow.astype(ow.where(x % 2 == 0, math.inf, math.nan), x.dtype)
    return ow.where(ow.routing(_is_pole(q) & (x != 1)), at_pole, ow.special.zeta(x, q))
