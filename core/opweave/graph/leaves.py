"""Where values enter a graph: inputs and constants."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.dtypes import FLOAT32, as_dtype, is_inexact, is_integer, kind
from opweave.graph.arrays import as_array, cast_within_kind
from opweave.graph.dynamic import Dynamic, dynamic_in
from opweave.graph.node_type import NodeType
from opweave.graph.sizes import Named, Size, Symbolic
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.weak import SINGLE, WIDE, Weak, in_region, is_number, range_checks
from opweave.registry import core_ops


class Leaf(NodeType):
    has_symbolic_attrs = False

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


def plain_array(value: Any, dtype: Any = None) -> np.ndarray:
    """A contiguous copy of `value`. Arrays keep their dtype; Python floats become float32."""
    array = as_array(value)
    if array.dtype.kind in "OSU" and not all(isinstance(item, numbers.Number) for item in array.flat):
        raise TypeError(f"a tensor is made of numbers, not of {reprlib.repr(value)}")
    if dtype is None:
        dtype = array.dtype
        if not isinstance(value, np.ndarray | np.generic) and not hasattr(value, "dtype"):
            dtype = _python_dtype(value, dtype)
    elif type(value) is int or (isinstance(value, list | tuple) and is_integer(as_dtype(dtype))):
        return np.array(value, as_dtype(dtype), order="C")  # which checks the range
    return np.array(array, as_dtype(dtype), order="C")


def _python_dtype(value: Any, found: np.dtype) -> Any:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return found if hasattr(value, "dtype") else {"f": FLOAT32, "c": "complex64"}.get(found.kind, found)


def constant(value: Any, dtype: Any = None) -> Tensor:
    """A tensor with a fixed value, copied from an array, a nested list, a number or symbolic sizes."""
    if isinstance(value, Weak):
        return value.to(scalar_dtype(value, ()) if dtype is None else as_dtype(dtype))
    if isinstance(value, Symbolic | Dynamic):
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
    return sizes and any(isinstance(item, Size | Dynamic) for item in value)


def scalar_dtype(value: Any, beside: Sequence[np.dtype]) -> np.dtype:
    """NumPy's dtype for a Python number beside tensors, but float32 where none of them is a float."""
    stand_in = _example(value)
    if isinstance(stand_in, float | complex) and not any(is_inexact(dtype) for dtype in beside):
        beside = [FLOAT32]
    # In two steps, or else NumPy makes float64 of a bool, a bfloat16 and a number.
    return np.result_type(np.result_type(*beside), stand_in) if beside else np.result_type(stand_in)


def _example(value: Any) -> Any:
    """A plain number of the same kind as a scalar, or as the elements of a list."""
    return {"b": False, "f": 0.0, "c": 0j}.get(kind_of(value), 0)


def kind_of(value: Any) -> str:
    """NumPy's letter for the kind of a weak tensor, of a Python number, or of the elements of a list."""
    if isinstance(value, Symbolic | Dynamic):
        return "i" if isinstance(value, Size | int) else "f"
    if isinstance(value, Tensor):
        return kind(value.dtype)
    if type(value) in WIDE:
        return WIDE[type(value)].kind
    found = kind(np.asarray(value).dtype)
    return found if found in "bfc" else "i"


def widest(value: Any) -> Tensor:
    """An ordinary tensor with all the digits of a weak one, of a Python number or of a list of numbers."""
    return value.wide if isinstance(value, Weak) else constant(value, WIDE[type(_example(value))])


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """`value` if it is a tensor, and else a constant. Lists may hold tensors and symbolic sizes."""
    value = stacked(value)
    if isinstance(value, Weak) and dtype is None:
        # Like any number it is float32 to code that goes by its dtype, but it keeps its digits.
        return Weak(value.wide, value.to(SINGLE[value.dtype])) if value.dtype in SINGLE else value
    if isinstance(value, Tensor) and not isinstance(value, Weak):
        return value if dtype is None or value.dtype == dtype else core_ops.astype(value, dtype)
    return constant(value, dtype)


def default_floats(build: Callable[[Any], Tensor], *values: Any) -> Tensor:
    """`build(None)`, for a function that makes a tensor of `values` and was given no dtype.

    If that is float32 only because their floats are Python's, `build(float64)` replaces it beside float64.
    """
    single = build(None)
    wide = next((wide for wide, narrow in SINGLE.items() if narrow == single.dtype), None)
    typed = [value for value in map(stacked, values) if not (is_python(value) or isinstance(value, Weak))]
    if wide is None or isinstance(single, Weak) or any(kind_of(value) in "fc" for value in typed):
        return single
    return Weak(build(wide), single, pure=False)


def stacked(value: Any) -> Any:
    """A list that holds tensors as one tensor, and anything else as it is."""
    if not isinstance(value, list | tuple) or not _holds_symbols(value) or _is_sizes(value):
        return value
    if all(map(is_number, value)) and dynamic_in(value) and {*map(kind_of, value)} == {"i", "f"}:
        value = [item * 1.0 for item in value]  # as in a list of plain numbers
    items = [stacked(item) for item in value]
    weak = all(isinstance(item, Weak) or is_python(item) for item in items)
    if weak and not all(map(is_python, items)):  # an int64 among them would make them all float64
        items = [item * 1.0 if is_number(item) else item for item in items]
    return core_ops.stack(items if weak else as_tensors(items, weak_integers=True))


def as_tensors(values: Sequence[Any], *, weak_integers: bool = False) -> list[Tensor]:
    """Tensors for an op's arguments. Python floats, and integers if asked, take the others' dtype."""
    if {*map(type, values)} <= {Tensor, np.ndarray}:  # none of them is weak
        return [value if type(value) is Tensor else constant(value) for value in values]
    values = [stacked(value) for value in values]
    tensors = {i: as_tensor(value) for i, value in enumerate(values) if not is_python(value)}
    beside = [tensor.dtype for tensor in tensors.values()]
    double = any(dtype in SINGLE for dtype in beside)
    tensors |= {i: x.wide if double else x.body for i, x in tensors.items() if isinstance(x, Weak)}
    python = {i: value for i, value in enumerate(values) if i not in tensors}
    examples = {i: _example(v) for i, v in python.items()}
    if weak_integers and python:
        for example in examples.values():
            beside = [scalar_dtype(example, beside)] if not isinstance(example, int) else beside
    for i, value in python.items():
        weak = weak_integers or not isinstance(examples[i], int)
        dtype = scalar_dtype(examples[i], beside if weak and not isinstance(examples[i], bool) else ())
        tensors[i] = constant(value, dtype if is_inexact(dtype) or _has_a_range_check(value) else None)
    return [tensors[i] for i in range(len(values))]


def _has_a_range_check(value: Any) -> bool:
    """Without one, a list of integers or a computed integer must not be cut down to a narrower dtype."""
    if isinstance(value, Weak):
        return range_checks.get() is not None or in_region.get()
    return not isinstance(value, list | tuple | np.ndarray)


def is_python(value: Any) -> bool:
    """Whether `value` is a Python number, is computed from such alone, or is nested lists of plain ones."""
    if isinstance(value, list | tuple):
        return all(is_python(item) and not isinstance(item, Symbolic | Dynamic | Tensor) for item in value)
    return is_number(value)


def _holds_symbols(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_symbols, value))
    return isinstance(value, Tensor | Symbolic | Dynamic)
