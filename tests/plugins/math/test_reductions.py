"""Reductions, scans and statistics against NumPy, and their gradients at zeros, ties and infinities."""

import itertools
import math
import warnings

import numpy as np
import pytest
import scipy.special
from oracles import assert_close, run, scale_of

import opweave as ow

REFERENCES = {
    name: getattr(np, name)
    for name in "sum prod mean var std max min any all argmax argmin cumsum cumprod".split()
} | {"vector_norm": np.linalg.vector_norm, "logsumexp": scipy.special.logsumexp}
DTYPES = "bool int8 uint8 int32 int64 uint64 float16 float32 float64 complex64 complex128".split()


def compare(name, x, **attrs):
    with warnings.catch_warnings(action="ignore"):
        wanted = np.asarray(REFERENCES[name](x, **attrs))
        scale = scale_of(lambda x: REFERENCES[name](x, **attrs), x)
    got = run(lambda x: getattr(ow, name)(x, **attrs), x)
    if wanted.dtype.kind in "fc":
        assert got.dtype == wanted.dtype
        assert_close(got, wanted, 16 * float(np.finfo(wanted.dtype).eps), scale)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def gradient(function, x):
    return run(lambda x: ow.gradients(function(x), x), np.asarray(x, np.float32))


@pytest.mark.parametrize("name", REFERENCES)
def test_random_shapes_and_axes(name, rng):
    for _ in range(4):
        x = rng.uniform(-1.5, 1.5, rng.choice([1, 2, 5, 19], rng.integers(1, 4)))
        attrs = {"axis": rng.choice([None, *range(-x.ndim, x.ndim)])}
        if not name.startswith("cum"):
            attrs["keepdims"] = bool(rng.integers(2))
        compare(name, x, **attrs)


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCES)
def test_every_dtype(name, rng):
    for dtype in DTYPES:
        kind = np.dtype(dtype).kind
        if name == "logsumexp" and kind in "biu":
            continue
        x = rng.integers(-3, 4, (3, 5, 2)) @ [1, 1j if kind == "c" else 0]
        compare(name, (x / 4 if kind in "fc" else x).astype(dtype), axis=1)


@pytest.mark.parametrize(
    ("name", "x", "attrs"),
    [
        ("sum", np.int8([100, 100]), {}),
        ("sum", np.int8([100, 100]), {"dtype": "int8"}),
        ("prod", np.float32([1e30, 1e30]), {"dtype": "float64"}),
        ("cumsum", np.int8([100, 100]), {"dtype": "float32"}),
        ("cumsum", np.float32(3), {"axis": 0}),
        ("mean", np.int32([1, 2]), {}),
        ("mean", np.int32([1, 2]), {"dtype": "float32"}),
        ("mean", np.full(70_000, 2, np.float16), {}),
        ("var", np.float32([1e4, 1e4 + 1, 1e4 + 2]), {"ddof": 1}),
        ("var", np.float32([1, 2]), {"ddof": 3}),
        ("std", np.float32([1, 2, 4]), {"correction": 1.5}),
        ("std", np.complex64([1j, 2, 4 - 1j]), {}),
        ("argmin", np.int64([5, -(2**63), -(2**63)]), {}),
        ("argmin", np.uint8([3, 0, 255]), {}),
        ("argmax", np.float32([-np.inf, -np.inf]), {}),
        ("argmax", np.array([1 + 5j, 2 + 1j, 2 + 3j, 2 + 3j]), {}),
        ("min", np.array([1 + 5j, 2 + 1j, 1 + 3j]), {}),
        *[("vector_norm", np.float32([3, 0, -4]), {"ord": p}) for p in (0, 1, 0.5, -1, math.inf, -math.inf)],
    ],
)
def test_numpys_arguments_and_dtypes(name, x, attrs):
    compare(name, x, **attrs)


def test_float16_is_squared_in_float32():
    x = np.float16([3000, -3000])
    np.testing.assert_array_equal(
        run(lambda x: [ow.std(x), ow.vector_norm(x)], x), np.float16([3000, 4242.64])
    )
    ties = run(lambda x: ow.gradients(1024 * ow.max(x), x), np.ones(2**17, np.float16))
    np.testing.assert_array_equal(ties, 2**-7)


@pytest.mark.parametrize("name", REFERENCES)
def test_empty(name):
    x = np.zeros((0, 3), np.float32)
    compare(name, x, axis=1)
    if name in ("max", "min", "argmax", "argmin"):
        with pytest.raises(ValueError, match="size 0"):
            getattr(ow, name)(x, axis=0)
        return
    compare(name, x, axis=0)
    if name not in ("any", "all"):
        assert gradient(lambda x: getattr(ow, name)(x, axis=0), x).shape == (0, 3)


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_in_every_lane_and_the_tail(axis):
    x = np.where(np.eye(37), np.nan, np.arange(37)).astype("f")
    ops = ow.max, ow.min, ow.logsumexp, ow.std, ow.vector_norm, ow.argmax, ow.argmin
    *values, largest, smallest = run(lambda x: [op(x, axis) for op in ops], x)
    assert np.isnan(values).all()
    np.testing.assert_array_equal([largest, smallest], [np.arange(37)] * 2)


@pytest.mark.parametrize(("shape", "axis"), [((20_000_000,), 0), ((20_000_000, 2), 0), ((2, 20_000_000), 1)])
def test_long_sums(shape, axis):
    total, mean = run(lambda x: [ow.sum(x, axis), ow.mean(x, axis)], np.ones(shape, np.float32))
    np.testing.assert_array_equal(total, 20_000_000)
    np.testing.assert_array_equal(mean, 1)


def test_a_long_running_sum():
    assert run(lambda x: ow.cumsum(x)[-1], np.ones(20_000_000, np.float32)) == 20_000_000


def test_ties_share_the_gradient():
    np.testing.assert_array_equal(gradient(ow.max, [3, 7, 7]), [0, 0.5, 0.5])
    np.testing.assert_array_equal(gradient(ow.min, [3, 7, 3]), [0.5, 0, 0.5])
    np.testing.assert_array_equal(gradient(lambda x: ow.vector_norm(x, ord=math.inf), [-7, 7]), [-0.5, 0.5])


def test_a_product_with_a_zero():
    x = np.float32([0, 3, 5])
    np.testing.assert_array_equal(gradient(ow.prod, x), [15, 0, 0])
    hessian = run(lambda x: [ow.gradients(ow.gradients(ow.prod(x), x)[i], x) for i in range(3)], x)
    np.testing.assert_array_equal(hessian, [[0, 5, 3], [5, 0, 0], [3, 0, 0]])


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_products_to_third_order_with_any_zeros(name):
    """A product is linear in each factor, so differences with a step of 1 are its exact derivatives."""
    x, weights = ow.input("x", (2, 2), "float64"), np.array([2.0, 3, 5, 7])
    levels = [ow.gradients(getattr(ow, name)(x) * weights, x)]
    for place in ((0, 1), (1, 1)):
        levels.append(ow.gradients(levels[-1][place], x))
    function, steps = ow.compile([x], levels), np.eye(4)

    def derivative(at, *places):
        if not places:
            return np.sum(getattr(np, name)(at) * weights)
        return derivative(at + steps[places[0]], *places[1:]) - derivative(at, *places[1:])

    for kept in itertools.product((0, 1), repeat=4):
        at = np.array([2.0, -3, 4, 5]) * kept
        wanted = [[derivative(at, i, *(1, 3)[:order]) for i in range(4)] for order in range(3)]
        np.testing.assert_array_equal(np.reshape(function(at.reshape(2, 2)), (3, 4)), wanted)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradient_of_a_long_running_product(reverse, rng):
    x, flip = rng.uniform(0.99, 1.01, (1500, 3)), slice(None, None, -1 if reverse else 1)
    got = run(lambda x: ow.gradients(ow.cumprod(x, 0, reverse=reverse), x), x)
    wanted = np.cumsum(np.cumprod(x[flip], 0)[::-1], 0)[::-1][flip] / x
    np.testing.assert_allclose(got, wanted, rtol=1e-12)


@pytest.mark.parametrize("ord", [2, 1, 3, 0.5, math.inf])
def test_the_gradient_of_a_norm_at_zero(ord):
    got = gradient(lambda x: ow.vector_norm(x, 1, ord=ord), [[0, 0], [0, -2]])
    np.testing.assert_allclose(got, [[0, 0], [0, -1]], rtol=1e-6)


def test_the_gradient_of_std_without_spread():
    np.testing.assert_array_equal(gradient(ow.std, [2, 2, 2]), 0)


def test_logsumexp_at_its_edges():
    inf = math.inf
    x = np.float32([[0, 1], [1000, 1001], [3e8, 3e8], [-inf, 2], [-inf, -inf]])
    np.testing.assert_allclose(
        run(lambda x: ow.logsumexp(x, 1), x), [1.3132617, 1001.3132617, 3e8, 2, -inf], rtol=2e-7
    )
    shares = [[0.26894142, 0.73105858]] * 2 + [[0.5, 0.5], [0, 1], [0, 0]]
    np.testing.assert_allclose(gradient(lambda x: ow.logsumexp(x, 1), x), shares, rtol=1e-6)
    assert run(ow.logsumexp, np.float32([inf, 1, -inf])) == inf


def test_symbolic_sizes_keep_their_names(rng):
    x = ow.input("x", ("batch", 3), "float64")
    spread = ow.var(x, 0, ddof=1)
    assert spread.shape == (3,)
    for y in (ow.logsumexp(x, 1), ow.argmin(x, 1), ow.std(x, 1), ow.vector_norm(x, 1)):
        assert y.shape == x.shape[:1]
    assert ow.cumsum(x).shape == (x.shape[0] * 3,)
    data = rng.normal(size=(5, 3))
    np.testing.assert_allclose(ow.evaluate(spread, {x: data}), data.var(0, ddof=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ow.var(x, ddof=1, correction=1), "var: ddof and correction"),
        (lambda x: ow.mean(x, 2), "mean: axis 2 is out of range"),
        (lambda x: ow.prod(x, (0, -2)), "prod: the axes .* twice"),
        (lambda x: ow.cumsum(x, 2), "cumsum: axis 2 is out of range"),
        (lambda x: ow.vector_norm(x, ord="fro"), "vector_norm: ord must be a number"),
        (lambda x: ow.mean(x, 0, np.float64), "mean: keepdims"),
        (lambda x: ow.argmax(x, (0, 1)), "argmax: axis must be one integer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ow.input("x", (2, 3)))
