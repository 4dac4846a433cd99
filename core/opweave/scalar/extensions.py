"""What other code has taught Numba, with `overload`, `overload_method`, `lower_builtin` and their kin."""

from __future__ import annotations

import functools
import sys
from collections.abc import Hashable
from typing import Any


def extended() -> frozenset[Any]:
    """Return the callables and attribute names for which Numba has code that is not its own or ours."""
    typing, lowering = map(sys.modules.get, ("numba.core.typing.templates", "numba.core.imputils"))
    # Nothing is registered before Numba is imported, which a warm start avoids.
    if not hasattr(typing, "builtin_registry") or not hasattr(lowering, "builtin_registry"):
        return frozenset()
    typed, lowered = typing.builtin_registry, lowering.builtin_registry  # type: ignore[union-attr]
    entries = typed.globals, typed.attributes, lowered.functions, lowered.getattrs
    return _extended(typed, lowered, sum(map(len, entries)))


@functools.lru_cache(maxsize=1)
def _extended(typed: Any, lowered: Any, _count: int) -> frozenset[Any]:
    found = [
        (value, getattr(template, "_overload_func", None))
        for value, type in typed.globals
        for template in getattr(type, "templates", ())
        # Packages overload operators for their own types. A use that is not inlined shows in the linking.
        if not (_is_operator(value) and hasattr(template, "_inline") and template._inline.is_never_inline)
    ]
    found += [(getattr(t, "_attr", None), getattr(t, "_overload_func", None)) for t in typed.attributes]
    found += [(key, emit) for emit, key, _ in (*lowered.functions, *lowered.getattrs)]
    return frozenset(key for key, code in found if _is_foreign(code) and isinstance(key, Hashable))


def extends_operators() -> bool:
    """Say whether any `+` or `[]` may compile to other code than Numba's, and leave no trace of it."""
    return any(map(_is_operator, extended()))


def _is_operator(value: Any) -> bool:
    return getattr(value, "__module__", None) == "_operator"


def _is_foreign(function: Any) -> bool:
    if not hasattr(function, "__globals__"):
        return False
    return is_foreign_module(function.__globals__.get("__name__") or "")


def is_foreign_module(name: str) -> bool:
    return name.partition(".")[0] not in ("numba", "opweave")
