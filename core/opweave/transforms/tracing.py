"""Runs a Python function on inputs that stand for its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opweave.graph.arrays import as_array
from opweave.graph.leaves import as_tensor, input, plain_array, widest
from opweave.graph.tensor import Tensor, next_serial
from opweave.graph.values import first_traced
from opweave.graph.variable import Variable
from opweave.graph.weak import WIDE, Weak, WeakArray, is_number, strong
from opweave.trees import flatten


@contextmanager
def tracing() -> Iterator[None]:
    outer = first_traced.get()
    token = first_traced.set(next_serial() if outer is None else outer)
    try:
        yield
    finally:
        first_traced.reset(token)


def is_traced(tensor: Tensor) -> bool:
    """Whether `tensor` was built by a trace that is still going on."""
    first = first_traced.get()
    return first is not None and tensor.serial > first


def is_tracing() -> bool:
    return first_traced.get() is not None


def builds_graph(leaves: Sequence[Any]) -> bool:
    """Whether a transformed function, called now on these, should give tensors rather than arrays."""
    return is_tracing() or any(isinstance(leaf, Tensor) and not isinstance(leaf, Variable) for leaf in leaves)


def is_array(leaf: Any) -> bool:
    return not isinstance(leaf, Tensor | type | str) and (
        hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")
    )


def changed(change: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `change` applied to its leaves. If none changes, it is `value` and not a copy."""
    leaves, tree = flatten(value)
    found = list(map(change, leaves))
    return value if all(map(operator.is_, leaves, found)) else tree.fill(found)


def stand_in(value: Any, name: str, given: dict[Tensor, np.ndarray]) -> Tensor:
    """An input for an array or number, which is added to `given`."""
    if type(value) in WIDE:
        array = np.asarray(value, WIDE[type(value)])
    else:
        array = as_array(value) if is_array(value) else plain_array(value)
    tensor = input(name, array.shape, array.dtype)
    given[tensor] = array
    return Weak(tensor) if is_number(value) else tensor


def as_result(leaf: Any) -> Tensor:
    """A tensor for one result of a traced function. A number stays weak."""
    return Weak(widest(leaf)) if is_number(leaf) else as_tensor(leaf)


class Results:
    """A traced function's results: the tensors to compute, and the way back from their arrays."""

    def __init__(self, results: Any) -> None:
        leaves, self._tree = flatten(results)
        tensors = list(map(as_result, leaves))
        self.weak = [n for n, tensor in enumerate(tensors) if is_number(tensor)]
        self.tensors = self._tree.fill(map(strong, tensors))

    def restored(self, arrays: Any) -> Any:
        leaves = flatten(arrays)[0]
        for n in self.weak:
            leaves[n] = as_number(leaves[n])
        return self._tree.fill(leaves)


def as_number(array: np.ndarray) -> Any:
    return array.view(WeakArray) if array.ndim else array.item()
