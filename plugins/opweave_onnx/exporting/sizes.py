"""Symbolic sizes as tensors that the exported model computes from the shapes of its inputs."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.exporting.movement import cut
from opweave_onnx.exporting.rules import native


def _length(x: Tensor, axis: int) -> Tensor:
    x = ow.real(x) if ow.dtypes.is_complex(x.dtype) and x.op.kind != "input" else x
    return ow.take(native("Shape", ow.Spec((x.ndim,), np.int64), x), axis, 0)


def _as_float(x: Tensor) -> Tensor:
    return ow.astype(x, np.float64)


def _same_before(length: Tensor, span: Tensor, stride: Tensor) -> Tensor:
    return ow.maximum((-(-length // stride) - 1) * stride + span - length, 0) // 2


# The size functions of the core and the built-in plugins, on tensors.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "abs": ow.abs,
    "add": ow.add,
    "broadcast": lambda *sizes: functools.reduce(lambda a, b: ow.where(a == 1, b, a), sizes),
    "covered": lambda places, span, stride, padding: ow.where(
        places == 0, 0, (places - 1) * stride + span - padding
    ),
    "diagonal_length": lambda rows, columns, k: ow.maximum(
        ow.minimum(rows + ow.minimum(k, 0), columns - ow.maximum(k, 0)), 0
    ),
    "floordiv": ow.floor_divide,
    "max": lambda *sizes: functools.reduce(ow.maximum, sizes),
    "min": lambda *sizes: functools.reduce(ow.minimum, sizes),
    "mul": ow.multiply,
    "places": lambda length, span, stride: ow.maximum((length - span) // stride + 1, 0),
    "power": lambda a, b: _as_float(a) ** _as_float(b),
    "quotient": ow.floor_divide,
    "same_before": _same_before,
    "steps": lambda start, stop, step: ow.astype(
        ow.maximum(ow.ceil(_as_float(stop - start) / step), 0), np.int64
    ),
    "sub": ow.subtract,
    "truediv": lambda a, b: _as_float(a) / _as_float(b),
    "wrapped": lambda shift, size: shift % ow.maximum(size, 1),
}


def _trip_counts(graph: Iterable[Tensor]) -> Iterator[Any]:
    """Yield the lengths of loops. Unlike other sizes that are fed as values, these cannot be -1."""
    for node in graph:
        if node.op.kind == "region":
            yield node.attrs.get("length")
            for region in node.attrs.get("branches") or [node.attrs["body"]]:
                yield from _trip_counts(region.nodes())


class Sizes:
    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._trip_counts = set(_trip_counts(ow.walk(outputs)))
        self._tensors: dict[Any, Tensor] = {}
        for x in reversed(inputs):
            for axis, size in enumerate(x.shape or ()):
                if isinstance(size, ow.Size):
                    self._tensors[size] = _length(x, axis)

    def lowered(self, y: Tensor) -> Tensor:
        """Return ops that compute `y`, which holds one size or a tuple of them."""
        value = y.attrs["value"]
        if not isinstance(value, tuple):
            return ow.astype(self._number(value), y.dtype)
        vector = ow.Spec((1,), np.int64)
        parts = [
            native("Unsqueeze", vector, self._number(n), (0,))
            if isinstance(n, ow.Size)
            else ow.constant([n], np.int64)
            for n in value
        ]
        return ow.astype(ow.concatenate(parts), y.dtype)

    def _number(self, value: Any) -> Tensor:
        if isinstance(value, int | float | np.number):
            return ow.constant(value, np.int64 if isinstance(value, int | np.integer) else np.float64)
        if not isinstance(value, ow.Size):
            return _as_float(self._atom(value.formula))
        if value not in self._tensors:
            terms = []
            for atoms, factor in value.terms.items():
                factors = [self._atom(atom) for atom, power in atoms for _ in range(power)]
                factors += [self._number(factor)] * (factor != 1 or not factors)
                terms.append(functools.reduce(operator.mul, factors))
            self._tensors[value] = functools.reduce(operator.add, terms)
        return self._tensors[value]

    def _atom(self, atom: Any) -> Tensor:
        if (size := ow.Size.of(atom)) not in self._tensors:
            self._tensors[size] = self._computed(atom)
        return self._tensors[size]

    def _computed(self, atom: Any) -> Tensor:
        if hasattr(atom, "axis"):
            return _length(atom.tensor, atom.axis)
        if hasattr(atom, "position") and ow.Size.of(atom) in self._trip_counts:
            return ow.astype(atom.tensor, np.int64)
        if not hasattr(atom, "function"):
            raise UnsupportedError("a size that is fed as a value, or that no input has")
        name = atom.function.__name__.lstrip("_")
        if name == "fed_size" and isinstance(atom.arguments[0], ow.Size):  # a loop's length, in a reshape
            return self._number(atom.arguments[0])
        if name == "slice_length":
            size, *bounds = atom.arguments
            return _length(cut(ow.positions(size), {0: tuple(bounds)}), 0)
        if name not in _FUNCTIONS or not atom.function.__module__.startswith(
            ("opweave", "builtins", "_operator")
        ):
            raise UnsupportedError(f"the size function {name}")
        return _FUNCTIONS[name](*map(self._number, atom.arguments))
