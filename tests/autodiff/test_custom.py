import numpy as np
import pytest

import opweave as ow


@ow.custom_gradient
def softplus(x):
    return ow.log(1 + ow.exp(x)), lambda dy: dy * (1 - 1 / (1 + ow.exp(x)))


@pytest.mark.parametrize("shape", [(2,), None])
def test_the_rule_replaces_the_derivative_and_is_differentiated_in_turn(shape):
    x = ow.input("x", shape)
    first = ow.gradients(softplus(x), x)
    assert ow.evaluate(first, {x: [0, 200]}).tolist() == [0.5, 1]
    assert ow.evaluate(ow.gradients(first, x), {x: [0, 0]}).tolist() == [0.25, 0.25]


def test_several_arguments_and_results():
    @ow.custom_gradient
    def swapped(a, b, *, scale):
        return (b, a), lambda first, second: (scale * first, None)

    a, b = ow.constant(1.0), ow.constant(2.0)
    first, second = swapped(a, b, scale=10)
    assert ow.evaluate([first, second, *ow.gradients(3 * first + second, [a, b])]) == [2, 1, 30, 0]


def test_a_captured_tensor_gets_an_error_rather_than_zero():
    x, w = ow.input("x", ()), ow.Variable(np.float32(2), name="w")
    y = ow.custom_gradient(lambda x: (x * w, lambda dy: dy))(x)
    assert ow.evaluate(ow.gradients(y, x), {x: 1}) == 1
    with pytest.raises(ow.GradientError, match="reads w"):
        ow.gradients(y, w)


def test_a_captured_constant_does_too():
    scale = ow.constant(2.0)
    with pytest.raises(ow.GradientError, match="reads constant"):
        ow.gradients(ow.custom_gradient(lambda x: (x * scale, lambda dy: dy))(1.0), scale)


@pytest.mark.parametrize(
    ("nest", "rule", "wanted"),
    [
        (lambda a, b: [{"a": a, "b": b}], lambda dy: {"b": 7 * dy, "a": 5 * dy}, [5, 7]),
        (lambda a, b: [[a, b]], lambda dy: [5 * dy, 7 * dy], [5, 7]),
        (lambda a, b: [[[a], [b]]], lambda dy: [[5 * dy], [7 * dy]], [5, 7]),
        (lambda a, b: [a, None, [b, b]], lambda dy: (5 * dy, None, None), [5, 0]),
    ],
)
def test_gradients_are_nested_like_the_arguments(nest, rule, wanted):
    a, b = ow.constant(1.0), ow.constant(2.0)
    y = ow.custom_gradient(lambda *args: (sum(ow.tree_flatten(args)[0]), rule))(*nest(a, b))
    assert ow.evaluate(ow.gradients(y, [a, b])) == wanted


@pytest.mark.parametrize(
    ("count", "rule"), [(1, lambda dy: (dy, dy)), (2, lambda dy: dy), (2, lambda dy: None)]
)
def test_a_wrong_count_of_gradients_is_refused(count, rule):
    x = ow.constant(1.0)
    with pytest.raises(TypeError, match=f"must give {count} gradient"):
        ow.gradients(ow.custom_gradient(lambda *xs: (sum(xs), rule))(*[x] * count), x)
