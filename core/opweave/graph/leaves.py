"""Where values enter a graph: inputs and constants."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.graph.arrays import as_array, cast_within_kind
from opweave.graph.indices import INT64
from opweave.graph.node_type import NodeType
from opweave.graph.sizes import Named, Size, Symbolic
from opweave.graph.spec import Spec, as_dtype
from opweave.graph.tensor import Tensor
from opweave.registry import core_ops

FLOAT32 = np.dtype("float32")


class Leaf(NodeType):
    def __init__(self, name: str) -> None:
        self.name = self.kind = name


class _SizeValue(NodeType):
    name = kind = "size"

    def expand(self, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor:
        return constant(attrs["value"], attrs["dtype"])


INPUT, CONSTANT, SIZE = Leaf("input"), Leaf("constant"), _SizeValue()


def input(name: str, shape: Iterable[Any] | None, dtype: Any = "float32", *, default: Any = None) -> Tensor:
    """A tensor that is fed at each call.

    A size is an int, a name shared by all inputs that use it, or None; a `shape` of None allows any
    rank. With a `default` array the feed is optional.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"an input's name must be a non-empty string, not {name!r}")
    if isinstance(shape, str | int | np.integer):
        raise TypeError(f"the shape of input {name!r} must be a tuple of sizes, such as ({shape!r},)")
    if shape is not None:
        shape = [Size.of(Named(size)) if isinstance(size, str) else size for size in shape]
    try:
        spec = Spec(shape, dtype)
        attrs = {} if default is None else {"default": cast_within_kind(default, spec.dtype).copy()}
    except (TypeError, ValueError) as error:
        raise type(error)(f"input {name!r}: {error}") from None
    return Tensor(INPUT, (), attrs, spec, label=name)


def _among_numbers(name: str) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """An operator and its reflection. As in Python, two numbers give a number, computed in 64 bits."""

    def apply(a: Any, b: Any) -> Tensor:
        op = getattr(core_ops, name)
        if not (is_scalar(a) and is_scalar(b)):
            return op(a, b)
        dtype = np.result_type(_example(a), _example(b), 0.0 if name == "divide" else 0)
        return FedNumber(op(constant(a, dtype), constant(b, dtype)))

    return apply, lambda a, b: apply(b, a)


class FedNumber(Tensor):
    """A Python number that is fed, or computed from such. It takes the dtype of the tensors beside it.

    `limits` is the range of all integer dtypes that it has been given.
    """

    __slots__ = ("limits",)

    def __init__(self, value: Tensor) -> None:
        super().__init__(core_ops.identity, (value,), {}, value.spec, body=value, label=value.label)
        self.limits = INT64

    def as_tensor(self, dtype: np.dtype) -> Tensor:
        if dtype.kind in "iu":
            self.limits = max(self.limits[0], np.iinfo(dtype).min), min(self.limits[1], np.iinfo(dtype).max)
        return core_ops.astype(self.named(self.name), dtype)

    __add__, __radd__ = _among_numbers("add")
    __sub__, __rsub__ = _among_numbers("subtract")
    __mul__, __rmul__ = _among_numbers("multiply")
    __truediv__, __rtruediv__ = _among_numbers("divide")
    __floordiv__, __rfloordiv__ = _among_numbers("floor_divide")
    __mod__, __rmod__ = _among_numbers("remainder")
    __pow__, __rpow__ = _among_numbers("pow")

    def __neg__(self) -> Tensor:
        return self * -1


def plain_array(value: Any, dtype: Any = None) -> np.ndarray:
    """A contiguous copy of `value`. Arrays keep their dtype; Python floats become float32."""
    array = as_array(value)
    if array.dtype.kind in "OSU" and not all(isinstance(item, numbers.Number) for item in array.flat):
        raise TypeError(f"a tensor is made of numbers, not of {reprlib.repr(value)}")
    if dtype is None:
        dtype = array.dtype
        if not isinstance(value, np.ndarray | np.generic) and not hasattr(value, "dtype"):
            dtype = _python_dtype(value, dtype)
    elif type(value) is int or (isinstance(value, list | tuple) and as_dtype(dtype).kind in "iu"):
        return np.array(value, as_dtype(dtype), order="C")  # which checks the range
    return np.array(array, as_dtype(dtype), order="C")


def _python_dtype(value: Any, found: np.dtype) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return found if hasattr(value, "dtype") else {"f": FLOAT32, "c": "complex64"}.get(found.kind, found)


def constant(value: Any, dtype: Any = None) -> Tensor:
    """A tensor with a fixed value, copied from an array, a nested list, a number or symbolic sizes."""
    if isinstance(value, FedNumber):
        return value.as_tensor(scalar_dtype(value, ()) if dtype is None else as_dtype(dtype))
    if isinstance(value, Symbolic):
        spec = Spec((), scalar_dtype(value, ()) if dtype is None else dtype)
        return Tensor(SIZE, (), {"value": value, "dtype": spec.dtype}, spec)
    if _is_sizes(value):
        spec = Spec((len(value),), np.int64 if dtype is None else dtype)
        return Tensor(SIZE, (), {"value": tuple(value), "dtype": spec.dtype}, spec)
    array = plain_array(value, dtype)
    array.flags.writeable = False
    return Tensor(CONSTANT, (), {"value": array}, Spec(array.shape, array.dtype))


def _is_sizes(value: Any) -> bool:
    """Whether `value` is a shape with a symbolic size in it."""
    sizes = isinstance(value, list | tuple) and all(isinstance(item, int | Size) for item in value)
    return sizes and any(isinstance(item, Size) for item in value)


def is_scalar(value: Any) -> bool:
    """Whether `value` is a Python number, whose dtype gives way to that of the tensors beside it."""
    return type(value) in (bool, int, float, complex) or isinstance(value, Symbolic | FedNumber)


def scalar_dtype(value: Any, beside: Sequence[np.dtype]) -> np.dtype:
    """NumPy's dtype for a Python number beside tensors, but float32 where none of them is a float."""
    stand_in = _example(value)
    if isinstance(stand_in, float | complex) and not any(dtype.kind in "fc" for dtype in beside):
        beside = [FLOAT32]
    return np.result_type(*beside, stand_in)


def _example(value: Any) -> Any:
    """A plain number of the same kind as a scalar, or as the elements of a list."""
    if isinstance(value, Symbolic):
        return 0 if isinstance(value, Size) else 0.0
    if type(value) in (bool, int, float, complex):
        return type(value)()
    kind = (value if isinstance(value, FedNumber) else np.asarray(value)).dtype.kind
    return {"b": False, "f": 0.0, "c": 0j}.get(kind, 0)


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """`value` if it is a tensor, and else a constant. Lists may hold tensors and symbolic sizes."""
    if isinstance(value, Tensor) and not isinstance(value, FedNumber):
        return value if dtype is None or value.dtype == dtype else core_ops.astype(value, dtype)
    if isinstance(value, list | tuple) and _holds_symbols(value) and not _is_sizes(value):
        items = as_tensors(value, weak_integers=True)
        return as_tensor(core_ops.stack(items), dtype)
    return constant(value, dtype)


def as_tensors(values: Sequence[Any], *, weak_integers: bool = False) -> list[Tensor]:
    """Tensors for an op's arguments. Python floats, and integers if asked, take the others' dtype."""
    tensors = {i: as_tensor(value) for i, value in enumerate(values) if not _is_python(value)}
    beside = [tensor.dtype for tensor in tensors.values()]
    python = {i: value for i, value in enumerate(values) if i not in tensors}
    examples = {i: _example(v) for i, v in python.items()}
    if weak_integers and python:
        for example in examples.values():
            beside = [scalar_dtype(example, beside)] if not isinstance(example, int) else beside
    for i, value in python.items():
        weak = weak_integers or not isinstance(examples[i], int)
        dtype = scalar_dtype(examples[i], beside if weak and not isinstance(examples[i], bool) else ())
        tensors[i] = constant(value, dtype if dtype.kind in "fc" or _has_a_range_check(value) else None)
    return [tensors[i] for i in range(len(values))]


def _has_a_range_check(value: Any) -> bool:
    """Without one, a list of integers or a computed integer must not be cut down to a narrower dtype."""
    return value.inputs[0].op is INPUT if isinstance(value, FedNumber) else is_scalar(value)


def _is_python(value: Any) -> bool:
    """Whether `value` is a Python number or nested lists of nothing else."""
    if isinstance(value, list | tuple):
        return all(_is_python(item) and not isinstance(item, Symbolic | Tensor) for item in value)
    return is_scalar(value)


def _holds_symbols(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbols, value))
    return isinstance(value, Tensor | Symbolic)
