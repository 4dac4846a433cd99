"""The singular value decomposition."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg import clusters, phases
from opweave_linalg.clusters import Fraction, differences, on_diagonal, select, sums, themselves
from opweave_linalg.hermitian import eigh, eigvalsh
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import adjoint, conjugated, diagonal_of, one_operand, smaller_size
from opweave_linalg.orthogonal import qr
from opweave_linalg.phases import make_largest_real
from opweave_linalg.rotations import is_small, may_be_small, small_svd
from opweave_linalg.workspaces import copy_transposed, copy_vector, cost, work, workspaces

_gesdd = lapack("gesdd")
_WITH, _WITHOUT = b"SN"  # singular vectors
_UNROLLED = 3

Factors = tuple[Tensor, Tensor, Tensor]  # the values, and the left and right vectors as columns


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    lapack: bool = False,
) -> Any:
    """`U`, the singular values `S` in descending order, and `Vh`, with `a == U[:, :k] * S @ Vh[:k]`.

    Without `full_matrices` there are only `k = min(m, n)` vectors, and without `compute_uv` only `S`.
    With `hermitian`, it takes `a` to be Hermitian and reads its lower triangle. `lapack` is as for `eigh`.
    """
    a, dtype = one_operand("svd", a)
    real = ow.dtypes.real_part(dtype)
    if not compute_uv:
        return ow.astype(ow.sort(abs(eigvalsh(a)), descending=True) if hermitian else _svd(a, False)[0], real)
    s, u, v = _by_eigh(a, lapack) if hermitian else _svd(a, True, lapack and may_be_small(a, _UNROLLED))
    if full_matrices:
        u, v = _completed(u), _completed(v)
    return SVDResult(ow.astype(u, dtype), ow.astype(s, real), ow.astype(adjoint(v), dtype))


def svdvals(x: Any, /) -> Tensor:
    """The singular values in descending order."""
    return svd(x, compute_uv=False)


def _by_eigh(a: Tensor, lapack: bool) -> Factors:
    w, v = eigh(a, lapack=lapack)
    order = ow.argsort(abs(w), descending=True)
    w, u = ow.take_along_axis(w, order, -1), ow.take_along_axis(v, order[..., None, :], -1)
    signs = ow.where(w < 0, -1, ow.ones_like(w))
    return w * signs, u, u * signs[..., None, :]


def _completed(vectors: Tensor) -> Tensor:
    """With the rest of an orthonormal basis. LAPACK's own choice of that has no formula to differentiate."""
    size, count = vectors.shape[-2:]
    if size == count:
        return vectors
    basis = ow.concatenate([vectors, qr(vectors, "complete").Q[..., count:]], -1)
    return ow.reshape(basis, (*vectors.shape[:-1], size))


@ow.op(name="svd", core_axes=2)
def _svd(a: Tensor, *, vectors: bool, by_lapack: bool = False) -> list[ow.Spec]:
    """The singular values, and the left and right vectors as columns, of which there may be none."""
    k, stack = smaller_size(a), a.shape[:-2]
    bases = [ow.Spec((*stack, size, k * vectors), a.dtype) for size in a.shape[-2:]]
    return [ow.Spec((*stack, k), ow.dtypes.real_part(a.dtype)), *bases]


_svd.prefers_reverse = clusters.with_vectors


@_svd.scratch
def _(a: Tensor, *, vectors: bool, **_attrs: Any) -> list[ow.Spec]:
    (m, n), k, is_complex = a.shape[-2:], min(a.shape[-2:]), ow.dtypes.is_complex(a.dtype)
    squares = k * k * vectors
    return workspaces(
        a,
        ((n, m), a.dtype),
        ((k * vectors, m), a.dtype),
        ((n, k * vectors), a.dtype),
        work(a, 4 * squares + 10 * k + max(m, n), 3 * k),
        (((7 * squares + 7 * k) * is_complex,), ow.dtypes.real_part(a.dtype)),
        ((8 * k,), np.int32),
    )


@_svd.cost
def _(a: Tensor, *, vectors: bool, **_attrs: Any) -> tuple[float, int]:
    return cost(a, 2 if vectors else 1)


@_svd.cpu
def _(
    a: Any,
    s: Any,
    u: Any,
    v: Any,
    matrices: Any,
    lefts: Any,
    rights: Any,
    works: Any,
    reals: Any,
    integers: Any,
    *,
    part: Any,
) -> None:
    (count, m, n), rank, width = a.shape, s.shape[1], u.shape[2]
    job, size = _WITH if width else _WITHOUT, works.shape[1]
    hold_threads()
    for space in ow.share(part, len(works) if rank else 0):
        matrix, left, right = matrices[space], lefts[space], rights[space]
        floats, ints = works[space], integers[space]
        for k in ow.share((space, len(works)), count):
            is_valid = copy_transposed(a[k], matrix, False, True)
            if isinstance(floats[0], (np.complex64, np.complex128)):
                is_valid = is_valid and not _gesdd(
                    job, m, n, matrix, m, s[k], left, m, right, rank, floats, size, reals[space], ints
                )
                for j in range(width if is_valid else 0):
                    make_largest_real(right[:, j], left[j])
            else:
                is_valid = is_valid and not _gesdd(
                    job, m, n, matrix, m, s[k], left, m, right, rank, floats, size, ints
                )
            copy_vector(s[k], s[k], is_valid)
            copy_transposed(left, u[k], False, is_valid)
            for i in range(n):
                for j in range(width):
                    v[k, i, j] = right[i, j].conjugate() if is_valid else np.nan
    release_threads()


@_svd.lowering
def _(a: Tensor, *, vectors: bool, by_lapack: bool = False) -> Factors | None:
    if by_lapack or not is_small(a, _UNROLLED):
        return None
    s, u, v = small_svd(a)
    return (s, u, v) if vectors else (s, u[..., :0], v[..., :0])


def _is_square(vectors: Tensor) -> bool:
    return vectors.shape[-1] == vectors.shape[-2]


def _joined(u: Tensor, v: Tensor, inner: Tensor, outside: list[Tensor]) -> Tensor:
    """`u @ inner @ v^H`, with the parts `outside` the span of `u` and of `v`, for each that is not square."""
    left = u @ inner if _is_square(u) else u @ inner + outside[0]
    return left @ adjoint(v) if _is_square(v) else left @ adjoint(v) + u @ adjoint(outside[-1])


def _off_diagonal_if_real(quotient: Tensor) -> Tensor:
    """The diagonal of a real skew matrix is zero, also where a singular value is."""
    is_complex = ow.dtypes.is_complex(quotient.dtype)
    return quotient if is_complex else select(on_diagonal(quotient.shape[-1]), 0, quotient)


@_svd.gradient
def _(dy: Factors, y: Factors, a: Tensor, *, vectors: bool, **_attrs: Any) -> Tensor:
    (s, u, v), (ds, du, dv) = y, map(conjugated, dy)
    if not vectors or (clusters.is_unused(dy[1], u) and clusters.is_unused(dy[2], v)):
        return conjugated(_singular_vector_sum(a, ds))
    if ow.dtypes.is_complex(a.dtype):
        products = ow.sum(conjugated(u) * du, -2, True) + ow.sum(conjugated(v) * dv, -2, True)
        dv = dv - phases.turning_gradient(v, products)
    left, right = adjoint(u) @ du, adjoint(v) @ dv
    sizes = ow.vector_norm(du, -2) + ow.vector_norm(dv, -2)
    fractions = [
        Fraction(0.5 * (turns - adjoint(turns)), gap, sums(sizes))
        for turns, gap in ((left + right, differences), (left - right, sums))
    ] + [
        Fraction(gradient - basis @ inside, themselves, themselves(sizes))
        for basis, gradient, inside in ((u, du, left), (v, dv, right))
        if not _is_square(basis)
    ]
    together, apart, *outside = clusters.vector_quotients(fractions, y, dy)
    inner = select(on_diagonal(s.shape[-1]), ds[..., None], together) + _off_diagonal_if_real(apart)
    return conjugated(_joined(u, v, inner, outside))


@_svd.tangent
def _(
    tangents: tuple[Tensor], y: Factors, a: Tensor, *, vectors: bool, **_attrs: Any
) -> tuple[Any, Any, Any]:
    (da,), (s, u, v) = tangents, y if vectors else _svd(a, True)
    if not vectors:
        return ow.real(ow.sum(conjugated(u) * (da @ v), -2)), None, None
    inner, size = adjoint(u) @ (da @ v), ow.vector_norm(da, (-2, -1), True)

    def over(gap: clusters.Gap, numerator: Tensor) -> Tensor:
        return clusters.tangent_quotient(Fraction(numerator, gap, size), s)

    together = select(on_diagonal(s.shape[-1]), 0, over(differences, 0.5 * (inner + adjoint(inner))))
    apart = _off_diagonal_if_real(over(sums, 0.5 * (inner - adjoint(inner))))
    du, dv = u @ (together + apart), v @ (together - apart)
    if not _is_square(u):
        du += over(themselves, da @ v - u @ inner)
    if not _is_square(v):
        dv += over(themselves, adjoint(da) @ u - v @ adjoint(inner))
    if ow.dtypes.is_complex(a.dtype):
        turning = phases.turning(v, dv)
        du, dv = du - u * turning, dv - v * turning
    return ow.real(diagonal_of(inner)), du, dv


@ow.composite(name="singular_vector_sum")
def _singular_vector_sum(a: Tensor, weights: Tensor) -> Tensor:
    """`U diag(weights) V^H` for the singular vectors of `a`. It is the gradient of the singular values."""
    _, u, v = _svd(a, True)
    return (u * weights[..., None, :]) @ adjoint(v)


@_singular_vector_sum.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    # Unlike the rule for singular vectors this one is linear, so forward mode finds the limits too.
    (s, u, v), dy = _svd(a, True), conjugated(dy)
    inner = adjoint(u) @ (dy @ v)
    together, apart, ratios = clusters.weight_quotients([differences, sums, themselves], weights, s)
    is_diagonal = on_diagonal(s.shape[-1])
    apart = apart if ow.dtypes.is_complex(a.dtype) else select(is_diagonal, 0, apart)
    turns = select(is_diagonal, 0, together) * (inner + adjoint(inner)) + apart * (inner - adjoint(inner))
    outside = [(dy @ v - u @ inner) * ratios, (adjoint(dy) @ u - v @ adjoint(inner)) * ratios]
    return conjugated(_joined(u, v, 0.5 * turns, outside)), ow.real(diagonal_of(inner))


@_svd.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a = rng.normal(size=(5, 3))
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    yield ow.Sample(a, vectors=True, expect=(s, u, vh.T))


@_singular_vector_sum.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a, weights = rng.normal(size=(5, 3)), rng.normal(size=3)
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    yield ow.Sample(a, weights, expect=u * weights @ vh)
