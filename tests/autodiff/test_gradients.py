import numpy as np
import pytest

import opweave as ow


def derivatives(function, value, order=2, dtype="float32"):
    x = ow.input("x", np.shape(value), dtype)
    found = [function(x)]
    for _ in range(order):
        found.append(ow.gradients(found[-1], x))
    return [a.tolist() for a in ow.evaluate(found[1:], {x: value})]


def test_any_order():
    assert derivatives(lambda x: x**4, 2.0, order=5) == [32, 48, 48, 24, 0]


def test_no_path_and_integer_casts_give_zeros():
    x, other = ow.input("x", (2,)), ow.Variable(np.ones(3))
    dx, d_other = ow.evaluate(
        ow.gradients(x.astype("int32") * 2.0 + ow.stop_gradient(x), [x, other]), {x: [1, 2]}
    )
    assert (dx.tolist(), d_other.tolist(), d_other.dtype) == ([0, 0], [0, 0, 0], np.float64)


def test_a_gradient_has_its_tensors_dtype():
    x = ow.input("x", ())
    assert ow.gradients(x * np.float64(3), x).dtype == np.float32


def test_an_unknown_size_may_turn_out_to_be_broadcast():
    a, b = ow.input("a", ("n",)), ow.input("b", ("m",))
    function = ow.compile([a, b], ow.gradients(a * b, a))
    assert (function([1], [1, 2, 3]).tolist(), function([1, 1], [5]).tolist()) == ([6], [5, 5])


def test_several_targets_with_upstream_gradients_and_nested_sources():
    x = ow.input("x", (2,))
    found = ow.gradients([x * x, x.sum()], {"x": x}, [np.float32([1, 10]), 100])
    assert ow.evaluate(found, {x: [1, 2]})["x"].tolist() == [102, 140]
    with pytest.raises(ow.ShapeError, match="upstream"):
        ow.gradients(x, x, np.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ow.where(x > 0, ow.sqrt(x), 0),
        lambda x: ow.where(x > 0, ow.log(x) * ow.sqrt(x), 1) ** 2,
        lambda x: ow.where(x.T > 0, ow.sqrt(x).T[::-1], 0),
        lambda x: ow.where(x > -1, ow.where(x > 0, 1 / x, 0), ow.sqrt(x)),
        lambda x: ow.where(x > 0, ow.log(x[0, 0]) * x, 0),
        lambda x: ow.where(x > 0, (root := ow.sqrt(x)), 0) + ow.where(x > 1, root, 0),
    ],
)
def test_a_branch_not_taken_adds_no_nan(function):
    assert not np.any(derivatives(function, np.zeros((2, 2)), order=3))


def test_gradient_nodes_know_their_forward_node_and_order():
    x = ow.input("x", ())
    with ow.scope("block"):
        y = ow.exp(x)
    first = ow.gradients(y, x)
    assert first.info.forward is y
    assert (first.info.order, first.info.scope, first.info.source) == (1, ("block",), y.info.source)


def test_a_long_chain_needs_no_recursion():
    x = y = ow.input("x", (3,), "float64")
    for _ in range(3000):
        y = y * 1.0001
    np.testing.assert_allclose(ow.evaluate(ow.gradients(y, x), {x: [1, 2, 3]}), 1.0001**3000)


def test_upstream_gradients_in_a_dict_go_by_key():
    a, b = ow.constant([1.0, 1.0]), ow.constant(2.0)
    targets = {"a": a * a, "b": b * b}
    found = ow.evaluate(ow.gradients(targets, [a, b], {"b": 10, "a": [1, 3]}))
    assert [gradient.tolist() for gradient in found] == [[2, 6], 40]
    with pytest.raises(ValueError, match="nested like the 2 target"):
        ow.gradients(targets, a, {"a": 1, "c": 1})


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (lambda dy, y, xs: [dy], TypeError, "a list of 2, not 1"),
        (lambda dy, y, xs: [[dy, dy, dy]], TypeError, "a list of 2, not 3"),
        (lambda dy, y, xs: [dy, "dy"], TypeError, "rule of both: a tensor is made of numbers"),
        (lambda dy, y, xs: [dy, dy[1:]], ow.ShapeError, r"rule of both: a gradient of shape \(2,\)"),
    ],
)
def test_what_a_rule_returns_is_checked(rule, error, message):
    @ow.composite
    def both(xs: list):
        return xs[0] + xs[1]

    both.gradient(rule)
    x = ow.input("x", (3,))
    with pytest.raises(error, match=message):
        ow.gradients(both([x, x]), x)
