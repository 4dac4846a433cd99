"""Matches a call's arguments to a function's inputs, and holds them to their declared shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave import registry
from opweave.errors import FeedError
from opweave.graph.arrays import cast_within_kind
from opweave.graph.sizes import Measured, Named, Size, Unknown, resolve, unknowns_in
from opweave.graph.tensor import Tensor

_GPU = (2, 13)  # among DLPack's kinds of device: CUDA's memory, plain and managed


def match(inputs: Sequence[Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Tensor, Any]:
    if len(args) > len(inputs):
        raise FeedError(f"got {len(args)} feeds for {len(inputs)} inputs ({_names(inputs)})")
    given = dict(zip(inputs, args, strict=False))
    for name, value in kwargs.items():
        named = [tensor for tensor in inputs if name == tensor.label] or [t for t in inputs if name == t.name]
        if len(named) != 1:
            count = "several inputs are" if named else "no input is"
            raise FeedError(f"{count} named {name!r} (inputs: {_names(inputs)})")
        if named[0] in given:
            raise FeedError(f"input {name!r} is fed twice")
        given[named[0]] = value
    return given


def arrays_for(inputs: Sequence[Tensor], given: Mapping[Tensor, Any], device: str) -> tuple[Any, ...]:
    arrays: list[Any] = []
    for tensor in inputs:
        value = given.get(tensor)
        if value is None and (value := tensor.attrs.get("default")) is None:
            raise FeedError(f"input {tensor.name!r} is not fed (it takes {_shape(tensor)} {tensor.dtype})")
        try:
            arrays.append(_array(value, tensor.dtype, device))
        except (TypeError, ValueError, OverflowError, BufferError) as error:
            raise FeedError(f"input {tensor.name!r}: {error}") from None
    return tuple(arrays)


def _array(value: Any, dtype: np.dtype, device: str) -> Any:
    if not dlpack_on_gpu(value) and getattr(value, "__cuda_array_interface__", None) is None:
        return cast_within_kind(value, dtype)
    if device != "cuda":
        raise TypeError('the array is on a GPU: copy it to the CPU, or compile with device="cuda"')
    lent = registry.load(registry.DEVICES, device).borrowed(value)
    if lent.dtype != dtype:
        raise TypeError(f"an array on the GPU is read in place, so it must be {dtype}, not {lent.dtype}")
    return lent


def dlpack_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _GPU


def named_sizes(inputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each named size. Raises if a feed's shape is not the declared one."""
    fed = dict(zip(inputs, shapes, strict=True))
    sizes: dict[str, int] = {}
    origins: dict[str, Tensor] = {}
    for tensor, shape in fed.items():
        if tensor.shape is not None and len(shape) != tensor.ndim:
            raise FeedError(
                f"input {tensor.name!r} takes shape {tensor.shape}, but the feed has shape {shape}"
            )
        for declared, size in zip(tensor.shape or (), shape, strict=False):
            for unknown in unknowns_in(declared):
                if isinstance(unknown, Named) and declared == Size.of(unknown) and unknown.name not in sizes:
                    sizes[unknown.name], origins[unknown.name] = size, tensor

    def lookup(unknown: Unknown) -> int:
        if isinstance(unknown, Measured):
            return fed[unknown.tensor][unknown.axis]
        return sizes[str(unknown)]

    for tensor, shape in fed.items():
        for declared, size in zip(tensor.shape or (), shape, strict=False):
            try:
                wanted = resolve(declared, lookup)
            except KeyError:
                continue  # no other feed says what this size must be
            if wanted != size:
                known = [
                    f"{u} = {sizes[u.name]} from {origins[u.name].name!r}"
                    for u in unknowns_in(declared)
                    if isinstance(u, Named)
                ]
                where = f" with {', '.join(known)}" if known else ""
                raise FeedError(
                    f"input {tensor.name!r} takes shape {tensor.shape}{where}, but the feed has shape {shape}"
                )
    return sizes


def _names(inputs: Sequence[Tensor]) -> str:
    return ", ".join(tensor.name for tensor in inputs) or "none"


def _shape(tensor: Tensor) -> str:
    return "any shape of" if tensor.shape is None else str(tensor.shape)
