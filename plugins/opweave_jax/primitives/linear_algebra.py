"""Factorisations and solves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.extend.core import DropVar

import opweave as ow
from opweave import Tensor
from opweave_jax.errors import UnsupportedError
from opweave_jax.ops.factors import conjugated, one_sided_cholesky, one_sided_eigh, permutation_of
from opweave_jax.ops.lapack import lapack_routine
from opweave_jax.primitives.known import known_number
from opweave_jax.table import primitive


def _is_symmetrized(a: Tensor) -> bool:
    """Say whether `a` is `(x + x.conj().mT) / 2`."""
    if a.op is not ow.divide or a.inputs[0].op is not ow.add or known_number(a.inputs[1]) != 2:
        return False
    x, other = a.inputs[0].inputs
    if ow.dtypes.is_complex(a.dtype):
        if other.op is not ow.conj:
            return False
        (other,) = other.inputs
    swapped = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    return other.op is ow.transpose and other.inputs[0] is x and other.attrs["axes"] == swapped


def _on_host(routine: str, operands: Sequence[Tensor], variables: Sequence[Any]) -> list[Tensor]:
    results = [(v.aval.shape[operands[0].ndim - 2 :], v.aval.dtype.name) for v in variables]
    return list(lapack_routine(operands, routine, results))


def _refuse_subset(equation: Any, count: int) -> None:
    if equation.params["subset_by_index"] not in (None, (0, count)):
        raise UnsupportedError("subset_by_index is not supported, as on JAX's CPU")


@primitive("cholesky")
def _(_equation: Any, a: Tensor) -> Tensor:
    return ow.linalg.cholesky(a, lapack=True) if _is_symmetrized(a) else one_sided_cholesky(a)


@primitive("lu")
def _(_equation: Any, a: Tensor) -> list[Tensor]:
    factors, pivots = ow.linalg.lu_factor(a, lapack=True)
    return [factors, pivots, permutation_of(pivots, a.shape[-2])]


@primitive("lu_pivots_to_permutation")
def _(equation: Any, pivots: Tensor) -> Tensor:
    return permutation_of(pivots, equation.params["permutation_size"])


@primitive("triangular_solve")
def _(equation: Any, a: Tensor, b: Tensor) -> Tensor:
    options = equation.params
    turn = ow.as_tensor if options["left_side"] else ow.matrix_transpose  # x @ a = b is a.T @ x.T = b.T
    trans = "T" if options["transpose_a"] == options["left_side"] else "N"
    a = conjugated(a) if options["conjugate_a"] else a
    return turn(ow.linalg.solve_triangular(a, turn(b), trans, options["lower"], options["unit_diagonal"]))


@primitive("tridiagonal_solve")
def _(equation: Any, *operands: Tensor) -> Tensor:
    if equation.params.get("perturb_singular"):
        raise UnsupportedError("perturb_singular is not supported")
    return ow.linalg.tridiagonal_solve(*operands)


@primitive("qr")
def _(equation: Any, a: Tensor) -> list[Tensor]:
    mode = "complete" if equation.params["full_matrices"] else "reduced"
    if not equation.params["pivoting"]:
        return list(ow.linalg.qr(a, mode))
    free = ow.zeros((*a.shape[:-2], a.shape[-1]), np.int32)
    results = [(a.shape[-2:], a.dtype.name), (a.shape[-1:], "int32")]
    columns = ow.maximum(lapack_routine([ow.stop_gradient(a), free], "geqp3", results)[1] - 1, 0)
    return [*ow.linalg.qr(ow.take_along_axis(a, columns[..., None, :], -1), mode), columns]


@primitive("eigh")
def _(equation: Any, a: Tensor) -> list[Tensor]:
    _refuse_subset(equation, a.shape[-1])
    lower = bool(equation.params["lower"])
    if not _is_symmetrized(a):
        return list(one_sided_eigh(a, lower))[::-1]
    is_unused = isinstance(equation.outvars[0], DropVar)
    if is_unused and not ow.importing.are_differentiated([a])[0]:  # a derivative needs the vectors anyway
        return [ow.zeros_like(a), ow.linalg.eigvalsh(a)]
    return list(ow.linalg.eigh(a, lapack=not is_unused))[::-1]


@primitive("eig")
def _(equation: Any, a: Tensor) -> list[Tensor]:
    left, right = equation.params["compute_left_eigenvectors"], equation.params["compute_right_eigenvectors"]
    if not (left or right):
        return [ow.linalg.eigvals(a)]
    values, vectors = ow.linalg.eig(a)
    return [
        values,
        *(_on_host("left eigenvectors", [a], equation.outvars[1:2]) if left else ()),
        *[vectors] * right,
    ]


@primitive("svd")
def _(equation: Any, a: Tensor) -> list[Tensor]:
    _refuse_subset(equation, min(a.shape[-2:]))
    if not equation.params["compute_uv"]:
        return [ow.linalg.svdvals(a)]
    u, s, vh = ow.linalg.svd(a, equation.params["full_matrices"], lapack=True)
    return [s, u, vh]


@primitive("geqrf")
def _(_equation: Any, a: Tensor) -> list[Tensor]:
    packed, weights = ow.linalg.qr(a, "raw")
    return [ow.matrix_transpose(packed), weights]


@primitive("geqp3", "hessenberg", "householder_product", "schur")
def _(equation: Any, *operands: Tensor) -> list[Tensor]:
    if equation.params.get("sort_eig_vals"):
        raise UnsupportedError("sort_eig_vals is not supported, as on JAX's CPU")
    return _on_host(equation.primitive.name, operands, equation.outvars)


@primitive("tridiagonal")
def _(equation: Any, a: Tensor) -> list[Tensor]:
    return _on_host(f"{'lower' if equation.params['lower'] else 'upper'} tridiagonal", [a], equation.outvars)
