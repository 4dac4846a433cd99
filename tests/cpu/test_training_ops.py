"""The ops of an MLP and a convolutional net, on sizes that are no multiple of any vector width."""

import numpy as np
import oracles
import pytest

import opweave as ow

SAME3 = ((1, 1), (1, 1))
CASES = {
    "arithmetic": (lambda a, b: (a - b) * a / (2 + b * b) - a**3, None, [(5, 19), (19,)]),
    "exp": (ow.exp, np.exp, [(3, 37)]),
    "log": (lambda x: ow.log(x * x + 0.5), lambda x: np.log(x * x + 0.5), [(3, 37)]),
    "tanh": (ow.tanh, np.tanh, [(3, 37)]),
    "sum": (lambda x: x.sum(axis=(0, 2)), None, [(5, 7, 21)]),
    "mean": (lambda x: x.mean(axis=1, keepdims=True), None, [(5, 7, 21)]),
    "max": (lambda x: x.max(axis=-1), None, [(5, 7, 21)]),
    "views": (lambda x: x.reshape(21, 19).T[2:, ::-2] * x[1, 0, 2], None, [(3, 7, 19)]),
    "matmul": (lambda a, b: a @ b, None, [(13, 19), (19, 71)]),
    "batched matmul": (lambda a, b: a @ b.mT, None, [(2, 3, 9, 5), (3, 21, 5)]),
    "matrix by vector": (lambda a, b: a @ b, None, [(13, 19), (19,)]),
    "conv": (ow.nn.conv2d, lambda x, w: oracles.conv2d(x, w, pads=SAME3), [(2, 7, 5, 11), (3, 3, 11, 19)]),
    "strided conv": (
        lambda x, w: ow.nn.conv2d(x, w, strides=2, padding="SAME"),
        lambda x, w: oracles.conv2d(x, w, (2, 2), ((1, 2), (1, 1))),
        [(3, 8, 7, 3), (5, 3, 3, 9)],
    ),
    "max pool": (
        lambda x: ow.nn.max_pool2d(x, 2),
        lambda x: oracles.windows(x, (2, 2), (2, 2), [(0, 0)] * 2).max((4, 5)),
        [(2, 6, 4, 19)],
    ),
    "overlapping max pool": (
        lambda x: ow.nn.max_pool2d(x, 3, 2, "SAME"),
        lambda x: oracles.windows(x, (3, 3), (2, 2), SAME3, -np.inf).max((4, 5)),
        [(2, 7, 5, 19)],
    ),
    "average pool": (
        lambda x: ow.nn.avg_pool2d(x, 3, 2, "SAME"),
        lambda x: np.nanmean(oracles.windows(x, (3, 3), (2, 2), SAME3, np.nan), (4, 5)),
        [(2, 7, 5, 19)],
    ),
    "relu": (ow.nn.relu, lambda x: np.maximum(x, 0), [(3, 37)]),
    "leaky relu": (lambda x: ow.nn.leaky_relu(x, 0.3), lambda x: np.where(x > 0, x, 0.3 * x), [(3, 37)]),
    "sigmoid": (ow.nn.sigmoid, lambda x: 1 / (1 + np.exp(-x)), [(3, 37)]),
    "softmax": (ow.nn.softmax, lambda x: np.exp(oracles.log_softmax(x)), [(5, 21)]),
    "log softmax": (lambda x: ow.nn.log_softmax(x, 0), lambda x: oracles.log_softmax(x, 0), [(5, 21)]),
    "cross-entropy": (
        ow.nn.softmax_cross_entropy,
        lambda x, y: -(oracles.log_softmax(x) * y).sum(-1),
        [(5, 21)] * 2,
    ),
    "integer labels": (
        lambda x: ow.nn.softmax_cross_entropy(x, [20, 0, 7]),
        lambda x: -oracles.log_softmax(x)[range(3), [20, 0, 7]],
        [(3, 21)],
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name, dtype, rng):
    function, reference, shapes = CASES[name]
    oracles.check_derivatives(function, reference or function, [rng.normal(size=s) for s in shapes], dtype)


@pytest.mark.parametrize("strides", [1, 2])
def test_backward_convolutions_are_adjoint_to_the_forward(strides, rng):
    x, w = rng.normal(size=(2, 7, 6, 9)), rng.normal(size=(3, 3, 9, 5))
    y = oracles.conv2d(x, w, (strides, strides))
    dy, options = rng.normal(size=y.shape), {"strides": strides, "padding": "VALID"}
    dx = ow.evaluate(ow.nn.conv2d_input_gradient(dy, w, x.shape, **options))
    dw = ow.evaluate(ow.nn.conv2d_filter_gradient(dy, x, w.shape, **options))
    np.testing.assert_allclose([(dx * x).sum(), (dw * w).sum()], (dy * y).sum())
