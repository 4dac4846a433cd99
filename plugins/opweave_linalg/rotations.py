"""Small real decompositions, element by element, so that they fuse and run in registers.

A matrix is a list of its columns, each a list of tensors with the shape of the stack.
"""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.operands import elements_of, from_elements

Column = list[Tensor]

# By a matrix's size and its dtype's bytes: the sweeps of Jacobi's method that leave only rounding errors.
_SWEEPS = {(2, 4): 1, (2, 8): 1, (3, 4): 4, (3, 8): 5}
_MODERATE = 2.0**12  # within this factor of 1, squares of elements that matter neither overflow nor underflow


def is_small(a: Tensor, largest: int) -> bool:
    return ow.dtypes.is_float(a.dtype) and all(0 < n <= largest for n in a.shape[-2:])


def may_be_small(a: Tensor, largest: int) -> bool:
    """Large matrices need no mark that they want LAPACK, which would keep equal calls from merging."""
    return a.shape is None or not any(type(n) is int and n > largest for n in a.shape[-2:])


def small_qr(a: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The first `width` columns of Q and rows of R, with LAPACK's signs."""
    columns = _columns(a)
    poison = _poison(columns)
    q, r = _householder(columns, width)
    zero = ow.zeros_like(poison)
    r = [[x + poison if i <= j else zero for i, x in enumerate(c[:width])] for j, c in enumerate(r)]
    return _matrix([[x + poison for x in column] for column in q]), _matrix(r)


def small_eigh(a: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors, by Jacobi's method on the lower triangle."""
    n, given = a.shape[-1], _columns(a)
    matrix = [[given[min(i, j)][max(i, j)] for i in range(n)] for j in range(n)]
    poison = _poison([column[j:] for j, column in enumerate(given)])
    vectors = _identity(n, n, poison)
    for p, q in _pairs(n, _SWEEPS.get((n, a.dtype.itemsize), 0)):
        tangent = _tangent(matrix[p][p], matrix[q][q], matrix[p][q])
        shift = tangent * matrix[p][q]
        diagonal = matrix[p][p] - shift, matrix[q][q] + shift
        _rotate(tangent, p, q, matrix, vectors)
        for k in range(n):
            matrix[k][p], matrix[k][q] = matrix[p][k], matrix[q][k]
        matrix[p][p], matrix[q][q] = diagonal
        matrix[p][q] = matrix[q][p] = ow.zeros_like(shift)
    found = _ascending([[matrix[j][j], *vectors[j]] for j in range(n)])
    found = [[x + poison for x in column] for column in found]
    return ow.stack([column[0] for column in found], -1), _matrix([column[1:] for column in found])


def small_svd(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The singular values, and the left and right vectors as columns.

    Jacobi's rotations make the columns orthogonal. Their QR then gives the left vectors, even for zeros.
    """
    m, n = a.shape[-2:]
    if m < n:
        s, u, v = small_svd(ow.matrix_transpose(a))
        return s, v, u
    columns = _columns(a)
    poison, peak = _poison(columns), _peak([x for column in columns for x in column])
    unit = ow.where((peak > _MODERATE) | (peak < 1 / _MODERATE), peak, 1)
    columns, vectors = [[x / unit for x in column] for column in columns], _identity(n, n, poison)
    # One more sweep than for eigh, since products of columns square the spread of the values.
    for p, q in _pairs(n, _SWEEPS.get((n, a.dtype.itemsize), 0) + 1):
        one, other = columns[p], columns[q]
        _rotate(_tangent(_dot(one, one), _dot(other, other), _dot(one, other)), p, q, columns, vectors)
    found = _ascending([[-_length(columns[j]), *columns[j], *vectors[j]] for j in range(n)])
    basis, r = _householder([column[1 : m + 1] for column in found], n)
    left = [[ow.where(r[j][j] < 0, -x, x) + poison for x in basis[j]] for j in range(n)]
    right = [[x + poison for x in column[m + 1 :]] for column in found]
    return ow.stack([poison - column[0] * unit for column in found], -1), _matrix(left), _matrix(right)


def _pairs(n: int, sweeps: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(n), 2)) * sweeps


def _columns(a: Tensor) -> list[Column]:
    return [list(column) for column in zip(*elements_of(a), strict=True)]


def _matrix(columns: Sequence[Column]) -> Tensor:
    return from_elements([list(row) for row in zip(*columns, strict=True)])


def _identity(rows: int, columns: int, like: Tensor) -> list[Column]:
    return [[ow.full_like(like, i == j) for i in range(rows)] for j in range(columns)]


def _poison(columns: Sequence[Column]) -> Tensor:
    """Zero, or NaN if some element is not finite."""
    return functools.reduce(operator.add, [x - x for column in columns for x in column])


def _dot(a: Column, b: Column) -> Tensor:
    return functools.reduce(operator.add, map(operator.mul, a, b))


def _peak(elements: Column) -> Tensor:
    """The largest magnitude, kept where it and its reciprocal are normal numbers."""
    tiny = float(np.finfo(elements[0].dtype).tiny)
    return ow.clip(functools.reduce(ow.maximum, map(abs, elements)), tiny, 1 / tiny)


def _length(column: Column) -> Tensor:
    peak = _peak(column)
    scaled = [x / peak for x in column]
    return peak * ow.sqrt(_dot(scaled, scaled))


def _householder(columns: Sequence[Column], width: int) -> tuple[list[Column], list[Column]]:
    """The first `width` columns of Q, and R above and on its diagonal."""
    r, rows, reflections = [list(column) for column in columns], len(columns[0]), []
    for k in range(min(rows - 1, len(r))):
        head, *tail = r[k][k:]
        is_reduced = functools.reduce(operator.and_, [x == 0 for x in tail])
        r[k][k] = ow.where(is_reduced, head, -ow.copysign(_length(r[k][k:]), head))
        normal = [ow.where(is_reduced, 0, x / (head - r[k][k])) for x in tail]
        reflections.append((k, normal, ow.where(is_reduced, 0, 1 - head / r[k][k])))
        _reflect(*reflections[-1], r[k + 1 :])
    q = _identity(rows, width, r[0][0])
    for k, normal, weight in reversed(reflections):
        _reflect(k, normal, weight, q[k:])
    return q, r


def _reflect(k: int, normal: Column, weight: Tensor, columns: Sequence[Column]) -> None:
    """Apply `I - weight * v v^T` in place, where `v` is `k` zeros, a one and `normal`."""
    for column in columns:
        along = weight * (column[k] + _dot(normal, column[k + 1 :]))
        column[k:] = [
            column[k] - along,
            *(x - along * v for x, v in zip(column[k + 1 :], normal, strict=True)),
        ]


def _tangent(first: Tensor, second: Tensor, between: Tensor) -> Tensor:
    """Of the smaller angle that makes a symmetric 2 by 2 matrix diagonal."""
    cotangent = (0.5 * second - 0.5 * first) / between  # of twice the angle
    tangent = 1 / (cotangent + ow.copysign(ow.sqrt(1 + cotangent * cotangent), cotangent))
    return ow.where(between == 0, 0, tangent)


def _rotate(tangent: Tensor, p: int, q: int, *matrices: list[Column]) -> None:
    cosine = 1 / ow.sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    for columns in matrices:
        pairs = list(zip(columns[p], columns[q], strict=True))
        columns[p] = [cosine * x - sine * y for x, y in pairs]
        columns[q] = [sine * x + cosine * y for x, y in pairs]


def _ascending(columns: list[Column]) -> list[Column]:
    """Sorted by their first elements. Equal ones keep their order."""
    for stop in reversed(range(len(columns))):
        for k in range(stop):
            pairs = list(zip(columns[k], columns[k + 1], strict=True))
            swaps = columns[k][0] > columns[k + 1][0]
            columns[k] = [ow.where(swaps, y, x) for x, y in pairs]
            columns[k + 1] = [ow.where(swaps, x, y) for x, y in pairs]
    return columns
