"""What the functions of linear algebra ask of their operands: a dtype, square matrices, stacks that agree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor

UNROLLED = 4  # up to this many rows, a matrix is written out as arithmetic on its elements
SINGULAR, INDEFINITE = "the matrix is singular", "the matrix is not positive definite"


def result_dtype(*tensors: Tensor) -> np.dtype:
    """Return the common dtype, in which integers count as float64, as in `np.linalg`."""
    return np.result_type(*(x.dtype if ow.dtypes.is_inexact(x.dtype) else np.float64 for x in tensors))


def in_working_precision(*tensors: Tensor) -> list[Tensor]:
    """Return the tensors in one of LAPACK's four dtypes."""
    dtype = np.promote_types(result_dtype(*tensors), np.float32)
    return [ow.as_tensor(x, dtype) for x in tensors]


def epsilon(x: Tensor) -> float:
    return float(np.finfo(x.dtype).eps)


def require_matrices(a: Tensor) -> None:
    if a.ndim < 2:
        raise ValueError("needs a matrix, or a stack of them")


def square_size(a: Tensor) -> Any:
    """Return the number of rows of a stack of square matrices, or raise."""
    require_matrices(a)
    return ow.same_size(a.shape[-2], a.shape[-1], "needs square matrices, not {} by {}")


def smaller_size(a: Tensor) -> Any:
    m, n = a.shape[-2:]
    return m if m == n else ow.size_from(min, m, n)


def one_operand(name: str, a: Any) -> tuple[Tensor, np.dtype]:
    """Return the matrices that the function `name` was given in working precision, and its results' dtype."""
    a = ow.as_tensor(a)
    if a.shape is not None and a.ndim < 2:
        raise ow.ShapeError(f"{name}: needs a matrix, or a stack of them, not the shape {a.shape}")
    return in_working_precision(a)[0], result_dtype(a)


def conjugated(x: Tensor) -> Tensor:
    return ow.conj(x) if ow.dtypes.is_complex(x.dtype) else x


def real_part(x: Tensor) -> Tensor:
    return ow.real(x) if ow.dtypes.is_complex(x.dtype) else x


def adjoint(a: Tensor) -> Tensor:
    """Return the conjugate transpose of each matrix."""
    return conjugated(ow.matrix_transpose(a))


def diagonal_of(a: Tensor) -> Tensor:
    return ow.diagonal(a, 0, -2, -1)


def elements_of(a: Tensor) -> list[list[Tensor]]:
    """Return, row by row, each element of a small matrix as a tensor of the stack's shape."""
    return [[a[..., i, j] for j in range(a.shape[-1])] for i in range(a.shape[-2])]


def from_elements(rows: list[list[Tensor]]) -> Tensor:
    flat = ow.stack([x for row in rows for x in row], -1)
    return ow.reshape(flat, (*flat.shape[:-1], len(rows), len(rows[0])))


def as_matrices(b: Tensor, rows: Any) -> Tensor:
    """Return right-hand sides as a stack of matrices. As in NumPy 2, only one axis makes a vector."""
    if not b.ndim:
        raise ValueError("b must be a vector, a matrix or a stack of matrices")
    ow.same_size(rows, b.shape[-min(b.ndim, 2)], "the matrix has {} rows but b has {}")
    return b[:, None] if b.ndim == 1 else b


def shaped_like(x: Tensor, b: Tensor) -> Tensor:
    """Undo `as_matrices` for the solution `x`."""
    return x[..., 0] if b.ndim == 1 else x


def solution_spec(a: Tensor, b: Tensor) -> ow.Spec:
    """Return what is known of a solution, for a shape rule that may meet unknown ranks."""
    if a.shape is None or b.shape is None:
        return ow.Spec(None, result_dtype(a, b))
    stack = ow.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return ow.Spec((*stack, *b.shape[-2:]), result_dtype(a, b))


class Broadcast:
    """Pairs a stack of matrices with a stack of right-hand sides, without repeating a matrix.

    The right-hand sides that meet one matrix become the columns of one problem.
    """

    def __init__(self, stack: tuple[Any, ...], b: Tensor) -> None:
        whole = ow.broadcast_shapes(stack, b.shape[:-2])
        own, rank = (1,) * (len(whole) - len(stack)) + stack, len(whole)
        shared = [axis for axis in range(rank) if own[axis] == 1 and whole[axis] != 1]
        self.stack = tuple(1 if axis in shared else n for axis, n in enumerate(whole))[rank - len(stack) :]
        self._shape = (*whole, *b.shape[-2:])
        self._order = [*(axis for axis in range(rank) if axis not in shared), rank, *shared, rank + 1]
        self._columns = math.prod(self._shape[axis] for axis in (*shared, rank + 1))

    def matrices(self, a: Tensor, axes: int = 2) -> Tensor:
        return ow.broadcast_to(a, (*self.stack, *a.shape[-axes:]))

    def columns(self, b: Tensor) -> Tensor:
        moved = ow.transpose(ow.broadcast_to(b, self._shape), self._order)
        return ow.reshape(moved, (*self.stack, self._shape[-2], self._columns))

    def restored(self, x: Tensor) -> Tensor:
        """Undo `columns`."""
        moved = ow.reshape(x, [self._shape[axis] for axis in self._order])
        return ow.transpose(moved, np.argsort(self._order))


def _marking(name: str, mark: Callable[[Any, Any], Any], cause: str) -> Any:
    """Declare an op that spoils the results of a bad matrix.

    Unlike a `where` with a constant, this is where `check_numerics` finds that the NaN began.
    """
    op = ow.elementwise(name=name, types=lambda x, _: (x, bool, x))(mark)
    op.why_not_finite = cause

    @op.gradient
    def _(dy: Tensor, _y: Tensor, _x: Tensor, bad: Tensor) -> tuple[Tensor, None]:
        return nan_if_singular(dy, bad), None

    @op.samples
    def _(_rng: np.random.Generator) -> Iterator[Sample]:
        yield Sample(np.array([0.5, 2]), np.zeros(2, bool), expect=np.array([0.5, 2]))

    return op


def _nan_if(x: Any, bad: Any) -> Any:
    """`x`, or NaN where its matrix is singular or indefinite."""
    return x * math.nan if bad else x


def _minus_infinity_if(x: Any, bad: Any) -> Any:
    """The logarithm `x`, or that of zero where its matrix is singular."""
    return x - math.inf if bad else x


nan_if_singular = _marking("nan_if_singular", _nan_if, SINGULAR)
nan_if_indefinite = _marking("nan_if_indefinite", _nan_if, INDEFINITE)
log_zero_if_singular = _marking("log_zero_if_singular", _minus_infinity_if, SINGULAR)


def well_conditioned(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Return matrices for samples, with singular values from 1 to 2."""
    u, s, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return u * rng.uniform(1, 2, s.shape)[..., None, :] @ vh
