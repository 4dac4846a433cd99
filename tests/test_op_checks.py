"""The catalogue's checks find faults that were planted for them."""

import numpy as np
import op_checks as checks
import pytest

import opweave as ow

X = np.linspace(0.5, 2, 7)


def cube_with(rule):
    @ow.composite
    def cube(x):
        return x * x * x

    cube.gradient(rule)
    return cube


@pytest.mark.parametrize(
    ("rule", "order"),
    [
        (lambda dy, y, x: dy * 3.0001 * x * x, 1),
        (lambda dy, y, x: dy * np.nan, 1),
        (lambda dy, y, x: dy * 3 * x * ow.stop_gradient(x), 2),
        (lambda dy, y, x: ow.stop_gradient(dy) * 3 * x * x, 2),
    ],
)
def test_a_wrong_derivative(rule, order):
    with pytest.raises(AssertionError, match=f"derivative of order {order}"):
        checks.check_derivatives(checks.run(cube_with(rule), ow.Sample(X), 2))


@pytest.mark.parametrize("expect", [X**3 + 1e-9, X[None] ** 3, X**3 + 0j, (X**3, X)])
def test_a_wrong_result(expect):
    sample = ow.Sample(X, expect=expect)
    with pytest.raises(AssertionError, match="result"):
        checks.check_expected(checks.run(cube_with(None), sample, 0), sample)


def test_a_wrong_shape_rule():
    @ow.composite
    def tail(x):
        return x[1 : len(x)]

    tail.shape(lambda x: x.spec)
    with pytest.raises(AssertionError, match=r"turned out as \(6,\)"):
        checks.check_shapes(checks.run(tail, ow.Sample(X), 0, "unknown sizes"))
