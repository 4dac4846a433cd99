"""Tridiagonal systems, by elimination with partial pivoting in two loops that vectorise across a stack."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_linalg.elimination import size_of
from opweave_linalg.operands import (
    Broadcast,
    as_matrices,
    epsilon,
    in_working_precision,
    nan_if_singular,
    result_dtype,
    shaped_like,
)


@ow.op(name="eliminate_tridiagonal", core_axes=1)
def _eliminate(below: Tensor, middle: Tensor, above: Tensor, b: Tensor) -> ow.Spec:
    """`below[i]` is in column `i` and `above[i]` in row `i`. Both are as long as `middle`, and end in 0."""
    return b.spec


@_eliminate.lowering
def _(below: Tensor, middle: Tensor, above: Tensor, b: Tensor) -> Tensor:
    if not b.size:
        return b

    def down(state: tuple[Any, Tensor, Tensor], following: tuple[Tensor, ...]) -> Any:
        """Each row is its elements from the pivot's column on, and then its right-hand sides."""
        (first, second, side), subtracted, singular = state
        row, swap = (first, second, ow.zeros_like(first), side), size_of(following[0]) > size_of(first)
        pivot, *upper = (ow.where(swap, y, x) for x, y in zip(row, following, strict=True))
        lead, *other = (ow.where(swap, x, y) for x, y in zip(row, following, strict=True))
        terms = [lead / pivot * x for x in upper]
        # A flag, since a pivot that is set to zero would lengthen the chain from row to row.
        singular |= ~swap & ((pivot == 0) | (size_of(pivot) < epsilon(b) * size_of(subtracted)))
        return (tuple(map(ow.subtract, other, terms)), terms[0], singular), [x / pivot for x in upper]

    def up(known: tuple[Tensor, Tensor], row: list[Tensor]) -> Any:
        x = row[2] - row[1] * known[1] - row[0] * known[0]
        return (x, known[0]), x

    below, middle, above, sides = (
        ow.moveaxis(x, -2, 0) for x in (below[..., None], middle[..., None], above[..., None], b)
    )
    rest = [ow.concatenate([x[1:], ow.zeros_like(x[:1])]) for x in (middle, above, sides)]
    start = (middle[0], above[0], sides[0]), ow.zeros_like(middle[0]), ow.zeros(middle.shape[1:], bool)
    (_, _, singular), rows = ow.scan(down, start, (below, *rest))
    _, x = ow.scan(up, (ow.zeros_like(sides[0]),) * 2, rows, reverse=True)
    return ow.moveaxis(nan_if_singular(x, singular), 0, -2)


@_eliminate.gradient
def _(dx: Tensor, x: Tensor, below: Tensor, middle: Tensor, above: Tensor, _b: Tensor) -> tuple[Tensor, ...]:
    db = _eliminate(above, middle, below, dx)

    def beside(later: Tensor, earlier: Tensor) -> Tensor:
        return _padded(-ow.sum(later[..., 1:, :] * earlier[..., :-1, :], -1), middle)

    return beside(db, x), -ow.sum(db * x, -1), beside(x, db), db


def _padded(diagonal: Tensor, middle: Tensor) -> Tensor:
    return ow.concatenate([diagonal, ow.zeros_like(middle[..., :1])], -1)


@ow.size_function
def _surplus(length: int, rows: int) -> int:
    if length not in (rows, rows - 1):
        raise ValueError(f"d has {rows} elements, so dl and du need {rows - 1} or {rows}, not {length}")
    return length - max(rows - 1, 0)


@ow.composite
def tridiagonal_solve(dl: Tensor, d: Tensor, du: Tensor, b: Tensor) -> Tensor:
    """Solves `a @ x = b` in linear time, for `a` with the diagonal `d`, `dl` below it and `du` above it.

    `dl` and `du` are one shorter than `d`, or as long, as in JAX: then `dl[0]` and `du[-1]` are not read.
    Rows are pivoted, and a singular matrix gives NaN. Stacks broadcast, and `b` is as in `solve`.
    """
    if not (dl.ndim and d.ndim and du.ndim):
        raise ValueError("each diagonal must be a vector, or a stack of them")
    n = d.shape[-1]
    below, middle, above, sides = in_working_precision(dl, d, du, as_matrices(b, n))
    below = below[..., ow.size_from(_surplus, dl.shape[-1], n) :]
    above = above[..., : du.shape[-1] - ow.size_from(_surplus, du.shape[-1], n)]
    pair = Broadcast(ow.broadcast_shapes(*(x.shape[:-1] for x in (dl, d, du))), sides)
    below, middle, above = (pair.matrices(x, 1) for x in (below, middle, above))
    x = _eliminate(_padded(below, middle), middle, _padded(above, middle), pair.columns(sides))
    return ow.as_tensor(shaped_like(pair.restored(x), b), result_dtype(dl, d, du, b))


def _system(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    below, middle, above = rng.uniform(2, 3, 4), rng.uniform(0.5, 1, 4), rng.uniform(-3, -2, 4)
    b = rng.normal(size=(4, 2))
    a = np.diag(below[:-1], -1) + np.diag(middle) + np.diag(above[:-1], 1)
    return below[:-1], middle, above[:-1], b, np.linalg.solve(a, b)


@_eliminate.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    below, middle, above, b, x = _system(rng)
    yield Sample(np.append(below, 0), middle, np.append(above, 0), b, expect=x)


@tridiagonal_solve.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    *given, x = _system(rng)
    yield Sample(*given, expect=x)
