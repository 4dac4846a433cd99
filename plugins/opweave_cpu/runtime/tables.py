"""The arrays of words that a tape's records point to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backend import dynamic_in, is_dynamic

_BLOCK = 4096  # words


class _Block:
    """Memory for the tables that hold dynamic numbers, so that one assignment sets them all."""

    def __init__(self, size: int) -> None:
        self.words, self.used = np.zeros(size, np.int64), 0
        self.places: list[int] = []
        self.sources: list[int] = []  # for each place, its number among `Tables.dynamic`


class Tables:
    def __init__(self) -> None:
        self.dynamic: list[Any] = []  # each number that depends on a dynamic size, once
        self._positions: dict[int, int] = {}
        self._numbers: Sequence[int] = ()
        self._held: list[np.ndarray] = []
        self._blocks: list[_Block] = []
        self._moves: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, rows: Sequence[Any]) -> int:
        """Return the address of a table with these numbers, or rows of them."""
        words = [word for row in rows for word in row] if rows and isinstance(rows[0], tuple) else rows
        if not dynamic_in(words):
            self._held.append(np.array(words, np.int64))
            return self._held[-1].ctypes.data
        if not self._blocks or self._blocks[-1].used + len(words) > self._blocks[-1].words.size:
            self._blocks.append(_Block(max(_BLOCK, len(words))))
        block = self._blocks[-1]
        start, block.used = block.used, block.used + len(words)
        for place, word in enumerate(words, start):
            if is_dynamic(word):
                block.places.append(place)
                block.sources.append(self.position_of(word))
            else:
                block.words[place] = word
        return block.words.ctypes.data + start * block.words.itemsize

    def position_of(self, number: Any) -> int:
        """Return where `resize` will be given a dynamic number's value."""
        if id(number) not in self._positions:
            self._positions[id(number)] = len(self.dynamic)
            self.dynamic.append(number)
        return self._positions[id(number)]

    def shape_of(self, shape: Sequence[Any]) -> Callable[[], tuple[int, ...]]:
        """Return a function that gives a shape as it is since the last `resize`."""
        sources: list[Any] = [(self.position_of(n), None) if is_dynamic(n) else (None, n) for n in shape]
        return lambda: tuple([n if position is None else self._numbers[position] for position, n in sources])

    def resize(self, numbers: Sequence[int]) -> None:
        self._numbers = numbers
        if not self._moves:
            self._moves = [(b.words, np.array(b.places), np.array(b.sources)) for b in self._blocks]
        values = np.array(numbers, np.int64)
        for words, places, sources in self._moves:
            words[places] = values[sources]
