"""Every public name and method that NumPy also has does what NumPy's does, or raises.

An expression in a table runs once with `m = np` on arrays, and once with `m = ow` on tensors.
"""

import inspect
import itertools
import re

import numpy as np
import pytest

import opweave as ow

ARRAYS = {
    "x": np.array([[0.1, -2.5, 3.7], [1.5, 0.0, -0.3]]),
    "v": np.array([0.1, 0.2, 0.7]),
    "f": np.array([[0.5, -2, 4], [1, 0, 8]], "float32"),
    "h": np.array([0.5, -2, 300], "float16"),
    "z": np.array([[1 + 2j, -3j], [0.5, 2 - 1j]]),
    "i": np.array([[100, -7, 0], [3, 100, 125]], "int8"),
    "u": np.array([2, 0, 1], "uint8"),
    "b": np.array([[True, False, True], [False, False, True]]),
    "s": np.array(2.5),
}


def table(text):
    return [expression.strip() for expression in re.split(r"[;\n]", text.strip())]


SAME = table("""
m.all(x); m.all(i, 0); m.all([]); m.any(z, 1, keepdims=True); m.any(0); m.any(b, ())
m.sum(i); m.sum(b, 0); m.sum(u); m.sum(h); m.sum(i, 1, dtype="int8"); m.sum(3); m.sum([[1, 2], [3, 4]], -1)
m.sum(x, dtype=int); m.sum(b, dtype=bool); m.sum([0.1, 0.2], dtype=float); m.sum(x, ()); m.sum(x[:0], 0)
m.prod(i); m.prod(z, 0); m.prod(x[:0]); m.prod([0.1, 3], dtype="float64"); m.prod(b, (0, 1), keepdims=True)
m.max(i, 1); m.amax(b); m.min(z); m.amin(x, (1, 0), keepdims=True); m.max([1, 5]); m.min(3)
m.argmax(x); m.argmax(b, 1); m.argmin(u); m.argmin(b); m.argmin(z, 0); m.argmax(3); m.argmax(x, keepdims=True)
m.mean(i); m.mean(b, 0); m.mean(h); m.mean([1, 2]); m.mean(i, dtype="float32"); m.mean(z, 1, keepdims=True)
m.mean([0.1, 0.2], dtype="float64"); m.mean(x, dtype=int)
m.mean(x[:, ::2] + 0.8, 1, dtype=int); m.mean(i, dtype="int8")
 m.mean(i, 1, dtype="int64"); m.mean(s)
m.var(i); m.var(z, 0); m.var(x, 1, ddof=1); m.var(x, correction=2); m.var(b); m.var(f, dtype="float64")
m.var(s); m.var(x, ()); m.var(x[:0], 1); m.var([0.1, 0.2], dtype=float); m.var(z, dtype="complex64")
m.std(u); m.std(x, 0, keepdims=True); m.std(x, ddof=0.5)
m.std([1, 2, 4]); m.std(z); m.std([0.1, 1], dtype=float)
m.cumsum(i); m.cumsum(b, 1); m.cumsum(i, 0, "int8"); m.cumsum(3); m.cumsum([0.1, 0.2], dtype="float64")
m.cumprod(u); m.cumprod(x, -1); m.cumprod(z, 0, None); m.cumprod([0.1, 0.2], 0, float)
m.count_nonzero(x); m.count_nonzero(z, 0, keepdims=True); m.cumulative_sum(u, include_initial=True)
m.cumulative_prod(x, axis=-1, include_initial=True); m.cumulative_sum(i, axis=0, dtype="int8")
m.sort(x); m.sort(i, 0); m.sort(z, None); m.sort(b, -1, "stable"); m.sort([3, 1, 2]); m.sort(x, 0, None, None)
m.argsort(x); m.argsort(i, None, kind="stable"); m.argsort(u, stable=True); m.argsort([3, 1, 2])
m.clip(x, -1, 1); m.clip(i, 0, 300); m.clip(x, None, v); m.clip(x, max=0.1); m.clip(x, 1, -1); m.clip(x)
m.clip(0.15, v, 1); m.clip(1, u, u); m.clip([0.15, 0.15, 0.15], v, None)
m.clip(5, 0, 3); m.clip(0.1, None, v)
m.round(x); m.around(x, 1); m.round(i, -1); m.round(i, 2)
m.round(z); m.round(f, -1); m.round(15, -1); m.round(b)
m.where(b, x, 0.1); m.where(x, i, 1); m.where(b, 1, 0); m.where([1, 0, 1], u, i); m.where(True, v, s)
m.real(z); m.real(i); m.imag(z); m.imag(b); m.astype(x, int); m.astype(i, "uint8"); m.astype(x, bool)
m.matmul(x, v); m.matmul(i, u); m.matmul(b, b.T)
m.matmul([0.1, 1], x); m.matmul(v, v); m.matmul([1, 2], [3, 4])
m.dot(x, v); m.dot(x, 0.1); m.dot(2, 3); m.dot(z, z)
m.dot(i, i.T); m.dot(v, [0.1, 0.2, 0.3]); m.dot(b[0], b[1])
m.outer(x, v); m.outer(u, [1, 2]); m.outer(z, z); m.outer(0.1, v)
m.tensordot(x, x); m.tensordot(x, v, 1); m.tensordot(v, v, 0)
m.tensordot(x, x, (0, 0)); m.tensordot(i, x, ([1], [1]))
m.einsum("ij,j", x, v); m.einsum("ji", x); m.einsum("ii", z); m.einsum("ij->", i); m.einsum("...j->...", b)
m.einsum("i,i", v, [0.1, 0.2, 0.3]); m.einsum(x, [0, 1], v, [1])
m.einsum(",i", 0.1, v); m.einsum("ba,a->ab", x, v)
m.trace(x); m.trace(i, 1); m.trace(b); m.trace(z[None], 0, 1, 2)
m.trace(i, dtype="int8")
m.diag(v); m.diag(x, 1); m.diag(u, -1); m.diag([1, 2]); m.diagonal(x); m.diagonal(x, -1, 1, 0)
m.tril(x); m.triu(b, 1); m.tril(v, -1); m.triu([[1, 2], [3, 4]])
m.eye(2, dtype=int); m.eye(2, 3, 1, "float64"); m.eye(N=2, M=1, k=-1, dtype=bool)
m.where(b)[0]; x.flat[1]
m.identity(3, int); m.identity(np.int64(2), dtype="float64")
m.identity(n=0, dtype=bool); m.identity(np.array(2), int)
x[:, :2] + 1e-6 * m.identity(2, "float64"); m.identity(x.shape[0], x.dtype); m.identity(len(v), complex)
m.zeros(2, int); m.ones([2, 1], bool); m.zeros((), complex); m.full(2, 7); m.full((2, 3), v); m.full(2, True)
m.full(2, 0.1, float); m.full(2, 1.9, int); m.full(2, np.float64(0.1)); m.full((), s, "int8")
m.zeros_like(i); m.zeros_like(x, int); m.ones_like([1, 2]); m.ones_like(b, shape=4); m.ones_like(3)
m.full_like(i, 2.9); m.full_like(x, 0.1); m.full_like(i, 0.1, float); m.full_like(x, [0.1, 0.2, 0.3])
m.arange(4); m.arange(1, 9, 3); m.arange(3, 0, -1)
m.arange(stop=3); m.arange(1, 2, 0.1, dtype=float); m.arange(-2)
m.arange(3, dtype="uint8"); m.arange(1, 5, None)
m.arange(0, 5, 0.5, dtype=int); m.arange(-3, 3, 1.5, dtype=int)
m.linspace(v, 1, 4); m.linspace(0.1, 0.7, 4, False, dtype=float)
m.linspace(0, 5, 4, dtype=int); m.linspace(s, [0.1, 1])
m.meshgrid(v, u); m.meshgrid(v, [1, 2], u, indexing="ij"); m.meshgrid(v, u, sparse=True); m.meshgrid(x)
m.reshape(x, -1); m.reshape(x, [3, 2]); m.reshape(5, (1, 1)); m.ravel(x.T); m.ravel(3)
m.transpose(x); m.transpose(x[None], (1, 2, 0)); m.permute_dims(x, (0, 1)); m.matrix_transpose(x[None])
m.swapaxes(x, 0, -1); m.moveaxis(x[None], 0, -1); m.moveaxis(x[None], [0, 1], [2, 0])
m.expand_dims(x, -1); m.expand_dims(3, (0, 1)); m.squeeze(x[None, :1]); m.squeeze(x[None, :1], 1)
m.broadcast_to(v, (2, 3)); m.broadcast_to(1, 3); m.broadcast_arrays(x, u, 1); m.broadcast_arrays(v, 0.1)
m.broadcast_shapes((2, 1), (3,)); m.broadcast_shapes()
m.concatenate([x, i]); m.concat((x, x), 1); m.concatenate([v, [0.1]])
m.concatenate([u, [300]]); m.concatenate(x)
m.concatenate([x, s], axis=None); m.concatenate([[0.1], [0.2]], dtype=float); m.concatenate([i, u[None]])
m.stack([0.1, 1]); m.stack([v, u], 1); m.stack([s, 0.1])
m.stack(x, -1); m.stack([0.1, 0.2], dtype="float64"); m.stack([[1, 2], [3, 4]])
m.hstack([v, 0.1]); m.hstack([x, b]); m.hstack([0.1, 1], dtype=float); m.vstack([v, x]); m.vstack([1, 2])
m.vstack([[0.1], [0.2]], dtype=float); m.unstack(x); m.unstack(x, axis=-1)
m.split(x, 2); m.split(x, [1], 1); m.split(v, [2, 1]); m.array_split(v, 2); m.array_split(x, 4, -1)
m.tile(v, 2); m.tile(x, (2, 1, 2)); m.tile(1, 3); m.repeat(x, 2); m.repeat(x, [1, 2], 0); m.repeat(3, 2)
m.repeat(v, u); m.flip(x); m.flip(x, 0); m.roll(x, 1)
m.roll(x, -1, 0); m.roll(x, (1, 2), (0, 1)); m.roll(v, (1, 1))
m.pad(v, 1); m.pad(x, (1, 2), "edge"); m.pad(v, 1, constant_values=0.1); m.pad(i, 1, constant_values=1.9)
m.pad(x, ((1,), (2,))); m.pad(v, 2, constant_values=(0.1, 0.3))
m.pad([1, 2], 3, "reflect"); m.pad(b, [(0, 1)])
m.take(x, 4); m.take(x, [-1, 0], 1); m.take(v, u); m.take(x, [-1, 9], mode="clip"); m.take([5, 6], [[1]])
m.take_along_axis(x, m.argsort(x), 1); m.take_along_axis(x, u, None)
m.nonzero(x); m.flatnonzero(b); m.nonzero([0, 2]); m.setdiff1d(i, [100]); m.setdiff1d(u, [0], True)
m.setdiff1d(v, [0.1]); m.isin(i, [100, 3]); m.isin(v, [0.1])
m.isin(u, [1], True); m.isin(u, [1], False, True)
m.isin(u, 2, invert=True); m.isin(u, [257]); m.isin(0.1, v)
m.shape(x); m.shape([[1, 2]]); m.size(x); m.size(x, 1); m.size(3); m.ndim(x); m.ndim(1)
m.array([1]); m.array(x, "float32", ndmin=3); m.asarray([v, v])
m.asarray(i, bool); m.copy(z); m.from_dlpack(u)
m.empty((0, 2), int); m.empty_like(i[:0]); m.ravel(x, "F"); m.reshape(x, (3, 2), order="F", copy=True)
m.linspace(v, 1, 2, axis=1); m.linspace(v, 1, 3, retstep=True)
m.vecdot(x, v); m.vecdot(z, z, axis=0); m.vecdot(i, i); m.vecdot(b, b); m.matvec(x, v); m.vecmat(z, z)
m.unique(i); m.unique_values(u[:1]); m.unique_counts(b[:1, :1]); m.unique_inverse(s); m.unique_all(s)
i.prod(1); x.std(ddof=1); x.var(0); b.all(); b.any(1); x.argmax(); x.argmin(0); x.argsort(); x.nonzero()
i.cumsum(); x.cumprod(1); x.clip(0, 1); x.clip(max=1); x.round(); x.dot(v)
z.conj(); z.conjugate(); z.real; z.imag
x.flatten(); x.ravel("F"); x.copy(); x[None].squeeze(); x.swapaxes(0, 1); x.take([1], 1); x.repeat(2, 0)
x.diagonal(1); x.trace(); v.searchsorted(0.5); x.itemsize; i.nbytes
divmod(i, 7); divmod(2, v); x.reshape(3, 2, order="F")
0.1 in x; 0.2 in x; round(s[()]); round(v[2], 1); x.astype(int, copy=False)
x.to_device(x.device); u.item(1); u.tolist()
x.T; x[None].mT; x.astype("int8"); x.astype(float)
x.reshape(3, 2); x.reshape((6,)); x.reshape(-1, 1); s.reshape(())
x.transpose(); x[None].transpose(2, 0, 1); x.transpose((0, 1)); x.transpose(None); v.transpose(0); s.T
x.sum(); i.sum(0); b.sum(axis=1, keepdims=True); i.sum(dtype="int8"); i.mean()
x.mean(-1); x.max(); i.max(1); b.min(0)
x.shape; x.ndim; x.size; s.size; len(x); list(x); x.dtype.itemsize
x + 1; 1 - i; 0.1 * x; i / 3; 7 // i; i % -3; 2**u; x**2; i**2; [1, 2] @ x; x @ v; -i; +x; abs(z); ~b; ~u
b & True; 1 | u; i ^ 3; u << 7; 1 << u; i >> 1; b + b
b * 2; x // 0.3; 5 % x; i < 300; u == -1; x != v; 0.1 >= x
m.sum([0.1, 0.2]); m.mean([0.5, 1]); m.sqrt(2.0); m.stack([0.1, 1.0])
""")

# NumPy's result, but in single precision, as nothing in the expression asks for more.
SINGLE = table("""
m.zeros(2); m.ones((1, 2)); m.full(2, 0.1); m.eye(2); m.identity(3); m.arange(0.5, 3); m.linspace(0, 1, 5)
i * 0.5; m.clip(i, 0.5, 2); m.where(b, 0.1, 1)
""")

# NumPy gives these a meaning, by arguments that opweave lacks. `out` is an array of the result's shape.
REFUSED = table("""
m.sum(x, 0, float); m.sum(x, 0, None, None, True); m.prod(x, 0, "float32")
m.mean(x, 0, np.float32); m.mean(x, 0, None); m.var(x, 0, None, None, 1); m.std(x, 0, float)
m.var(x, dtype=int); m.identity(u[0])
m.max(x, 0, out); m.min(x, 0, None, True); m.any(x, 0, None, True)
m.all(x, 0, out); m.argmax(x, 0, out.astype(int))
m.cumsum(v, 0, None, out); m.cumprod(v, 0, None, out); m.round(v, 1, out)
m.clip(v, 0, 1, out); m.add(v, v, out)
m.negative(v, out); m.add(v, v, dtype="float32"); m.dot(x.T, v[:2], out)
m.concatenate([v], 0, out)
m.stack([s, s, s], 0, out); m.take(v, u, 0, out); m.take(v, u, 0, None, "wrap"); m.trace(x, 0, 0, 1, int)
m.zeros(2, float, "F"); m.zeros_like(x, None, "F")
m.ones_like(x, None, "K", True, 2); m.eye(2, 2, 0, int, "F")
m.reshape(x, (3, 2), "F"); m.linspace(0, 1, 3, True, True)
m.einsum("i->", v, dtype="complex128")
m.isin(u, [1], kind="table"); m.add.reduce(v)
m.add.outer(v, v); m.random.rand(2); m.random.seed(0)
x.sum(0, float); x.mean(0, float); x.max(0, out); x.astype(int, "F"); x.copy().sort(); x.copy().fill(0)
m.save(path, x); m.load(saved)
""")

# Not functions of arrays in NumPy, or tested on their own below.
OTHERS = {"dtypes", "fft", "linalg", "floating", "polynomial", "put_along_axis"}
OTHERS |= {
    "e",
    "inf",
    "nan",
    "pi",
    "newaxis",
    "can_cast",
    "finfo",
    "iinfo",
    "isdtype",
    "result_type",
    "bool_",
}
OTHERS |= {dtype.name for dtype in ow.dtypes.DTYPES if hasattr(np, dtype.name)}
ELSEWHERE = {*ow.routines.__all__}  # in the tables of routines/, which have a guard of their own
SHARED = sorted(name for name in {*dir(ow)} - ELSEWHERE if hasattr(np, name) and not name.startswith("_"))
UFUNCS = [
    name for name in SHARED if isinstance(getattr(np, name), np.ufunc) and not getattr(np, name).signature
]
OPERANDS = [
    *(np.ones(2, dtype) for dtype in ("bool", "int8", "uint8", "int64", "float16", "float64", "complex64")),
    *(True, 2, np.float64(2), np.int8(2), [True, False]),
]


def run(expression, module, **more):
    values = ARRAYS if module is np else {name: ow.constant(array) for name, array in ARRAYS.items()}
    with np.errstate(all="ignore"):
        return eval(expression, {"m": module, "np": np, **values, **more})


def both(expression):
    found, wanted = ow.evaluate(run(expression, ow)), run(expression, np)
    if isinstance(found, list | tuple):
        return zip(found, map(np.asarray, wanted), strict=True)
    return [(found, np.asarray(wanted))]


def assert_same(found, wanted):
    tolerance = 4 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=0, strict=True)


@pytest.mark.parametrize("expression", SAME)
def test_the_result_is_numpys(expression):
    for found, wanted in both(expression):
        assert_same(found, wanted)


@pytest.mark.parametrize("expression", SINGLE)
def test_python_floats_are_single(expression):
    for found, wanted in both(expression):
        assert wanted.dtype == np.float64
        assert_same(found, wanted.astype(np.float32))


@pytest.mark.parametrize("expression", REFUSED)
def test_what_is_missing_raises(expression, tmp_path):
    np.save(tmp_path / "saved.npy", ARRAYS["x"])
    more = {"out": np.zeros(3), "path": tmp_path / "new.npy", "saved": tmp_path / "saved.npy"}
    run(expression, np, **more)
    with pytest.raises((TypeError, ValueError, AttributeError, ow.FileError)):
        run(expression, ow, **more)


def test_the_tables_leave_no_name_out():
    text = " ".join([*SAME, *SINGLE, *REFUSED])
    assert set(SHARED) - set(re.findall(r"\bm\.(\w+)", text)) - set(UFUNCS) == OTHERS
    methods = {name for name in dir(ow.Variable) if hasattr(np.ndarray, name) and not name.startswith("_")}
    assert methods <= set(re.findall(r"(?<!\bm)\.(\w+)", text))


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_has_numpys_dtypes_and_order_of_arguments(name):
    ours, theirs = getattr(ow, name), getattr(np, name)
    for arguments in itertools.product(OPERANDS, repeat=theirs.nin):
        try:
            with np.errstate(all="ignore"):
                wanted = theirs(*arguments).dtype
        except TypeError:
            with pytest.raises(TypeError):
                ours(*arguments)
        else:
            assert ours(*arguments).dtype == wanted, arguments
    arguments = [[1, 7], [3, 2]][: theirs.nin]
    with np.errstate(all="ignore"):
        assert_same(ow.evaluate(ours(*arguments)), theirs(*arguments))


@pytest.mark.parametrize("order", [2, 1, 0, -1, 0.5, 3, np.inf, -np.inf])
@pytest.mark.parametrize("name", "xiz")
def test_vector_norm(name, order):
    with np.errstate(all="ignore"):
        wanted = np.linalg.vector_norm(ARRAYS[name], axis=1, ord=order)
    assert_same(ow.evaluate(ow.vector_norm(ARRAYS[name], axis=1, ord=order)), wanted)


@pytest.mark.parametrize("name", ["uniform", "normal", "integers"])
def test_random_ops_take_the_arguments_of_a_generator(name):
    ours = inspect.signature(getattr(ow.random, name)).parameters
    theirs = inspect.signature(getattr(np.random.default_rng(), name)).parameters
    assert [(p.name, p.default) for p in ours.values()][: len(theirs)] == [
        (p.name, p.default) for p in theirs.values()
    ]


def test_put_along_axis_gives_what_numpy_leaves_in_place():
    wanted, indices = ARRAYS["x"].copy(), np.array([[2], [-3]])
    found = ow.evaluate(ow.put_along_axis(ow.constant(wanted), indices, 0.1, 1))
    np.put_along_axis(wanted, indices, 0.1, 1)
    assert_same(found, wanted)


def test_identity_passes_on_what_can_be_no_size():
    for array in (ARRAYS["x"], ARRAYS["u"], ARRAYS["s"]):
        assert_same(ow.evaluate(ow.identity(ow.constant(array))), array)
    k = ow.input("k", ("n", "n"), "float64")
    assert_same(ow.evaluate(k + 2 * ow.identity(k.shape[0]), {k: np.ones((2, 2))}), 1 + 2 * np.eye(2))
    with pytest.raises(TypeError, match="needs an integer size"):
        ow.identity(3.0)
