"""Scalar functions as people write them."""

import math
from math import exp

import numpy as np
import pytest
from oracles import assert_computes, run

import opweave as ow
from opweave.scalar.functions import ScalarFunctions
from opweave_cpu.codegen import scalar_reader, vectorize

SLOPE = 0.25


def helper(x, scale=0.5):
    return scale * x + 1


def literals(x):
    return 0.1 * x * x + 2 * x - 1 / (3 + x**2) + SLOPE


def math_calls(x):
    return math.tanh(x) * math.pi + exp(-abs(x)) + np.log(1 + x * x) + math.sqrt(abs(x)) + math.floor(x)


def branches(x):
    if x > 1:
        return helper(x)
    if x < -1:
        return max(x, -2.0) + math.exp(x)
    return 0


def tuples(x):
    pair = (x, x > 0)
    return pair[0] if pair[1] else -1.5


def counted_loop(x):
    term, total = 1, 1
    for k in range(1, 8):
        term = term * x / k
        total += term + (-1) ** k * x ** (2 * k) / math.factorial(2 * k) + 1 / k
    return total


def integers_made_floats(x):
    return (
        math.erf(x / math.sqrt(2))
        + np.sqrt(2 / np.pi)
        + math.log(10)
        + math.log(abs(x) + 1, 2)
        + float(x > 0)
    )


def numpy_calls(x):
    chosen = np.clip(x, -1, 1) + np.where(x > 0, x, 0) + np.maximum(x, 0) + np.heaviside(x + 0.01, 0.5)
    return chosen + np.logaddexp(x, 0) + np.arctan(x) + np.hypot(x, 1) + np.tanh(x) + np.expm1(x) + pow(x, 3)


TERMS, TABLE, ROOT = [0.5, 0.25, 3], np.array([0.1, 0.2]), np.sqrt(2)


def tables(x):
    total = ROOT
    for i in range(len(TABLE)):
        total = total * x + TABLE[i]
    return total + TERMS[0] * TERMS[2]


@pytest.mark.parametrize(
    "function",
    [literals, math_calls, branches, tuples, counted_loop, integers_made_floats, numpy_calls, tables],
)
def test_stays_in_float32_and_vectorises(function):
    x = np.linspace(-3, 3, 41, dtype="f")
    assert_computes(run(ow.elementwise(function), x), np.vectorize(function, "d"), [x.astype(float)], 1e-5)
    compiled = ScalarFunctions().get("test", function, x.dtype, (x.dtype,))
    body = scalar_reader.read(compiled.source, compiled.name)
    assert not vectorize.lane_by_lane_reasons(body)
    assert "double" not in {i.result.type for i in body.instructions if hasattr(i, "result")}


def test_loops_and_library_calls_run_lane_by_lane():
    @ow.elementwise
    def halvings(x):
        count = 0
        while x != 1:  # never ends for the zeros in a vector's unused lanes
            x, count = x / 2, count + 1
        return count + math.lgamma(count + 1.0)

    np.testing.assert_allclose(run(halvings, 2.0 ** np.arange(5)), [n + math.lgamma(n + 1) for n in range(5)])


def test_attributes_of_every_sort():
    @ow.elementwise
    def scaled(x, *, scale=1.0, times=1, mode="add", flip=False):
        for _ in range(times):
            x = x + scale if mode == "add" else x * scale
        return -x if flip else x

    x = np.float32([1, 2])
    np.testing.assert_array_equal(run(lambda x: scaled(x, 3, 2), x), [7, 8])
    np.testing.assert_array_equal(run(lambda x: scaled(x, 0.5, mode="mul", flip=True), x), [-0.5, -1])


def test_an_exception_reaches_the_caller():
    @ow.elementwise
    def checked(x):
        if x <= 0:
            raise ValueError("not positive")
        return x

    np.testing.assert_array_equal(run(checked, np.ones(3)), 1)
    with pytest.raises(ValueError, match=r"checked: not positive, at oracles.py"):
        run(checked, np.array([1.0, -1.0]))


def test_a_typing_error_names_the_line():
    @ow.elementwise
    def wrong(x):
        return x.no_such_thing

    with pytest.raises(ow.KernelError, match=r"wrong: .*no_such_thing.*test_scalar_functions.py:\d+"):
        run(wrong, np.ones(3))


def test_an_unknown_call_names_the_authors_line():
    def wrong(x):
        return np.cumsum(x, x, x)

    line = wrong.__code__.co_firstlineno + 1
    with pytest.raises(
        ow.KernelError, match=rf"cannot call cumsum\(float64, .*test_scalar_functions.py:{line}$"
    ):
        run(ow.elementwise(wrong), np.ones(3))


def test_powers_and_remainders_of_floats():
    def function(x):
        return abs(x) ** 0.3 + 2**x + x**-2 + x % 0.75 + x // 0.75

    x = np.linspace(-3.01, 3, 41, dtype="f")
    assert_computes(run(ow.elementwise(function), x), function, [x.astype("d")], 1e-5)


def test_an_edited_global_or_helper_is_compiled_anew(monkeypatch):
    op = ow.elementwise(lambda x: helper(x) * SLOPE)
    assert run(op, np.array(2.0)) == 0.5
    monkeypatch.setitem(globals(), "SLOPE", 3.0)
    assert run(op, np.array(2.0)) == 6
    monkeypatch.setitem(globals(), "helper", lambda x: -x)
    assert run(op, np.array(2.0)) == -6


def test_bits_as_the_result():
    bits = ow.elementwise(types=lambda _: (np.float64, np.int64))(lambda x: ow.to_bits(x) if x > 0 else 7)
    plain = ow.elementwise(types=lambda _: (np.float64, np.int64))(lambda x: ow.to_bits(x))
    x = np.array([1.5, -2.0])
    assert ow.evaluate(plain(x)).tolist() == x.view(np.int64).tolist()
    assert ow.evaluate(bits(x)).tolist() == [x.view(np.int64)[0], 7]


def test_printing_a_number_is_refused():
    @ow.elementwise
    def chatty(x):
        print(x)
        return x

    with pytest.raises(ow.KernelError, match="chatty: compiled code can print only constant strings"):
        run(chatty, np.ones(3))


def test_a_jitted_function_sees_one_value_at_every_shape_and_dtype():
    gain = 2.0
    amplify = ow.jit(ow.elementwise(lambda x: gain * x))
    assert amplify(np.ones(1, "f")).tolist() == [2]
    gain = 3.0
    assert amplify(np.ones(2, "d")).tolist() == [2, 2]


def test_a_nan_is_traced_with_the_values_that_made_it():
    shift, x = 2.0, ow.input("x", (1,))
    function = ow.compile([x], ow.elementwise(lambda x: math.sqrt(x - shift))(x) + 1, check_numerics=True)
    assert function([3.0]) == 2
    shift = 0.0
    with pytest.raises(ow.NumericsError, match="lambda"):
        function([1.0])
