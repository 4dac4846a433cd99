"""Literals take the tensor's dtype, however this version of Python spells them in bytecode."""

import numpy as np
import pytest
from oracles import run

import opweave as ow
from opweave.compiler.storage import arithmetic_cost
from opweave.scalar.functions import ScalarFunctions

SECOND = 1


def returns_a_literal(x):
    if x > 0:
        return x
    return 0


def inner_function(x):
    def twice(y):
        return 2 * y + 0.5 if y > 0 else 1

    return twice(x) + twice(-x)


def nested_tuples(x):
    pairs = ((0.5, 2), (0.25, 3))
    return pairs[0][0] * x + pairs[-1][1] if x > 0 else 7


def mixed_tuple(x):
    mixed = (x > 0, x, 3)
    last = 2
    return mixed[SECOND] if mixed[0] else mixed[last] + mixed[1:][0]


def in_place(x):
    x += 1
    x *= 0.5
    x **= 2
    return x if x > 1 else 255


space = {}
exec("def many(x):\n" + "".join(f" x += {n}.5\n" for n in range(300)) + " return (x > 0, x)[1]", space)


@pytest.mark.parametrize(
    "function", [returns_a_literal, inner_function, nested_tuples, mixed_tuple, in_place, space["many"]]
)
def test_float32_stays_float32(function):
    x = np.arange(-4, 5, dtype="f")
    np.testing.assert_array_equal(run(ow.elementwise(function), x), [function(float(v)) for v in x])
    compiled = ScalarFunctions().get("test", function, x.dtype, (x.dtype,))
    assert compiled.result == np.float32
    assert "double" not in compiled.source


def test_uint64_keeps_its_low_bits():
    def mixed(x):
        return (x + 1) // 3 + (x >> 7) % 255 if x > 5 else 0

    x = np.random.default_rng(0).integers(0, 2**64 - 1, 50, "uint64")
    assert run(ow.elementwise(mixed, types=ow.promoted), x).tolist() == list(map(mixed, x.tolist()))


def test_random_words_have_low_bits():
    words = ow.evaluate(ow.random.integers(0, 2**64, 1000, "uint64"))
    assert len(set(words % 16)) == 16


def test_the_cost_of_arithmetic_counts_operators():
    def renames(x):
        a = b = c = d = e = f = g = h = x
        a, b, c = b, c, d
        e, f, g = f, g, h
        return a + e

    assert arithmetic_cost(renames) == arithmetic_cost(lambda x: x + x) == 1
    assert arithmetic_cost(lambda x: ((x * x + x) * x + x) * x + x) == 2
    ops = ow.nn.relu, ow.maximum, ow.sign, ow.bitwise_left_shift, ow.exp
    assert [arithmetic_cost(op.function) for op in ops] == [1, 1, 1, 2, 16]
