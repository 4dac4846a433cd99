"""The index algebra against Python's integers. Kernels rely on its bounds to stay inside their buffers."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from opweave.graph import indices
from opweave.graph.indices import Axis, along, number

AXES = (Axis(0, 4), Axis(1, 6), Axis(2, 3))
POINTS = list(itertools.product(*(range(axis.extent) for axis in AXES)))
BINARY = [
    (lambda a, b: a + b,) * 2,
    (lambda a, b: a * b,) * 2,
    (indices.minimum, min),
    (indices.maximum, max),
]
BY_NUMBER = [lambda a, n: a * n, lambda a, n: a // n, lambda a, n: a % n, lambda a, n: a + n]


def _binary(pair, a, b):
    return pair[0](a[0], b[0]), [pair[1](x, y) for x, y in zip(a[1], b[1], strict=True)]


def _by_number(function, a, n):
    return function(a[0], n), [function(x, n) for x in a[1]]


expressions = st.recursive(
    st.sampled_from([(along(axis), [point[axis.number] for point in POINTS]) for axis in AXES]),
    lambda inner: (
        st.builds(_binary, st.sampled_from(BINARY), inner, inner)
        | st.builds(_by_number, st.sampled_from(BY_NUMBER), inner, st.integers(-6, 12).filter(bool))
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(expressions, expressions)
def test_values_and_bounds(expression, test):
    (index, values), guard = expression, indices.inside(test[0], 5)
    assert [index.substitute(dict(zip(AXES, map(number, point), strict=True))) for point in POINTS] == list(
        map(number, values)
    )
    assert index.bounds[0] <= min(values) <= max(values) <= index.bounds[1]
    low, high = indices.bounds_where(index, guard)
    assert all(low <= value <= high for value, tested in zip(values, test[1], strict=True) if 0 <= tested < 5)


def test_a_reshape_and_its_inverse_cancel():
    offset = indices.offset_along(AXES)
    assert indices.ravel(indices.unravel(offset, (9, 2, 4)), (9, 2, 4)) == offset
