"""Everything outside itself that an author's function reads, and a hash that changes with any of it."""

from __future__ import annotations

import builtins
import enum
import hashlib
from collections.abc import Callable, Hashable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from opweave.kinds.elementwise import Elementwise
from opweave.kinds.scalar_math import BODIES

_KNOWN_TO_NUMBA = ("numpy", "numba", "math", "cmath", "operator", "random", "scipy")


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def globals_read(function: Any) -> dict[str, Any]:
    spaces = (function.__globals__, vars(builtins))
    found = ((name, space) for name in names_in(function.__code__) for space in reversed(spaces))
    return {name: space[name] for name, space in found if name in space}


def attributes_read(module: ModuleType, function: Any) -> dict[str, Any]:
    space = vars(module)
    lazy = module.__name__ == "numpy"  # it imports np.random and np.linalg when they are named
    return {
        name: getattr(module, name)
        for name in names_in(function.__code__)
        if name in space or (lazy and name in ("random", "linalg", "fft"))
    }


def as_helper(value: Any) -> Callable[..., Any] | None:
    """The Python function to compile for a call of `value`; None if Numba knows it or it is no function."""
    if isinstance(value, Elementwise):
        return value.function
    if type(value).__module__.startswith("numba."):
        value = getattr(value, "py_func", None)
    plain = (
        isinstance(value, FunctionType) and (value.__module__ or "").partition(".")[0] not in _KNOWN_TO_NUMBA
    )
    return value if plain else None


def bodies_for(value: Any) -> dict[tuple[str, int], Callable[..., Any]]:
    return BODIES.get(value, {}) if callable(value) and isinstance(value, Hashable) else {}


def helpers_of(function: Any) -> list[Any]:
    """`function`, and every Python function that it may call."""
    found = [function]
    for current in found:
        values = [
            *globals_read(current).values(),
            *(cell.cell_contents for cell in current.__closure__ or ()),
        ]
        values += [
            v for m in values if isinstance(m, ModuleType) for v in attributes_read(m, current).values()
        ]
        found += [
            helper for helper in dict.fromkeys(map(as_helper, values)) if helper and helper not in found
        ]
    return found


def fingerprint(function: Any) -> str:
    hasher = hashlib.sha256()
    seen: dict[tuple[int, int], int] = {}
    stack: list[tuple[Any, Any]] = [(function, function)]
    while stack:
        value, reader = stack.pop()
        helper = as_helper(value)
        parts: Any = ()
        if helper is not None or isinstance(value, ModuleType) or bodies_for(value):
            key = id(helper or value), id(reader) if isinstance(value, ModuleType) else 0
            if key in seen:
                hasher.update(b"again %d" % seen[key])
                continue
            seen[key] = len(seen)
        if helper is not None:
            cells = [cell.cell_contents for cell in helper.__closure__ or ()]
            defaults = (helper.__defaults__, tuple((helper.__kwdefaults__ or {}).items()))
            reader, text, parts = (
                helper,
                "function",
                (
                    helper.__code__,
                    defaults,
                    *bodies_for(helper).items(),
                    *cells,
                    *globals_read(helper).items(),
                ),
            )
        elif isinstance(value, CodeType):
            text = repr(
                (value.co_code, value.co_names, value.co_varnames, value.co_argcount, value.co_exceptiontable)
            )
            parts = value.co_consts
        elif isinstance(value, ModuleType):
            text, parts = value.__name__, tuple(attributes_read(value, reader).items())
        elif isinstance(value, tuple | list):
            text, parts = f"{type(value).__name__} {getattr(value, '_fields', len(value))}", value
        elif isinstance(value, enum.EnumType):
            text = repr(value.__members__)
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__"):
            text, parts = type(value).__name__, (value.__wrapped__, repr(getattr(value, "types", None)))
        elif isinstance(value, np.ndarray | np.generic):
            text = f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif callable(value) and hasattr(value, "__qualname__"):
            text, parts = (
                f"{getattr(value, '__module__', '')}.{value.__qualname__}",
                tuple(bodies_for(value).items()),
            )
        else:
            text, parts = repr(value), tuple(bodies_for(value).items())
        hasher.update(text.encode() + b"\0")
        stack.extend((part, reader) for part in parts)
    return hasher.hexdigest()
