"""Python numbers keep 64 bits until they meet a tensor. The oracle is Python's and NumPy's own arithmetic."""

import cmath
import math

import numpy as np
import pytest

import opweave as ow

EXACT = {"rtol": 1e-14, "atol": 0}


def doubles_in(tensors):
    """The arrays, not scalars, that a graph computes in 64-bit floats."""
    return [t for t in ow.walk(tensors) if t.dtype in ("float64", "complex128") and t.shape != ()]


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_a_time_step_keeps_its_digits_and_the_state_its_dtype(dtype):
    traces = []

    @ow.jit
    def step(u, t, dt):
        traces.append(1)
        return u * ow.exp(-dt) + 0 * t, t + dt

    u, t, expected_u, expected_t = np.ones(3, dtype), 1.0, np.ones(3, dtype), 1.0
    for _ in range(20):
        u, t = step(u, t, 1e-8)
        expected_u, expected_t = expected_u * math.exp(-1e-8), expected_t + 1e-8
    np.testing.assert_allclose(u, expected_u, **EXACT, strict=True)
    assert (t, type(t), len(traces)) == (expected_t, float, 1)


NUMBERS = {
    "exp": (lambda a, n: ow.exp(-a), lambda a, n: math.exp(-a)),
    "of an integer": (
        lambda a, n: ow.sqrt(n) + ow.nn.sigmoid(n),
        lambda a, n: n**0.5 + 1 / (1 + math.exp(-n)),
    ),
    "where": (lambda a, n: ow.where((a > 0.1 - 1e-12) & (n != 2), a, 0.7), lambda a, n: a),
    "truths count": (lambda a, n: ((a > 0) + (n > 0)) * a - ow.less(a, n), lambda a, n: 2 * a - 1),
    "clip": (lambda a, n: ow.clip(ow.abs(-a), 0, n), lambda a, n: a),
    "maximum": (lambda a, n: ow.maximum(a, 1e-3) / ow.minimum(n, 7), lambda a, n: a / n),
    "complex": (lambda a, n: ow.imag(ow.exp(1j * a * n)), lambda a, n: cmath.exp(1j * a * n).imag),
    "a list": (lambda a, n: ow.sum([a, n, 0.3]) + ow.mean([0.1, 0.2]), lambda a, n: a + n + 0.3 + 0.15),
    "stacked": (lambda a, n: (ow.stack([a, n]) @ ow.stack([n, a]))[None][0], lambda a, n: 2 * a * n),
    "passed on": (
        lambda a, n: ow.stop_gradient(ow.as_tensor(ow.log(a)).named("l")),
        lambda a, n: math.log(a),
    ),
}


@pytest.mark.parametrize(("function", "reference"), NUMBERS.values(), ids=NUMBERS)
def test_what_is_computed_from_numbers_is_a_number(function, reference):
    def meeting(x64, x32, a, n):
        return x64 * function(a, n), x32 * function(a, n)

    expected, arrays = reference(0.1, 3), (np.float64([3]), np.float32([3]))
    fed, number = ow.jit(lambda *args: (meeting(*args), function(*args[2:])))(*arrays, 0.1, 3)
    assert type(number) is float
    np.testing.assert_allclose(number, expected, **EXACT)
    for y64, y32 in (fed, ow.evaluate(meeting(*map(ow.constant, arrays), 0.1, 3))):
        np.testing.assert_allclose(y64, arrays[0] * expected, **EXACT, strict=True)
        np.testing.assert_array_equal(y32, arrays[1] * expected, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_sizes_are_numbers(dtype):
    x, value = ow.input("x", ("n",), dtype), np.ones(3, dtype)
    y = x * (ow.log(x.shape[0]) * ow.exp(1 / x.shape[0]))
    expected = value * (math.log(3) * math.exp(1 / 3))
    np.testing.assert_allclose(ow.evaluate(y, {x: value}), expected, **EXACT, strict=True)


@pytest.mark.parametrize(
    "coefficient",
    [
        lambda xp, x, dt: xp.where(x > 0, 0.1, dt),
        lambda xp, x, dt: xp.where(x, 0.1, dt),
        lambda xp, x, dt: xp.sin(xp.arange(3) * dt + 0.1)[::-1],
        lambda xp, x, dt: xp.take([0.1, dt], (x > 0).astype("int32")),
    ],
)
def test_conditions_and_integers_take_no_digits_from_a_number(coefficient):
    x = np.array([-1.0, 0.0, 2.0])
    found = ow.jit(lambda x, dt: (x + 1.5) * coefficient(ow, x, dt))(x, 0.3)
    np.testing.assert_allclose(found, (x + 1.5) * coefficient(np, x, 0.3), **EXACT)


def test_a_float32_model_has_no_float64_array():
    x, w = ow.input("x", ("batch", 4)), ow.Variable(np.ones((4, 4), "float32"))
    mask = ow.where(x > 0, 1.0, ow.exp(-0.5)) * 0.3
    loss = ow.sum(ow.tanh(x @ w / ow.sqrt(x.shape[0])) * mask) * ow.cos(0.1)
    assert not doubles_in([loss, mask, ow.gradients(loss, w)])
    assert (loss.dtype, mask.dtype) == ("float32", "float32")


def test_numbers_make_float32_tensors_where_nothing_else_decides():
    def made(t):
        return ow.linspace(0, t, 3), ow.random.normal(t, 1.0, 2), ow.constant(t), ow.train.Dense(1)([t, t])

    assert [y.dtype for y in ow.jit(made)(0.5)] == [np.float32] * 4


def test_a_chosen_dtype_ends_the_weakness():
    found = ow.jit(lambda x, t: (x * t.astype("float64"), x * ow.as_tensor(t, "float32"), t.astype("int8")))
    assert [y.dtype for y in found(np.float16([1]), 2.5)] == ["float64", "float32", "int8"]


def test_the_function_astype_ends_it_too():
    assert ow.jit(lambda x, t: x * ow.astype(t, "float64"))(np.float32([1]), 0.1).dtype == np.float64


def test_a_number_that_meets_no_tensor_is_evaluated_in_64_bits():
    assert ow.evaluate(ow.exp(-1e-8)) == math.exp(-1e-8)


def test_an_op_that_takes_only_float32_still_takes_a_number():
    def types(dtype):
        if dtype != np.float32:
            raise TypeError("takes float32")
        return dtype, dtype

    doubled = ow.elementwise(types=types, name="doubled")(lambda x: x + x)
    assert ow.evaluate(doubled(0.1)) == np.float32(0.2)


def test_an_array_of_numbers_stays_weak_through_a_result():
    start = ow.jit(lambda angle: ow.stack([ow.cos(angle), ow.sin(angle)]))(0.1)
    np.testing.assert_allclose(start, [math.cos(0.1), math.sin(0.1)], **EXACT)
    scaled, x = ow.jit(lambda x, v: x * v), np.float32([1, 2])
    dtypes = [scaled(x, v).dtype for v in (start, np.asarray(start), start + np.zeros(2), start)]
    assert dtypes == ["float32", "float64", "float64", "float32"]


def test_integers_and_truths_come_back_as_pythons():
    found = ow.jit(lambda n, t: (n + 1, t > 1, t * 1j, 0.1))(2, 1.5)
    assert [(y, type(y)) for y in found] == [(3, int), (True, bool), (1.5j, complex), (0.1, float)]


def test_a_computed_integer_takes_the_dtype_beside_it_and_never_wraps():
    total = ow.Variable(0, dtype="int64")
    shifted = ow.jit(lambda x, n: ow.with_update(x, total, lambda old: old + 1) + ow.maximum(n + 1, 0))
    np.testing.assert_array_equal(shifted(np.uint8([1]), 5), np.uint8([7]), strict=True)
    with pytest.raises(OverflowError, match="256"):
        shifted(np.uint8([1]), 255)
    assert total.numpy() == 1
    assert ow.evaluate(np.uint8([1]) + ow.maximum(256, 0)) == 257
    assert ow.jit(lambda x, n: x < ow.maximum(n, 300))(np.uint8([100]), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * 10**n,
        lambda x, n: x * 10**-n,
        lambda x, n: x * (n * 2**59),
        lambda x, n: x * (1 << 3 * n),
    ],
)
def test_integer_arithmetic_goes_beyond_int64_as_pythons_does(function):
    jitted = ow.jit(function)
    for n in (0, 25):
        np.testing.assert_allclose(jitted(np.ones(1), n), function(np.ones(1), n), **EXACT)


@pytest.mark.parametrize("mode", [lambda f: f, ow.jit], ids=["eager", "jit"])
def test_derivatives_for_a_number_are_numbers(mode):
    def f(t):
        return ow.exp(3 * t)

    e = math.exp(3 * 0.1)
    found = [
        *mode(ow.value_and_grad(f))(0.1),
        mode(ow.hessian(f))(0.1),
        *mode(lambda t: ow.jvp(f, (t,), (0.1,)))(0.1),
    ]
    np.testing.assert_allclose(found, [e, 3 * e, 9 * e, e, 0.3 * e], **EXACT)
    assert {type(y) for y in found} == {float}
    value, slope = mode(ow.value_and_grad(lambda t, x: ow.sum(x * f(t))))(0.1, np.float32([1, 2]))
    assert (value.dtype, type(slope)) == (np.float32, float)
    np.testing.assert_allclose(slope, 9 * e, rtol=1e-6)


def test_a_custom_gradient_keeps_a_number_weak():
    @ow.custom_gradient
    def grow(t):
        return ow.exp(t), lambda dy: 2 * dy * ow.exp(t)

    np.testing.assert_allclose(ow.value_and_grad(grow)(0.1), np.exp(0.1) * np.array([1, 2]), **EXACT)
    assert (ow.input("x", ()) * grow(0.1)).dtype == np.float32


def test_a_weak_tensor_can_be_a_source():
    x, y = ow.input("x", (2,), "float64"), ow.input("y", (2,))
    rate, mask = ow.exp(0.1), ow.where(x > 0, 0.1, 0.2)
    loss = ow.sum(x * (rate + mask)) + ow.sum(y * (rate + mask))
    found = ow.evaluate(ow.gradients(loss, [rate, mask]), {x: [1, -2], y: [4, 8]})
    assert (found[0], found[1].tolist()) == (11, [5, 6])


def test_a_draw_is_the_same_beside_both_dtypes():
    @ow.composite
    def noisy(stream, scale):
        return ow.random.uniform(0, scale, 4, scale.dtype) + 0 * stream[1].astype(scale.dtype)

    noise = noisy(ow.RandomStream(), 0.5)
    single, double = ow.evaluate([noise, np.ones(4) * noise])
    np.testing.assert_array_equal(single, double)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_saved_function_keeps_the_digits(dtype, tmp_path):
    x, value = ow.input("x", ("n",), dtype), np.array([1, -2, 3], dtype)
    function = ow.compile([x], [x * ow.exp(-0.1 / x.shape[0]) * ow.where(x > 0, 0.1, 0.2), ow.sqrt(2.0)])
    ow.save(function, tmp_path / "f.ow")
    for found, expected in zip(ow.load(tmp_path / "f.ow")(value), function(value), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    expected = value * math.exp(-0.1 / 3) * np.where(value > 0, 0.1, 0.2).astype(dtype)
    np.testing.assert_allclose(function(value)[0], expected, rtol=4 * np.finfo(dtype).eps, strict=True)
