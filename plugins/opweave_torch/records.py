"""A module's results, nested as opweave's trees can be."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import torch

import opweave as ow
from opweave_torch.sizes import SYMBOLIC


class _Record:
    """As in transformers' `ModelOutput`, a field is read as an attribute, by name or by position."""

    def keys(self) -> list[str]:
        return list(vars(self))

    def __getitem__(self, key: Any) -> Any:
        return vars(self)[key] if isinstance(key, str) else tuple(vars(self).values())[key]


@functools.cache
def _record_class(name: str, fields: tuple[str, ...]) -> type:
    return dataclasses.make_dataclass(name, fields, bases=(_Record,))


def as_tree(results: Any) -> tuple[list[Any], Any]:
    """Return the tensors and numbers in a module's results, and a function that nests as many like them."""
    leaves: list[Any] = []

    def nesting(value: Any) -> Any:
        if isinstance(value, (torch.Tensor, int, float, *SYMBOLIC)):
            leaves.append(value)
            return len(leaves) - 1.0  # a dataclass would hold an int as static
        if dataclasses.is_dataclass(value):
            found = {field.name: nesting(getattr(value, field.name)) for field in dataclasses.fields(value)}
            if isinstance(value, Mapping):
                found = {name: item for name, item in found.items() if item is not None}
            return _record_class(type(value).__name__, tuple(found))(**found)
        if isinstance(value, Mapping):
            return {key: nesting(item) for key, item in value.items()}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return type(value)(*map(nesting, value))
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(nesting, value))
        return None

    places = nesting(results)
    return leaves, lambda tensors: ow.tree_map(lambda place: tensors[int(place)], places)
