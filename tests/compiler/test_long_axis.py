"""Loops on many short rows, such as particles in space, run with the long axis last."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opweave as ow
from opweave import backend

ROWS = 19
MIXING = np.arange(9.0).reshape(3, 3) / 20
TARGETS = np.arange(ROWS) // 2


def turned_and_result(function, *arrays):
    """Say whether no carry of the outermost loops has its rows first, and give the result."""
    stages = {}
    with backend.pipeline.observing(stages.__setitem__):
        found = ow.jit(function)(*arrays)
    loops = [node.attrs["loop"] for node in stages["arrange for the CPU"].order if "loop" in node.attrs]
    carries = [y.shape for loop in loops for y in loop.body.outputs[: loop.carries]]
    return (3, ROWS) in carries and (ROWS, 3) not in carries, found


STEPS = {
    "neighbours": lambda xp, x: xp.sin(x - xp.roll(x, 1, 0)) + xp.roll(x, 1, 1),
    "sums": lambda xp, x: xp.sin(x / xp.sum(x * x, 1, keepdims=True) + xp.mean(x, 0) + xp.cumsum(x, 0)),
    "positions": lambda xp, x: xp.sin(x + xp.argmax(x) + xp.argmin(x, 0)) * x,
    "product": lambda xp, x: xp.sin(x @ MIXING) * x + x,
    "look-ups": lambda xp, x: xp.sin(x[TARGETS] + x[xp.argsort(x[:, 0])]) * x,
    "columns": lambda xp, x: xp.sin(xp.stack([x[:, 1] * x[:, 2], x[:, 0], x[::-1, 1]], 1)) + x,
    "reshapes": lambda xp, x: xp.sin(x + xp.reshape(x.T, (ROWS, 3))) * x,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_on_short_rows(rng, name):
    x = rng.normal(size=(ROWS, 3))
    turned, (last, stacked) = turned_and_result(
        lambda x: ow.scan(lambda x, _: (STEPS[name](ow, x), x), x, length=3), x
    )
    assert turned
    for row in stacked:
        assert_allclose(row, x, atol=1e-11)
        x = STEPS[name](np, x)
    assert_allclose(last, x, atol=1e-11)


@pytest.mark.parametrize(("steps", "turns"), [(4, True), (ROWS, False)])
def test_the_gradient_with_stacks(rng, steps, turns):
    def step(x, push):
        return x + 0.1 * ow.sin(ow.roll(x, 1, 0) * push), None

    def unrolled(x, pushes):
        for push in pushes:
            x = step(x, push)[0]
        return ow.sum(x**2)

    arrays = rng.normal(size=(ROWS, 3)), rng.normal(size=(steps, ROWS, 3))
    turned, found = turned_and_result(ow.grad(lambda *a: ow.sum(ow.scan(step, *a)[0] ** 2), (0, 1)), *arrays)
    assert turned == turns
    for a, b in zip(found, ow.jit(ow.grad(unrolled, (0, 1)))(*arrays), strict=True):
        assert_allclose(a, b, atol=1e-12)


def test_a_growing_stack_is_read_as_it_was_written(rng):
    def shifted(x):
        return ow.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, ow.roll(c[1], 1, 0) ** 2), (0, x))[1]

    def pulled(x, ys):
        pullback = ow.vjp(shifted, x)[1]
        return ow.scan(lambda total, y: (total + pullback(y)[0], None), ow.zeros_like(x), ys)[0]

    x, ys = rng.uniform(0.5, 1, (ROWS, 3)), rng.normal(size=(2, ROWS, 3))
    assert_allclose(ow.jit(pulled)(x, ys), 8 * x**7 * np.roll(ys.sum(0), -3, 0), rtol=1e-12)


def test_the_last_of_colliding_writes_wins(rng):
    def step(x, places):
        return ow.reshape(ow.index_set(ow.ravel(x), places, 2 * x + 1), x.shape) + x * x, None

    x, places = rng.integers(-3, 3, (ROWS, 3)), rng.integers(0, 9, (2, ROWS, 3))
    found = ow.jit(lambda x, places: ow.scan(step, x, places)[0])(x, places)
    for written in places:
        flat = x.flatten()
        flat[written] = 2 * x + 1
        x = flat.reshape(x.shape) + x * x
    assert_array_equal(found, x)
