"""Derivatives of special functions against mpmath's, where a plain formula would lose its digits."""

import runpy
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest

import opweave as ow

EXACT = runpy.run_path(str(Path(__file__).with_name("test_accuracy.py")))
MPMATH = {case.name: case.exact for case in EXACT["CASES"]}
MPMATH |= {"gammaln": EXACT["log_gamma"], "zeta": mp.zeta}
SHAPES = [(0.01, 1e-9), (1e-3, 0.7), (0.5, 1.4), (2.5, 1.0), (3.0, 9.0), (4.0, 90.0), (150.0, 140.0)]
SHARES = [(0.05, 0.3, 1e-6), (2.0, 3.0, 0.3), (0.5, 40.0, 0.4), (90.0, 70.0, 0.6), (3.0, 0.2, 0.999)]
# The function, the arguments to differentiate in one after another, the points, and the relative error.
TABLE = [
    ("log_ndtr", "0000", [-1e4, -40, -5, -2.1, -1.9, 0.3, 4, 20], 2e-11),
    ("i1", "0000", [0, 1e-9, -0.01, 2.5, -3.5, 9, 300], 1e-13),
    ("j1", "0000", [0, 1e-9, -0.01, 1.2, 3, -9, 300], 1e-13),
    ("y0", "0000", [1e-9, 0.5, 3, 300], 1e-13),
    ("k0", "0000", [1e-9, 0.5, 3, 300], 1e-13),
    ("i0e", "000", [1e-9, -0.5, 7, 9, 13, 26, 60, 1e8], 1e-13),
    ("i1e", "000", [1e-9, -0.5, 7, 9, -60, 1e8], 1e-13),
    ("k0e", "000", [1e-9, 0.5, 3, 400, 1e8], 1e-13),
    ("k1e", "000", [1e-9, 0.5, 3, 400, 1e8], 1e-13),
    ("erfcx", "000", [-20, -1, 0, 1.3, 1.5, 30, 1e5], 2e-12),
    ("ndtr", "000", [-30, 0.3, 9], 1e-14),
    ("ndtri", "000", [1e-30, 0.3, 0.999], 1e-12),
    ("ndtri_exp", "00", [-1e5, -40, -0.3, -1e-9], 1e-12),
    ("erfinv", "000", [-0.999999, 1e-9, 0.5], 1e-13),
    ("erfcinv", "00", [1e-30, 0.5, 1.9], 1e-12),
    ("gamma", "000", [-2.3, 1e-5, 3, 100], 1e-13),
    ("rgamma", "000", [-3, -2.2, 0, 1e-9, 0.7, 30], 1e-13),
    ("gammaln", "0000", [-2.3, 1e-5, 3, 1e9], 1e-13),
    ("zeta", "000", [-7.5, -2, -0.3, 0, 0.5, 1.001, 3, 40], 2e-12),
    ("zeta", "001", [(1.5, 0.1), (20, 2.5)], 1e-12),
    ("zeta", "11", [(2, -2.3), (1.5, 1e3)], 1e-13),
    ("gammainc", "000", SHAPES, 1e-9),
    ("gammainc", "101", SHAPES, 1e-11),
    ("gammainc", "011", SHAPES, 1e-10),
    ("gammaincc", "00", [(4.0, 500.0), (1e5, 1.01e5), (1e-6, 0.1)], 1e-9),
    ("gammaincinv", "001", [(0.5, 0.01), (3.0, 0.9), (40.0, 0.4)], 1e-10),
    ("gammainccinv", "10", [(0.5, 0.01), (3.0, 1e-12)], 1e-11),
    ("betainc", "001", SHARES, 1e-10),
    ("betainc", "112", SHARES, 1e-10),
    ("betainc", "220", SHARES, 1e-11),
    ("betaincinv", "012", [(2.0, 3.0, 0.3), (0.5, 9.0, 0.99)], 1e-11),
    ("betaln", "001", [(1e9, 0.5), (40, 1e-6), (0.3, 2), (2, 1e9)], 1e-13),
    ("beta", "01", [(1e6, 0.5), (-1.3, 2.1), (-1.5, 0.5)], 1e-13),
    ("poch", "00", [(0, 3), (-1, 3), (-5, 2), (1e7, 0.5), (2.5, 1.5)], 1e-13),
    ("poch", "10", [(-1, 1.5), (2.5, 1.5)], 1e-13),
    ("binom", "00", [(2, 5), (7, 2), (1e7, 3), (-2.5, 3)], 1e-13),
    ("binom", "11", [(2, 5), (7, 2), (3.5, -2)], 1e-13),
    ("exprel", "0000", [-90, -4.9, -2, 1e-9, 1.9, 4.9, 40], 1e-13),
    ("boxcox", "110", [(3, 1e-12), (0.2, -1.5)], 1e-13),
    ("xlogy", "10", [(0, 2), (3, 1e-9)], 1e-14),
    ("kl_div", "01", [(1 + 1e-9, 1), (1e-9, 3)], 1e-14),
    ("kl_div", "11", [(1 + 1e-9, 1), (1e-9, 3)], 1e-14),
    ("log_expit", "000", [-50, 0.3, 50], 1e-14),
]


def exact_derivative(function, point, positions):
    """Central differences with far more digits than they lose."""
    if not positions:
        return function(*point)
    n, *rest = positions
    step = mp.mpf(2) ** -50 * (abs(point[n]) or 1)
    ahead, behind = ([*point[:n], point[n] + h, *point[n + 1 :]] for h in (step, -step))
    return (exact_derivative(function, ahead, rest) - exact_derivative(function, behind, rest)) / (2 * step)


@pytest.mark.parametrize(
    ("name", "order", "points", "tolerance"),
    [
        pytest.param(*row, id=f"{row[0]}-{row[1]}", marks=[pytest.mark.slow] * (n > 1))
        for n, row in enumerate(TABLE)
    ],
)
def test_against_mpmath(name, order, points, tolerance):
    points, positions = np.array(points, float).reshape(len(points), -1), list(map(int, order))
    inputs = [ow.input(f"x{n}", (None,), "float64") for n in range(points.shape[1])]
    levels = [getattr(ow.special, name)(*inputs)]
    for position in positions:
        levels.append(ow.gradients(levels[-1], inputs[position]))
    with mp.workdps(35 + 25 * len(order)):
        for count, found in enumerate(ow.compile(inputs, levels[1:])(*points.T), 1):
            exact = [exact_derivative(MPMATH[name], list(map(mp.mpf, p)), positions[:count]) for p in points]
            wanted = np.array(exact, float)
            zero = (
                (points == np.rint(points)).all(1) & (abs(points) < 9).all(1) & (abs(wanted) < 1e-25)
            )  # what the differences leave of a zero
            np.testing.assert_allclose(found, np.where(zero, 0, wanted), tolerance, err_msg=f"order {count}")


@pytest.mark.slow
def test_the_ends_of_the_distributions():
    gamma = ow.grad(lambda a, x: ow.sum(ow.special.gammainc(a, x)), (0, 1))
    in_a, in_x = gamma(np.array([0.5, 1, 2, 2]), np.array([0, 0, 0, np.inf]))
    assert (in_a.tolist(), in_x.tolist()) == ([0] * 4, [np.inf, 1, 0, 0])
    beta = ow.grad(lambda a, b, x: ow.sum(ow.special.betainc(a, b, x)), (0, 1, 2))
    in_a, in_b, in_x = beta(np.array([1.0, 2, 3]), np.array([3.0, 2, 1]), np.array([0.0, 0, 1]))
    assert (in_a.tolist(), in_b.tolist(), in_x.tolist()) == ([0] * 3, [0] * 3, [3, 0, 3])


@pytest.mark.slow
def test_the_gradient_of_a_gamma_sample_where_its_density_underflows():
    with mp.workdps(60):
        in_a, in_x = (exact_derivative(EXACT["gammaincc"], [mp.mpf(2), mp.mpf(2000)], [n]) for n in (0, 1))
    found = ow.evaluate(ow.special.gamma_quantile_slope(np.float64(2), np.array([2000.0, 0.0])))
    np.testing.assert_allclose(found, [float(-in_a / in_x), 0], 1e-14)


@pytest.mark.slow
def test_the_slope_of_a_gamma_quantile_far_from_any_sample():
    points = [(a, x) for a in (1e-30, 1e-9, 0.5, 4, 50) for x in (1e-200, 0.5, 2.99, 3.01, 45)]
    with mp.workdps(80):
        slopes = [
            exact_derivative(EXACT["gammainc" if x < a else "gammaincc"], [mp.mpf(a), mp.mpf(x)], [0])
            for a, x in points
        ]
        wanted = [
            float(abs(slope) * mp.gamma(a) * mp.exp(x) * mp.mpf(x) ** (1 - mp.mpf(a)))
            for slope, (a, x) in zip(slopes, points, strict=True)
        ]
    np.testing.assert_allclose(ow.special.gamma_quantile_slope(*np.transpose(points)), wanted, 2e-13)
    # For a huge shape the slope is r log(r) / (r - 1), where r = x / a.
    a, r = np.array([[1e20], [1e300]]), np.array([1e-9, 0.5, 0.997, 0.999, 1.001, 1.003, 7])
    np.testing.assert_allclose(
        ow.special.gamma_quantile_slope(a, a * r), [r * np.log(r) / (r - 1)] * 2, 1e-10
    )
