"""Derivatives for variables and tensors that the function reads directly. Values are worked out on paper."""

import numpy as np
import pytest

import opweave as ow


@pytest.fixture(params=[lambda f: f, ow.jit], ids=["eager", "jit"])
def mode(request):
    return request.param


@pytest.fixture
def w():
    return ow.Variable(2.0, dtype="float64")


X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.fixture
def layer():
    dense = ow.train.Dense(2)
    dense(X)
    return dense


def test_a_layers_variables(mode, layer):
    weights, bias = mode(ow.grad(lambda p: ow.sum(layer(X))))(layer.variables)
    assert (weights.tolist(), bias.tolist()) == ([[5, 5], [7, 7], [9, 9]], [2, 2])


def test_a_function_that_reads_an_input_gives_tensors(layer):
    x = ow.input("x", ("batch", 3))
    earlier = layer(x)
    inside = ow.grad(lambda p, scale: ow.sum(layer(x) * scale))(layer.variables, np.float32([1, 2]))
    outside = ow.grad(lambda p: ow.sum(earlier))(layer.named_variables())
    inside, outside = ow.evaluate([inside, outside], {x: X})
    assert (inside[0].tolist(), outside["bias"].tolist()) == ([[5, 10], [7, 14], [9, 18]], [2, 2])


def test_both_ways_add_up_in_every_kind_of_derivative(mode, w):
    def cube(p):
        return p * w * w

    assert mode(ow.value_and_grad(cube))(w) == (8, 12)
    assert mode(ow.jacobian(cube))(w) == 12
    assert mode(ow.hessian(cube))(w) == mode(ow.hessian(lambda p: w**3))(w) == 12
    assert mode(ow.grad(ow.grad(ow.grad(cube))))(w) == 6
    assert mode(lambda p: ow.jvp(cube, (p,), (0.5,)))(w) == (8, 6)


def test_the_same_variable_twice(mode, w):
    assert mode(ow.grad(lambda a, b: a * b**3, (0, 1)))(w, w) == (8, 24)
    assert mode(ow.grad(lambda p: w**3))([w, w]) == [12, 12]


def test_other_arguments_stay_fixed(mode, w):
    slope = ow.grad(lambda p, q: w * w * q)
    assert mode(slope)(w, w) == mode(slope)(w, q=w) == 8
    assert ow.evaluate(slope(w, 3 * w)) == 24


def test_an_inner_derivative_leaves_the_outer_argument_fixed(mode, w):
    assert mode(ow.grad(lambda x: x * ow.grad(lambda y: x + y)(x)))(w) == 1
    # The inner derivative of p * q * w is p * (w + q), which is 2 w ** 2.
    assert mode(ow.value_and_grad(lambda p: ow.grad(lambda q: p * q * w)(w)))(w) == (8, 8)
    assert mode(ow.grad(lambda x: x * ow.grad(lambda y: x * x)(x)))(np.float32(3)) == 0


def test_a_tensor_that_is_read_in_the_place_of_the_argument():
    x = ow.input("x", ())
    hidden = 2 * x
    found = [ow.grad(lambda p: hidden**3)(hidden), ow.hessian(lambda p: x**3)(x), ow.grad(lambda y: x * y)(x)]
    assert ow.evaluate(found, {x: 5}) == [300, 30, 5]


def test_a_rule_that_misses_a_variable_is_refused(w):
    scaled = ow.custom_gradient(lambda x: (x * w, lambda dy: dy * w))
    with pytest.raises(ow.GradientError, match="pass it as an argument"):
        ow.grad(lambda p: scaled(np.float64(1)))(w)
