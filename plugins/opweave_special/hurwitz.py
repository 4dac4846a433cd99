"""The sum of (q + n)**-s over n from 0 up: eight terms, and the rest by Euler and Maclaurin's formula."""

import math
from typing import Any

import numpy as np

from opweave_special.asymptotics import EULER_MACLAURIN


def power_sum(s: Any, q: Any) -> Any:
    """For a positive `q`. Below `s = 1` it is the sum's analytic continuation."""
    total, unit = 1.0, 1.0 / q
    for n in range(1, 8):
        total += math.exp(-s * math.log1p(n * unit))
    last, t = math.exp(-s * math.log1p(8.0 * unit)), 1.0 / (q + 8.0)
    rest, rising = 0.5, s * t
    for k in range(8):
        rest += EULER_MACLAURIN[k] * rising
        rising *= (s + (2 * k + 1)) * t * ((s + (2 * k + 2)) * t)
    tail = last * (rest * unit + (1.0 + 8.0 * unit) / (s - 1.0)) if last > 0.0 else 0.0
    return q ** (1.0 - s) * (total * unit + tail)


def hurwitz(s: Any, q: Any) -> Any:
    """For `s > 1`, which must be whole where `q` is negative."""
    if q <= 0.0 and np.floor(q) == q:
        return math.inf
    part = q - np.floor(q) if q < 0.0 else q
    total = power_sum(s, part)
    if q < 0.0:  # the terms with a negative base are the difference of two more sums
        sign = math.cos(math.pi * s) if np.floor(s) == s else math.nan
        total += sign * (power_sum(s, np.ceil(q) - q) - power_sum(s, 1.0 - q))
    return total
