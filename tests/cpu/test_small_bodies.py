"""Matrix products and calls of general ops inside a loop's body that is written out."""

import numpy as np
import pytest
from oracles import assert_computes, run

import opweave as ow
from opweave import backend


def plans_while(function, *arrays):
    """Return the result, and how many tapes were scheduled: one, and one more for each large body."""
    passes = []
    with backend.pipeline.observing(lambda name, _: passes.append(name)):
        found = run(function, *arrays)
    return found, passes.count("schedule")


@pytest.mark.parametrize(
    ("rows", "columns", "dtype"),
    [(11, 13, "float64"), (5, 31, "float32"), pytest.param(2, 90, "float64", marks=pytest.mark.slow)],
)
def test_products_of_any_layout(rows, columns, dtype, rng):
    def step(x, left, right):
        return left.T @ (x @ right[::-1, 1:].T) @ right[:, :-1] + (x.T @ left).T

    def reference(x, lefts, right):
        for left in lefts:
            x = step(x, left, right)
        return x

    shapes = (rows, columns), (3, rows, rows), (7, columns + 1)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    found, tapes = plans_while(
        lambda x, lefts, right: ow.scan(lambda x, left: (step(x, left, right), None), x, lefts)[0], *arrays
    )
    assert_computes(found, reference, arrays, 100 * np.finfo(dtype).eps)
    assert tapes == 1


@ow.op
def running_maximum(x):
    return x.spec


@running_maximum.cpu
def _(x, out):
    for i in range(len(x)):
        if x[i] > 100:
            raise ValueError("too large")
        out[i] = max(x[i], out[i - 1]) if i else x[i]


running_maximum.cost(lambda x: x.size)


def test_a_brief_call_needs_no_tape_and_can_still_raise():
    def summed(rows):
        return ow.scan(lambda total, row: (running_maximum(total + row), None), np.zeros(3), rows)[0]

    found, tapes = plans_while(summed, np.array([[2.0, 1, 3], [0, 4, -5]]))
    assert (found.tolist(), tapes) == ([2, 6, 6], 1)
    with pytest.raises(ValueError, match="too large"):
        run(summed, np.full((2, 3), 60.0))


@pytest.mark.parametrize("size", [65, 200])
def test_wide_carries_that_branches_hand_on_or_exchange(rng, size):
    def step(carry, choice):
        a, b, total = carry
        branches = [lambda: (b, a), lambda: (a, a), lambda: (a + 1, b)]
        first, second = ow.switch(choice, branches)
        return (first, second, total + first[3] - b[-1]), a

    (a, b), total, choices = rng.integers(0, 99, (2, size)), np.int64(0), np.array([0, 2, 0, 0, 2, 1, 2, 0])
    found, tapes = plans_while(lambda a, b, cs: ow.scan(step, (a, b, total), cs), a, b, choices)
    for choice, stacked in zip(choices, found[1], strict=True):
        assert stacked.tolist() == a.tolist()
        first, second = [(b, a), (a, a), (a + 1, b)][choice]
        a, b, total = first, second, total + first[3] - b[-1]
    assert ([y.tolist() for y in found[0]], tapes) == ([a.tolist(), b.tolist(), total], 1)
