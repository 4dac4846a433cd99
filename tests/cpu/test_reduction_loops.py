"""Reductions whose loops are cut into blocks, unrolled or transposed."""

import numpy as np
import oracles
import pytest
import scipy.special

import opweave as ow


@pytest.mark.parametrize("shape", [(4, 8, 2000), (4, 8, 1000), (4, 8, 4000), (2, 12, 2049), (3, 5, 8191)])
@pytest.mark.parametrize("step", [-1, 2])
def test_a_short_axis_outside_a_long_strided_one(shape, step, rng):
    x = rng.integers(0, 8, shape).astype("f")
    found = oracles.run(lambda x: x[:, :, ::step].sum((1, 2)), x)
    np.testing.assert_array_equal(found, x[:, :, ::step].sum((1, 2)))


@pytest.mark.parametrize("name", ["argmax", "cumsum", "prod", "logsumexp"])
def test_a_transposed_axis_of_size_one(name, rng):
    x = rng.normal(size=(64, 32, 1)).astype("f")
    found = oracles.run(lambda x: getattr(ow, name)(ow.transpose(x, (1, 0, 2)), 2), x)
    wanted = getattr(scipy.special if name == "logsumexp" else np, name)(x.transpose(1, 0, 2), 2)
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
