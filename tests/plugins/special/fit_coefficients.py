"""Prints opweave_special/coefficients.py. Run it after changing a range or a formula below.

The method is that of the math plugin's script. Most polynomials are in a variable t that spans [-1, 1].
"""

import functools
import runpy
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

_MATH = runpy.run_path(str(Path(__file__).parents[1] / "math" / "fit_coefficients.py"))
Fit, coefficients = _MATH["Fit"], _MATH["coefficients"]


def relative(formula, function, span=(-1, 1)):
    """A fit of which the finished function is a multiple."""
    function = functools.cache(function)
    return Fit(formula, function, lambda t: 1 / abs(function(t)), span)


def absolute(formula, function, span=(-1, 1), weight=lambda _: 1):
    return Fit(formula, functools.cache(function), weight, span)


def gamma_fits():
    root = mp.findroot(mp.digamma, 1.46)
    return {
        "DIGAMMA": relative(
            "a digamma(a) / (a - its root) in a - 3/2, for 1 <= a <= 2",
            lambda t: (t + 1.5) * mp.digamma(t + 1.5) / (t + 1.5 - root),
            (-0.5, 0.5),
        ),
        "DIGAMMA_TAIL": absolute(
            "a² (log(a) - 1 / 2a - digamma(a)) in 1 / a², for a >= 4",
            lambda z: (-mp.log(z) / 2 - mp.sqrt(z) / 2 - mp.digamma(z**-0.5)) / z,
            (0, 1 / 16),
            lambda z: z,
        ),
        "TRIGAMMA_TAIL": absolute(
            "a³ (trigamma(a) - 1 / a - 1 / 2a²) in 1 / a², for a >= 4",
            lambda z: (mp.psi(1, z**-0.5) - mp.sqrt(z) - z / 2) / z**1.5,
            (0, 1 / 16),
            lambda z: z,
        ),
        "COTANGENT": relative(
            "pi r cot(pi r) / (1 - 4 r²) in r², for |r| <= 1/2",
            lambda z: mp.pi * mp.sqrt(z) * mp.cot(mp.pi * mp.sqrt(z)) / (1 - 4 * z),
            (0, 0.25),
        ),
    }


def erfcx(a):
    return mp.exp(a * a) * mp.erfc(a)


def erfinv_ratio(w):
    """erfinv(y) / y, where w = -log(1 - y²)."""
    y = mp.sqrt(-mp.expm1(-w))
    log_tail = -w - mp.log1p(y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - log_tail, 0.9 * mp.sqrt(w)) / y


def error_fits():
    def scaled(t):
        a = 3 * (1 + t) / (1 - t)
        return (1 + 2 * a) * erfcx(a)

    def excess(t):
        z = 4 * (1 + t) / (1 - t)
        return (z + 4) * (mp.sqrt(2 / mp.pi) / erfcx(z / mp.sqrt(2)) - z)

    return {
        "ERFCX": absolute(
            "((1 + 2a) erfcx(a) - 1) / w in 2w - 1, with w = a / (a + 3)",
            lambda t: (scaled(t) - 1) * 2 / (1 + t),
            weight=lambda t: (1 + t) / 2,
        ),
        "MEAN_EXCESS": relative("(z + 4) (normal density / ndtr(-z) - z) in (z - 4) / (z + 4)", excess),
        "ERFINV": relative(
            "erfinv(y) / y in w - 2, with w = -log(1 - y²) up to 5", lambda t: erfinv_ratio(t + 2), (-2, 3)
        ),
        "ERFINV_TAIL": relative(
            "the same in sqrt(w) - 4, for 5 <= w <= 37",
            lambda t: erfinv_ratio((t + 4) ** 2),
            (5**0.5 - 4, 37**0.5 - 4),
        ),
        "ERFINV_FAR": relative(
            "the same over sqrt(w) in w^(-1/4) - 5/16, for 37 <= w <= 750",
            lambda t: erfinv_ratio((t + 0.3125) ** -4) * (t + 0.3125) ** 2,
            (750**-0.25 - 0.3125, 37**-0.25 - 0.3125),
        ),
    }


def modified_bessel_fits(n):
    def far_i(order):
        return lambda t: mp.besseli(order, x := 16 / (1 + t)) * mp.exp(-x) * mp.sqrt(x)

    def far_k(order):
        return lambda t: bessel_k(order, x := 8 / (1 - t) - 3) * mp.exp(x) * mp.sqrt(x)

    def near_k(z):
        x = mp.sqrt(z)
        return (bessel_k(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x) - n / x) / x**n

    return {
        f"I{n}": absolute(
            f"(I{n}(x){' / x - 1/2' if n else ' - 1'}) / x² in x², for |x| <= 8",
            lambda z: (mp.besseli(n, mp.sqrt(z)) / z ** (n / 2) - 0.5**n) / z,
            (0, 64),
            lambda z: z ** (1 + n / 2) / mp.besseli(n, mp.sqrt(z)),
        ),
        f"I{n}_TAIL": relative(f"sqrt(x) i{n}e(x) in 16 / x - 1, for x >= 8", far_i(n)),
        f"I{n}_SLOPE": relative(
            f"x^(3/2) times the slope of i{n}e, in the same",
            lambda t: 16 / (1 + t) * (far_i(1 - n)(t) - far_i(n)(t)) - n * far_i(n)(t),
        ),
        f"K{n}": absolute(
            ("(K1(x) - log(x) I1(x) - 1 / x) / x" if n else "K0(x) + log(x) I0(x)") + " in x², for x <= 1",
            near_k,
            (0, 1),
            lambda _: 2,
        ),
        f"K{n}_TAIL": relative(f"sqrt(x) k{n}e(x) in 1 - 8 / (x + 3), for x >= 1", far_k(n)),
        f"K{n}_SLOPE": relative(
            f"x^(3/2) times the slope of k{n}e, in the same",
            lambda t: (8 / (1 - t) - 3) * (far_k(n)(t) - far_k(1 - n)(t)) - n * far_k(n)(t),
        ),
    }


bessel_k, bessel_y = functools.cache(mp.besselk), functools.cache(mp.bessely)


def bessel_fits(n):
    def near_j(t):
        z = 8 * (1 + t)
        return (mp.besselj(n, mp.sqrt(z)) / z ** (n / 2) - 0.5**n) / z

    def near_y(t):
        x = mp.sqrt(8 * (1 + t))
        return (bessel_y(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n

    def hankel(t):
        """P + iQ, over sqrt(pi)"""
        x = mp.sqrt(32 / (1 + t))
        turned = mp.expj(mp.pi * (2 * n + 1) / 4 - x)
        return mp.sqrt(x / 2) * mp.mpc(mp.besselj(n, x), bessel_y(n, x)) * turned

    return {
        f"J{n}": absolute(
            f"(J{n}(x){' / x - 1/2' if n else ' - 1'}) / x² in x² / 8 - 1, for |x| <= 4",
            near_j,
            weight=lambda t: 2 * (8 * (1 + t)) ** (1 + n / 2),
        ),
        f"Y{n}": absolute(
            "(Y1(x) - 2 / pi (log(x) J1(x) - 1 / x)) / x" if n else "Y0(x) - 2 / pi log(x) J0(x)",
            near_y,
            weight=lambda _: 2 + 6 * n,
        ),
        f"P{n}": relative(
            f"Hankel's P{n}(x) / sqrt(pi) in 32 / x² - 1, for x >= 4", lambda t: hankel(t).real
        ),
        f"Q{n}": absolute(
            f"x times Hankel's Q{n}(x) / sqrt(pi), in the same",
            lambda t: hankel(t).imag * mp.sqrt(32 / (1 + t)),
            weight=lambda t: 2 * mp.sqrt((1 + t) / 32),
        ),
    }


def source():
    lines = [
        '"""Polynomials for float32 and float64. Written by tests/plugins/special/fit_coefficients.py."""',
        "",
        "from opweave_special.precision import polynomial",
        "",
        "# fmt: off",
    ]
    with mp.workdps(50):
        fits = gamma_fits() | error_fits()
        for n in (0, 1):
            fits |= modified_bessel_fits(n) | bessel_fits(n)
        for name, fit in fits.items():
            lines += [f"# {fit.formula}", f"{name} = polynomial(("]
            for real, end in ((np.float32, "), ("), (np.float64, "))")):
                rows = textwrap.wrap(", ".join(coefficients(fit, real)) + ",", 106, break_on_hyphens=False)
                lines += [*(f"    {row}" for row in rows), end]
    return "\n".join([*lines, "# fmt: on", ""])


if __name__ == "__main__":
    print(source(), end="")
