"""Runs a Python function on inputs that stand for its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from opweave.graph.arrays import as_array
from opweave.graph.leaves import input, plain_array
from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable

_tracing = ContextVar("tracing", default=False)


@contextmanager
def tracing() -> Iterator[None]:
    token = _tracing.set(True)
    try:
        yield
    finally:
        _tracing.reset(token)


def builds_graph(leaves: Sequence[Any]) -> bool:
    """Whether a transformed function, called now on these, should give tensors rather than arrays."""
    return _tracing.get() or any(
        isinstance(leaf, Tensor) and not isinstance(leaf, Variable) for leaf in leaves
    )


def is_array(leaf: Any) -> bool:
    return not isinstance(leaf, Tensor | type | str) and (
        hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")
    )


def stand_in(value: Any, name: str, given: dict[Tensor, np.ndarray]) -> Tensor:
    """An input for an array or number, which is added to `given`."""
    array = as_array(value) if is_array(value) else plain_array(value)
    tensor = input(name, array.shape, array.dtype)
    given[tensor] = array
    return tensor
