"""Optimizers on least squares, against the published algorithms written in NumPy."""

import numpy as np
import pytest
from oracles import assert_close

import opweave as ow
from opweave_train import SGD, Adam

rng = np.random.default_rng(0)
A, TARGET, START = rng.normal(size=(9, 5)), rng.normal(size=(9, 3)), rng.normal(size=(5, 3))


def loss_of(w):
    return ow.sum((ow.constant(A, w.dtype) @ w - ow.constant(TARGET, w.dtype)) ** 2) / 2


def slope(w):
    return A.T @ (A @ w - TARGET)


def sgd(steps, learning_rate, momentum=0.0, nesterov=False):
    w, velocity = START, 0
    for _ in range(steps):
        velocity = momentum * velocity + slope(w)
        w = w - learning_rate * (slope(w) + momentum * velocity if nesterov else velocity)
    return w


def adam(steps, learning_rate, beta1=0.9, beta2=0.999, epsilon=1e-8):
    w, m, v = START, 0, 0
    for t in range(1, steps + 1):
        m, v = beta1 * m + (1 - beta1) * slope(w), beta2 * v + (1 - beta2) * slope(w) ** 2
        w = w - learning_rate * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon)
    return w


def training_step(optimizer, w):
    loss = loss_of(w)
    return ow.compile([], loss, updates=optimizer.updates(loss, [w]))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-6), ("float64", 1e-12)])
@pytest.mark.parametrize(
    ("optimizer", "reference", "options"),
    [
        (SGD, sgd, {}),
        (SGD, sgd, {"momentum": 0.9}),
        (SGD, sgd, {"momentum": 0.8, "nesterov": True}),
        (Adam, adam, {}),
        (Adam, adam, {"beta1": 0.0, "beta2": 0.9, "epsilon": 0.1}),
    ],
)
def test_twenty_steps(optimizer, reference, options, dtype, tolerance):
    w = ow.Variable(START, dtype=dtype)
    step = training_step(optimizer(0.02, **options), w)
    for _ in range(20):
        step()
    wanted = reference(20, 0.02, **options)
    assert_close(w.numpy(), wanted, tolerance, abs(START) + abs(wanted - START))


def test_two_functions_share_one_optimizers_state():
    optimizer, w = Adam(0.02), ow.Variable(START)
    for step in [training_step(optimizer, w), training_step(optimizer, w)] * 3:
        step()
    np.testing.assert_allclose(w.numpy(), adam(6, 0.02), rtol=1e-11)
    assert len(optimizer.variables) == 3


def test_variables_trained_apart_count_their_own_steps():
    optimizer, a, b = Adam(0.02), ow.Variable(START), ow.Variable(START)
    for step in [training_step(optimizer, a)] * 5 + [training_step(optimizer, b)] * 2:
        step()
    np.testing.assert_allclose([a.numpy(), b.numpy()], [adam(5, 0.02), adam(2, 0.02)], rtol=1e-11)


@pytest.mark.parametrize(("optimizer", "reference"), [(SGD, sgd), (Adam, adam)])
def test_the_learning_rate_may_be_a_variable(optimizer, reference):
    rate, w = ow.Variable(0.03125), ow.Variable(START)
    step = training_step(optimizer(rate), w)
    step()
    rate.assign(0.0)
    step()
    np.testing.assert_allclose(w.numpy(), reference(1, 0.03125), rtol=1e-11)


def test_apply_takes_changed_gradients():
    w = ow.Variable(START)
    (dw,) = ow.gradients(loss_of(w), [w])
    ow.compile([], dw, updates=SGD(0.1).apply([ow.tanh(dw)], [w]))()
    np.testing.assert_allclose(w.numpy(), START - 0.1 * np.tanh(slope(START)), rtol=1e-11)


def test_a_repeated_variable_moves_once_and_an_unused_one_not_at_all():
    w, unused = ow.Variable(START), ow.Variable(np.ones(3))
    loss = loss_of(w)
    ow.compile([], loss, updates=Adam(0.02).updates(loss, [w, unused, w]))()
    np.testing.assert_allclose(w.numpy(), adam(1, 0.02), rtol=1e-11)
    assert unused.numpy().tolist() == [1, 1, 1]


def test_state_for_float16_is_float32():
    optimizer, w = Adam(), ow.Variable(np.ones(3, "float16"))
    assert optimizer.updates(ow.sum(w * w), [w])[w].dtype == "float16"
    assert {state.dtype.name for state in optimizer.variables} == {"float32", "int64"}


def test_updates_and_state_lie_in_the_optimizers_scope():
    with ow.scope("layer"):
        w = ow.Variable(START, "w")
    optimizer = Adam()
    assert {new.info.scope for new in optimizer.updates(loss_of(w), [w]).values()} == {("adam",)}
    assert [state.name for state in optimizer.variables] == ["adam/steps", "adam/layer.w.m", "adam/layer.w.v"]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda w: SGD(-1), ValueError, "learning_rate must be a number in"),
        (lambda w: SGD(float("nan")), ValueError, "learning_rate must be a number in"),
        (lambda w: SGD(w), ow.ShapeError, "must be a scalar"),
        (lambda w: SGD(0.1, momentum=1), ValueError, r"momentum must be a number in \[0, 1\)"),
        (lambda w: SGD([w], 0.1), ValueError, r"learning_rate must be a number in .*, not \[<Variable"),
        (lambda w: Adam(0.1, (0.9, 0.99)), ValueError, "beta1 must be a number"),
        (lambda w: Adam(clip_norm="1"), ValueError, "clip_norm must be a positive number"),
        (lambda w: ow.train.Objective([], loss_of(w), [w * 2]), TypeError, "Objective: can only update"),
        (lambda w: Adam(beta2=1.5), ValueError, "beta2"),
        (lambda w: Adam().updates(loss_of(w), []), ValueError, "no variables"),
        (lambda w: Adam().updates(loss_of(w), [w * 2]), TypeError, "only update variables"),
        (lambda w: Adam().updates(loss_of(w), [ow.Variable(1)]), TypeError, "float dtype"),
        (lambda w: SGD().apply([w, w], [w]), ValueError, "2 gradients for 1 variables"),
        (lambda w: SGD().apply([w, w], [w, w]), ValueError, "listed twice"),
        (lambda w: SGD().apply([w[0]], [w]), ow.ShapeError, r"shape \(3,\)"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(ow.Variable(START))


def test_state_that_decays_reaches_zero():
    w, g = ow.Variable(0.0), ow.input("g", ())
    optimizer = Adam()
    step = ow.compile([g], [], optimizer.apply([g], [w]))
    for number in range(1000):
        step(number == 0)
    assert optimizer.named_variables()["m/0"].numpy() == 0
