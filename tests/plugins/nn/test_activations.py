from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from oracles import assert_close, derivatives, run

import opweave as ow
from opweave import nn

INF = np.inf


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


def tanh_gate(x):
    return (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + mpmath.mpf("0.044715") * x**3))) / 2


# The op, its formula, and its values and slopes at -inf and inf.
SMOOTH = {
    "elu": (nn.elu, lambda x: x if x > 0 else mpmath.expm1(x), [-1, INF], [0, 1]),
    "gelu": (nn.gelu, lambda x: x * mpmath.ncdf(x), [0, INF], [0, 1]),
    "gelu tanh": (partial(nn.gelu, approximate=True), lambda x: x * tanh_gate(x), [0, INF], [0, 1]),
    "sigmoid": (nn.sigmoid, logistic, [0, 1], [0, 0]),
    "silu": (nn.silu, lambda x: x * logistic(x), [0, INF], [0, 1]),
    "softplus": (nn.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), [0, INF], [0, 1]),
    "softsign": (nn.softsign, lambda x: x / (1 + abs(x)), [-1, 1], [0, 0]),
}
ALL = {"relu": nn.relu, "relu6": nn.relu6, "leaky_relu": nn.leaky_relu} | {k: v[0] for k, v in SMOOTH.items()}


@pytest.mark.parametrize(
    ("function", "kink", "slope"),
    [
        (nn.relu, 0, 0),
        (partial(nn.leaky_relu, alpha=0.25), 0, 0.25),
        (partial(nn.leaky_relu, alpha=-2), 0, -2),
        (partial(nn.elu, alpha=0.5), 0, 0.5),
        (nn.relu6, 0, 0),
        (nn.relu6, 6, 0),
    ],
)
def test_the_gradient_at_a_kink(function, kink, slope):
    assert derivatives(function, np.float32(kink))[1] == slope


@pytest.mark.parametrize("name", ["gelu", "gelu tanh", "sigmoid", "silu", "softplus"])
def test_a_smooth_activation_has_no_kink_at_zero(name):
    function, formula, *_ = SMOOTH[name]
    with mpmath.workdps(40):
        wanted = [float(d) for d in mpmath.diffs(formula, 0, 3)]
    found = derivatives(function, np.float64(0), 3)
    assert_allclose(found, wanted, rtol=1e-15, atol=1e-30)  # mpmath's zeros have an error of their own


def test_softsign_has_a_slope_of_one_at_zero():
    assert derivatives(nn.softsign, np.float32(0)) == [0, 1]


@pytest.mark.parametrize(
    ("alpha", "y", "dx"), [(3, [-6, 4], [3, 1]), (0, [0, 4], [0, 1]), (-1, [2, 4], [-1, 1])]
)
def test_leaky_relu_takes_any_alpha(alpha, y, dx):
    assert_array_equal(derivatives(lambda x: nn.leaky_relu(x, alpha), np.float32([-2, 4])), [y, dx])


def test_leaky_relu_of_integers_is_float32():
    y = run(lambda x: nn.leaky_relu(x, 0.2), np.int32([-9, 7]))
    assert y.dtype == np.float32
    assert_array_max_ulp(y, np.float32([-1.8, 7]), 1)


@pytest.mark.parametrize("name", ALL)
def test_integers_give_what_floats_give(name):
    x = np.int32([-9, 0, 7])
    y = run(ALL[name], x)
    assert y.dtype == (np.int32 if name in ("relu", "relu6") else np.float32)
    assert_array_equal(y, run(ALL[name], np.float32(x)))


def test_one_descent_step_on_a_scalar():
    x = ow.Variable(-100.0)
    loss = nn.leaky_relu(x, 0.05) ** 2
    ow.compile([], loss, updates={x: x - 0.2 * ow.gradients(loss, x)})()
    assert_array_max_ulp(x.numpy(), np.float32(-99.9), 1)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 1e-4), ("float64", 1e-10)])
def test_leaky_relu_against_central_differences(dtype, limit):
    x = np.concatenate([np.linspace(0.2, 3, 15), np.linspace(-3, -0.2, 15)]).astype(dtype)
    at, above, below = (derivatives(nn.leaky_relu, x + step, 2) for step in (0, 0.1, -0.1))
    for order in (1, 2):
        assert np.abs(at[order] - (above[order - 1] - below[order - 1]) / 0.2).max() < limit


def test_alpha_keeps_its_precision_beside_float64():
    assert derivatives(lambda x: nn.leaky_relu(x, 0.1), np.float64(-1)) == [-0.1, 0.1]
    assert run(lambda x: nn.elu(x, 0.1), np.float64(-INF)) == -0.1


@pytest.mark.parametrize("name", ALL)
def test_nan_passes_in_every_lane_and_in_the_tail(name):
    x = np.where(np.eye(37), np.nan, -1).astype("float32")
    assert_array_equal(np.isnan(run(ALL[name], x)), np.eye(37))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-6), ("float64", 4e-15)])
@pytest.mark.parametrize("name", SMOOTH)
def test_both_tails_keep_their_relative_accuracy(name, dtype, error):
    function, formula, *_ = SMOOTH[name]
    x = np.array(
        [-9, -6, -1e-6, 1e-6, 6, 9] if "gelu" in name else [-80, -40, -18, -1e-6, 1e-6, 18, 40, 80], dtype
    )
    with mpmath.workdps(100):
        wanted = np.array([list(mpmath.diffs(formula, mpmath.mpf(float(v)), 2)) for v in x], float).T
    # Rounding the argument of gelu's exponential, some x² / 2 or more, is an error of that many ulp.
    allowed = error * (np.maximum(x * x / 8, 1) if "gelu" in name else 1)
    assert (np.abs(derivatives(function, x, 2) - wanted) <= allowed * np.abs(wanted) + 1e-80).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", SMOOTH)
def test_limits_at_infinity_and_the_largest_numbers(name, dtype):
    function, _, values, slopes = SMOOTH[name]
    top = np.finfo(dtype).max
    y, first, second, third = derivatives(function, np.array([-INF, INF, -top, top], dtype), 3)
    assert y.dtype == third.dtype == dtype
    assert_array_equal(y, [*values, *np.minimum(values, top)])
    assert_array_equal([first, second, third], [slopes * 2, [0] * 4, [0] * 4])


@pytest.mark.parametrize("name", ["gelu", "gelu tanh", "silu"])
def test_float16_derivatives_do_not_overflow_on_the_way(name):
    x = np.linspace(-60, 60, 241)
    found, wanted = derivatives(ALL[name], np.float16(x), 2), derivatives(ALL[name], x, 2)
    for a, b, tolerance in zip(found, wanted, [1e-3, 1e-3, 2e-3], strict=True):
        terms = np.minimum(abs(b) + abs(x * np.gradient(b, x)), abs(b).max())
        assert_close(a, b, 1, tolerance * terms + np.finfo("float16").smallest_normal)  # terms underflow


def test_sigmoid_of_complex_numbers():
    z = np.array([-800 + 1j, -1 + 2j, 0.5 - 1j, 800 + 1j])
    wanted = np.array([0, *1 / (1 + np.exp(-z[1:3])), 1])
    assert_allclose(derivatives(nn.sigmoid, z), [wanted, wanted * (1 - wanted)], rtol=1e-14)


@pytest.mark.parametrize("name", sorted(ALL.keys() - {"sigmoid"}))
def test_the_others_refuse_complex_numbers(name):
    with pytest.raises(TypeError, match="not defined for complex"):
        ALL[name](np.array([1j]))


@pytest.mark.parametrize("name", ALL)
def test_no_elements(name):
    assert [a.shape for a in derivatives(ALL[name], np.ones((2, 0), "float32"), 2)] == [(2, 0)] * 3


def test_gelu_does_not_read_a_word_as_true():
    with pytest.raises(TypeError, match="True or False, not 'none'"):
        nn.gelu([1.0], approximate="none")
