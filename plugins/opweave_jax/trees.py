"""JAX's trees and typed PRNG keys as opweave's trees, so that every transform takes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl
from jax._src.random.prng import PRNGKeyArray

import opweave as ow


class Keys:
    """An array of typed PRNG keys while its data is a tensor, which JAX's own class cannot hold."""

    __slots__ = ("data", "dtype")

    def __init__(self, data: Any, dtype: Any) -> None:
        self.data, self.dtype = data, dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.data.shape[: -len(self.dtype._impl.key_shape)])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single key has no length")
        return len(self.data)

    def __iter__(self) -> Iterator[Keys]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Keys:
        index = index if isinstance(index, tuple) else (index,)
        return Keys(self.data[(*index, *[slice(None)] * len(self.dtype._impl.key_shape))], self.dtype)

    def __repr__(self) -> str:
        return f"Keys({self.data!r}, {self.dtype})"


class _KeyTrees:
    def has(self, kind: type) -> bool:
        return kind in (Keys, PRNGKeyArray)

    def taken_apart(self, keys: Any) -> tuple[Any, Any]:
        return (keys.data if isinstance(keys, Keys) else np.asarray(keys._base_array),), keys.dtype

    def put_together(self, dtype: Any, children: Sequence[Any]) -> Any:
        (data,) = children
        is_array = isinstance(data, np.ndarray) and data.dtype == np.uint32
        return PRNGKeyArray(dtype._impl, data) if is_array else Keys(data, dtype)

    def static_fields(self, _keys: Any) -> list[str]:
        return []


class _JaxTrees:
    def has(self, kind: type) -> bool:
        return bool(jax.tree_util.is_tree_node(kind))

    def taken_apart(self, instance: Any) -> tuple[Any, Any]:
        return jax.tree.flatten(instance, lambda child: child is not instance)

    def put_together(self, structure: Any, children: Sequence[Any]) -> Any:
        return structure.unflatten(children)

    def static_fields(self, instance: Any) -> list[str]:
        found, _ = jax.tree.flatten_with_path(instance, lambda child: child is not instance)
        names = {getattr(path[0], "name", None) for path, _ in found}
        fields = [field.name for field in dataclasses.fields(instance)]
        return [name for name in fields if name not in names] if names <= set(fields) else []


ow.importing.register_array_class(ArrayImpl)
ow.importing.register_tree_library(_KeyTrees())
ow.importing.register_tree_library(_JaxTrees())
