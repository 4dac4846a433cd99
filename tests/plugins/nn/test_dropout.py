import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import derivatives, run

import opweave as ow
from opweave import nn


@pytest.fixture(autouse=True)
def seeded():
    ow.seed(0)


@pytest.mark.parametrize("shape", [(200, 500), ("rows", None), None])
def test_each_call_draws_afresh_and_both_passes_see_that_draw(shape):
    x = ow.input("x", shape)
    y = nn.dropout(x, 0.2)
    assert y.shape == x.shape
    function = ow.compile([x], [y, ow.gradients(y, x)])
    (first, gradient), (second, _) = function(np.ones((200, 500))), function(np.ones((200, 500)))
    assert np.unique(first).tolist() == [0, 1.25]
    assert_array_equal(gradient, first)
    # Four standard deviations of each share.
    assert abs((first == 0).mean() - 0.2) < 0.005
    assert abs(((first == 0) & (second == 0)).mean() - 0.04) < 0.0025


def test_two_dropouts_differ_and_a_seed_repeats_them():
    function = ow.compile([], [nn.dropout(np.ones(99)) for _ in range(2)])
    first = function()
    assert (first[0] != first[1]).any()
    ow.seed(0)
    assert_array_equal(function(), first)


@pytest.mark.parametrize("options", [{"rate": 0}, {"training": False}])
def test_nothing_is_dropped(options, rng):
    x = rng.normal(size=37)
    assert_array_equal(run(lambda x: nn.dropout(x, **options), x), x)


def test_a_rate_of_one_gives_zeros_whatever_comes_in():
    found = derivatives(lambda x: nn.dropout(x, 1) ** 2, np.float32([0, 1, np.inf, np.nan]), 2)
    assert_array_equal(found, np.zeros((3, 4)))


def test_a_fed_rate_and_mode():
    rate, training = ow.input("rate", ()), ow.input("training", (), bool)
    function = ow.compile([rate, training], nn.dropout(np.ones(99), rate, training))
    assert np.unique(function(0.75, True)).tolist() == [0, 4]
    assert (function(0.75, False) == 1).all()


def test_whole_rows_are_dropped_together():
    y = run(lambda x: nn.dropout(x, noise_shape=(50, 1)), np.ones((50, 7)))
    assert np.unique(y, axis=0).tolist() == [[0] * 7, [2] * 7]


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("int8", "float32"), *((name, name) for name in ["float16", "float64", "complex64"])],
)
def test_dtypes(dtype, result):
    y = run(lambda x: nn.dropout(x, 0.1), np.ones(199, dtype))
    assert_array_equal(np.unique(y), np.array([0, 1 / 0.9], result), strict=True)


def test_no_elements():
    assert [a.shape for a in derivatives(nn.dropout, np.ones((0, 3)))] == [(0, 3)] * 2


@pytest.mark.parametrize("rate", [-0.1, 1.5, np.nan, "half"])
def test_a_bad_rate(rate):
    with pytest.raises(ValueError, match="dropout: rate must be a number from 0 to 1"):
        nn.dropout([1.0], rate)


def test_noise_may_not_enlarge_the_result():
    with pytest.raises(ow.ShapeError, match="broadcast"):
        nn.dropout(np.ones((1, 3)), noise_shape=(2, 3))
