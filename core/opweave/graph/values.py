"""Python's and NumPy's ways of asking a tensor for its value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from opweave.dtypes import is_integer
from opweave.errors import NoValueError
from opweave.graph import dlpack
from opweave.graph.source_info import is_ours

_DLPACK_CPU = (1, 0)


class Use(Enum):
    """What a value is wanted for, which decides the tensors that may give one."""

    LOOK = "to print"  # nothing can depend on it
    CHOICE = "as a condition or an integer"  # which has no gradient to lose
    NUMBER = "as a number"
    ARRAY = "as an array"
    SIZE = "as a size"  # for a static shape, in the place of a symbolic one that would do as well


# While a function is traced, each of its calls may find other values in variables and random streams.
first_traced: ContextVar[int | None] = ContextVar("the serial at which tracing began", default=None)
# The tensors whose derivatives are being traced.
differentiated: ContextVar[tuple[Any, ...]] = ContextVar("differentiated", default=())


@contextmanager
def differentiating(sources: Iterable[Any]) -> Iterator[None]:
    """In this block, refuse values that would cut a gradient's path from `sources`."""
    token = differentiated.set((*differentiated.get(), *sources))
    try:
        yield
    finally:
        differentiated.reset(token)


def _asked_by_opweave() -> bool:
    """Whether the caller's caller is our own code, which takes a value that it is given for a constant."""
    frame = sys._getframe(1).f_back
    return frame is not None and is_ours(frame)


class HasValue:
    """The base of `Tensor`. One that needs no feed has a value, which is computed when it is asked for."""

    __slots__ = ()
    shape: Any
    dtype: np.dtype
    name: Any
    # `compute(tensor, use, fixed)` gives a read-only array. With `fixed`, it must come from constants alone.
    compute: ClassVar[Callable[[Any, Use, bool], np.ndarray]]
    # `note_conversion(tensor, use, copied)` follows each conversion that Python or NumPy has started.
    note_conversion: ClassVar[Callable[[Any, Use, bool], None]]

    def numpy(self) -> np.ndarray:
        """Return the value as a new array."""
        return self.compute(Use.ARRAY, False).copy()

    def to_numpy(self) -> np.ndarray:
        """`numpy()`, under the name that Matplotlib looks for."""
        return self.numpy()

    def tolist(self) -> Any:
        return self.compute(Use.ARRAY, False).tolist()

    def item(self, *index: Any) -> Any:
        return self.compute(Use.NUMBER, False).item(*index)

    def __bool__(self) -> bool:
        return bool(self.compute(Use.CHOICE, _asked_by_opweave()))

    def __int__(self) -> int:
        return int(self.compute(Use.CHOICE, _asked_by_opweave()))

    def __index__(self) -> int:
        if not is_integer(self.dtype) or self.shape != ():
            raise TypeError(f"{self.summary()} is not one integer")
        return self.compute(Use.CHOICE, _asked_by_opweave()).__index__()

    def __float__(self) -> float:
        return float(self._converted(Use.NUMBER, _asked_by_opweave()))

    def __complex__(self) -> complex:
        return complex(self._converted(Use.NUMBER, _asked_by_opweave()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = self._converted(Use.ARRAY, _asked_by_opweave(), copied=copy is True)
        return np.array(array, dtype, copy=copy is not False)

    def _converted(self, use: Use, fixed: bool, *, copied: bool = False) -> np.ndarray:
        array = self.compute(use, fixed)
        self.note_conversion(use, copied)
        return array

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        array = self.compute(Use.ARRAY, False)
        options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
        given = {name: value for name, value in options.items() if value is not None}  # NumPy 2.0 lacks some
        return dlpack.lend(array if copy is False else array.copy(), **given)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def fixed_value(self) -> np.ndarray | None:
        """Return the value if it comes from constants alone, by ops without effects."""
        try:
            return self.compute(Use.SIZE, True)
        except NoValueError:
            return None

    def summary(self) -> str:
        """Return the name, shape and dtype, without computing anything."""
        shape = "any shape" if self.shape is None else self.shape
        return f"<{type(self).__name__} {self.name}: {shape} {self.dtype}>"

    def _shown(self, show: Callable[[np.ndarray], str]) -> str:
        try:
            return show(self.compute(Use.LOOK, False))
        except NoValueError:
            return self.summary()

    def _constructor(self, array: np.ndarray) -> str:
        start = "Variable(" if hasattr(self, "assign") else "Tensor("
        shape = "" if array.size else f", shape={array.shape}"
        return f"{start}{np.array2string(array, separator=', ', prefix=start)}{shape}, dtype={array.dtype})"

    def __repr__(self) -> str:
        return self.summary() if _asked_by_opweave() else self._shown(self._constructor)

    def __str__(self) -> str:
        return self.summary() if _asked_by_opweave() else self._shown(str)

    def __format__(self, pattern: str) -> str:
        return self.summary() if _asked_by_opweave() else self._shown(lambda array: format(array, pattern))
