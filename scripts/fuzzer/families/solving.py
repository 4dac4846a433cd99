"""Steps for linear systems, Cholesky's factor and determinants, on matrices that are far from singular."""

from __future__ import annotations

import numpy as np

from fuzzer import bounded
from fuzzer.bounded import Link, Value, add, cast, multiply, negative, rounded
from fuzzer.builder import Builder, require
from fuzzer.graphs import Ref
from fuzzer.reference import FUNCTIONS, conj, known_as, matmul, merged, moved
from fuzzer.steps import step

_MOST_ROWS = 129


def _matrices(b: Builder, x: Ref, *, definite: bool = False) -> Ref:
    """Return a matrix for each row of `x`: a bounded outer product, beside a diagonal that outweighs it."""
    dtype, n = b[x].dtype, b[x].shape[-1] if b[x].ndim else 0
    require(dtype.name in ("float32", "float64") and 0 < n <= _MOST_ROWS and b[x].size)
    if b.chance(0.2):
        dtype = np.result_type(dtype, np.complex64)
    row = b.call("getitem", b.call("tanh", x), (..., None, slice(None)))
    column = b.call("tanh", b.random((n, 1), b[x].dtype))
    column = b.call(
        "multiply", b.call("astype", column, dtype.name), (0.3 + 0.4j if dtype.kind == "c" else 0.5) / n
    )
    heavy = 2 * np.eye(n, dtype=dtype)  # as a plain leaf, which no loop or vmap varies
    return b.call(
        "add",
        b.call("multiply", column, row),
        Builder.leaf(b, heavy if definite else b.rng.permutation(heavy), "constant"),
    )


def _sides(b: Builder, a: Ref) -> Ref:
    *stack, n, _ = b[a].shape
    stack = [b.one_of([size, size, 1]) if size > 1 else b.one_of([1, 3]) for size in stack][b.below(2) :]
    return b.random((n,) if b.chance(0.3) else (*stack, n, b.one_of([1, 2, 3, 17, 33])), b[a].dtype)


@step(2)
def linear_system(b: Builder, x: Ref) -> Ref:
    kind = b.one_of(["solve", "solve", "triangle", "triangle", "factors", "inv"])
    a = _matrices(b, x, definite=kind == "triangle")
    if kind == "triangle":
        options = {"trans": b.below(3), "lower": b.chance(0.5), "unit_diagonal": b.chance(0.3)}
        return b.call("linalg.solve_triangular", a, _sides(b, a), **options)
    if kind == "factors":
        return b.call("custom.solved_by_factors", a, _sides(b, a), b.below(3))
    return b.call("linalg.inv", a) if kind == "inv" else b.call("linalg.solve", a, _sides(b, a))


@step(2)
def factor_or_determinant(b: Builder, x: Ref) -> Ref:
    kind = b.one_of(["cholesky", "cholesky", "det", "log", "tridiagonal"])
    a = _matrices(b, x, definite=kind in ("cholesky", "tridiagonal"))
    if kind == "cholesky":
        return b.call("linalg.cholesky", a, upper=b.chance(0.3))
    if kind == "tridiagonal":
        diagonals = (b.call("diagonal", a, offset, -2, -1) for offset in (-1, 0, 1))
        return b.call("linalg.tridiagonal_solve", *diagonals, _sides(b, a))
    require(kind == "log" or b[a].shape[-1] <= 33)
    return b.call("linalg.det" if kind == "det" else "custom.log_determinant", a)


def _turned(a: Value) -> Value:
    return moved(np.swapaxes, a, -1, -2)


def _identity(a: Value) -> Value:
    return Value(np.eye(a.shape[-1]), a.dtype)


def _regular(a: Value) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the matrices, how far a factorisation may move their elements, and which are unknown."""
    unknown = ~(np.isfinite(a.array) & (a.error < 0.1 / a.shape[-1])).all((-2, -1), keepdims=True)
    array = np.where(unknown, np.eye(a.shape[-1]), a.array)
    moves = np.where(unknown, 0, a.error) + 4 * bounded.rounding(
        a.dtype, abs(array).max((-2, -1), keepdims=True)
    )
    return array, moves, unknown


def _solved(a: Value, b: Value) -> Value:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (bounded.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    array, moves, unknown = _regular(a)
    inverse = np.linalg.inv(array)
    unknown = unknown | ~(np.isfinite(b.array) & np.isfinite(b.error)).all(-2, keepdims=True)
    unknown |= (abs(inverse) @ moves).sum(-1).max(-1, initial=0)[..., None, None] > 0.5  # it may be singular
    found = inverse @ np.where(unknown, 0, b.array)
    error = 2 * abs(inverse) @ (np.where(unknown, 0, b.error) + moves @ abs(found))
    links = [
        Link(b, lambda dy: _solved(_turned(a), dy)),
        Link(a, lambda dy: negative(matmul(_solved(_turned(a), dy), _turned(x)))),
    ]
    x = rounded(found, a.dtype, np.where(unknown, np.inf, error), links)
    return x


@known_as("linalg.solve")
def solve(a: Value, b: Value) -> Value:
    if b.ndim > 1:
        return _solved(a, b)
    x = _solved(a, bounded.reshape(b, (-1, 1)))
    return bounded.reshape(x, x.shape[:-1])


@known_as("custom.solved_by_factors")
def solve_transposed(a: Value, b: Value, trans: int) -> Value:
    return solve([a, _turned(a), conj(_turned(a))][trans], b)


@known_as("linalg.inv")
def inv(a: Value) -> Value:
    return _solved(a, _identity(a))


@known_as("linalg.solve_triangular")
def solve_triangular(a: Value, b: Value, trans: int, lower: bool, unit_diagonal: bool) -> Value:
    triangle = moved(np.tril, a, -unit_diagonal) if lower else moved(np.triu, a, unit_diagonal)
    return solve_transposed(add(triangle, _identity(a)) if unit_diagonal else triangle, b, trans)


@known_as("linalg.tridiagonal_solve")
def tridiagonal_solve(below: Value, middle: Value, above: Value, b: Value) -> Value:
    def placed(*diagonals: np.ndarray) -> np.ndarray:
        dense, i = np.zeros((*middle.shape, middle.shape[-1]), int), np.arange(middle.shape[-1])
        dense[..., i[1:], i[:-1]], dense[..., i, i], dense[..., i[:-1], i[1:]] = diagonals
        return dense

    return solve(merged(placed, [below, middle, above]), b)


def _lower_half(a: Value) -> Value:
    return multiply(moved(np.tril, a), Value(1 - np.eye(a.shape[-1]) / 2, a.dtype))


def _hermitian(half: Value) -> Value:
    return add(half, conj(_turned(half)))


@known_as("linalg.cholesky")
def cholesky(a: Value, upper: bool) -> Value:
    if upper:
        return _turned(cholesky(_turned(a), False))
    whole = _hermitian(_lower_half(a))
    array, moves, unknown = _regular(whole)
    found = np.linalg.cholesky(array)
    inverse = abs(np.linalg.inv(found))

    def pull(dy: Value) -> Value:
        half = _lower_half(matmul(_turned(factor), moved(np.tril, dy)))
        return _turned(_solved(conj(_turned(factor)), _turned(_solved(_turned(factor), half))))

    error = 2 * abs(found) @ np.tril(inverse @ moves @ inverse.mT)
    factor = rounded(found, a.dtype, np.where(unknown, np.inf, error), [Link(whole, pull)])
    return factor


def _logarithm(a: Value) -> Value:
    """Return the determinant's logarithm: for complex matrices with its phase, and else of its size."""
    array, moves, unknown = _regular(a)
    sign, size = np.linalg.slogdet(array)
    error = 2 * (abs(np.linalg.inv(array)).mT * moves).sum((-2, -1)) + a.shape[-1] * bounded.rounding(
        a.dtype, 4
    )
    links = [Link(a, lambda dy: multiply(bounded.reshape(dy, (*dy.shape, 1, 1)), _turned(inv(a))))]
    found = size + 1j * np.angle(sign) if a.dtype.kind == "c" else size
    return rounded(found, a.dtype, np.where(unknown[..., 0, 0], np.inf, error), links, ulps=8)


FUNCTIONS["custom.log_determinant"] = lambda a: cast(_logarithm(a), np.finfo(a.dtype).dtype)


@known_as("linalg.det")
def det(a: Value) -> Value:
    log = _logarithm(a)
    size = np.exp(log.array.real + log.error)
    power = bounded.mapped(log, np.exp, size, lambda y: y)
    return (
        power
        if a.dtype.kind == "c"
        else multiply(power, Value(np.linalg.slogdet(_regular(a)[0])[0], a.dtype))
    )
