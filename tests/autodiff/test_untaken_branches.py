"""A branch that is not taken adds no NaN, also where it combines elements. Values are worked out on paper."""

import numpy as np
import pytest

import opweave as ow


def derivatives(branch, condition, value):
    x, taken = ow.input("x", ("rows", 2), "float64"), ow.input("taken", np.shape(condition), bool)
    first = ow.gradients(ow.where(taken, branch(x), 0), x)
    return ow.evaluate([first, ow.gradients(first, x)], {x: value, taken: condition})


@pytest.mark.parametrize(
    ("branch", "condition"),
    [
        (lambda x: ow.sum(ow.sqrt(x), 1), [True, False]),
        (lambda x: 2 * ow.mean(ow.sqrt(x), -1, True), [[True], [False]]),
        (lambda x: ow.cumsum(ow.sqrt(x), 0), [[True], [False]]),
        (lambda x: ow.cumsum(ow.sqrt(x)[::-1], 0, reverse=True), [[False], [True]]),
    ],
)
def test_through_reductions_and_scans(branch, condition):
    first, second = derivatives(branch, condition, [[1, 4], [0, -1]])
    assert (first.tolist(), second.tolist()) == ([[0.5, 0.25], [0, 0]], [[-0.25, -1 / 32], [0, 0]])


@pytest.mark.parametrize(
    "branch",
    [
        lambda x: ow.sqrt(x) @ ow.log(x).T,
        lambda x: ow.nn.softmax(ow.sqrt(x)),
        lambda x: ow.top_k(ow.sqrt(x), 1)[0],
        lambda x: ow.sum(ow.sort(ow.sqrt(x))[0]),
    ],
)
def test_a_scalar_condition_holds_through_any_op(branch):
    assert not np.any(derivatives(branch, False, [[1, 4], [0, -1]]))
    x, value = ow.input("x", (2, 2), "float64"), [[1, 4], [2, 3]]
    plain = ow.evaluate(ow.gradients(branch(x), x), {x: value})
    np.testing.assert_allclose(derivatives(branch, True, value)[0], plain, rtol=1e-14, atol=1e-16)
