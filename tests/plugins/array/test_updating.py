"""`x.at[...]` against NumPy's assignments and `ufunc.at`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opweave as ow

RNG = np.random.default_rng(0)
X = RNG.uniform(0.5, 2, (4, 3, 5))
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "min": np.minimum,
    "max": np.maximum,
}
KEYS = {
    "repeated rows": np.s_[np.array([3, 0, -1, 3])],
    "slices": np.s_[1:, None, ..., ::-2],
    "integer": np.s_[-1, 2],
    "scalar tensor": np.s_[np.array(2), :, 1],
    "columns": np.s_[..., np.array([[4, 4], [0, -1]])],
    "apart": np.s_[np.array([[1], [1]]), 1:, np.array([0, 2, 0])],
    "middle": np.s_[:, np.array([1, 1]), :],
    "mask": np.s_[X[..., 0] > 1],
    "mask and indices": np.s_[np.array([True, False, True, False]), np.array([[1], [1]])],
    "nothing": np.s_[np.zeros(0, int)],
}


def slow_but(quick, values):
    return [pytest.param(v, marks=[] if v in quick else pytest.mark.slow) for v in values]


def updated(x, key, method, values):
    result = x.copy()
    if method == "set":
        result[key] = values
    else:
        with np.errstate(all="ignore"):
            UFUNCS[method].at(result, key, values)
    return result


def fed(key, feeds):
    """`key` with an input in the place of each array."""

    def one(item):
        if not isinstance(item, np.ndarray):
            return item
        feeds[tensor := ow.input(f"i{len(feeds)}", item.shape, item.dtype)] = item
        return tensor

    return tuple(map(one, key)) if isinstance(key, tuple) else one(key)


@pytest.mark.parametrize("name", slow_but({"repeated rows", "slices", "apart"}, KEYS))
def test_every_update_with_every_kind_of_key(name):
    x, key = ow.input("x", ("n", 3, 5), "float64"), KEYS[name]
    feeds, values = {x: X}, np.random.default_rng(1).uniform(0.5, 2, X[key].shape)
    places = x.at[fed(key, feeds)]
    found = ow.evaluate({method: getattr(places, method)(values) for method in ("set", *UFUNCS)}, feeds)
    for method, result in found.items():
        np.testing.assert_allclose(result, updated(X, key, method, values), rtol=1e-14, err_msg=method)
    np.testing.assert_array_equal(ow.evaluate(places.get(), feeds), X[key])


@pytest.mark.parametrize("name", slow_but({"repeated rows"}, KEYS))
def test_apply_runs_once_for_each_repeat(name):
    wanted = X.copy()
    np.sqrt.at(wanted, KEYS[name])
    np.testing.assert_allclose(ow.evaluate(ow.constant(X).at[KEYS[name]].apply(ow.sqrt)), wanted, rtol=1e-14)


@pytest.mark.parametrize("dtype", slow_but({"int8"}, ["bool", "int8", "uint64", "float16", "complex64"]))
def test_dtypes_are_kept(dtype):
    x, values, i = np.array([3, 0, 100], dtype), np.array([2, 7, 1, 0], dtype), np.array([2, 2, 1, 0])
    for method in ("multiply", "min", "max"):
        found = ow.evaluate(getattr(ow.constant(x).at[i], method)(values))
        np.testing.assert_array_equal(found, updated(x, i, method, values), strict=True)


def test_a_nan_on_either_side_stays():
    x, values, i = np.array([np.nan, 1, 2, -np.inf]), np.array([5, np.nan, 9, 0.0]), np.array([0, 1, 1, 2])
    for method in ("min", "max"):
        found = ow.evaluate(getattr(ow.constant(x).at[i], method)(values))
        np.testing.assert_array_equal(found, updated(x, i, method, values))


@pytest.mark.parametrize("rows", slow_but({3}, [3, 500]))
def test_the_gradients_of_a_product_are_right_at_zeros(rows):
    def product(v):
        return ow.full(rows, 2.0, "float64").at[np.array([1, 1, 1])].multiply(v)[1]

    v = np.array([0.0, 3, 5])
    assert ow.grad(product)(v).tolist() == [30, 0, 0]
    assert ow.hessian(product)(v).tolist() == [[0, 10, 6], [10, 0, 0], [6, 0, 0]]


@pytest.mark.parametrize("rows", slow_but({3}, [3, 500]))
def test_ties_share_the_gradient(rows):
    def total(x, v):
        return x.at[np.array([0, 0, 0, 1])].max(v).sum()

    dx, dv = ow.grad(total, (0, 1))(np.full(rows, 7.0), np.array([7.0, 3, 7, 9]))
    np.testing.assert_allclose(dx, [1 / 3, 0, *[1] * (rows - 2)])
    np.testing.assert_allclose(dv, [1 / 3, 0, 1 / 3, 1])


@pytest.mark.parametrize("rows", slow_but({4}, [4, 500]))
@pytest.mark.parametrize("method", slow_but({"max"}, ["set", *UFUNCS]))
def test_an_index_out_of_range_raises_unless_a_mode_says_otherwise(method, rows):
    x, values, i = np.linspace(1, 2, rows), np.array([3.0, 4, 5, 6]), np.array([rows, -1, -rows - 1, 1])
    update = getattr(ow.constant(x).at[i], method)
    with pytest.raises(IndexError, match="out of range"):
        ow.evaluate(update(values))
    dropped, clipped = ow.evaluate([update(values, mode="drop"), update(values, mode="clip")])
    np.testing.assert_allclose(dropped, updated(x, i[1::2], method, values[1::2]), rtol=1e-14)
    np.testing.assert_allclose(clipped, updated(x, np.array([-1, -1, 0, 1]), method, values), rtol=1e-14)


def test_get_fills():
    x = ow.constant([1.0, 2.0])
    np.testing.assert_array_equal(ow.evaluate(x.at[[1, 2]].get(mode="fill")), [2, np.nan])
    assert ow.evaluate(x.at[5].get(mode="fill", fill_value=-1)) == -1


def test_a_lone_mask_needs_no_python_and_so_runs_in_loops_and_under_vmap():
    def step(x, _):
        x = x.at[:, x[0] > 1].multiply(0.5)
        return x.at[x < 0.6].set(3), None

    wanted = X.copy()
    for x in wanted:
        for _ in range(3):
            x[:, x[0] > 1] *= 0.5
            x[x < 0.6] = 3
    np.testing.assert_array_equal(ow.vmap(lambda x: ow.scan(step, x, None, length=3)[0])(X), wanted)
    x = ow.input("x", (3, 5))
    assert all(t.op.kind != "host" for t in ow.walk([step(x, None)[0]]))
    with pytest.raises(IndexError, match="does not fit"):
        x.at[x[:1] > 0].set(1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["set", *UFUNCS])
def test_in_a_loop_under_vmap_with_a_gradient(method):
    rng = np.random.default_rng(2)
    x, values, i = (
        rng.uniform(1, 2, (2, 300)),
        rng.uniform(1, 1.2, (2, 4, 3)),
        rng.integers(3, size=(2, 4, 3)),
    )

    def run(x, i, values):
        return ow.scan(lambda x, step: (getattr(x.at[step[0]], method)(step[1]), None), x, (i, values))[0]

    def plain(values):
        rows = list(x)
        for example, step in np.ndindex(2, 4):
            rows[example] = updated(rows[example], i[example, step], method, values[example, step])
        return np.array(rows)

    np.testing.assert_allclose(ow.vmap(run)(x, i, values), plain(values), rtol=1e-13)
    along = rng.normal(size=values.shape)
    slope = (plain(values + 1e-6 * along) - plain(values - 1e-6 * along)).sum() / 2e-6
    gradient = ow.grad(lambda values: ow.vmap(run)(x, i, values).sum())(values)
    np.testing.assert_allclose((gradient * along).sum(), slope, rtol=1e-6)


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-4, 3), max_size=9), st.sampled_from([4, 400]), st.sampled_from(list(UFUNCS)))
def test_any_repeats(indices, rows, method):
    i, x = np.array(indices, int), np.linspace(1, 2, rows)
    values = np.linspace(0.5, 1.5, len(i))
    found = ow.evaluate(getattr(ow.constant(x).at[i], method)(values))
    np.testing.assert_allclose(found, updated(x, i, method, values), rtol=1e-13)


def test_mistakes_are_explained():
    x = ow.input("x", (3,), "int32")
    with pytest.raises(TypeError, match=r"x = x\.at\[i\]\.set\(v\).*at test_updating.py:\d+"):
        x[0] = 1
    with pytest.raises(TypeError, match="cannot go into int32"):
        x.at[0].multiply(0.5)
    with pytest.raises(TypeError, match="cannot go into int32"):
        x.at[0].divide(2)
    with pytest.raises(ValueError, match="mode must be"):
        x.at[0].set(1, mode="wrap")
    with pytest.raises(ow.ShapeError):
        x.at[[0, 0]].max([1, 2, 3])
