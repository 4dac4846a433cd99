"""pow, hypot and fmod. For float32, pow and fmod work in float64; for float64, on halves of numbers."""

import math
import operator
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.coefficients import EXP
from opweave_math.bodies.formats import DOUBLE, LN2, SINGLE, Format

_HALF, _THIRD = -(1 << 27), -(1 << 36)  # masks that leave 26 and 17 bits, whose products are exact
_ATANH = tuple(2 / n for n in range(27, 3, -2))  # (2 atanh(s) - 2 s - 2 s³ / 3) / s⁵ in s²
_LN2_HIGH, _LN2_LOW = DOUBLE.split(LN2, 11)
_EXP, _LOG2_E, _ROUNDER, _BIASED = EXP[DOUBLE], float(1 / LN2), DOUBLE.rounder, DOUBLE.rounder + DOUBLE.bias


def _with_sign(x: Any, y: Any, grown: Any) -> Any:
    """x ** y, given exp(y * log|x|)."""
    whole = np.floor(y) == y
    size = 1.0 if (y == 0.0) | (x == 1.0) | ((x == -1.0) & whole) else grown
    signed = math.copysign(size, x) if whole & (2.0 * np.floor(0.5 * y) != y) else size
    return math.nan if (x < 0.0) & (x > -math.inf) & ~whole else signed


@ow.scalar_body(math.pow, np.power, operator.pow, dtypes=("float32",))
def pow(base: Any, power: Any) -> Any:
    x, y = np.float32(base), np.float32(power)
    return _with_sign(x, y, np.float32(math.exp(np.float64(y) * math.log(np.float64(abs(x))))))


def _long_log(a: Any) -> Any:
    """log(a) to 64 bits, as a number of 26 bits and a small rest."""
    normal, offset = (a * 2.0**52, 52.0) if a < 2.0**-1022 else (a, 0.0)
    shift = (ow.to_bits(normal) - ow.to_bits(0.7071067811865476)) >> 52
    n, f = shift - offset, ow.from_bits(ow.to_bits(normal) - (shift << 52), a) - 1.0  # a = 2**n (1 + f)
    # log(1 + f) = 2 atanh(f / (2 + f)) = 2 atanh(s) + 2 atanh(d), where s is short and d is tiny
    s, f_high = ow.from_bits(ow.to_bits(f / (2.0 + f)) & _THIRD, a), ow.from_bits(ow.to_bits(f) & _HALF, a)
    d = (f - 2.0 * s - s * f_high - s * (f - f_high)) / ow.fma(-f, s, 2.0 + f)
    cube = s * s * s
    cubic = ow.from_bits(ow.to_bits(cube * (2.0 / 3.0)) & _HALF, a)
    near = 2.0 * s + cubic
    total = n * _LN2_HIGH + near
    lost = (2.0 * s - near + cubic) + (n * _LN2_HIGH - total + near) + n * _LN2_LOW
    small = ow.fma(2.0 * cube - 3.0 * cubic, 1.0 / 3.0, d * ow.fma(d * d, 2.0 / 3.0, 2.0)) + lost
    rest = ow.fma(cube * (s * s), ow.polynomial(s * s, _ATANH), small)
    high = ow.from_bits(ow.to_bits(total + rest) & _HALF, a)
    return high, total - high + rest


@ow.scalar_body(math.pow, np.power, operator.pow, dtypes=("float64",))
def double_pow(base: Any, power: Any) -> Any:
    """It errs by less than 1 ulp, so a power that a float can hold is exact."""
    x, y = np.float64(base), np.float64(power)
    a, y_high = abs(x), ow.from_bits(ow.to_bits(y) & _HALF, y)
    high, low = _long_log(a)
    rough = y * (-math.inf if a == 0.0 else high if a < math.inf else a)
    large, small = y_high * high, ow.fma(y, low, (y - y_high) * high)
    n = ow.fma(large, _LOG2_E, _ROUNDER) - _ROUNDER
    large, small = large - n * _LN2_HIGH, ow.fma(n, -_LN2_LOW, small)
    r = large + small
    one = 1.0 + r
    rest = ow.fma(r * r, ow.polynomial(r, _EXP), ow.fma(large - r + small, one, 1.0 - one + r))
    half = ow.fma(n, 0.5, _BIASED)  # two factors, since 2**n alone may not be a normal number
    first = ow.from_bits(ow.to_bits(half) << 52, x)
    grown = (one + rest) * first * ow.from_bits(ow.to_bits(n - half + 2.0 * _BIASED) << 52, x)
    return _with_sign(x, y, grown if abs(rough) < 750.0 else 0.0 if rough < 0.0 else rough * math.inf)


@ow.scalar_body(math.fmod, np.fmod, dtypes=("float32",))
def fmod(dividend: Any, divisor: Any) -> Any:
    x, y = np.float32(dividend), np.float32(divisor)
    times = np.trunc(np.float64(x) / np.float64(y))
    rest = np.float32(np.float64(x) - times * np.float64(y))  # exact, for a quotient of up to 26 bits
    return math.copysign(rest, x) if (abs(times) < 2.0**26) & (abs(y) < math.inf) else np.fmod(x, y)


def _short_fmod(a: Any, b: Any) -> Any:
    """The exact remainder of positive numbers whose quotient has at most 26 bits."""
    times, high = np.trunc(a / b), ow.from_bits(ow.to_bits(b) & _HALF, b)
    rest = a - times * high - times * (b - high)
    return rest + b if rest < 0.0 else rest  # the quotient was rounded up to a whole number


@ow.scalar_body(math.fmod, np.fmod, dtypes=("float64",))
def double_fmod(dividend: Any, divisor: Any) -> Any:
    x, y = np.float64(dividend), np.float64(divisor)
    a, b = abs(x), abs(y)
    rest = _short_fmod(_short_fmod(a, b * 2.0**26), b)
    return math.copysign(rest, x) if (a < b * 2.0**52) & (b < 2.0**960) else np.fmod(x, y)


def _register(format: Format) -> None:
    name, real, _, bias = format
    large, lift = 2.0 ** (2 * bias // 5), 2.0 ** (7 * bias // 10)  # so that no square leaves the range

    @ow.scalar_body(math.hypot, np.hypot, dtypes=(name,))
    def hypot(x: Any, y: Any) -> Any:
        a, b = abs(real(x)), abs(real(y))
        scale, back = (1.0 / lift, lift) if a + b > large else (1.0, 1.0)
        scale, back = (lift, 1.0 / lift) if a + b < 1.0 / large else (scale, back)
        a, b = a * scale, b * scale
        return math.inf if (a == math.inf) | (b == math.inf) else math.sqrt(ow.fma(a, a, b * b)) * back


_register(SINGLE)
_register(DOUBLE)
