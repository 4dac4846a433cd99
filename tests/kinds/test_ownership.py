"""Declarations are checked where they are made, and nobody changes another's op."""

import math

import numpy as np
import pytest

import opweave as ow


@pytest.mark.parametrize(
    "change",
    [
        lambda: ow.nn.relu.gradient(lambda dy, y, x: dy),
        lambda: ow.nn.relu.no_gradient(),
        lambda: ow.nn.layer_norm.gradient(lambda *args, **attrs: None),
        lambda: ow.published_ops(ow.math)["sort_order"].cpu(lambda x, out: None),
        lambda: ow.scalar_body(ow.nn.relu.function)(lambda x: x),
        lambda: (ow.registry.load_extensions(), ow.scalar_body(math.exp)(lambda x: x)),
    ],
)
def test_a_published_op_cannot_be_replaced(change):
    with pytest.raises(ow.PluginError, match=r"cannot replace .* belongs to opweave"):
        change()
    assert ow.grad(ow.nn.relu)(-1.0) == 0


def test_bad_signatures_are_refused_at_once():
    op = ow.op(lambda a, b, *, scale=1: a.spec, name="op")
    with pytest.raises(TypeError, match=r"gradient of op must take \(dy, y, a, b, \*, scale\)"):
        op.gradient(lambda dy, a, b: None)
    with pytest.raises(TypeError, match=r"cpu kernel of op must take \(a, b, out, ...\)"):
        op.cpu(lambda a, b, *, scale: None)
    with pytest.raises(TypeError, match="only attributes of the op"):
        op.cuda(lambda a, b, out, *, scal: None)


def test_a_gradient_is_overridden_only_within_a_block():
    x = ow.input("x", (2,))
    before = ow.round(x) * ow.nn.softmax(x)[0]
    with ow.override_gradient(ow.round, lambda dy, y, x, **attrs: dy * x):
        inside = ow.round(x)
        asked_inside = ow.gradients(before, x)
    slope = ow.gradients(inside, x)
    found = [
        slope,
        ow.gradients(slope, x),
        ow.gradients(ow.round(x), x),
        asked_inside - ow.gradients(before, x),
    ]
    np.testing.assert_allclose(ow.evaluate(found, {x: [3, 3]}), [[3, 3], [1, 1], [0, 0], [1.5, 1.5]])


def test_an_overriding_rule_sees_the_ops_own():
    def guided(dy, y, x):
        return ow.gradients(ow.nn.relu(x), x, ow.maximum(dy, 0))

    x = ow.constant([-1.0, 1.0, 1.0])
    with ow.override_gradient(ow.nn.relu, guided):
        assert ow.evaluate(ow.gradients(ow.nn.relu(x), x, [2, 3, -4])).tolist() == [0, 3, 0]
