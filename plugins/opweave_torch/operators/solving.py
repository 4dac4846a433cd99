"""Linear systems, inverses and determinants, by LU and Cholesky factors."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import cast, choose
from opweave_torch.table import current_call, current_node, expected, operator


def adjoint(a: Tensor) -> Tensor:
    return ow.conj(a.mT) if ow.dtypes.is_complex(a.dtype) else a.mT


def _identity(size: Any, like: Tensor) -> Tensor:
    return ow.broadcast_to(ow.eye(size, dtype=like.dtype), (*like.shape[:-2], size, size))


@operator("aten._linalg_check_errors")
def _(info: Tensor, name: str, *, is_matrix: bool) -> Tensor:
    reason = "not positive-definite" if "cholesky" in name else "singular"
    return ow.required(ow.constant(True), info == 0, f"{name}: a matrix is {reason}")


@operator("aten.linalg_lu_factor_ex")
def _factored(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> list[Tensor]:
    """Return LAPACK's factors, pivots, and `info`, the place of the first zero pivot. Both count from 1."""
    if not pivot:
        raise UnsupportedError("opweave always pivots")
    packed, swaps = ow.linalg.lu_factor(a)
    count = swaps.shape[-1]
    zero = ow.linalg.diagonal(packed) == 0
    first = ow.min(ow.where(zero, ow.positions(count), count), -1, initial=count)
    info = ow.where(first < count, first + 1, 0)
    if check_errors:
        packed = ow.required(packed, info == 0, "linalg.lu_factor_ex: a matrix is singular")
    return [packed, swaps + 1, info]


@operator("aten.linalg_lu")
def _(a: Tensor, *, pivot: bool = True) -> Any:
    if not pivot:
        raise UnsupportedError("opweave always pivots")
    return ow.linalg.lu(a)


@operator("aten.lu_unpack")
def _(packed: Tensor, pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> list[Tensor]:
    rows, count = packed.shape[-2], ow.size_from(min, *packed.shape[-2:])
    permutation = lower = upper = ow.zeros(0, packed.dtype)
    if unpack_data:
        lower = ow.tril(packed[..., :count], -1) + ow.eye(rows, count, dtype=packed.dtype)
        upper = ow.triu(packed[..., :count, :])
    if unpack_pivots:  # a solve with factors that are the identity only swaps the rows
        unmoved = ow.broadcast_to(ow.positions(rows), (*pivots.shape[:-1], rows))
        swaps, identity = cast(unmoved, np.int32).at[..., :count].set(pivots - 1), _identity(rows, packed)
        permutation = ow.linalg.lu_solve((identity, swaps), identity).mT
    return [permutation, lower, upper]


@operator("aten.linalg_lu_solve")
def _(packed: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, **options: bool) -> Tensor:
    factors, turned = (packed, pivots - 1), options["adjoint"]
    if left:
        return ow.linalg.lu_solve(factors, b, 2 * turned)
    return adjoint(ow.linalg.lu_solve(factors, adjoint(b), 2 * (not turned)))


def _factors_for_backward(a: Tensor) -> list[Tensor]:
    """PyTorch factors the transpose of a contiguous real matrix, and its gradient formulas count on that."""
    fake = current_node().args[0].meta["val"]
    packed, pivots, _ = _factored(a.mT if fake.is_contiguous() and not fake.is_complex() else a)
    return [packed, pivots]


@operator("aten._linalg_det")
def _(a: Tensor) -> list[Tensor]:
    return [ow.linalg.det(a), *_factors_for_backward(a)]


@operator("aten._linalg_slogdet")
def _(a: Tensor) -> list[Tensor]:
    return [*ow.linalg.slogdet(a), *_factors_for_backward(a)]


@operator("aten._linalg_solve_ex")
def _(a: Tensor, b: Tensor, *, left: bool = True, check_errors: bool = False) -> list[Tensor]:
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    columns, (packed, pivots, info) = b[..., None] if is_vector else b, _factored(a)
    x = ow.linalg.solve(a, columns) if left else ow.linalg.solve(a.mT, columns.mT).mT
    x = ow.required(x, info == 0, "linalg.solve_ex: a matrix is singular") if check_errors else x
    return [x[..., 0] if is_vector else x, packed, pivots, info]


@operator("aten.linalg_inv_ex")
def _(a: Tensor, *, check_errors: bool = False) -> list[Tensor]:
    x, (_, _, info) = ow.linalg.inv(a), _factored(a)
    return [ow.required(x, info == 0, "linalg.inv_ex: a matrix is singular") if check_errors else x, info]


@operator("aten.linalg_solve_triangular")
def _(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    x = ow.linalg.solve_triangular(a, b if left else b.mT, int(not left), not upper, unitriangular)
    return x if left else x.mT


@operator("aten.triangular_solve")
def _(b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, unit: bool = False) -> list[Tensor]:
    x = ow.linalg.solve_triangular(a, b, int(transpose), not upper, unit)
    return [x, ow.broadcast_to(a, expected()[1].shape)]


def _has_failed(factor: Tensor) -> Tensor:
    return ow.any(ow.isnan(ow.linalg.diagonal(factor)), -1)


def _first_indefinite_minor(a: Tensor, upper: bool, failed: Tensor) -> Tensor:
    """Return LAPACK's `info`, by a bisection that takes no step if all matrices are definite."""
    size = a.shape[-1]
    outermost = ow.maximum(ow.positions((size, 1)), ow.positions(size))

    def halved(bounds: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        definite, indefinite = bounds
        middle = (definite + indefinite) // 2
        minor = ow.where(outermost < middle[..., None, None], a, _identity(size, a))
        fails = _has_failed(ow.linalg.cholesky(minor, upper=upper))
        return ow.where(fails, definite, middle), ow.where(fails, middle, indefinite)

    start = ow.zeros(failed.shape, np.int64), ow.where(failed, cast(size, np.int64), 0)
    _, info = ow.while_loop(lambda bounds: ow.any(bounds[1] - bounds[0] > 1), halved, start)
    return info


def with_hermitian_gradient(a: Tensor) -> Tensor:
    """Return `a`, for an operator that reads one triangle but whose gradient PyTorch spreads over both."""
    if not current_call.get().interpreter.strict:  # PyTorch differentiates
        return a
    fixed = ow.stop_gradient(a)
    change = choose(ow.isfinite(fixed), a - fixed, 0)
    return fixed + (change + adjoint(change)) / 2


def _cholesky(a: Tensor, upper: bool, checked: bool) -> Tensor:
    factor = ow.linalg.cholesky(with_hermitian_gradient(a), upper=upper)
    message = "linalg.cholesky: a matrix is not positive-definite"
    return ow.required(factor, ~_has_failed(factor), message) if checked else factor


@operator("aten.linalg_cholesky_ex")
def _(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> list[Tensor]:
    factor = _cholesky(a, upper, check_errors)
    return [factor, _first_indefinite_minor(ow.stop_gradient(a), upper, _has_failed(factor))]


@operator("aten.cholesky")
def _(a: Tensor, upper: bool = False) -> Tensor:
    return _cholesky(a, upper, checked=True)


@operator("aten.cholesky_solve")
def _(b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    return ow.linalg.cho_solve((factor, not upper), b)


@operator("aten.cholesky_inverse")
def _(factor: Tensor, upper: bool = False) -> Tensor:
    return ow.linalg.cho_solve((factor, not upper), _identity(factor.shape[-1], factor))
