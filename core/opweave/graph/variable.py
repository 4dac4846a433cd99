"""Tensors that keep a value between calls."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from enum import IntEnum
from typing import Any

import numpy as np

from opweave.dtypes import DTYPES, as_dtype
from opweave.graph.arrays import aligned_empty, cast_within_kind
from opweave.graph.leaves import Leaf, plain_array
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.locks import SharedLock

VARIABLE = Leaf("variable")
MIRRORED: Any = weakref.WeakValueDictionary()  # by serial, the variables that a device has a copy of
# Set by a trace: each variable that `numpy()` has read, with its count of changes at the time.
read_out: ContextVar[dict[Variable, int] | None] = ContextVar("variables read out", default=None)


class VariableState(IntEnum):
    """The words of `Variable.state`, which native code reads and writes."""

    CURRENT = 0  # the address of the value
    SPARE = 1  # the address that an update writes; the two are swapped when a step has succeeded
    VERSION = 2  # it grows with every change of the value


class Variable(Tensor):
    """A tensor whose value compiled functions read and update. It copies the array that it is given."""

    __slots__ = ("_buffers", "differentiated_at", "frozen", "lock", "mirrors", "state")

    def __init__(self, value: Any, name: str | None = None, dtype: Any = None) -> None:
        ready = type(value) is np.ndarray and dtype is None and value.dtype in DTYPES
        array = value if ready else plain_array(value, dtype)  # a large one is copied only once
        super().__init__(VARIABLE, (), {}, Spec(array.shape, as_dtype(array.dtype)), label=name)
        self._buffers = [aligned_empty(self.shape, self.dtype)]
        self._buffers[0][...] = array
        self.state = np.array([self._buffers[0].ctypes.data, 0, 0], np.int64)
        self.lock = SharedLock()
        self.mirrors: dict[str, Any] = {}  # its copies on devices, by name
        self.frozen: Any = None  # see graph/frozen.py
        self.differentiated_at = -1  # the serial at the last `ow.gradients` for it

    def numpy(self) -> np.ndarray:
        """Return a copy of the value."""
        array, count = self.value_and_count()
        if (read := read_out.get()) is not None:
            read.setdefault(self, count)
        return array

    def value_and_count(self) -> tuple[np.ndarray, int]:
        """Return a copy of the value, and how often it has changed."""
        return self.lock.take(lambda: (self.current().copy(), int(self.state[VariableState.VERSION])))

    def changed_since(self, count: int) -> bool:
        return bool(
            self.state[VariableState.VERSION] != count
            or any(mirror.ahead for mirror in self.mirrors.values())
        )

    def assign(self, value: Any) -> None:
        """Replace the value with one of the same shape. Compiled functions see it at their next call."""
        try:
            array = cast_within_kind(value, self.dtype)
        except (TypeError, ValueError) as error:
            raise type(error)(f"cannot assign to {self.name}: {error}") from None
        if array.shape != self.shape:
            raise ValueError(f"cannot assign shape {array.shape} to {self.name}, which has {self.shape}")
        self.lock.take(lambda: np.copyto(self.current(changing=True), array))

    def current(self, *, changing: bool = False) -> np.ndarray:
        """Return the live buffer, brought up to date. Only the holder of `lock` may touch it."""
        buffer = self._buffers[0 if self._buffers[0].ctypes.data == self.state[VariableState.CURRENT] else 1]
        self.state[VariableState.VERSION] += changing
        for mirror in self.mirrors.values():
            if mirror.ahead:
                self.state[VariableState.VERSION] += 1
                mirror.fetch(buffer)
            mirror.behind |= changing
        return buffer

    def changed_on(self, device: str) -> None:
        """Note that the latest value is now the one on that device."""
        if device in self.mirrors:
            for name, mirror in self.mirrors.items():
                mirror.ahead, mirror.behind = name == device, name != device

    def spare(self) -> np.ndarray:
        """Return the buffer that the next update writes, made when first needed."""
        if len(self._buffers) == 1:
            self._buffers.append(aligned_empty(self.shape, self.dtype))
            self.state[VariableState.SPARE] = self._buffers[1].ctypes.data
        return self._buffers[0 if self._buffers[0].ctypes.data == self.state[VariableState.SPARE] else 1]

    def __reduce__(self) -> tuple[Any, ...]:
        # A field-by-field copy would keep the addresses of this variable's buffers.
        return Variable, (self.numpy(), self.label)


def by_name(variables: Iterable[Variable]) -> dict[str, Variable]:
    """Return each variable under its name. Repeated names are numbered: `w`, `w#2`."""
    found: dict[str, Variable] = {}
    counts: Counter[str] = Counter()
    for variable in dict.fromkeys(variables):
        name = key = "/".join((*variable.info.scope, variable.label or "variable"))
        while key in found or key.startswith(("#", "__metadata__")):  # a file has its own use for these
            counts[name] += 1
            key = f"{name.lstrip('#_') or 'variable'}#{counts[name] + 1}"
        found[key] = variable
    return found
