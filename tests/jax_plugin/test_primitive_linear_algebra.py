"""Factorisations, solves and Fourier transforms, against JAX."""

import functools
import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.slow
jax = pytest.importorskip("jax")
comparing = pytest.importorskip("jax_plugin.primitive_cases")
jnp, linalg, scipy_linalg = jax.numpy, jax.lax.linalg, jax.scipy.linalg
assert_agree, case = comparing.assert_agree, comparing.case


def matrices(rng, dtype, *shape):
    x = rng.normal(size=shape)
    return x + 1j * rng.normal(size=shape) if dtype is complex else x


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1])


@pytest.mark.parametrize(("dtype", "n"), [(float, 3), (complex, 5)])
def test_solves(dtype, n, rng):
    a, b = matrices(rng, dtype, 2, 2, n, n)
    flags = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    settings = [dict(zip(flags, row, strict=True)) for row in itertools.product([False, True], repeat=5)][::5]
    assert_agree(
        [
            case("solve", jnp.linalg.solve, a, b),
            case(
                "transposed",
                lambda a, b: scipy_linalg.lu_solve(scipy_linalg.lu_factor(a), b, 2),
                a[0],
                b[0, 0],
            ),
            case("slogdet", jnp.linalg.slogdet, a),
            case("lu", linalg.lu, a[0, :, 1:]),
            case("symmetrized", jnp.linalg.cholesky, definite(a)),
            case("one triangle", scipy_linalg.cholesky, definite(a)),
            case(
                "tridiagonal",
                lambda d, b: linalg.tridiagonal_solve(d[0].at[0].set(0), d[1], d[2].at[-1].set(0), b),
                a[0],
                b[0],
            ),
            *(
                case(f"{s}", functools.partial(linalg.triangular_solve, **s), a + 3 * np.eye(n), b)
                for s in settings
            ),
        ],
        gradients=True,
    )


@pytest.mark.parametrize("dtype", [float, complex])
def test_decompositions(dtype, rng):
    """The sign of an eigenvector is free, so these compare what does not depend on it."""

    def eigh(a, **options):
        values, vectors = jnp.linalg.eigh(a, **options)
        return values, (vectors * jnp.sin(values)) @ vectors.conj().T

    def svd(a):
        u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        return s, u @ vh

    a = matrices(rng, dtype, 5, 5)
    assert_agree(
        [
            case("eigh", eigh, a),
            case("one triangle", lambda a: eigh(a, UPLO="U", symmetrize_input=False), definite(a)),
            case("svd", svd, a[:4]),
            case("qr", jnp.linalg.qr, a[:, :3]),
            case("pivoted", lambda a: linalg.qr(a, pivoting=True), a),
            case("eigvals", lambda a: jnp.sort(abs(jnp.linalg.eigvals(a))).cumsum()[-1], a),
        ],
        gradients=True,
    )


def test_real_vectors_have_jaxs_signs(rng):
    def vectors(a):
        return jnp.linalg.eigh(a @ a.mT), jnp.linalg.svd(a, full_matrices=False), jnp.linalg.qr(a)

    assert_agree(
        case(f"{shape}", vectors, rng.normal(size=(5, *shape))) for shape in [(2, 3), (3, 3), (5, 6)]
    )


@pytest.mark.parametrize("dtype", [float, complex])
def test_lapacks_rarer_routines(dtype, rng):
    a = matrices(rng, dtype, 2, 4, 4)
    assert_agree(
        [
            case("reflections", lambda a: linalg.householder_product(*_geqrf(a)), a[..., :3]),
            case("applied", lambda a: linalg.ormqr(*_geqrf(a), a), a),
            case("eig", linalg.eig, a),
            case("hessenberg", linalg.hessenberg, a),
            case("schur", linalg.schur, a),
            case(
                "tridiagonal",
                lambda a: [linalg.tridiagonal(a, lower=side) for side in (True, False)],
                definite(a),
            ),
            case("update", linalg.cholesky_update, np.linalg.cholesky(definite(a[0].real)).T, a[1, 0].real),
            case(
                "pivots",
                lambda p: linalg.lu_pivots_to_permutation(p, 6),
                np.array([[3, 1, 5], [0, 0, 1]], np.int32),
            ),
        ]
    )


def _geqrf(a):
    packed, weights = jnp.linalg.qr(a, mode="raw")
    return packed.mT, weights


@pytest.mark.parametrize("n", [2, 5])
def test_failures_give_what_jax_gives(n):
    a = np.stack([np.eye(n), np.ones((n, n)), -np.eye(n), np.full((n, n), np.nan)])
    assert_agree(
        [
            case("cholesky", jnp.linalg.cholesky, a),
            case("solve", lambda a: jnp.isfinite(jnp.linalg.inv(a)).all((1, 2)), a),
            case("determinants", lambda a: [jnp.linalg.slogdet(a)[1], jnp.linalg.det(a)], a),
            case("spectra", lambda a: [jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)], a),
        ]
    )


def test_fourier_transforms(rng):
    z = matrices(rng, complex, 2, 4, 5)
    assert_agree(
        [
            case("complex", lambda z: [jnp.fft.fft(z), jnp.fft.ifft2(z)], z),
            case("real", lambda x: [jnp.fft.rfft(x, axis=1), jnp.fft.rfftn(x)], z.real),
            case("to real", lambda z: [jnp.fft.irfft(z), jnp.fft.irfft2(z, (4, 9))], z),
        ],
        gradients=True,
    )


def test_a_pivot_near_zero_is_kept():
    """All this arithmetic is exact. Each last pivot is below the rounding of the terms that left it."""
    a = np.array([[1, 0, 1], [0, 1, -1], [1, 1, 2.0**-24]], np.float32)
    lower = np.array([[1, 0], [1.5 - 2.0**-11, 2.0**-11]], np.float32)
    assert_agree(
        [
            case("solve", jnp.linalg.solve, a, a[0]),
            case("cholesky", jnp.linalg.cholesky, lower @ lower.T),
        ]
    )
