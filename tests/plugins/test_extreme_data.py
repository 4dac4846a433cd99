"""Spreads, norms and normalisations of data that is constant, far from zero, huge or tiny.

The oracle is the textbook formula on exact deviations, in float64, where no square of a float32 overflows.
"""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_plugin.models import model_of
from oracles import run

import opweave as ow

RNG = np.random.default_rng(0)
NOISE, UPSTREAM = RNG.normal(size=(2, 1000))
ROWS = {
    "constant": np.full(1000, 1234.567),
    "huge constant": np.full(1000, -3e38),
    "offset": 1e6 + NOISE,
    "a few ulp": 1e7 + NOISE,
    "one ulp once": 2.0**24 + 2 * (np.arange(1000) == 7),
    "outlier first": np.r_[1e6, NOISE[1:]],
    "huge": 1e30 * NOISE,
    "near the limit": 1e37 * (5 + NOISE),
    "tiny": 1e-30 * NOISE,
    "tiny offset": 1e-25 * (1e4 + NOISE),
}
X = np.float32(list(ROWS.values()))
DY = np.broadcast_to(np.float32(UPSTREAM), X.shape)
MEANS = [sum(map(Fraction, row)) / len(row) for row in X.tolist()]
DEVIATIONS = np.array(
    [[float(Fraction(x) - m) for x in row] for row, m in zip(X.tolist(), MEANS, strict=True)]
)
VARIANCES = np.mean(DEVIATIONS**2, 1, keepdims=True)
ROUNDING = 8e-6  # a float32 sum of 1,000 squares, in chains of about 128 additions of half an ulp each
VARYING = VARIANCES[:, 0] > 0


def assert_rows(found, wanted):
    """Relative to each element, or to its row's typical one."""
    bound = ROUNDING * (abs(wanted) + np.median(abs(wanted), 1, keepdims=True))
    assert [n for n, bad in enumerate(~(abs(found - wanted) <= bound)) if bad.any()] == []


def fed_batch_norm(x, epsilon):
    training = ow.input("training", (), bool, default=True)
    return ow.train.BatchNorm(epsilon=epsilon)(x.T, training=training).T


NORMS = {
    "layer_norm": lambda x, epsilon: ow.nn.layer_norm(x, epsilon=epsilon),
    "two axes": lambda x, epsilon: ow.nn.layer_norm(
        x.reshape(-1, 8, 125), None, None, (1, 2), epsilon
    ).reshape(x.shape),
    "batch_norm": lambda x, epsilon: ow.nn.batch_norm(x.T, epsilon=epsilon).T,
    "BatchNorm with a fed mode": fed_batch_norm,
}


def standardized(rows, epsilon):
    """The result, and the gradient for the upstream `DY`."""
    factor, dy = 1 / np.sqrt(VARIANCES[rows] + epsilon), DY[rows].astype(float)
    y = DEVIATIONS[rows] * factor
    return y, factor * (dy - dy.mean(1, keepdims=True) - y * np.mean(dy * y, 1, keepdims=True))


@pytest.mark.parametrize("epsilon", [1e-5, 0])
@pytest.mark.parametrize("name", NORMS)
def test_normalisations_and_their_gradients(name, epsilon):
    rows = VARYING | (epsilon > 0)
    y, dx = run(lambda x, dy: [y := NORMS[name](x, epsilon), ow.gradients(y, x, dy)], X[rows], DY[rows])
    wanted, slopes = standardized(rows, epsilon)
    assert_rows(y, wanted)
    assert_allclose(
        dx / abs(slopes).max(1, keepdims=True), slopes / abs(slopes).max(1, keepdims=True), 0, ROUNDING
    )


@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization (x, ones, zeros)",
        "GroupNormalization <num_groups = 10> (x, ones, zeros)",
        "LayerNormalization (x, one)",
    ],
)
def test_onnx_normalisations(node):
    text = f"net (float[n, 10, m] x) => (float[n, 10, m] y) {{ y = {node} }}"
    model = model_of(text, 21, ones=np.ones(10), zeros=np.zeros(10), one=np.ones(1))
    (y,) = ow.tree_flatten(ow.onnx.load(model)(X[None]))[0]
    assert_rows(y[0], standardized(slice(None), 1e-5)[0])


def test_var_std_and_batch_moments():
    def spreads(x):
        std = ow.std(x, 1)
        return ow.var(x, 1), *ow.nn.batch_moments(x.T), std, ow.gradients(std, x)

    var, mean, moment, std, slopes = run(spreads, X)
    with np.errstate(over="ignore"):
        assert_allclose([var, moment], np.float32([VARIANCES[:, 0]] * 2), rtol=ROUNDING)
    assert (abs(mean - np.array(MEANS, float)) <= 2e-7 * abs(X.astype(float)).mean(1)).all()
    assert_allclose(std, np.sqrt(VARIANCES[:, 0]), rtol=ROUNDING)
    assert_rows(slopes, DEVIATIONS / np.sqrt(np.where(VARIANCES, VARIANCES, 1)) / 1000)


def orders(function, x, count=3):
    """`function(x)`, and its derivatives along the first element."""

    def levels(x):
        found = [function(x)]
        for _ in range(count):
            found.append(ow.gradients(found[-1], x)[0])
        return found

    return run(levels, x)


def test_the_variance_of_equal_elements_has_its_curvature():
    assert_allclose(orders(ow.var, np.full(4, 1234.567, "float32")), [0, 0, 0.375, 0], rtol=1e-6)


LENGTHS = {
    "vector_norm": ow.vector_norm,
    "global_norm": lambda x: ow.train.global_norm([x[:1], x[1:]]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", [*LENGTHS.values(), ow.std, lambda x: ow.vector_norm(x, ord=3)])
def test_all_derivatives_at_zero_are_zero(function, dtype):
    assert_array_equal(orders(function, np.zeros(3, dtype)), 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LENGTHS)
def test_a_zero_among_other_elements_is_no_kink(name, dtype):
    assert_allclose(orders(LENGTHS[name], np.array([0, 3, 4], dtype)), [5, 0, 0.2, 0], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("name", LENGTHS)
def test_squares_neither_overflow_nor_underflow(name, dtype):
    info, x = np.finfo(dtype), ow.input("x", (2,), dtype)
    function = ow.compile([x], [y := LENGTHS[name](x), ow.gradients(y, x)])
    sides = np.array([3, 4j if "complex" in dtype else 4], dtype)
    for unit in (info.max / 8, info.max**0.5, 1, info.tiny**0.5 / 99, info.tiny):
        length, slopes = function(sides * unit)
        assert_allclose(length, 5 * unit, rtol=4 * info.eps)
        assert_allclose(slopes, sides.conj() / 5, rtol=4 * info.eps)


@pytest.mark.parametrize("order", [2, 3, 40, 0.5, -1, -3, np.inf])
def test_norms_of_other_orders(order):
    x = ow.input("x", (None,))
    function, sides = ow.compile([x], ow.vector_norm(x, ord=order)), np.array([3.0, -4])
    for unit in (1e35, 1e3, 1e-35):
        assert_allclose(function(sides * unit), np.linalg.vector_norm(sides, ord=order) * unit, rtol=1e-6)
    for odd in ([np.inf, 1], [np.nan, 1], [1, np.nan, np.inf], [0, 1], []):
        with np.errstate(divide="ignore"):
            assert_allclose(function(odd), np.linalg.vector_norm(np.float32(odd), ord=order), rtol=1e-6)


@pytest.mark.parametrize(
    ("unit", "limit", "wanted"), [(1e200, 2, 0.4), (1e-9, 1e-8, 1e-9), (1e-9, 1e-9, 2e-10), (1, np.inf, 1)]
)
def test_clipping_at_any_scale(unit, limit, wanted):
    (clipped,) = run(lambda x: ow.train.clip_by_global_norm([x], limit), np.array([3.0, 4]) * unit)
    assert_allclose(clipped, np.array([3, 4]) * wanted, rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_clipping_leaves_zeros_alone_at_any_order(dtype):
    found = orders(lambda x: ow.sum(ow.train.clip_by_global_norm([x], 1)[0]), np.zeros(2, dtype))
    assert_array_equal(found, [0, 1, 0, 0])


@pytest.mark.parametrize(("optimizer", "step"), [(ow.train.Adam, 0.1), (ow.train.RMSProp, 1)])
def test_adaptive_steps_at_huge_and_zero_gradients(optimizer, step):
    w, gradient = ow.Variable(np.zeros(3, "float32")), ow.input("gradient", (3,))
    updates = optimizer(0.1).apply([gradient], [w])
    slope = ow.gradients(updates[w], gradient)
    assert np.isfinite(ow.evaluate([slope, ow.gradients(slope, gradient)], {gradient: np.zeros(3)})).all()
    ow.compile([gradient], [], updates)([1e30, -1e20, np.inf])
    assert_allclose(w.numpy(), [-step, step, np.nan], rtol=1e-5)
