"""A hash of an author's function that changes with anything that it reads.

Only values of the types listed here are hashed by content. Any other, such as a jitclass, a cfunc or a
function with an overload, is opaque: Numba compiles it by itself, from sources that are out of sight and from
globals as they were at some earlier time. Code that reads one is never cached on disk.
"""

from __future__ import annotations

import enum
import hashlib
import itertools
import sys
from collections.abc import Sequence
from types import CodeType, EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from opweave.kinds.foreign import Foreign
from opweave.kinds.snapshot import Snapshot
from opweave.scalar.definitions import (
    KNOWN_TO_NUMBA,
    Namespace,
    as_helper,
    bodies_for,
    definition_of,
    package_of,
    pinned,
)
from opweave.scalar.extensions import extended, extends_operators

_PRINTED = (NoneType, EllipsisType, bool, int, str, bytes, range)
_serials = itertools.count()
_opaque: dict[int, Any] = {}  # while they live, no other object has their id


class Fingerprint(NamedTuple):
    digest: str
    portable: bool  # it means the same in another process


class _Content(NamedTuple):
    text: str
    parts: Sequence[Any] = ()
    portable: bool = True


def fingerprint(value: Any) -> str:
    """Return a key for this process alone."""
    return fingerprint_of(value).digest


def fingerprint_of(value: Any) -> Fingerprint:
    snapshot = Snapshot.current()
    with snapshot.active():
        if callable(value):
            return snapshot.first(value, "fingerprint", lambda: _hashed(value))
        return _hashed(pinned(value))


def _hashed(root: Any) -> Fingerprint:
    hasher, portable, stack = hashlib.sha256(), True, [root]
    seen: dict[int, int] = {}
    while stack:
        value = stack.pop()
        if callable(value):  # it may call itself
            if id(value) in seen:
                hasher.update(b"again %d\0" % seen[id(value)])
                continue
            seen[id(value)] = len(seen)
        content = _content(value) or _identity(value)
        parts = (*content.parts, *bodies_for(value).items())
        hasher.update(f"{content.text} {len(parts)}\0".encode())
        portable &= content.portable
        stack.extend(parts)
    return Fingerprint(hasher.hexdigest(), portable)


def _content(value: Any) -> _Content | None:
    kind = type(value)
    if kind in _PRINTED or isinstance(value, np.dtype):
        return _Content(repr(value))
    if kind in (float, complex):
        return _Content(f"{kind.__name__} {np.array(value).tobytes().hex()}")
    if kind is tuple:
        return _Content("tuple", value)
    if kind is frozenset:
        return _Content("frozenset", sorted(value, key=repr))
    if kind is slice:
        return _Content("slice", (value.start, value.stop, value.step))
    if kind is Namespace:
        return _Content(f"module {value.module.__name__}", tuple(value.attributes.items()))
    if kind is CodeType:
        names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
        parameters = value.co_argcount, value.co_kwonlyargcount, value.co_flags
        return _Content(repr((value.co_code, value.co_exceptiontable, names, parameters)), value.co_consts)
    if isinstance(value, enum.Enum):
        return _Content(f"member {value.name}", (kind,))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return _Content("named tuple", (kind, *value))
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        digest = hashlib.sha256(value.tobytes()).hexdigest()
        return _Content(f"{kind.__name__} {value.dtype!r} {value.shape} {value.strides} {digest}")
    return _callable_content(value) if callable(value) else None


def _callable_content(value: Any) -> _Content | None:
    if (helper := as_helper(value)) is not None:
        if helper is not value:
            return _Content("helper", (helper,))
        read = definition_of(helper)
        named = (tuple(found.items()) for found in (read.keyword_defaults, read.cells, read.globals))
        operators = [operator for operator in read.operators if bodies_for(operator)]
        built_in = package_of(helper).startswith("opweave")  # its operators are all Numba's own
        portable = extended().isdisjoint(read.attribute_names) and (built_in or not extends_operators())
        return _Content("function", (read.code, read.defaults, *named, *operators), portable)
    if isinstance(value, Foreign):  # this also links its symbols, for code that comes from the cache
        return _Content(repr(value.linked))
    if type(value).__module__ == "numba.core.types.scalars":  # numba.float32
        return _Content(f"numba {value!r}")
    if isinstance(value, np.ufunc):  # SciPy's do not tell their module
        return _Content(f"ufunc {package_of(value)} {value.__name__}", portable=value not in extended())
    name = f"{getattr(value, '__module__', None)}.{getattr(value, '__qualname__', None)}"
    if isinstance(value, enum.EnumType):
        by_name: Any = value.__members__
        members = [(key, member.value) for key, member in by_name.items()]
        return _Content(f"enum {name} {issubclass(value, enum.IntEnum)}", members)
    if isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
        return _Content(f"{name} {value._fields}")
    return _Content(name, portable=value not in extended()) if _is_known_by_name(value) else None


def _is_known_by_name(value: Any) -> bool:
    module = getattr(value, "__module__", None)
    if getattr(sys.modules.get(module or ""), getattr(value, "__name__", ""), None) is not value:
        return False
    # Numba pickles an exception's class into the code: by name, unless the class is a script's.
    raised = isinstance(value, type) and issubclass(value, BaseException) and module != "__main__"
    return raised or package_of(value) in KNOWN_TO_NUMBA


def _identity(value: Any) -> _Content:
    if callable(value) or package_of(type(value)) == "numba":
        _opaque[id(value)] = value
        # An intrinsic runs anew at each compilation, and reads its globals then.
        wrapped = [value.__wrapped__] if hasattr(value, "__wrapped__") else []
        return _Content(f"object {id(value)}", wrapped, portable=False)
    # It may have changed by the time that another function is compiled.
    return _Content(f"unseen {Snapshot.current().first(value, 'serial', _serials.__next__)}", portable=False)
