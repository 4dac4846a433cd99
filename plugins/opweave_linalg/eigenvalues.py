"""Eigenvalues and eigenvectors of any square matrix. They have a complex dtype, even if they are real."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg import clusters, phases
from opweave_linalg.clusters import Fraction, differences, on_diagonal, select
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import (
    adjoint,
    conjugated,
    diagonal_of,
    epsilon,
    nan_if_singular,
    one_operand,
    square_size,
)
from opweave_linalg.solving import inv
from opweave_linalg.workspaces import copy_transposed, copy_vector, cost, work, workspaces

_geev = lapack("geev")
_WITH, _WITHOUT = b"VN"  # eigenvectors


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eig(a: Any) -> EigResult:
    """The complex eigenvalues, in no set order, and the eigenvectors as columns of length 1."""
    return EigResult(*_eig(one_operand("eig", a)[0], True))


def eigvals(a: Any) -> Tensor:
    """The eigenvalues of `eig` alone, which take less time."""
    return _eig(one_operand("eigvals", a)[0], False)[0]


@ow.op(name="eig", core_axes=2)
def _eig(a: Tensor, *, vectors: bool) -> tuple[ow.Spec, ow.Spec]:
    """The eigenvalues and eigenvectors of each matrix. Without `vectors`, those have no columns."""
    stack, n, dtype = a.shape[:-2], square_size(a), np.promote_types(a.dtype, np.complex64)
    return ow.Spec((*stack, n), dtype), ow.Spec((*stack, n, n * vectors), dtype)


_eig.prefers_reverse = clusters.with_vectors


@_eig.scratch
def _(a: Tensor, *, vectors: bool) -> list[ow.Spec]:
    n, real = a.shape[-1], ow.dtypes.real_part(a.dtype)
    return workspaces(
        a, ((n, n), a.dtype), ((n * vectors, n), a.dtype), work(a, 4 * n, 3 * n), ((2, n), real)
    )


@_eig.cost
def _(a: Tensor, *, vectors: bool) -> tuple[float, int]:
    return cost(a, 4 if vectors else 2)


@_eig.cpu
def _(a: Any, w: Any, v: Any, matrices: Any, rights: Any, works: Any, reals: Any, *, part: Any) -> None:
    count, n, width = v.shape
    job, size = _WITH if width else _WITHOUT, works.shape[1]
    hold_threads()
    for space in ow.share(part, len(works) if n else 0):
        matrix, right, floats, parts = matrices[space], rights[space], works[space], reals[space]
        for k in ow.share((space, len(works)), count):
            is_valid = copy_transposed(a[k], matrix, False, True)
            if isinstance(floats[0], (np.complex64, np.complex128)):
                is_valid = is_valid and not _geev(
                    "N", job, n, matrix, n, w[k], None, 1, right, n, floats, size, parts
                )
                copy_transposed(right, v[k], False, True)
            else:
                is_valid = is_valid and not _geev(
                    "N", job, n, matrix, n, parts[0], parts[1], None, 1, right, n, floats, size
                )
                for j in range(n if is_valid else 0):
                    # A conjugate pair's vector has its real and imaginary parts in two columns.
                    w[k, j], side = complex(parts[0, j], parts[1, j]), int(np.sign(parts[1, j]))
                    first = min(j, j + side)
                    for i in range(width):
                        v[k, i, j] = complex(right[first, i], side * right[first + abs(side), i])
            if not is_valid:
                copy_vector(w[k], w[k], False)
                copy_transposed(right, v[k], False, False)
    release_threads()


def _with_vectors(y: tuple[Tensor, Tensor], a: Tensor, vectors: bool) -> Tensor:
    """The eigenvectors in the order of the values `y[0]`, which LAPACK may change when it computes them."""
    if vectors:
        return y[1]
    w, v = _eig(a, True)
    return ow.take_along_axis(v, _matching(y[0], w)[..., None, :], -1)


def _matching(values: Tensor, others: Tensor) -> Tensor:
    """For each value in turn, the place of the nearest of `others` that no earlier one has taken."""
    places = ow.positions(values.shape[-1:])
    far = ow.full((*values.shape[:-1], 1), np.inf, ow.dtypes.real_part(values.dtype))  # for a size of 0

    def take(is_taken: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        distances = ow.where(is_taken, np.inf, abs(others - value[..., None]))
        nearest = ow.argmin(ow.concatenate([distances, far], -1), -1)
        return is_taken | (places == nearest[..., None]), nearest

    others = ow.stop_gradient(others)
    _, found = ow.scan(take, ow.zeros(values.shape, bool), ow.moveaxis(ow.stop_gradient(values), -1, 0))
    return ow.moveaxis(found, 0, -1)


def _inverse(v: Tensor) -> Tensor:
    """NaN for a matrix that lacks a full set of eigenvectors, whose derivatives these cannot give."""
    inverse = inv(v)
    return nan_if_singular(inverse, ow.any(abs(inverse) > epsilon(v) ** -0.75, (-2, -1), True))


@_eig.gradient
def _(dy: tuple[Tensor, Tensor], y: tuple[Tensor, Tensor], a: Tensor, *, vectors: bool) -> Tensor:
    (dw, dv), v = map(conjugated, dy), _with_vectors(y, a, vectors)
    if not vectors or clusters.is_unused(dy[1], v):
        return conjugated(adjoint(_inverse(v)) @ (dw[..., None] * adjoint(v)))
    sizes, products = ow.vector_norm(dv, -2), ow.sum(conjugated(v) * dv, -2, True)
    dv = dv - v * ow.real(products) - phases.turning_gradient(v, products)
    fraction = Fraction(conjugated(adjoint(v) @ dv), differences, clusters.sums(sizes))
    (quotient,) = clusters.vector_quotients([fraction], y, dy)
    inner = select(on_diagonal(v.shape[-1]), dw[..., None], conjugated(quotient))
    return conjugated(adjoint(_inverse(v)) @ inner @ adjoint(v))


@_eig.tangent
def _(tangents: tuple[Tensor], y: tuple[Tensor, Tensor], a: Tensor, *, vectors: bool) -> tuple[Any, Any]:
    v = _with_vectors(y, a, vectors)
    inner = _inverse(v) @ tangents[0] @ v
    if not vectors:
        return diagonal_of(inner), None
    fraction = Fraction(inner, differences, ow.vector_norm(inner, (-2, -1), True))
    dv = v @ select(on_diagonal(v.shape[-1]), 0, clusters.tangent_quotient(fraction, y[0]))
    return diagonal_of(inner), dv - v * (
        ow.real(ow.sum(conjugated(v) * dv, -2, True)) + phases.turning(v, dv)
    )


@_eig.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a = rng.normal(size=(3, 3))
    yield ow.Sample(a, vectors=True, expect=tuple(y.astype(complex) for y in np.linalg.eig(a)))
