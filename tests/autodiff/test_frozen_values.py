"""Values that leave a graph and come back, and gradients of graphs with a long past."""

import dataclasses
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import opweave as ow

NAMES = {"np": np, "ow": ow, "math": math, "scipy": scipy, "a": np.eye(2)}


@pytest.mark.parametrize(
    "term",
    [
        "np.sum([w[0] ** 2, w[1] ** 2])",
        "scipy.special.logsumexp(w)",
        "scipy.linalg.solve(a, w)",
        "a.dot(w)",
        "math.cos(w[0])",
        "np.array([w[0], w[1]])",
        "np.asarray([w[0], w[1]])",
        "np.array([w, w * w])",
    ],
)
def test_a_variables_gradient_is_not_lost_to_numpy(term):
    w = ow.Variable(np.array([2.0, 3]))
    loss = ow.sum(w * eval(term, NAMES | {"w": w}))
    for _ in range(2):
        with pytest.raises(ow.GradientError, match=r"has left the graph.*, at <string>:1"):
            ow.gradients(loss, w)
    assert ow.gradients(ow.sum(w * 0.25), w).tolist() == [0.25, 0.25]


@pytest.mark.parametrize(
    "look",
    [
        "float(w[0])",
        "np.asarray(w)",
        "np.array(w * 2)",
        "np.asarray(w[0], 'float32')",
        "'%f' % w[0]",
        "list(map(float, w))",
        "math.isnan(w[0])",
        "a.dot(w.numpy())",
        "a.dot(ow.stop_gradient(w))",
        "a.dot(w > 0)",
        "np.testing.assert_allclose(w, [2, 3])",
    ],
)
def test_a_value_that_is_asked_for_is_no_obstacle(look):
    w = ow.Variable(np.array([2.0, 3]))
    eval(look, NAMES | {"w": w})
    assert ow.gradients(ow.sum(w * 0.25), w).tolist() == [0.25, 0.25]


def test_a_loop_may_log_its_loss_through_numpy():
    w, history = ow.Variable(np.float64(4)), np.zeros(3)
    for step in range(3):
        loss = 0.25 * w * w
        w.assign((w - ow.gradients(loss, w)).numpy())
        history[step] = loss
        assert math.exp(loss) > np.mean([loss, loss])
    assert history.tolist() == [1, 0.25, 0.0625]


def test_a_gradient_does_not_visit_the_past_of_its_argument(monkeypatch):
    visits, x = [], ow.array(np.ones(3))
    monkeypatch.setattr(ow.graph.tensor, "unknowns_in", lambda values: visits.append(1) or ())
    monkeypatch.setattr(
        ow.autodiff.reverse, "is_inexact", lambda dtype: visits.append(1) or dtype.kind == "f"
    )
    counts = []
    for _ in range(12):
        visits.clear()
        x = x - 0.25 * ow.grad(lambda x: np.sum(x**2))(x)
        counts.append(len(visits))
    monkeypatch.undo()
    assert 0 < counts[-1] == counts[2]
    assert x.tolist() == [0.5**12] * 3


def test_a_sample_that_was_seen_is_the_one_that_transforms_use():
    noise = ow.random.normal(size=2)
    seen, jitted = noise.numpy(), ow.jit(lambda w: (w * noise, ow.random.normal()))
    for _ in range(2):
        np.testing.assert_array_equal(ow.grad(lambda w: ow.sum(w * noise))(np.ones(2, "f4")), seen)
        np.testing.assert_array_equal(jitted(np.ones(2, "f4"))[0], seen)
        np.testing.assert_array_equal(ow.vmap(lambda w: w * noise)(np.ones(1, "f4"))[0], seen)
        total, _ = ow.jit(lambda: ow.scan(lambda c, _: (c + noise, None), ow.zeros(2), None, 2))()
        np.testing.assert_array_equal(total, 2 * seen)
    assert jitted(np.ones(2, "f4"))[1] != jitted(np.ones(2, "f4"))[1]
    compiled = ow.compile([], noise)
    assert (compiled() != compiled()).all()


def test_an_optimizer_refuses_a_penalty_that_numpy_has_summed():
    w = ow.Variable(np.ones(2))
    with pytest.raises(ow.GradientError, match=r"ow\.stack"):
        ow.train.SGD(0.1).updates(ow.sum(w) + np.sum([w[0] ** 2, w[1] ** 2]), [w])


def test_an_integer_argument_is_named():
    @dataclasses.dataclass
    class Parameters:
        rate: float = 1

    with pytest.raises(TypeError, match="int64, in its part rate"):
        ow.grad(lambda p: p.rate * 2.0)(Parameters())
