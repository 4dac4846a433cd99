"""How `ow.jit` takes a dataclass: as a configuration that stays whole, or as state whose data is fed.

State may hold settings too, such as a number of heads that Python needs. So its numbers are compiled in until
they change, and are fed from then on if the function can be traced that way.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opweave.graph.tensor import Tensor
from opweave.graph.variable import Variable
from opweave.transforms.tracing import is_array
from opweave.trees import Static, Tree, flatten_all, is_record, is_same

_FLOATS = {float, complex}
_NUMBERS = {int, *_FLOATS}
_SCALARS = {bool, str, *_NUMBERS}
_MAX_STRUCTURES = 256


def is_configuration(value: Any) -> bool:
    """Whether `value` is a dataclass that is no state. State holds an array, or floats that may change."""
    if not is_record(value):
        return False
    leaves = flatten_all(value)[0]
    kinds = set(map(type, leaves)) - {Static}
    if not kinds <= _SCALARS and any(map(_is_fed_or_built, leaves)):
        return False
    if type(value).__hash__ is None:
        return kinds.isdisjoint(_FLOATS)
    return not (kinds <= _FLOATS and value.__dataclass_params__.frozen)


def _is_fed_or_built(leaf: Any) -> bool:
    return is_array(leaf) or (isinstance(leaf, Tensor) and not isinstance(leaf, Variable))


def may_hold_settings(leaves: Sequence[Any], tree: Tree) -> bool:
    """Whether there is a dataclass with anything but NumPy's arrays in it."""
    places = tree.in_dataclasses()
    return bool(places) and any(type(leaves[n]) is not np.ndarray for n in places)


class Numbers:
    """The Python numbers in the dataclasses of one structure of arguments, by their positions as leaves."""

    def __init__(self, leaves: Sequence[Any], tree: Tree) -> None:
        self._places = tree.in_dataclasses()
        # An integer beside arrays may be a counter. Without them it is a setting.
        self._kinds = _NUMBERS if any(is_array(leaves[n]) for n in self._places) else _FLOATS
        self._first = {n: leaves[n] for n in self._places if type(leaves[n]) in _NUMBERS}
        self.refused = False  # the function has needed one in Python

    def changed(self, leaves: Sequence[Any]) -> bool:
        """Note the numbers that differ from their first values, and say whether any will be fed."""
        for n in [n for n, first in self._first.items() if not is_same(first, leaves[n])]:
            del self._first[n]
        return not self.refused and any(self._varies(n, leaves[n]) for n in self._places)

    def _varies(self, position: int, leaf: Any) -> bool:
        return type(leaf) in self._kinds and position not in self._first

    def marked(self, leaves: Sequence[Any], *, feeding: bool) -> list[Any]:
        """Return the leaves with all that is not fed as `Setting`s."""
        found = list(leaves)
        for n in self._places:
            leaf = leaves[n]
            if not (type(leaf) is np.ndarray or (feeding and self._varies(n, leaf)) or is_array(leaf)):
                found[n] = Setting(leaf.value if type(leaf) is Static else leaf)
        return found


class Setting(Static):
    """A static value from a dataclass. It need not be hashable, since a snapshot tells when it changes."""

    __slots__ = ()


class Records:
    """What one jitted function has learned about the dataclasses that it takes."""

    def __init__(self) -> None:
        self.are_sorted = False  # into state and configurations, which takes time until one has needed it
        self.whole: set[type] = set()  # classes with identity, for which a fed copy would not do
        self._numbers: dict[Tree, Numbers] = {}

    def stays_whole(self, value: Any) -> bool:
        return type(value) in self.whole or is_configuration(value)

    def numbers(self, leaves: Sequence[Any], tree: Tree) -> Numbers:
        if (found := self._numbers.get(tree)) is None:
            if len(self._numbers) >= _MAX_STRUCTURES:
                self._numbers.clear()
            self._numbers[tree] = found = Numbers(leaves, tree)
        return found


def with_identity(value: Any) -> list[Any]:
    """Return the outermost dataclasses in a tree that are compared by identity, as other objects are."""

    def has_identity(item: Any) -> bool:
        return is_record(item) and type(item).__hash__ is object.__hash__

    return list(filter(has_identity, flatten_all(value, has_identity)[0]))


@contextmanager
def unchanged(copies: list[Any]) -> Iterator[None]:
    """Raise if the block changes one of these copies, since the caller's object would not show it."""
    before, structure = flatten_all(copies)
    yield
    after, now = flatten_all(copies)
    if now != structure or not all(
        a is b or (type(a) is Static and a == b) for a, b in zip(before, after, strict=True)
    ):
        raise TypeError("jit: the function changes a dataclass that it takes")
