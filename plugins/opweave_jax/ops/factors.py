"""What JAX's factorisations have that those of `ow.linalg` lack: permutations, and one-sided gradients.

opweave's gradient for a Hermitian matrix lies in the triangle that was read. JAX's lies in both, and is not
Hermitian itself. The two agree for a matrix that was made Hermitian by a mean with its adjoint.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

_UNROLLED = 4  # rows up to which a permutation is written out as comparisons


def conjugated(x: Tensor) -> Tensor:
    return ow.conj(x) if ow.dtypes.is_complex(x.dtype) else x


def adjoint(x: Tensor) -> Tensor:
    return conjugated(ow.matrix_transpose(x))


@ow.op(core_axes=1)
def permutation_of(pivots: Tensor, *, size: int, inverse: bool = False) -> ow.Spec:
    """The order of `size` rows after each row `i` in turn is swapped with row `pivots[i]`, or its inverse."""
    if pivots.dtype != np.int32:
        raise TypeError(f"the pivots must be int32, not {pivots.dtype}")
    return ow.Spec((*pivots.shape[:-1], size), np.int32)


@permutation_of.cpu
def _(pivots: Any, out: Any, *, inverse: bool) -> None:
    size = out.shape[1]
    steps = min(pivots.shape[1], size)
    for s in range(len(out)):
        for i in range(size):
            out[s, i] = i
        for step in range(steps):
            i = steps - 1 - step if inverse else step
            other = pivots[s, i]
            if 0 <= other < size:
                out[s, i], out[s, other] = out[s, other], out[s, i]


@permutation_of.cost
def _(pivots: Tensor, *, size: int, inverse: bool) -> tuple[float, int]:
    return 8 * size * math.prod(pivots.shape[:-1]), 1


@permutation_of.lowering
def _(pivots: Tensor, *, size: int, inverse: bool) -> Tensor | None:
    if size > _UNROLLED:
        return None
    rows = ow.broadcast_to(ow.arange(size, dtype=np.int32), (*pivots.shape[:-1], size))
    for i in range(min(pivots.shape[-1], size))[:: 1 if inverse else -1]:
        other = pivots[..., i, None]
        other = ow.where((other >= 0) & (other < size), other, i)
        rows = ow.where(rows == i, other, ow.where(rows == other, i, rows))
    return rows


@permutation_of.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    pivots, order = np.array([2, 2, 3], np.int32), np.array([2, 0, 3, 1, 4], np.int32)
    for size in (4, 5):
        yield Sample(pivots, size=size, expect=order[:size])
        yield Sample(pivots, size=size, inverse=True, expect=np.argsort(order[:size]).astype(np.int32))


@ow.composite
def one_sided_cholesky(a: Tensor) -> Tensor:
    """Cholesky's lower factor `L`, whose tangent is `L` times the lower half of `L⁻¹ da L⁻ᴴ`."""
    return ow.linalg.cholesky(a, lapack=True)


@one_sided_cholesky.gradient
def _(dy: Tensor, y: Tensor, _a: Tensor) -> Tensor:
    n = y.shape[-1]
    half = (ow.matrix_transpose(y) @ dy) * (ow.tri(n, dtype=y.dtype) - ow.eye(n, dtype=y.dtype) / 2)
    left = ow.linalg.solve_triangular(y, half, "T", lower=True)
    return ow.matrix_transpose(ow.linalg.solve_triangular(y, ow.matrix_transpose(left), "C", lower=True))


@ow.composite
def one_sided_eigh(a: Tensor, *, lower: bool) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors `V` of one triangle, whose tangents come from `Vᴴ da V`."""
    values, vectors = ow.linalg.eigh(a, "L" if lower else "U", lapack=True)
    return values, vectors


@one_sided_eigh.gradient
def _(dys: tuple[Tensor, Tensor], ys: tuple[Tensor, Tensor], _a: Tensor, *, lower: bool) -> Tensor:
    (dw, dv), (w, v) = dys, ys
    diagonal, turns = ow.eye(w.shape[-1], dtype=bool), ow.matrix_transpose(v) @ dv
    gaps = w[..., None, :] - w[..., None]
    gaps = ow.where(ow.routing(diagonal | ((gaps == 0) & (turns == 0))), 1, gaps)
    return (
        conjugated(v) @ ow.where(ow.routing(diagonal), dw[..., None], turns / gaps) @ ow.matrix_transpose(v)
    )


@one_sided_eigh.tangent
def _(tangents: tuple[Tensor], ys: tuple[Tensor, Tensor], _a: Tensor, *, lower: bool) -> Any:
    w, v = ys
    diagonal, inner = ow.eye(w.shape[-1], dtype=bool), adjoint(v) @ tangents[0] @ v
    gaps = ow.where(ow.routing(diagonal), math.inf, w[..., None, :] - w[..., None])
    return ow.real(ow.linalg.diagonal(inner)), v @ (inner * (1 / gaps))


@one_sided_cholesky.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([[4.0, 2], [2, 10]]), expect=np.array([[2.0, 0], [1, 3]]))


@one_sided_eigh.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = rng.normal(size=(5, 5))
    yield Sample(a, lower=True, expect=tuple(np.linalg.eigh(a)))


# Their gradients hold only along Hermitian directions, and differences move one element at a time.
one_sided_cholesky.check_only(order=0)
one_sided_eigh.check_only(order=0)
