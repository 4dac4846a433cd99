"""Products of vectors and of matrices, diagonals and traces, on the last axes as the array API has them."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_linalg.solving import inv, solve

matmul, matrix_transpose, tensordot, vecdot = ow.matmul, ow.matrix_transpose, ow.tensordot, ow.vecdot


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of three elements along `axis`. The other axes broadcast."""
    a, b = (ow.moveaxis(x, axis, -1) for x in ow.as_tensors([x1, x2]))
    for x in (a, b):
        ow.same_size(x.shape[-1], 3, "cross: the vectors have {} elements, but must have {}")
    # The reshape checks a size that is not known yet.
    u, v = (ow.unstack(ow.reshape(x, (*x.shape[:-1], 3)), axis=-1) for x in (a, b))
    return ow.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of each element of the vector `x1` times each of the vector `x2`."""
    a, b = ow.as_tensors([x1, x2])
    if a.ndim != 1 or b.ndim != 1:
        raise ow.ShapeError(f"outer: needs two vectors (x1: {a.shape}, x2: {b.shape}); ow.outer flattens")
    return ow.outer(a, b)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """One diagonal of each matrix in the last two axes."""
    return ow.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of one diagonal of each matrix in the last two axes."""
    return ow.sum(diagonal(x, offset=offset), -1, dtype=dtype)


def matrix_power(a: Any, n: int) -> Tensor:
    """Each matrix to the integer power `n`, by repeated squaring. A negative power inverts it first."""
    a = ow.as_tensor(a)
    if a.ndim < 2:
        raise ow.ShapeError(f"matrix_power: needs a matrix, or a stack of them (a: {a.shape})")
    size = ow.same_size(a.shape[-2], a.shape[-1], "matrix_power: needs square matrices, not {} by {}")
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"matrix_power: n must be a Python integer, not {n!r}") from None
    if n == 0:
        return ow.broadcast_to(ow.eye(size, dtype=a.dtype), a.shape)
    squares = [inv(a) if n < 0 else a]
    while len(squares) < abs(n).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return functools.reduce(operator.matmul, [x for bit, x in enumerate(squares) if abs(n) >> bit & 1])


def multi_dot(arrays: Sequence[Any]) -> Tensor:
    """The product of several matrices, in the order of least work. The first and last may be vectors."""
    factors = ow.as_tensors(list(arrays))
    if len(factors) < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {len(factors)}")
    if len(factors) == 2:
        return ow.dot(*factors)
    first, *inner, last = factors
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in inner):
        shapes = ", ".join(str(x.shape) for x in factors)
        raise ow.ShapeError(f"multi_dot: needs matrices, of which the ends may be vectors, not {shapes}")
    sizes = [first.shape[0] if first.ndim == 2 else 1, *(x.shape[0] for x in factors[1:])]
    splits = _cheapest_splits([*sizes, last.shape[1] if last.ndim == 2 else 1])

    def product(start: int, stop: int) -> Tensor:
        if stop - start == 1:
            return factors[start]
        return product(start, splits[start, stop]) @ product(splits[start, stop], stop)

    return product(0, len(factors))


def _cheapest_splits(sizes: Sequence[ow.Dim]) -> dict[tuple[int, int], int]:
    """Where to split each run of factors. A size that is not known yet counts as the largest."""
    largest = max([2, *(n for n in sizes if isinstance(n, int))])
    known = [n if isinstance(n, int) else largest for n in sizes]
    costs, splits = {(i, i + 1): 0 for i in range(len(known) - 1)}, {}
    for length in range(2, len(known)):
        for start in range(len(known) - length):
            stop = start + length
            costs[start, stop], splits[start, stop] = min(
                (costs[start, k] + costs[k, stop] + known[start] * known[k] * known[stop], k)
                for k in range(start + 1, stop)
            )
    return splits


def tensorinv(a: Any, ind: int = 2) -> Tensor:
    """The inverse of `a` under `tensordot(..., a, ind)`: that of the matrix whose rows are `ind` axes."""
    a = ow.as_tensor(a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return ow.reshape(inv(ow.reshape(a, (math.prod(rows), math.prod(columns)))), (*columns, *rows))


def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The `x` for which `tensordot(a, x, x.ndim)` is `b`. The `axes` of `a` are first moved to its end."""
    a, b = ow.as_tensors([a, b])
    if axes is not None:
        a = ow.moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    rows, columns = a.shape[: b.ndim], a.shape[b.ndim :]
    return ow.reshape(solve(ow.reshape(a, (math.prod(rows), math.prod(columns))), ow.ravel(b)), columns)
