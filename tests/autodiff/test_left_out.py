"""An element that indexing leaves out, or that an update overwrites, adds no NaN to a gradient."""

import numpy as np
import pytest

import opweave as ow

GAPS, ROOTS = np.array([1, np.nan, 3]), np.array([1, 0, 4.0])
POINTS = np.array([0, 1, 3.0])


def without_nan(y):
    return y[~np.isnan(y)]


def distances(s):
    return np.sqrt(s * np.subtract.outer(POINTS, POINTS) ** 2)


# Each is c * s**power, given as (function, c, power).
CASES = {
    "mask": (lambda s: without_nan(s * GAPS), 4, 1),
    "mask after a product": (lambda s: without_nan(np.outer(GAPS, [1, 2]) @ (s * np.ones(2))), 12, 1),
    "mask on a later axis": (lambda s: np.sqrt(s * ROOTS[None])[:, ROOTS > 0], 3, 0.5),
    "indices": (lambda s: distances(s)[np.triu_indices(3, 1)], 6, 0.5),
    "take": (lambda s: np.take(np.sqrt(s * ROOTS) + s**0.5, [0, 2, 2]), 8, 0.5),
    "set": (lambda s: np.sqrt(s * ROOTS).at[1].set(0), 3, 0.5),
    "set twice": (lambda s: np.sqrt(s * ROOTS).at[0].set(0).at[1].set(0), 2, 0.5),
    "set a diagonal": (lambda s: distances(s).at[np.diag_indices(3)].set(0), 12, 0.5),
    "set in a branch": (lambda s: ow.where(ROOTS < 2, np.sqrt(s * ROOTS).at[1].set(0), 0), 1, 0.5),
    "dropped values": (lambda s: ow.zeros(2, float).at[[0, 9, 1]].add(s * GAPS, mode="drop"), 4, 1),
    "dropped divisor": (lambda s: (s * ROOTS).at[7].divide(s * np.nan, mode="drop"), 5, 1),
    "few dropped divisors": (
        lambda s: (s * np.ones(99)).at[np.array([0, 200])].divide(s * GAPS[:2], mode="drop")[1:],
        98,
        1,
    ),
    "median": (lambda s: np.median(s * np.array([1, 2, np.inf])), 2, 1),
    "many quantiles": (lambda s: np.quantile(s * np.array([2, 2, 2, np.inf]), [0.1] * 9), 18, 1),
    "median of a row not taken": (
        lambda s: ow.where([True, False], np.median(np.sqrt(s * np.array([ROOTS, [0, 0, 1]])), 1), 0),
        1,
        0.5,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_first_two_derivatives(name):
    function, factor, power = CASES[name]
    s = ow.input("s", (), "float64")
    first = ow.gradients(function(s), s)
    found = ow.evaluate([first, ow.gradients(first, s)], {s: 1.0})
    np.testing.assert_allclose(found, [factor * power, factor * power * (power - 1)], rtol=1e-14)


def test_an_element_that_is_kept_keeps_its_nan():
    assert np.isnan(ow.grad(lambda s: ow.sum((s * GAPS)[[0, 1]]))(np.float64(1)))
