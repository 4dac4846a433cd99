"""Exponentials and the hyperbolic functions: x = n ln(2) + r gives exp(x) = 2**n * (1 + q), with q small."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.coefficients import EXP
from opweave_math.bodies.formats import DOUBLE, LN2, SINGLE, Format


def _register(format: Format) -> None:
    name, _, mantissa, bias = format
    terms, rounder, (ln2_high, ln2_low) = EXP[format], format.rounder, format.split(LN2, 11)
    ln2, log2_e = float(LN2), float(1 / LN2)
    highest, lowest = bias + 1.25, -(bias + mantissa + 2.0)  # powers of two that overflow and underflow
    overflow, underflow, saturated = highest * ln2, lowest * ln2, (mantissa + 4) * ln2
    biased, negligible = rounder + bias, 2.0 ** -(mantissa + 2)

    def reduced(x: Any) -> Any:
        """2**n / 4, which cannot overflow, and q."""
        shifted = ow.fma(x, log2_e, biased)
        n = shifted - biased
        r = ow.fma(n, -ln2_low, ow.fma(n, -ln2_high, x))
        return ow.from_bits(ow.to_bits(shifted - 2.0) << mantissa, x), ow.fma(
            r * r, ow.polynomial(r, terms), r
        )

    @ow.scalar_body(math.exp, np.exp, dtypes=(name,))
    def exp(x: Any) -> Any:
        if x < underflow:  # as under a mask; a product that underflows is slow, and a NaN in its place is not
            return 0.0
        x = overflow if x > overflow else x
        n = ow.fma(x, log2_e, rounder) - rounder
        r = ow.fma(n, -ln2_low, ow.fma(n, -ln2_high, x))
        half = ow.fma(n, 0.5, biased)  # two factors, since 2**n alone may not be a normal number
        first = ow.from_bits(ow.to_bits(half) << mantissa, x)
        second = ow.from_bits(ow.to_bits(n - half + 2.0 * biased) << mantissa, x)
        return ow.fma(ow.fma(r * r, ow.polynomial(r, terms), r), first, first) * second

    @ow.scalar_body(math.exp2, np.exp2, dtypes=(name,))
    def exp2(x: Any) -> Any:
        x = highest if x > highest else x
        x = lowest if x < lowest else x
        n = (x + rounder) - rounder
        r = (x - n) * ln2
        half = ow.fma(n, 0.5, biased)
        first = ow.from_bits(ow.to_bits(half) << mantissa, x)
        second = ow.from_bits(ow.to_bits(n - half + 2.0 * biased) << mantissa, x)
        return ow.fma(ow.fma(r * r, ow.polynomial(r, terms), r), first, first) * second

    @ow.scalar_body(math.expm1, np.expm1, dtypes=(name,))
    def expm1(x: Any) -> Any:
        quarter, q = reduced(overflow if x > overflow else -saturated if x < -saturated else x)
        return x if abs(x) < negligible else 4.0 * ow.fma(q, quarter, quarter - 0.25)

    @ow.scalar_body(math.tanh, np.tanh, dtypes=(name,))
    def tanh(x: Any) -> Any:
        twice = abs(x + x)
        twice = saturated if twice > saturated else twice
        shifted = ow.fma(twice, log2_e, biased)
        n = shifted - biased
        r = ow.fma(n, -ln2_low, ow.fma(n, -ln2_high, twice))
        scale = ow.from_bits(ow.to_bits(shifted) << mantissa, x)
        grown = ow.fma(ow.fma(r * r, ow.polynomial(r, terms), r), scale, scale - 1.0)  # exp(2|x|) - 1
        return math.copysign(grown / (grown + 2.0), x)

    @ow.scalar_body(math.sinh, np.sinh, dtypes=(name,))
    def sinh(x: Any) -> Any:
        quarter, q = reduced(overflow + ln2 if abs(x) > overflow + ln2 else abs(x))
        grown = ow.fma(q, quarter, quarter - 0.25)  # (exp|x| - 1) / 4
        return x if abs(x) < negligible else math.copysign(2.0 * grown + 0.5 * grown / (grown + 0.25), x)

    @ow.scalar_body(math.cosh, np.cosh, dtypes=(name,))
    def cosh(x: Any) -> Any:
        quarter, q = reduced(overflow + ln2 if abs(x) > overflow + ln2 else abs(x))
        grown = ow.fma(q, quarter, quarter)  # exp|x| / 4
        return 2.0 * grown + 0.125 / grown


_register(SINGLE)
_register(DOUBLE)
