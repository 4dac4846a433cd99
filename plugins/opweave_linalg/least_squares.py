"""Least squares, the pseudo-inverse and the rank. All count singular values under a cutoff as zero."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.clusters import select, themselves
from opweave_linalg.hermitian import from_lower
from opweave_linalg.operands import adjoint, conjugated, epsilon, one_operand, result_dtype
from opweave_linalg.orthogonal import qr
from opweave_linalg.singular import svd
from opweave_linalg.triangular import solve_triangular

_LEAST_FOR_QR = 8  # columns; with fewer, an SVD costs about as much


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
    x, rank = _lstsq(a, columns, rtol, rcond is not None and not is_negative)
    misses = a @ x - columns
    squares = ow.sum(ow.real(conjugated(misses) * misses), -2)[
        ..., : ow.size_from(_if_tall, m, n, x.shape[-1])
    ]
    real = ow.dtypes.real_part(dtype)
    s = svd(a, compute_uv=False) if _begins_with_qr(a, columns) else svd(a, False).S
    return LstsqResult(
        ow.astype(x[..., 0] if b.ndim == 1 else x, dtype),
        ow.astype(squares, real),
        ow.astype(rank, np.int32),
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
    x = _pinv_product(a, identity, rtol, not is_wide, bool(hermitian), given is not None)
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
    a, _ = one_operand("matrix_rank", a)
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


def _begins_with_qr(a: Tensor, b: Tensor) -> bool:
    m, n = a.shape[-2:]
    is_known = all(isinstance(size, int) for size in (m, n, b.shape[-1]))
    return is_known and a.shape[:-2] == b.shape[:-2] and m >= n >= max(_LEAST_FOR_QR, b.shape[-1])


@ow.composite(name="lstsq")
def _lstsq(a: Tensor, b: Tensor, rtol: Tensor, *, truncates: bool) -> tuple[Tensor, Tensor]:
    """The solution and the rank. A large matrix takes an SVD only if its QR leaves its rank in doubt."""

    def by_svd(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        s = svd(a, False).S
        return _pinv_product(a, b, rtol, False, False, truncates), _rank(s, _cutoff(s, rtol))

    if not _begins_with_qr(a, b):
        return by_svd(a, b)
    # The columns of R past those of `a` are Q^H b. A column of `b` that is not finite spoils only itself.
    n, poison = a.shape[-1], ow.sum(b - b, -2, True)
    both = qr(ow.concatenate([a, ow.where(poison == 0, b, 0)], -1), "r")
    r, rotated = both[..., :n, :n], both[..., :n, n:] + poison
    inverse = solve_triangular(r, ow.eye(n, dtype=r.dtype))
    condition = ow.vector_norm(r, (-2, -1)) * ow.vector_norm(inverse, (-2, -1))  # at least the true one
    is_full = condition * ow.maximum(rtol, epsilon(r)) < 0.5

    def by_substitution(r: Tensor, rotated: Tensor) -> tuple[Tensor, Tensor]:
        return solve_triangular(r, rotated), ow.full(is_full.shape, n, np.int64)

    return ow.cond(ow.all(is_full), by_substitution, by_svd, r, rotated)


@_lstsq.gradient
def _(
    dy: tuple[Tensor, Tensor],
    y: tuple[Tensor, Tensor],
    a: Tensor,
    b: Tensor,
    rtol: Tensor,
    *,
    truncates: bool,
) -> Any:
    return _product_gradient(dy[0], y[0], a, b, rtol, of_adjoint=False, hermitian=False, truncates=truncates)


@ow.composite(name="pinv_product")
def _pinv_product(
    a: Tensor, b: Tensor, rtol: Tensor, *, of_adjoint: bool, hermitian: bool, truncates: bool
) -> Tensor:
    """The pseudo-inverse of `a`, or if `of_adjoint` that of its conjugate transpose, times `b`.

    With `truncates`, the singular values under the cutoff may be more than rounding errors.
    """
    u, s, vh = svd(a, False, hermitian=hermitian)
    first, second = (vh, u) if of_adjoint else (adjoint(u), adjoint(vh))
    return second @ (ow.where(s <= _cutoff(s, rtol), 0, 1 / s)[..., None] * (first @ b))


@_pinv_product.gradient
def _product_gradient(
    dx: Tensor, x: Tensor, a: Tensor, b: Tensor, rtol: Tensor, *, of_adjoint: bool, **attrs: bool
) -> tuple[Tensor, Tensor, None]:
    # Golub and Pereyra's formula. It needs no singular vectors, so repeated values do it no harm.
    def solved(right: Tensor, *, flipped: bool) -> Tensor:
        return _pinv_product(a, right, rtol, of_adjoint != flipped, **attrs)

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


@_lstsq.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    yield ow.Sample(a, b, 1e-6, truncates=False, expect=(np.linalg.lstsq(a, b)[0], np.array(3)))


@_pinv_product.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a, b = rng.normal(size=(5, 3)), rng.normal(size=(5, 2))
    attrs = dict.fromkeys(("of_adjoint", "hermitian", "truncates"), False)
    yield ow.Sample(a, b, 1e-6, expect=np.linalg.lstsq(a, b)[0], **attrs)
