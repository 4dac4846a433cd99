"""Tensors that are made from Python numbers alone, and integers at their limits. NumPy and Python judge."""

import operator

import numpy as np
import pytest

import opweave as ow

MADE = [
    lambda xp: xp.full(3, 0.1),
    lambda xp: xp.full((2, 2), [0.1, 0.7j]),
    lambda xp: xp.linspace(0.1, 0.7, 4),
    lambda xp: xp.linspace(0, 1, 4),
    lambda xp: xp.arange(0.0, 1.0, 0.1),
    lambda xp: xp.sqrt(xp.arange(0.1, 1.0, 0.3))[1:],
]


@pytest.mark.parametrize(
    "make", [*MADE, lambda xp: xp.clip(0.1, 0, 1), lambda xp: xp.clip([0.1, 2], None, 0.7)]
)
def test_all_digits_reach_a_float64_tensor(make):
    np.testing.assert_allclose(ow.evaluate(make(ow) * ow.ones((), "float64")), make(np), rtol=1e-15)
    assert (make(ow) * ow.ones(())).dtype.name in ("float32", "complex64")


@pytest.mark.parametrize("make", MADE)
def test_alone_they_are_single(make):
    assert ow.evaluate(make(ow)).dtype.name in ("float32", "complex64")


def test_a_dtype_that_was_chosen_holds():
    tenth = np.float32(0.1)
    for made in (
        ow.full(1, 0.1, "float32"),
        ow.full(1, tenth),
        ow.linspace(tenth, 1, 1),
        ow.clip(tenth, 0, 1),
    ):
        assert ow.evaluate(made * ow.ones((), "float64")) == float(tenth)


@pytest.mark.parametrize("op", [ow.add, ow.multiply, ow.maximum, ow.floor_divide, ow.remainder])
@pytest.mark.parametrize(("dtype", "number"), [("uint64", -1), ("int64", 2**63), ("int8", 2**63)])
def test_an_integer_beyond_the_dtype_raises(op, dtype, number):
    with pytest.raises(OverflowError):
        op(ow.ones(2, dtype), number)


def test_comparisons_and_quotients_go_by_value():
    one = ow.ones((), "uint64")
    assert ow.evaluate([one > -1, one / -1]) == [True, -1]


@pytest.mark.parametrize(
    ("function", "a", "b"),
    [
        (operator.add, 2**63 - 1, 1),
        (operator.add, -(2**63), -1),
        (operator.sub, -(2**63), 1),
        (operator.sub, 2**62, -(2**62)),
        (operator.mul, -3, 3074457345618258603),
        (operator.floordiv, -(2**63), -1),
        (lambda a, b: a + (2**63 - 10) + b, 7, 7),
        (lambda a, b: -a + b, -(2**63), 0),
        (lambda a, b: abs(a) + b, -(2**63), 0),
    ],
)
def test_fed_integers_do_not_wrap(function, a, b):
    halved = ow.jit(lambda a, b: function(a, b) // 2)
    assert [halved(3, 1), halved(a, b)] == [function(3, 1) // 2, function(a, b) // 2]
