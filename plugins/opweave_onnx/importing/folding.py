"""Works out shape arithmetic while a model loads, so that it becomes symbolic sizes and no ops.

Values are NumPy arrays, which hold Python objects where a size is not a number yet.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing.limits import MAX_VALUES, Budget

_MAX_PARTS = 48
_ELEMENT_BYTES = 256  # about what a symbolic size takes


def is_intricate(size: Any) -> bool:
    """Return whether a size's formula is so long that building on it could take exponential time."""
    stack = [size]
    for _ in range(_MAX_PARTS):
        if not stack:
            return False
        item = stack.pop()
        if isinstance(item, ow.Size):
            if max(map(abs, item.terms.values())) >= 2**63:
                return True
            stack.extend(atom for term in item.terms for atom, power in term for _ in range(power))
        else:
            stack.extend(part for part in getattr(item, "arguments", ()) if isinstance(part, ow.Size))
    return True


def _arguments(size: Any, function: str) -> tuple[Any, ...]:
    """Return the arguments of a size that is just one call of the size function `function`, or else ()."""
    atoms = [atom for term in getattr(size, "terms", ()) for atom, _ in term]
    if len(atoms) != 1 or not hasattr(atoms[0], "function"):
        return ()
    return size.arguments_of(atoms[0].function) if atoms[0].function.__name__.lstrip("_") == function else ()


def simplified(size: Any) -> Any:
    """Simplify the rows of `x + table[:n]` to `n`, which is how transformers add their positions."""
    if not isinstance(size, ow.Size):
        return size
    for n, other in itertools.permutations(_arguments(size, "broadcast"), 2):
        match _arguments(other, "slice_length"):
            case (int(rows), 0 | None, stop, 1 | None) if rows > 0 and stop == n:
                return n
    return size


def is_count(size: Any) -> bool:
    """Return whether a number or size is sure not to be negative."""
    return (
        size >= 0 if not isinstance(size, ow.Size) else min(size.terms.values()) > 0 and not ow.is_fed(size)
    )


def _of_counts(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(a: Any, b: Any) -> Any:
        if not (is_count(a) and is_count(b)):
            raise ow.UnknownSizeError
        return function(a, b)

    return checked


def _equal(a: Any, b: Any) -> bool:
    if isinstance(difference := a - b, int):
        return not difference
    if is_count(difference - 1) or is_count(-difference - 1):
        return False
    raise ow.UnknownSizeError


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": _equal,
    "where": lambda condition, a, b: a if condition else b,
    "truncated_divide": _of_counts(operator.floordiv),
    "remainder": _of_counts(operator.mod),
    "maximum": _of_counts(functools.partial(ow.size_from, max)),
    "minimum": _of_counts(functools.partial(ow.size_from, min)),
}
_ON_NUMBERS = """add subtract multiply divide negative floor_divide remainder maximum minimum abs sign
floor ceil sqrt equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not
where""".split()


def _sliced(x: np.ndarray, *, key: tuple[Any, ...]) -> Any:
    words = {"new axis": None, "...": ...}
    return x[tuple(slice(*item) if isinstance(item, tuple) else words.get(item, item) for item in key)]


_MOVES: dict[str, Callable[..., Any]] = {
    "reshape": lambda x, *, shape: x.reshape(shape),
    "expand_dims": np.expand_dims,
    "squeeze": np.squeeze,
    "transpose": np.transpose,
    "broadcast_to": np.broadcast_to,
    "take": np.take,
    "slice": _sliced,
    "concatenate": lambda *arrays, axis, dtype: np.concatenate(arrays, axis),
    "positions": lambda *, shape: np.arange(np.prod(shape)).reshape(shape),
    "prod": np.prod,
    "sum": np.sum,
}


def _is_small(tensor: Tensor) -> bool:
    sizes = tensor.shape
    known = sizes is not None and tensor.specs is None and all(isinstance(size, int) for size in sizes)
    return known and math.prod(max(size, 1) for size in sizes) <= MAX_VALUES


def _has_rule(tensor: Tensor) -> bool:
    name = tensor.op.name
    named = name == "astype" or name in _MOVES or name in _ON_SIZES or name in _ON_NUMBERS
    return named and tensor.op.plugin in ("math", "array", "onnx")


class Folder:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._values: dict[Tensor, np.ndarray | None] = {}
        self._static: dict[Tensor, bool] = {}

    def is_static(self, tensor: Tensor) -> bool:
        """Return whether a tensor depends on nothing but constants and sizes, so that a plan knows it."""
        for step in ow.walk([tensor], lambda x: () if x in self._static else x.inputs):
            if step not in self._static:
                is_data = step.op.kind in ("input", "parameter", "variable")
                self._static[step] = not is_data and all(self._static[x] for x in step.inputs)
        return self._static[tensor]

    def value(self, tensor: Tensor) -> np.ndarray | None:
        """Return the value of a small tensor that depends on nothing but constants and sizes."""
        for step in ow.walk([tensor], self._needs):
            if step not in self._values:
                try:
                    with np.errstate(all="ignore"):
                        self._values[step] = _settled(self._computed(step), step.dtype)
                except (TypeError, ValueError, IndexError, ArithmeticError):
                    self._values[step] = None  # the engine computes it, or says what is wrong
                if (found := self._values[step]) is not None and step.inputs:
                    self._budget.add_bytes(found.size * _ELEMENT_BYTES)
        return self._values[tensor]

    def _needs(self, tensor: Tensor) -> tuple[Tensor, ...]:
        if tensor in self._values or not _is_small(tensor):
            return ()
        return tensor.inputs if _has_rule(tensor) else () if tensor.body is None else (tensor.body,)

    def _computed(self, tensor: Tensor) -> Any:
        values: list[Any] = [self._values[source] for source in self._needs(tensor)]
        if not _is_small(tensor) or any(value is None for value in values):
            return None
        if tensor.op.kind in ("constant", "size"):
            return np.asarray(tensor.attrs["value"], object if tensor.op.kind == "size" else None)
        name = tensor.op.name
        if not _has_rule(tensor) or name == "astype":
            return values[0] if values else None
        if name in _MOVES:
            return _MOVES[name](*values, **{k: v for k, v in tensor.attrs.items() if not k.startswith("#")})
        if name in _ON_NUMBERS and all(value.dtype != object for value in values):
            return getattr(np, name)(*values)
        if name == "truncated_divide" and all(value.dtype != object for value in values):
            return (values[0] - np.fmod(*values)) // values[1]
        if name not in _ON_SIZES:
            return None
        columns = np.broadcast_arrays(*(value.astype(object) for value in values))
        found = [_ON_SIZES[name](*items) for items in zip(*(column.flat for column in columns), strict=True)]
        return np.array(found, object).reshape(tensor.shape)


def _settled(value: Any, dtype: np.dtype) -> np.ndarray | None:
    if value is None:
        return None
    array = np.asarray(value, object if ow.is_dynamic(value) else None)
    if array.dtype != object or not any(isinstance(n, ow.Size) or ow.is_dynamic(n) for n in array.flat):
        return array.astype(dtype)
    plain = all(isinstance(item, int | ow.Size) and not is_intricate(item) for item in array.flat)
    return array if plain and dtype in (np.int32, np.int64) else None
