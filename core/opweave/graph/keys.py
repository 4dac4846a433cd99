"""Hash keys that are equal only for values that behave alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opweave.graph.dynamic import Dynamic
from opweave.graph.tensor import Tensor

_COMPARED_BY_VALUE = 256  # bytes; larger arrays are equal only if they are the same array


def _by_equality(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.nbytes <= _COMPARED_BY_VALUE:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):  # NumPy's own floats
        return type(value), repr(value)
    return (type(value), value) if isinstance(value, Hashable) else id(value)


def hash_key(value: Any, of_object: Callable[[Any], Hashable] = _by_equality) -> Any:
    """Return a key that tells apart what is equal and yet acts otherwise: 1 and 1.0, or 0.0 and -0.0.

    `of_object` gives the key of anything but a Python number, a string, None, a tensor or a tuple.
    """
    kind = type(value)
    if kind is tuple:
        return tuple([(int, item) if type(item) is int else hash_key(item, of_object) for item in value])
    if kind is int or kind is str or kind is bool or value is None:
        return kind, value
    if kind is Dynamic:
        return kind, value.trace, value.key
    if kind is float or kind is complex:
        return kind, repr(value)
    return (Tensor, value.serial) if isinstance(value, Tensor) else of_object(value)
