"""The checker holds each element to its own scale, and tells rounding from a fault."""

import math

import numpy as np
import pytest
import scipy.special

import opweave as ow

WIDE = np.linspace(-40, 40, 161)
DECADES = np.logspace(-12, 12, 25) * 1.7
NORMAL = np.random.default_rng(0).normal(size=(3, 19))
SCALES = [1e-5, 1e-13, 1e-25]


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setattr("opweave.checker.checks.installed_devices", list)


def declared(function, *arrays, gradient=None, reference=None, kind=ow.elementwise):
    op = kind(function, name="planted")
    op.samples(lambda rng: [arrays])
    if gradient:
        op.gradient(gradient)
    if reference:
        op.reference(reference)
    return op


def failed_check(op, **options):
    with pytest.raises(ow.CheckError, match="fails the check") as caught:
        ow.check(op, **options)
    return caught.value.check


@pytest.fixture(autouse=True)
def _unshrunk(monkeypatch):
    monkeypatch.setattr("opweave.checker.shrinking._MAX_TRIES", 0)  # each try compiles


def exp(x):
    return math.exp(x)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


@pytest.mark.parametrize("scale", SCALES)
def test_an_op_whose_values_are_all_tiny(scale):
    def planted(gradient=1, reference=1):
        return declared(
            lambda x: scale * math.sin(x),
            NORMAL,
            gradient=lambda dy, y, x: dy * gradient * scale * ow.cos(x),
            reference=lambda x: reference * scale * np.sin(x),
        )

    ow.check(planted())
    for factor in (0, 1 + 1e-6):
        assert failed_check(planted(reference=factor)) == "expected values"
        assert failed_check(planted(gradient=factor)) == "first derivative"


@pytest.mark.parametrize("factor", [0, -1, 1.001])
def test_values_that_are_wrong_in_a_tail(factor):
    op = declared(
        lambda x: math.exp(x) * (factor if x < -35 else 1), WIDE + 0.1, reference=lambda x: np.exp(x)
    )
    assert failed_check(op) == "expected values"


def test_zeros_and_small_values_are_not_taken_for_each_other():
    op = ow.elementwise(lambda x: x * x)
    for x, expect in [([1, 1e-20], [1, 0]), ([1, 0], [1, 1e-40])]:
        op.samples(lambda rng, x=x, expect=expect: [ow.Sample(np.array(x, float), expect=expect)])
        assert failed_check(op) == "expected values"


WRONG_GRADIENTS = {
    "no tail": (exp, WIDE, lambda dy, y, x: ow.where(x < -30, 0, dy * y)),
    "a floor": (exp, WIDE, lambda dy, y, x: dy * ow.maximum(y, 1e-14)),
    "one element, slightly": (
        exp,
        WIDE,
        lambda dy, y, x: dy * y * ow.where(x == -20, ow.ones_like(x) * 1.01, 1),
    ),
    "the small one of two flat tails": (
        sigmoid,
        WIDE,
        lambda dy, y, x: ow.where(x < -25, 0, dy * y * (1 - y)),
    ),
    "a leak": (lambda x: max(x, 0.0), NORMAL, lambda dy, y, x: ow.where(x > 0, dy, dy * 1e-9)),
    "at large inputs": (lambda x: math.log(x), DECADES, lambda dy, y, x: ow.where(x > 1e10, 0, dy / x)),
    "at small inputs": (lambda x: x * x * x, DECADES, lambda dy, y, x: ow.where(x < 1e-9, 0, dy * 3 * x * x)),
    "an epsilon": (lambda x: math.sqrt(x), DECADES, lambda dy, y, x: dy / (2 * y + 1e-9)),
    "where a step of the input's size is lost": (
        exp,
        np.array([1e-20, 1]),
        lambda dy, y, x: ow.where(x < 1e-9, 0, dy * y),
    ),
}


@pytest.mark.parametrize("name", WRONG_GRADIENTS)
def test_a_gradient_that_is_wrong_only_in_small_elements(name):
    function, x, rule = WRONG_GRADIENTS[name]
    assert failed_check(declared(function, x, gradient=rule)) == "first derivative"


def test_a_second_derivative_that_is_wrong_in_a_tail():
    op = declared(exp, WIDE + 0.1, gradient=lambda dy, y, x: dy * ow.where(x < -30, ow.stop_gradient(y), y))
    assert failed_check(op) == "second derivative"


def test_a_gradient_that_is_wrong_for_a_small_row():
    def norms(x):
        return ow.sqrt(ow.sum(x * x, 1))

    x = NORMAL * [[1], [1e-10], [1e3]]
    ow.check(declared(norms, x, kind=ow.composite))
    op = declared(norms, x, kind=ow.composite, gradient=lambda dy, y, x: (dy / (y + 1e-12))[:, None] * x)
    assert failed_check(op) == "first derivative"


def test_a_rewrite_that_is_wrong_in_a_tail():
    op = declared(lambda x: math.exp(x), WIDE)
    ow.rewrite(op)(lambda y, x: ow.maximum(ow.exp(x), 1e-15))
    assert failed_check(op) == "fused against unfused"


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: 1e-9 * ((x + 1e5) - 1e5), NORMAL),
        (lambda x: math.exp(x) - 1, 1e-9 * NORMAL),
        (lambda x: math.sqrt(x * x), np.array([1, 1e-25])),
        (lambda x: (math.sin(x) + 1e5 * x) - 1e5 * x, NORMAL),
    ],
)
def test_small_values_that_float32_loses(function, x):
    assert failed_check(declared(function, x)) == "float32 against float64"


def test_a_variance_that_cancels():
    op = declared(lambda x: (x * x).mean(1) - x.mean(1) ** 2, 1000 + NORMAL, kind=ow.composite)
    assert failed_check(op, order=0) == "float32 against float64"


def test_an_op_that_adds_a_little_chance():
    op, rng = ow.op(lambda x: x.spec), np.random.default_rng(0)
    op.host(lambda x: x + 1e-9 * rng.normal(size=x.shape))
    op.samples(lambda rng: [1e-6 * NORMAL])
    assert failed_check(op) == "fused against unfused"


def gelu_gradient(dy, y, x):
    return dy * ((1 + ow.erf(x / 2**0.5)) / 2 + x * ow.exp(-x * x / 2) / (2 * math.pi) ** 0.5)


RIGHT = {
    "tanh by its result": (lambda x: math.tanh(x), lambda dy, y, x: dy * (1 - y * y), lambda x: np.tanh(x)),
    "sigmoid by its result": (sigmoid, lambda dy, y, x: dy * y * (1 - y), lambda x: scipy.special.expit(x)),
    "gelu by erf": (
        lambda x: x * (1 + math.erf(x / 2**0.5)) / 2,
        gelu_gradient,
        lambda x: x * (1 + scipy.special.erf(x / 2**0.5)) / 2,
    ),
    "a plain softplus": (
        lambda x: math.log(1 + math.exp(x)),
        lambda dy, y, x: dy * ow.nn.sigmoid(x),
        lambda x: np.log(1 + np.exp(x)),
    ),
    "a reference that cancels": (
        lambda x: 2 * math.sin(x / 2) ** 2,
        lambda dy, y, x: dy * ow.sin(x),
        lambda x: 1 - np.cos(x),
    ),
    "underflow": (lambda x: math.exp(-x * x), lambda dy, y, x: -2 * dy * x * y, lambda x: np.exp(-x * x)),
    "exact zeros": (
        lambda x: max(x, 0.0) ** 5,
        lambda dy, y, x: dy * 5 * ow.maximum(x, 0) ** 4,
        lambda x: np.maximum(x, 0) ** 5,
    ),
    "roots": (lambda x: math.sin(math.pi * x), lambda dy, y, x: dy * math.pi * ow.cos(math.pi * x), None),
}


@pytest.mark.parametrize("name", RIGHT)
def test_rounding_is_no_fault(name):
    function, gradient, reference = RIGHT[name]
    op = declared(function, gradient=gradient, reference=reference)
    drawn = np.random.default_rng(1).normal(size=(4, 161))
    op.samples(
        lambda rng: [
            WIDE,
            *(drawn * [[1], [3], [8], [20]]),
            np.append(drawn[0, 1:] / 1000 * np.logspace(0, 3, 160), 0),
        ]
    )
    ow.check(op)


CANCELLING = {
    "a row that sums to nothing": (lambda x: x.sum(1), NORMAL - NORMAL.mean(1, keepdims=True)),
    "an identity": (lambda x: ow.sin(x) ** 2 + ow.cos(x) ** 2 - 1, NORMAL),
    "a constant": (lambda x: ow.nn.softmax(x).sum(1), NORMAL),
    "a saturated softmax": (ow.nn.softmax, 20 * NORMAL),
    "a saturated log-softmax": (ow.nn.log_softmax, 20 * NORMAL),
    "a saturated logsumexp": (ow.logsumexp, 20 * NORMAL),
    "a commutator": (lambda x: x[0] * x[1] * x[2] - x[2] * x[1] * x[0], NORMAL),
    "the direction of one number": (lambda x: x / ow.sqrt(x * x), NORMAL),
    "a logarithm of any size": (ow.log, DECADES),
    "a kink beside tiny inputs": (ow.nn.relu, np.array([-1e-9, 1e-9, 1])),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_terms_that_cancel_are_no_fault(name):
    function, x = CANCELLING[name]
    ow.check(declared(lambda x: function(x), x, kind=ow.composite))


@pytest.mark.parametrize("function", [lambda x: ow.sqrt(1 + x * x) - 1, lambda x: x - ow.tanh(x)])
def test_values_that_lose_digits_do_not_fail_a_right_gradient(function):
    ow.check(declared(lambda x: function(x), 1e-3 * NORMAL, kind=ow.composite), only="first derivative")


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_samples_of_other_dtypes(dtype):
    x = (NORMAL + 1j * NORMAL[::-1] if dtype == "complex128" else NORMAL).astype(dtype) / 2
    ow.check(declared(lambda x: ow.exp(x) * x / 1000, x, kind=ow.composite))
    op = declared(lambda x: ow.exp(x) * x / 1000, x, kind=ow.composite, gradient=lambda dy, y, x: dy * y)
    assert failed_check(op) == "first derivative"
