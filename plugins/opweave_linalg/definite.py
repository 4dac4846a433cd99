"""Cholesky's factorisation of positive definite matrices, and the solve that uses it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import (
    INDEFINITE,
    UNROLLED,
    adjoint,
    conjugated,
    elements_of,
    epsilon,
    from_elements,
    in_working_precision,
    nan_if_indefinite,
    real_part,
    result_dtype,
    square_size,
    well_conditioned,
)
from opweave_linalg.triangular import solve_triangular, substituted

_LOOPED = 16  # rows up to which plain loops beat LAPACK
_BLOCK = 128  # rows up to which the gradient is not divided further
_MOST_BLOCKS = 16
_potrf = lapack("potrf")


@ow.op(name="lower_cholesky", core_axes=2)
def _factor(a: Tensor, *, tolerance: float) -> ow.Spec:
    """The lower factor, from the lower triangle. It is all NaN unless every pivot is positive.

    A pivot below `tolerance` times its element of `a` is only what rounding has left of zero.
    """
    square_size(a)
    return a.spec


def _by_loops(factor: Any) -> bool:
    """Factor in place, and say whether that failed."""
    for i in range(np.uint64(len(factor))):
        pivot = factor[i, i].real
        for j in range(i):
            total = factor[i, j]
            for k in range(j):
                total -= factor[i, k] * factor[j, k].conjugate()
            factor[i, j] = total = total / factor[j, j].real
            pivot -= (total * total.conjugate()).real
        if not pivot > 0:
            return True
        factor[i, i] = math.sqrt(pivot)
    return False


_factor.why_not_finite = INDEFINITE


@_factor.cpu
def _(a: Any, out: Any, *, tolerance: float, part: Any) -> None:
    n = np.uint64(a.shape[1])
    if n > _LOOPED:
        hold_threads()
    for s in ow.share(part, len(a)):
        matrix, factor = a[s], out[s]
        for i in range(n):
            for j in range(n):
                factor[i, j] = matrix[i, j] if j <= i else 0
        failed = _potrf("U", n, factor, n) != 0 if n > _LOOPED else _by_loops(factor)
        for i in range(n):
            failed |= not factor[i, i].real ** 2 >= tolerance * matrix[i, i].real
        if failed:
            for i in range(n):
                for j in range(n):
                    factor[i, j] = matrix[i, j] * math.nan
    if n > _LOOPED:
        release_threads()


@_factor.cost
def _(a: Tensor, *, tolerance: float) -> tuple[float, int]:
    return a.size * (8 + a.shape[-1] / 48), math.prod(a.shape[:-2])


@_factor.lowering
def _(a: Tensor, *, tolerance: float) -> Tensor | None:
    if not a.size:
        return a
    if (n := a.shape[-1]) > UNROLLED:
        return None
    given, good = elements_of(a), []
    factor = [[ow.zeros(a.shape[:-2], a.dtype)] * n for _ in range(n)]
    for j in range(n):
        column = [
            functools.reduce(
                operator.sub, (factor[i][k] * conjugated(factor[j][k]) for k in range(j)), given[i][j]
            )
            for i in range(j, n)
        ]
        pivot = real_part(column[0])
        good.append((pivot > 0) & (pivot >= tolerance * real_part(given[j][j])))
        root = ow.sqrt(pivot)
        for i, value in enumerate(column, j):
            factor[i][j] = ow.as_tensor(root, a.dtype) if i == j else value / root
    return nan_if_indefinite(from_elements(factor), ~functools.reduce(operator.and_, good)[..., None, None])


def _lower_half(a: Tensor) -> Tensor:
    """Return the lower triangle with half the diagonal, which with its adjoint adds up to a Hermitian `a`."""
    return ow.tril(ow.where(ow.routing(ow.eye(a.shape[-1], dtype=bool)), a * 0.5, a))


def _pulled_back(factor: Tensor, upstream: Tensor, block: int) -> Tensor:
    """Return `L⁻ᴴ (P + Pᴴ) L⁻¹`, where `P` is the lower half of `Lᴴ upstream`, for a lower `upstream`.

    Going back through the factorisation by blocks takes a fifth of that formula's arithmetic.
    """

    def under_adjoint(lower: Tensor, b: Tensor) -> Tensor:
        return substituted(conjugated(lower), b, lower=True, transposed=True)

    if (n := factor.shape[-1]) <= block:
        half = _lower_half(adjoint(factor) @ upstream)
        return under_adjoint(factor, adjoint(under_adjoint(factor, half + adjoint(half))))
    h = n // 32 * 16
    first, below = factor[..., :h, :h], factor[..., h:, :h]
    last = _pulled_back(factor[..., h:, h:], upstream[..., h:, h:], block)
    beside = under_adjoint(first, adjoint(upstream[..., h:, :h]) - adjoint(below) @ last)
    top = _pulled_back(first, ow.tril(upstream[..., :h, :h] - beside @ below), block)
    return ow.concatenate(
        [ow.concatenate([top, beside], -1), ow.concatenate([adjoint(beside), last], -1)], -2
    )


@_factor.gradient
def _(dy: Tensor, y: Tensor, _a: Tensor, *, tolerance: float) -> Tensor:
    block = max(_BLOCK, y.shape[-1] // _MOST_BLOCKS)
    return conjugated(_lower_half(_pulled_back(y, ow.tril(conjugated(dy)), block)))


def _definite(rng: np.random.Generator, *shape: int) -> np.ndarray:
    root = well_conditioned(rng, *shape)
    return root @ root.mT


@_factor.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = _definite(rng, 2, 5, 5)
    yield Sample(a, tolerance=0.0, expect=np.linalg.cholesky(a))


@ow.composite(name="cholesky")
def _cholesky(a: Tensor, *, upper: bool = False, lapack: bool = False) -> Tensor:
    """Cholesky's factor, in any dtype."""
    square_size(a)
    (matrix,) = in_working_precision(a)
    turn = ow.matrix_transpose if upper else ow.as_tensor
    return ow.as_tensor(turn(_factor(turn(matrix), 0.0 if lapack else epsilon(matrix))), result_dtype(a))


@_cholesky.shape
def _(a: Tensor, **_attrs: Any) -> ow.Spec:
    return ow.Spec(a.shape, result_dtype(a))


@_cholesky.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = _definite(rng, 2, 5, 5)
    yield Sample(a, upper=True, expect=np.linalg.cholesky(a, upper=True))


# By position, SciPy's second argument means the opposite.
def cholesky(a: Any, *, upper: bool = False, lapack: bool = False) -> Tensor:
    """The lower triangular `L` with `a = L @ L.conj().mT`, or its adjoint; NaN if `a` is not definite.

    Only that triangle of `a` is read, so the gradient is zero in the other. `lapack` is as for `lu_factor`.
    """
    return _cholesky(a, upper, lapack)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """The pair `(c, lower)` for `cho_solve`: Cholesky's upper factor, or with `lower` the lower one."""
    return cholesky(a, upper=not lower), lower


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """Solves `a @ x = b`, given Cholesky's factor of `a` and whether it is the lower one."""
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("cho_solve: the first argument must be a pair (c, lower), as from cho_factor")
    (factor, lower), (first, second) = c_and_lower, "NC" if c_and_lower[1] else "CN"
    factor, b = ow.as_tensors([factor, b])
    if is_vector := b.shape is not None and b.ndim == 1:  # beside a stack it would not stay one
        b = b[:, None]
    x = solve_triangular(factor, solve_triangular(factor, b, first, lower), second, lower)
    return x[..., 0] if is_vector else x
