"""pow, hypot and fmod. For float32, pow and fmod work in float64; for float64 they call the C library."""

import math
import operator
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.formats import DOUBLE, SINGLE, Format


@ow.scalar_body(math.pow, np.power, operator.pow, dtypes=("float32",))
def pow(base: Any, power: Any) -> Any:
    x, y = np.float32(base), np.float32(power)
    grown = np.float32(math.exp(np.float64(y) * math.log(np.float64(abs(x)))))
    whole = np.floor(y) == y
    size = 1.0 if (y == 0.0) | (x == 1.0) | ((x == -1.0) & whole) else grown
    signed = math.copysign(size, x) if whole & (2.0 * np.floor(0.5 * y) != y) else size
    return math.nan if (x < 0.0) & (x > -math.inf) & ~whole else signed


@ow.scalar_body(math.fmod, np.fmod, dtypes=("float32",))
def fmod(dividend: Any, divisor: Any) -> Any:
    x, y = np.float32(dividend), np.float32(divisor)
    times = np.trunc(np.float64(x) / np.float64(y))
    rest = np.float32(np.float64(x) - times * np.float64(y))  # exact, for a quotient of up to 26 bits
    return math.copysign(rest, x) if (abs(times) < 2.0**26) & (abs(y) < math.inf) else np.fmod(x, y)


@ow.scalar_body(math.fmod, dtypes=("float64",))
def _(dividend: Any, divisor: Any) -> Any:
    return np.fmod(dividend, divisor)  # Numba has only NumPy's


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
