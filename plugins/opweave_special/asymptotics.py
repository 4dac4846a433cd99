"""The parts of Stirling's formula, for scalar functions whose large logarithms would cancel."""

import math
from typing import Any

import opweave as ow

LARGE = 10.0  # from here on, eight terms of the series give every digit
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
EULER_MACLAURIN = tuple(b / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1))
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))[::-1]
_ATANH = tuple(2 / n for n in range(29, 1, -2))  # (2 atanh(v) / v - 2) / v² in v²


def stirling_remainder(a: Any) -> Any:
    """lgamma(a) - (a - 1/2) log(a) + a - log(2 pi) / 2, for a large `a`."""
    t = 1.0 / a
    return t * ow.polynomial(t * t, _STIRLING)


def log_ratio(x: Any, y: Any) -> Any:
    """log(x / y) for positive numbers, also where they are close, and where the quotient is out of range."""
    small, large = (x, y) if x < y else (y, x)
    excess = (large - small) / small
    return math.copysign(
        math.log1p(excess) if excess < math.inf else math.log(large) - math.log(small), x - y
    )


def deviance(x: Any, y: Any) -> Any:
    """x log(x / y) - x + y for positive numbers, by a series where they are close."""
    v = (x - y) / (x + y)
    if abs(v) < 0.25 and x + y < math.inf:
        return v * ow.fma(x * (v * v), ow.polynomial(v * v, _ATANH), x - y)
    return x * log_ratio(x, y) - (x - y)
