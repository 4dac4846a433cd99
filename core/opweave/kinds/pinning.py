"""Runs an author's Python function on the globals and closure cells that a compiled function first saw.

Index maps, contractions, shape rules and whatever waits for the feeds run again for each new shape. While
nothing that one reads has changed, it runs as it is. Otherwise a copy runs, which reads the first values.
What the function itself changes, such as a count of calls or a cache, is its own state and is never pinned.
"""

from __future__ import annotations

import contextlib
import copy
import dis
import functools
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from opweave import registry
from opweave.graph.node_type import NodeType
from opweave.graph.tensor import Tensor
from opweave.kinds.snapshot import active_snapshot

_running: ContextVar[_Pins | None] = ContextVar("the outermost pinned call", default=None)
_MISSING: Any = object()


class _Names(NamedTuple):
    """What a function's code names, with that of its inner functions."""

    globals: frozenset[str]
    attributes: frozenset[str]
    assigned: frozenset[str]  # globals and cells


class _Space(NamedTuple):
    """A module's globals, the copy that pinned functions get, and what they are known to have left there."""

    real: dict[str, Any]
    pinned: dict[str, Any]
    assigned: dict[str, Any]


def in_pinned_call() -> bool:
    return _running.get() is not None


def pinned(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return what to call in the place of `function`, once and at once."""
    snapshot = active_snapshot.get(None)
    if snapshot is None or type(function) is not FunctionType or is_built_in(function.__module__):
        return function
    if outer := _running.get():
        outer.settle()
    pins = _Pins(snapshot, function.__module__)
    twin = pins.view(function, frozenset())
    if outer:
        outer.unchanged += pins.unchanged
    return pins.watching(twin if pins.differs else function)


class _Pins:
    """What one call of a function can reach."""

    def __init__(self, snapshot: Any, module: str | None) -> None:
        self.differs = False
        self.unchanged: list[tuple[Hashable, Callable[[], bool]]] = []
        self._first, self._package = snapshot.first, _package_of(module)
        self._own_state: set[Hashable] = snapshot.first(_Pins, "own state", set)
        self._spaces: dict[int, _Space] = {}
        self._views: dict[Hashable, Any] = {}

    def watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            token = _running.set(_running.get() or self)
            try:
                found = function(*args, **kwargs)
            finally:
                _running.reset(token)
                self.settle()
            if type(found) is tuple:  # an index map's or a contraction's function of indices runs later
                return tuple(self.watching(x) if type(x) is FunctionType else x for x in found)
            return found

        return call

    def settle(self) -> None:
        """Pass on what a copy has assigned, and stop pinning what the call has changed."""
        for space in self._spaces.values():
            for name, before in space.assigned.items():
                if (value := space.pinned.get(name, before)) is not before:
                    space.real[name] = space.assigned[name] = value
        self._own_state.update([key for key, holds in self.unchanged if not holds()])

    def _pin(self, owner: Any, name: str, read: Callable[[], Any], same: Any = operator.is_) -> Any:
        """Return the first value of `read()`, or `_MISSING` where the present one serves."""
        if (key := (id(owner), name)) in self._own_state or (now := read()) is _MISSING:
            return _MISSING
        first = self._first(owner, name, lambda: now)
        if same(first, now):
            self.unchanged.append((key, lambda: same(read(), first)))
            return _MISSING
        self.differs = True
        return first

    def _entry(self, owner: Any, name: str, read: Callable[[], Any], attributes: frozenset[str]) -> Any:
        first = self._pin(owner, name, read)
        return self.view(read() if first is _MISSING else first, attributes)

    def view(self, value: Any, attributes: frozenset[str]) -> Any:
        """Return `value` as it first was, for code that reads these attributes."""
        if type(value) in (bool, int, float, str) or isinstance(value, Tensor | NodeType):
            return value
        if type(value) is FunctionType:
            return self._function(value) if self._is_authors(value.__module__) else value
        if (key := (id(value), attributes)) not in self._views:
            self._views[key] = value  # for what refers back to it
            self._views[key] = self._data(value, attributes)
        return self._views[key]

    def _data(self, value: Any, attributes: frozenset[str]) -> Any:
        if type(value) is np.ndarray:
            first = self._pin(value, "copy", lambda: value.copy("A"), _same_array)
            return value if first is _MISSING else first
        if type(value) not in (tuple, list, set, dict):
            return self._holder(value, attributes)

        def read() -> tuple[Any, ...]:
            return (*value, *value.values()) if type(value) is dict else tuple(value)

        first = _MISSING if type(value) is tuple else self._pin(value, "copy", read, _same_items)
        if (id(value), "copy") in self._own_state:
            return value
        items = [self.view(item, attributes) for item in (read() if first is _MISSING else first)]
        if _same_items(items, read()):
            return value
        half = len(items) // 2
        return type(value)(zip(items[:half], items[half:], strict=True) if type(value) is dict else items)

    def _holder(self, value: Any, attributes: frozenset[str]) -> Any:
        """A module, a class or an object with settings, such as `config` in `config.gain`."""
        is_module, is_class = isinstance(value, ModuleType), isinstance(value, type)
        if (is_module or is_class) and not self._is_authors(
            value.__name__ if is_module else value.__module__
        ):
            return value
        space, changed = getattr(value, "__dict__", {}), {}
        for name in attributes.intersection(space):
            if is_module or not callable(space[name]):  # a function's view is always a copy
                read = functools.partial(space.get, name, _MISSING)
                found = self._entry(value if is_class else space, name, read, attributes)
                if found is not space[name]:
                    changed[name] = found
        if not changed:
            return value
        if is_class:
            return type(value.__name__, (value,), changed)
        twin = ModuleType(value.__name__) if is_module else copy.copy(value)
        vars(twin).update({**space, **changed})
        return twin

    def _function(self, function: Any) -> Any:
        if function in self._views:
            return self._views[function]
        code, real, names = function.__code__, function.__globals__, _names_in(function.__code__)
        if id(real) not in self._spaces:
            self._spaces[id(real)] = _Space(real, dict(real), {})
        space, cells = (
            self._spaces[id(real)],
            dict(zip(code.co_freevars, function.__closure__ or (), strict=True)),
        )
        for name in names.assigned:
            self._own_state.add((id(cells.get(name, real)), name))
        space.assigned.update({name: real.get(name, _MISSING) for name in names.assigned & names.globals})
        twins = {
            name: cell if (id(cell), name) in self._own_state else CellType() for name, cell in cells.items()
        }
        twin = FunctionType(code, space.pinned, function.__name__, function.__defaults__, (*twins.values(),))
        twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, function.__dict__
        self._views[function] = twin
        for name in (names.globals & real.keys()) - names.assigned:
            read = functools.partial(real.get, name, _MISSING)
            found = self._entry(real, name, read, names.attributes)
            if found is not real[name]:
                space.pinned[name] = found
        for name, cell in cells.items():
            if twins[name] is not cell:
                found = self._entry(cell, name, functools.partial(_contents, cell), names.attributes)
                if found is not _MISSING:
                    twins[name].cell_contents = found
        return twin

    def _is_authors(self, module: str | None) -> bool:
        """Whether a module is the op's own or the user's, and no installed library."""
        if _package_of(module) == self._package:
            return True
        path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        is_library = _package_of(module) in sys.stdlib_module_names or "-packages" in path
        return not (is_library or is_built_in(module))


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


@functools.cache
def is_built_in(module: str | None) -> bool:
    distribution = registry.distribution_of(module or "") or ""
    return "opweave" in (_package_of(module), distribution.partition(" ")[0])


def _contents(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is not assigned yet
        return cell.cell_contents
    return _MISSING


def _same_array(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and a.tobytes() == b.tobytes()


def _same_items(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=4096)
def _names_in(code: CodeType) -> _Names:
    instructions = list(_instructions(code))

    def of(*opnames: str) -> frozenset[str]:
        return frozenset(found.argval for found in instructions if found.opname in opnames)

    cells = of("STORE_DEREF").intersection(code.co_freevars)
    return _Names(
        of("LOAD_GLOBAL", "STORE_GLOBAL"), of("LOAD_ATTR", "LOAD_METHOD"), of("STORE_GLOBAL") | cells
    )
