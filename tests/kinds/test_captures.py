"""A composite that waits for the feeds must not hide a variable from gradients, locks and files."""

import numpy as np
import pytest

import opweave as ow


def head(x):
    return x[: int(x.shape[0])]


@pytest.mark.parametrize("with_shape_rule", [False, True])
@pytest.mark.parametrize("make", [lambda: ow.Variable(2.0, "w"), lambda: 2 * ow.input("w", ())])
def test_capturing_is_refused_as_the_graph_is_built(make, with_shape_rule):
    w = make()
    op = ow.composite(lambda x: head(x) * w)
    if with_shape_rule:
        op.shape(lambda x: x.spec)
    with pytest.raises(RuntimeError, match=r"cannot capture the \w+ w: pass"):
        op(ow.input("x", (None,)))


def test_a_capture_that_only_the_real_size_shows_is_refused_at_the_call():
    w, x = ow.Variable(2.0, "w"), ow.input("x", (None,))
    function = ow.compile([x], ow.composite(lambda x: x * w if x.shape[0] > 50 else x)(x))
    assert function([1.0]).tolist() == [1]
    with pytest.raises(RuntimeError, match="cannot capture the variable w"):
        function(np.ones(51))


def test_an_update_inside_is_refused():
    op = ow.composite(lambda x, count: ow.with_update(head(x), count, lambda old: old + 1))
    with pytest.raises(RuntimeError, match="with_update inside it would be lost"):
        op(ow.input("x", (None,)), ow.Variable(0))


def test_arguments_constants_and_known_sizes_work():
    w, three = ow.Variable(2.0), ow.constant(3.0)
    x, fixed = ow.input("x", (None,)), ow.input("fixed", (2,))
    passed = ow.composite(lambda x, w: head(x) * w * three)(x, w)
    captured = ow.composite(lambda x: head(x) * w)(fixed)
    found = ow.evaluate([ow.gradients(y, w) for y in (passed, captured)], {x: [1, 2], fixed: [1, 2]})
    assert found == [9, 3]


def scaled_if_long(x, w):
    return ow.sum(ow.composite(lambda x: x * w if x.shape[0] > 50 else x)(x))


DERIVATIVES = {
    "gradient": lambda x, w: ow.gradients(scaled_if_long(x, w), w),
    "beside another path": lambda x, w: ow.gradients(scaled_if_long(x, w) + w, w) - 1,
    "tangent": lambda x, w: ow.jvp(lambda v: scaled_if_long(x, v), (w,), (1.0,))[1],
    "second": lambda x, w: ow.hessian(lambda v: scaled_if_long(x, v))(w),
    "in a branch": lambda x, w: ow.gradients(ow.cond(x[0] > 0, lambda: scaled_if_long(x, w), x.sum), w),
}


@pytest.mark.parametrize("derivative", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("make", [ow.Variable, ow.constant, lambda v: ow.input("w", (), default=v)])
def test_a_derivative_alone_does_not_take_such_a_capture_for_a_zero(derivative, make):
    x = ow.input("x", (None,))
    function = ow.compile([x], derivative(x, make(2.0)))
    assert function([1.0]) == 0
    with pytest.raises((RuntimeError, ValueError), match=r"pass (it|what it reads) as an argument"):
        function(np.ones(51))
