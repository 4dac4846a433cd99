"""Transforms of complex numbers, as steps of the kernel.

Butterflies run down the columns of a matrix, so that each lane of a vector has a transform of its own. Short
rows are transposed into columns. A long row is a matrix itself, as in the four-step algorithm: its columns
are transformed, it is multiplied by twiddle factors and transposed, and its columns are transformed again.
A length with a large prime factor takes Bluestein's algorithm.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opweave import vectors
from opweave_fft import kernel
from opweave_fft.butterflies import LARGEST_RADIX
from opweave_fft.roots import divisors, radices, roots_of_unity
from opweave_fft.steps import Matrix, Steps

_BLOCK_BYTES = 16 << 10  # two blocks of columns stay in the first-level cache
_FAR_BYTES = 256 << 10  # a larger matrix is read several cache lines at a time
_FAR_LINES = 8


class Transform(NamedTuple):
    n: int
    inverse: bool = False
    scale: float = 1


def _is_smooth(n: int) -> bool:
    return max(radices(n)) <= LARGEST_RADIX


def _smooth_length(n: int) -> int:
    """Return the length that the butterflies get: `n`, or one at which its convolution does not wrap."""
    return (
        n if _is_smooth(n) else min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15, 25))
    )


def columns_together(steps: Steps, n: int, width: int) -> int:
    """Return how many of `width` columns of length `n` should go through all steps together."""
    far, whole = n * width * steps.dtype.itemsize > _FAR_BYTES, steps.vectors_for(width)
    most = max(_BLOCK_BYTES // (n * vectors.BYTES), _FAR_LINES if far else 1) if _is_smooth(n) else 1
    return min(math.ceil(whole / math.ceil(whole / most)) * steps.lanes, width)


def rows_together(steps: Steps, n: int, count: int) -> int:
    """Return how many of `count` rows of length `n` should go through all steps together."""
    n = _smooth_length(n)
    block = min(count, max(_BLOCK_BYTES // 2 // (n * vectors.BYTES), 1) * steps.lanes)
    return 1 if _best_width(steps.dtype, n, block) else block


def transform_columns(steps: Steps, source: Matrix, target: Matrix, count: int, transform: Transform) -> None:
    if _is_smooth(transform.n):
        _passes(steps, source, target, count, transform)
        return
    rows = steps.buffer("rows", count, transform.n)
    steps.transpose(source, rows, transform.n, count)
    _bluestein(steps, rows, rows, count, transform)
    steps.transpose(rows, target, count, transform.n)


def transform_rows(steps: Steps, source: Matrix, target: Matrix, count: int, transform: Transform) -> None:
    if not _is_smooth(transform.n):
        _bluestein(steps, source, target, count, transform)
    elif width := _best_width(steps.dtype, transform.n, count):
        for row in range(count):
            first, last = (matrix.shifted(row * matrix.stride) for matrix in (source, target))
            _long_row(steps, first, last, width, transform)
    else:
        _short_rows(steps, source, target, count, transform)


def _passes(steps: Steps, source: Matrix, target: Matrix | None, width: int, transform: Transform) -> Matrix:
    """Transform `width` columns, into scratch if `target` is None. Return where they are."""
    n, groups = transform.n, 1
    stride = width if source.stride == width else steps.vectors_for(width) * steps.lanes
    even, odd = (steps.buffer(name, n, stride) for name in ("even", "odd"))
    for radix in radices(n):
        last, shape = groups * radix == n, (groups, radix, n // groups // radix, width)
        following = target if last and target else odd if source[:2] == even[:2] else even
        steps.butterflies(source, following, shape, transform.inverse, transform.scale if last else 1)
        source, groups = following, groups * radix
    return source


def _short_rows(steps: Steps, source: Matrix, target: Matrix, count: int, transform: Transform) -> None:
    turned = steps.buffer("even", transform.n, count)
    steps.transpose(source, turned, count, transform.n)
    steps.transpose(_passes(steps, turned, None, count, transform), target, transform.n, count)


def _long_row(steps: Steps, source: Matrix, target: Matrix, width: int, transform: Transform) -> None:
    (n, inverse, scale), height = transform, transform.n // width

    def twiddles() -> np.ndarray:
        return (
            scale * roots_of_unity(np.outer(np.arange(width), np.arange(height)), n, inverse=inverse).ravel()
        )

    def blocks(length: int, across: int) -> Iterator[tuple[int, int]]:
        block = columns_together(steps, length, across)
        return ((start, min(block, across - start)) for start in range(0, across, block))

    table = steps.table(("row", width, transform), n, twiddles)
    source, target = source.strided(width), target.strided(height)
    for start, count in blocks(height, width):
        found = _passes(steps, source.shifted(start), None, count, Transform(height, inverse))
        steps.transpose(found, target.shifted(start * height), height, count, table + start * height)
    for start, count in blocks(width, height):
        _passes(steps, target.shifted(start), target.shifted(start), count, Transform(width, inverse))


@functools.lru_cache(maxsize=256)
def _best_width(dtype: np.dtype, n: int, count: int) -> int | None:
    """Return the width of the matrix that each row should be, or None if `count` rows should go together."""

    def cycles(width: int | None) -> float:
        trial, ends = Steps(dtype), (Matrix(kernel.INPUT, 0, n), Matrix(kernel.OUTPUT, 0, n))
        (_long_row if width else _short_rows)(trial, *ends, width or count, Transform(n))
        return trial.cycles * (count if width else 1)

    # Beyond the cache, a square has the smallest blocks.
    widths = sorted(divisors(n)[1:-1], key=lambda width: max(width, n // width))
    short = [None] * (n * vectors.BYTES < 2 * _BLOCK_BYTES or not widths)
    return min([*short, *widths[: 4 if n * dtype.itemsize > _FAR_BYTES else 24]], key=cycles)


def _bluestein(steps: Steps, source: Matrix, target: Matrix, count: int, transform: Transform) -> None:
    """The transform as a convolution, by `jk = (j**2 + k**2 - (k - j)**2) / 2`."""
    (n, inverse, scale), length = transform, _smooth_length(transform.n)

    def chirp() -> np.ndarray:
        return roots_of_unity(np.arange(n) ** 2, 2 * n, inverse=inverse)

    def response() -> np.ndarray:
        taps = chirp().conj()
        return np.fft.fft(np.concatenate([taps, np.zeros(length - 2 * n + 1), taps[:0:-1]])) * (
            scale / length
        )

    chirps, gains = steps.table("chirp", n, chirp), steps.table("response", length, response)
    padded, spectrum = (steps.buffer(name, count, length) for name in ("padded", "spectrum"))
    steps.add(kernel.MULTIPLY, source, padded, count, n, table=chirps, padded=length)
    transform_rows(steps, padded, spectrum, count, Transform(length))
    steps.add(kernel.MULTIPLY, spectrum, spectrum, count, length, table=gains, padded=length)
    transform_rows(steps, spectrum, padded, count, Transform(length, inverse=True))
    steps.add(kernel.MULTIPLY, padded, target, count, n, table=chirps, padded=n)
