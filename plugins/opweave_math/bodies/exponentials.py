"""exp, tanh and log. The coefficients are Chebyshev fits (mpmath.chebyfit) on the reduced ranges."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.formats import DOUBLE, SINGLE, Format, polynomial

# (exp(r) - 1 - r) / r² for |r| <= ln(2) / 2
_EXP = {
    SINGLE: (0.0013926250831497611, 0.008363232883682618, 0.04166655421298415, 0.16666576666119928, 0.5),
    DOUBLE: (
        2.09147553258932e-09, 2.5105312729622103e-08, 2.755727347871858e-07, 2.755725517000089e-06,
        2.480158732567746e-05, 0.0001984126987500228, 0.0013888888888883711, 0.008333333333326084,
        0.04166666666666667, 0.1666666666666667, 0.5,
    ),
}  # fmt: skip
# (2 atanh(s) / s - 2) / s² in s², for |s| <= 0.1716
_LOG = {
    SINGLE: (0.29580046168312196, 0.3998877843365144, 0.6666668504478588),
    DOUBLE: (
        0.14616576421644387, 0.15331711346672997, 0.18182889433757515, 0.22222211130560726,
        0.28571428626001427, 0.3999999999989945, 0.666666666666667,
    ),
}  # fmt: skip
# ln(2) as a part with few bits, whose multiples are exact even without a fused multiply-add, and the rest
_LN2 = {
    SINGLE: (0.693145751953125, 1.4286068203094173e-06),
    DOUBLE: (0.6931471803691238, 1.9082149292705877e-10),
}


def _register(format: Format) -> None:
    name, real, integer, mantissa, bias = format
    exp_terms, log_terms, (ln2_high, ln2_low) = _EXP[format], _LOG[format], _LN2[format]
    rounder = 1.5 * 2.0**mantissa  # adding it leaves the nearest integer in the low bits
    rounder_bits = int(real(rounder).view(integer))
    overflow, underflow = (bias + 2) * math.log(2), -(bias + mantissa + 2) * math.log(2)
    saturated = (mantissa + 4) * math.log(2) / 2
    smallest, lift = 2.0 ** (1 - bias), 2.0**mantissa
    root_half_bits = int(real(math.sqrt(0.5)).view(integer))

    def power_of_two(n: Any) -> Any:
        return integer((n + bias) << mantissa).view(real)

    def reduced(x: Any) -> Any:
        """n and q with exp(x) = 2**n * (1 + q)."""
        shifted = ow.fma(x, 1.4426950408889634, rounder)
        n = shifted - rounder
        r = ow.fma(n, -ln2_low, ow.fma(n, -ln2_high, x))
        return integer(real(shifted).view(integer) - rounder_bits), ow.fma(r * r, polynomial(r, exp_terms), r)

    @ow.scalar_body(math.exp, np.exp, dtypes=(name,))
    def exp(x: Any) -> Any:
        x = overflow if x > overflow else x
        n, q = reduced(underflow if x < underflow else x)
        half = integer(n >> 1)  # two factors, since 2**n alone may not be a normal number
        scale = power_of_two(half)
        return ow.fma(q, scale, scale) * power_of_two(n - half)

    @ow.scalar_body(math.tanh, np.tanh, dtypes=(name,))
    def tanh(x: Any) -> Any:
        size = abs(x)
        n, q = reduced(2.0 * (saturated if size > saturated else size))
        scale = power_of_two(n)
        grown = ow.fma(q, scale, scale - 1.0)  # exp(2|x|) - 1
        return math.copysign(grown / (grown + 2.0), x)

    @ow.scalar_body(math.log, np.log, dtypes=(name,))
    def log(x: Any) -> Any:
        tiny = x < smallest
        bits = real(x * lift if tiny else x).view(integer)
        # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
        n = integer(integer(bits - root_half_bits) >> mantissa)
        f = integer(bits - (n << mantissa)).view(real) - 1.0
        s = f / (2.0 + f)
        near_one = ow.fma(-s, ow.fma(-s * s, polynomial(s * s, log_terms), f), f)
        exponent = real(n) - (real(mantissa) if tiny else 0.0)
        result = ow.fma(exponent, ln2_high, ow.fma(exponent, ln2_low, near_one))
        special = -math.inf if x == 0 else math.nan if x < 0 else x
        return result if (x > 0) & (x < math.inf) else special


_register(SINGLE)
_register(DOUBLE)
