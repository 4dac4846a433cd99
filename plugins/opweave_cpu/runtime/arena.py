"""The working memory of a function on the CPU."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Hashable

import numpy as np

from opweave.backend import aligned_empty
from opweave_cpu.runtime.records import ArenaState
from opweave_cpu.runtime.results import Results


class TapeArena:
    """The working memory that all plans of one function take turns in."""

    def __init__(self) -> None:
        self.memory = aligned_empty((0,), np.uint8)
        self.results = Results()
        self.state = np.array([self.memory.ctypes.data, 0, 0], np.int64)
        self._numbers: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
        self._counter = itertools.count(1)

    def reserve(self, nbytes: int) -> None:
        if nbytes > self.memory.size:
            self.memory = aligned_empty((nbytes,), np.uint8)
            self.state[[ArenaState.MEMORY, ArenaState.RECIPE]] = self.memory.ctypes.data, 0

    def number_for(self, recipe: Hashable) -> np.ndarray:
        """Return a number that equal recipes share, for as long as a tape holds it."""
        return self._numbers.setdefault(recipe, np.array(next(self._counter)))
