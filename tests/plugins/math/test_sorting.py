"""sort, argsort and top_k against NumPy's stable sort."""

import itertools

import numpy as np
import pytest
from oracles import run

import opweave as ow


def order(x, axis=-1, descending=False):
    if descending:
        x = -x if x.dtype.kind in "fc" else ~x
    return np.argsort(x, axis, kind="stable")


def awkward(rng, dtype, shape):
    """Any bits, with many ties and the dtype's extremes."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "c":
        parts = (-1.0, 0.0, 2.0, np.inf, np.nan)
        return rng.choice([complex(*pair) for pair in itertools.product(parts, parts)], shape).astype(dtype)
    ends = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0]
        if dtype.kind == "f"
        else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    pool = np.concatenate([np.frombuffer(rng.bytes(40 * dtype.itemsize), dtype), np.array([*ends, 0], dtype)])
    return rng.choice(pool, shape)


@pytest.mark.parametrize(
    "dtype",
    [
        *"float32 float64 uint8 uint64 complex64".split(),
        *(
            pytest.param(dtype, marks=pytest.mark.slow)
            for dtype in "bool int8 uint16 int16 int32 uint32 int64 float16 complex128".split()
        ),
    ],
)
def test_stable_with_nan_last_in_both_directions(dtype, rng):
    x = ow.input("x", (None, None), dtype)
    function = ow.compile([x], [ow.argsort(x), ow.argsort(x, descending=True), ow.top_k(x, 3)[1]])
    for shape in [(70, 3), (3, 37), (3, 1001)]:
        data = awkward(rng, dtype, shape)
        up, down, best = function(data)
        np.testing.assert_array_equal(up, order(data), strict=True)
        np.testing.assert_array_equal(down, order(data, descending=True))
        np.testing.assert_array_equal(best, down[:, :3])


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_any_axis(axis, rng):
    x = rng.normal(size=(5, 3, 7)).astype("f")
    np.testing.assert_array_equal(run(lambda x: ow.sort(x, axis), x), np.sort(x, axis), strict=True)
    values, places = run(lambda x: ow.top_k(x, 2, axis, largest=False), x)
    np.testing.assert_array_equal(values, np.sort(x, axis).take([0, 1], axis))
    np.testing.assert_array_equal(places, order(x, axis).take([0, 1], axis))


def test_top_k_for_a_fed_k_and_any_order_of_arrival(rng):
    x, k = ow.input("x", (4, 3000)), ow.input("k", (), "int32")
    function = ow.compile([x, k], ow.top_k(x, k))
    data = np.float32([np.arange(3000), -np.arange(3000), np.zeros(3000), rng.integers(0, 500, 3000)])
    for count in (0, 1, 50, 700, 2999, 3000):
        values, places = function(data, count)
        np.testing.assert_array_equal(places, order(data, descending=True)[:, :count])
        np.testing.assert_array_equal(values, -np.sort(-data)[:, :count])
    with pytest.raises(ValueError, match="k must be from 0 to the axis's size 3000, not 3001"):
        function(data, 3001)


def test_many_rows_on_several_threads(rng):
    x = rng.normal(size=(1001, 300)).astype("f")
    np.testing.assert_array_equal(run(ow.sort, x), np.sort(x))


def test_ties_keep_their_own_gradients():
    x = np.float32([7, 3, 7, 1])
    np.testing.assert_array_equal(run(lambda x: ow.gradients(ow.sort(x), x, [1, 2, 3, 4]), x), [3, 2, 4, 1])
    np.testing.assert_array_equal(run(lambda x: ow.gradients(ow.top_k(x, 1)[0], x), x), [1, 0, 0, 0])


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1,)])
def test_sizes_zero_and_one(shape):
    x = np.ones(shape, np.float32)
    values, places, gradient = run(lambda x: (ow.sort(x), ow.argsort(x), ow.gradients(ow.sort(x), x)), x)
    np.testing.assert_array_equal(values, x, strict=True)
    np.testing.assert_array_equal(places, np.argsort(x), strict=True)
    np.testing.assert_array_equal(gradient, x, strict=True)


def test_symbolic_sizes_keep_their_names():
    x = ow.input("x", ("batch", "length"))
    assert ow.sort(x, 0).shape == ow.argsort(x).shape == x.shape
    assert [y.shape for y in ow.top_k(x, 2)] == [(x.shape[0], 2)] * 2
    with pytest.raises(ValueError, match="k must be from 0 to the axis's size 1, not 2"):
        ow.evaluate(ow.top_k(x, 2), {x: np.ones((3, 1))})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ow.top_k(x, 4), "top_k: k must be from 0 to the axis's size 3, not 4"),
        (lambda x: ow.top_k(x, -1), "top_k: k must be from 0"),
        (lambda x: ow.sort(x, 2), "sort: axis 2 is out of range"),
        (lambda x: ow.sort(x, kind="fast"), "sort: kind must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(ow.input("x", (2, 3)))
