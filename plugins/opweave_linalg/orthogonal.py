"""The QR decomposition, by Householder reflections."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.clusters import on_diagonal, select
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import UNROLLED, adjoint, conjugated, one_operand, smaller_size
from opweave_linalg.rotations import is_small, small_qr
from opweave_linalg.solving import solve
from opweave_linalg.triangular import solve_triangular
from opweave_linalg.workspaces import copy_transposed, cost, work, workspaces

_geqrf, _orgqr = lapack("geqrf"), lapack("orgqr", "ungqr")
_MODES = ("reduced", "complete", "r", "raw")


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def qr(a: Any, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and an upper triangular `R` whose product is `a`.

    `Q` has `min(m, n)` columns, or `m` in the mode "complete". The mode "r" gives `R` alone. The mode
    "raw" gives LAPACK's reflections, transposed, and their weights; it has no gradient.
    """
    if mode not in _MODES:
        raise ValueError(f"qr: mode must be one of {_MODES}, not {mode!r}")
    a, dtype = one_operand("qr", a)
    if mode == "raw":
        return tuple(ow.astype(y, dtype) for y in _reflections(a))
    q, r = (ow.astype(y, dtype) for y in _qr(a, mode))
    return r if mode == "r" else QRResult(q, r)


@ow.op(name="qr", core_axes=2)
def _qr(a: Tensor, *, mode: str) -> tuple[ow.Spec, ow.Spec]:
    """The factors Q and R of each matrix. In the mode "r", Q has no columns."""
    width = smaller_size(a) if mode != "complete" else a.shape[-2]
    *stack, m, n = a.shape
    return ow.Spec((*stack, m, 0 if mode == "r" else width), a.dtype), ow.Spec((*stack, width, n), a.dtype)


@_qr.scratch
def _(a: Tensor, *, mode: str) -> list[ow.Spec]:
    m, n = a.shape[-2:]
    columns = max(m, n) if mode == "complete" else n
    return workspaces(a, ((columns, m), a.dtype), ((min(m, n),), a.dtype), work(a, 0, columns))


@_qr.cost
def _(a: Tensor, *, mode: str) -> tuple[float, int]:
    return cost(a, 0.2)


@_qr.cpu
def _(a: Any, q: Any, r: Any, matrices: Any, all_weights: Any, works: Any, *, part: Any) -> None:
    count, m, n = a.shape
    width, size = q.shape[2], works.shape[1]
    hold_threads()
    for space in ow.share(part, len(works)):
        matrix, weights = matrices[space], all_weights[space]
        for k in ow.share((space, len(works)), count):
            is_valid = copy_transposed(a[k], matrix[:n], False, True)
            if is_valid and m > 0:
                _geqrf(m, n, matrix, m, weights, works[space], size)
            copy_transposed(matrix, r[k], True, is_valid)
            if is_valid and width > 0:
                _orgqr(m, width, len(weights), matrix, m, weights, works[space], size)
            copy_transposed(matrix, q[k], False, is_valid)
    release_threads()


@_qr.lowering
def _(a: Tensor, *, mode: str) -> tuple[Tensor, Tensor] | None:
    if not is_small(a, UNROLLED):
        return None
    q, r = small_qr(a, a.shape[-2] if mode == "complete" else smaller_size(a))
    return q[..., :0] if mode == "r" else q, r


@_qr.gradient
def _(dy: tuple[Tensor, Tensor], y: tuple[Tensor, Tensor], a: Tensor, *, mode: str) -> Tensor:
    (q, r), (dq, dr), k = y, map(conjugated, dy), smaller_size(a)
    if mode == "r":
        q = _qr(a, "reduced")[0]
        dq = ow.zeros_like(q)
    if mode == "complete" and k != a.shape[-2]:
        dq = dq[..., :k] + _through_complement(q[..., :k], q[..., k:], dq[..., k:])
        q, r, dr = q[..., :k], r[..., :k, :], dr[..., :k, :]
    if k == a.shape[-1]:
        return conjugated(_tall_gradient(q, r, dq, dr))
    # The columns past the square are Q times those of R.
    rest = dr[..., k:]
    square = _tall_gradient(q, r[..., :k], dq + a[..., k:] @ adjoint(rest), dr[..., :k])
    return conjugated(ow.concatenate([square, q @ rest], -1))


def _tall_gradient(q: Tensor, r: Tensor, dq: Tensor, dr: Tensor) -> Tensor:
    m = r @ adjoint(ow.triu(dr)) - adjoint(dq) @ q
    hermitian = select(on_diagonal(m.shape[-1]), ow.real(m), ow.tril(m) + adjoint(ow.tril(m)))
    return adjoint(solve_triangular(r, adjoint(dq + q @ hermitian)))


def _through_complement(q: Tensor, rest: Tensor, gradient: Tensor) -> Tensor:
    """The gradient that the last columns of a complete Q pass to its first.

    The reflections leave the columns of `[-z; I]` in place, which tells how `rest` turns within its span.
    """
    k = q.shape[-1]
    z = solve(adjoint(q[..., :k, :]) - ow.eye(k, dtype=q.dtype), adjoint(q[..., k:, :]))
    # Where a column was zero below the diagonal already, `rest` jumps and only its span has a derivative.
    is_smooth = ow.all(abs(z) < float(np.finfo(q.dtype).eps) ** -0.5, (-2, -1), True)
    z = adjoint(ow.where(is_smooth, z, 0))
    turned = adjoint(rest) @ (gradient @ z)
    return rest @ (turned - adjoint(gradient) @ (q + rest @ z)) - q @ (adjoint(z) @ turned)


@_qr.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a = rng.normal(size=(5, 3))
    yield ow.Sample(a, mode="reduced", expect=tuple(np.linalg.qr(a)))


@ow.op(name="qr_reflections", core_axes=2)
def _reflections(a: Tensor) -> tuple[ow.Spec, ow.Spec]:
    """The transpose of each matrix's R with a reflection below each diagonal element, and their weights."""
    *stack, m, n = a.shape
    return ow.Spec((*stack, n, m), a.dtype), ow.Spec((*stack, smaller_size(a)), a.dtype)


@_reflections.scratch
def _(a: Tensor) -> list[ow.Spec]:
    return workspaces(a, work(a, 0, a.shape[-1]))


@_reflections.cost
def _(a: Tensor) -> tuple[float, int]:
    return cost(a, 0.1)


@_reflections.cpu
def _(a: Any, packed: Any, weights: Any, works: Any, *, part: Any) -> None:
    count, m, n = a.shape
    hold_threads()
    for space in ow.share(part, len(works)):
        for k in ow.share((space, len(works)), count):
            copy_transposed(a[k], packed[k], False, True)
            if m > 0 and n > 0:
                _geqrf(m, n, packed[k], m, weights[k], works[space], works.shape[1])
    release_threads()


@_reflections.gradient
def _(_dys: Any, _ys: Any, _a: Tensor) -> NoReturn:
    raise ow.GradientError('qr: the mode "raw" has no gradient; use "reduced"')


@_reflections.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    for shape in [(5, 3), (2, 3, 4)]:
        a = rng.normal(size=shape)
        yield ow.Sample(a, expect=tuple(np.linalg.qr(a, "raw")))


_reflections.check_only(order=0)
