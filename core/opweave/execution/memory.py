"""What lives on a device between calls: a function's arena, and each variable's mirror."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.graph.variable import MIRRORED, Variable

if TYPE_CHECKING:
    from opweave.execution.device import Device

_ALIGNMENT = 256


def aligned_size(nbytes: int) -> int:
    """Return the room that so many bytes take in an arena."""
    return math.ceil(nbytes / _ALIGNMENT) * _ALIGNMENT


class Arena:
    """The working memory on one device that all plans of one function take turns in."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory: Any = None
        self.nbytes = 0
        # What each plan has made of `memory`. Held by the plans, it would keep every outgrown arena alive.
        self.views: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def reserve(self, nbytes: int) -> None:
        if self.memory is None or nbytes > self.nbytes:
            self.memory, self.nbytes = self.device.allocate(max(nbytes, 1), np.dtype(np.uint8)), nbytes
            self.views.clear()

    def view(self, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.device.view(self.memory, offset, shape, dtype)


class Mirror:
    """A variable's value on one device. Whoever changed it last has it, and the others fetch it on demand."""

    def __init__(self, variable: Variable, device: Device) -> None:
        self._device, self._size, self._dtype = device, variable.size, variable.dtype
        self.current: Any = device.allocate(self._size, self._dtype)
        self._spare: Any = None
        self.ahead = False  # of the host's value
        self.behind = True  # the latest value

    @staticmethod
    def of(variable: Variable, device: Device) -> Mirror:
        """Return the variable's mirror on this device, with the latest value in `current`."""
        if device.name not in variable.mirrors:
            variable.mirrors[device.name] = Mirror(variable, device)
            MIRRORED[variable.serial] = variable
        mirror = variable.mirrors[device.name]
        if mirror.behind:
            device.upload(mirror.current, variable.current())
            mirror.behind = False
        return mirror

    def spare(self) -> Any:
        """Return the array that an update writes."""
        if self._spare is None:
            self._spare = self._device.allocate(self._size, self._dtype)
        return self._spare

    def swap(self) -> None:
        """Make the spare array the current one."""
        self.current, self._spare = self._spare, self.current

    def fetch(self, array: np.ndarray) -> None:
        self._device.download(self.current, array)
        self.ahead = False
