"""What the kernels of the decompositions share: scratch for each thread, and copies in LAPACK's order."""

import math
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor

PANEL = 64  # the widest block that LAPACK uses; a `work` array needs that many rows to reach full speed
_PANEL_FACTOR = (PANEL + 1) * PANEL  # and room for a block's triangular factor
_MAX_WORKSPACES = 64
_CALL_CYCLES = 3000
_STRIP = 32  # rows that a transposition reads at once


def workspaces(a: Tensor, *specs: tuple[tuple[int, ...], Any]) -> list[ow.Spec]:
    """Scratch of these shapes and dtypes for each thread that shares the stack `a`."""
    if any(n >= 2**31 for shape, _ in specs for n in shape):
        raise ValueError("the matrix is too large for LAPACK's 32-bit integers")
    return [ow.Spec((_count(a), *shape), dtype) for shape, dtype in specs]


def work(a: Tensor, least: int, panel_rows: int) -> tuple[tuple[int], np.dtype]:
    """LAPACK's `work`: the least that it asks for, and room for its blocked algorithms."""
    return (least + PANEL * panel_rows + _PANEL_FACTOR,), a.dtype


def cost(a: Tensor, cycles_per_cube: float) -> tuple[float, int]:
    """The cycles of a decomposition of the stack `a`, and how many threads can share them."""
    small, large = sorted(a.shape[-2:])
    each = _CALL_CYCLES + cycles_per_cube * large * small * (small + 100)
    return math.prod(a.shape[:-2]) * each, max(_count(a), 1)


def _count(a: Tensor) -> int:
    return min(math.prod(a.shape[:-2]), _MAX_WORKSPACES)


def copy_transposed(source: Any, target: Any, is_triangle: bool, is_valid: bool) -> bool:
    """Fill `target`, or its upper triangle and zeros, or else NaN. Return whether all of that is finite.

    LAPACK must never see a NaN or an infinity: some routines print, and some do not return.
    """
    rows, columns = target.shape
    is_finite = True
    for first in range(0, columns, _STRIP):
        for i in range(rows):
            for j in range(first, min(first + _STRIP, columns)):
                x = 0.0 if is_triangle and j < i else source[np.uint64(j), i] if is_valid else math.nan
                target[i, np.uint64(j)] = x
                is_finite &= x - x == 0
    return is_finite


def copy_vector(source: Any, target: Any, is_valid: bool) -> None:
    for i in range(len(target)):
        target[i] = source[i] if is_valid else math.nan
