"""An op called on Python numbers, or on tensors that come from them, gives weak results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.dtypes import is_inexact
from opweave.graph.leaves import as_tensor, is_python, kind_of, widest
from opweave.graph.node_type import NodeType
from opweave.graph.tensor import Tensor, walk
from opweave.graph.weak import SINGLE, Weak, weakened
from opweave.randomness.seeds import RandomStream

Application = Callable[
    [Sequence[Any]], Any
]  # from an op's tensor arguments to its result, or a tuple of them
_REFUSALS = (TypeError, ValueError, IndexError, OverflowError)


def among_numbers(call: Application, op: NodeType, values: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """The op computed in 64 bits. Its results are numbers too, unless the caller chose their dtype."""
    # Plain integers are left to the op, since they may be beyond int64.
    widened = [widest(v) if isinstance(v, Weak) or _is_weak_float(v) else v for v in values]
    try:
        found = call(widened)
    except TypeError:  # the op may take only float32
        return call(values)
    if attrs.get("dtype") is not None:
        return found
    # As in NumPy, a plain True or False has a dtype.
    whole = all(kind_of(v) == "i" or (isinstance(v, Weak) and v.dtype == bool) for v in values)
    may_be_indices = op.kind != "elementwise" and len(values) > 1
    if whole and not may_be_indices and _has_narrow_floats(found):  # as sigmoid(3) has
        with contextlib.suppress(*_REFUSALS):
            again = call([as_tensor(value, float) for value in values])
            found = found if _has_narrow_floats(again) else again
    return _like(found, [weakened(y) for y in _each(found)])


def _has_narrow_floats(found: Any) -> bool:
    return any(is_inexact(y.dtype) and y.dtype not in SINGLE for y in _each(found))


def with_wide_twin(call: Application, op: NodeType, values: Sequence[Any], found: Any) -> Any:
    """`found`, which is in float32 only for want of a float tensor, with the same in float64 beside it."""
    if op.effectful or all(not is_inexact(y.dtype) for y in _each(found)):
        return found
    widened = [widest(value) if _is_weak_float(value) else value for value in values]
    first = _each(found)[-1].serial
    try:
        wide = call(widened)
    except _REFUSALS:  # the op does not take float64
        return found
    if any(isinstance(v, RandomStream) for v in values) or not _is_repeatable(_each(wide), first):
        return found
    return _like(found, list(map(_paired, _each(found), _each(wide))))


def has_only_weak_floats(values: Sequence[Any], inputs: Sequence[Tensor]) -> bool:
    """Whether no float tensor had a say in the dtypes of `inputs`, which an op has made of `values`."""
    for value, x in zip(values, inputs, strict=True):
        ordinary = not (isinstance(value, Weak) or is_python(value))
        own = getattr(value, "dtype", None)  # another library's says nothing here
        if ordinary and is_inexact(x.dtype) and (not isinstance(own, np.dtype) or is_inexact(own)):
            return False
    return any(map(_is_weak_float, values))


def _is_weak_float(value: Any) -> bool:
    if isinstance(value, list | tuple) and not value:  # it may be a list of indices
        return False
    return (isinstance(value, Weak) or is_python(value)) and kind_of(value) in "fc"


def _is_repeatable(results: Sequence[Tensor], first: int) -> bool:
    """Whether the nodes built after number `first` are sure to draw nothing and have no effect."""
    built = (t for t in walk(results, lambda t: t.sources() if t.serial > first else ()) if t.serial > first)
    return not any(
        t.op.effectful or t.op.kind in ("variable", "host") or (t.op.kind == "composite" and t.body is None)
        for t in built
    )


def _paired(single: Tensor, wide: Tensor) -> Tensor:
    if wide.dtype in SINGLE and single.dtype == wide.dtype:
        return wide
    widens = wide.dtype in SINGLE and single.dtype == SINGLE[wide.dtype]
    return Weak(wide, single, pure=False) if widens else single


def _each(found: Any) -> tuple[Tensor, ...]:
    return found if isinstance(found, tuple) else (found,)


def _like(found: Any, results: list[Tensor]) -> Any:
    return tuple(results) if isinstance(found, tuple) else results[0]
