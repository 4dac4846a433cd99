"""What lives on the GPU between calls: a function's arena, and each variable's mirror."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from opweave_cuda import driver
from opweave.graph.variable import MIRRORED, Variable

ALIGNMENT = 256


class Arena:
    """The working memory that all plans of one function take turns in."""

    def __init__(self) -> None:
        self.memory: Any = None
        self.nbytes = 0
        # What each plan has made of `memory`. Held by the plans, it would keep every outgrown arena alive.
        self.views: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def reserve(self, nbytes: int) -> None:
        if self.memory is None or nbytes > self.nbytes:
            self.memory, self.nbytes = driver.allocate((max(nbytes, 1),), np.uint8), nbytes
            self.views.clear()

    def view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return driver.at(driver.address_of(self.memory) + offset, shape, dtype, self.memory)


def rounded(nbytes: int) -> int:
    return math.ceil(nbytes / ALIGNMENT) * ALIGNMENT


def uploaded(array: np.ndarray) -> Any:
    driver.upload(copy := driver.allocate((array.size,), array.dtype), array)
    return copy


class Mirror:
    """A variable's value on the GPU. The side that changed it last has it; the other fetches it on demand."""

    def __init__(self, variable: Variable) -> None:
        self.buffers = [driver.allocate((variable.size,), variable.dtype)]
        self.ahead, self.behind = False, True  # of the host's value

    @staticmethod
    def of(variable: Variable) -> Mirror:
        """With the current value in its first buffer."""
        if variable.mirror is None:
            variable.mirror = Mirror(variable)
            MIRRORED.add(variable)
        if variable.mirror.behind:
            driver.upload(variable.mirror.buffers[0], variable.current())
            variable.mirror.behind = False
        return variable.mirror

    def spare(self) -> Any:
        if len(self.buffers) == 1:
            self.buffers.append(driver.allocate(self.buffers[0].shape, self.buffers[0].dtype))
        return self.buffers[1]

    def fetch(self, array: np.ndarray) -> None:
        driver.download(self.buffers[0], array)
        self.ahead = False
