"""Matches a call's arguments to a function's inputs, and holds them to their declared shapes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.errors import FeedError
from opweave.execution.device import Device, installed_devices
from opweave.graph.arrays import cast_within_kind
from opweave.graph.sizes import Measured, Named, Size, Unknown, resolve, unknowns_in
from opweave.graph.tensor import Tensor

_PLAIN = (np.ndarray, np.generic, list, tuple, int, float)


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


def arrays_for(
    inputs: Sequence[Tensor], given: Mapping[Tensor, Any], devices: Collection[Device]
) -> tuple[Any, ...]:
    arrays: list[Any] = []
    for tensor in inputs:
        value = given.get(tensor)
        if value is None and (value := tensor.attrs.get("default")) is None:
            raise FeedError(f"input {tensor.name!r} is not fed (it takes {_shape(tensor)} {tensor.dtype})")
        try:
            arrays.append(_array(value, tensor.dtype, devices))
        except (TypeError, ValueError, OverflowError, BufferError) as error:
            raise FeedError(f"input {tensor.name!r}: {error}") from None
    return tuple(arrays)


def _array(value: Any, dtype: np.dtype, devices: Collection[Device]) -> Any:
    owner = (
        None if isinstance(value, _PLAIN) else next((d for d in installed_devices() if d.owns(value)), None)
    )
    if owner is None:
        return cast_within_kind(value, dtype)
    if owner not in devices:
        raise TypeError(
            f'the array is on {owner.title}: copy it to the CPU, or compile with device="{owner.name}"'
        )
    lent = owner.borrow(value)
    if lent.dtype != dtype:
        raise TypeError(
            f"an array on {owner.title} is read in place, so it must be {dtype}, not {lent.dtype}"
        )
    return lent


def named_sizes(inputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """Return the value of each named size. Raises if a feed's shape is not the declared one."""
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
