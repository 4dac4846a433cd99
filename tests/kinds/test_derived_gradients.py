"""Elementwise ops that declare no gradient get one from their scalar function."""

import cmath
import ctypes
import ctypes.util
import math
import subprocess
import sys
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pytest

import opweave as ow
from opweave import backend
from opweave_cpu.codegen import vectorize

SLOPE, TERMS, TABLE = 0.25, [0.5, -0.25, 3], np.array([0.1, 0.7, -0.4, 1.3])
GRID = np.arange(8.0).reshape(4, 2) ** 1.5
EDGES = np.array([-2.0, -1.0, 0.5, 2.0])
POINTS = np.array([-2.6, -1.3, -0.4, 0.3, 0.8, 1.7, 2.9])


def derivatives(op, x, order=1):
    """The derivatives of `op` up to `order`, at each element of `x`."""
    x = np.asarray(x)
    levels = [op(given := ow.input("x", x.shape, x.dtype))]
    for _ in range(order):
        levels.append(ow.gradients(levels[-1], given))
    return ow.compile([given], levels[1:])(x)


def differences(function, x, step=1e-3):
    """The first two derivatives of a function in plain Python, to sixth order."""
    near = np.array([[function(float(a) + k * step) for a in x] for k in range(-3, 4)], float)
    first, second = [-1, 9, -45, 0, 45, -9, 1], [2, -27, 270, -490, 270, -27, 2]
    return np.dot(first, near) / (60 * step), np.dot(second, near) / (180 * step**2)


def helper(x, scale=0.5, *, shift=1):
    return (scale * x + shift) ** 2 if x > 0 else math.cos(x)


class Pair(NamedTuple):
    low: float
    high: float


def branches(x):
    if x > 1:
        return helper(x, shift=SLOPE)
    if x < -2:
        y = max(x, -9.0, x * x - 20) + math.exp(x)
    elif -1 < x < 0 or (x > 0.5 and not x > 2):
        y = math.sin(x) if x else 1
    else:
        return helper(x) * min(x, 7)
    return y * abs(x)


def helper_alone(x):
    return helper(x) if x > -2 else SLOPE * math.exp(x)


def library_calls(x):
    a = abs(x)
    plain = math.tanh(x) * math.pi + np.log(1 + x * x) + math.sqrt(a) + math.floor(x) * x + math.log(a, 2)
    special = math.erf(x / math.sqrt(2)) + math.lgamma(a) + math.gamma(a) + math.atan2(x, 2) + math.fabs(x)
    chosen = np.clip(x, -1, 1) ** 3 + np.where(x > 0, x, 0) * x + np.maximum(x, 0) + float(x > 0) * x
    others = np.logaddexp(x, 0) + np.hypot(x, 1) + pow(x, 3) + 2**x + x % 0.75 + x // 0.75 + round(x) * x
    return plain + special + chosen + others + ow.fma(x, x, 1.0) + ow.polynomial(x, (1.0, 2.0, 3.0, 4.0))


def counted_loop(x):
    term, total = 1, 1
    for k in range(1, 8):
        term = term * x / k
        if k == 3:
            continue
        total += term + (-1) ** k * x ** (2 * k) / math.factorial(2 * k) + 1 / k
    return total


def sequences(x):
    low, high = (x, 1.0) if x < 1 else Pair(1.0, x * x)
    total = sum((low, high * x))
    for n, (a, b) in enumerate(zip(TERMS, (1, 2, 3))):  # noqa: B905 (Numba has no `strict`)
        total += a * x**b * n
    for i in range(len(TABLE)):
        total = total * x + TABLE[i]
    return total


def look_ups(x):
    if abs(x) > 2:
        return x
    n = int(x + 2)  # out of range for the elements that have returned
    x += np.interp(x, EDGES, TABLE) + TABLE[np.searchsorted(EDGES, x) - 1] * x
    return TABLE[n] * x**2 + (1.0, 2.0, 4.0, 8.0)[n] * x + GRID[n, 1] * x + GRID[n][0] * x**3


def inner_functions(x):
    def cubed(t):
        return t * t * t * SLOPE + x

    leaky = lambda t: t if t > 0 else x * t  # noqa: E731
    return cubed(x) + leaky(math.sin(x))


def thirty_branches(x):
    """It has a billion paths."""
    for k in range(30):
        x = x - 0.01 * x * x if x > k / 40 else x + 0.02 * math.sin(x)
    return x


def newton(x):
    if x < 0:  # the loop would never end
        return x
    root = x
    while abs(root * root - x) > 1e-14 * x:
        root = 0.5 * (root + x / root)
    return root


def series(x):
    term, total, n = 1, 1, 0
    while abs(term) > 1e-17:
        n += 1
        term *= x / n
        total += term
    return total


def kepler(mean):
    angle = mean
    for _ in range(200):
        step = mean + 0.5 * math.sin(angle) - angle
        if abs(step) < 1e-15:
            break
        angle += step
    else:
        raise ValueError("it has not converged")
    return angle


def halving(x):
    while abs(x) > 0.5:
        x /= 2
    return x * x * x + x


def nested_loops(x):
    total = 0
    for i in range(int(abs(x)) + 1):
        y = x
        while True:
            y *= 0.5
            if abs(y) < 0.11:
                break
            if y > 1.4:
                return total + y * y
        total += y * y * (i + 1)
    return total


def long_loop(x):
    y = 0
    for _ in range(300):
        y += 0.01 * math.cos(y + x)
    return y


QUICK = [branches, counted_loop, newton]
SLOW = [library_calls, sequences, look_ups, inner_functions, thirty_branches]
SLOW += [series, kepler, halving, nested_loops, long_loop]


@pytest.mark.parametrize("function", [*QUICK, *(pytest.param(f, marks=pytest.mark.slow) for f in SLOW)])
def test_two_derivatives_against_differences(function):
    found = derivatives(ow.elementwise(function), POINTS, 2)
    for ours, wanted in zip(found, differences(function, POINTS), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-6, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("function", [helper_alone, newton])
def test_every_check_passes(function):
    """They include forward mode, vmap, unknown shapes and float32."""
    op = ow.elementwise(function)
    if function is newton:  # its tolerance is beyond float32
        op.check_only(float32=False)
    op.samples(lambda _: [POINTS.reshape(1, 7)])
    ow.check(op, order=1 if function is newton else 2)


@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (newton, 1.0, [0.5, -0.25]),
        pytest.param(series, 0.0, [1, 1], marks=pytest.mark.slow),
        pytest.param(kepler, 0.0, [2, 0], marks=pytest.mark.slow),
        pytest.param(halving, 0.0, [1, 0], marks=pytest.mark.slow),
        pytest.param(halving, 0.5, [1.75, 3], marks=pytest.mark.slow),
    ],
)
def test_a_loop_that_starts_at_its_answer_still_has_the_right_derivatives(function, x, wanted):
    found = derivatives(ow.elementwise(function), np.full(7, x), 2)
    np.testing.assert_allclose([level[0] for level in found], wanted, rtol=1e-11, atol=1e-13)


def test_high_orders():
    op = ow.elementwise(lambda x: x * math.exp(x) if x > 0 else 1 / (1 - x))
    wanted = [list(mp.diffs(lambda t: t * mp.exp(t), 0.5, 4)), list(mp.diffs(lambda t: 1 / (1 - t), -2, 4))]
    np.testing.assert_allclose(derivatives(op, [0.5, -2.0], 4), np.array(wanted, float).T[1:], rtol=1e-13)


def test_a_branch_that_is_not_taken_adds_no_nan():
    @ow.elementwise
    def guarded(x):
        safe = x if x > 0 else 0.0
        if x > 50:
            return x
        return math.sqrt(safe) + (math.log(-x) if x < -1 else math.exp(x))

    found = derivatives(guarded, np.float32([1000, 0, -2]), 2)
    np.testing.assert_array_equal(found, [[1, 1, -0.5], [0, 1, -0.25]])


def test_several_inputs_broadcast_under_a_mask():
    op = ow.elementwise(lambda a, b, n: a * b**2 if a > n else b * math.log(b))
    a, b, n = np.array([[1.0], [-1.0], [3.0]]), np.array([2.0, -3.0]), np.int8(0)

    def loss(a, b):
        return ow.sum(ow.where(b > 0, op(a, b, n), 0)) + ow.sum(op(a * a, a * a, n))

    da, db = ow.grad(loss, (0, 1))(a, b)
    np.testing.assert_allclose(da, [[4 + 6], [-6], [4 + 6 * 3**5]])
    np.testing.assert_allclose(db, [4 + math.log(2) + 1 + 12, 0])


def test_forward_mode_and_attributes():
    @ow.elementwise
    def scaled(x, *, scale=1.0, times=1, mode="add"):
        for _ in range(times):
            x = x + scale if mode == "add" else x * x * scale
        return x

    x = np.array([1.0, 2.0])
    assert ow.jvp(lambda x: scaled(x, 3, 2, "mul"), (x,), (x,))[1].tolist() == (27 * 4 * x**4).tolist()
    assert ow.jvp(scaled, (x,), (x,))[1].tolist() == x.tolist()


def test_a_declared_rule_wins_and_also_serves_the_ops_that_call_it():
    rounded = ow.elementwise(lambda x, *, by=1.0: np.rint(x / by) * by)
    outer = ow.elementwise(lambda x: rounded(x, 0.5) * x + ow.nn.relu(x))
    assert derivatives(rounded, [1.3])[0] == 0
    rounded.gradient(lambda dy, _y, _x, *, by: dy * by)
    assert derivatives(rounded, [1.3])[0] == 1
    assert derivatives(outer, [1.25])[0] == 1.0 + 0.5 * 1.25 + 1


def test_a_called_op_does_not_see_the_elements_that_it_would_raise_on():
    @ow.elementwise
    def checked_log(x):
        if x <= 0:
            raise ValueError("not positive")
        return math.log(x)

    checked_log.gradient(lambda dy, _y, x: dy / x)
    op = ow.elementwise(lambda x: checked_log(x) ** 2 if x > 0 else -x)
    np.testing.assert_allclose(derivatives(op, [-1.0, 2.0])[0], [-1, math.log(2)])


def test_the_derivative_reads_the_same_globals_as_the_kernel():
    gain = 2.0
    x = ow.input("x", (None,))
    y = ow.elementwise(lambda x: gain * x)(x)
    outputs = [y, ow.gradients(y, x)]
    gain = 3.0
    function = ow.compile([x], outputs)
    assert np.ravel(function([1.0])).tolist() == [3, 3]
    gain = 4.0
    assert np.ravel(function([1.0, 1.0])).tolist() == [3] * 4
    assert np.ravel(ow.compile([x], outputs)([1.0])).tolist() == [4, 4]


def test_a_function_without_a_source_file():
    space = {"math": math}
    exec("def typed(x):\n    return math.sin(x) if x > 0 else 2 * x", space)
    np.testing.assert_allclose(derivatives(ow.elementwise(space["typed"]), [1.0, -1.0])[0], [math.cos(1), 2])


@pytest.mark.slow
def test_complex_functions_need_not_be_holomorphic():
    op = ow.elementwise(lambda z: cmath.exp(z) * z.conjugate() + abs(z) + (z.imag if z.real > 0 else 1j * z))
    op.samples(lambda rng: [rng.normal(size=5) + 1j * rng.normal(size=5)])
    ow.check(op)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_derivative_keeps_its_dtype_and_is_one_vector_kernel(dtype):
    x, stages = ow.input("x", (64,), dtype), {}
    function = ow.compile([x], ow.gradients(ow.elementwise(helper_alone)(x), x))
    before = vectorize.lane_by_lane_ops()
    with backend.pipeline.observing(stages.__setitem__):
        found = function(given := np.resize(POINTS, 64).astype(dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, differences(helper_alone, given)[0], rtol=8 * np.finfo(dtype).eps)
    assert "float64" not in backend.listing(stages["specialise"])
    assert len(stages["simplify axes"].items) == 1
    assert vectorize.lane_by_lane_ops().keys() - before.keys() <= {"sin", "cos"}  # for huge angles


def test_a_gradient_is_saved_and_loaded(tmp_path):
    op = ow.elementwise(lambda x, *, power=2: x**power if x > 0 else 0, name="rectified_power")
    x = ow.input("x", (None,))
    with pytest.warns(UserWarning, match="rectified_power"):
        ow.save(ow.compile([x], ow.gradients(ow.gradients(op(x, 3), x), x)), tmp_path / "f.safetensors")
    assert ow.load(tmp_path / "f.safetensors")([2.0, -1.0]).tolist() == [12, 0]


def bit_trick(x):
    return ow.from_bits(0x5F3759DF - (ow.to_bits(np.float32(x)) >> 1), np.float32(x))


C_SINE = ctypes.CDLL(ctypes.util.find_library("m")).sin
C_SINE.argtypes, C_SINE.restype = [ctypes.c_double], ctypes.c_double


def c_call(x):
    return C_SINE(x)


def scratch_array(x):
    cells = np.zeros(1)
    cells[0] = x
    return cells[0]


def bisection(x):
    low, high = 0.0, 9.0
    for _ in range(30):
        middle = 0.5 * (low + high)
        low, high = (low, middle) if middle * middle > x else (middle, high)
    return low


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (bit_trick, "works on the bits"),
        (c_call, "calls a C function"),
        (scratch_array, "in place"),
        (bisection, "only compares"),
    ],
)
def test_where_none_can_be_derived_the_error_says_why_and_what_to_write(function, reason):
    op, x = ow.elementwise(function), ow.input("x", (3,))
    message = rf"{reason}.*test_derived_gradients.py:\d+.*\(dy, y, x\) with @{function.__name__}.gradient"
    with pytest.raises(ow.GradientError, match=message):
        ow.gradients(op(x), x)


def test_the_checker_does_not_pass_an_op_without_a_gradient_in_silence():
    op = ow.elementwise(bit_trick)
    op.samples(lambda _: [np.float32([1, 2])])
    with pytest.raises(ow.CheckError, match=r"none can be derived.*works on the bits"):
        ow.check(op)
    ow.check(op, order=0, only="shape rule")


@pytest.mark.slow
def test_a_warm_start_does_not_import_numba(tmp_path):
    (script := tmp_path / "warm.py").write_text(
        "import math, sys, opweave as ow\n"
        "op = ow.elementwise(lambda x: math.exp(x) if x < 0 else x + 1)\n"
        "print(ow.grad(op)(1.0), 'numba' in sys.modules)\n"
    )
    runs = [
        subprocess.run([sys.executable, script], capture_output=True, text=True, check=True) for _ in "ab"
    ]
    assert runs[1].stdout.split() == ["1.0", "False"]
