"""Logarithms, and the inverse hyperbolic functions."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.coefficients import LOG
from opweave_math.bodies.formats import DOUBLE, LN2, LN10, SINGLE, Format
from opweave_math.exponentials import logaddexp


def _logarithm(format: Format, log_of_base: Fraction) -> Any:
    _, real, mantissa, bias = format
    terms, scale, (two_high, two_low) = (
        LOG[format],
        float(1 / log_of_base),
        format.split(LN2 / log_of_base, 11),
    )
    smallest, lift, lifted = 2.0 ** (1 - bias), 2.0**mantissa, float(mantissa)
    root_half = ow.to_bits(real(math.sqrt(0.5)))
    integer, inf, nan = type(root_half), math.inf, math.nan

    def log(x: Any) -> Any:
        normal, offset = (x * lift, lifted) if x < smallest else (x, 0.0)
        bits = ow.to_bits(normal)
        # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
        n = integer(integer(bits - root_half) >> mantissa)
        f = ow.from_bits(bits - (n << mantissa), x) - 1.0
        s = f / (2.0 + f)
        near_one = ow.fma(-s, ow.fma(-s * s, ow.polynomial(s * s, terms), f), f)
        exponent = real(n) - offset
        result = ow.fma(exponent, two_high, ow.fma(exponent, two_low, near_one * scale))
        special = -inf if x == 0.0 else nan if x < 0.0 else x
        return result if (x > 0.0) & (x < inf) else special

    return log


def _register(format: Format) -> None:
    dtypes, huge, ln2 = (format.name,), 2.0 ** (format.mantissa + 2), float(LN2)
    ow.scalar_body(math.log, np.log, dtypes=dtypes)(_logarithm(format, Fraction(1)))
    ow.scalar_body(math.log2, np.log2, dtypes=dtypes)(_logarithm(format, LN2))
    ow.scalar_body(math.log10, np.log10, dtypes=dtypes)(_logarithm(format, LN10))

    @ow.scalar_body(math.asinh, np.arcsinh, dtypes=dtypes)
    def asinh(x: Any) -> Any:
        a = abs(x)
        grown, doubled = (a, ln2) if a > huge else (a + a * a / (1.0 + math.sqrt(ow.fma(a, a, 1.0))), 0.0)
        return math.copysign(math.log1p(grown) + doubled, x)

    @ow.scalar_body(math.acosh, np.arccosh, dtypes=dtypes)
    def acosh(x: Any) -> Any:
        t = x - 1.0
        grown, doubled = (x, ln2) if x > huge else (t + math.sqrt(ow.fma(t, t, t + t)), 0.0)
        return math.nan if x < 1.0 else math.log1p(grown) + doubled


@ow.scalar_body(math.log1p, np.log1p)
def log1p(x: Any) -> Any:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded  # NaN where the logarithm is infinite
    return math.copysign(math.log(rounded) + (lost if lost == lost else 0.0), x)


@ow.scalar_body(math.atanh, np.arctanh)
def atanh(x: Any) -> Any:
    a = abs(x)
    return math.copysign(0.5 * math.log1p((a + a) / (1.0 - a)), x)


_register(SINGLE)
_register(DOUBLE)


@ow.scalar_body(math.log)
def log_to_base(x: Any, base: Any) -> Any:
    return np.log(x) / np.log(base)


ow.scalar_body(np.logaddexp)(logaddexp.function)
