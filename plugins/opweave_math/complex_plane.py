"""Circular and hyperbolic functions of one complex number, with the array API standard's values at infinity
and NaN, which Numba's lack. Each circular one is its hyperbolic one, a quarter turn away.
"""

import cmath
import math
from typing import Any

import numpy as np


def _times_j(z: Any) -> Any:
    return complex(-z.imag, z.real)  # a product would make NaN of 0 * inf


def _over_j(z: Any) -> Any:
    return complex(z.imag, -z.real)


def cosh(z: Any) -> Any:
    a, b = z.real, z.imag
    if b == 0:
        return complex(math.cosh(a), math.copysign(1.0, a) * b)
    if not math.isfinite(b):
        return complex(math.inf if math.isinf(a) else math.nan, 0.0 if a == 0 else math.nan)
    return complex(math.cosh(a) * math.cos(b), math.sinh(a) * math.sin(b))


def sinh(z: Any) -> Any:
    a, b = z.real, z.imag
    if b == 0:
        return complex(math.sinh(a), b)
    if not math.isfinite(b):
        return complex(a if (a == 0) | math.isinf(a) else math.nan, math.nan)
    return complex(math.sinh(a) * math.cos(b), math.cosh(a) * math.sin(b))


def tanh(z: Any) -> Any:
    a, b = z.real, z.imag
    if (b == 0) | math.isinf(a):
        return complex(math.tanh(a), math.copysign(0.0, b))
    if (a == 0) & (not math.isfinite(b)):
        return complex(a, math.nan)
    return cmath.tanh(z)  # Numba's ufunc gives inf / inf far from the origin


def acos(z: Any) -> Any:
    return complex(math.pi / 2, math.nan) if (z.real == 0) & math.isnan(z.imag) else np.arccos(z)


def acosh(z: Any) -> Any:
    angle = acos(z)
    return complex(abs(angle.imag), math.copysign(angle.real, z.imag))


def asinh(z: Any) -> Any:
    return z if math.isnan(z.real) & (z.imag == 0) else np.arcsinh(z)


def atanh(z: Any) -> Any:
    a, b = z.real, z.imag
    if (a == 0) & math.isnan(b):
        return z
    return complex(a, a) if math.isnan(a) & math.isfinite(b) else np.arctanh(z)


def cos(z: Any) -> Any:
    return cosh(_times_j(z))


def sin(z: Any) -> Any:
    return _over_j(sinh(_times_j(z)))


def tan(z: Any) -> Any:
    return _over_j(tanh(_times_j(z)))


def asin(z: Any) -> Any:
    return _over_j(asinh(_times_j(z)))


def atan(z: Any) -> Any:
    return _over_j(atanh(_times_j(z)))
