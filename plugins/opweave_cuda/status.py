"""The array in which a stage's kernels report their faults."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opweave.backend import Fault
from opweave_cuda import driver

_WORD = np.dtype(np.int64)


class Status:
    """Each fault has two words: the moment of the first launch that met it, or 0, and a value."""

    def __init__(self, capacity: int) -> None:
        self._faults: list[Fault] = []
        self._zeros = np.zeros(2 * capacity + 1, _WORD)
        self._array = driver.uploaded(self._zeros)
        self._moment = 0

    def share_for(self, faults: Sequence[Fault]) -> Any:
        """Return the part of the array in which one kernel reports these."""
        address = driver.address_of(self._array) + 2 * _WORD.itemsize * len(self._faults)
        self._faults += faults
        return driver.at(address, (2 * len(faults) + 1,), _WORD, self._array)

    def next_moment(self) -> int:
        """Number a launch. In a loop, the kernel that fails first need not be the first kernel."""
        self._moment += 1
        return self._moment

    def clear(self) -> None:
        if self._faults:
            driver.upload(self._array, self._zeros)

    def raise_first(self) -> None:
        """Raise the earliest fault of all that has been launched. If there can be any, that means waiting."""
        if self._faults and (words := driver.download(self._array, self._zeros.copy())).any():
            moments, values = words[::2].tolist(), words[1::2].tolist()
            _, first = min((moment, number) for number, moment in enumerate(moments) if moment)
            raise self._faults[first].error(values[first])
