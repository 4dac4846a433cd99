"""Calls a converter: hands it its arguments as the table promises, and holds its results to PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import opweave as ow
from opweave import Tensor
from opweave_torch.dtypes import numpy_dtype, torch_dtype
from opweave_torch.errors import UnsupportedError
from opweave_torch.fallback import Fallback, in_pytorch, report
from opweave_torch.origins import origin_of
from opweave_torch.table import Call, current_call

# PyTorch has checked the call, so any of these means that opweave cannot do it.
_REFUSALS = (ValueError, TypeError, IndexError, OverflowError, NotImplementedError, ZeroDivisionError)


def convert(converter: Callable[..., Any], call: Call, arguments: Any) -> Any:
    args, kwargs = _by_schema(call, *arguments)
    try:
        try:
            return _run(converter, call, args, kwargs)
        except ow.UnknownSizeError:
            return _later(converter, call, args, kwargs)
    except UnsupportedError:
        raise
    except _REFUSALS as error:
        raise UnsupportedError(str(error)) from error


@dataclass(frozen=True)
class _Parameter:
    name: str
    by_name: bool
    default: Any
    kind: str  # its type in the schema


@functools.cache
def _parameters(target: Any) -> list[_Parameter]:
    return [
        _Parameter(x.name, x.kwarg_only, x.default_value, str(x.real_type)) for x in target._schema.arguments
    ]


def _by_schema(call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(target := call.node.target, torch._ops.OpOverload):
        return list(args), dict(kwargs)
    positional, named = [], {}
    for position, parameter in enumerate(_parameters(target)):
        value = args[position] if position < len(args) else kwargs.get(parameter.name, parameter.default)
        if "ScalarType" in parameter.kind and type(value) is int:  # a default is the number of its enum
            value = _DTYPES_BY_NUMBER[value]
        is_size = "int" in parameter.kind.lower() and (target, parameter.name) not in _INDICES
        value = _plain(value, call.interpreter.sizes.size_of if is_size else None)
        if parameter.by_name:
            named[parameter.name] = value
        else:
            positional.append(value)
    return positional, named


_INDICES = {(torch.ops.aten.select.int, "index")}  # integers that may stay tensors
_DTYPES_BY_NUMBER = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float]


def _plain(value: Any, size_of: Callable[[Tensor], Any] | None) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item, size_of) for item in value]
    if isinstance(value, torch.dtype):
        return numpy_dtype(value)
    return size_of(value) if size_of and isinstance(value, Tensor) else value


def _run(converter: Callable[..., Any], call: Call, args: Any, kwargs: Any) -> Any:
    token = current_call.set(call)
    try:
        return fitted(converter(*args, **kwargs), call.expected)
    finally:
        current_call.reset(token)


def fitted(found: Any, expected: Any) -> Any:
    if expected is None or found is None:
        return found
    if isinstance(expected, list):
        return [fitted(y, spec) for y, spec in zip(found, expected, strict=True)]
    y = ow.as_tensor(found, expected.dtype)
    if type(y) not in (Tensor, ow.Variable):  # a weak tensor would take the dtype of the next that it meets
        y = ow.astype(y, expected.dtype)
    if y.shape == expected.shape:
        return y
    if y.shape is not None and (y.ndim != len(expected.shape) or any(map(_differ, y.shape, expected.shape))):
        raise UnsupportedError(f"its converter gives the shape {y.shape}, not {expected.shape}")
    # Sizes stay in PyTorch's terms, so that those which it knows to be equal are so for us too.
    return y if None in expected.shape else ow.reshape(y, expected.shape)


def _differ(found: Any, wanted: Any) -> bool:
    return wanted is not None and isinstance(found - wanted, int) and found != wanted


@dataclass(frozen=True, eq=False)
class _Waiting:
    """A call whose converter needs the values of sizes."""

    converter: Callable[..., Any]
    call: Call
    leaves: tuple[Any, ...]  # of the arguments and the expected shapes
    nesting: Any

    def __repr__(self) -> str:
        return f"{self.call.node.target}, which waits for sizes that vary (from_torch's shapes= fixes them)"


@ow.composite(name="pytorch_operator")
def _when_fed(xs: Sequence[Tensor], key: Tensor | None = None, *, sizes: Any, waiting: _Waiting) -> Any:
    if not all(isinstance(n, int) for n in (*sizes, *(n for x in xs for n in x.shape))):
        raise ow.UnknownSizeError
    args, kwargs, expected = _unpacked(xs, sizes, waiting)
    keys = (ow.random.fold_in(key, n) for n in range(2**31))
    call = replace(waiting.call, expected=expected, new_key=keys.__next__)
    try:
        found = _run(waiting.converter, call, args, kwargs)
    except _REFUSALS as error:
        found = _left_to_pytorch(call, (args, kwargs), error)
    pairs = zip(pytree.tree_leaves(found), pytree.tree_leaves(expected), strict=True)
    return [ow.zeros(spec.shape, spec.dtype) if y is None else y for y, spec in pairs if spec]


def _left_to_pytorch(call: Call, arguments: Any, error: Exception) -> Any:
    fallback = Fallback(str(call.node.target), str(error), origin_of(call.node))
    if call.interpreter.strict:
        raise UnsupportedError(f"{fallback.name}: {error}, at {fallback.origin}") from error
    report(fallback)
    arguments = pytree.tree_map_only(np.dtype, torch_dtype, arguments)
    return in_pytorch(call.node, arguments, arguments, call.expected)[0]


@_when_fed.shape
def _(xs: Sequence[Tensor], key: Tensor | None = None, *, sizes: Any, waiting: _Waiting) -> list[ow.Spec]:
    return _specs_in(_unpacked(xs, sizes, waiting)[2])


def _specs_in(expected: Any) -> list[ow.Spec]:
    return [spec for spec in pytree.tree_leaves(expected) if spec is not None]


def _unpacked(xs: Sequence[Tensor], sizes: Sequence[Any], waiting: _Waiting) -> tuple[Any, Any, Any]:
    tensors, numbers = iter(xs), iter(sizes)
    leaves = [next(tensors) if x is Tensor else next(numbers) if x is ow.Size else x for x in waiting.leaves]
    args, kwargs, shapes = pytree.tree_unflatten(leaves, waiting.nesting)
    found = iter(shapes)
    expected = pytree.tree_map_only(
        ow.Spec, lambda spec: ow.Spec(next(found), spec.dtype), waiting.call.expected
    )
    return args, kwargs, expected


def _later(converter: Callable[..., Any], call: Call, args: Any, kwargs: Any) -> Any:
    specs = _specs_in(call.expected)
    if not specs or not isinstance(call.node.target, torch._ops.OpOverload):
        raise UnsupportedError("it needs the values of sizes that vary")
    leaves, nesting = pytree.tree_flatten((args, kwargs, [spec.shape for spec in specs]))
    places = tuple(
        Tensor if isinstance(x, Tensor) else ow.Size if isinstance(x, ow.Size) else x for x in leaves
    )
    draws = torch.Tag.nondeterministic_seeded in call.node.target.tags
    found = iter(
        _when_fed(
            [x for x in leaves if isinstance(x, Tensor)],
            call.new_key() if draws else None,
            [x for x in leaves if isinstance(x, ow.Size)],
            _Waiting(converter, call, places, nesting),
        )
    )
    return pytree.tree_map_only(ow.Spec, lambda _: next(found), call.expected)
