"""A jitted function runs at once on tensors that come from constants alone."""

import dataclasses

import numpy as np
import pytest

import opweave as ow


@dataclasses.dataclass
class State:
    x: ow.Tensor
    rate: float


def test_a_loop_traces_once_and_keeps_no_history():
    traces = []

    @ow.jit
    def step(state, target):
        traces.append(1)
        return State(state.x - state.rate * ow.grad(lambda x: ow.sum((x - target) ** 2))(state.x), state.rate)

    state = State(ow.zeros(3), 0.25)
    for _ in range(50):
        state = step(state, ow.arange(3.0))
    assert len(traces) <= 2
    assert len(ow.walk([state.x])) == 1
    np.testing.assert_allclose(np.asarray(state.x), [0, 1, 2], rtol=1e-6)


def test_a_gradient_that_would_be_lost_is_refused():
    cube, c, other = ow.jit(lambda x: x**3), ow.constant(2.0), ow.constant(5.0)
    y = cube(c * 1) * other
    with pytest.raises(ow.GradientError, match=r"use ow\.grad"):
        ow.gradients(y, c)
    with pytest.raises(ow.GradientError, match=r"use ow\.grad"):
        ow.tangents([y], {c: 1.0})
    assert [float(x) for x in (ow.gradients(y, other), ow.gradients(c * c, c), ow.grad(cube)(c))] == [
        8,
        4,
        12,
    ]


def test_a_function_that_reads_more_than_its_arguments_joins_the_graph():
    w, x = ow.Variable(3.0), ow.input("x", ())
    assert float(ow.gradients(ow.jit(lambda c: c * w)(ow.constant(2.0)), w)) == 2
    assert ow.evaluate(ow.jit(lambda c: c * x)(ow.constant(2.0)), {x: 4}) == 8
    assert float(ow.jit(lambda c, n: sum(c for _ in range(n)))(ow.constant(2.0), 3)) == 6
    assert float(ow.gradients(ow.jit(lambda c, v: c * v)(ow.constant(2.0), w), w)) == 2


def test_python_floats_keep_their_digits():
    scaled, ones = ow.jit(lambda a, b: a * b), np.ones(4)
    assert scaled(ow.linspace(0, 0.3, 4), ones).tolist() == np.linspace(0, 0.3, 4).tolist()
    assert scaled(ow.linspace(0, 0.3, 4), 2.0).dtype == "float32"
    assert scaled(ow.add(0.1, 0.2), ones).tolist() == [0.1 + 0.2] * 4


def test_an_error_is_the_functions_own():
    with pytest.raises(ow.ShapeError, match="do not broadcast"):
        ow.jit(lambda a, b: a + b)(ow.zeros(2), ow.zeros(3))
