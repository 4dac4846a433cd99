"""The circular functions and their inverses."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave_math.bodies.coefficients import ASIN, ATAN, COS, SIN, TAN
from opweave_math.bodies.formats import DOUBLE, PI, SINGLE, Format

# Up to 2**this many quarter turns are subtracted exactly. The rare lanes beyond go to the C library.
_TURN_BITS = {SINGLE: 13, DOUBLE: 26}


def _wave(format: Format, exact: Any, ahead: int) -> Any:
    """The sine of an angle that is `ahead` quarter turns further on."""
    sines, cosines, per_quarter = SIN[format], COS[format], float(2 / PI)
    a, b, c, d, e = format.split(PI / 2, _TURN_BITS[format], 5)
    rounder, limit = format.rounder + ahead, 1.5 * 2.0 ** _TURN_BITS[format]

    def wave(x: Any) -> Any:
        shifted = ow.fma(x, per_quarter, rounder)
        n, quadrant = shifted - rounder, ow.to_bits(shifted)
        r = ow.fma(n, -e, ow.fma(n, -d, ow.fma(n, -c, ow.fma(n, -b, ow.fma(n, -a, x)))))
        z = r * r
        sine = math.copysign(ow.fma(r * z, ow.polynomial(z, sines), r), r)  # for the sake of -0.0
        value = ow.fma(z, ow.polynomial(z, cosines), 1.0) if quadrant & 1 else sine
        value = -value if quadrant & 2 else value
        return exact(x) if abs(x) > limit else value

    return wave


def _register(format: Format) -> None:
    dtypes, real, rounder, per_quarter = (format.name,), format.real, format.rounder, float(2 / PI)
    tangents, arcsines, arctangents = TAN[format], ASIN[format], ATAN[format]
    a, b, c, d, e = format.split(PI / 2, _TURN_BITS[format], 5)
    limit, (right_high, right_low) = 1.5 * 2.0 ** _TURN_BITS[format], format.split(PI / 2, 0)
    ow.scalar_body(math.sin, np.sin, dtypes=dtypes)(_wave(format, math.sin, 0))
    ow.scalar_body(math.cos, np.cos, dtypes=dtypes)(_wave(format, math.cos, 1))

    @ow.scalar_body(math.tan, np.tan, dtypes=dtypes)
    def tan(x: Any) -> Any:
        shifted = ow.fma(x, per_quarter, rounder)
        n = shifted - rounder
        near = ow.fma(n, -b, ow.fma(n, -a, x))  # exact
        r = ow.fma(n, -d, ow.fma(n, -c, near))
        lost = ow.fma(n, -e, ow.fma(n, -d, ow.fma(n, -c, near - r)))  # tan magnifies the rounding of r
        r, lost = (r, lost) if abs(r) > 0.125 else (ow.fma(n, -e, r), 0.0)
        z = r * r
        value = math.copysign(r + ow.fma(r * z, ow.polynomial(z, tangents), ow.fma(lost, z, lost)), r)
        value = -1.0 / value if ow.to_bits(shifted) & 1 else value
        return math.tan(x) if abs(x) > limit else value

    def folded_asin(size: Any) -> Any:
        """asin(size) up to 1/2, and beyond that acos(size), which is 2 asin(sqrt((1 - size) / 2))."""
        z = 0.5 - 0.5 * size if size > 0.5 else size * size
        r = 2.0 * math.sqrt(z) if size > 0.5 else size
        return ow.fma(r * z, ow.polynomial(z, arcsines), r)

    @ow.scalar_body(math.asin, np.arcsin, dtypes=dtypes)
    def asin(x: Any) -> Any:
        angle = folded_asin(abs(x))
        return math.copysign(right_high - angle + right_low if abs(x) > 0.5 else angle, x)

    @ow.scalar_body(math.acos, np.arccos, dtypes=dtypes)
    def acos(x: Any) -> Any:
        angle = math.copysign(folded_asin(abs(x)), x)
        if abs(x) <= 0.5:
            return right_high - (angle - right_low)
        return angle if x > 0.0 else 2.0 * right_high + (angle + 2.0 * right_low)

    @ow.scalar_body(math.atan, np.arctan, dtypes=dtypes)
    def atan(x: Any) -> Any:
        steep = abs(x) > 1.0
        r = 1.0 / abs(x) if steep else abs(x)
        angle = ow.fma(r * (r * r), ow.polynomial(r * r, arctangents), r)
        return math.copysign(right_high - (angle - right_low) if steep else angle, x)

    @ow.scalar_body(math.atan2, np.arctan2, dtypes=dtypes)
    def atan2(y: Any, x: Any) -> Any:
        rise, run = abs(real(y)), abs(real(x))
        small, large = (run, rise) if rise > run else (rise, run)
        r = small / large if small != large else 0.0 if large == 0.0 else 1.0  # neither 0 / 0 nor inf / inf
        angle = ow.fma(r * (r * r), ow.polynomial(r * r, arctangents), r)
        angle = right_high - (angle - right_low) if rise > run else angle
        behind = ow.to_bits(real(x)) < 0
        return math.copysign(2.0 * right_high - (angle - 2.0 * right_low) if behind else angle, real(y))


_register(SINGLE)
_register(DOUBLE)
