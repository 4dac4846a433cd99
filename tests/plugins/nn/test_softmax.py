import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_close, derivatives, run

import opweave as ow
from opweave import nn


def test_rows_are_shifted_apart():
    x = np.float32([[0, 1], [1000, 1001], [-1001, -1000]])
    wanted = [[1 / (1 + np.e), np.e / (1 + np.e)]] * 3
    assert_allclose(run(nn.softmax, x), wanted, rtol=3e-7)
    assert_allclose(run(nn.log_softmax, x), np.log(wanted), rtol=3e-7)


def test_minus_infinity_masks():
    x = np.float32([-np.inf, 2, 2])
    assert run(nn.softmax, x).tolist() == [0, 0.5, 0.5]
    assert_allclose(run(nn.log_softmax, x), [-np.inf, -np.log(2), -np.log(2)], rtol=1e-7)


def test_huge_logits():
    x = np.float32([3e8] * 3)
    assert_allclose(run(nn.softmax, x), [1 / 3] * 3, rtol=1e-7)
    assert_allclose(run(nn.log_softmax, x), [-np.log(3)] * 3, rtol=1e-7)


@pytest.mark.parametrize("function", [nn.softmax, nn.log_softmax])
def test_a_nan_spoils_its_own_row_only(function):
    x = np.where(np.eye(38, 37), np.nan, 1).astype("float32")
    assert_array_equal(np.isnan(run(function, x)), np.broadcast_to(np.arange(38)[:, None] < 37, x.shape))


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), None])
def test_any_axes(axis, rng):
    x = 5 * rng.normal(size=(3, 1, 21))
    y, logarithm = run(lambda x: (nn.softmax(x, axis), nn.log_softmax(x, axis)), x)
    wanted = oracles.log_softmax(x, axis)
    assert_close(logarithm, wanted, 1e-15, 1 - wanted)  # the sum under the logarithm has a term of 1
    assert_close(y, np.exp(wanted), 1e-14)


def test_integers_do_not_wrap_when_shifted():
    assert_array_equal(run(nn.softmax, np.int8([-128, 127])), np.float32([0, 1]), strict=True)


def test_a_long_float16_row_does_not_overflow():
    y, dx = derivatives(nn.log_softmax, np.zeros(70_000, "float16"))
    assert y.dtype == dx.dtype == np.float16
    assert (y == np.float16(-np.log(70_000))).all()
    assert np.abs(dx).max() < 2**-8  # half an ulp of y


@pytest.mark.parametrize("function", [nn.softmax, nn.log_softmax])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
@pytest.mark.parametrize("known", [True, False])
def test_a_size_of_zero(function, shape, known):
    x = ow.input("x", shape if known else ("rows", "classes"))
    y = function(x)
    assert y.shape == x.shape
    assert [a.shape for a in ow.evaluate([y, ow.gradients(y, x)], {x: np.ones(shape)})] == [shape] * 2


def test_complex_logits_are_refused():
    with pytest.raises(TypeError, match="softmax: is not defined for complex"):
        nn.softmax([1j, 2])
