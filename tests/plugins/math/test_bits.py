"""Numbers as their bits and their parts, and running sums of exponentials."""

import numpy as np
import pytest

import opweave as ow

EDGES = np.array([0.0, -0.0, 1.5, -2e-7, np.inf, -np.inf])


@pytest.mark.parametrize(("floats", "integers"), [("f2", "u2"), ("f4", "i4"), ("f8", "u8")])
def test_bitcast_is_numpys_view(floats, integers):
    x = EDGES.astype(floats)
    there, back = ow.evaluate([ow.bitcast(x, integers), ow.bitcast(x.view(integers), floats)])
    assert there.tobytes() == back.tobytes() == x.tobytes()
    assert (there.dtype, back.dtype) == (integers, floats)


def test_bitcast_refuses_another_width():
    with pytest.raises(TypeError, match="one width, not float64 and int32"):
        ow.bitcast(EDGES, "int32")


def test_an_infinite_part_leaves_the_other_alone():
    assert ow.complex_from_parts([1.0], [np.inf]).tolist() == [complex(1, np.inf)]


def test_logcumsumexp_of_extreme_numbers():
    x = np.array([-np.inf, -np.inf, -2000, 1000, 1000])
    y, dx = ow.logcumsumexp(x), ow.grad(lambda x: ow.logcumsumexp(x)[2:].sum())(x)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x))
    np.testing.assert_allclose(dx, [0, 0, 1, 1.5, 0.5])
