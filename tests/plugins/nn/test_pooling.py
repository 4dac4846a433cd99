import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal
from oracles import assert_close, derivatives, run

import opweave as ow
from opweave import nn

POOLS = [nn.max_pool2d, nn.avg_pool2d]


def image(rows, dtype="float32"):
    return np.array(rows, dtype)[None, :, :, None]


def test_the_first_of_equals_gets_the_gradient():
    x = image([[3, 7, 7]])
    assert derivatives(lambda x: nn.max_pool2d(x, (1, 3)), x)[1].ravel().tolist() == [0, 1, 0]
    assert ow.evaluate(nn.max_pool2d_select(image([[1, 10, 100]]), x, (1, 3))).item() == 10


def test_overlapping_windows_add_their_gradients():
    dx = ow.evaluate(nn.max_pool2d_gradient(image([[1, 10, 100]]), image([[0, 9, 1, 2]]), (1, 2), 1))
    assert dx.ravel().tolist() == [0, 11, 0, 100]


@pytest.mark.parametrize("pool", POOLS)
def test_nan_passes_from_every_tap_in_every_lane_and_in_the_tail(pool):
    x = np.where(np.eye(4 * 37), np.nan, 1).astype("float32").reshape(-1, 2, 2, 37)
    assert_array_equal(np.isnan(run(lambda x: pool(x, 2), x)), np.isnan(x).any((1, 2), keepdims=True))


def test_select_ignores_what_it_does_not_pick():
    assert (
        ow.evaluate(nn.max_pool2d_select(image([[np.nan, 5, np.inf]]), image([[0, 1, 0]]), (1, 3))).item()
        == 5
    )


def test_padding_loses_even_to_minus_infinity():
    y, dx = derivatives(lambda x: nn.max_pool2d(x, 3, 1, "SAME"), image(np.full((3, 3), -np.inf)))
    assert (y == -np.inf).all()
    assert dx[0, :, :, 0].tolist() == [[4, 2, 0], [2, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize(("dtype", "value"), [("int8", -128), ("uint8", 0), ("float16", -3), ("bool", False)])
def test_padding_is_no_data_in_any_dtype(dtype, value):
    x = image(np.full((3, 3), value), dtype)
    assert_array_equal(run(lambda x: nn.max_pool2d(x, 3, 1, "SAME"), x), x, strict=True)


@pytest.mark.parametrize("padding", ["SAME", "same", 1, ((2, 0), (0, 2))])
def test_the_average_of_ones_is_one(padding):
    assert (run(lambda x: nn.avg_pool2d(x, 3, 2, padding), image(np.ones((5, 4)))) == 1).all()


@pytest.mark.parametrize(
    ("dtype", "value", "result"), [("float16", 60000, "float16"), ("uint8", 255, "float32")]
)
def test_an_average_does_not_overflow(dtype, value, result):
    y = run(lambda x: nn.avg_pool2d(x, 3), image(np.full((3, 3), value), dtype))
    assert (y.item(), y.dtype) == (value, result)


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 100))]
)
def test_random_geometries(seed):
    rng = np.random.default_rng(seed)
    window, strides = rng.integers(1, 5, (2, 2)).tolist()
    pads = [rng.integers(0, size, 2).tolist() for size in window]
    x, direction = rng.normal(size=(2, 2, *rng.integers(4, 9, 2), rng.choice([1, 3, 19])))
    windows, moved = (oracles.windows(a, window, strides, pads, np.nan) for a in (x, direction))
    largest = np.nanmax(windows, (4, 5))
    picked = np.where(windows == largest[..., None, None], moved, 0).sum((4, 5))
    dy = rng.normal(size=largest.shape)

    def both(x, dy):
        return [(y := pool(x, window, strides, pads), ow.gradients(y, x, dy)) for pool in POOLS]

    (top, d_top), (mean, d_mean) = run(both, x, dy)
    assert_array_equal(top, largest)
    assert_close(mean, np.nanmean(windows, (4, 5)), 1e-14, np.nanmean(abs(windows), (4, 5)))
    for gradient, terms in [(d_top, dy * picked), (d_mean, dy * np.nanmean(moved, (4, 5)))]:
        assert_close(np.vdot(gradient, direction), terms.sum(), 1e-14, abs(terms).sum())


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("padding", ["VALID", "SAME"])
@pytest.mark.parametrize("shape", [(0, 4, 4, 2), (1, 0, 4, 2), (1, 4, 4, 0)])
def test_a_size_of_zero(pool, padding, shape):
    y, dx = derivatives(lambda x: pool(x, 2, padding=padding), np.ones(shape))
    assert (y.shape, dx.shape) == ((shape[0], shape[1] // 2, 2, shape[3]), shape)


@pytest.mark.parametrize("pool", POOLS)
def test_a_window_of_unknown_size(pool, rng):
    x, array = ow.input("x", (2, "height", "width", 3), "float64"), rng.normal(size=(2, 5, 4, 3))
    wanted = (np.max if pool is nn.max_pool2d else np.mean)(array, (1, 2), keepdims=True)
    assert_close(
        ow.evaluate(pool(x, x.shape[1:3]), {x: array}), wanted, 1e-14, abs(array).mean((1, 2), keepdims=True)
    )


@pytest.mark.parametrize("pool", POOLS)
def test_a_fed_window_with_padding(pool):
    y = run(lambda window: pool(image(np.ones((4, 4))), window, 1, 1), np.array([3, 2]))
    assert_array_equal(y, np.ones((1, 4, 5, 1)))


X = np.ones((1, 4, 4, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.max_pool2d(X[0], 2), "max_pool2d: x must have the four axes"),
        (lambda: nn.max_pool2d(X, 5), "a window of 5 does not fit an axis of 4"),
        (lambda: nn.avg_pool2d(X, 0), "must be a positive integer"),
        (lambda: nn.avg_pool2d(X, 2, 1, (0, (0, 2))), "must be smaller than the window"),
        (lambda: nn.max_pool2d_gradient(X[:, :1, :1], X, 2), r"dy must have the shape \(1, 2, 2, 2\)"),
        (lambda: nn.avg_pool2d_gradient(X[:, :1, :1], X.shape, 2), r"dy must have the shape \(1, 2, 2, 2\)"),
        (lambda: nn.max_pool2d_select(X[..., :1], X, 2), "values must have the shape"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ow.ShapeError, match=message):
        call()


def test_a_fed_upstream_of_the_wrong_size_is_not_broadcast():
    dy = ow.input("dy", (None,) * 4, "float64")
    with pytest.raises(ow.ShapeError, match="dy must have the shape"):
        ow.evaluate(nn.max_pool2d_gradient(dy, X, 2), {dy: X[:, :1, :1]})
