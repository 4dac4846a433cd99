"""Nested lists, tuples and dicts as a flat list of leaves, and back."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

MAX_DEPTH = 100


class Tree(NamedTuple):
    """The containers without their leaves. Equal structures compare and hash equal."""

    container: Any  # a type; None for a leaf
    keys: tuple[Any, ...] = ()
    children: tuple["Tree", ...] = ()

    def fill(self, leaves: Iterable[Any]) -> Any:
        return self._take(iter(leaves))

    def paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, the keys, fields or positions that lead to it."""
        if self.container is None:
            return [()]
        keys: Any = self.keys or getattr(self.container, "_fields", None) or range(len(self.children))
        return [
            (key, *path) for key, child in zip(keys, self.children, strict=True) for path in child.paths()
        ]

    def dict_keys(self) -> list[Any]:
        """The keys of all the dicts in it."""
        return [*self.keys, *(key for child in self.children for key in child.dict_keys())]

    def leaves_of(self, value: Any) -> list[Any] | None:
        """What `value` has for each leaf, if it is nested like this or is a flat list of as many.

        Dicts go by key, and None stands for all the leaves in its place.
        """
        found = self._matched(value)
        flat = value if isinstance(value, list | tuple) else [value]
        if found is None and len(flat) == len(self.paths()) and not any(isinstance(v, dict) for v in flat):
            return list(flat)
        return found

    def _matched(self, value: Any) -> list[Any] | None:
        if self.container is None:
            return [value]
        if value is None or not self.children:
            items = [None] * len(self.children)
        elif self.container is dict and isinstance(value, dict) and value.keys() == set(self.keys):
            items = [value[key] for key in self.keys]
        elif self.container is not dict and isinstance(value, list | tuple):
            items = list(value)
        else:
            return None
        parts: list[Any] = [child._matched(item) for child, item in zip(self.children, items, strict=False)]
        if len(items) != len(self.children) or any(part is None for part in parts):
            return None
        return [leaf for part in parts for leaf in part]

    def _take(self, leaves: Iterator[Any]) -> Any:
        if self.container is None:
            return next(leaves)
        items = [next(leaves) if child is LEAF else child._take(leaves) for child in self.children]
        if self.container is dict:
            return dict(zip(self.keys, items, strict=True))
        return self.container(items) if self.container in (list, tuple) else self.container(*items)


LEAF = Tree(None)


def flatten(value: Any) -> tuple[list[Any], Tree]:
    """The leaves of `value` and its structure. None is an empty container."""
    leaves: list[Any] = []
    return leaves, _visit(value, leaves, 0)


def _visit(item: Any, leaves: list[Any], depth: int) -> Tree:
    if depth > MAX_DEPTH:
        raise ValueError(f"containers are nested more than {MAX_DEPTH} deep")
    if item is None:
        return Tree(type(None))
    if isinstance(item, dict):
        return Tree(dict, tuple(item), tuple([_visit(v, leaves, depth + 1) for v in item.values()]))
    if type(item) in (list, tuple) or (isinstance(item, tuple) and hasattr(item, "_fields")):
        return Tree(type(item), (), tuple([_visit(v, leaves, depth + 1) for v in item]))
    leaves.append(item)
    return LEAF
