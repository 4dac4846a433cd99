import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_close, assert_computes, derivatives, run

import opweave as ow
from opweave import nn

NORMS = {"batch": (nn.batch_norm, 0), "layer": (nn.layer_norm, 1)}


def standardized(x, axis):
    x = x.astype(float)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


@pytest.mark.parametrize("name", NORMS)
def test_a_large_mean_does_not_cancel_the_variance(name):
    norm, axis = NORMS[name]
    x = np.float32(10_000 + np.indices((6, 10)).sum(0) % 2)
    assert_close(run(norm, x), standardized(x, axis), 1e-6)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("shape", [(4, 4), (1, 1)])
def test_no_variance_gives_the_offset_and_finite_derivatives(name, shape):
    norm = NORMS[name][0]
    weights = np.float32(np.arange(shape[0] * shape[1]).reshape(shape))
    y, *slopes = derivatives(lambda x: norm(x, 2.0, 3.0) * weights, np.full(shape, 5, "float32"), 2)
    assert_array_equal(y, 3 * weights)
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    ("dtype", "result", "error"), [("float16", "float16", 1e-3), ("int16", "float32", 1e-6)]
)
def test_squares_do_not_overflow_a_narrow_dtype(name, dtype, result, error, rng):
    norm, axis = NORMS[name]
    x = rng.uniform(-30_000, 30_000, (5, 7)).astype(dtype)
    y = run(lambda x: norm(x, np.ones(7)), x)
    assert y.dtype == result
    assert_computes(y, lambda x: standardized(x, axis), [x.astype(float)], error)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_a_size_of_zero(name, shape):
    def everything(x, scale):
        y = NORMS[name][0](x, scale, scale)
        return y, *ow.gradients(y, [x, scale])

    y, dx, dscale = run(everything, np.ones(shape), np.ones(shape[1]))
    assert y.shape == dx.shape == shape
    assert_array_equal(dscale, np.zeros(shape[1]), strict=True)


def test_training_is_inference_on_the_moments_of_the_batch(rng):
    def both(x, dy):
        ys = nn.batch_norm(x), nn.batch_norm(x, None, None, *nn.batch_moments(x))
        return [(y, ow.gradients(y, x, dy)) for y in ys]

    assert_allclose(*run(both, *rng.normal(size=(2, 3, 4, 2, 5))), rtol=0, atol=1e-14)


def test_the_moments_of_a_long_batch():
    mean, variance = run(nn.batch_moments, np.tile(np.float32([[1], [3]]), (10_000_000, 1)))
    assert (mean, variance) == (2, 1)


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.batch_norm(X, mean=X[0]), "both mean and variance, or neither"),
        (lambda: nn.batch_norm(X[0]), "a batch axis first and a channel axis last"),
        (lambda: nn.batch_norm(X, X[:, :1]), r"batch_norm: scale must have the shape \(3,\)"),
        (lambda: nn.layer_norm(X, None, X[0], axis=0), r"offset must have the shape \(2,\)"),
        (lambda: nn.layer_norm(X, axis=2), "axis 2 is out of range"),
        (lambda: nn.layer_norm(X, epsilon=-1), "epsilon must not be negative"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ow.ShapeError, match=message):
        call()
