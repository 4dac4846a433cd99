"""Determinants. A determinant is a polynomial, so its derivatives must be right at singular matrices too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_linalg.elimination import Factors, factorised, swap_rows
from opweave_linalg.operands import (
    diagonal_of,
    elements_of,
    from_elements,
    in_working_precision,
    log_zero_if_singular,
    result_dtype,
    square_size,
    well_conditioned,
)
from opweave_linalg.solving import inv, solve
from opweave_linalg.triangular import substituted

_WRITTEN_OUT = (2, 3)  # rows of the matrices whose cofactors are cheaper than their factors


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _sign_and_log(factors: Factors, pivots: Tensor) -> tuple[Tensor, Tensor]:
    log = ow.sum(ow.log(abs(ow.where(pivots == 0, 1, pivots))), -1)
    return ow.prod(ow.sign(_signed(factors, pivots)), -1), log_zero_if_singular(log, ow.any(pivots == 0, -1))


def _signed(factors: Factors, pivots: Tensor) -> Tensor:
    """Return the pivots with a change of sign for each swap of rows."""
    return ow.where(factors.swaps == ow.arange(pivots.shape[-1], dtype=np.int32), pivots, -pivots)


def _product(factors: Factors, pivots: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signed product of the pivots as two factors, which stay in range where it may not."""
    sign, log = _sign_and_log(factors, pivots)
    safe = ow.sum(abs(ow.log(abs(pivots))), -1) < -float(np.log(np.finfo(pivots.dtype).tiny))
    root = ow.where(safe, 1, ow.minimum(ow.exp(log / 2), float(np.finfo(pivots.dtype).max)))
    return ow.where(safe, ow.prod(_signed(factors, pivots), -1), sign * root), root


@ow.composite(name="slogdet")
def _slogdet(a: Tensor) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its absolute value."""
    square_size(a)
    factors, dtype = factorised(in_working_precision(a)[0]), result_dtype(a)
    sign, log = _sign_and_log(factors, diagonal_of(factors.columns))
    return ow.as_tensor(sign + 0, dtype), ow.as_tensor(log, np.finfo(dtype).dtype)


@_slogdet.gradient
def _(dys: tuple[Tensor, Tensor], ys: tuple[Tensor, Tensor], a: Tensor) -> Tensor:
    weight = dys[1] + 1j * ow.imag(dys[0] * ys[0]) if ow.dtypes.is_complex(a.dtype) else dys[1]
    return weight[..., None, None] * ow.matrix_transpose(inv(a))


@_slogdet.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = well_conditioned(rng, 2, 5, 5)
    yield Sample(a, expect=tuple(np.linalg.slogdet(a)))


def slogdet(a: Any) -> SlogdetResult:
    """The determinant's sign (or phase), and the logarithm of its size: 0 and -inf if `a` is singular."""
    return SlogdetResult(*_slogdet(a))


@ow.composite
def det(a: Tensor) -> Tensor:
    """The determinant of each matrix. Its derivatives are right at singular matrices too."""
    dtype = result_dtype(a)
    # The polynomial can lose more digits than elimination does, so it needs some to spare.
    if square_size(a) in _WRITTEN_OUT and (wide := np.promote_types(dtype, np.float64)) != dtype:
        return ow.as_tensor(_expanded(elements_of(ow.as_tensor(a, wide))), dtype)
    factors = factorised(in_working_precision(a)[0])
    first, second = _product(factors, diagonal_of(factors.columns))
    return ow.as_tensor(first * second + 0, dtype)  # never -0.0


@det.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor) -> Tensor:
    return dy[..., None, None] * cofactors(*in_working_precision(a), [])


@det.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    a = well_conditioned(rng, 2, 5, 5)
    yield Sample(a, expect=np.linalg.det(a))


@ow.composite
def cofactors(a: Tensor, directions: Sequence[Tensor]) -> Tensor:
    """The gradient of the determinant, differentiated along each of `directions`."""
    if directions:
        return _cofactors_along(a, directions)
    if (n := square_size(a)) not in _WRITTEN_OUT:
        return ow.matrix_transpose(_adjugate(a))
    rows = elements_of(a)
    return from_elements([[_cofactor(rows, i, j) for j in range(n)] for i in range(n)])


@cofactors.gradient
def _(dy: Tensor, _y: Tensor, a: Tensor, directions: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    others = ([*directions[:i], *directions[i + 1 :]] for i in range(len(directions)))
    return cofactors(a, [*directions, dy]), [cofactors(a, [*rest, dy]) for rest in others]


@cofactors.shape
def _(a: Tensor, _directions: Sequence[Tensor]) -> ow.Spec:
    return a.spec


@cofactors.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([[1.0, 2], [3, 6]]), [], expect=np.array([[6.0, -3], [-2, 1]]))


def _adjugate(a: Tensor) -> Tensor:
    """Return `det(a) * inv(a)` as `± adj(U) L⁻¹ P`, without dividing by a pivot of zero.

    Element `[i, j]` of `adj(U)` sums over the paths from `i` to `j` through the upper triangle, each times
    the pivots that it does not visit. So a zero pivot counts as 1, and the paths that would miss it are cut.
    """
    factors, n = factorised(a), a.shape[-1]
    zero, unit = diagonal_of(factors.columns) == 0, ow.eye(n, dtype=bool)
    pivots = ow.where(zero, 1, diagonal_of(factors.columns))
    up_to = ow.cumsum(ow.as_tensor(zero, np.int32), -1)
    before = up_to - zero
    skips_none = before[..., :, None] == up_to[..., None, :]
    columns = ow.where(unit, pivots[..., None], factors.columns * skips_none)
    x = swap_rows(ow.broadcast_to(ow.as_tensor(unit, a.dtype), a.shape), factors.swaps)
    x = substituted(factors.columns, x, lower=False, transposed=True, unit=True)
    x = substituted(columns, x * (up_to == up_to[..., -1:])[..., None], lower=True, transposed=True)
    first, second = _product(factors, pivots)
    return x * ((before == 0) * first[..., None])[..., None] * second[..., None, None]


def _cofactors_along(a: Tensor, directions: Sequence[Tensor]) -> Tensor:
    """Differentiate `det(A) det(D - C A⁻¹ B)`, with the second factor written as a polynomial.

    For derivative `k`, the block `D` has the `k` smallest pivots. If `A` is still singular, the result is 0.
    """
    if (lead := a.shape[-1] - len(directions) - 1) < 0:
        return ow.zeros_like(a)
    rows, columns = (
        _complete_pivots(a) if lead else [ow.broadcast_to(ow.arange(a.shape[-1]), a.shape[:-1])] * 2
    )

    def permuted(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        return ow.take_along_axis(ow.take_along_axis(x, rows[..., :, None], -2), columns[..., None, :], -1)

    x = permuted(a, rows, columns)
    regular = (slogdet(x[..., :lead, :lead]).sign != 0)[..., None, None]
    x = ow.identity(ow.where(regular, x, ow.eye(a.shape[-1], dtype=a.dtype)))
    first = x[..., :lead, :lead]
    sign, log = slogdet(first)
    rest = x[..., lead:, lead:] - x[..., lead:, :lead] @ solve(first, x[..., :lead, lead:])
    found = ow.gradients(sign * ow.exp(log) * _expanded(elements_of(rest)), x)
    for direction in directions:
        found = ow.gradients(found, x, permuted(direction, rows, columns))
    found = permuted(found, ow.argsort(rows), ow.argsort(columns))
    return ow.where(regular, ow.where((_is_odd(rows) != _is_odd(columns))[..., None, None], -found, found), 0)


def _expanded(rows: list[list[Tensor]]) -> Tensor:
    """Return a determinant by Laplace's expansion along the first column."""
    if len(rows) == 1:
        return rows[0][0]
    return functools.reduce(operator.add, (row[0] * _cofactor(rows, i, 0) for i, row in enumerate(rows)))


def _cofactor(rows: list[list[Tensor]], i: int, j: int) -> Tensor:
    minor = _expanded([row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]])
    return -minor if (i + j) % 2 else minor


def _complete_pivots(a: Tensor) -> tuple[Tensor, Tensor]:
    """Return the order of rows and of columns in an elimination that always takes the largest pivot."""
    n, places = a.shape[-1], ow.arange(a.shape[-1])

    def step(state: tuple[Tensor, Tensor], _: None) -> Any:
        x, live = state
        best = ow.argmax(ow.reshape(ow.where(live, abs(x), -1), (*a.shape[:-2], n * n)), -1)
        i, j = best[..., None, None] // n, best[..., None, None] % n
        row, column = ow.take_along_axis(x, i, -2), ow.take_along_axis(x, j, -1)
        pivot = ow.take_along_axis(row, j, -1)
        x = x - column / ow.where(pivot == 0, 1, pivot) * row
        return (x, live & (places[:, None] != i) & (places != j)), best

    order = ow.moveaxis(ow.scan(step, (a, ow.ones(a.shape, bool)), None, length=n)[1], 0, -1)
    return order // n, order % n


def _is_odd(order: Tensor) -> Tensor:
    return ow.sum(ow.triu(order[..., :, None] > order[..., None, :]), (-2, -1)) % 2 == 1
