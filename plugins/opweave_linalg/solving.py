"""Linear systems and inverses. Their derivatives solve with the factors that the value has made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_linalg.elimination import factorised
from opweave_linalg.operands import (
    Broadcast,
    as_matrices,
    in_working_precision,
    result_dtype,
    shaped_like,
    solution_spec,
    square_size,
    well_conditioned,
)


@ow.composite(name="solve")
def _solve(a: Tensor, b: Tensor, *, transposed: bool = False) -> Tensor:
    """Solves with `a` or with its transpose."""
    matrix, sides = in_working_precision(a, as_matrices(b, square_size(a)))
    x = factorised(matrix).solve(sides, transposed=transposed)
    return ow.as_tensor(shaped_like(x, b), result_dtype(a, b))


@_solve.gradient
def _(dx: Tensor, x: Tensor, a: Tensor, b: Tensor, *, transposed: bool) -> tuple[Tensor, Tensor]:
    if b.ndim == 1:
        dx, x = dx[..., None], x[..., None]
    db, pair = _solve(a, dx, not transposed), Broadcast(a.shape[:-2], x)
    left, right = map(pair.columns, (x, db) if transposed else (db, x))
    return -(left @ ow.matrix_transpose(right)), shaped_like(db, b)


@_solve.shape
def _(a: Tensor, b: Tensor, *, transposed: bool) -> ow.Spec:
    return solution_spec(a, b)


@_solve.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, b = well_conditioned(rng, 2, 5, 5), rng.normal(size=(5, 3))
    yield Sample(a, b, expect=np.linalg.solve(a, b))


def solve(a: Any, b: Any) -> Tensor:
    """The `x` with `a @ x = b`, or NaN if `a` is singular. `b` is a vector only if it has one axis."""
    return _solve(a, b)


@ow.composite
def inv(a: Tensor) -> Tensor:
    """The inverse of each matrix, or NaN for one that is singular."""
    return _solve(a, ow.eye(square_size(a), dtype=result_dtype(a)))


@inv.gradient
def _(dy: Tensor, y: Tensor, _a: Tensor) -> Tensor:
    turned = ow.matrix_transpose(y)
    return -(turned @ dy @ turned)


@inv.shape
def _(a: Tensor) -> ow.Spec:
    return ow.Spec(a.shape, result_dtype(a))


@inv.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = well_conditioned(rng, 2, 5, 5)
    yield Sample(a, expect=np.linalg.inv(a))
