"""Least squares, the pseudo-inverse and the rank. All count singular values under a cutoff as zero."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.clusters import select, themselves
from opweave_linalg.hermitian import from_lower
from opweave_linalg.operands import adjoint, conjugated, one_operand, result_dtype
from opweave_linalg.singular import svd


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(a: Any, b: Any, rcond: Any = None) -> LstsqResult:
    """The shortest `x` that minimises `norm(a @ x - b)`, its squared residuals, the rank and `svdvals`.

    Singular values up to `rcond` times the largest count as zero. The residuals are empty unless `a` is tall.
    """
    a, b = ow.as_tensors([a, b])
    a, dtype = one_operand("lstsq", ow.astype(a, result_dtype(a, b)))
    if b.ndim == 0:
        raise ow.ShapeError("lstsq: b must be a vector or a matrix, not a scalar")
    columns, (m, n) = ow.astype(b[:, None] if b.ndim == 1 else b, a.dtype), a.shape[-2:]
    ow.same_size(m, columns.shape[-2], "lstsq: a has {} rows but b has {}")
    is_negative = isinstance(rcond, int | float) and rcond < 0
    rtol = _tolerance(a, np.finfo(a.dtype).eps if is_negative else rcond)
    x = _least_squares(a, columns, rtol, False, False, rcond is not None and not is_negative)
    misses = a @ x - columns
    squares = ow.sum(ow.real(conjugated(misses) * misses), -2)[
        ..., : ow.size_from(_if_tall, m, n, x.shape[-1])
    ]
    s, real = svd(a, False).S, ow.dtypes.real_part(dtype)
    return LstsqResult(
        ow.astype(x[..., 0] if b.ndim == 1 else x, dtype),
        ow.astype(squares, real),
        ow.astype(_rank(s, _cutoff(s, rtol)), np.int32),
        ow.astype(s, real),
    )


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    """The Moore-Penrose pseudo-inverse.

    Singular values up to `rtol` (also named `rcond`) times the largest count as zero. By default that is
    `max(m, n)` times the dtype's epsilon.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: rcond and rtol mean the same: give only one of them")
    (a, dtype), given = one_operand("pinv", a), rtol if rcond is None else rcond
    m, n = a.shape[-2:]
    is_wide = isinstance(m - n, int) and m < n  # the identity takes the smaller size
    identity = ow.eye(m if is_wide else n, dtype=a.dtype)
    a, rtol = from_lower(a) if hermitian else a, _tolerance(a, given)
    x = _least_squares(a, identity, rtol, not is_wide, bool(hermitian), given is not None)
    return ow.astype(x if is_wide else adjoint(x), dtype)


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:  # noqa: N803
    """How many singular values exceed `tol`, or `rtol` times the largest, as in `pinv`.

    It is -1 for a matrix with NaN or infinity.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give only one of tol and rtol")
    a = ow.as_tensor(A)
    if a.ndim < 2:
        return ow.astype(ow.any(a != 0), np.int64)
    a, _ = one_operand("matrix_rank", a if ow.dtypes.is_inexact(a.dtype) else ow.astype(a, np.float64))
    s = svd(a, compute_uv=False, hermitian=hermitian)
    return _rank(s, _cutoff(s, _tolerance(a, rtol)) if tol is None else ow.astype(tol, s.dtype)[..., None])


@ow.size_function
def _if_tall(m: int, n: int, count: int) -> int:
    return count if m > n else 0


def _tolerance(a: Tensor, rtol: Any) -> Tensor:
    real = ow.dtypes.real_part(a.dtype)
    if rtol is None:
        return ow.constant(ow.size_from(max, *a.shape[-2:]), real) * float(np.finfo(real).eps)
    return ow.astype(rtol, real)


def _cutoff(s: Tensor, rtol: Tensor) -> Tensor:
    return rtol[..., None] * ow.vector_norm(s, -1, True, math.inf)


def _rank(s: Tensor, cutoff: Tensor) -> Tensor:
    return ow.where(ow.any(ow.isnan(s), -1), -1, ow.sum(s > cutoff, -1))


@ow.composite(name="least_squares")
def _least_squares(
    a: Tensor, b: Tensor, rtol: Tensor, *, of_adjoint: bool, hermitian: bool, truncates: bool
) -> Tensor:
    """The pseudo-inverse of `a`, or if `of_adjoint` that of its conjugate transpose, times `b`.

    With `truncates`, the singular values under the cutoff may be more than rounding errors.
    """
    u, s, vh = svd(a, False, hermitian=hermitian)
    first, second = (vh, u) if of_adjoint else (adjoint(u), adjoint(vh))
    return second @ (ow.where(s <= _cutoff(s, rtol), 0, 1 / s)[..., None] * (first @ b))


@_least_squares.gradient
def _(
    dx: Tensor, x: Tensor, a: Tensor, b: Tensor, rtol: Tensor, *, of_adjoint: bool, **attrs: bool
) -> tuple[Tensor, Tensor, None]:
    # Golub and Pereyra's formula. It needs no singular vectors, so repeated values do it no harm.
    def solved(right: Tensor, *, flipped: bool) -> Tensor:
        return _least_squares(a, right, rtol, of_adjoint != flipped, **attrs)

    matrix, dx = adjoint(a) if of_adjoint else a, conjugated(dx)
    db = solved(dx, flipped=True)
    da = (
        (b - matrix @ x) @ adjoint(solved(db, flipped=False))
        + solved(x, flipped=True) @ adjoint(dx - adjoint(matrix) @ db)
        - db @ adjoint(x)
    )
    da = adjoint(da) if of_adjoint else da
    if attrs["truncates"]:
        da += _through_truncation(da, a, rtol, attrs["hermitian"])
    return conjugated(da), conjugated(db), None


def _through_truncation(gradient: Tensor, a: Tensor, rtol: Tensor, hermitian: bool) -> Tensor:
    """What the turning of the dropped singular vectors adds to the gradient of the truncated matrix."""
    u, s, vh = svd(a, False, hermitian=hermitian)
    is_dropped = themselves(s <= _cutoff(s, rtol))
    low, high = ow.minimum(themselves(s), s[..., None]), ow.maximum(themselves(s), s[..., None])
    inner, ratio = adjoint(u) @ gradient @ adjoint(vh), low / high
    crosses = is_dropped != ow.matrix_transpose(is_dropped)
    weight, ratio = select(crosses, ratio / (1 - ratio * ratio), 0), select(crosses, ratio, 0)
    return ow.where(ow.any(is_dropped, -1, True), u @ (weight * (ratio * inner + adjoint(inner))) @ vh, 0)


@_least_squares.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    attrs = dict.fromkeys(("of_adjoint", "hermitian", "truncates"), False)
    yield ow.Sample(a, b, 1e-6, expect=np.linalg.lstsq(a, b)[0], **attrs)
