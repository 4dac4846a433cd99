"""Orthogonal factors, singular values, eigenvalues, and functions of a matrix."""

import operator as python_operator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_torch.errors import UnsupportedError
from opweave_torch.operators.operands import cast, choose
from opweave_torch.operators.solving import adjoint, with_hermitian_gradient
from opweave_torch.table import current_call, current_node, operator


def _leave_to_pytorch(reason: str) -> None:
    """Keep a program's results as they were, where ours would be as right but not the same."""
    if not current_call.get().interpreter.strict:
        raise UnsupportedError(reason)


def _leave_signs_to_pytorch(*vectors: int) -> None:
    """The signs of these results are arbitrary. They matter unless only a gradient formula reads them."""
    for user in current_node().users:
        if user.target is python_operator.getitem and user.args[1] in vectors and _is_read_forward(user):
            _leave_to_pytorch("opweave's vectors may have other signs")


def _is_read_forward(node: Any) -> bool:
    return any(
        _is_read_forward(user)
        if str(user.target) in ("aten.detach.default", "aten.alias.default")
        else user.meta.get("partitioner_tag") != "is_backward"
        for user in node.users
    )


@operator("aten.linalg_qr")
def _(a: Tensor, mode: str = "reduced") -> Any:
    return [ow.zeros(0, a.dtype), ow.linalg.qr(a, mode)] if mode == "r" else ow.linalg.qr(a, mode)


@operator("aten._linalg_svd")
def _(a: Tensor, full_matrices: bool = False, compute_uv: bool = True, *, driver: Any = None) -> Any:
    if not compute_uv:
        return [ow.zeros(0, a.dtype), ow.linalg.svdvals(a), ow.zeros(0, a.dtype)]
    _leave_signs_to_pytorch(0, 2)
    return ow.linalg.svd(a, full_matrices)


@operator("aten._linalg_eigh")
def _(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Any:
    a = with_hermitian_gradient(a)
    if not compute_v:
        return [ow.linalg.eigvalsh(a, triangle.upper()), ow.zeros(0, a.dtype)]
    _leave_signs_to_pytorch(1)
    return ow.linalg.eigh(a, triangle.upper())


@operator("aten.linalg_eig")
def _(a: Tensor) -> Any:
    _leave_to_pytorch("opweave's eigenvalues may come in another order")
    return ow.linalg.eig(a)


@operator("aten._linalg_eigvals")
def _(a: Tensor) -> Tensor:
    _leave_to_pytorch("opweave's eigenvalues may come in another order")
    return ow.linalg.eigvals(a)


@operator("aten.linalg_matrix_exp")
def _(a: Tensor) -> Tensor:
    return ow.linalg.expm(a)


@operator("aten.linalg_pinv.atol_rtol_tensor")
def _(
    a: Tensor, *, atol: Tensor | None = None, rtol: Tensor | None = None, hermitian: bool = False
) -> Tensor:
    real = ow.dtypes.real_part(a.dtype)
    absolute = cast(0 if atol is None else atol, real)
    rounding = cast(ow.size_from(max, *a.shape[-2:]), real) * float(np.finfo(real).eps)
    relative = choose(absolute > 0, 0, rounding) if rtol is None else cast(rtol, real)
    if atol is not None:
        fixed = ow.stop_gradient(a)
        sizes = abs(ow.linalg.eigvalsh(fixed)) if hermitian else ow.linalg.svdvals(fixed)
        largest = ow.max(sizes, -1, initial=0)
        relative = ow.maximum(relative, choose(largest > 0, absolute / largest, 0))
    return ow.linalg.pinv(with_hermitian_gradient(a) if hermitian else a, hermitian=hermitian, rtol=relative)


def _reflected(reflectors: Tensor, weights: Tensor, b: Tensor, *, turned: bool = False) -> Tensor:
    """Return `Q @ b`, or its adjoint's, for LAPACK's reflections in the compact form `Q = I - V T V*`."""
    rows, count = reflectors.shape[-2], weights.shape[-1]
    v = ow.tril(reflectors[..., :count], -1) + ow.eye(rows, count, dtype=b.dtype)
    # T is the inverse of this unit triangle, times the weights, of which some may be 0.
    triangle = weights[..., None] * (adjoint(v) @ v)
    t = ow.linalg.solve_triangular(triangle, ow.diag_embed(weights), unit_diagonal=True)
    return b - v @ ((adjoint(t) if turned else t) @ (adjoint(v) @ b))


@operator("aten.linalg_householder_product")
def _(reflectors: Tensor, weights: Tensor) -> Tensor:
    rows, columns = reflectors.shape[-2:]
    return _reflected(reflectors, weights, ow.eye(rows, columns, dtype=reflectors.dtype))


@operator("aten.ormqr")
def _(reflectors: Tensor, weights: Tensor, b: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    if left:
        return _reflected(reflectors, weights, b, turned=transpose)
    return adjoint(_reflected(reflectors, weights, adjoint(b), turned=not transpose))
