"""Sizes at which kernels change their form: copied panels, narrow last tiles, borders, short stores."""

import numpy as np
import pytest

import opweave as ow


def computed(function, *arrays):
    inputs = [ow.input(f"x{n}", array.shape, array.dtype) for n, array in enumerate(arrays)]
    return ow.compile(inputs, function(*inputs))(*arrays)


def whole_numbers(rng, *shape, dtype="float32"):
    """Their sums are exact in any order."""
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(64, 3000, 512), (75, 2049, 131), (100, 700, 521), (600, 90, 35), (49, 9000, 130), (301, 200, 1)],
)
def test_products_whose_panels_are_copied(rows, depth, columns, dtype):
    rng = np.random.default_rng(rows)
    a, b = whole_numbers(rng, depth, rows, dtype=dtype), whole_numbers(rng, depth, columns, dtype=dtype)
    np.testing.assert_array_equal(computed(lambda a, b: a.T @ b, a, b), a.T @ b)
    np.testing.assert_array_equal(computed(lambda a, b: a @ b + 1, a.T.copy(), b), a.T @ b + 1)


def test_every_width_of_a_last_tile():
    rng = np.random.default_rng(0)
    a, b = ow.input("a", (None, None)), ow.input("b", (None, None))
    product = ow.compile([a, b], a @ b)
    for columns in range(2, 100):
        x, y = whole_numbers(rng, 13, 5), whole_numbers(rng, 5, columns)
        np.testing.assert_array_equal(product(x, y), x @ y)


@pytest.mark.parametrize("seed", range(12))
def test_long_rows_with_borders(seed):
    rng = np.random.default_rng(seed)
    x = whole_numbers(rng, 300, int(rng.choice([1, 7, 130, 257])))
    widths = [(1, 2), tuple(int(n) for n in rng.choice([0, 3, 8, 129], 2))]
    np.testing.assert_array_equal(
        computed(lambda x: ow.pad(x, widths, constant_values=9)[:, ::-1] * 2, x),
        np.pad(x, widths, constant_values=9)[:, ::-1] * 2,
    )
    np.testing.assert_array_equal(computed(lambda x: ow.pad(x, widths), x), np.pad(x, widths))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_mirrored_borders_of_many_rows(mode):
    x = whole_numbers(np.random.default_rng(0), 9, 40, 37)
    widths = [(0, 0), (2, 1), (3, 5)]
    np.testing.assert_array_equal(computed(lambda x: ow.pad(x, widths, mode), x), np.pad(x, widths, mode))


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 7, 11])
def test_short_rows_leave_their_neighbours_alone(width, dtype):
    rng = np.random.default_rng(width)
    a, b = whole_numbers(rng, 20_000, width, dtype=dtype), whole_numbers(rng, 20_000, 4, dtype=dtype)
    np.testing.assert_array_equal(
        computed(lambda a, b: ow.concatenate([a, b, a[:, ::-1]], 1)[:, ::2], a, b),
        np.concatenate([a, b, a[:, ::-1]], 1)[:, ::2],
    )


def test_a_large_result_that_is_held_is_never_reused():
    x = ow.input("x", ())
    fill = ow.compile([x], ow.broadcast_to(x, (1024, 1024)))
    held = [fill(n)[3:] if n % 2 else fill(n) for n in range(6)]
    for n in range(4):
        fill(-n)
    assert [(array.min(), array.max()) for array in held] == [(n, n) for n in range(6)]


def test_the_gradient_of_a_recurrent_weight_is_one_product(rng):
    xs, w = ow.input("xs", (9, 3, 5), "float64"), ow.input("w", (5, 11), "float64")
    weights = rng.normal(size=(9, 3, 11))
    loss = sum(ow.sum(xs[t, ::-1] @ w * weights[t]) for t in range(9)) + ow.sum(w * w)
    function, feeds = (
        ow.compile([xs, w], ow.gradients(loss, w)),
        (rng.normal(size=(9, 3, 5)), np.ones((5, 11))),
    )
    np.testing.assert_allclose(function(*feeds), np.einsum("tbi,tbo->io", feeds[0][:, ::-1], weights) + 2)
    assert sum(kernel.flops > 0 for kernel, _ in function.timings().kernels) == 1
