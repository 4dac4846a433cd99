"""Runs a Python function on inputs that stand for its arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opweave.errors import NoValueError
from opweave.graph.arrays import as_array
from opweave.graph.dynamic import Dynamic
from opweave.graph.effects import Collecting, token_for
from opweave.graph.leaves import INPUT, as_tensor, input, plain_array, widest
from opweave.graph.tensor import Tensor, next_serial, walk
from opweave.graph.values import first_traced
from opweave.graph.variable import Variable
from opweave.graph.weak import SINGLE, WIDE, Weak, WeakArray, WideArray, is_number, strong
from opweave.transforms.samples import with_known_samples
from opweave.trees import flatten


@contextmanager
def tracing() -> Iterator[list[Tensor]]:
    """Give the effects of the function that is traced in this block."""
    outer = first_traced.get()
    token = first_traced.set(next_serial() if outer is None else outer)
    try:
        with Collecting() as effects:
            yield effects
    except ValueError as error:
        # For `array[i] = tensor`, NumPy covers our error with one about sequences.
        if isinstance(error.__cause__, NoValueError) and "with a sequence" in str(error):
            raise NoValueError(*error.__cause__.args).with_traceback(error.__traceback__) from None
        raise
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
    return not isinstance(leaf, Tensor | type | str | Dynamic) and (
        hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")
    )


def changed(change: Callable[[Any], Any], value: Any) -> Any:
    """Return `value` with `change` applied to its leaves. If none changes, it is `value` and not a copy."""
    leaves, tree = flatten(value)
    found = list(map(change, leaves))
    return value if all(map(operator.is_, leaves, found)) else tree.fill(found)


def stand_in(
    value: Any, name: str, given: dict[Tensor, np.ndarray], shape_for: Callable[[np.ndarray], Any] = np.shape
) -> Tensor:
    """An input for an array or number, which is added to `given`."""
    if type(value) in WIDE:
        array = np.asarray(value, WIDE[type(value)])
    else:
        array = as_array(value) if is_array(value) else plain_array(value)
    tensor = input(name, shape_for(array), array.dtype)
    given[tensor] = array
    if type(value) is WideArray:
        return Weak(tensor, as_tensor(tensor, SINGLE[tensor.dtype]), pure=False)
    return Weak(tensor) if is_number(value) else tensor


def as_result(leaf: Any) -> Tensor:
    """A tensor for one result of a traced function. A number stays weak."""
    return Weak(widest(leaf)) if is_number(leaf) else as_tensor(leaf)


def lacks_a_feed(tensor: Tensor, given: Container[Tensor]) -> bool:
    return tensor.op is INPUT and tensor not in given and "default" not in tensor.attrs


def that_can_run(effects: Sequence[Tensor], given: Container[Tensor]) -> list[Tensor]:
    """Leave out the effects of a graph with other inputs, which the function has built on the side."""
    unfed: set[Tensor] = set()
    for tensor in walk(effects):
        if lacks_a_feed(tensor, given) or not unfed.isdisjoint(tensor.sources()):
            unfed.add(tensor)
    return [effect for effect in effects if effect not in unfed]


class Results:
    """A traced function's results: the tensors to compute, and the way back from their arrays."""

    def __init__(self, results: Any, effects: Sequence[Tensor] = ()) -> None:
        leaves, self._tree = flatten(results)
        tensors = list(map(as_result, leaves))
        self.weak = [n for n, tensor in enumerate(tensors) if is_number(tensor)]
        self.tensors = self._tree.fill(map(strong, tensors))
        if effects:
            self.tensors = self.tensors, token_for(effects)
        self.tensors = with_known_samples(self.tensors)
        self.are_plain = not (self.weak or effects)  # if so, their arrays need not be restored

    def restored(self, arrays: Any) -> Any:
        leaves = flatten(arrays)[0]
        for n in self.weak:
            leaves[n] = as_number(leaves[n])
        return self._tree.fill(leaves)


def as_number(array: np.ndarray) -> Any:
    return array.view(WeakArray) if array.ndim else array.item()
