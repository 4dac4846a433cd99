import numpy as np
import pytest

import opweave as ow


def test_one_trace_for_each_shape_and_static_value():
    traces = []

    @ow.jit(static_argnames="axis")
    def total(x, scale, axis=0, negate=False):
        traces.append(x.shape)
        return (-x if negate else x).sum(axis) * scale

    x = np.ones((2, 3), "f")
    assert [total(x, 2.0).tolist(), total(x, 3.0).tolist()] == [[4] * 3, [6] * 3]
    assert len(traces) == 1
    assert total(x, 1.0, 1).tolist() == total(x, 1.0, axis=1).tolist() == [3, 3]
    assert total(x[:1], 1.0, negate=True).tolist() == [-1] * 3


def test_python_numbers_give_way_to_the_arrays_beside_them():
    scaled = ow.jit(lambda x, factor: x * factor)
    assert scaled(np.float64([1]), 0.1) == 0.1
    assert [scaled(np.ones(1, t), f).dtype for t, f in [("f4", 0.1), ("f4", 2), ("i1", 2), ("i4", 0.5)]] == [
        "f4",
        "f4",
        "i1",
        "f4",
    ]
    assert (scaled(0.1, 3), type(scaled(0.1, 3))) == (0.1 * 3, float)


def test_variables_stay_live_and_jitted_functions_nest():
    w = ow.Variable(2.0)
    inner = ow.jit(lambda x, v: x * v)
    outer = ow.jit(lambda x: inner(x, w) + inner(np.float32(1), w))
    assert outer(np.float32(3)) == 8
    w.assign(1)
    assert (outer(np.float32(3)), inner(np.float32(3), w)) == (4, 3)


def test_a_method_can_be_jitted():
    class Model:
        def __init__(self, bias):
            self.bias = bias

        @ow.jit
        def shifted(self, x):
            return x + self.bias

    assert [Model(bias).shifted(np.float32(1)) for bias in (1, 2)] == [2, 3]


@pytest.mark.parametrize(
    ("function", "x", "number"),
    [
        (lambda x, rate: x * (1 - rate), np.float64([1]), 0.1),
        (lambda x, rate: x * -(rate / 3), np.float16([1]), 0.1),
        (lambda x, step: x / (1 - 0.999 ** (step + 1)), np.float32([1]), 2),
        (lambda x, n: x * (n // 2 % 5 / n), np.float64([1]), 7),
        (lambda x, n: x < n, np.uint8([100]), 300),
        (lambda x, n: x < n + 200, np.uint8([100]), 100),
        (lambda x, n: x == n, np.uint8([255]), -1),
        (lambda x, n: x / n, np.int16([1]), 2**15),
        (lambda x, n: x * n, np.float32([1]), 2**70),
    ],
)
def test_a_number_acts_as_it_does_in_numpy(function, x, number):
    np.testing.assert_array_equal(ow.jit(function)(x, number), function(x, number), strict=True)


def test_an_integer_that_does_not_fit_never_wraps():
    capped = ow.jit(lambda x, top: ow.minimum(x, top))
    assert capped(np.uint8([100]), 50) == 50
    with pytest.raises(OverflowError, match="300"):
        capped(np.uint8([100]), 300)


def test_a_number_that_python_needs_is_pointed_to_static_argnums():
    with pytest.raises(TypeError, match="static_argnums"):
        ow.jit(lambda x, n: [x for _ in range(n)])(1.0, 2)


def test_static_values_that_are_equal_but_differ_get_their_own_traces():
    scaled = ow.jit(lambda x, by: x * by[0], static_argnums=1)
    assert [scaled(np.int32(1), by).dtype for by in [(1,), (1.0,)]] == ["i4", "f4"]
    assert [np.signbit(scaled(np.float32(1), (zero,))) for zero in (0.0, -0.0)] == [False, True]


def test_a_static_keyword_after_any_number_of_arrays_and_a_dtype_as_an_argument():
    total = ow.jit(lambda *xs, dtype: sum(xs).astype(dtype), static_argnames="dtype")
    assert total(np.ones(1), np.ones(1), dtype="int8") == 2
    assert ow.jit(ow.astype)(np.ones(1), np.float16).dtype == np.float16


def test_arrays_in_lists_and_tuples_keep_their_places_from_call_to_call():
    f = ow.jit(lambda *args: args)
    a, b, c = np.zeros(2), np.ones(2), np.full(2, 2.0)
    for args in 2 * [([a, b], c), ((a, b), c), ([a], [b, c]), ([[b], a], c), (c, [b, a]), ([], a)]:
        assert repr(f(*args)) == repr(args)
