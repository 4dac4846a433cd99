"""Factorisations, linear systems and determinants: of one small matrix, of stacks, and of a large one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.sweep.case import Case, Spelled, both
from benchmarks.sweep.inputs import Input, double, normal


def _definite(*shape: int) -> Input:
    """Symmetric matrices with eigenvalues around 1, so that determinants stay in range."""

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        noise = normal(*shape).draw(rng, count).reshape(shape) * 0.1 / shape[-1] ** 0.5
        return np.eye(shape[-1]) + noise + np.swapaxes(noise, -1, -2)

    return Input(shape, draw)


def _symmetric(a: Any, transposed: Any) -> Any:
    """Engines agree on Cholesky's gradient only for a matrix that is symmetric by construction."""
    return (a + transposed) / 2


_OF_A_MATRIX = {
    "cholesky": Spelled(
        lambda ow, a: ow.linalg.cholesky(_symmetric(a, a.mT)),
        jax=lambda jax, a: jax.numpy.linalg.cholesky(a),  # which takes the symmetric part itself
        torch=lambda torch, a: torch.linalg.cholesky(_symmetric(a, a.mT)),
        tf=lambda tf, a: tf.linalg.cholesky(_symmetric(a, tf.linalg.matrix_transpose(a))),
    ),
    "lu_factor": Spelled(
        lambda ow, a: ow.linalg.lu_factor(a)[0],
        jax=lambda jax, a: jax.lax.linalg.lu(a)[0],
        torch=lambda torch, a: torch.linalg.lu_factor(a)[0],
    ),
    "inv": Spelled(
        lambda ow, a: ow.linalg.inv(a),
        jax=lambda jax, a: jax.numpy.linalg.inv(a),
        torch=lambda torch, a: torch.linalg.inv(a),
        tf=lambda tf, a: tf.linalg.inv(a),
    ),
    "det": Spelled(
        lambda ow, a: ow.linalg.det(a),
        jax=lambda jax, a: jax.numpy.linalg.det(a),
        torch=lambda torch, a: torch.linalg.det(a),
        tf=lambda tf, a: tf.linalg.det(a),
    ),
    "slogdet": Spelled(
        lambda ow, a: ow.linalg.slogdet(a)[1],
        jax=lambda jax, a: jax.numpy.linalg.slogdet(a)[1],
        torch=lambda torch, a: torch.linalg.slogdet(a)[1],
        tf=lambda tf, a: tf.linalg.slogdet(a)[1],
    ),
}
_OF_A_SYSTEM = {
    "solve": Spelled(
        lambda ow, a, b: ow.linalg.solve(a, b),
        jax=lambda jax, a, b: jax.numpy.linalg.solve(a, b),
        torch=lambda torch, a, b: torch.linalg.solve(a, b),
        tf=lambda tf, a, b: tf.linalg.solve(a, b),
    ),
    "solve_triangular": Spelled(
        lambda ow, a, b: ow.linalg.solve_triangular(a, b, lower=True),
        jax=lambda jax, a, b: jax.lax.linalg.triangular_solve(a, b, left_side=True, lower=True),
        torch=lambda torch, a, b: torch.linalg.solve_triangular(a, b, upper=False),
        tf=lambda tf, a, b: tf.linalg.triangular_solve(a, b),
    ),
}
_TRIDIAGONAL = Spelled(
    lambda ow, d, b: ow.linalg.tridiagonal_solve(d[0], d[1] + 8, d[2], b),
    jax=lambda jax, d, b: jax.lax.linalg.tridiagonal_solve(d[0], d[1] + 8, d[2], b),
    tf=lambda tf, d, b: tf.linalg.tridiagonal_solve([d[2], d[1] + 8, d[0]], b, "sequence"),
)


def _cases() -> Iterator[Case]:
    for *stack, n in [(8,), (10_000, 3), (256, 24), (128,), (1000,)]:
        precision = double if n > 100 else lambda described: described
        a = precision(_definite(*stack, n, n))
        yield from (both(f"linalg {name}", function, a) for name, function in _OF_A_MATRIX.items())
        for columns in (1, n) if n > 100 else (2,):
            b = precision(normal(*stack, n, columns))
            yield from (both(f"linalg {name}", function, a, b) for name, function in _OF_A_SYSTEM.items())
    for shape in [(100_000,), (512, 128)]:
        yield both(
            "linalg tridiagonal_solve", _TRIDIAGONAL, double(normal(3, *shape)), double(normal(*shape, 1))
        )


CASES = list(_cases())
