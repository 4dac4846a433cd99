"""A wrongly declared op is refused with the reason, and never gives a value."""

import numpy as np
import pytest

import opweave as ow

X = np.float32([1, 2, 3])


def mapped(element):
    return ow.index_map(lambda x: (x.shape, lambda i: element(x, i)))(X)


def contracted(term):
    return ow.contraction(lambda a, b: ((), (3,), lambda k: term(a[k], b[k])))(X, X)


def on_host(function):
    op = ow.op(lambda x: ow.Spec(x.shape, "int8"), name="mine")
    op.host(function)
    return op(X)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ow.elementwise(np.sin), "by a Python function"),
        (lambda: ow.elementwise(lambda x: x, types="float32"), "types= takes a NumPy ufunc"),
        (lambda: ow.elementwise(lambda x: (x, x))(X), "returns 2 numbers, not 1"),
        (
            lambda: ow.elementwise(lambda x, *, table: x)(X, table={}),
            "table is compiled in, so it cannot be a dict",
        ),
        (lambda: ow.reduction(start=None)(lambda a, b: a + b), "start= takes a number"),
        (lambda: ow.index_map(lambda x: x.shape)(X), "must return the result's shape and a function"),
        (lambda: mapped(lambda x, i: x[i & 1]), "do not work on bits"),
        (lambda: mapped(lambda x, i: x[i.choose(1, 0)]), "take conditions"),
        (lambda: mapped(lambda x, i: x[i - 1].padded("0")), "a fill must be a number"),
        (lambda: mapped(lambda x, i: x[i - 1].padded(7).where(i < 2, 9)), "given 7 and 9"),
        (lambda: ow.contraction(lambda a, b: ((), lambda k: a[k] * b[k]))(X, X), "the summed sizes"),
        (lambda: contracted(lambda a, b: a * b * 2), "one input times one of the other"),
        (lambda: contracted(lambda a, b: a * 2), "one input times one of the other"),
        (lambda: ow.composite(lambda x: None)(X), "made of numbers, not of None"),
        (lambda: on_host(lambda x: np.array([300, 0, 0])), "mine: .* 300 is out of range for int8"),
        (lambda: on_host(lambda x: x.reshape(2)), "raised by the host function of mine"),
        (lambda: on_host(lambda x: x), "mine: .* float32 values cannot stand for int8"),
    ],
)
def test_the_mistake_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ow.evaluate(build())


def test_a_guard_that_always_holds_keeps_the_fill():
    assert ow.evaluate(mapped(lambda x, i: x[i].where(i > 0, 7).padded())).tolist() == [7, 2, 3]
