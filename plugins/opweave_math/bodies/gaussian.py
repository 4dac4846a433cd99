"""The error function and its complement."""

import math
from typing import Any

import opweave as ow
from opweave_math.bodies.coefficients import ERF, ERF_TAIL, ERFC, EXP
from opweave_math.bodies.formats import DOUBLE, LN2, SINGLE, Format

_LIMITS = {SINGLE: (4.0, 10.25), DOUBLE: (6.0, 27.5)}  # from where erf rounds to 1, and erfc to 0


def _register(format: Format) -> None:
    name, _, mantissa, bias = format
    centre, tail, scaled, exp_terms = ERF[format], ERF_TAIL[format], ERFC[format], EXP[format]
    (saturated, vanished), rounder = _LIMITS[format], format.rounder
    log2_e, (ln2_high, ln2_low) = float(1 / LN2), format.split(LN2, 11)
    coarse = rounder * 2.0 ** (5 - mantissa // 2)  # rounds a number below 32 to one whose square is exact
    lifted, lowered = rounder + bias + 96, 2.0**-96  # keeps 2**n a normal number until the last step

    @ow.scalar_body(math.erf, dtypes=(name,))
    def erf(x: Any) -> Any:
        a = saturated if abs(x) > saturated else abs(x)
        root = ow.polynomial(a - 1.0, tail)
        far = ow.fma(-root * root, root * root, 1.0)
        return math.copysign(far if a > 1.0 else ow.fma(a, ow.polynomial(a * a, centre), a), x)

    @ow.scalar_body(math.erfc, dtypes=(name,))
    def erfc(x: Any) -> Any:
        # erfc(a) = exp(-a²) (1 + p) / (1 + 2a). Rounding a² would cost exp hundreds of ulp, so it is split.
        a = vanished if abs(x) > vanished else abs(x)
        high = (a + coarse) - coarse
        shifted = ow.fma(-a * a, log2_e, lifted)
        n = shifted - lifted
        r = ow.fma(n, -ln2_high, -high * high) - ow.fma(a - high, a + high, n * ln2_low)
        q = ow.fma(r * r, ow.polynomial(r, exp_terms), r)
        w = a / (a + 3.0)
        p = w * ow.polynomial(ow.fma(w, 2.0, -1.0), scaled)
        scale = ow.from_bits(ow.to_bits(shifted) << mantissa, x)
        value = ow.fma(ow.fma(p, q, p) + q, scale, scale) / ow.fma(a, 2.0, 1.0) * lowered
        return 2.0 - value if x < 0.0 else value


_register(SINGLE)
_register(DOUBLE)
