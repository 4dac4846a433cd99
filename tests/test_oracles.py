"""The oracles themselves: zeros never pass for small values."""

import numpy as np
import oracles
import pytest
import recorded

import opweave as ow


@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        ([0.0], [1.5e-4]),
        ([1e3, 0], [1e3, 1e-30]),
        ([1, 1e-30], [1, 0]),
        ([np.nan], [1.0]),
        ([1e300], [np.inf]),
        ([-np.inf], [np.inf]),
        ([[1.0]], [1.0]),
    ],
)
def test_what_is_not_close(got, wanted):
    with pytest.raises(AssertionError):
        oracles.assert_close(got, wanted, 2e-4)


def test_what_is_close():
    oracles.assert_close([0, np.nan, np.inf, 1.0001e-30], [0, np.nan, np.inf, 1e-30], 2e-4)


def test_a_sum_is_held_to_its_own_terms():
    arrays = np.array([[1, -1], [1e-9, 2e-9]]), np.ones(2)
    oracles.assert_computes([1e-7, 3e-9], np.matmul, arrays, 1e-6)
    with pytest.raises(AssertionError, match=r"at \(1,\)"):
        oracles.assert_computes([0.0, 0.0], np.matmul, arrays, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tiny_gradient_that_is_missing(dtype):
    def reference(x):
        return 1e-12 * x * x

    arrays = [np.linspace(1, 2, 5)]
    oracles.check_derivatives(reference, reference, arrays, dtype)
    with pytest.raises(AssertionError):
        oracles.check_derivatives(lambda x: 1e-12 * x * ow.stop_gradient(x), reference, arrays, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_recorded_case_misses_its_smallest_result(dtype):
    def flushed(logits):
        y = ow.nn.softmax(logits)
        return ow.where(y < 1e-6, 0, y)

    with pytest.raises(AssertionError):
        recorded.check(recorded.CASES["Softmax-0"], dtype, call=flushed)
