import numpy as np
import pytest
from scipy import stats

import opweave as ow

# A (3, 3, 20, 50) filter has 180 inputs to an output and 450 outputs of an input.
CASES = [
    ("glorot_uniform", (3, 3, 20, 50), stats.uniform(-np.sqrt(6 / 630), 2 * np.sqrt(6 / 630))),
    ("glorot_normal", (300, 100), stats.norm(0, np.sqrt(2 / 400))),
    ("he_uniform", (300, 100), stats.uniform(-np.sqrt(6 / 300), 2 * np.sqrt(6 / 300))),
    ("he_normal", (3, 3, 20, 50), stats.norm(0, np.sqrt(2 / 180))),
    ("he_normal", (5000,), stats.norm(0, np.sqrt(2 / 5000))),
]


@pytest.mark.parametrize(("name", "shape", "distribution"), CASES)
def test_distribution(name, shape, distribution):
    ow.seed(1)
    values = getattr(ow.train, name)(shape)
    assert values.shape == shape
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3
    assert values.std() == pytest.approx(distribution.std(), rel=0.03)


@pytest.mark.parametrize("shape", [(), (0,), (0, 0), (3, 0, 2)])
def test_scalar_and_empty_shapes(shape):
    assert ow.train.glorot_uniform(shape).shape == ow.train.he_normal(shape).shape == shape


@pytest.mark.parametrize("shape", [(5, 5), (7, 3), (3, 7), (2, 2, 3, 4), (4,), (0, 3)])
def test_orthogonal(shape):
    values = ow.train.orthogonal(shape)
    assert values.shape == shape
    assert np.allclose(np.linalg.svd(values.reshape(-1, shape[-1]), compute_uv=False), 1)


def test_orthogonal_prefers_no_sign():
    ow.seed(0)
    assert abs(np.mean([ow.train.orthogonal((3, 3)) for _ in range(400)], 0)).max() < 0.12


def test_the_seed_decides_the_values():
    def draw(seed):
        ow.seed(seed)
        return ow.train.he_normal((4, 4))

    assert np.array_equal(draw(3), draw(3))
    assert not np.array_equal(draw(3), draw(4))


def test_initializers_with_bounds():
    ow.seed(0)
    cut, even = ow.train.truncated_normal(2, mean=1)((300, 300)), ow.train.uniform(1, 3)((300, 300))
    assert -3 <= cut.min() < -2.99 < 4.99 < cut.max() <= 5
    assert (cut.mean(), cut.std()) == pytest.approx((1, 2 * 0.8796), abs=0.02)
    assert (even.min(), even.mean(), even.max()) == pytest.approx((1, 2, 3), abs=0.01)
