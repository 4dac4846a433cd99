"""Lets one trace of a jitted function serve many shapes.

From the second shape on, the sizes that have varied are dynamic while Python runs. What Python asks of them
becomes a guard, which later calls must pass to use that trace. If it needs a size's value, the guard is that
the size has it.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from opweave.execution.samples import HISTORY, LEAST, SAMPLES, Column, Limits, with_columns
from opweave.graph.bounds import at_most
from opweave.graph.dynamic import SizeTrace, is_dynamic
from opweave.graph.sizes import Named, Size, size_name
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.op import Op
from opweave.kinds.regions import within

_MAX_VARIANTS = 16
Guard = Callable[[Sequence[int]], Any]  # from a call's sizes; None if they do not pass


def may_hide_sizes(outputs: Sequence[Tensor], declared: Iterable[Op]) -> bool:
    """Say whether an op that a trace has `declared`, or a host op's attribute, may hold one of its sizes."""

    def is_plain(value: Any) -> bool:
        if type(value) is tuple:
            return all(map(is_plain, value))
        return isinstance(value, int | float | complex | str | bytes | type | np.dtype | None)

    hosts = (node for node in within(walk(outputs)) if node.op.kind == "host")
    return any(op.kind != "composite" for op in declared) or not all(
        is_plain(tuple(node.attrs.values())) for node in hosts
    )


class ShapeTrace:
    """The sizes of one trace's arguments."""

    def __init__(self, columns: Sequence[Column], earlier: Sequence[tuple[int, ...]]) -> None:
        self.earlier = earlier  # the sizes of other calls
        self.trace = SizeTrace(SAMPLES, gives_values=True)
        self._sizes = [self.trace.read(column.samples, column.symbols) for column in columns]
        self._unused = iter(self._sizes)
        for size in self._sizes:
            at_most(LEAST, size)

    def shape_for(self, array: np.ndarray) -> tuple[Any, ...]:
        """Return the shape of the next argument."""
        return tuple(itertools.islice(self._unused, array.ndim))

    def close(self, inputs: Sequence[Tensor]) -> Guard:
        """Have the graph take its sizes from the feeds, and return the test of those that it is right for."""
        names = map(size_name, itertools.count())
        for tensor in inputs:
            sizes = zip(tensor.shape, names, strict=False)
            tensor.shape = tuple(Size.of(Named(name)) if is_dynamic(n) else n for n, name in sizes)
        return self.trace.close(inputs)


class Shapes:
    """The shapes that a function has been called with, for arguments that are alike in all else."""

    def __init__(self) -> None:
        self.guards: dict[int, Guard] = {}  # by the numbers of their traces
        self.refused = False  # the function does something with a size that only an int can do
        self._history: deque[tuple[int, ...]] = deque(maxlen=HISTORY)
        self._limits = Limits()
        self._numbers = itertools.count()

    def passed_by(self, sizes: Sequence[int]) -> Iterator[int]:
        """Yield the numbers of the traces that are right for these sizes."""
        return (number for number, guard in list(self.guards.items()) if guard(sizes) is not None)

    def new_trace(self, sizes: tuple[int, ...]) -> ShapeTrace | None:
        """Return dynamic sizes to trace with, unless none has varied that Python can do without."""
        earlier = [call for call in self._history if call != sizes]
        columns = with_columns([], [sizes, *reversed(earlier)], self._limits)
        if sizes not in self._history:
            self._history.append(sizes)
        if self.refused or not any(column.free for column in columns):
            return None
        return ShapeTrace(columns, earlier)

    def add(self, made: ShapeTrace, guard: Guard) -> int:
        """Return a number for a trace that has succeeded."""
        self._limits.fixed |= made.trace.given
        self.guards[number := next(self._numbers)] = guard
        if len(self.guards) > _MAX_VARIANTS:
            del self.guards[next(iter(self.guards))]
        return number
