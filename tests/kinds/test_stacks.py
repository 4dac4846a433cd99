"""General ops on stacks of problems, and their lowerings."""

import numpy as np
import pytest

import opweave as ow
from opweave import backend


@ow.op(core_axes=1)
def scaled(x, by):
    return x.spec


@scaled.cpu
def _(x, by, out, *, part):
    for s in ow.share(part, len(x)):
        for i in range(x.shape[1]):
            out[s, i] = x[s, i] * by[s]


@scaled.cost
def _(x, by):
    return x.size, by.size


@scaled.lowering
def _(x, by):
    return x * by[..., None] if x.shape[-1] < 3 else None


@scaled.gradient
def _(dy, y, x, by):
    return scaled(dy, by), ow.sum(dy * x, -1)


@scaled.samples
def _(rng):
    x, by = rng.normal(size=(2, 3, 5)), rng.normal(size=(2, 3))
    yield ow.Sample(x, by, expect=x * by[..., None])


def test_the_checker_takes_a_stack_of_any_rank():
    ow.check(scaled, only="kernel's memory")
    ow.check(scaled, only="expected values")
    assert ow.evaluate(scaled(np.ones(3), 2.0)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("length", [2, 5])
def test_vmap_needs_no_rule_and_a_lowering_replaces_the_kernel(length, rng):
    x, stages = rng.normal(size=(4, length)), {}
    with backend.pipeline.observing(stages.__setitem__):
        found = ow.jit(ow.vmap(scaled))(x, x[:, 0])
    np.testing.assert_array_equal(found, x * x[:, :1])
    listing = backend.listing(stages["specialise"])
    assert ("scaled" in listing) == (length == 5)
    assert "loop" not in listing


def test_a_problem_that_is_not_taken_adds_no_nan():
    by, taken = np.array([np.nan, 2]), np.array([[False], [True]])
    found = ow.grad(lambda x: ow.sum(ow.where(taken, scaled(x, by), 0)))(np.ones((2, 3)))
    assert found.tolist() == [[0, 0, 0], [2, 2, 2]]


def test_stacks_must_agree():
    with pytest.raises(ow.ShapeError, match="a stack of 2 problems meets one of 3"):
        scaled(np.ones((2, 5)), np.ones(3))
