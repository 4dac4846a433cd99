"""Lists the kernel's steps, with the scratch and the tables that they need and a guess at their cycles."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from opweave import vectors
from opweave_fft import kernel
from opweave_fft.butterflies import LARGEST_RADIX, WRITTEN_OUT
from opweave_fft.roots import roots_of_unity

# Cycles, as measured with AVX-512.
_BUTTERFLY = {1: 3, 2: 5, 3: 8, 4: 10, 5: 16, 8: 21}
_PER_STEP, _PER_GROUP, _PER_ROW, _PER_VECTOR = 40, 6, 3, 4
_UNCACHED_BYTES = 2 << 20


class Matrix(NamedTuple):
    place: int  # the kernel's input, output or scratch
    at: int
    stride: int

    def shifted(self, by: int) -> "Matrix":
        return self._replace(at=self.at + by)

    def strided(self, stride: int) -> "Matrix":
        return self._replace(stride=stride)


class Steps:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.lanes = dtype, vectors.BYTES // dtype.itemsize
        self.cycles = 0.0
        self.scratch_size = self.lanes * LARGEST_RADIX  # it starts with the terms of an odd butterfly
        self._steps: list[tuple[int, ...]] = []
        self._buffers: dict[str, tuple[int, int]] = {}
        self._tables: dict[Hashable, tuple[int, Callable[[], np.ndarray]]] = {}
        self._table_size = 0

    def __len__(self) -> int:
        return len(self._steps)

    def vectors_for(self, count: int) -> int:
        return math.ceil(count / self.lanes)

    def buffer(self, name: str, rows: int, stride: int) -> Matrix:
        """Return a matrix in the scratch, which may share its memory with any other of that name."""
        at, size = self._buffers.get(name, (0, 0))
        if size < rows * stride:
            at, size = self._buffers[name] = self.scratch_size, rows * stride
            self.scratch_size += (
                self.vectors_for(size) + 1
            ) * self.lanes  # untangling reads one element more
        return Matrix(kernel.SCRATCH, at, stride)

    def table(self, key: Hashable, size: int, values: Callable[[], np.ndarray]) -> int:
        """Return where these values will lie. Steps that are only tried out never compute them."""
        if key not in self._tables:
            self._tables[key] = self._table_size, values
            self._table_size += self.vectors_for(size) * self.lanes
        return self._tables[key][0]

    def add(self, kind: int, source: Matrix, target: Matrix, rows: int, columns: int, **fields: int) -> None:
        """Add a step that costs about as much for each vector as a copy."""
        cycles = rows * (_PER_ROW + self.vectors_for(fields.get("padded", columns)) * _PER_VECTOR)
        self._add((kind, *source, *target, rows, columns), fields, cycles)

    def transpose(self, source: Matrix, target: Matrix, rows: int, columns: int, table: int = -1) -> None:
        cycles = self.vectors_for(rows) * self.vectors_for(columns) * self.lanes * _PER_VECTOR
        self._add((kernel.TRANSPOSE, *source, *target, rows, columns), {"table": table}, cycles)

    def butterflies(
        self, source: Matrix, target: Matrix, shape: tuple[int, ...], inverse: bool, scale: float
    ) -> None:
        groups, radix, rows, columns = shape
        if source.stride == target.stride == columns:
            rows, columns = 1, rows * columns
            source, target = source.strided(columns), target.strided(columns)
        half = 0 if radix in WRITTEN_OUT else radix // 2

        def values() -> np.ndarray:
            powers, pairs = np.outer(np.arange(groups), np.arange(radix)), np.arange(1, half + 1)
            twiddles = scale * roots_of_unity(powers, groups * radix, inverse=inverse)
            return np.append(twiddles, roots_of_unity(np.outer(pairs, pairs), radix, inverse=True))

        table = self.table((groups, radix, inverse, scale), groups * radix + half**2, values)
        each = _BUTTERFLY.get(radix, radix * (4 + 0.5 * radix))
        cycles = groups * (_PER_GROUP + rows * (_PER_ROW + self.vectors_for(columns) * each))
        # The processor does not fetch ahead down the columns of a large matrix by itself.
        stride = max(source.stride, target.stride)
        ahead = stride > columns and groups * radix * rows * stride * self.dtype.itemsize >= _UNCACHED_BYTES
        fields = {"table": table, "radix": radix, "groups": groups, "inverse": inverse, "ahead": ahead}
        self._add((kernel.BUTTERFLIES, *source, *target, rows, columns), fields, cycles)

    def _add(self, common: tuple[int, ...], fields: dict[str, int], cycles: float) -> None:
        self._steps.append((*common, *(fields.get(name, 0) for name in kernel.OPTIONAL_FIELDS)))
        self.cycles += _PER_STEP + cycles

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps, and all tables in one array that starts on a cache line."""
        size = self._table_size * self.dtype.itemsize
        memory = np.zeros(size + vectors.BYTES, np.uint8)
        table = memory[-memory.ctypes.data % vectors.BYTES :][:size].view(self.dtype)
        for at, values in self._tables.values():
            found = values()
            table[at : at + found.size] = found
        return np.array(self._steps, kernel.STEP), table
