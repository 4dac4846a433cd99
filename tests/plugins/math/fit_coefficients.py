"""Prints opweave_math/bodies/coefficients.py. Run it after changing a range or a formula below.

Each polynomial is a weighted least-squares fit at Chebyshev points, of the lowest degree that keeps the
error in the finished function below a third of the last place.
"""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np

_POINTS = 100
_FORMATS = {"SINGLE": np.float32, "DOUBLE": np.float64}


class Fit(NamedTuple):
    formula: str
    function: Callable
    weight: Callable  # the relative error in the finished function for a unit error in the polynomial
    span: tuple


def _odd(name, function, high):
    """f(r) = r + r³ P(r²)"""
    return Fit(
        f"({name}(r) - r) / r³ in r², for |r| <= {float(high):.4g}",
        lambda z: (function(mp.sqrt(z)) - mp.sqrt(z)) / z**1.5,
        lambda z: z**1.5 / function(mp.sqrt(z)),
        (0, high**2),
    )


def fits(single):
    half_ln2, eighth_turn = mp.log(2) / 2 * 1.001, mp.pi / 4 * 1.003
    erf_limit, erfc_limit = (4, 10.25) if single else (6, 27.5)

    def erfc_argument(t):
        return 3 * (1 + t) / (1 - t)

    def erfc_scaled(t):
        a = erfc_argument(t)
        return (1 + 2 * a) * mp.exp(a * a) * mp.erfc(a)

    def stirling_remainder(a):
        return mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2

    return {
        "EXP": Fit(
            "(exp(r) - 1 - r) / r², for |r| <= ln(2) / 2",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r * r / abs(mp.expm1(r)),
            (-half_ln2, half_ln2),
        ),
        "LOG": Fit(
            "(2 atanh(s) / s - 2) / s² in s², for |s| <= 0.1716",
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
            lambda z: z / 2,
            (0, mp.mpf(0.1716) ** 2),
        ),
        "SIN": _odd("sin", mp.sin, eighth_turn),
        "COS": Fit(
            "(cos(r) - 1) / r² in r², for |r| <= pi / 4",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            (0, eighth_turn**2),
        ),
        "TAN": _odd("tan", mp.tan, eighth_turn),
        "ASIN": _odd("asin", mp.asin, mp.mpf(0.5)),
        "ATAN": _odd("atan", mp.atan, mp.mpf(1)),
        "ERF": Fit(
            "erf(a) / a - 1 in a², for a <= 1",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            (0, 1),
        ),
        "ERF_TAIL": Fit(
            "the fourth root of erfc(a) in a - 1, from a = 1 to where erf rounds to 1",
            lambda t: mp.erfc(t + 1) ** 0.25,
            lambda t: 4 * mp.erfc(t + 1) ** 0.75,
            (0, erf_limit - 1),
        ),
        "ERFC": Fit(
            "((1 + 2a) exp(a²) erfc(a) - 1) / w in 2w - 1, with w = a / (a + 3), up to where erfc underflows",
            lambda t: (erfc_scaled(t) - 1) * 2 / (1 + t),
            lambda t: (1 + t) / 2 / erfc_scaled(t),
            (-1, (erfc_limit - 3) / mp.mpf(erfc_limit + 3)),
        ),
        "SINPI": Fit(
            "(sin(pi r) / pi - r) / r³ in r², for |r| <= 1/2",
            lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.sincpi(mp.sqrt(z)),
            (0, 0.25),
        ),
        "LGAMMA": Fit(
            "lgamma(2 + r) / r, for -3/4 <= r <= 1/4",
            lambda r: mp.loggamma(2 + r) / r,
            lambda r: r / mp.loggamma(2 + r),
            (-0.75, 0.25),
        ),
        "STIRLING": Fit(
            "a (lgamma(a) - (a - 1/2) log(a) + a - log(2 pi) / 2) in 1 / a², for a >= 4.25",
            lambda z: stirling_remainder(z**-0.5) * z**-0.5,
            mp.sqrt,
            (0, 4.25**-2),
        ),
    }


def coefficients(fit, real):
    low, high = fit.span
    points = [low + (high - low) * (1 + mp.cospi(mp.mpf(i + 0.5) / _POINTS)) / 2 for i in range(_POINTS)]
    weights = [fit.weight(x) for x in points]
    left = [w * fit.function(x) for w, x in zip(weights, points, strict=True)]
    # Gram-Schmidt on the weighted powers: each new degree takes its share of what is left to fit.
    basis, total = [], []
    while max(map(abs, left)) > float(np.finfo(real).epsneg) / 3:
        column = [w * x ** len(basis) for w, x in zip(weights, points, strict=True)]
        powers = [0] * len(basis) + [1]
        for other, its_powers in basis:
            share = mp.fdot(column, other) / mp.fdot(other, other)
            column = [a - share * b for a, b in zip(column, other, strict=True)]
            powers[: len(its_powers)] = [a - share * b for a, b in zip(powers, its_powers, strict=False)]
        basis.append((column, powers))
        share = mp.fdot(left, column) / mp.fdot(column, column)
        left = [a - share * b for a, b in zip(left, column, strict=True)]
        total = [a + share * b for a, b in zip([*total, 0], powers, strict=True)]
    return [str(real(float(c))) for c in reversed(total)]


def source():
    lines = [
        '"""Polynomials, highest power first. Written by tests/plugins/math/fit_coefficients.py."""',
        "",
        "from opweave_math.bodies.formats import DOUBLE, SINGLE",
        "",
        "# fmt: off",
    ]
    with mp.workdps(80):
        for name, fit in fits(single=True).items():
            lines += [f"# {fit.formula}", f"{name} = {{"]
            for format, real in _FORMATS.items():
                numbers = ", ".join(coefficients(fits(real is np.float32)[name], real)) + ","
                rows = textwrap.wrap(numbers, 100, break_on_hyphens=False)
                lines += [f"    {format}: (", *(f"        {row}" for row in rows), "    ),"]
            lines.append("}")
    return "\n".join([*lines, "# fmt: on", ""])


if __name__ == "__main__":
    print(source(), end="")
