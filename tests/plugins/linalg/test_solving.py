"""Factorisations, systems and determinants against NumPy and SciPy, at sizes that take each method."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close, run, slope
from processes import output

import opweave as ow
from opweave import backend, linalg

slow = pytest.mark.slow


def draw(rng, shape, dtype="float64"):
    x = rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)
    return x.astype(dtype)


def regular(rng, shape, dtype="float64", *, definite=False):
    """Matrices near the identity, whose rows are shuffled unless they are to be definite."""
    a = np.eye(*shape[-2:]) + 0.15 * draw(rng, shape, dtype) / max(shape[-1], 1) ** 0.5
    return (a if definite else rng.permutation(a, axis=-2)).astype(dtype)


def dense(below, middle, above):
    return np.diag(below, -1) + np.diag(middle) + np.diag(above, 1)


def diagonals(a):
    return [
        a.diagonal(offset, -2, -1) if isinstance(a, np.ndarray) else ow.diagonal(a, offset, -2, -1)
        for offset in (-1, 0, 1)
    ]


def hermitian(a):
    return np.tril(a, -1) + np.tril(a, -1).conj().T + np.diag(np.diag(a).real)


# Ours, the same for one matrix, and whether the matrix must be definite. Each takes `a` and `b`.
CALLS = {
    "solve": (linalg.solve, np.linalg.solve, False),
    "inv": (lambda a, b: linalg.inv(a), lambda a, b: np.linalg.inv(a), False),
    "det": (lambda a, b: linalg.det(a), lambda a, b: np.linalg.det(a), False),
    "sign": (lambda a, b: linalg.slogdet(a).sign, lambda a, b: np.linalg.slogdet(a).sign, False),
    "log": (lambda a, b: linalg.slogdet(2 * a).logabsdet, lambda a, b: np.linalg.slogdet(2 * a)[1], False),
    "cholesky": (lambda a, b: linalg.cholesky(a), lambda a, b: np.linalg.cholesky(a), True),
    "upper": (
        lambda a, b: linalg.cholesky(a, upper=True),
        lambda a, b: np.linalg.cholesky(a, upper=True),
        True,
    ),
    "lu_factor": (lambda a, b: linalg.lu_factor(a)[0], lambda a, b: scipy.linalg.lu_factor(a)[0], False),
    "tridiagonal": (
        lambda a, b: linalg.tridiagonal_solve(*diagonals(a), b),
        lambda a, b: np.linalg.solve(dense(*diagonals(a)), b),
        True,
    ),
}


def in_both(call, definite):
    return lambda a, b: call(linalg, a, b), lambda a, b: call(scipy.linalg, a, b), definite


for lower in (False, True):
    CALLS[f"cho_solve {lower}"] = in_both(lambda m, a, b, x=lower: m.cho_solve(m.cho_factor(a, x), b), True)
for trans in range(3):
    CALLS[f"lu_solve {trans}"] = in_both(lambda m, a, b, x=trans: m.lu_solve(m.lu_factor(a), b, x), False)
for options in [("N", True, False), ("T", True, True), (2, False, False), (0, False, True), (1, True, False)]:
    CALLS[f"triangular {options}"] = in_both(lambda m, a, b, x=options: m.solve_triangular(a, b, *x), True)


def each(reference, a, b):
    return np.stack(list(map(reference, a, b)))


def assert_near(got, wanted, tolerance):
    """Rounding goes by the largest element of a column, since every element has a part in every other."""
    largest = abs(wanted).max(-2, keepdims=True, initial=0) if np.ndim(wanted) > 1 else abs(wanted)
    assert_close(got, wanted, tolerance, np.broadcast_to(largest, np.shape(wanted)))


def sizes(quick, others):
    return [*quick, *(pytest.param(*case, marks=slow) for case in others)]


@pytest.mark.parametrize(
    ("n", "columns", "dtype"),
    sizes(
        [(2, 3, "float64"), (70, 40, "float64"), (7, 1, "float64")],
        [
            (1, 1, "float32"),
            (4, 1, "complex128"),
            (9, 19, "complex64"),
            (16, 17, "float32"),
            (150, 1, "complex128"),
            (90, 400, "float32"),
            (67, 2, "complex64"),
        ],
    ),
)
def test_values(n, columns, dtype, rng):
    matrices = [regular(rng, (2, n, n), dtype, definite=definite) for definite in (False, True)]
    b = draw(rng, (2, n, columns), dtype)
    found = run(lambda x, y, b: [ours((x, y)[kind], b) for ours, _, kind in CALLS.values()], *matrices, b)
    for got, (name, (_, reference, kind)) in zip(found, CALLS.items(), strict=True):
        wanted = each(reference, matrices[kind], b)
        assert got.dtype == wanted.dtype, name
        assert_near(got, wanted, 20 * (n + 2) * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    sizes(
        [("solve", 2, "float64"), ("cholesky", 140, "float64")],
        [
            *((name, 6, "complex128") for name in CALLS),
            *((name, 3, "float64") for name in ("det", "cholesky", "lu_solve 1", "log")),
            *((name, 270, "complex128") for name in ("upper", "det")),
        ],
    ),
)
def test_gradients(name, n, dtype, rng):
    ours, reference, definite = CALLS[name]
    arrays = regular(rng, (2, n, n), dtype, definite=definite), draw(rng, (2, n, 2), dtype)
    directions = [draw(rng, x.shape, dtype) / n for x in arrays]
    weights = draw(rng, (y := each(reference, *arrays)).shape, y.dtype)
    found = run(lambda a, b: ow.gradients(ours(a, b), [a, b], weights), *arrays)
    terms = [(dx * direction).real for dx, direction in zip(found, directions, strict=True)]
    wanted = slope(lambda a, b: (each(reference, a, b) * weights).real.sum(), arrays, directions)
    assert_close(sum(map(np.sum, terms)), wanted, 1e-8, sum(abs(term).sum() for term in terms))


@pytest.mark.parametrize(
    "shape", [(3, 2), (7, 5), pytest.param((2, 4), marks=slow), pytest.param((18, 30), marks=slow)]
)
def test_lu_of_any_shape(shape, rng):
    a, weights, direction = draw(rng, (3, *shape))
    options = [{}, {"permute_l": True}, {"p_indices": True}]
    found = run(lambda a: [linalg.lu_factor(a), *(linalg.lu(a, **one) for one in options)], a)
    wanted = [scipy.linalg.lu_factor(a), *(scipy.linalg.lu(a, **one) for one in options)]
    for got, expected in zip(itertools.chain(*found), itertools.chain(*wanted), strict=True):
        assert got.dtype == expected.dtype
        assert_near(got, expected, 1e-13)
    gradient = run(lambda a: ow.gradients(linalg.lu_factor(a)[0], a, weights), a)
    expected = slope(lambda a: (scipy.linalg.lu_factor(a)[0] * weights).sum(), [a], [direction], 1e-5)
    assert_close((gradient * direction).sum(), expected, 1e-8, abs(gradient * direction).sum())


@slow
def test_a_matrix_that_threads_share(rng):
    a = draw(rng, (530, 530))
    packed, pivots = run(linalg.lu_factor, a)
    assert pivots.tolist() == scipy.linalg.lu_factor(a)[1].tolist()
    assert_near(packed, scipy.linalg.lu_factor(a)[0], 1e-11)
    a = np.eye(530)
    a[1::264, 1::264] = np.arange(1, 10).reshape(3, 3) / 10
    assert np.isnan(run(linalg.solve, a, np.ones(530))).all()
    with pytest.raises(ow.NumericsError, match=r"^inv gives nan"):
        run(linalg.inv, a, check_numerics=True)


@slow
@pytest.mark.parametrize("options", [(0, True, False), (1, True, True), (0, False, True), (1, False, False)])
def test_a_triangular_solve_by_blocks(options, rng):
    a, b = regular(rng, (2, 400, 400), definite=True), draw(rng, (400, 100))
    a[1, 200, 200] = 0
    good, other = run(lambda a, b: linalg.solve_triangular(a, b, *options), a, b)
    assert_near(good, scipy.linalg.solve_triangular(a[0], b, *options), 1e-13)
    assert (np.isfinite if options[-1] else np.isnan)(other).all()


stacks = st.lists(st.sampled_from([1, 2, 0]), max_size=2).map(tuple)


@settings(max_examples=12)
@given(stacks, stacks, st.sampled_from([(5,), (5, 1), (5, 3), (5, 0)]))
def test_stacks_broadcast_as_in_numpy(left, right, sides):
    rng = np.random.default_rng(0)
    a, b = regular(rng, (*left, 5, 5)), draw(rng, right + sides if len(sides) > 1 else sides)
    try:
        wanted = np.linalg.solve(a, b)
    except ValueError:
        with pytest.raises(ow.ShapeError, match=r"solve.*do not broadcast"):
            linalg.solve(a, b)
    else:
        assert_close(run(linalg.solve, a, b), wanted, 1e-13, np.ones(wanted.shape))


def test_matrices_without_rows():
    a, b = np.zeros((2, 0, 0)), np.zeros((2, 0, 3))
    found = run(lambda a, b: {name: ours(a, b) for name, (ours, _, _) in CALLS.items()}, a, b)
    assert [found[name].tolist() for name in ("det", "sign", "log")] == [[1, 1], [1, 1], [0, 0]]
    assert {found[name].shape for name in CALLS if "solve" in name or "tri" in name} == {b.shape}
    assert run(lambda a: ow.gradients(linalg.det(a) + linalg.cholesky(a).sum(), a), a).shape == a.shape


def test_dtypes():
    for given_dtype, dtype in [("int32", "float64"), ("bool", "float64"), ("float16", "float16")]:
        a = ow.input("a", (3, 3), given_dtype)
        assert {ours(a, a).dtype.name for ours, _, _ in CALLS.values()} <= {dtype, "float64"}
        assert linalg.solve(a, a).dtype == linalg.det(a).dtype == dtype
    assert ow.evaluate(linalg.solve(np.float16([[2, 0], [1, 4]]), [2, 9])).tolist() == [1, 2]


def broken(n, kind):
    a = np.eye(n) + 0.5
    if kind == "indefinite":
        a[-1, -1] = 0.25 / n
    else:
        a[n // 2], a[:, n // 2] = 0, 0
    return a


FAILING = {
    "solve": ("solve", "singular"),
    "inv": ("inv", "singular"),
    "cholesky": ("cholesky", "indefinite"),
    "solve_triangular": ("triangular ('N', True, False)", "singular"),
    "lu_solve": ("lu_solve 1", "singular"),
    "tridiagonal_solve": ("tridiagonal", "singular"),
}


@pytest.mark.parametrize(
    ("op", "n"),
    [
        pytest.param(op, n, marks=[] if (op, n) in [("solve", 2), ("cholesky", 70)] else slow)
        for op, n in itertools.product(FAILING, (2, 7, 70))
    ],
)
def test_a_bad_matrix_alone_gives_nan_and_is_blamed(op, n):
    name, kind = FAILING[op]
    ours, reference, _ = CALLS[name]
    a, b = np.stack([np.eye(n) + 0.25, broken(n, kind)]), np.ones((2, n, 2))
    good, bad = run(ours, a, b)
    assert np.isnan(bad).all()
    assert_near(good, reference(a[0], b[0]), 1e-12)
    cause = "not positive definite" if "cho" in op else "singular"
    with pytest.raises(ow.NumericsError, match=f"^{op} gives nan.*: the matrix is {cause}"):
        run(lambda a, b: ow.sum(ours(a, b) * 2), a, b, check_numerics=True)
    taken = np.array([True, False])[:, None, None]
    gradients = run(lambda a, b: ow.gradients(ow.where(taken, ours(a, b), 0), [a, b]), a, b)
    assert all(np.isfinite(dx[0]).all() and not dx[1].any() for dx in gradients)


@slow
def test_check_numerics_says_why_a_logarithm_of_a_determinant_is_infinite():
    with pytest.raises(ow.NumericsError, match=r"^slogdet gives -inf: the matrix is singular"):
        run(lambda a: linalg.slogdet(a)[1], np.ones((6, 6)), check_numerics=True)


@slow
def test_a_nan_that_enters_a_matrix_is_blamed_on_its_own_op():
    with pytest.raises(ow.NumericsError, match=r"^log gives nan"):
        run(lambda a: linalg.cholesky(ow.log(a)), -np.ones((2, 2)), check_numerics=True)


@slow
def test_cofactors_are_in_range_where_the_determinant_is_not():
    gradient = ow.jit(ow.grad(linalg.det))
    assert_close(gradient(np.diag([1e-200, 1e-200, 1, 1, 1])), np.diag([1e-200, 1e-200, 0, 0, 0]), 1e-12)
    assert_close(gradient(np.diag([1e70] * 5)), np.diag([1e280] * 5), 1e-12)


@slow
def test_check_numerics_finds_the_step_of_a_loop():
    def total(shifts):
        return ow.scan(lambda x, s: (linalg.solve(np.eye(2) - s, x), None), np.ones(2), shifts)[0]

    with pytest.raises(ow.NumericsError, match=r"^solve gives nan.*iteration 1 of scan"):
        run(total, np.array([0.1, 0.5, 0.2]), check_numerics=True)


@pytest.mark.parametrize("n", [pytest.param(3, marks=slow), 7, 70])
def test_what_rounding_leaves_of_a_zero_pivot_is_zero_but_bad_scaling_is_not(n, rng):
    singular, semidefinite, scales = np.eye(n), np.eye(n), 10.0 ** np.linspace(-100, 100, n)
    singular[:3, :3], semidefinite[:2, :2] = np.arange(1, 10).reshape(3, 3) / 10, 0.7
    scaled = scales[:, None] * regular(rng, (n, n))
    a = np.stack([singular, scaled])
    dets, inverses = run(lambda a: (linalg.det(a), linalg.inv(a)), a)
    assert dets[0] == 0
    assert np.isnan(inverses[0]).all()
    assert_close(dets[1], np.linalg.det(scaled), 1e-9)  # partial products leave the range
    assert np.isfinite(inverses[1]).all()
    assert np.isnan(run(linalg.cholesky, semidefinite)).all()


@pytest.mark.parametrize("n", [pytest.param(2, marks=slow), 7, 70])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_values_that_are_not_finite(n, value, rng):
    a, b = regular(rng, (2, n, n), definite=True), np.ones((2, n, 2))
    a[1, 1, 0] = a[0, 0, 1] = value
    solution, determinant, lower = run(
        lambda a, b: (linalg.solve(a, b), linalg.det(a), linalg.cholesky(a)), a, b
    )
    assert not np.isfinite(determinant).any()
    assert np.isnan(solution).any((1, 2)).all() or value == np.inf
    assert np.isfinite(lower[0]).all()  # the upper triangle is not read
    assert np.isnan(lower[1]).all()


def cofactors(a):
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return np.linalg.det(np.array(minors)) * (-1) ** np.indices(a.shape).sum(0)


def of_every_rank(rng, n):
    products = [rng.integers(-2, 3, (n, rank)) @ rng.integers(-2, 3, (rank, n)) for rank in range(n + 1)]
    return np.array([*products, np.eye(n, k=1), np.eye(n, k=-1), np.diag(np.arange(n) - 1.0)])


@pytest.mark.parametrize("n", [5, pytest.param(3, marks=slow)])
def test_the_gradient_of_det_is_the_cofactors_at_any_rank(n, rng):
    a = of_every_rank(rng, n)
    wanted = np.array(list(map(cofactors, a))).round()
    assert_close(run(lambda a: ow.gradients(linalg.det(a), a), a), wanted, 1e-11, 1 + abs(wanted))


@slow
def test_higher_derivatives_of_det_at_any_rank(rng):
    a = of_every_rank(rng, 4)
    direction = rng.integers(-2, 3, a.shape).astype(float)

    def derivatives(a):
        second = ow.gradients(ow.gradients(linalg.det(a), a), a, direction)
        return second, ow.gradients(second, a, direction)

    # Along a line the cofactors are cubics, whose coefficients four points give.
    points = np.array([list(map(cofactors, a + t * direction)) for t in range(-1, 3)]).round()
    cubic = np.polynomial.polynomial.polyfit(range(-1, 3), points.reshape(4, -1), 3).reshape(points.shape)
    for got, wanted in zip(run(derivatives, a), [cubic[1], 2 * cubic[2]], strict=True):
        assert_close(got, wanted, 1e-10, 1 + abs(wanted))


def test_a_tridiagonal_solve_pivots_and_takes_either_length(rng):
    below, above, b = draw(rng, (3, 6))
    wanted = np.linalg.solve(dense(below[1:], np.zeros(6), above[:-1]), b)
    below[0] = above[-1] = np.nan
    assert_near(run(linalg.tridiagonal_solve, below, np.zeros(6), above, b), wanted, 1e-12)


def test_a_tridiagonal_matrix_that_is_singular_but_for_rounding():
    below, middle, above = [0, 0.3, 0, 1, 1, 1], [0.1, 0.9, 4, 4, 4, 4], [0.3, 0, 1, 1, 1, 0]
    assert np.isnan(run(linalg.tridiagonal_solve, *np.array([below, middle, above]), np.ones(6))).all()


def specialised(function, *arrays):
    stages = {}
    with backend.pipeline.observing(stages.__setitem__):
        found = run(function, *arrays)
    return found, backend.listing(stages["specialise"])


def test_values_and_gradients_share_one_factorisation(rng):
    a, b = regular(rng, (7, 7)), draw(rng, (7, 1))
    _, listing = specialised(
        lambda a, b: ow.gradients(linalg.solve(a, b).sum() + linalg.slogdet(a)[1], a), a, b
    )
    assert listing.count("= eliminate(") == 1


def test_vmap_does_not_repeat_a_shared_matrix(rng):
    a, b = regular(rng, (7, 7)), draw(rng, (11, 7))
    found, listing = specialised(lambda a, b: ow.vmap(lambda row: linalg.solve(a, row))(b), a, b)
    assert_near(found.T, np.linalg.solve(a, b.T), 1e-13)
    assert "[11, 7, 7]" not in listing


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.inv(np.ones((2, 3))), ow.ShapeError, "inv: needs square matrices, not 2 by 3"),
        (lambda: linalg.cholesky(np.ones(3)), ow.ShapeError, "cholesky: needs a matrix"),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), ow.ShapeError, "has 2 rows but b has 3"),
        (lambda: linalg.cholesky(np.eye(2), True), TypeError, "1 positional argument"),
        (lambda: linalg.solve(np.eye(2), 1.0), ow.ShapeError, "b must be a vector"),
        (lambda: linalg.solve_triangular(np.eye(2), np.ones(2), 3), ValueError, "trans must be"),
        (lambda: linalg.cho_solve(np.eye(2), np.ones(2)), TypeError, "must be a pair"),
        (lambda: linalg.lu_solve((np.eye(2), [0.0, 1.0]), np.ones(2)), TypeError, "vector of integers"),
        (lambda: ow.evaluate(linalg.lu_solve((np.eye(2), [0, 2]), np.ones(2))), IndexError, "2"),
        (lambda: linalg.tridiagonal_solve(np.ones(1), *np.ones((3, 4))), ValueError, "need 3 or 4, not 1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@slow
@pytest.mark.parametrize(("n", "devices"), [(2, {"cuda"}), (7, {"cuda", "cpu"})])
def test_small_matrices_run_on_a_gpu_and_others_beside_it(n, devices, rng):
    pytest.importorskip("numba_cuda", reason="needs the extra [cuda]")
    a, x = regular(rng, (2, n, n), definite=True), ow.input("a", (2, n, n), "float64")
    function = ow.compile([x], linalg.solve(x, linalg.cholesky(x)), device="cuda")
    assert_near(function(a), np.linalg.solve(a, np.linalg.cholesky(a)), 1e-13)
    assert {kernel.device for kernel, _ in function.timings().kernels} == {*devices, "transfer"}


@slow
def test_any_number_of_threads_gives_the_same_bits():
    script = """
import hashlib
a, b = np.random.default_rng(0).normal(size=(2, 2, 400, 400))
def total(a, b):
    return ow.sum(ow.linalg.solve(a, b) * ow.linalg.cholesky(a @ a.mT))
print(hashlib.sha256(ow.grad(total)(a, b).tobytes()).hexdigest())
"""
    one, three = (output(script, OPWEAVE_THREADS=n, OPENBLAS_NUM_THREADS=n) for n in "13")
    assert one == three
