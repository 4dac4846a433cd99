"""What a scalar function's variables hold while it runs on tensors, and arithmetic on that.

A value is a tensor if it depends on the op's inputs. Otherwise it is an ordinary Python object, with floats
in the dtype that the kernel gives them, so that both take the same branches.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave import registry
from opweave.dtypes import is_bool, is_complex, is_inexact, is_integer, real_part
from opweave.graph.leaves import as_tensor, constant
from opweave.graph.tensor import Tensor
from opweave.registry import core_ops

NUMBERS = (bool, int, float, complex, np.bool_, np.number)
_INTEGER = np.dtype(np.int64)


class NotDerivableError(Exception):
    """Its text continues "it ..."."""

    place: str | None = None


class Range(NamedTuple):
    start: Any
    stop: Any
    step: Any


@dataclass(frozen=True, eq=False)
class Cursor:
    """An iterator, which is replaced rather than advanced."""

    sequence: Any
    position: Any


def is_number(value: Any) -> bool:
    return isinstance(value, (Tensor, *NUMBERS))


def is_known(value: Any) -> bool:
    return all(map(is_known, value)) if isinstance(value, tuple) else not isinstance(value, Tensor)


def dtype_of(value: Any) -> np.dtype:
    return value.dtype if isinstance(value, Tensor) else np.asarray(value).dtype


def truth(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return bool(value)
    return value if is_bool(value.dtype) else value != 0


def negated(condition: Any) -> Any:
    return ~condition if isinstance(condition, Tensor) else not condition


def cast(value: Any, dtype: Any) -> Tensor:
    return as_tensor(value, dtype) if isinstance(value, Tensor) else constant(np.asarray(value).astype(dtype))


def over_numbers(function: Callable[..., Any], *values: Any) -> Any:
    """Apply `function` to the corresponding numbers in `values`, which must be alike in all else."""
    first = values[0]
    if all(map(is_number, values)):
        return function(*values)
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        items = [over_numbers(function, *column) for column in zip(*values, strict=True)]
        return type(first)(*items) if hasattr(first, "_fields") else tuple(items)
    if all(isinstance(value, Cursor) and value.sequence is first.sequence for value in values):
        return Cursor(first.sequence, function(*(value.position for value in values)))
    if all(value is first or (isinstance(value, str) and value == first) for value in values):
        return first
    raise NotDerivableError(f"chooses at run time between values of the type {type(first).__name__}")


class Arithmetic:
    """The types of a kernel whose literals have `dtype`: an integer that meets a float becomes that float."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.real = real_part(dtype) if is_inexact(dtype) else np.dtype(np.float64)

    def literal(self, value: Any) -> Any:
        """A constant, a global or an attribute, as the kernel sees it."""
        if isinstance(value, tuple):
            items = map(self.literal, value)
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype == np.float64):
            return np.asarray(value).astype(self.real, copy=False)[()]
        return np.result_type(self.real, 1j).type(value) if type(value) is complex else value

    def common(self, values: Sequence[Any], *, floating: bool = False) -> np.dtype:
        dtypes = [dtype_of(value) for value in values]
        if inexact := [dtype for dtype in dtypes if is_inexact(dtype)]:
            return np.result_type(*inexact)
        return self.real if floating else dtypes[0] if all(map(is_bool, dtypes)) else _INTEGER

    def tensors(self, values: Sequence[Any], *, floating: bool = False) -> list[Tensor]:
        dtype = self.common(values, floating=floating)
        return [cast(value, dtype) for value in values]

    def select(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if if_true is if_false or not isinstance(condition, Tensor):
            return if_true if if_true is if_false or condition else if_false

        def chosen(a: Any, b: Any) -> Any:
            same = a is b or (is_known((a, b)) and type(a) is type(b) and repr(a) == repr(b))
            return a if same else core_ops.where(condition, *self.tensors([a, b]))

        return over_numbers(chosen, if_true, if_false)

    def operate(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Apply one of the functions of `operator`."""
        if function is operator.not_:
            return negated(truth(operands[0]))
        if function is operator.contains and not is_known(operands):
            matches = (self.operate(operator.eq, item, operands[1]) for item in operands[0])
            return functools.reduce(functools.partial(self.operate, operator.or_), matches, False)
        if function in (operator.is_, operator.is_not) or not all(map(is_number, operands)):
            return function(*operands)
        dtype = self.common(operands, floating=function is operator.truediv)
        if is_bool(dtype) and function.__name__ in ("add", "sub", "mul", "neg", "pos", "pow"):
            dtype = _INTEGER
        if function is operator.pow and is_integer(dtype):  # which must not raise for a negative power
            power = self.operate(function, *(self.converted(x, np.dtype(np.float64)) for x in operands))
            return self.converted(power, dtype)
        return function(
            *(self.converted(x, dtype) for x in operands)
            if is_known(operands)
            else [cast(x, dtype) for x in operands]
        )

    def converted(self, value: Any, dtype: np.dtype) -> Any:
        if is_complex(dtype_of(value)) and not is_complex(dtype):
            raise NotDerivableError(f"casts a complex number to {dtype}")
        return as_tensor(value, dtype) if isinstance(value, Tensor) else np.asarray(value).astype(dtype)[()]

    def item(self, sequence: Any, index: Any) -> Any:
        """`sequence[index]`. An index from a branch that is not taken may be anything, so it is clipped."""
        if isinstance(sequence, Range):
            return self.operate(
                operator.add, sequence.start, self.operate(operator.mul, sequence.step, index)
            )
        if isinstance(sequence, Row):
            return self.item(
                sequence.table, (*sequence.index, *(index if type(index) is tuple else (index,)))
            )
        if is_known(index):
            return sequence[index]
        if isinstance(sequence, tuple):
            index = core_ops.where(index < 0, index + len(sequence), index)
            found = sequence[-1]
            for position in reversed(range(len(sequence) - 1)):
                found = self.select(index == position, sequence[position], found)
            return found
        indices = index if type(index) is tuple else (index,)
        if not isinstance(sequence, np.ndarray) or not all(map(is_number, indices)):
            raise NotDerivableError("has a slice or an index that depends on its inputs")
        if len(indices) < sequence.ndim:
            return Row(sequence, indices)
        clipped = [
            core_ops.clip(cast(i, _INTEGER), -n, n - 1) for i, n in zip(indices, sequence.shape, strict=True)
        ]
        return constant(sequence)[tuple(clipped)]

    def length(self, sequence: Any) -> Any:
        if isinstance(sequence, Row):
            return sequence.table.shape[len(sequence.index)]
        if not isinstance(sequence, Range):
            return len(sequence)
        if is_known(sequence):
            return len(range(*sequence))
        start, stop, step = self.tensors(sequence)
        return registry.public_name("maximum")(-((start - stop) // step), 0)


@dataclass(frozen=True, eq=False)
class Row:
    """A part of a table, whose leading indices depend on the inputs."""

    table: np.ndarray
    index: tuple[Any, ...]
