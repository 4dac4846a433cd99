"""The decompositions and what is built on them, against NumPy, SciPy and mpmath."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close, run

import opweave as ow

la = ow.linalg
slow = pytest.mark.slow
DTYPES = ["float64", *(pytest.param(name, marks=slow) for name in ("float32", "complex128", "complex64"))]
SMALL = [
    pytest.param(shape, marks=slow) for shape in [(1, 1), (9, 2, 2), (3, 3), (2, 3), (2, 1, 3, 2), (3, 1)]
]
SHAPES = [(6, 6), (2, 7, 5), (5, 8), *SMALL, pytest.param((70, 45), marks=slow)]
SQUARE = [(2, 6, 6), *SMALL[:3], pytest.param((90, 90), marks=slow)]


def matrices(rng, shape, dtype="float64"):
    real, imaginary = rng.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.conj().mT


def assert_near(got, wanted, dtype, roundings=100):
    """A decomposition's errors go by the norm of each matrix, not by its single elements."""
    wanted = np.asarray(wanted)
    axes = tuple(range(wanted.ndim))[-2:]
    assert_close(
        got, wanted, roundings * np.finfo(dtype).eps, abs(wanted).max(axes, keepdims=True, initial=0)
    )


def assert_orthonormal(q, roundings=100):
    product = adjoint(q) @ q
    assert_near(product, np.broadcast_to(np.eye(q.shape[-1]), product.shape), q.dtype, roundings)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [*SHAPES, pytest.param((4, 4), marks=slow)])
def test_qr(rng, shape, dtype):
    a = matrices(rng, shape, dtype)
    reduced, complete, r = run(lambda a: [la.qr(a, mode) for mode in ("reduced", "complete", "r")], a)
    wanted = [*np.linalg.qr(a), *np.linalg.qr(a, "complete"), np.linalg.qr(a, "r")]
    for got, one in zip([reduced.Q, reduced.R, *complete, r], wanted, strict=True):
        assert got.dtype == dtype
        assert_near(got, one, dtype)
    assert not np.tril(complete.R, -1).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_qr_as_reflections(rng, shape, dtype):
    a = matrices(rng, shape, dtype)
    for got, wanted in zip(run(lambda a: la.qr(a, "raw"), a), np.linalg.qr(a, "raw"), strict=True):
        assert got.dtype == dtype
        assert_near(got, wanted, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARE)
def test_eigh_reads_one_triangle(rng, shape, dtype):
    a = matrices(rng, shape, dtype)
    (w, v), upper = run(lambda a: (la.eigh(a), la.eigvalsh(a, "U")), a)
    wanted, vectors = np.linalg.eigh(a)
    assert (w.dtype, v.dtype) == (wanted.dtype, dtype)
    assert_near(w, wanted, dtype)
    assert_near(upper, np.linalg.eigvalsh(a, "U"), dtype)
    assert_orthonormal(v)
    assert_near(v * w[..., None, :] @ adjoint(v), vectors * wanted[..., None, :] @ adjoint(vectors), dtype)


@slow
def test_small_matrices_can_have_lapacks_signs(rng):
    a = rng.normal(size=(9, 3, 3))
    (_, v), (u, _, _) = run(lambda a: (la.eigh(a, lapack=True), la.svd(a, lapack=True)), a)
    assert_near(v, np.linalg.eigh(a).eigenvectors, a.dtype)
    assert_near(u, np.linalg.svd(a).U, a.dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_svd(rng, shape, dtype):
    a, k = matrices(rng, shape, dtype), min(shape[-2:])
    full, reduced, values = run(lambda a: (la.svd(a), la.svd(a, False), la.svdvals(a)), a)
    assert_near(values, np.linalg.svdvals(a), dtype)
    for got, wanted in ((full, np.linalg.svd(a)), (reduced, np.linalg.svd(a, False))):
        assert [(y.shape, y.dtype) for y in got] == [(y.shape, y.dtype) for y in wanted]
        assert_near(got.S, wanted.S, dtype)
        assert_orthonormal(got.U)
        assert_orthonormal(adjoint(got.Vh))
        assert_near(got.U[..., :k] * got.S[..., None, :] @ got.Vh[..., :k, :], a, dtype)


@slow
def test_hermitian_svd_and_pinv(rng):
    b = matrices(rng, (5, 3), "complex128")
    a = b * [1, -2, 3] @ adjoint(b)
    (u, s, vh), values, inverse, rank = run(
        lambda a: (
            la.svd(a, hermitian=True),
            la.svd(a, compute_uv=False, hermitian=True),
            la.pinv(a, hermitian=True),
            la.matrix_rank(a, hermitian=True),
        ),
        np.tril(a),
    )
    for got, wanted in (
        (s, np.linalg.svdvals(a)),
        (values, s),
        (u * s @ vh, a),
        (inverse, np.linalg.pinv(a)),
    ):
        assert_near(got, wanted, a.dtype)
    assert_orthonormal(vh)
    assert rank == 3


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SQUARE)
def test_eig(rng, shape, dtype):
    a = matrices(rng, shape, dtype)
    (w, v), values = run(lambda a: (la.eig(a), la.eigvals(a)), a)
    assert w.dtype == v.dtype == np.promote_types(dtype, "complex64")
    assert_near(a @ v, v * w[..., None, :], dtype, 300)
    assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape), 10 * np.finfo(dtype).eps)
    for got in (w, values):
        misses = abs(got[..., None] - np.linalg.eigvals(a)[..., None, :])
        assert max(misses.min(-1).max(), misses.min(-2).max()) < 1000 * np.finfo(dtype).eps


def hard_small_matrices(rng, n, count=3000):
    """Clustered, graded, singular and sparse symmetric ones, at any scale."""
    q = np.linalg.qr(rng.normal(size=(count, n, n))).Q
    gaps = rng.normal(size=(count, n)) * 10.0 ** rng.integers(-18, 1, (count, n))
    turned = q * (rng.integers(-1, 2, (count, n)) + gaps)[:, None] @ q.mT
    whole = rng.integers(-2, 3, (count, n, n))
    plain = rng.normal(size=(count, n, n))
    graded = plain * 10.0 ** rng.integers(-6, 1, (count, n, n))
    found = np.concatenate([turned, whole, plain, graded])
    return found * 2.0 ** rng.choice([0, 0, -60, 100], (len(found), 1, 1))


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3])
def test_unrolled_decompositions_of_hard_matrices(rng, n, dtype):
    a = hard_small_matrices(rng, n).astype(dtype)
    symmetric = np.tril(a) + np.tril(a, -1).mT
    (w, v), (u, s, vh), (q, r) = run(lambda a: (la.eigh(a), la.svd(a), la.qr(a)), a)
    assert (np.diff(w) >= 0).all()
    assert (np.diff(s, append=0) <= 0).all()
    for basis in (v, u, vh, q):
        assert_orthonormal(basis, 16)
    for got, wanted in ((v * w[:, None] @ v.mT, symmetric), (u * s[:, None] @ vh, a), (q @ r, a)):
        assert_near(got, wanted, dtype, 24)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("m", "n", "rank"),
    [
        (8, 5, 5),
        (5, 8, 3),
        *(pytest.param(*sizes, marks=slow) for sizes in [(3, 3, 2), (30, 9, 9), (9, 9, 4)]),
    ],
)
def test_lstsq_pinv_and_rank(rng, m, n, rank, dtype):
    a, b = matrices(rng, (m, rank), dtype) @ matrices(rng, (rank, n), dtype), matrices(rng, (m, 2), dtype)
    both, one, inverse, found = run(
        lambda a, b: (la.lstsq(a, b), la.lstsq(a, b[:, 0]), la.pinv(a), la.matrix_rank(a)), a, b
    )
    cutoff = max(m, n) * np.finfo(dtype).eps
    for got, wanted in ((both, np.linalg.lstsq(a, b, cutoff)), (one, np.linalg.lstsq(a, b[:, 0], cutoff))):
        for y, expected in zip(got, wanted, strict=True):
            assert y.dtype == expected.dtype
            assert_near(y, expected, dtype)
    assert_near(inverse, np.linalg.pinv(a, cutoff), dtype)
    assert found == rank


@slow
def test_lstsq_keeps_the_matrices_and_the_columns_of_a_stack_apart(rng):
    a, b = matrices(rng, (3, 20, 9)), matrices(rng, (3, 20, 2))
    a[1, :, 0], a[2, 0, 0], b[0, 3, 1] = a[1, :, 1], np.inf, np.nan
    x, _, rank, _ = run(la.lstsq, a, b)
    assert rank.tolist() == [9, 8, -1]
    for k in (0, 1):
        assert_near(x[k, :, 0], np.linalg.lstsq(a[k], b[k, :, 0])[0], a.dtype)
    assert np.isnan([x[0, :, 1], x[2, :, 0]]).all()


def test_cutoffs_for_each_matrix():
    a, rtol = np.stack([np.diag([4, 2, 1, 0.5, 0.25])] * 2), np.array([0.3, 0.1])
    inverse, relative, absolute = run(
        lambda a, t: (la.pinv(a, rtol=t), la.matrix_rank(a, rtol=t), la.matrix_rank(a, 1.5)), a, rtol
    )
    assert_near(inverse, np.linalg.pinv(a, rtol=rtol), a.dtype)
    assert (relative.tolist(), absolute.tolist()) == ([2, 4], [2, 2])


EXPONENTS = {
    "zero": [[0, 0], [0, 0]],
    "tiny": [[1e-20, 2e-20], [3e-20, 0]],
    "hump": [[-49, 24], [-64, 31]],
    "far from normal": [[1, 1e8], [0, -1]],
    "nilpotent": [[0, 1e30], [0, 0]],
    "stiff": [[-1e10, 0], [1, -1]],
    "fast chain": [[-3, 3], [5, -5]],
    "decayed": [[-60, 1], [2, -55]],
    "grown": [[40, 1], [2, 35]],
    "huge": [[-1e37, 0], [0, 0.5]],
}


@pytest.mark.parametrize("dtype", DTYPES[:2])
def test_expm_of_any_norm_in_one_stack(dtype):
    mpmath = pytest.importorskip("mpmath")
    a = np.array(list(EXPONENTS.values()), dtype)
    with mpmath.workdps(80):
        wanted = np.array([mpmath.expm(mpmath.matrix(one.tolist())).tolist() for one in a], float)
    assert_close(run(la.expm, a), wanted, 500 * np.finfo(dtype).eps)


@slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 3, 20, 20)])
def test_expm_against_scipy(rng, shape, dtype):
    linalg, expm = pytest.importorskip("scipy.linalg"), ow.jit(la.expm)
    for scale in (1e-3, 0.2, 1, 5):
        a = scale * matrices(rng, shape, dtype)
        got = expm(a)
        assert got.dtype == dtype
        assert_near(got, linalg.expm(a.astype(np.promote_types(dtype, "f8"))), dtype, 200 * max(scale, 1))


ORDERS = ["fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf]
# Each is called with `ow.linalg` and with `np.linalg`, on a tensor of the shape (6, 5, 6).
LIKE_NUMPY = {
    "norm": lambda f, x: [f.norm(x), f.norm(x, keepdims=True), f.norm(x, axis=1), f.norm(x, axis=(2, 0))],
    "vector orders": lambda f, x: [f.norm(x[0, 0], p) for p in (0, 1, 2, 3, -1, 0.5, math.inf, -math.inf)],
    "matrix orders": lambda f, x: [f.norm(x, p, (2, 1), True) for p in ORDERS] + [f.norm(x[0], 1)],
    "matrix_norm": lambda f, x: [f.matrix_norm(x), f.matrix_norm(x, ord=-1, keepdims=True)],
    "vector_norm": lambda f, x: [f.vector_norm(x, axis=(0, 2), ord=1), f.vector_norm(x, keepdims=True)],
    "cond": lambda f, x: [f.cond(x), *(f.cond(x[:, 0], p) for p in ORDERS)],
    "cross": lambda f, x: [f.cross(x[:, :, :3], x[0, :, 3:]), f.cross(x[:3, 0], x[3:, 1], axis=0)],
    "diagonals": lambda f, x: [f.diagonal(x, offset=2), f.trace(x, offset=-1), f.matrix_transpose(x)],
    "products": lambda f, x: [f.outer(x[0, 0], x[0, :, 0]), f.matmul(x, x[:, 0]), f.vecdot(x, x[0], axis=-2)],
    "tensordot": lambda f, x: [f.tensordot(x, x[0]), f.tensordot(x, x, axes=1)],
    "matrix_power": lambda f, x: [f.matrix_power(x[:, :, :5], n) for n in (0, 1, 2, 11, -3)],
    "multi_dot": lambda f, x: [f.multi_dot([x[0, 0], x[:, :, 0], x[1], x[:, 2], x[2, 2]])],
    "tensorinv": lambda f, x: [
        f.tensorinv(x[:, 0].reshape(2, 3, 6)),
        f.tensorinv(x[:, 0].reshape(6, 3, 2), 1),
    ],
    "tensorsolve": lambda f, x: [f.tensorsolve(x[:, 0].reshape(2, 6, 3), x[0, :2, :3], axes=(1,))],
}


@slow
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_like_numpy(rng, name, dtype):
    x = matrices(rng, (6, 5, 6), dtype)
    found = run(lambda x: LIKE_NUMPY[name](la, x), x)
    for got, wanted in zip(found, LIKE_NUMPY[name](np.linalg, x), strict=True):
        assert got.dtype == wanted.dtype
        assert_near(got, wanted, dtype, 2000)


def test_multi_dot_takes_the_cheap_order():
    tall, wide = ow.input("tall", (1000, 2)), ow.input("wide", (2, 1000))
    assert max(node.size for node in ow.walk([la.multi_dot([tall, wide, tall, wide, tall])])) == 2000


EVERYTHING = {
    "qr": lambda a: [*la.qr(a), *la.qr(a, "complete")],
    "svd": lambda a: [*la.svd(a), la.svdvals(a)],
    "pinv": lambda a: [la.pinv(a)],
    "eigh": lambda a: [*la.eigh(a), la.eigvalsh(a)],
    "eig": lambda a: [*la.eig(a), la.eigvals(a)],
    "expm": lambda a: [la.expm(a)],
}


@slow
@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("name", EVERYTHING)
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_neighbours(rng, capfd, name, n):
    a = matrices(rng, (3, n, n))
    a[0, 1, 0], a[2, 1, 1] = np.nan, np.inf
    for y in run(EVERYTHING[name], a):
        assert np.isfinite(y[1]).all()
        assert np.isnan(np.triu(y[::2]) if y.ndim == 3 else y[::2])[:, 0].all()
    assert capfd.readouterr() == ("", "")
    with pytest.raises(ow.NumericsError, match=name):
        run(lambda a: EVERYTHING[name](a)[0], a[1:], check_numerics=True)


@slow
def test_rank_and_condition_of_singular_and_broken_matrices():
    a = np.array([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[1, np.nan], [0, 1]]])
    rank, by_svd, by_inverse = run(lambda a: (la.matrix_rank(a), la.cond(a), la.cond(a, 1)), a)
    assert rank.tolist() == [1, 0, -1]
    assert by_svd[0] > 1e15
    np.testing.assert_array_equal([*by_svd[1:], *by_inverse], [np.inf, np.nan, np.inf, np.inf, np.nan])


@slow
@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0), (0, 5, 5), (2, 0, 0)])
def test_empty_matrices(shape):
    a = np.zeros(shape)
    names = ["qr", "svd", "pinv"] + ["eigh", "eig"] * (shape[-1] == shape[-2])
    for name in names:
        got, wanted = (
            ow.tree_flatten(y)[0] for y in (run(getattr(la, name), a), getattr(np.linalg, name)(a))
        )
        for y, expected in zip(got, wanted, strict=True):
            np.testing.assert_array_equal(y, expected)
            assert y.shape == expected.shape
    for name in names + ["expm"] * (len(names) > 3):
        total = ow.grad(lambda a, name=name: sum(ow.sum(abs(y)) for y in EVERYTHING[name](a)))
        assert total(a).shape == shape


@slow
@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_other_dtypes(dtype):
    a = np.array([[2, 1], [1, 2]], dtype)
    w, s, r, norm = run(lambda a: (la.eigvalsh(a), la.svdvals(a), la.qr(a, "r"), la.norm(a, 2)), a)
    assert w.dtype == s.dtype == r.dtype == run(la.inv, a).dtype
    assert_close([*w, *s, norm, r[0, 0]], [1, 3, 3, 1, 3, -(5**0.5)], 2 * np.finfo(w.dtype).eps)


@slow
def test_one_graph_serves_tall_and_wide_matrices_and_saves(rng, tmp_path):
    def results(a):
        ys = [*la.qr(a, "complete"), *la.svd(a), la.pinv(a), *la.lstsq(a, a[:, 0] + 1), la.expm(a.T @ a)]
        return [*ys, ow.gradients(sum(ow.sum(ow.sin(y)) for y in ys if y.dtype == "f8"), a)]

    x = ow.input("a", ("m", "n"), "float64")
    ow.save(ow.compile([x], results(x)), tmp_path / "linalg.safetensors")
    loaded = ow.load(tmp_path / "linalg.safetensors")
    for shape in [(7, 5), (5, 6)]:
        a = 0.3 * matrices(rng, shape)
        for got, wanted in zip(loaded(a), run(results, a), strict=True):
            assert_near(got, wanted, "float64", 1000)


@slow
@pytest.mark.parametrize("name", EVERYTHING)
def test_a_long_stack_and_vmap_agree_with_single_matrices(rng, name):
    a, function = matrices(rng, (70, 6, 6)), ow.jit(EVERYTHING[name])
    wanted = [np.stack(ys) for ys in zip(*map(function, a), strict=True)]
    for found in (function(a), run(ow.vmap(EVERYTHING[name]), a)):
        for got, one in zip(found, wanted, strict=True):
            assert_near(got, one, a.dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: la.qr(np.ones(3)), "qr: needs a matrix"),
        (lambda: la.qr(np.eye(2), "economic"), "mode must be one of"),
        (lambda: la.eigh(np.ones((2, 3))), "eigh: needs square matrices, not 2 by 3"),
        (lambda: la.eigh(np.eye(2), "X"), "UPLO"),
        (lambda: la.eig(np.ones((2, 3))), "square"),
        (lambda: la.expm(np.ones((2, 3))), "expm: needs square"),
        (lambda: la.lstsq(np.ones((3, 2)), np.ones(2)), "a has 3 rows but b has 2"),
        (lambda: la.pinv(np.eye(2), 0.1, rtol=0.1), "only one"),
        (lambda: la.norm(np.ones((2, 2, 2)), 2), "one axis or two"),
        (lambda: la.norm(np.eye(2), 3), "ord must be one of"),
        (lambda: la.norm(np.ones(2), "fro"), "ord must be a number"),
        (lambda: la.cross(np.ones(2), np.ones(2)), "have 2 elements"),
        (lambda: la.outer(np.eye(2), np.ones(2)), "two vectors"),
        (lambda: la.matrix_power(np.ones((2, 3)), 2), "square"),
        (lambda: la.multi_dot([np.eye(2)]), "at least two"),
        (lambda: la.cond(np.ones((0, 0))), "empty"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_generalised_eigenproblem_is_refused_by_name():
    with pytest.raises(TypeError, match="generalised problem"):
        la.eigh(np.eye(2), np.eye(2))


@settings(max_examples=8)
@given(st.integers(0, 2**32 - 1), st.integers(0, 5), st.integers(-200, 200))
def test_the_pseudo_inverse_meets_penroses_conditions(seed, rank, exponent):
    rng = np.random.default_rng(seed)
    a = matrices(rng, (7, rank)) @ matrices(rng, (rank, 5)) * 2.0**exponent
    x = run(la.pinv, a)
    for got, wanted in ((a @ x @ a, a), (x @ a @ x, x), (a @ x, (a @ x).T), (x @ a, (x @ a).T)):
        assert_near(got, wanted, "float64", 1e4)
