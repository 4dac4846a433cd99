"""Gaussian elimination with partial pivoting: the LU factorisation, and the solve that uses it.

Factors are kept transposed, column after column, which is how LAPACK wants them.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor, vectors
from opweave_linalg.lapack import hold_threads, lapack, release_threads
from opweave_linalg.operands import (
    UNROLLED,
    Broadcast,
    as_matrices,
    conjugated,
    diagonal_of,
    elements_of,
    epsilon,
    from_elements,
    in_working_precision,
    require_matrices,
    result_dtype,
    shaped_like,
    solution_spec,
    square_size,
)
from opweave_linalg.triangular import substituted, transposition

_LOOPED = 64  # rows up to which plain loops beat LAPACK
_SHARED = 512  # rows from which threads share one matrix
_PANEL, _MOST_PANELS = 96, 24  # columns that LAPACK then takes at a time
_getrf = lapack("getrf")


class Factors(NamedTuple):
    """`L` and `U` in one transposed matrix. Step `i` swapped row `i` with row `swaps[i]`."""

    columns: Tensor
    swaps: Tensor

    def solve(self, b: Tensor, *, transposed: bool = False) -> Tensor:
        """Solve for right-hand sides whose stack broadcasts against the factors'."""
        pair = Broadcast(self.columns.shape[:-2], b)
        columns, swaps, x = pair.matrices(self.columns), pair.matrices(self.swaps, 1), pair.columns(b)
        if transposed:
            x = substituted(columns, substituted(columns, x, lower=True), lower=False, unit=True)
            return pair.restored(swap_rows(x, swaps, undo=True))
        x = substituted(columns, swap_rows(x, swaps), lower=False, transposed=True, unit=True)
        return pair.restored(substituted(columns, x, lower=True, transposed=True))


def factorised(a: Tensor, tolerance: float | None = None) -> Factors:
    """Return the factors of matrices in working precision. Equal calls become one when the graph compiles."""
    return Factors(*_eliminate(ow.matrix_transpose(a), epsilon(a) if tolerance is None else tolerance))


@ow.op(name="eliminate", core_axes=2)
def _eliminate(columns: Tensor, *, tolerance: float) -> tuple[ow.Spec, ow.Spec]:
    """The `Factors` of transposed matrices.

    A pivot below `tolerance` times the terms that were subtracted from it is only what rounding has left of
    zero, and becomes zero.
    """
    require_matrices(columns)
    n, m = columns.shape[-2:]
    return columns.spec, ow.Spec((*columns.shape[:-2], n if n == m else ow.size_from(min, n, m)), np.int32)


def _size(x: Any) -> Any:
    """What LAPACK chooses pivots by."""
    return abs(x.real) + abs(x.imag)


def _copy(source: Any, target: Any, count: int) -> None:
    for k in range(0, count, vectors.lanes(target)):
        vectors.store(target + k, vectors.load(source + k, count - k), count - k)


def _by_loops(x: Any, n: int, m: int, swaps: Any) -> None:
    """Factor in place, as LAPACK would. `x` points to `n` columns of `m` elements."""
    for k in range(len(swaps)):
        column, best, largest = x + k * m, k, _size(x[k * m + k])
        for i in range(k + 1, m):
            size = _size(column[i])
            best, largest = (i, size) if size > largest else (best, largest)
        swaps[k] = best + 1
        for j in range(0, n * m if best != k else 0, m):
            x[j + k], x[j + best] = x[j + best], x[j + k]
        pivot = column[k]
        for i in range(k + 1, m if largest != 0 else 0):
            column[i] /= pivot
        for i in range(k + 1, m, vectors.lanes(x)):
            multipliers = vectors.load(column + i, m - i)
            for j in range(k + 1, n):
                other = x + j * m
                vectors.store(other + i, vectors.load(other + i, m - i) - multipliers * other[k], m - i)


@_eliminate.cpu
def _(given: Any, out: Any, all_swaps: Any, *, tolerance: float, part: Any) -> None:
    _, n, m = given.shape
    looped = n <= _LOOPED and m <= _LOOPED
    if not looped:
        hold_threads()
    for s in ow.share(part, len(given)):
        x, swaps = vectors.pointer(out, out) + s * n * m, all_swaps[s]
        _copy(vectors.pointer(given, out) + s * n * m, x, n * m)
        if looped:
            _by_loops(x, n, m, swaps)
        else:
            _getrf(m, n, x, m, swaps)
        for k in range(len(swaps)):
            swaps[k] -= 1
            pivot, bound, terms = _size(x[k * m + k]), 0.0, 0.0
            for j in range(k):
                bound += _size(x[k * m + j])
            if pivot < 2 * tolerance * bound:  # no multiplier is larger, and they lie far apart in memory
                for j in range(k):
                    terms += _size(x[j * m + k] * x[k * m + j])
                x[k * m + k] = 0 if pivot < tolerance * terms else x[k * m + k]
    if not looped:
        release_threads()


@_eliminate.cost
def _(columns: Tensor, *, tolerance: float) -> tuple[float, int]:
    return columns.size * (16 + min(columns.shape[-2:]) / 24), math.prod(columns.shape[:-2])


def size_of(x: Tensor) -> Tensor:
    return abs(ow.real(x)) + abs(ow.imag(x)) if ow.dtypes.is_complex(x.dtype) else abs(x)


@_eliminate.lowering
def _(columns: Tensor, *, tolerance: float) -> tuple[Tensor, Tensor] | None:
    *stack, n, m = columns.shape
    if not columns.size:
        return columns, ow.zeros((*stack, min(n, m)), np.int32)
    if max(n, m) <= UNROLLED:
        return _unrolled(columns, tolerance)
    if n != m or n < _SHARED or math.prod(stack) > 1 or ow.dtypes.is_complex(columns.dtype):
        return None
    columns, swaps = _by_panels(ow.matrix_transpose(columns))
    pivots, terms = (
        diagonal_of(columns),
        ow.sum(ow.triu(size_of(columns * ow.matrix_transpose(columns)), 1), -2),
    )
    return ow.set_diagonal(columns, ow.where(size_of(pivots) < tolerance * terms, 0, pivots)), swaps


def _by_panels(rest: Tensor) -> Factors:
    """Factor square matrices a few columns at a time, mostly by products that threads share."""
    n, columns, turn = rest.shape[-1], ow.zeros_like(rest), ow.matrix_transpose
    width = max(_PANEL, n // _MOST_PANELS)
    starts, panels = range(0, n, width), []
    for start in starts:
        panels.append(panel := Factors(*_eliminate(turn(rest[..., :width]), 0.0)))
        if start + width < n:
            # Unlike swaps, a gather of rows fuses with its reader.
            order, right = _places(panel.swaps, n - start), rest[..., width:]
            top, bottom = (ow.take_along_axis(right, rows, -2) for rows in ow.split(order, [width], -2))
            above = substituted(panel.columns[..., :width], top, lower=False, transposed=True, unit=True)
            rest = bottom - turn(panel.columns[..., width:]) @ above
            columns = columns.at[..., start + width :, start : start + width].set(turn(above))
    swaps = ow.concatenate([panel.swaps + start for panel, start in zip(panels, starts, strict=True)], -1)
    for (factor, _), start in zip(panels, starts, strict=True):
        end = min(start + width, n)
        below = ow.take_along_axis(factor[..., width:], turn(_places(swaps[..., end:] - end, n - end)), -1)
        columns = (
            columns.at[..., start:end, start:end].set(factor[..., :width]).at[..., start:end, end:].set(below)
        )
    return Factors(columns, swaps)


def _places(swaps: Tensor, count: Any, *, undo: bool = False) -> Tensor:
    """Return, as a column, the indices of the rows that `swap_rows` would give."""
    rows = ow.broadcast_to(ow.arange(count, dtype=np.float64)[:, None], (*swaps.shape[:-1], count, 1))
    return ow.as_tensor(swap_rows(rows, swaps, undo), np.int32)


def _unrolled(columns: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    *stack, n, m = columns.shape
    rows, swaps = [list(row) for row in zip(*elements_of(columns), strict=True)], []
    for k in range(min(n, m)):
        best, largest = ow.full(stack, k, np.int32), size_of(rows[k][k])
        for i in range(k + 1, m):
            better = size_of(rows[i][k]) > largest
            best, largest = ow.where(better, i, best), ow.where(better, size_of(rows[i][k]), largest)
        swaps.append(best)
        for j in range(n):
            for row, value in zip(
                rows, _swapped([row[j] for row in rows], k, best, range(k + 1, m)), strict=True
            ):
                row[j] = value
        divisor = ow.where(largest == 0, 1, rows[k][k])
        for row in rows[k + 1 :]:
            row[k] = row[k] / divisor
            row[k + 1 :] = [x - row[k] * y for x, y in zip(row[k + 1 :], rows[k][k + 1 :], strict=True)]
        if k:
            terms = functools.reduce(operator.add, (size_of(rows[k][j] * rows[j][k]) for j in range(k)))
            rows[k][k] = ow.where(largest < tolerance * terms, 0, rows[k][k])
    return from_elements([list(column) for column in zip(*rows, strict=True)]), ow.stack(swaps, -1)


def _swapped(items: list[Tensor], k: int, other: Tensor, candidates: range) -> list[Tensor]:
    """Return `items` with item `k` exchanged for item `other`, which is `k` or one of the candidates."""
    found = list(items)
    for i in candidates:
        found[k], found[i] = (
            ow.where(other == i, items[i], found[k]),
            ow.where(other == i, items[k], items[i]),
        )
    return found


@_eliminate.gradient
def _(dys: tuple[Tensor, Tensor], ys: tuple[Tensor, Tensor], _columns: Tensor, *, tolerance: float) -> Tensor:
    """For square matrices `P L⁻ᵀ (tril(Lᵀ dL, -1) + triu(dU Uᵀ)) U⁻ᵀ`. Further rows or columns are solves."""
    (columns, swaps), turn = ys, ow.matrix_transpose
    (n, m), k, d = columns.shape[-2:], swaps.shape[-1], turn(dys[0])
    square, d_square = columns[..., :k, :k], d[..., :k, :k]

    def under_lower(b: Tensor) -> Tensor:
        return substituted(square, b, lower=False, unit=True)

    def over_upper(b: Tensor) -> Tensor:
        return turn(substituted(square, turn(b), lower=True, transposed=True))

    left = ow.tril(d_square, -1)
    left, right = left + ow.triu(square, 1) @ left, ow.triu(d_square) @ ow.tril(square)
    if n != m and n > m:
        left = left - d[..., k:] @ columns[..., k:, :]
    elif n != m:
        right = right - columns[..., k:] @ d[..., k:, :]
    found = under_lower(over_upper(ow.tril(left, -1) + ow.triu(right)))
    if n != m and n > m:
        found = ow.concatenate([found, under_lower(d[..., k:])], -1)
    elif n != m:
        found = ow.concatenate([found, over_upper(d[..., k:, :])], -2)
    return turn(swap_rows(found, swaps, undo=True))


@_eliminate.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    lower = np.tril(rng.uniform(-0.5, 0.5, (2, 5, 5)), -1)
    upper = np.triu(rng.uniform(-0.5, 0.5, (2, 5, 5))) + 2 * np.eye(5)
    a, swaps = ((lower + np.eye(5)) @ upper)[:, [3, 1, 2, 0, 4]], np.array([[3, 1, 2, 3, 4]] * 2, np.int32)
    yield Sample(a.mT, tolerance=0.0, expect=((lower + upper).mT, swaps))


@ow.op(core_axes=2)
def swap_rows(x: Tensor, swaps: Tensor, *, undo: bool = False) -> ow.Spec:
    """`x` after row `i` has changed places with row `swaps[i]`, for each `i` in turn or else backwards.

    As in elimination, no row is swapped with an earlier one.
    """
    if swaps.ndim != x.ndim - 1 or swaps.dtype != np.int32:
        raise TypeError("needs a vector of int32 for each matrix")
    return x.spec


@swap_rows.cpu
def _(given: Any, swaps: Any, out: Any, *, undo: bool, part: Any) -> None:
    (_, rows, columns), steps = given.shape, swaps.shape[1]
    for s in ow.share(part, len(given)):
        source, x = (
            vectors.pointer(given, out) + s * rows * columns,
            vectors.pointer(out, out) + s * rows * columns,
        )
        _copy(source, x, rows * columns)
        for step in range(steps):
            i = steps - 1 - step if undo else step
            other = swaps[s, i]
            if not i <= other < rows:
                raise IndexError("pivot i must be row i or a later row of the matrix")
            for k in range(0, columns if other != i else 0, vectors.lanes(x)):
                one, two = x + (i * columns + k), x + (other * columns + k)
                first, second = vectors.load(one, columns - k), vectors.load(two, columns - k)
                vectors.store(one, second, columns - k)
                vectors.store(two, first, columns - k)


@swap_rows.cost
def _(x: Tensor, swaps: Tensor, **_attrs: Any) -> tuple[float, int]:
    return x.size + 8 * swaps.size, math.prod(x.shape[:-2])


@swap_rows.lowering
def _(x: Tensor, swaps: Tensor, *, undo: bool) -> Tensor | None:
    if not x.size or not swaps.size:
        return x
    if (n := x.shape[-2]) > UNROLLED:
        return None
    rows = list(ow.unstack(x, axis=-2))
    for k in range(swaps.shape[-1])[:: -1 if undo else 1]:
        rows = _swapped(rows, k, swaps[..., k, None], range(k + 1, n))
    return ow.stack(rows, -2)


@swap_rows.gradient
def _(dy: Tensor, _y: Tensor, _x: Tensor, swaps: Tensor, *, undo: bool) -> tuple[Tensor, None]:
    return swap_rows(dy, swaps, not undo), None


@swap_rows.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(5, 3))
    yield Sample(x, np.array([2, 2, 4], np.int32), expect=x[[2, 0, 4, 3, 1]])


@ow.composite(name="lu_factor")
def _lu_factor(a: Tensor, *, lapack: bool = False) -> tuple[Tensor, Tensor]:
    """`L` and `U` in one matrix, and the pivots."""
    require_matrices(a)
    (matrix,) = in_working_precision(a)
    columns, swaps = factorised(matrix, 0.0 if lapack else None)
    return ow.as_tensor(ow.matrix_transpose(columns), result_dtype(a)), swaps


@_lu_factor.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([[1.0], [4.0]]), expect=(np.array([[4], [0.25]]), np.array([1], np.int32)))


def lu_factor(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, lapack: bool = False
) -> tuple[Tensor, Tensor]:
    """The pair `(lu, piv)` for `lu_solve`: `L` and `U` in one matrix, and the rows that were swapped.

    With `lapack`, a pivot that is only what rounding has left of zero is kept, as LAPACK keeps it.
    """
    return _lu_factor(a, lapack)


def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Tensor, ...]:
    """`(P, L, U)` with `a = P @ L @ U`, for matrices of any shape. `L` has ones on its diagonal.

    `permute_l` gives `(P @ L, U)`. With `p_indices`, `P` is the indices with `a = L[P] @ U`.
    """
    packed, swaps = _lu_factor(a)
    if packed.shape is None:
        raise ow.ShapeError("lu: the rank of a must be known")
    m, k = packed.shape[-2], swaps.shape[-1]
    lower, upper = (
        ow.tril(packed[..., :k], -1) + ow.eye(m, k, dtype=packed.dtype),
        ow.triu(packed[..., :k, :]),
    )
    places = _places(swaps, m, undo=True)
    if permute_l:
        return ow.take_along_axis(lower, places, -2), upper
    if p_indices:
        return places[..., 0], lower, upper
    return ow.as_tensor(places == ow.arange(m), np.finfo(packed.dtype).dtype), lower, upper


@ow.composite(name="lu_solve")
def _lu_solve(lu: Tensor, piv: Tensor, b: Tensor, *, trans: Any) -> Tensor:
    """Solves with the results of `lu_factor`."""
    n, letter = square_size(lu), transposition(trans)
    if not ow.dtypes.is_integer(piv.dtype) or piv.ndim != lu.ndim - 1:
        raise TypeError("piv must have a vector of integers for each matrix")
    ow.same_size(n, piv.shape[-1], "the matrix has {} rows but there are {} pivots")
    # The look-up raises IndexError for a row that does not exist, or that comes before its step.
    swaps = ow.take(ow.arange(n, dtype=np.int32), ow.where(piv < ow.arange(n), n, piv))
    packed, sides = in_working_precision(lu, as_matrices(b, n))
    flip = conjugated if letter == "C" else ow.as_tensor
    x = Factors(ow.matrix_transpose(packed), swaps).solve(flip(sides), transposed=letter != "N")
    return ow.as_tensor(shaped_like(flip(x), b), result_dtype(lu, b))


@_lu_solve.shape
def _(lu: Tensor, _piv: Tensor, b: Tensor, *, trans: Any) -> ow.Spec:
    return solution_spec(lu, b)


@_lu_solve.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([[4.0]]), np.array([0]), np.array([2.0]), trans=0, expect=np.array([0.5]))


def lu_solve(
    lu_and_piv: tuple[Any, Any], b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """Solves `a @ x = b` from `lu_factor(a)`; with `trans` 1 or 2, for the transpose or the adjoint."""
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise TypeError("lu_solve: the first argument must be a pair (lu, piv), as from lu_factor")
    return _lu_solve(*lu_and_piv, b, trans)
