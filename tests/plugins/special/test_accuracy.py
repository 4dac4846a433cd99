"""Every special function against mpmath, tails included. Run this file to print the errors."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import opweave as ow
from opweave_special import coefficients


def linear(low, high):
    return lambda rng, count, _dtype: rng.uniform(low, high, count)


def spread(low=None, high=None, sign=1):
    """Evenly over the powers of ten. An end that is left out is that of the dtype's normal numbers."""

    def draw(rng, count, dtype):
        limits = np.finfo(dtype)
        return sign * np.exp(rng.uniform(np.log(low or limits.tiny), np.log(high or limits.max / 2), count))

    return draw


def near(centre, low=1e-7, high=0.5, signs=(-1, 1)):
    return lambda rng, count, dtype: centre + rng.choice(signs, count) * spread(low, high)(rng, count, dtype)


def whole(low, high):
    return lambda rng, count, _dtype: rng.integers(low, high, count).astype(float)


class Case(NamedTuple):
    """Errors count in epsilons of `scale`, which is the size of the result unless the case says otherwise."""

    name: str
    exact: Callable
    regions: list  # each has a way to draw every argument
    single: float
    double: float
    scale: Callable = lambda y, *_: abs(y)


def with_logarithm(y, *_):
    """For a result that is the exponential of a rounded number."""
    return abs(y) * (1 + abs(mp.log(abs(y)))) if y else 0


def at_least(floor):
    return lambda y, *_: max(abs(y), floor)


def envelope(y, x):
    return max(abs(y), 0.8 / mp.sqrt(abs(x))) if abs(x) > 0.5 else abs(y)


def log_ndtr(x):
    if x < -1e6:
        return -x * x / 2 - mp.log(-x * mp.sqrt(2 * mp.pi)) - 1 / (x * x)
    return mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x))


def ndtri_exp(y):
    if y > -0.5:
        return -ndtri_exp(mp.log(-mp.expm1(y)))
    return mp.findroot(lambda x: log_ndtr(x) / y - 1, (start := -mp.sqrt(-2 * y), start * 0.99), verify=False)


def erfcinv(y):
    return -ndtri_exp(mp.log(y / 2)) / mp.sqrt(2)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e6 else (1 - 0.5 / (x * x) + 0.75 / x**4) / x / mp.sqrt(mp.pi)


def gammainc(a, x):
    return mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def gammaincc(a, x):
    if x > 2 * a + 1:
        return mp.gammainc(a, x, regularized=True)
    with mp.extradps(60):
        return 1 - gammainc(a, x)


def betainc(a, b, x):
    weight = x**a * (1 - x) ** b / a / mp.beta(a, b)
    return weight * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def inverse(function, name):
    """Newton's method in mpmath, from SciPy's value."""

    def solve(*args):
        start = mp.mpf(getattr(scipy.special, name)(*map(float, args)))
        return mp.findroot(lambda x: function(*args[:-1], x) / args[-1] - 1, (start, start * (1 - 1e-9)))

    return solve


def scaled(function, order, sign):
    return lambda x: function(order, x) * mp.exp(sign * abs(x))


def of_order(function, order):
    return lambda x: function(order, x)


def log_gamma(x):
    return mp.loggamma(x).real


def betaln(a, b):
    with mp.extradps(40):
        return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def around_the_mode(rng, count, _dtype):
    return np.geomspace(20, 1e6, count) + rng.normal(0, 3, count) * np.geomspace(20, 1e6, count) ** 0.5


ANY, UNIT, SHAPE = spread(), linear(0, 1), spread(1e-3, 300)
GAMMA = [[linear(-34, 35)], [linear(-170, 171)], [spread(None, 2)], [near(-3)], [whole(1, 30)]]
TAILS = [[SHAPE, SHAPE], [spread(1e-9, 1), spread(1e-30, 9)]]
TAILS.append([lambda _rng, count, _dtype: np.geomspace(20, 1e6, count), lambda *a: abs(around_the_mode(*a))])
SHARES = [[SHAPE, SHAPE, UNIT], [spread(1e-9, 9), spread(1e-9, 3e3), spread(1e-9, 1)]]
SHARES.append([linear(900, 1000), linear(1900, 2000), linear(0.28, 0.38)])
WAVES = [[linear(0, 12)], [spread(None, 1e15)]]
GROWING = [[linear(-12, 12)], [linear(-713, 713)], [spread(None, 90)]]
CASES = [
    Case("gamma", mp.gamma, GAMMA, 1, 7),
    Case("rgamma", mp.rgamma, [*GAMMA, [linear(34, 44)], [linear(170, 180)]], 2, 7),
    Case("gammasgn", lambda x: mp.sign(mp.gamma(x)), GAMMA, 0, 0),
    Case("factorial", mp.factorial, [[whole(0, 170)]], 1, 7),
    Case("gammaln", log_gamma, [[linear(0, 9)], [ANY], [near(1)], [near(2)]], 4, 4),
    Case("gammaln, x < 0", log_gamma, [[linear(-30, 0)], [spread(None, 1e4, -1)]], 8, 8, at_least(2)),
    Case("loggamma", log_gamma, [[ANY]], 4, 4),
    Case("digamma", mp.digamma, [[linear(0, 9)], [ANY], [near(1.4616321449683623)]], 4, 4),
    Case("digamma, x < 0", mp.digamma, [[linear(-30, 0)], [spread(None, 1e3, -1)]], 5, 5, at_least(3)),
    Case("polygamma", lambda n, x: mp.psi(int(n), x), [[whole(1, 9), spread(1e-3, 1e6)]], 1, 6),
    Case("zeta", mp.zeta, [[linear(1, 60)], [near(1, signs=[1])]], 1, 4),
    Case("zeta, x < 1", mp.zeta, [[linear(-30, 1)], [near(0)]], 1, 150),
    Case("zeta, with q", mp.zeta, [[linear(1, 8), spread(1e-2, 1e2)]], 1, 5),
    Case("gammainc", gammainc, TAILS, 1, 80, with_logarithm),
    Case("gammaincc", gammaincc, TAILS, 1, 100, with_logarithm),
    Case("gammaincinv", inverse(gammainc, "gammaincinv"), [[spread(0.3, 300), spread(1e-9, 1)]], 1, 200),
    Case("gammainccinv", inverse(gammaincc, "gammainccinv"), [[spread(0.3, 300), spread(1e-9, 1)]], 1, 200),
    Case("poch", mp.rf, [[linear(-5, 30), linear(-4, 9)]], 1, 200),
    Case("binom", mp.binomial, [[linear(0, 40), linear(0, 20)]], 1, 200),
    Case("comb", mp.binomial, [[whole(0, 40), whole(0, 20)]], 1, 4),
    Case("betaln", betaln, [[SHAPE, SHAPE], [spread(1e-9, 1e18), spread(1e-9, 1e18)]], 30, 30, at_least(1)),
    Case("beta", mp.beta, [[SHAPE, SHAPE], [linear(-6, 9), linear(0, 9)]], 1, 40, with_logarithm),
    Case("betainc", betainc, SHARES, 1, 200, with_logarithm),
    Case("betaincinv", inverse(betainc, "betaincinv"), [[spread(0.5, 99), spread(1, 99), UNIT]], 1, 200),
    Case("erf", mp.erf, [[linear(-6, 6)]], 4, 4),
    Case("erfc", mp.erfc, [[linear(-6, 27)]], 4, 4),
    Case("erfcx", erfcx, [[linear(-9, 9)], [linear(-26, 0)], [ANY]], 4, 4),
    Case("erfinv", mp.erfinv, [[linear(-1, 1)], [spread(None, 1)], [near(1, 1e-16, signs=[-1])]], 4, 4),
    Case("erfcinv", erfcinv, [[linear(0, 2)], [spread(None, 1)]], 4, 4),
    Case("ndtr", mp.ncdf, [[linear(-13, 9)], [linear(-38, 0)]], 5, 5),
    Case("log_ndtr", log_ndtr, [[linear(-13, 13)], [linear(0, 38)], [spread(1, 1e18, -1)]], 6, 6),
    Case("ndtri", lambda y: ndtri_exp(mp.log(y)), [[UNIT], [spread(None, 1)], [near(0.5)]], 4, 4),
    Case("ndtri_exp", ndtri_exp, [[linear(-9, 0)], [spread(sign=-1)], [spread(30, 3e3, -1)]], 4, 4),
    Case("expit", lambda x: 1 / (1 + mp.exp(-x)), [[linear(-20, 20)], [linear(-700, 0)]], 3, 3),
    Case("log_expit", lambda x: -mp.log1p(mp.exp(-x)), [[linear(-20, 20)], [linear(-700, 700)]], 3, 3),
    Case("logit", lambda x: mp.log(x / (1 - x)), [[UNIT], [spread(None, 1)], [near(0.5)]], 3, 3),
    Case("exprel", lambda x: mp.expm1(x) / x, [[linear(-80, 80)], [near(0)]], 3, 3),
    Case("boxcox", lambda x, p: mp.expm1(p * mp.log(x)) / p, [[SHAPE, near(0, high=2)]], 12, 12),
    Case("boxcox1p", lambda x, p: mp.expm1(p * mp.log1p(x)) / p, [[near(0), near(0, high=2)]], 4, 4),
    Case("xlogy", lambda x, y: x * mp.log(y), [[linear(-9, 9), ANY]], 3, 3),
    Case("xlog1py", lambda x, y: x * mp.log1p(y), [[linear(-9, 9), ANY], [SHAPE, near(0)]], 3, 3),
    Case("entr", lambda x: -x * mp.log(x), [[ANY], [near(1)]], 3, 3),
    Case("rel_entr", lambda x, y: x * mp.log(x / y), [[ANY, ANY], [near(1), near(1)]], 4, 4),
    Case("kl_div", lambda x, y: x * mp.log(x / y) - x + y, [[SHAPE, SHAPE], [near(1), near(1)]], 10, 10),
    *(Case(f"j{n}", of_order(mp.besselj, n), [*WAVES, [linear(-9, 0)]], 6, 6, envelope) for n in (0, 1)),
    *(Case(f"y{n}", of_order(mp.bessely, n), WAVES, 6, 6, envelope) for n in (0, 1)),
    *(Case(f"i{n}", of_order(mp.besseli, n), GROWING, 5, 5) for n in (0, 1)),
    *(Case(f"i{n}e", scaled(mp.besseli, n, -1), [*GROWING, [ANY]], 5, 5) for n in (0, 1)),
    *(Case(f"k{n}", of_order(mp.besselk, n), [[linear(0, 4)], [spread(None, 700)]], 4, 4) for n in (0, 1)),
    *(Case(f"k{n}e", scaled(mp.besselk, n, 1), [[linear(0, 4)], [ANY]], 4, 4) for n in (0, 1)),
]  # fmt: skip


def worst_error(case, dtype, count):
    """In epsilons, over `count` points of each region; and the arguments there."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    columns = zip(*([draw(rng, count, dtype) for draw in region] for region in case.regions), strict=True)
    args = [np.concatenate(column).astype(dtype) for column in columns]
    inputs = [ow.input(f"x{n}", (None,), dtype) for n in range(len(args))]
    found = ow.compile(inputs, getattr(ow.special, case.name.partition(",")[0])(*inputs))(*args)
    assert found.dtype == dtype
    errors = []
    with mp.workdps(40):
        for y, *point in zip(found.tolist(), *(arg.tolist() for arg in args), strict=True):
            try:
                exact = case.exact(*map(mp.mpf, point))
            except ValueError:  # a pole, for which there is another test
                continue
            if abs(exact) < float(limits.max) / 2:
                unit = float(limits.eps) * max(case.scale(exact, *point), float(limits.tiny))
                errors.append((float(abs(y - exact) / unit) if y == y else np.inf, point))
    assert len(errors) >= count // 8
    return max(errors)


QUICK = ("gammaln", "digamma", "erfinv", "log_ndtr", "i1e")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "case", [pytest.param(c, id=c.name, marks=[pytest.mark.slow] * (c.name not in QUICK)) for c in CASES]
)
def test_against_mpmath(case, dtype):
    error, point = worst_error(case, dtype, 40)
    assert error <= (case.single if dtype is np.float32 else case.double), point


def test_the_table_leaves_no_function_out():
    elsewhere = {"gamma_quantile_slope", "log_softmax", "logsumexp", "multigammaln", "psi", "softmax"}
    assert {case.name.partition(",")[0] for case in CASES} == set(ow.special.__all__) - elsewhere


@pytest.mark.slow
def test_the_coefficients_are_what_the_script_fits():
    script = runpy.run_path(str(Path(__file__).with_name("fit_coefficients.py")))
    assert script["source"]() == Path(coefficients.__file__).read_text("utf-8")


if __name__ == "__main__":
    for case in CASES:
        worst = [worst_error(case, dtype, 200)[0] for dtype in (np.float32, np.float64)]
        print(f"{case.name:16} {worst[0]:6.1f} {worst[1]:6.1f}", flush=True)
