"""Small tensors in vector registers. A tensor is an array of numbers that each name a lane of some vector.

So a view is NumPy's indexing, and emits nothing. Arithmetic shuffles the lanes that it needs together:

    x = [v0.0, v0.1, v0.2]      y = x[::-1] + x     ->    %a = shufflevector %v0, <2, 1, 0, 0>
                                                          %b = fadd %a, %v0
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opweave.backend import part_count
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.numbers import (
    Number,
    State,
    assembled,
    from_memory,
    lanes_of,
    memory_type,
    parts_of,
    spread,
    to_memory,
)
from opweave_cpu.llvm.code import Value, vector

INT64 = np.dtype(np.int64)
NOWHERE = -1  # in the place of an element, for the part of an address or a guard that does not vary

_MOST_LANES = 64


class Elements:
    """All the vectors of one stretch of code without branches, which are at most `lanes` wide."""

    def __init__(self, code: KernelCode, lanes: int) -> None:
        self.code, self.lanes = code, lanes
        self._vectors: list[State] = []
        self._taken: dict[tuple[int, ...], State] = {}

    def new(self, state: State, count: int = 1) -> np.ndarray:
        """Return the first `count` elements of a vector. One that has a single lane stands for them all."""
        self._vectors.append(state)
        width = max(map(lanes_of, parts_of([state])))
        return (len(self._vectors) - 1) * _MOST_LANES + np.arange(count) % width

    def integers(self, values: np.ndarray) -> np.ndarray:
        distinct, inverse = _distinct(np.asarray(values, INT64).reshape(-1, 1))
        found = []
        for start in range(0, len(distinct), self.lanes):
            chunk = distinct[start : start + self.lanes, 0].tolist()
            found.append(self.new(Number(INT64, (self.code.integers(_padded(chunk)),)), len(chunk)))
        return np.concatenate(found)[inverse].reshape(np.shape(values))

    def take(self, elements: Sequence[int]) -> State:
        """Return a vector that begins with these elements. Its lanes are a power of two."""
        key = tuple(elements)
        if key not in self._taken:
            places = [divmod(element, _MOST_LANES) for element in key]
            sources = {number: parts_of([self._vectors[number]]) for number, _ in places}
            model = self._vectors[places[0][0]]
            parts = (
                _shuffled({number: parts[part] for number, parts in sources.items()}, places)
                for part in range(len(parts_of([model])))
            )
            type = tuple(number.dtype for number in model) if isinstance(model, list) else model.dtype
            self._taken[key] = assembled(type, parts)
        return self._taken[key]

    def mapped(self, function: Callable[[list[State], int], State], *operands: np.ndarray) -> np.ndarray:
        """Return `function(vectors, lanes that count)` of broadcast operands, once where they repeat."""
        operands = np.broadcast_arrays(*operands)
        distinct, inverse = _distinct(np.stack([operand.ravel() for operand in operands], 1))
        chunks = (distinct[start : start + self.lanes] for start in range(0, len(distinct), self.lanes))
        found = [
            self.new(function([self.take(column) for column in chunk.T.tolist()], len(chunk)), len(chunk))
            for chunk in chunks
        ]
        return np.concatenate(found)[inverse].reshape(operands[0].shape)

    def arithmetic(self, function: Callable[..., Value], *operands: np.ndarray) -> np.ndarray:
        """Return a function of int64 elements."""
        return self.mapped(lambda xs, _: Number(INT64, (function(*parts_of(xs)),)), *operands)

    # Memory. An element lies at `fixed` plus the value of the element `moving`, if its `guard` is not 0.

    def runs(self, fixed: np.ndarray, moving: np.ndarray) -> Iterator[slice]:
        """Yield the stretches of these places that are one vector in memory."""
        breaks = np.flatnonzero((np.diff(fixed) != 1) | (np.diff(moving) != 0)) + 1
        for start, stop in zip([0, *breaks], [*breaks, len(fixed)], strict=True):
            yield from (slice(at, min(at + self.lanes, stop)) for at in range(start, stop, self.lanes))

    def load(
        self, base: Value, dtype: np.dtype, fixed: Any, moving: Any = NOWHERE, guard: Any = NOWHERE
    ) -> np.ndarray:
        columns = np.broadcast_arrays(fixed, moving, guard)
        distinct, inverse = _distinct(np.stack([column.ravel() for column in columns], 1))
        found, parts = [], part_count(dtype)
        for run in (distinct[stretch] for stretch in self.runs(distinct[:, 0], distinct[:, 1])):
            place, mask = self._place(base, dtype, *run.T)
            whole = self.code.load(vector(parts * len(run), memory_type(dtype)), place, mask)
            split = (_lanes(whole, _padded(range(part, parts * len(run), parts))) for part in range(parts))
            found.append(self.new(Number(dtype, tuple(from_memory(part, dtype) for part in split)), len(run)))
        return np.concatenate(found)[inverse].reshape(columns[0].shape)

    def store(
        self,
        base: Value,
        dtype: np.dtype,
        values: Any,
        fixed: Any,
        moving: Any = NOWHERE,
        guard: Any = NOWHERE,
    ) -> None:
        """The arguments are flat, and the stores happen in their order."""
        values, fixed, moving, guard = np.broadcast_arrays(values, fixed, moving, guard)
        for run in self.runs(fixed, moving):
            place, mask = self._place(base, dtype, fixed[run], moving[run], guard[run])
            parts = [to_memory(part, dtype) for part in self.take(values[run].tolist()).parts]
            order = [
                lane + part * lanes_of(parts[0])
                for lane in range(len(values[run]))
                for part in range(len(parts))
            ]
            whole = _lanes(parts[0], order) if len(parts) == 1 else parts[0].shuffle(parts[1], order)
            self.code.store(whole, place, mask)

    def _place(
        self, base: Value, dtype: np.dtype, fixed: np.ndarray, moving: np.ndarray, guard: np.ndarray
    ) -> tuple[Value, Value | None]:
        index, parts = self.code.integer(fixed[0] * part_count(dtype)), part_count(dtype)
        if moving[0] != NOWHERE:
            index = self.take([int(moving[0])]).parts[0].lane(0) * parts + index
        place = self.code.element(base, memory_type(dtype), index)
        if guard[0] == NOWHERE:
            return place, None
        mask = self.take(guard.tolist()).parts[0].differs(0)
        return place, mask.shuffle(mask, [lane // parts for lane in range(parts * len(guard))])


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows in the order that they first appear, and each row's position among those."""
    numbers: dict[tuple[int, ...], int] = {}
    inverse = [numbers.setdefault(row, len(numbers)) for row in map(tuple, rows.tolist())]
    return np.array(list(numbers), INT64), np.array(inverse)


def _padded(items: Sequence[Any]) -> list[Any]:
    """Repeat the last item up to a power of two."""
    return [*items, *[items[-1]] * ((1 << (len(items) - 1).bit_length()) - len(items))]


def _lanes(source: Value, lanes: Sequence[int]) -> Value:
    return source if list(lanes) == [*range(lanes_of(source))] else source.shuffle(source, lanes)


def _shuffled(sources: dict[int, Value], places: Sequence[tuple[int, int]]) -> Value:
    """Return a vector with these lanes of those sources."""
    count, places = len(places), _padded(places)
    (number, first), *others = sources.items()
    if (
        not others
        and lanes_of(first) == len(places)
        and [lane for _, lane in places[:count]] == [*range(count)]
    ):
        return first
    if not others and lanes_of(first) == 1:
        return spread(first, len(places))
    second, width = (
        others[0] if others and others[0][1].type == first.type else (number, first),
        lanes_of(first),
    )
    starts = {second[0]: width, number: 0}
    result = first.shuffle(
        second[1], [starts[at] + lane % width if at in starts else None for at, lane in places]
    )
    for number, source in others:
        if number not in starts:
            moved = source.shuffle(
                source, [lane % lanes_of(source) if at == number else None for at, lane in places]
            )
            result = result.shuffle(
                moved, [n + len(places) * (at == number) for n, (at, _) in enumerate(places)]
            )
    return result
