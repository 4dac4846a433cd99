"""`unique` and `nonzero` against NumPy, with sizes that data decides and with given ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow

NAN = np.nan
CASES = [
    pytest.param(np.array([[3, NAN, -np.inf], [3, 0, NAN]]), id="floats"),
    *(
        pytest.param(x, id=name, marks=pytest.mark.slow)
        for name, x in {
            "integers": np.array([255, 0, 255, 7], "uint8"),
            "booleans": np.array([True, False, True]),
            "complex": np.array([1j, 1, 1j, complex(NAN, 1), -1]),
            "half": np.array([2, 1, 2], "float16"),
            "scalar": np.array(2.5),
            "empty": np.zeros((0, 2)),
        }.items()
    ),
]


def assert_all_equal(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("x", CASES)
def test_unique(x):
    fed = ow.input("x", (None,) * x.ndim, x.dtype)
    assert_all_equal(ow.evaluate(ow.unique(fed, True, True, True), {fed: x}), np.unique(x, True, True, True))
    distinct = np.unique(x, True, True, True, equal_nan=False)
    assert_all_equal(ow.unique_all(x), distinct)
    assert_all_equal([*ow.unique_counts(x), ow.unique_values(x)], [distinct[k] for k in (0, 3, 0)])
    assert_all_equal(ow.unique_inverse(x), distinct[::2])


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, -1])
def test_unique_slices(axis):
    x = np.random.default_rng(0).integers(2, size=(9, 1, 3))[..., [0, 1, 0, 2]]
    assert_all_equal(ow.unique(x, True, True, True, axis), np.unique(x, True, True, True, axis))


def test_given_sizes_need_no_python_and_batch():
    def find(x):
        return *ow.unique(x, return_counts=True, size=3), *ow.nonzero(x > 2, size=2, fill_value=-1)

    assert all(t.op.kind != "host" for t in ow.walk(find(ow.input("x", ("n",)))))
    values, counts, places = ow.vmap(find)(np.array([[5.0, 1, 1, 1], [4, 3, 3, 1], [4, 3, 2, 1]]))
    assert values.tolist() == [[1, 5, 1], [1, 3, 4], [1, 2, 3]]
    assert counts.tolist() == [[3, 1, 0], [1, 2, 1], [1, 1, 1]]
    assert places.tolist() == [[0, -1], [0, 1], [0, 1]]


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), max_size=5), st.integers(0, 5))
def test_a_given_size_cuts_or_pads(items, size):
    def fitted(found, fill):
        return [*found.tolist(), *[fill] * size][:size]

    x = np.array(items, int)
    assert ow.unique(x, size=size, fill_value=9).tolist() == fitted(np.unique(x), 9)
    rows, columns = ow.nonzero(x[None], size=size, fill_value=(7, 8))
    assert [rows.tolist(), columns.tolist()] == list(map(fitted, np.nonzero(x[None]), (7, 8)))


def test_sizes_that_make_no_sense_are_refused():
    for function in (ow.unique, ow.nonzero):
        with pytest.raises(ValueError, match="negative"):
            function([1], size=-1)
        with pytest.raises(ValueError, match="fill_value needs size"):
            function([1], fill_value=0)


def test_a_values_gradient_goes_to_its_first_occurrence():
    assert ow.grad(lambda x: ow.sum(ow.unique(x) ** 2))(np.array([3.0, 1, 3])).tolist() == [6, 2, 0]
