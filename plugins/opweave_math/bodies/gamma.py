"""The gamma function and its logarithm: a recurrence from near 2, Stirling's series, and the reflection."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.coefficients import LGAMMA, SINPI, STIRLING
from opweave_math.bodies.formats import DOUBLE, LN2, SINGLE, Format

_STIRLING_CONSTANT = 0.41893853320467274178  # (log(2 pi) - 1) / 2
_ATANH = tuple(2 / n for n in range(25, 1, -2))  # (2 atanh(s) / s - 2) / s² in s²
_LN2_HIGH, _LN2_LOW = DOUBLE.split(LN2, 29)
_COARSE = DOUBLE.rounder * 2.0**-24  # adding it rounds to a multiple of 2**-24
_LGAMMA, _SINPI, _STIRLING = LGAMMA[DOUBLE], SINPI[DOUBLE], STIRLING[DOUBLE]


def _register(format: Format) -> None:
    near_two, sines, remainder = LGAMMA[format], SINPI[format], STIRLING[format]
    negligible = 2.0 ** -(format.mantissa + 2)

    @ow.scalar_body(math.lgamma, dtypes=(format.name,))
    def lgamma(x: Any) -> Any:
        a = abs(x)
        whole = np.ceil(a - 0.25)
        r = a - whole
        below = a if a > 0.25 else ow.fma(a, a, a)
        above = 1.0 if a <= 2.25 else a - 1.0 if a <= 3.25 else (a - 1.0) * (a - 2.0)
        logged = math.log(a if a > 4.25 else above if a > 1.25 else below)
        near = ow.fma(r, ow.polynomial(r, near_two), logged if a > 1.25 else -logged)
        t = 1.0 / a
        far = ow.fma(a - 0.5, logged - 1.0, ow.fma(t, ow.polynomial(t * t, remainder), _STIRLING_CONSTANT))
        value = far if a > 4.25 else near
        turn = abs(a - np.rint(a))
        sine = ow.fma(turn * (turn * turn), ow.polynomial(turn * turn, sines), turn)
        reflected = -math.log(a * sine) - value if turn > 0.0 else math.inf
        return reflected if x < -negligible else value


_register(SINGLE)
_register(DOUBLE)


@ow.scalar_body(math.gamma, dtypes=("float32",))
def single_gamma(x: Any) -> Any:
    size = np.float32(math.exp(math.lgamma(np.float64(x))))
    below = np.floor(x)
    if x < 0.0:
        return math.nan if below == x else size if 2.0 * np.floor(0.5 * below) == below else -size
    return math.copysign(size, x)


def _stirling_exponent(a: Any) -> Any:
    """lgamma(a) as an exact product and a small rest. Its rounding as one float would cost 700 ulp."""
    n = (ow.to_bits(a) - ow.to_bits(0.7071067811865476)) >> 52
    f = ow.from_bits(ow.to_bits(a) - (n << 52), a) - 1.0  # a = 2**n (1 + f)
    s = f / (2.0 + f)
    s_high, f_high = (s + _COARSE) - _COARSE, (f + _COARSE) - _COARSE
    s_low = (f - 2.0 * s_high - s_high * f_high - s_high * (f - f_high)) / (2.0 + f)
    log_high = n * _LN2_HIGH + 2.0 * s_high - 1.0
    log_low = ow.fma(s * (s * s), ow.polynomial(s * s, _ATANH), n * _LN2_LOW + 2.0 * s_low)
    power, t = a - 0.5, 1.0 / a
    power_high = np.float64(np.float32(power))
    rest = ow.fma(t, ow.polynomial(t * t, _STIRLING), _STIRLING_CONSTANT)
    return power_high * log_high, ow.fma(power, log_low, ow.fma(power - power_high, log_high, rest))


@ow.scalar_body(math.gamma, dtypes=("float64",))
def double_gamma(x: Any) -> Any:
    a = 200.0 if abs(x) > 200.0 else abs(x)
    r, even, odd = a - np.ceil(a - 0.25), 1.0, 1.0
    for k in range(1, 22, 2):  # as far as factorials are exact
        odd *= a - k if a - k > 1.25 else 1.0
        even *= a - (k + 1) if a - k > 2.25 else 1.0
    large, small = _stirling_exponent(a)
    far = a > 23.25
    half = math.exp(0.5 * large if far else 0.0)  # its square may overflow before the result does
    rest = math.exp(small if far else r * ow.polynomial(r, _LGAMMA))
    rest *= half if far else odd * even
    below = 1.0 if a > 1.25 else a if a > 0.25 else ow.fma(a, a, a)
    if not x < 0.0:
        return math.copysign(rest / below * half, x)
    whole = np.rint(x)
    turn = x - whole
    sine = ow.fma(turn * (turn * turn), ow.polynomial(turn * turn, _SINPI), turn)
    sine = sine if 2.0 * np.floor(0.5 * whole) == whole else -sine
    return below / a / (rest * sine) / half if turn != 0.0 else math.nan
