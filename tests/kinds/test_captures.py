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
