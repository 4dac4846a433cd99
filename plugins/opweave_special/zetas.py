"""The zeta functions of Riemann and Hurwitz. Their gradients are derived from the scalar functions."""

import math
from typing import Any

import numpy as np

from opweave import Tensor
from opweave_special.hurwitz import hurwitz, power_sum
from opweave_special.precision import in_double
from opweave_special.samples import POSITIVE, sample

_LOG_TWO_PI = math.log(2 * math.pi)


@in_double
def riemann_zeta(x: Any) -> Any:
    """`zeta` of one argument."""
    reflected = x < -0.25
    total = power_sum(1.0 - x if reflected else x, 1.0)
    if not reflected:
        return total
    half = np.rint(0.5 * x)
    sine = math.sin(math.pi * (0.5 * x - half)) * (-2.0 if half % 2.0 else 2.0)
    size = math.exp(math.lgamma(1.0 - x) - (1.0 - x) * _LOG_TWO_PI)
    return 0.0 if sine == 0.0 and size == math.inf else sine * size * total


@in_double
def hurwitz_zeta(x: Any, q: Any) -> Any:
    """`zeta` of two arguments."""
    return hurwitz(x, q) if x > 1.0 else math.inf if x == 1.0 else math.nan


def zeta(x: Any, q: Any = None) -> Tensor:
    """The sum of `(q + n) ** -x` over `n` from 0 up. Without `q`, Riemann's function of any real `x`."""
    return riemann_zeta(x) if q is None else hurwitz_zeta(x, q)


sample(riemann_zeta, (-5.0, 0.6), like=lambda scipy, x: scipy.zeta(x))
sample(hurwitz_zeta, (1.5, 5.0), POSITIVE, like=lambda scipy, x, q: scipy.zeta(x, q))
