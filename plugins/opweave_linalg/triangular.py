"""Triangular systems, by substitution."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor, vectors
from opweave_linalg.lapack import blas, hold_threads, release_threads
from opweave_linalg.operands import (
    SINGULAR,
    UNROLLED,
    Broadcast,
    as_matrices,
    conjugated,
    diagonal_of,
    in_working_precision,
    nan_if_singular,
    result_dtype,
    shaped_like,
    solution_spec,
    square_size,
)

_LOOPED = 64  # rows up to which plain loops beat BLAS
_BLOCKED, _BLOCK, _MOST_BLOCKS = 384, 96, 24  # rows from which a solve goes by blocks, and those of a block
_PANEL = 192  # columns that one thread solves for at a time
_TRANS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
_UPPER, _LOWER, _UNIT, _TRANSPOSE, _NO = b"ULUTN"  # as numbers, which compile faster than strings
_trsm, _trsv = blas("trsm"), blas("trsv")


@ow.op(name="substitute", core_axes=2)
def _substitute(a: Tensor, b: Tensor, *, lower: bool, transposed: bool, unit: bool) -> ow.Spec:
    """Solves with one triangle of `a`, or with its transpose. A zero on the diagonal gives NaN."""
    ow.same_size(square_size(a), b.shape[-2], "the matrix has {} rows but b has {}")
    if b.ndim != a.ndim or b.dtype != a.dtype:
        raise TypeError("a and b must have one rank and one dtype")
    return b.spec


def _panel_count(rows: int, columns: int) -> int:
    """It depends on shapes alone, so that any number of threads gives the same bits."""
    return (
        1
        if rows * rows * columns < 1 << 17 or columns < 32
        else 2 * ((columns + 2 * _PANEL - 1) // (2 * _PANEL))
    )


def _by_vectors(a: Any, b: Any, x: Any, n: int, columns: int, count: int, order: Any, unit: bool) -> None:
    """Solve for the first `count` columns, a vector of them at a time. All three arrays are pointers."""
    first, step, down, across = order
    for k in range(0, count, vectors.lanes(x)):
        for done in range(n):
            i = first + done * step
            total, j = vectors.load(b + (i * columns + k), count - k), first
            while j != i:
                total -= a[i * down + j * across] * vectors.load(x + (j * columns + k), count - k)
                j += step
            vectors.store(x + (i * columns + k), total if unit else total * (1 / a[i * n + i]), count - k)


def _by_elements(a: Any, b: Any, x: Any, n: int, order: Any, unit: bool) -> None:
    """Solve for one column. As vectors its elements would overlap, and each load would wait for a store."""
    first, step, down, across = order
    for done in range(n):
        i = first + done * step
        total, j = b[i], first
        while j != i:
            total -= a[i * down + j * across] * x[j]
            j += step
        x[i] = total if unit else total * (1 / a[i * n + i])


_substitute.why_not_finite = f"{SINGULAR}, or the solution overflows"


@_substitute.cpu
def _(matrices: Any, sides: Any, out: Any, *, lower: bool, transposed: bool, unit: bool, part: Any) -> None:
    count, n, columns = sides.shape
    panels, forwards = _panel_count(n, columns), lower != transposed
    order = 0 if forwards else n - 1, 1 if forwards else -1, 1 if transposed else n, n if transposed else 1
    if n > _LOOPED:
        hold_threads()
    for task in ow.share(part, count * panels):
        s, start, stop = task, 0, columns
        if panels > 1:
            s, start, stop = (
                task // panels,
                columns * (task % panels) // panels,
                columns * (task % panels + 1) // panels,
            )
        a, place = vectors.pointer(matrices, out) + s * n * n, s * n * columns + start
        b, x, singular = vectors.pointer(sides, out) + place, vectors.pointer(out, out) + place, False
        for i in range(0 if unit else n):
            singular |= a[i * n + i] == 0
        if singular or n > _LOOPED:
            for i in range(n):
                for k in range(i * columns, i * columns + stop - start):
                    x[k] = b[k] * math.nan if singular else b[k]
        # BLAS sees both transposed: the other triangle, and the unknowns on the left.
        side, diagonal = _UPPER if lower else _LOWER, _UNIT if unit else _NO
        if singular:
            continue
        if n <= _LOOPED and columns == 1:
            _by_elements(a, b, x, n, order, unit)
        elif n <= _LOOPED:
            _by_vectors(a, b, x, n, columns, stop - start, order, unit)
        elif columns == 1:
            _trsv(side, _NO if transposed else _TRANSPOSE, diagonal, n, a, n, x, 1)
        else:
            _trsm(
                "R", side, _TRANSPOSE if transposed else _NO, diagonal, stop - start, n, 1, a, n, x, columns
            )
    if n > _LOOPED:
        release_threads()


@_substitute.cost
def _(a: Tensor, b: Tensor, **_attrs: Any) -> tuple[float, int]:
    n, columns = b.shape[-2:]
    cycles = b.size * (2 + n / 12) + a.size
    return cycles, math.prod(a.shape[:-2]) * _panel_count(n, columns)


@_substitute.lowering
def _(a: Tensor, b: Tensor, *, lower: bool, transposed: bool, unit: bool) -> Tensor | None:
    if not b.size:
        return b
    if a.shape[-1] <= UNROLLED:
        return _unrolled(a, b, lower, transposed, unit)
    if a.shape[-1] >= _BLOCKED and b.shape[-1] >= _BLOCK and ow.dtypes.is_float(a.dtype):
        return _by_blocks(a, b, lower, transposed, unit)
    return None


def _by_blocks(a: Tensor, rest: Tensor, lower: bool, transposed: bool, unit: bool) -> Tensor:
    """Solve for a few rows at a time and subtract them from the rest, by products that outrun BLAS."""
    n, forwards, solved = a.shape[-1], lower != transposed, []
    height = max(_BLOCK, n // _MOST_BLOCKS)
    singular = ow.any(diagonal_of(a) == 0, -1)[..., None, None] & (not unit)
    for _ in range(0, n, height):
        near, far = (np.s_[:height], np.s_[height:]) if forwards else (np.s_[-height:], np.s_[:-height])
        solved.append(x := _substitute(a[..., near, near], rest[..., near, :], lower, transposed, unit))
        beside = ow.matrix_transpose(a[..., near, far]) if transposed else a[..., far, near]
        a, rest = a[..., far, far], rest[..., far, :] - beside @ x
    return ow.concatenate([nan_if_singular(x, singular) for x in solved[:: 1 if forwards else -1]], -2)


def _unrolled(a: Tensor, b: Tensor, lower: bool, transposed: bool, unit: bool) -> Tensor:
    n = a.shape[-1]
    pivots = [a[..., i, i, None] for i in range(0 if unit else n)]
    solved: dict[int, Tensor] = {}
    for i in range(n) if lower != transposed else reversed(range(n)):
        row = b[..., i, :]
        for j, known in solved.items():
            row = row - (a[..., j, i, None] if transposed else a[..., i, j, None]) * known
        if pivots and not solved:  # every later row is computed from the first
            pivots[i] = nan_if_singular(pivots[i], functools.reduce(operator.or_, (p == 0 for p in pivots)))
        solved[i] = row / pivots[i] if pivots else row
    return ow.stack([solved[i] for i in range(n)], -2)


@_substitute.batch(shared=True)
def _(a: Tensor, b: Tensor, **attrs: Any) -> Tensor:
    return substituted(a, b, **attrs)


@_substitute.gradient
def _(dx: Tensor, x: Tensor, a: Tensor, _b: Tensor, *, lower: bool, transposed: bool, unit: bool) -> Any:
    db = _substitute(a, dx, lower, not transposed, unit)
    da = -(x @ ow.matrix_transpose(db) if transposed else db @ ow.matrix_transpose(x))
    return ow.tril(da, -int(unit)) if lower else ow.triu(da, int(unit)), db


@_substitute.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, b = rng.uniform(-0.2, 0.2, (2, 5, 5)) + np.eye(5), rng.normal(size=(2, 5, 3))
    yield Sample(a, b, lower=True, transposed=False, unit=False, expect=np.linalg.solve(np.tril(a), b))


def substituted(a: Tensor, b: Tensor, *, lower: bool, transposed: bool = False, unit: bool = False) -> Tensor:
    """Solve for stacks of matrices that broadcast, and are in working precision."""
    pair = Broadcast(a.shape[:-2], b)
    return pair.restored(_substitute(pair.matrices(a), pair.columns(b), lower, transposed, unit))


def transposition(trans: Any) -> str:
    """Return SciPy's `trans` as one of LAPACK's letters."""
    if not isinstance(trans, int | str) or trans not in _TRANS:
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return _TRANS[trans]


@ow.composite
def solve_triangular(
    a: Tensor,
    b: Tensor,
    *,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Solves `a @ x = b`, reading only one triangle of `a`. A zero on the diagonal gives NaN.

    With `trans` 1 or "T" it solves with the transpose, and with 2 or "C" the conjugate transpose. `b` is a
    vector or a stack of matrices. SciPy's `overwrite_b` and `check_finite` change nothing.
    """
    letter, (matrix, sides) = transposition(trans), in_working_precision(a, as_matrices(b, square_size(a)))
    flip = conjugated if letter == "C" else ow.as_tensor
    x = substituted(
        matrix, flip(sides), lower=bool(lower), transposed=letter != "N", unit=bool(unit_diagonal)
    )
    return ow.as_tensor(shaped_like(flip(x), b), result_dtype(a, b))


@solve_triangular.shape
def _(a: Tensor, b: Tensor, **_attrs: Any) -> ow.Spec:
    return solution_spec(a, b)


@solve_triangular.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a, b = rng.uniform(-0.2, 0.2, (5, 5)) + np.eye(5), rng.normal(size=5)
    yield Sample(a, b, trans="T", expect=np.linalg.solve(np.triu(a).T, b))
