"""The matrix exponential, by scaling and squaring.

The approximant is Taylor's polynomial, which needs only products, so small matrices fuse and every derivative
comes from those of the ops. The number of squarings is chosen at run time, for each matrix of a stack.
"""

import functools
import math
import operator
from collections.abc import Iterator

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_linalg.clusters import on_diagonal, select
from opweave_linalg.operands import diagonal_of, one_operand, square_size

_POWERS = 4  # that are formed; Horner's rule in the last of them does the rest (Paterson and Stockmeyer)
# By the bytes of a real number: the degree, and the norm up to which it and its derivative err by a rounding.
_TAYLOR = {4: (12, 1.0), 8: (16, 0.7)}


@ow.composite
def expm(A: Tensor) -> Tensor:  # noqa: N803 (SciPy's name)
    """The exponential of each square matrix."""
    a, dtype = one_operand("expm", A)
    size, real = square_size(a), np.finfo(a.dtype)
    a = ow.reshape(a, (*a.shape[:-2], size, size))
    degree, reach = _TAYLOR[real.dtype.itemsize]

    # First only enough halvings that no power overflows.
    safe = 2.0 ** (real.maxexp // _POWERS - 2)
    early = _halvings(_norm(a * (1 / safe)))
    powers = [a * _halved(early, 1)]
    for k in range(1, _POWERS):
        powers.append(powers[k // 2] @ powers[(k - 1) // 2])
    # Roots of the powers' norms bound the error too, and may be far smaller (Al-Mohy and Higham).
    late = _halvings(ow.maximum(_norm(powers[2]) ** (1 / 3), _norm(powers[3]) ** (1 / 4)) / reach)
    powers = [power * _halved(late, k + 1) for k, power in enumerate(powers)]

    poison = ow.stop_gradient(ow.sum(a - a, (-2, -1), True))
    return ow.astype(_squared(_taylor_less_one(powers, degree) + poison, early + late), dtype)


def _norm(a: Tensor) -> Tensor:
    sums = ow.sum(abs(ow.stop_gradient(a)), -2, True)
    return ow.vector_norm(sums, -1, True, math.inf)


def _halvings(norm: Tensor) -> Tensor:
    """How many bring `norm` down to 1, as a float. A matrix that is not finite gets none."""
    return ow.stop_gradient(ow.where(ow.isfinite(norm) & (norm > 1), ow.ceil(ow.log2(norm)), 0))


def _halved(count: Tensor, power: int) -> Tensor:
    return ow.exp2(-power * count)


def _taylor_less_one(powers: list[Tensor], degree: int) -> Tensor:
    def terms(first: int) -> Tensor:
        scaled = (power * (1 / math.factorial(first + k + 1)) for k, power in enumerate(powers))
        return functools.reduce(operator.add, scaled)

    total = terms(degree - _POWERS)
    for first in reversed(range(0, degree - _POWERS, _POWERS)):
        total = terms(first) + powers[-1] @ total
    return total


def _squared(rest: Tensor, counts: Tensor) -> Tensor:
    """`I + rest`, squared `counts` times.

    A one stays apart from its diagonal element while that is near 1. Otherwise a slow mode beside a fast one
    would lose a digit for every three squarings.
    """
    is_diagonal = on_diagonal(rest.shape[-1])

    def square(step: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        rest, ones = state
        joins = ow.where(abs(diagonal_of(rest))[..., None] > 0.5, ones, 0)
        rest, ones = select(is_diagonal, rest + joins, rest), ones - joins
        # Zeros stand in for a matrix that is done, whose square might overflow.
        active = select(step < counts, rest, 0) if rest.ndim > 2 else rest
        squared = active @ active + (ones + ow.matrix_transpose(ones)) * active
        return select(step < counts, squared, rest) if rest.ndim > 2 else squared, ones

    most = ow.astype(ow.vector_norm(counts, ord=math.inf), np.int64)
    rest, ones = ow.fori_loop(0, most, square, (rest, ow.ones((*rest.shape[:-1], 1), counts.dtype)))
    return select(is_diagonal, rest + ones, rest)


@expm.samples
def _(rng: np.random.Generator) -> Iterator[ow.Sample]:
    a = rng.normal(size=(3, 3))
    w, v = np.linalg.eig(a)
    yield ow.Sample(a, expect=(v * np.exp(w) @ np.linalg.inv(v)).real)
