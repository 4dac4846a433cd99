import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import assert_close, assert_computes, run

import opweave as ow
from opweave import nn


def grouped(x, w, strides, pads, dilations, groups):
    pairs = zip(np.split(x, groups, 3), np.split(w, groups, 3), strict=True)
    return np.concatenate([oracles.conv2d(a, b, strides, pads, dilations) for a, b in pairs], 3)


def check(rng, x_shape, w_shape, strides, padding, dilations, groups):
    """Values against NumPy. Both gradients and the transpose are adjoints: <conv(a, w), dy> = <a, dx>."""
    x, a, w, b = (rng.normal(size=shape) for shape in (x_shape, x_shape, w_shape, w_shape))
    pads = padding
    if padding == "SAME":
        spans = (np.array(w_shape[:2]) - 1) * dilations + 1
        sizes = np.array(x_shape[1:3])
        totals = np.maximum((np.ceil(sizes / strides).astype(int) - 1) * strides + spans - sizes, 0)
        pads = [(total // 2, total - total // 2) for total in totals]
    options = strides, pads, dilations, groups
    wanted = grouped(x, w, *options)
    dy = rng.normal(size=wanted.shape)

    def everything(x, w, dy):
        y = nn.conv2d(x, w, strides, padding, dilations, groups)
        transposed = nn.conv2d_transpose(dy, w, strides, padding, dilations, groups, x_shape[1:3])
        return y, *ow.gradients(y, [x, w], dy), transposed

    y, dx, dw, transposed = run(everything, x, w, dy)
    assert_close(y, wanted, 1e-14, grouped(abs(x), abs(w), *options))
    for found, factors in [(np.vdot(dx, a), (a, w)), (np.vdot(dw, b), (x, b))]:
        terms = dy * grouped(*factors, *options)
        assert_close(found, terms.sum(), 1e-13, abs(terms).sum())
    assert_close(transposed, dx, 1e-14, run(everything, abs(x), abs(w), abs(dy))[1])


CASES = {
    "groups": ((2, 6, 5, 18), (3, 3, 9, 22), (1, 1), "SAME", (1, 1), 2),
    "depthwise": ((2, 7, 6, 19), (3, 3, 1, 19), (1, 1), "SAME", (1, 1), 19),
    "depthwise, two outputs each": ((1, 7, 6, 5), (3, 2, 1, 10), (2, 2), "SAME", (1, 1), 5),
    "dilated": ((2, 9, 8, 9), (3, 2, 9, 5), (1, 1), "SAME", (2, 3), 1),
    "dilated and strided": ((1, 11, 9, 3), (3, 2, 3, 5), (2, 3), ((0, 0), (0, 0)), (3, 2), 1),
    "uneven padding": ((2, 5, 4, 9), (2, 3, 9, 4), (1, 2), ((3, 0), (1, 4)), (1, 1), 1),
    "strides that skip pixels": ((1, 8, 7, 3), (1, 2, 3, 4), (3, 4), "SAME", (1, 1), 1),
    "a filter larger than the image": ((1, 2, 1, 9), (5, 4, 9, 1), (1, 1), "SAME", (1, 1), 1),
}


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, rng):
    check(rng, *CASES[name])


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 200))]
)
def test_random_geometries(seed):
    rng = np.random.default_rng(seed)
    window, strides, dilations = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
    groups, inputs, outputs = int(rng.integers(1, 4)), *rng.choice([1, 2, 9, 17], 2).tolist()
    sizes = (np.array(window) - 1) * dilations + rng.integers(1, 7, 2)
    padding = "SAME" if seed % 2 else tuple(map(tuple, rng.integers(0, 4, (2, 2)).tolist()))
    x_shape = (int(rng.integers(1, 3)), *sizes.tolist(), inputs * groups)
    check(rng, x_shape, (*window, inputs, outputs * groups), strides, padding, dilations, groups)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (4, 5)),
        ({"strides": 2}, (8, 10)),
        ({"strides": 2, "padding": "VALID"}, (9, 10)),
        ({"strides": 2, "padding": 1}, (7, 8)),
        ({"strides": (1, 3), "padding": ((0, 1), 2), "dilations": (2, 1)}, (7, 10)),
        ({"strides": 2, "output_size": (7, 9)}, (7, 9)),
    ],
)
def test_the_size_of_a_transpose(options, size):
    w = np.ones((3, 2, 6, 2), "float32")
    assert nn.conv2d_transpose(ow.input("x", ("batch", 4, 5, 2)), w, **options).shape[1:] == (*size, 6)


def test_a_transpose_stamps_the_filter_at_each_pixel():
    x, w = np.int32([[1, 10], [100, 1000]]), np.int32([[1, 2], [3, 4]])
    y = ow.evaluate(nn.conv2d_transpose(x[None, :, :, None], w[:, :, None, None], 2, "VALID"))
    assert y.dtype == np.int32
    assert_array_equal(y[0, :, :, 0], np.kron(x, w))


@pytest.mark.parametrize(("padding", "mode"), [("SAME", "same"), ("VALID", "valid"), (2, "full")])
def test_conv1d_is_a_correlation(padding, mode, rng):
    x, w = rng.normal(size=11), rng.normal(size=3)
    y = ow.evaluate(nn.conv1d(x[None, :, None], w[:, None, None], padding=padding))
    assert_computes(y[0, :, 0], lambda x, w: np.correlate(x, w, mode), [x, w], 1e-14)


@pytest.mark.parametrize(("dtype", "error"), [("float16", 1e-3), ("int32", 0), ("complex64", 1e-6)])
def test_other_dtypes(dtype, error, rng):
    x, w = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(1, 4, 5, 3), (2, 2, 3, 5)])
    w = w * (1 + 2j) if dtype == "complex64" else w
    y = run(lambda x, w: nn.conv2d(x, w, padding="VALID"), x, w)
    assert y.dtype == dtype
    assert_allclose(y, oracles.conv2d(x.astype(complex), w), rtol=error)


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "y_shape"),
    [
        ((0, 4, 4, 2), (3, 3, 2, 5), (0, 4, 4, 5)),
        ((1, 0, 4, 2), (3, 3, 2, 5), (1, 0, 4, 5)),
        ((1, 4, 4, 0), (3, 3, 0, 5), (1, 4, 4, 5)),
        ((1, 4, 4, 2), (3, 3, 2, 0), (1, 4, 4, 0)),
    ],
)
def test_a_size_of_zero(x_shape, w_shape, y_shape):
    def everything(x, w):
        y = nn.conv2d(x, w)
        return y, *ow.gradients(y, [x, w]), nn.conv2d_transpose(y, w)

    found = run(everything, np.ones(x_shape), np.ones(w_shape))
    assert [a.shape for a in found] == [y_shape, x_shape, w_shape, x_shape]
    assert not any(a.any() for a in found)


def test_fed_strides(rng):
    x, w = rng.normal(size=(1, 7, 7, 2)), rng.normal(size=(2, 2, 2, 3))
    y = run(lambda strides: nn.conv2d(x, w, strides, "VALID"), np.array([2, 3]))
    assert_computes(y, lambda x, w: oracles.conv2d(x, w, (2, 3)), [x, w], 1e-14)


X, W = np.ones((1, 4, 4, 4)), np.ones((3, 3, 4, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(X[0], W), "conv2d: x must have the four axes"),
        (lambda: nn.conv2d(X, W[0]), "the filter must have the four axes"),
        (lambda: nn.conv2d(X, W, groups=2), "x has 4 channels but the filter expects 8"),
        (lambda: nn.conv2d(X, W, groups=3), "4 outputs do not divide into 3 groups"),
        (lambda: nn.conv2d(X, W, groups=2.0), "groups must be a positive integer"),
        (lambda: nn.conv2d(X, W, strides=0), "strides must be a positive integer"),
        (lambda: nn.conv2d(X, W, padding="FULL"), "padding must be"),
        (lambda: nn.conv2d(X, W, padding="VALID", dilations=2), "a window of 5 does not fit an axis of 4"),
        (lambda: nn.conv1d(X, W), r"conv1d: x must have the three axes batch, width and channels"),
        (lambda: nn.conv1d(X[0], W[0], strides=(1, 2)), "strides must be a positive integer, not"),
        (
            lambda: nn.conv1d(X[0], W[0], padding=(1, 2, 3)),
            r"padding must be .* \(left, right\), not \(1, 2, 3\)",
        ),
        (lambda: nn.conv1d(X[0], W[0], padding="causal"), r"\(left, right\), not 'causal'"),
        (lambda: nn.conv2d_transpose(X, W[..., :3]), "x has 4 channels but the filter's last axis has 3"),
        (
            lambda: nn.conv2d_transpose(X, W, 2, output_size=(9, 8)),
            r"size of 4 where the output size \(9, 8\) needs 5",
        ),
        (lambda: nn.conv2d_transpose(X, W, padding=3), "leaves nothing"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ow.ShapeError, match=message):
        call()
