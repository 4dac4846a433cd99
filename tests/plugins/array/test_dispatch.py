"""NumPy's and SciPy's own functions, called on tensors. An expression runs on arrays and then on tensors."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

import opweave as ow

ARRAYS = {"x": np.array([[0.1, -2.5, 3.7], [1.5, 0.0, -0.3]]), "v": np.array([0.7, 0.2, 0.9])}
A = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])


def table(text):
    return [expression.strip() for expression in re.split(r"[;\n]", text.strip())]


def run(expression, values):
    return eval(expression, {"np": np, "special": scipy.special, "a": A, **values})


def inputs():
    return {name: ow.input(name, array.shape, array.dtype) for name, array in ARRAYS.items()}


DISPATCHED = table("""
a[0].clip(0, v); np.logaddexp.accumulate(x, 1); special.zeta(v + 1); special.zeta(2, v); np.where(x > 0)[1]
np.lib.stride_tricks.sliding_window_view(x, 2, -1); np.lib.stride_tricks.sliding_window_view(x, (2, 2))
x.flat[4]
np.sin(x); np.abs(x); np.power(v, a); np.arctan2(1, x); np.matmul(x, a); np.divmod(v, 0.5)[1]
a + v; a[0] / v; a @ v; a > v; a == v; np.float64(2) ** x; np.float32(2) < x; np.ma.ones(3) * v
np.sum(x); np.sum(x, 0, None, None, True); np.sum(a=x, axis=1, dtype="float32"); np.std(x, 1, None, None, 1)
np.max(x, 0, None, True); np.cumsum(x, 1, None, None)
np.sort(x, axis=None); np.clip(x, 0, None); np.round(x, 0)
np.concatenate([x, a]); np.concatenate((a, x), 0, None); np.stack([v, a[0]], axis=-1); np.dot(a, v)
np.where(x > 0, x, 0); np.where(a > 0, v, a); np.where(x > 0)[1]; np.take(x, [2, 9], 1, None, "clip")
np.reshape(x, (3, 2), order="F"); np.ravel(x, "F"); np.zeros_like(x, None, "C", False); np.copy(x)
np.einsum("ij,j", a, v, optimize=True); np.linspace(v, 1, 3, True, False, None, 1); np.diff(x, 1, 0)
np.ones(2, float, like=x); np.array([1, 2], like=x); np.unique(x, False, True)[1]; np.vecdot(x, a[:2], axis=0)
np.add.reduce(x); np.add.reduce(x, None); np.maximum.reduce(x, 1, keepdims=True); np.logaddexp.reduce(v)
np.logical_or.reduce(x > 1); np.multiply.reduce(x, initial=2)
np.add.accumulate(x); np.multiply.accumulate(x, 1)
np.maximum.accumulate(v); np.minimum.accumulate(x, axis=1); np.subtract.outer(v, a); np.add.outer(2, v)
special.erf(x); special.gammaln(v); special.digamma(v); special.expit(x)
np.linalg.solve(a, v); np.linalg.norm(x, 1, 1); np.fft.rfft(v, 4)
""")


@pytest.mark.parametrize("expression", DISPATCHED)
def test_the_result_is_a_tensor_with_numpys_value(expression):
    tensors = inputs()
    found = run(expression, tensors)
    assert isinstance(found, ow.Tensor)
    found = ow.evaluate(found, {tensors[name]: array for name, array in ARRAYS.items()})
    wanted = np.asarray(run(expression, ARRAYS))
    np.testing.assert_allclose(found, wanted, rtol=1e-6 if wanted.dtype == "f4" else 1e-14, strict=True)


@pytest.mark.parametrize(
    "expression",
    table("""
    np.shape(x); np.ndim(x); np.size(x); np.size(x, -1); np.result_type(x, "f4"); np.can_cast(x, "f4")
    np.iscomplexobj(x); np.isrealobj(x)
    """),
)
def test_questions_about_shapes_and_dtypes_get_plain_answers(expression):
    found, wanted = run(expression, inputs()), run(expression, ARRAYS)
    assert (type(found), found) == (type(wanted), wanted)


def test_gradients_pass_through_numpys_functions():
    def loss(v):
        total = np.zeros(3)
        total += np.sin(v)
        total *= np.maximum.accumulate(v)
        return np.sum(A @ total)

    v, weights = ARRAYS["v"], A.sum(0)
    wanted = weights * np.cos(v) * [0.7, 0.7, 0.9]
    wanted += np.bincount([0, 0, 2], weights * np.sin(v))
    np.testing.assert_allclose(ow.grad(loss)(v), wanted, rtol=1e-14)


def test_an_augmented_assignment_fills_the_array_too_if_it_can():
    rows = np.ones((2, 3), "float32")
    for row in rows:
        row -= ow.asarray(ARRAYS["v"])
    assert isinstance(row, ow.Tensor)
    np.testing.assert_array_equal(rows, np.tile(1 - ARRAYS["v"], (2, 1)).astype("float32"), strict=True)
    whole = np.ones(3, int)
    with pytest.raises(TypeError, match="cannot go into an array of int64"):
        whole += inputs()["v"]
    with pytest.raises(TypeError, match=r"shape \(2, 3\) cannot go into"):
        whole += inputs()["x"] > 0


def test_functions_that_want_values_get_them():
    t, wanted = ow.asarray(ARRAYS["x"]) * 2, ARRAYS["x"] * 2
    assert np.allclose(t, wanted) is np.array_equal(wanted, t) is True
    np.testing.assert_allclose(t, wanted)
    np.testing.assert_array_equal(wanted, t)
    np.testing.assert_equal(t, wanted)
    np.testing.assert_array_almost_equal(t, wanted)
    np.savez(file := io.BytesIO(), t=t)
    file.seek(0)
    np.testing.assert_array_equal(np.load(file)["t"], wanted)
    np.copyto(copy := np.zeros((2, 3)), t)
    np.testing.assert_array_equal(copy, wanted)


@pytest.mark.slow
def test_matplotlib_draws_tensors():
    axes = pytest.importorskip("matplotlib.figure").Figure().subplots()
    x, v = map(ow.asarray, ARRAYS.values())
    np.testing.assert_array_equal(axes.plot(v, v * 2)[0].get_ydata(), ARRAYS["v"] * 2)
    np.testing.assert_array_equal(axes.imshow(x).get_array(), ARRAYS["x"])
    np.testing.assert_array_equal(axes.scatter(v, x[0], c=v).get_offsets()[:, 1], ARRAYS["x"][0])
    assert axes.hist(v)[0].sum() == 3
    axes.contour(x)
    axes.fill_between(v, v - 1, v + 1)
    axes.errorbar(v, v, v)
    axes.bar(v, v)
    axes.figure.savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("np.packbits(x > 0)", r"np.packbits has no counterpart.*np.asarray\(x\)"),
        ("np.emath.sqrt(x)", "no counterpart"),
        ("special.kelvin(v)", "scipy.special.kelvin has no counterpart"),
        ("np.add.reduceat(v, [0])", "np.add.reduceat has no counterpart"),
        ("np.add(a, v, out=a)", r"takes no out=.*y = np.add\("),
        ("np.sum(x, 0, None, a[0])", "takes no out="),
        ("np.sin(v, where=[True] * 3, out=None)", r"ow.where\(mask, np.sin"),
        ("np.add(v, v, dtype='f4')", "astype"),
        ("np.add.at(a[0], [0, 0], v[:2])", r"\.at\[i\]\.add\(v\)"),
        ("np.put_along_axis(x, np.zeros((2, 1), int), 1, 1)", "x = ow.put_along_axis"),
        ("np.fill_diagonal(x, 0)", "set_diagonal"),
        ("np.copyto(x, 0)", "in place"),
        ("v.sort()", r"x = ow.sort\(x\)"),
        ("v.fill(0)", "full_like"),
    ],
)
def test_what_we_lack_says_what_to_write_and_where(expression, advice):
    with pytest.raises(TypeError, match=f"{advice}.*, at <string>:1"):
        run(expression, inputs())


@pytest.mark.parametrize("expression", table("np.full(3, v[0]); np.array([v, v]); np.sum([v[0], v[1]])"))
def test_a_gradient_is_not_dropped_where_numpy_asks_for_a_value(expression):
    with pytest.raises(ow.NoValueError, match="gradient would be lost"):
        ow.grad(lambda v: ow.sum(run(expression, {"v": v}) * v))(ARRAYS["v"])


def through_an_argument(x):
    def accumulate(out):
        out += x**2

    accumulate(a := np.zeros(3))
    return np.sum(a) + x[2]


def through_rows(x):
    a = np.zeros((2, 3))
    for row in a:
        row += x
    return a.sum() + x[2]


def through_a_second_name(x):
    a = b = np.ones(3)
    a *= x
    return b.sum() + x[2]


def beside_a_view(x):
    a = np.zeros(3)
    view = a[1:]
    a -= x
    return view.sum() + x[2]


def into_a_slice(x):
    a = np.zeros(4)
    a[1:] += x
    return a.sum() + x[2]


@pytest.mark.parametrize(
    "f", [through_an_argument, through_rows, through_a_second_name, beside_a_view, into_a_slice]
)
def test_a_write_that_others_could_see_is_made_or_refused(f):
    v = ARRAYS["v"]
    assert float(f(ow.asarray(v))) == pytest.approx(f(v), rel=1e-15)
    for call in (lambda: ow.jit(f)(v), lambda: ow.grad(f)(v), lambda: f(ow.Variable(v))):
        with pytest.raises(ow.NoValueError, match=r"would miss the change.*\.at\[i\].*test_dispatch.py"):
            call()


def test_an_array_with_one_holder_becomes_a_tensor():
    def f(x):
        reshaped, holder, items = np.ones(6).reshape(2, 3), SimpleNamespace(a=np.ones(3)), [np.ones(3)]
        for _ in range(2):
            reshaped += x
            holder.a *= x
            items[0] -= x
        return np.sum(reshaped + holder.a + items[0])

    for _ in range(12):  # Python specialises code that has run a few times
        slope = ow.grad(f)(ARRAYS["v"])
    np.testing.assert_allclose(slope, 4 * ARRAYS["v"], rtol=1e-15)


@pytest.mark.parametrize("statement", ["a[0] = v[0] ** 2", "a[:] = v", "a[[0, 2]] += v[:2]", "a[1] += v[0]"])
@pytest.mark.parametrize("transform", [ow.grad, ow.jit])
def test_storing_into_an_array_names_at(statement, transform):
    with pytest.raises(ow.NoValueError, match=r"\.at\[i\]\.set\(v\), at <string>:1"):
        transform(lambda v: exec(statement, {"a": np.zeros(3), "v": v}))(ARRAYS["v"])


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("special.logsumexp(v)", "ow.special.logsumexp for"),
        ("special.softmax(v)", "ow.special.softmax for"),
        ("scipy.linalg.expm(v * a)", "ow.linalg.expm for"),
        ("scipy.linalg.solve(a, v)", "ow.linalg.solve for"),
        ("scipy.fft.dct(v)", "ow.fft.dct for"),
        ("scipy.linalg.hankel(v)", "scipy.linalg.hankel takes only arrays"),
    ],
)
def test_scipys_other_functions_name_ours(expression, advice):
    with pytest.raises(ow.NoValueError, match=f"{advice}.*, at <string>:1"):
        run(expression, {"scipy": scipy, **inputs()})
