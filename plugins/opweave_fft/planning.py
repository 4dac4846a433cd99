"""Chooses the steps of a transform, and works out its twiddle factors.

Butterflies run down the columns of a matrix, so that each lane of a vector has a transform of its own. Short
rows are transposed into columns. A long row is a matrix itself, as in the four-step algorithm: its columns
are transformed, it is multiplied by twiddle factors and transposed, and its columns are transformed again.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave import vectors
from opweave_fft import kernel
from opweave_fft.kernel import INPUT, OUTPUT, SCRATCH, WRITTEN_OUT

_WORKSPACES = 64  # at most this many threads share the transforms
_BLOCK_BYTES = 16 << 10  # two blocks of columns stay in the first-level cache
_FAR_BYTES = 256 << 10  # a larger matrix is read several cache lines at a time
_FAR_LINES = 4
# Cycles, as measured with AVX-512.
_BUTTERFLY = {1: 3, 2: 5, 3: 8, 4: 10, 5: 16, 8: 21}
_PER_STEP, _PER_GROUP, _PER_ROW = 40, 6, 3
_TRANSPOSED, _UNTANGLED = 4, 5  # for each vector


class Problem(NamedTuple):
    """Transforms along the middle axis of an array. Those of real numbers have `inner` 1 and an even `n`."""

    outer: int
    n: int
    inner: int
    dtype: np.dtype  # the complex one
    real: str | None  # "input" or "output"
    inverse: bool
    scale: float
    mirrored: bool


@dataclass(frozen=True)
class Plan:
    items: np.ndarray  # shares of the array, which may be transformed at the same time
    steps: np.ndarray
    table: np.ndarray
    scratch: tuple[int, int]
    cycles: float


class _Matrix(NamedTuple):
    place: int
    at: int
    stride: int

    def shifted(self, by: int) -> "_Matrix":
        return self._replace(at=self.at + by)

    def strided(self, stride: int) -> "_Matrix":
        return self._replace(stride=stride)


def roots_of_unity(powers: Any, n: int, *, inverse: bool) -> np.ndarray:
    """`exp(-2j * pi * powers / n)`, or its conjugate. Whole quarter turns are taken out, and are exact."""
    powers = np.asarray(powers, np.int64) % n
    quarters = (8 * powers + n) // (2 * n)
    found = (
        np.exp((4 * powers - quarters * n) * (0.5j * np.pi / n)) * np.array([1, 1j, -1, -1j])[quarters % 4]
    )
    return found if inverse else found.conj()


def prime_factors(n: int) -> list[int]:
    found, prime = [], 2
    while prime * prime <= n:
        if n % prime:
            prime += 1
        else:
            found.append(prime)
            n //= prime
    return [*found, n] if n > 1 else found


@functools.lru_cache(maxsize=1024)
def _radices(n: int) -> tuple[int, ...]:
    """Eights where they fit, though 4 and 4 beat 8 and 2. A length of 1 takes a pass that only copies."""
    primes = prime_factors(n)
    eights, twos = divmod(primes.count(2), 3)
    even = [8] * (eights - 1) + [4, 4] if eights and twos == 1 else [8] * eights + [2**twos] * (twos > 0)
    return (*even, *(prime for prime in primes if prime > 2)) or (1,)


def _divisors(n: int) -> list[int]:
    low = [d for d in range(1, math.isqrt(n) + 1) if n % d == 0]
    return sorted({*low, *(n // d for d in low)})


class _Steps:
    """Lists the steps for one share of a problem, with their cost. Tables are computed only on demand."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.lanes = problem, vectors.BYTES // problem.dtype.itemsize
        self.length = problem.n // 2 if problem.real else problem.n
        self.steps: list[tuple[int, ...]] = []
        self.tables: dict[Any, tuple[int, Callable[[], np.ndarray]]] = {}
        self.table_size, self.cycles = 0, 0.0
        # The scratch starts with the sums and differences of an odd butterfly.
        self.scratch_size = self.lanes * max(_radices(self.length))
        self._buffers: dict[str, tuple[int, int]] = {}

    def _vectors(self, count: int) -> int:
        return -(-count // self.lanes)

    def _buffer(self, name: str, rows: int, stride: int) -> _Matrix:
        at, size = self._buffers.get(name, (0, 0))
        if size < rows * stride:
            at, size = self._buffers[name] = self.scratch_size, rows * stride
            self.scratch_size += (self._vectors(size) + 1) * self.lanes  # untangling reads one element more
        return _Matrix(SCRATCH, at, stride)

    def _table(self, key: Any, size: int, values: Callable[[], np.ndarray]) -> int:
        if key not in self.tables:
            self.tables[key] = self.table_size, values
            self.table_size += self._vectors(size) * self.lanes
        return self.tables[key][0]

    def _add(self, kind: int, source: _Matrix, target: _Matrix, *sizes: int, cycles: float) -> None:
        self.steps.append((kind, *source, *target, *sizes, 0, 0)[: len(kernel.STEP)])
        self.cycles += _PER_STEP + cycles

    def _butterflies(self, source: _Matrix, target: _Matrix, shape: tuple[int, ...], scale: float) -> None:
        groups, radix, rows, columns = shape
        if source.stride == target.stride == columns:
            rows, columns = 1, rows * columns
            source, target = source.strided(columns), target.strided(columns)
        half = np.arange(1, 1 if radix in WRITTEN_OUT else radix // 2 + 1)

        def values() -> np.ndarray:
            powers = np.outer(np.arange(groups), np.arange(radix))
            twiddles = scale * roots_of_unity(powers, groups * radix, inverse=self.problem.inverse)
            return np.append(twiddles, roots_of_unity(np.outer(half, half), radix, inverse=True))

        table = self._table((groups, radix, scale), groups * radix + half.size**2, values)
        each = _BUTTERFLY.get(radix, radix * (4 + 0.5 * radix))
        cycles = groups * (_PER_GROUP + rows * (_PER_ROW + self._vectors(columns) * each))
        self._add(kernel.BUTTERFLIES, source, target, rows, columns, table, radix, groups, cycles=cycles)

    def columns(self, source: _Matrix, target: _Matrix | None, n: int, width: int, scale: float) -> _Matrix:
        """Transform `width` columns of length `n`, into scratch if `target` is None. Return that place."""
        groups, stride = 1, width if source.stride == width else self._vectors(width) * self.lanes
        for radix in _radices(n):
            last, spaces = groups * radix == n, [self._buffer(name, n, stride) for name in ("even", "odd")]
            following = target if last and target else spaces[source[:2] == spaces[0][:2]]
            self._butterflies(
                source, following, (groups, radix, n // groups // radix, width), scale if last else 1
            )
            source, groups = following, groups * radix
        return source

    def _transpose(self, source: _Matrix, target: _Matrix, rows: int, columns: int, table: int = -1) -> None:
        cycles = self._vectors(rows) * self._vectors(columns) * self.lanes * _TRANSPOSED
        self._add(kernel.TRANSPOSE, source, target, rows, columns, table, cycles=cycles)

    def block_width(self, n: int, width: int) -> int:
        """Return how many of `width` columns of length `n` should go through all passes together."""
        far = n * width * self.problem.dtype.itemsize > _FAR_BYTES
        most = max(_BLOCK_BYTES // (n * vectors.BYTES), _FAR_LINES if far else 1)
        blocks = -(-self._vectors(width) // most)
        return min(-(-self._vectors(width) // blocks) * self.lanes, width)

    def _blocks(self, n: int, width: int) -> Iterator[tuple[int, int]]:
        block = self.block_width(n, width)
        return ((start, min(block, width - start)) for start in range(0, width, block))

    def _short_rows(self, source: _Matrix, target: _Matrix, count: int, scale: float) -> None:
        turned = self._buffer("even", self.length, count)
        self._transpose(source, turned, count, self.length)
        self._transpose(self.columns(turned, None, self.length, count, scale), target, self.length, count)

    def _long_row(self, source: _Matrix, target: _Matrix, width: int, scale: float) -> None:
        n, height = self.length, self.length // width

        def values() -> np.ndarray:
            powers = np.outer(np.arange(width), np.arange(height))
            return scale * roots_of_unity(powers, n, inverse=self.problem.inverse).ravel()

        table, source, target = self._table("row", n, values), source.strided(width), target.strided(height)
        for start, count in self._blocks(height, width):
            found = self.columns(source.shifted(start), None, height, count, 1)
            self._transpose(found, target.shifted(start * height), height, count, table + start * height)
        for start, count in self._blocks(width, height):
            self.columns(target.shifted(start), target.shifted(start), width, count, 1)

    def _untangle(self, kind: int, source: _Matrix, target: _Matrix, count: int) -> None:
        problem, m = self.problem, self.length
        inner = problem.scale if problem.mirrored else problem.scale / 2

        def values() -> np.ndarray:
            twiddles = roots_of_unity(np.arange(m), problem.n, inverse=problem.inverse)
            return np.append(
                twiddles * inner * (-1j if kind == kernel.TO_SPECTRUM else 1j), inner + 1j * problem.scale
            )

        cycles = count * (4 * _PER_ROW + self._vectors(m) * _UNTANGLED)
        self._add(kind, source, target, count, m, self._table("real", m + 1, values), cycles=cycles)

    def rows(self, count: int, width: int | None) -> None:
        """Transform `count` rows together, or one as a matrix of this `width`."""
        real, m = self.problem.real, self.length
        source, target = _Matrix(INPUT, 0, m + (real == "output")), _Matrix(OUTPUT, 0, m + (real == "input"))
        paired = self._buffer("paired", count * bool(real), m)
        if real == "output":
            self._untangle(kernel.FROM_SPECTRUM, source, paired, count)
        ends = paired if real == "output" else source, paired if real == "input" else target
        scale = 1 if real else self.problem.scale
        if width is None:
            self._short_rows(*ends, count, scale)
        else:
            self._long_row(*ends, width, scale)
        if real == "input":
            self._untangle(kernel.TO_SPECTRUM, paired, target, count)


def _best_width(problem: Problem, count: int) -> int | None:
    """Return the width of the matrix that each row should be, or None if `count` rows should go together."""
    steps = _Steps(problem)
    m, far = steps.length, steps.length * problem.dtype.itemsize > _FAR_BYTES
    widths = sorted(_divisors(m)[1:-1], key=lambda width: max(width, m // width))

    def cycles(width: int | None) -> float:
        trial, rows = _Steps(problem), 1 if width else count
        trial.rows(rows, width)
        return trial.cycles / rows

    # Beyond the cache, a square has the smallest blocks.
    short = [None] * (m * vectors.BYTES <= _BLOCK_BYTES or not widths)
    return min([*short, *widths[: 4 if far else 24]], key=cycles)


@functools.lru_cache(maxsize=16)
def plan_for(problem: Problem) -> Plan:
    steps = _Steps(problem)
    m, real = steps.length, problem.real
    if problem.inner > 1:
        total, block = problem.inner, steps.block_width(m, problem.inner)
        starts, strides = np.arange(problem.outer)[:, None] * m * total, (1, 1)
        ends = _Matrix(INPUT, 0, total), _Matrix(OUTPUT, 0, total)

        def add(count: int) -> None:
            steps.columns(*ends, m, count, problem.scale)
    else:
        total, starts = problem.outer, np.zeros((1, 1), np.int64)
        block = min(total, max(_BLOCK_BYTES // 2 // (m * vectors.BYTES), 1) * steps.lanes)
        width, strides = _best_width(problem, block), (m + (real == "output"), m + (real == "input"))
        block = 1 if width else block

        def add(count: int) -> None:
            steps.rows(count, width)

    add(block)
    whole, cycles, firsts = len(steps.steps), steps.cycles, np.arange(0, total, block)
    items = np.empty((len(starts), len(firsts)), kernel.ITEM)
    items["input_at"], items["output_at"] = (starts + firsts * stride for stride in strides)
    items["first_step"], items["end_step"] = 0, whole
    if total % block:
        add(total % block)
        items["first_step"][:, -1], items["end_step"][:, -1] = whole, len(steps.steps)
    table = _aligned(steps.table_size, problem.dtype)
    for at, values in steps.tables.values():
        found = values()
        table[at : at + found.size] = found
    scratch = min(items.size, _WORKSPACES), steps.scratch_size
    return Plan(items.ravel(), np.array(steps.steps, kernel.STEP), table, scratch, cycles * items.size)


def _aligned(size: int, dtype: np.dtype) -> np.ndarray:
    memory = np.zeros(size * dtype.itemsize + vectors.BYTES, np.uint8)
    return memory[-memory.ctypes.data % vectors.BYTES :][: size * dtype.itemsize].view(dtype)
