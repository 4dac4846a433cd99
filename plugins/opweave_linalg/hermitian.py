"""Eigenvalues and eigenvectors of real symmetric and complex Hermitian matrices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg import clusters, phases
from opweave_linalg.clusters import Fraction, differences, on_diagonal, select
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import adjoint, conjugated, diagonal_of, one_operand, square_size
from opweave_linalg.phases import make_largest_real
from opweave_linalg.rotations import is_small, may_be_small, small_eigh
from opweave_linalg.workspaces import copy_transposed, copy_vector, cost, work, workspaces

_syevd = lapack("syevd", "heevd")
_WITH, _WITHOUT = b"VN"  # eigenvectors
_UNROLLED = 3


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(a: Any, UPLO: str = "L", *, lapack: bool = False) -> EighResult:  # noqa: N803 (NumPy's name)
    """The eigenvalues in ascending order, and the eigenvectors as columns. It reads one triangle of `a`.

    With `lapack`, even a small matrix goes to LAPACK, so that real vectors have its signs.
    """
    a, dtype = one_operand("eigh", a)
    values, vectors = _eigh(_as_lower("eigh", a, UPLO), True, lapack and may_be_small(a, _UNROLLED))
    return EighResult(ow.astype(values, ow.dtypes.real_part(dtype)), ow.astype(vectors, dtype))


def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:  # noqa: N803 (NumPy's name)
    """The eigenvalues of `eigh` alone, which take less time."""
    a, dtype = one_operand("eigvalsh", a)
    return ow.astype(_eigh(_as_lower("eigvalsh", a, UPLO), False)[0], ow.dtypes.real_part(dtype))


def _as_lower(name: str, a: Tensor, triangle: str) -> Tensor:
    if not isinstance(triangle, str):
        raise TypeError(
            f"{name}: the second argument is UPLO, as in NumPy. For SciPy's generalised problem (a, b), take "
            "w = inv(cholesky(b)) and decompose w @ a @ w.T; w.T times its vectors solves yours"
        )
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    return a if triangle in "Ll" else adjoint(a)


def from_lower(a: Tensor) -> Tensor:
    """The Hermitian matrix that the lower triangle of `a` stands for."""
    return select(on_diagonal(a.shape[-1]), ow.real(a), ow.tril(a) + adjoint(ow.tril(a)))


def _onto_lower(gradient: Tensor) -> Tensor:
    """The adjoint of `from_lower`."""
    return select(on_diagonal(gradient.shape[-1]), ow.real(gradient), ow.tril(gradient + adjoint(gradient)))


@ow.op(name="eigh", core_axes=2)
def _eigh(a: Tensor, *, vectors: bool, by_lapack: bool = False) -> tuple[ow.Spec, ow.Spec]:
    """The eigenvalues and eigenvectors for each lower triangle. Without `vectors`, those have no columns."""
    stack, n = a.shape[:-2], square_size(a)
    return ow.Spec((*stack, n), ow.dtypes.real_part(a.dtype)), ow.Spec((*stack, n, n * vectors), a.dtype)


_eigh.prefers_reverse = clusters.with_vectors


@_eigh.scratch
def _(a: Tensor, *, vectors: bool, **_attrs: Any) -> list[ow.Spec]:
    n, is_complex = a.shape[-1], ow.dtypes.is_complex(a.dtype)
    merging = 1 + 6 * n + 2 * n * n * vectors
    return workspaces(
        a,
        ((n, n), a.dtype),
        work(a, merging, n),
        ((merging * is_complex,), ow.dtypes.real_part(a.dtype)),
        ((3 + 5 * n,), np.int32),
    )


@_eigh.cost
def _(a: Tensor, *, vectors: bool, **_attrs: Any) -> tuple[float, int]:
    return cost(a, 1 if vectors else 0.5)


@_eigh.cpu
def _(a: Any, w: Any, v: Any, matrices: Any, works: Any, reals: Any, integers: Any, *, part: Any) -> None:
    count, n, width = v.shape
    job, size = _WITH if width else _WITHOUT, works.shape[1]
    hold_threads()
    for space in ow.share(part, len(works) if n else 0):
        matrix, floats, ints = matrices[space], works[space], integers[space]
        for k in ow.share((space, len(works)), count):
            is_valid = copy_transposed(a[k], matrix, True, True)
            if isinstance(floats[0], (np.complex64, np.complex128)):
                rest = reals[space]
                is_valid = is_valid and not _syevd(
                    job, "L", n, matrix, n, w[k], floats, size, rest, len(rest), ints, len(ints)
                )
                for j in range(width if is_valid else 0):
                    make_largest_real(matrix[j], floats[:0])
            else:
                is_valid = is_valid and not _syevd(
                    job, "L", n, matrix, n, w[k], floats, size, ints, len(ints)
                )
            copy_vector(w[k], w[k], is_valid)
            copy_transposed(matrix, v[k], False, is_valid)
    release_threads()


@_eigh.lowering
def _(a: Tensor, *, vectors: bool, by_lapack: bool = False) -> tuple[Tensor, Tensor] | None:
    if by_lapack or not is_small(a, _UNROLLED):
        return None
    w, v = small_eigh(a)
    return w, v if vectors else v[..., :0]


@_eigh.gradient
def _(
    dy: tuple[Tensor, Tensor], y: tuple[Tensor, Tensor], a: Tensor, *, vectors: bool, **_attrs: Any
) -> Tensor:
    (w, v), (dw, dv) = y, (dy[0], conjugated(dy[1]))
    if not vectors or clusters.is_unused(dy[1], v):
        return conjugated(_onto_lower(_eigenvector_sum(a, dw)))
    if ow.dtypes.is_complex(a.dtype):
        dv = dv - phases.turning_gradient(v, ow.sum(conjugated(v) * dv, -2, True))
    turns = adjoint(v) @ dv
    fraction = Fraction(0.5 * (turns - adjoint(turns)), differences, clusters.sums(ow.vector_norm(dv, -2)))
    (quotient,) = clusters.vector_quotients([fraction], y, dy)
    inner = select(on_diagonal(w.shape[-1]), dw[..., None], quotient)
    return conjugated(_onto_lower(v @ inner @ adjoint(v)))


@_eigh.tangent
def _(
    tangents: tuple[Tensor], y: tuple[Tensor, Tensor], a: Tensor, *, vectors: bool, **_attrs: Any
) -> tuple[Any, Any]:
    da = from_lower(tangents[0])
    w, v = y if vectors else _eigh(a, True)
    if not vectors:
        return ow.real(ow.sum(conjugated(v) * (da @ v), -2)), None
    inner = adjoint(v) @ da @ v
    fraction = Fraction(inner, differences, ow.vector_norm(da, (-2, -1), True))
    dv = v @ select(on_diagonal(w.shape[-1]), 0, clusters.tangent_quotient(fraction, w))
    return ow.real(diagonal_of(inner)), dv - v * phases.turning(v, dv) if ow.dtypes.is_complex(
        a.dtype
    ) else dv


@ow.composite(name="eigenvector_sum")
def _eigenvector_sum(a: Tensor, weights: Tensor) -> Tensor:
    """`V diag(weights) V^H` for the eigenvectors of `a`. It is the gradient of the eigenvalues."""
    v = _eigh(a, True)[1]
    return (v * weights[..., None, :]) @ adjoint(v)


@_eigenvector_sum.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    # Unlike the rule for eigenvectors this one is linear, so forward mode finds the limits too.
    w, v = _eigh(a, True)
    inner = adjoint(v) @ conjugated(dy) @ v
    (slopes,) = clusters.weight_quotients([differences], weights, w)
    turns = select(on_diagonal(w.shape[-1]), 0, slopes) * inner
    return conjugated(_onto_lower(v @ turns @ adjoint(v))), ow.real(diagonal_of(inner))


@_eigh.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a = rng.normal(size=(5, 5))
    yield ow.Sample(a, vectors=True, expect=tuple(np.linalg.eigh(a)))


@_eigenvector_sum.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a, weights = rng.normal(size=(5, 5)), rng.normal(size=5)
    v = np.linalg.eigh(a).eigenvectors
    yield ow.Sample(a, weights, expect=v * weights @ v.T)
