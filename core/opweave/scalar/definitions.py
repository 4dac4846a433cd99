"""Everything outside itself that an author's function reads, as the current `Snapshot` first saw it."""

from __future__ import annotations

import contextlib
import dis
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from opweave.kinds.elementwise import Elementwise
from opweave.kinds.foreign import Foreign
from opweave.kinds.pinning import is_built_in
from opweave.kinds.scalar_math import BODIES
from opweave.kinds.snapshot import Snapshot
from opweave.scalar.extensions import extended

KNOWN_TO_NUMBA = "builtins numpy numba math cmath operator _operator _functools random scipy".split()
OPERATORS_WITH_BODIES = {"**": operator.pow, "%": operator.mod, "//": operator.floordiv}
Path = tuple[str, ...]  # `np.linalg.norm` is ("np", "linalg", "norm")


@dataclass(frozen=True)
class Namespace:
    """A module, with those of its attributes that one function may read."""

    module: ModuleType
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Definition:
    """In these values an array is a copy, a list is a tuple, and a module is a `Namespace`."""

    code: CodeType
    defaults: tuple[Any, ...]
    keyword_defaults: Mapping[str, Any]
    cells: Mapping[str, Any]
    globals: Mapping[str, Any]
    operators: tuple[Any, ...]  # those of `OPERATORS_WITH_BODIES` that it uses
    attribute_names: tuple[str, ...]  # read from any object


class _Uses(NamedTuple):
    paths: tuple[Path, ...]
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    operators: tuple[Any, ...]


def definition_of(function: Any) -> Definition:
    return Snapshot.current().first(function, "definition", lambda: _definition(function))


def _definition(function: Any) -> Definition:
    first, code = Snapshot.current().first, function.__code__
    uses, cells, found = _uses(code), {}, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = _reached(first(cell, name, lambda: cell.cell_contents), (name,), uses)  # noqa: B023
    for name in uses.globals:
        space = function.__globals__ if name in function.__globals__ else function.__builtins__
        with contextlib.suppress(KeyError):  # Numba names what is missing
            value = first(function.__globals__, name, functools.partial(space.__getitem__, name))
            found[name] = _reached(value, (name,), uses)
    keywords = {name: _reached(value, (), uses) for name, value in (function.__kwdefaults__ or {}).items()}
    defaults = _reached(function.__defaults__ or (), (), uses)
    return Definition(code, defaults, keywords, cells, found, uses.operators, uses.attributes)


def pinned(value: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    """Return `value` without anything in it that could be changed later.

    `inner` is applied to a tuple's items.
    """
    first = Snapshot.current().first
    if isinstance(value, np.ndarray | np.void):
        return first(value, "copy", lambda: value.copy("A"))
    if type(value) is list:
        value = first(value, "copy", functools.partial(tuple, value))
    if type(value) is tuple:
        return tuple(map(inner or pinned, value))
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map(inner or pinned, value))
    return value


def _reached(value: Any, path: Path, uses: _Uses, within: tuple[ModuleType, ...] = ()) -> Any:
    """Return `pinned(value)`, for code that finds it by `path`, which is empty if it has no name there."""
    if not isinstance(value, ModuleType):
        return pinned(value, lambda item: _reached(item, (), uses, within))
    names = [longer[len(path)] for longer in uses.paths if path and longer[:-1] == path]
    # After `m = math`, any attribute in the code may be the module's.
    if (not path or (*path, "") in uses.paths) and value not in within:
        names += [name for name in uses.attributes if name in vars(value)]
    attributes = {}
    for name in filter(None, dict.fromkeys(names)):
        with contextlib.suppress(AttributeError):
            # By the module's dict, under which its own functions find the same name.
            found = Snapshot.current().first(vars(value), name, functools.partial(getattr, value, name))
            longer = (*path, name) if (*path, name) in uses.paths and (*path, "") not in uses.paths else ()
            attributes[name] = _reached(found, longer, uses, (*within, value))
    return Namespace(value, attributes)


def instructions_in(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code`, with those of its inner functions and comprehensions."""
    yield from (found for found in dis.get_instructions(code) if found.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions_in(constant)


@functools.lru_cache(maxsize=4096)
def _uses(code: CodeType) -> _Uses:
    """`paths` has each start of a dotted name, and then the whole name followed by an empty string."""
    paths: list[Path] = []
    names, attributes, operators = [], [], []
    path: Path = ()
    for instruction in instructions_in(code):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.append(instruction.argval)
            path = path and (*path, instruction.argval)
        else:
            paths.append(path and (*path, ""))
            path = (instruction.argval,) if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else ()
        paths.append(path)
        if instruction.opname == "LOAD_GLOBAL":
            names.append(instruction.argval)
        operators.append(OPERATORS_WITH_BODIES.get(instruction.argrepr))
    columns: list[list[Any]] = [paths, names, attributes, operators]
    return _Uses(*(tuple(filter(None, dict.fromkeys(column))) for column in columns))


def package_of(value: Any) -> str:
    return (getattr(value, "__module__", None) or "").partition(".")[0]


def as_helper(value: Any) -> Callable[..., Any] | None:
    """Return the Python function to compile for a call of `value`, or None if there is none to compile."""
    if isinstance(value, Elementwise):
        return value.function
    if package_of(type(value)) == "numba":
        value = getattr(value, "py_func", None)
    plain = isinstance(value, FunctionType) and package_of(value) not in KNOWN_TO_NUMBA
    return value if plain and value not in extended() else None


def bodies_for(value: Any) -> dict[tuple[str, int], Callable[..., Any]]:
    if callable(value):
        with contextlib.suppress(TypeError):  # a ctypes function has no hash
            return Snapshot.current().first(value, "bodies", lambda: dict(BODIES.get(value, {})))
    return {}


def helpers_of(function: Any) -> list[Any]:
    """Return `function`, and every Python function that it may call."""
    return _helpers_and_values(function)[0]


def calls_c(function: Any) -> bool:
    """Say whether `function` may use an `ow.c_function`, which only the host's processor can run."""
    return any(isinstance(value, Foreign) for value in _helpers_and_values(function)[1])


def calls_authors_op(function: Any) -> bool:
    ops = (value for value in _helpers_and_values(function)[1] if isinstance(value, Elementwise))
    return not all(is_built_in(op.function.__module__) for op in ops)


def _helpers_and_values(function: Any) -> tuple[list[Any], list[Any]]:
    found: dict[Any, None] = {}
    values = [function]
    for value in values:
        if isinstance(value, Namespace):
            values += value.attributes.values()
        elif isinstance(value, tuple):
            values += value
        elif (helper := function if value is function else as_helper(value)) and helper not in found:
            found[helper], read = None, definition_of(helper)
            values += [*read.globals.values(), *read.cells.values(), *read.keyword_defaults.values()]
            values += read.defaults
    return list(found), values
