"""Work on variables that a function only reads is done once, and again whenever one of them has changed."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow
from opweave_cpu import target

SHAPE = (300, 260)  # large enough to be packed


@pytest.fixture(autouse=True)
def _two_cpus(monkeypatch):
    """Weights are packed only if each CPU gets a panel of them, and SHAPE has few at the widest vectors."""
    monkeypatch.setattr(target, "MODES", replace(target.MODES, cpus=2))
    target.machine_cpus.cache_clear()
    yield
    target.machine_cpus.cache_clear()


def skipped(function, *feeds):
    """How many kernels a call leaves out."""
    plan, arrays = function._plans.find(feeds)
    return int((plan.executable.run_timed(arrays)[1].busy.sum(0) == 0).sum())


def test_weights_are_packed_once_for_all_similar_batches(rng):
    x, w = ow.input("x", ("batch", SHAPE[0])), ow.Variable(rng.normal(size=SHAPE).astype("f"))
    other = ow.Variable(1.0)
    function = ow.compile([x], other * (x @ w))
    five, nine = (rng.normal(size=(rows, SHAPE[0])).astype("f") for rows in (5, 9))
    function(nine), function(five)
    assert [skipped(function, five), skipped(function, nine)] == [1, 1]
    other.assign(2)
    assert skipped(function, five) == 1
    w.assign(w.numpy() + 1)
    assert [skipped(function, five), skipped(function, nine)] == [0, 1]
    oracles.assert_computes(function(nine), np.matmul, [2 * nine, w.numpy()], 1e-5)


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["assign", "dense", "sparse", "scale", 1, 4, 7, 200]), min_size=4, max_size=14)
)
def test_every_way_to_change_a_variable_is_seen(actions):
    rng = np.random.default_rng(0)
    w, scale = ow.Variable(rng.normal(size=SHAPE).astype("f")), ow.Variable(np.ones(SHAPE[1], "f"))
    x, rows = ow.input("x", ("batch", SHAPE[0])), ow.input("rows", (2,), "int64")
    function = ow.compile([x], x @ (w / ow.sqrt((w * w).sum(0))) * ow.exp(scale))
    dense = ow.compile([], [], {w: w + 1})
    sparse = ow.compile([rows], [], {w: w + ow.gradients(w[rows], w)})
    changes = {
        "assign": lambda: w.assign(rng.normal(size=SHAPE)),
        "scale": lambda: scale.assign(rng.normal(size=SHAPE[1])),
        "dense": dense,
        "sparse": lambda: sparse([3, 5]),
    }
    for action in [4, *actions, 4]:
        if action in changes:
            changes[action]()
        else:
            feed, now = rng.normal(size=(action, SHAPE[0])).astype("f"), w.numpy().astype("d")
            weights = now / np.sqrt((now * now).sum(0)) * np.exp(scale.numpy())
            oracles.assert_computes(function(feed), np.matmul, [feed, weights], 1e-5)


def test_frozen_filters_under_a_trained_layer(rng):
    x, data = ow.input("x", (6, 12, 11, 40)), rng.normal(size=(6, 12, 11, 40)).astype("f")
    frozen, trained = ow.Variable(rng.normal(size=(3, 3, 40, 48)).astype("f")), ow.Variable(1.0)
    step = ow.compile([x], ow.nn.conv2d(x, frozen) * trained, {trained: trained + 1})
    for factor in (1, 2, 3, 4):
        arrays = factor * data.astype("d"), frozen.numpy()
        oracles.assert_computes(
            step(data), lambda x, w: oracles.conv2d(x, w, pads=[(1, 1)] * 2), arrays, 1e-5
        )
        if factor == 2:
            frozen.assign(frozen.numpy()[::-1])


def test_a_fault_in_cached_work_is_raised_at_every_call():
    x, table, at = ow.input("x", (4, 2)), ow.Variable(np.arange(4, dtype="f")), ow.Variable([0, 9])
    function = ow.compile([x], x * ow.exp(table[at]))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 9"):
            function(np.ones((4, 2)))
    at.assign([0, 2])
    np.testing.assert_allclose(function(np.ones((4, 2))), np.exp([[0, 2]] * 4), rtol=1e-6)


def test_what_is_far_larger_than_its_variables_is_not_kept():
    x, v = ow.input("x", (1000,)), ow.Variable(np.zeros(1000, "f"))
    function = ow.compile([x], ow.sort(v[:, None] - v) @ x)
    function(np.ones(1000))
    assert skipped(function, np.ones(1000, "f")) == 0


def test_a_change_on_the_gpu_is_seen():
    pytest.importorskip("numba_cuda")
    x, w = ow.input("x", (2, 3)), ow.Variable(np.ones(3, "f"))
    function, doubling = ow.compile([x], x / w.sum()), ow.compile([], [], {w: w * 2}, device="cuda")
    for total in (3, 6, 12):
        assert function(np.full((2, 3), total)).tolist() == [[1] * 3] * 2
        doubling()
