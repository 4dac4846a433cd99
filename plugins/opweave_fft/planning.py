"""Divides an array's transforms into shares for the threads, and makes those of real numbers complex ones."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opweave_fft import kernel
from opweave_fft.algorithms import (
    Transform,
    columns_together,
    rows_together,
    transform_columns,
    transform_rows,
)
from opweave_fft.kernel import INPUT, OUTPUT
from opweave_fft.roots import roots_of_unity
from opweave_fft.steps import Matrix, Steps

_WORKSPACES = 64  # at most this many threads share the transforms


class Problem(NamedTuple):
    """Transforms along the middle axis of an array. Those of real numbers have `inner` 1."""

    outer: int
    inner: int
    transform: Transform
    dtype: np.dtype  # the complex one
    real: str | None  # "input" or "output"
    mirrored: bool
    varies: bool  # `outer` is only typical, and the plan must serve any


@dataclass(frozen=True)
class Plan:
    period: np.ndarray
    items: np.ndarray  # shares of the array, which may be transformed at the same time
    steps: np.ndarray
    table: np.ndarray
    scratch: tuple[int, int]
    cycles: float


def _even_rows(steps: Steps, problem: Problem, count: int) -> None:
    """Neighbours pair up as complex numbers, which halves the length."""
    (n, inverse, scale), m, forward = problem.transform, problem.transform.n // 2, problem.real == "input"
    inner = scale if problem.mirrored else scale / 2

    def factors() -> np.ndarray:
        twiddles = roots_of_unity(np.arange(m), n, inverse=inverse)
        return np.append(twiddles * inner * (-1j if forward else 1j), inner + 1j * scale)

    table, paired = steps.table("real", m + 1, factors), steps.buffer("paired", count, m)
    if forward:
        transform_rows(steps, Matrix(INPUT, 0, m), paired, count, Transform(m, inverse))
        steps.add(kernel.TO_SPECTRUM, paired, Matrix(OUTPUT, 0, m + 1), count, m, table=table)
    else:
        steps.add(kernel.FROM_SPECTRUM, Matrix(INPUT, 0, m + 1), paired, count, m, table=table)
        transform_rows(steps, paired, Matrix(OUTPUT, 0, m), count, Transform(m, inverse))


def _odd_rows(steps: Steps, problem: Problem, count: int) -> None:
    """Two rows could share one transform, but a NaN or a large number in one would then spoil the other."""
    (n, inverse, scale), half = problem.transform, problem.transform.n // 2 + 1
    table = steps.table("real", half, lambda: np.where(np.arange(half), 1 + problem.mirrored, 1) * scale)
    before, after = (steps.buffer(name, count, n) for name in ("before", "after"))
    if problem.real == "input":
        steps.add(kernel.TO_COMPLEX, Matrix(INPUT, 0, n), before, 1, count * n)
    else:
        steps.add(kernel.HALF_SPECTRUM, Matrix(INPUT, 0, half), before, count, half, table=table, padded=n)
    transform_rows(steps, before, after, count, Transform(n, inverse))
    if problem.real == "input":
        steps.add(kernel.HALF_SPECTRUM, after, Matrix(OUTPUT, 0, half), count, half, table=table, padded=half)
    else:
        steps.add(kernel.TO_REAL, after, Matrix(OUTPUT, 0, n), 1, count * n)


def _share(steps: Steps, problem: Problem, count: int) -> None:
    """Add the steps for `count` rows or columns."""
    n, inner = problem.transform.n, problem.inner
    if problem.real:
        (_odd_rows if n % 2 else _even_rows)(steps, problem, count)
    elif inner > 1:
        transform_columns(steps, Matrix(INPUT, 0, inner), Matrix(OUTPUT, 0, inner), count, problem.transform)
    else:
        transform_rows(steps, Matrix(INPUT, 0, n), Matrix(OUTPUT, 0, n), count, problem.transform)


@functools.lru_cache(maxsize=8)
def plan_for(problem: Problem) -> Plan:
    steps, n, real = Steps(problem.dtype), problem.transform.n, problem.real
    frequencies = n // 2 + 1 if real else n
    strides = [(n if real == side else 2 * frequencies) * problem.inner for side in ("input", "output")]
    # The kernel finds each share by the floats that come before it.
    if problem.inner > 1:
        slabs, block = 1, columns_together(steps, n, problem.inner)
        total, between = problem.inner, [2, 2]
    else:
        block = rows_together(steps, n // 2 if real and n % 2 == 0 else n, problem.outer)
        slabs = total = block if problem.varies else problem.outer
        between = strides
    firsts = np.arange(0, total, block)
    items = np.zeros(len(firsts) + 1, kernel.ITEM)
    items["input_at"][:-1], items["output_at"][:-1] = (firsts * stride for stride in between)
    _share(steps, problem, block)
    count = -(-problem.outer // slabs) * len(firsts)
    items["end_step"], cycles = len(steps), steps.cycles * count
    if total % block or (problem.varies and slabs > 1):
        odd = -2 if total % block else -1
        items["first_step"][odd] = len(steps)
        _share(steps, problem, total % block or 1)
        items["end_step"][odd] = len(steps)
    period = np.array([(slabs, *strides)], kernel.PERIOD)
    return Plan(period, items, *steps.arrays(), (min(count, _WORKSPACES), steps.scratch_size), cycles)
