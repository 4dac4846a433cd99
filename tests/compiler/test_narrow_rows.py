"""Tensors of many narrow rows, laid out so that the lanes run along the rows."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from passes import stages

import opweave as ow
from opweave.compiler import narrow_rows
from opweave.ir.primitives import DOT


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setattr(narrow_rows, "_pays", lambda *_: True)


def in_blocks(inputs, outputs):
    return "barrier" in stages(inputs, outputs)["narrow rows in lanes"].kinds


def network(x, first, second):
    return ow.tanh(ow.tanh(x @ first) @ second)


def test_it_is_chosen_where_it_saves_more_than_the_transposes_cost():
    x, weights = ow.input("x", (4000, 1)), [ow.input("w", shape) for shape in [(1, 5), (5, 5)]]
    assert in_blocks([x, *weights], ow.sum(network(x, *weights)))
    rows = ow.input("rows", (4000, 17))
    assert not in_blocks([rows], ow.tanh(rows) * 2)
    assert not in_blocks([rows], ow.sum(rows * ow.constant(np.arange(17, dtype="f")), axis=0))
    few = ow.input("few", (100, 1))
    assert not in_blocks([few, *weights], ow.sum(network(few, *weights)))


def test_products_get_the_rows_as_their_columns(always):
    x, weights = ow.input("x", (1000, 3)), [ow.input("w", shape) for shape in [(3, 20), (20, 20)]]
    program = stages([x, *weights], network(x, *weights))["narrow rows in lanes"]
    assert [node.shape[1] for node in program.order if node.op is DOT] == [20, 20]
    assert all(node.ndim == 3 for node in program.order if node.op is DOT)


@settings(max_examples=4)
@given(rows=st.integers(256, 700), width=st.integers(2, 40))
def test_a_network_and_its_gradients(rows, width):
    rng = np.random.default_rng(rows)
    x, first, second = (rng.normal(size=shape) for shape in [(rows, 3), (3, width), (width, 7)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(narrow_rows, "_pays", lambda *_: True)
        found = ow.jit(ow.grad(lambda *a: ow.sum(network(*a)), (0, 1, 2)))(x, first, second)
    hidden = np.tanh(x @ first)
    outer = 1 - np.tanh(hidden @ second) ** 2
    inner = outer @ second.T * (1 - hidden**2)
    for a, b in zip(found, [inner @ first.T, x.T @ inner, hidden.T @ outer], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-7)


def test_reductions_scans_and_small_matrices(always, rng):
    def of_rows(m, x):
        square = m.reshape(x[:, :9], (-1, 3, 3))
        return m.argmax(x, axis=1), m.cumsum(x, axis=1), square @ square, m.max(x, axis=0), m.sum(x * x)

    x = rng.integers(-9, 9, (1001, 20)).astype("float32")
    for a, b in zip(ow.jit(lambda x: of_rows(ow, x))(x), of_rows(np, x), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_the_rows_that_fill_a_block_neither_raise_nor_turn_an_infinity_into_nan(always):
    @ow.elementwise
    def strict_log(x):
        if x <= 0:
            raise ValueError("not positive")
        return math.log(x)

    x = np.full((301, 5), 2, "float32")
    x[-1, 0] = np.inf
    gram, total = ow.jit(lambda x: (strict_log(x).T @ (x * x), ow.sum(strict_log(x), axis=0)))(x)
    np.testing.assert_allclose(gram, np.einsum("ni,nj->ij", np.log(x), x * x), rtol=1e-5)
    np.testing.assert_allclose(total, np.log(x).sum(0), rtol=1e-5)
