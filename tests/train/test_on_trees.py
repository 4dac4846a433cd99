"""Optimizers on trees of arrays, and on complex numbers."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave_train import SGD, Adam, AdamW, RMSProp, cosine_decay


@dataclasses.dataclass(frozen=True)
class Line:
    w: np.ndarray
    b: np.ndarray
    name: str = "line"


class Adagrad(ow.train.Optimizer):
    def step(self, gradients):
        updates = {}
        for w, g in gradients.items():
            scale = 1
            if w.ndim:  # so that some parameters have no slot
                total = self.slot("total", w, real=True)
                updates[total] = total + abs(g) ** 2
                scale = ow.sqrt(updates[total])
            updates[w] = w - self.learning_rate * g / scale
        return updates


START = Line(np.array([1.0, -2.0]), np.array(0.5))
OPTIMIZERS = [
    pytest.param(lambda: AdamW(cosine_decay(0.1, 9), decays=lambda w: w.ndim, clip_norm=1), id="AdamW"),
    pytest.param(lambda: Adagrad(0.05), id="a subclass"),
    *(
        pytest.param(make, id=name, marks=pytest.mark.slow)
        for name, make in {
            "SGD": lambda: SGD(0.01),
            "Nesterov": lambda: SGD(0.01, 0.5, nesterov=True, weight_decay=0.1, clip_value=1),
            "Adam": lambda: Adam(0.1),
            "RMSProp": lambda: RMSProp(0.01, momentum=0.5, centered=True),
        }.items()
    ),
]


def loss(p):
    return ow.sum(abs(p.w * 2 + p.b - 1j) ** 2) if p.w.dtype.kind == "c" else ow.sum((p.w * 2 + p.b) ** 2)


def with_variables(optimizer, start, steps=3):
    variables = ow.tree_map(ow.Variable, start)
    step = ow.compile([], [], optimizer.updates(loss(variables), ow.tree_leaves(variables)))
    for _ in range(steps):
        step()
    return ow.evaluate(variables)


def on_a_tree(optimizer, start, steps=3):
    def step(_, carry):
        return optimizer.update(carry[0], ow.grad(loss)(carry[0]), carry[1])

    return ow.fori_loop(0, steps, step, (start, optimizer.init(start)))[0]


def close(found, expected):
    ow.tree_map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-12), found, expected)


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_every_form_takes_the_steps_of_the_variables(make):
    expected, optimizer = with_variables(make(), START), make()
    parameters, state = START, optimizer.init(START)
    for _ in range(3):
        parameters, state = optimizer.update(parameters, ow.grad(loss)(parameters), state)
    assert (type(parameters.w), parameters.name, state.steps) == (np.ndarray, "line", 3)
    close(parameters, expected)
    starts = ow.tree_map(lambda x: np.stack([-x, x]), START)
    both = ow.jit(ow.vmap(lambda start: on_a_tree(optimizer, start)))(starts)
    close(ow.tree_map(lambda x: x[1], both), expected)
    assert not any(variable.numpy().any() for variable in optimizer.variables)


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_complex_parameters_descend(make):
    start = Line(np.array([1 + 2j, -1j]), np.array(0.5))
    found = with_variables(make(), start, 40)
    assert float(loss(found)) < 0.6 * float(loss(start))
    close(on_a_tree(make(), start, 40), found)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.complex_numbers(min_magnitude=1e-3, max_magnitude=1e3), min_size=1, max_size=4))
def test_adam_on_complex_numbers_against_its_formula(gradients):
    w, state, m, v, expected = np.array(1j), CLIPPED.init(np.array(1j)), 0, 0, 1j
    for t, gradient in enumerate(gradients, 1):
        w, state = CLIPPED.update(w, np.array(gradient), state)
        g = gradient.conjugate() * min(1, 2 / abs(gradient))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * abs(g) ** 2
        expected -= 0.1 * m / (1 - 0.9**t) / ((v / (1 - 0.999**t)) ** 0.5 + 1e-8)
    np.testing.assert_allclose(w, expected, rtol=1e-10)
    assert state.slots["v"].dtype == "float64"


CLIPPED = Adam(0.1, clip_value=2)


def test_an_objective_takes_a_complex_element_as_two_numbers():
    z, r = ow.Variable(np.complex64([1 + 2j])), ow.Variable(3.0)
    objective = ow.train.Objective([], ow.sum(ow.real(z) * 5 + ow.imag(z) ** 2 * r), [z, r])
    assert objective.get().tolist() == [1, 2, 3]
    value, gradient = objective([0, 1, 2])
    assert (value, gradient.tolist(), z.numpy()) == (2, [5, 4, 1], 1j)


def test_rates_can_be_mapped_differentiated_and_changed():
    def final(rate):
        optimizer, w = SGD(rate, 0.5), np.array(1.0)
        return optimizer.update(w, 2 * w, optimizer.init(w))[0]

    values, slopes = ow.vmap(ow.value_and_grad(final))(np.array([0.25, 0.5]))
    assert (values.tolist(), slopes.tolist()) == ([0.5, 0], [-2, -2])
    optimizer = SGD(0.25)
    assert optimizer.update(1.0, 1.0, state := optimizer.init(1.0))[0] == 0.75
    optimizer.learning_rate = 0.5
    assert optimizer.update(1.0, 1.0, state)[0] == 0.5


def test_dtypes_are_kept_and_the_state_can_be_saved(tmp_path):
    optimizer, start = Adam(), {"half": np.ones(2, "float16"), "none": None, "single": np.ones((), "f")}
    found, state = optimizer.update(start, {**start, "single": None}, optimizer.init(start))
    assert [x.dtype for x in ow.tree_leaves((found, state.slots["m"]))] == ["f2", "f4", "f4", "f4"]
    assert (found["single"], found["none"]) == (1, None)
    ow.save_weights(state, tmp_path / "state")
    ow.load_weights(blank := optimizer.init(start), tmp_path / "state")
    close(blank, state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda o, s: o.update(START, s, START), TypeError, "the parameters, the gradients and the state"),
        (lambda o, s: o.update(START, {"w": START.w}, s), ValueError, "gradients must be nested like"),
        (lambda o, s: o.update(START, Line(START.b, START.b), s), ow.ShapeError, "a gradient of shape"),
        (lambda o, s: o.update(START, START, SGD().init(START)), ValueError, "the state lacks v"),
        (lambda o, s: o.update(*[Line(START.b, START.b)] * 2, s), ow.ShapeError, "state's m has the shape"),
        (lambda o, s: o.init({"n": np.arange(2)}), TypeError, "but n is"),
        (lambda o, s: o.init(["text"]), TypeError, "but 0 is 'text'"),
        (lambda o, s: o.init({}), ValueError, "no parameters"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(CLIPPED, CLIPPED.init(START))
