"""Derivatives of the decompositions: against differences, and at repeated values against smooth formulas."""

import numpy as np
import pytest
from oracles import assert_close, run

import opweave as ow

la = ow.linalg
slow = pytest.mark.slow


def draw(rng, shape, dtype="float64"):
    real, imaginary = rng.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return ow.conj(ow.matrix_transpose(a))


def weighted(ys):
    """One real number that depends on each element in its own way."""
    rng = np.random.default_rng(5)
    return sum(ow.sum(ow.real(y * draw(rng, y.shape, y.dtype))) for y in ow.tree_flatten(ys)[0])


def assert_near(got, wanted, tolerance):
    assert np.isfinite(wanted).all()
    assert_close(got, wanted, tolerance, abs(np.asarray(wanted)).max())


def with_rank_two(a):
    return a[:, :2] @ a[:2]


SMOOTH = {
    "qr": (la.qr, (2, 6, 5)),
    "wide qr": (la.qr, (2, 4)),
    "complete qr": (lambda a: la.qr(a, "complete"), (7, 3)),
    "r": (lambda a: la.qr(a, "r"), (5, 6)),
    "eigh": (lambda a: la.eigh(a, "U"), (2, 4, 4)),
    "eigvalsh": (lambda a: la.eigvalsh(a) ** 3, (4, 4)),
    "tall svd": (la.svd, (6, 4)),
    "wide svd": (lambda a: la.svd(a, False), (2, 4, 5)),
    "hermitian svd": (lambda a: la.svd(a, hermitian=True), (4, 4)),
    "svdvals": (lambda a: la.svdvals(a) ** 3, (4, 5)),
    "eig": (la.eig, (4, 4)),
    "eigvals": (lambda a: la.eigvals(a) ** 3, (2, 4, 4)),
    "pinv": (la.pinv, (2, 4, 6)),
    "singular pinv": (lambda a: la.pinv(with_rank_two(a)), (5, 4)),
    "truncated pinv": (lambda a: la.pinv(a, 0.5), (6, 5)),
    "lstsq": (lambda a: la.lstsq(a[:, 2:], a[:, :2])[:2], (12, 10)),
    "singular lstsq": (lambda a: la.lstsq(with_rank_two(a), a[:, -1]).solution, (4, 6)),
    "expm": (la.expm, (2, 5, 5)),
}


@slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", SMOOTH)
def test_both_modes_and_second_derivatives_against_differences(rng, name, dtype):
    function, shape = SMOOTH[name]
    a, direction, step = draw(rng, shape, dtype), draw(rng, shape, dtype), 1e-6

    def loss(a):
        return weighted(function(a))

    def slope(a):
        return ow.sum(ow.real(ow.grad(loss)(a) * direction))

    @ow.jit
    def levels(a):
        value, forward = ow.jvp(loss, (a,), (direction,))
        return value, ow.grad(loss)(a), forward, ow.grad(slope)(a)

    (_, gradient, forward, curvature), above, below = (levels(a + t * step * direction) for t in (0, 1, -1))
    assert_near(np.sum(gradient * direction).real, (above[0] - below[0]) / (2 * step), 1e-6)
    assert_near(forward, np.sum(gradient * direction).real, 1e-10)
    assert_near(curvature, (above[1] - below[1]) / (2 * step), 1e-6)


def with_values(rng, values, dtype="float64", rows=None):
    """A Hermitian matrix with these eigenvalues, or one of so many rows with these singular values."""
    q = np.linalg.qr(draw(rng, (len(values),) * 2, dtype)).Q
    left = q if rows is None else np.linalg.qr(draw(rng, (rows, len(values)), dtype)).Q
    return (left * values @ q.conj().T).astype(dtype)


def symmetrised(function):
    return lambda a: function(0.5 * (a + adjoint(a)))


def applied(f, decomposition):
    w, v = decomposition
    return v * f(w)[..., None, :] @ adjoint(v)


def by_svd(f, a):
    u, s, vh = la.svd(a, False)
    return u * f(s) @ vh


def by_eig(f, a):
    w, v = la.eig(a)
    return ow.real(v * f(w) @ la.inv(v))


def power_iteration(a, steps):
    """The projector on the eigenvalues that are 1, if the others are smaller."""
    for _ in range(steps):
        a = a @ a
        a = 3 * a @ a - 2 * a @ a @ a
    return a


def eye(a):
    return ow.eye(a.shape[-1], dtype=a.dtype)


# A function that goes through a decomposition, and the same function without one.
OF_HERMITIAN = {
    "exponential": (lambda a: applied(ow.exp, la.eigh(a)), la.expm),
    "squares": (lambda a: ow.sum(la.eigh(a).eigenvalues ** 2), lambda a: ow.sum(abs(a) ** 2)),
    "vanishing": (lambda a: applied(lambda w: w * w - 1, la.eigh(a)), lambda a: a @ a - eye(a)),
    "two calls": (lambda a: applied(ow.exp, (la.eigvalsh(a), la.eigh(a)[1])), la.expm),
    "nonlinear": (
        lambda a: ow.sin(abs(applied(ow.square, la.eigh(a)) + 9)),
        lambda a: ow.sin(abs(a @ a + 9)),
    ),
    "then values": (
        lambda a: ow.sum(la.eigvalsh(applied(ow.exp, la.eigh(a))) ** 2),
        lambda a: ow.real(la.trace(la.expm(2 * a))),
    ),
    "chained": (
        lambda a: applied(ow.square, la.eigh(applied(ow.exp, la.eigh(a)))),
        lambda a: la.expm(2 * a),
    ),
    "beside the matrix": (lambda a: a @ applied(ow.exp, la.eigh(a)), lambda a: a @ la.expm(a)),
    "beside another": (
        lambda a: applied(ow.exp, la.eigh(a)) * applied(ow.square, la.eigh(a + eye(a))),
        lambda a: la.expm(a) * ((a + eye(a)) @ (a + eye(a))),
    ),
    "at a minimum": (
        lambda a: ow.sum((applied(lambda w: w * w - 1, la.eigh(a)) - a + eye(a)) ** 2),
        lambda a: ow.sum((a @ a - a) ** 2),
    ),
    "in vmap": (lambda a: ow.vmap(lambda m: applied(ow.exp, la.eigh(m)))(a[None])[0], la.expm),
}
SPECTRA = {
    "identity": lambda rng, dtype: np.eye(5, dtype=dtype),
    "zero": lambda rng, dtype: np.zeros((5, 5), dtype),
    "rounded identity": lambda rng, dtype: with_values(rng, [1] * 5, dtype),
    "clusters": lambda rng, dtype: with_values(rng, [0, 0, 1, 1, 1], dtype),
    **{
        f"gap of 1e-{k}": lambda rng, dtype, k=k: with_values(rng, [0.3, 1, 1 + 10.0**-k, 2, 3], dtype)
        for k in (3, 5, 7, 9, 11, 13, 14)
    },
}


def assert_same_gradients(functions, matrices, tolerance):
    both = ow.jit(lambda a: [ow.grad(lambda x, f=f: weighted(f(x)))(a) for f in functions])
    for a in matrices:
        got, wanted = both(a)
        assert_close(got, wanted, tolerance, max(abs(wanted).max(), 1))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("vanishing", "float64"),
        *(pytest.param(name, "float64", marks=slow) for name in OF_HERMITIAN if name != "vanishing"),
        *(pytest.param("exponential", dtype, marks=slow) for dtype in ("float32", "complex128")),
    ],
)
def test_gradients_at_repeated_eigenvalues(rng, name, dtype):
    matrices = [make(rng, dtype) for make in SPECTRA.values()]
    functions = list(map(symmetrised, OF_HERMITIAN[name]))
    assert_same_gradients(functions, matrices, 3 * np.finfo(dtype).eps ** 0.5)


@slow
def test_a_small_matrix_function_in_a_loop(rng):
    def looped(f):
        return lambda a: ow.scan(lambda x, t: (x @ symmetrised(f)(t * a), None), a, np.array([0.5, 0, 1]))[0]

    functions = [looped(f) for f in OF_HERMITIAN["exponential"]]
    assert_same_gradients(functions, [np.eye(2), draw(rng, (2, 2))], 1e-10)


@slow
def test_a_projector_on_an_eigenspace_to_second_order(rng):
    def projector(a):
        v = la.eigh(a).eigenvectors[:, 2:]
        return v @ v.T

    functions = [symmetrised(f) for f in (projector, lambda a: power_iteration(a, 5))]
    slopes = [ow.grad(lambda a, f=f: weighted(f(a))) for f in functions]
    matrices = [np.diag([0.2, 0.2, 1, 1, 1]), with_values(rng, [0, 0, 1, 1, 1])]
    assert_same_gradients(functions, matrices, 1e-10)
    assert_same_gradients(slopes, matrices, 1e-10)
    assert_near(*run(lambda a: [ow.jacobian(f)(a) for f in functions], matrices[0]), 1e-10)


OF_ANY = {
    "product": (lambda a: by_svd(lambda s: s, a), lambda a: a),
    "cube": (lambda a: by_svd(lambda s: s**3, a), lambda a: a @ adjoint(a) @ a),
    "ridge": (lambda a: by_svd(lambda s: s / (1 + s * s), a), lambda a: a @ la.inv(eye(a) + adjoint(a) @ a)),
    "hessian": (
        ow.grad(lambda a: ow.sum(la.svdvals(a) ** 4)),
        ow.grad(lambda a: ow.real(la.trace(la.matrix_power(adjoint(a) @ a, 2)))),
    ),
}


@slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", OF_ANY)
def test_gradients_at_repeated_and_zero_singular_values(rng, name, dtype):
    spectra = [[1, 1, 1, 1], [2, 2, 0, 0], [3, 2, 1, 0], [1, 1 - 1e-10, 1e-9, 1e-12], [0, 0, 0, 0]]
    matrices = [np.eye(6, 4, dtype=dtype), *(with_values(rng, values, dtype, 6) for values in spectra)]
    assert_same_gradients(OF_ANY[name], matrices, 1e-7)


@slow
def test_gradients_at_repeated_values_of_a_general_matrix(rng):
    basis = np.eye(4) + 0.2 * draw(rng, (4, 4))
    matrices = [np.eye(4), basis * [1, 1, 2, 3] @ np.linalg.inv(basis)]
    assert_same_gradients([lambda a: by_eig(ow.exp, a), la.expm], matrices, 1e-7)
    assert_same_gradients([lambda a: ow.real(ow.sum(la.eigvals(a))), la.trace], matrices, 1e-10)


@slow
def test_pinv_the_nuclear_norm_and_the_polar_factor_at_the_identity(rng):
    a, weights = np.eye(4), draw(rng, (4, 4))
    assert_same_gradients([la.pinv, la.inv], [a], 1e-12)
    assert_same_gradients(
        [lambda a, f=f: ow.jvp(f, (a,), (weights,))[1] for f in (la.pinv, la.inv)], [a], 1e-12
    )
    nuclear, polar = run(
        lambda a: (
            ow.grad(lambda x: la.norm(x, "nuc"))(a),
            ow.grad(lambda x: ow.sum(by_svd(ow.ones_like, x) * weights))(a),
        ),
        a,
    )
    assert_near(nuclear, a, 1e-12)
    assert_near(polar, (weights - weights.T) / 2, 1e-12)


@slow
def test_the_hessian_of_a_function_of_repeated_eigenvalues(rng):
    functions = (lambda a: ow.sum(ow.exp(la.eigvalsh(a))), lambda a: la.trace(la.expm(a)))
    both = ow.jit(lambda a: [ow.hessian(symmetrised(f))(a) for f in functions])
    for a in (np.eye(4), with_values(rng, [0, 0, 1, 2])):
        assert_near(*both(a), 1e-10)


@slow
def test_a_jacobian_with_few_arguments_is_right_at_repeated_values(rng):
    direction = with_values(rng, [1, 2, 3, 4])
    jacobian = ow.jacobian(lambda t: applied(ow.log, la.eigh(np.eye(4) + t * direction)))
    assert_near(run(jacobian, np.array(0.0)), direction, 1e-12)


@slow
def test_a_single_eigenvector_beside_repeated_values():
    a = np.diag([0.0, 0, 0, 2])
    gradient = run(ow.grad(lambda a: ow.sum((v := la.eigh(a)[1][:, -1]) * v[-1])), a)
    assert_near(gradient, np.outer([0, 0, 0, 1], [0.5, 0.5, 0.5, 0]), 1e-12)


@slow
def test_a_defective_matrix_has_no_gradient_through_its_eigenvalues():
    gradient = ow.grad(lambda a: ow.real(ow.sum(la.eigvals(a) ** 2)))
    assert np.isnan(run(gradient, np.array([[1.0, 1], [0, 1]]))).all()


@ow.op(effectful=True)
def noted(x):
    return x.spec


noted.host(lambda x: x)
noted.gradient(lambda dy, y, x: dy)


def from_svd(u, s, vh):
    return u * s[..., None, :] @ vh[..., : s.shape[-1], :]


def exponential(a):
    return weighted(applied(ow.exp, la.eigh(a)))


def rederived(a, values):
    v = la.eigh(a).eigenvectors
    return weighted(applied(ow.exp, (values(v), v)))


def rederived_by_svd(a):
    u, _, vh = la.svd(a)
    return weighted(u * ow.diag(u.T @ a @ vh.T) ** 3 @ vh)


def through_the_basis(a):
    w, v = la.eigh(a)
    return weighted(v @ applied(ow.exp, la.eigh(w * (v.T @ a @ v) * w[:, None])) @ v.T)


def variances(x):
    return lambda v: ow.sum((x @ v) ** 2, 0)


# The true derivative is finite, but the rules cannot find it.
OUT_OF_REACH = {
    "forward mode": lambda a: ow.jvp(exponential, (a,), (ow.ones_like(a),))[1],
    "second order": ow.grad(lambda a: weighted(ow.grad(exponential)(a))),
    "across vmap": ow.grad(lambda a: weighted(applied(ow.exp, ow.vmap(la.eigh)(a[None])))),
    "a logarithm across vmap": ow.grad(lambda a: weighted(applied(ow.log, ow.vmap(la.eigh)(a[None])))),
    "a full svd across vmap": ow.grad(lambda a: weighted(from_svd(*ow.vmap(la.svd)(a[None, :3])))),
    "past an effect": ow.grad(lambda a: weighted(ow.sin(noted(applied(ow.exp, la.eigh(a)))))),
    "a hessian across vmap": ow.hessian(lambda a: ow.sum(ow.vmap(la.eigvalsh)(a[None]) ** 3)),
    "values from the vectors": ow.grad(lambda a: rederived(a, lambda v: ow.diag(v.T @ a @ v))),
    "values from the data": ow.grad(lambda x: rederived(x.T @ x, variances(x))),
    "values from the data in vmap": ow.grad(
        lambda x: ow.vmap(lambda a, x: rederived(a, variances(x)))((x.T @ x)[None], x[None])[0]
    ),
    "values from another call": ow.grad(lambda a: rederived(a, lambda _: la.eigvalsh(2 * a))),
    "singular values from the vectors": ow.grad(rederived_by_svd),
    "a chain that depends on the basis": ow.grad(through_the_basis),
    "one vector of a repeated value": ow.grad(lambda a: weighted(la.eigh(a).eigenvectors[:, 0])),
}


@slow
@pytest.mark.parametrize("name", OUT_OF_REACH)
def test_a_derivative_that_is_unknown_is_not_finite(rng, name):
    derivative = ow.jit(OUT_OF_REACH[name])
    for a in (np.eye(4), with_values(rng, [1, 1, 1, 1])):
        assert not np.isfinite(derivative(a)).all()
    assert np.isfinite(derivative(with_values(rng, [1, 2, 3, 4]))).all()


@slow
@pytest.mark.parametrize("name", ["qr", "eigh", "svd", "pinv", "expm", "svdvals", "matrix function"])
def test_a_matrix_in_a_branch_not_taken_adds_no_nan(rng, name):
    function = OF_HERMITIAN["exponential"][0] if name == "matrix function" else getattr(la, name)
    a = np.stack([draw(rng, (5, 5)), np.full((5, 5), np.nan)])

    def loss(a):
        ys = ow.tree_flatten(function(a))[0]
        return weighted([ow.where(np.reshape([True, False], (2, *[1] * (y.ndim - 1))), y, 0) for y in ys])

    gradient = run(ow.grad(loss), a)
    assert 0 < abs(gradient[0]).max() < np.inf
    assert (gradient[1] == 0).all()
