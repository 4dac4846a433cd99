import numpy as np
import pytest

import opweave as ow

T = ow.train


def test_clipping_survives_gradients_whose_squares_overflow():
    big, small = ow.constant([3e30, 4e30]), ow.constant([0.3, 0.4])
    np.testing.assert_allclose(ow.evaluate(T.clip_by_global_norm([big], 2)), [[1.2, 1.6]], 1e-6)
    np.testing.assert_array_equal(ow.evaluate(T.clip_by_global_norm([small], 2)), ow.evaluate([small]))


@pytest.mark.parametrize(
    ("gradient", "wanted"),
    [
        (np.float16([3e4, 4e4]), np.float16([6e-4, 8e-4])),
        (np.complex64([3, 4j]), np.complex64([6e-4, 8e-4j])),
        (np.int32([3, 4]), np.float32([6e-4, 8e-4])),
    ],
)
def test_other_dtypes(gradient, wanted):
    (found,) = ow.evaluate(T.clip_by_global_norm([ow.constant(gradient)], 1e-3))
    np.testing.assert_allclose(found, wanted, 1e-6, strict=True)
