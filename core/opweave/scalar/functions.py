"""Authors' functions as LLVM IR for given argument types, from the cache where possible."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import pickle
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opweave.scalar import cache
from opweave.scalar.definitions import pinned
from opweave.scalar.reads import fingerprint_of
from opweave_cpu.target import target
from opweave.forks import no_fork
from opweave.scalar.snapshot import Snapshot


class Array(NamedTuple):
    dtype: np.dtype
    rank: int
    writable: bool


class Bound(NamedTuple):
    """An argument that is compiled in."""

    value: Any


class Compiled(NamedTuple):
    name: str
    source: str
    result: Any  # a dtype, or a tuple of them
    cacheable: bool = True


_loaded: dict[str, Compiled] = {}


class Functions:
    """Compiles authors' functions, with what they read as the snapshot that is now active has it."""

    def __init__(self) -> None:
        self._snapshot = Snapshot.current()
        self._found: dict[Any, Compiled] = {}

    def get(
        self, op: str, function: Callable[..., Any], dtype: np.dtype, signature: tuple[Any, ...]
    ) -> Compiled:
        """`signature` has, for each argument, a dtype, a tuple of them, an `Array` or a `Bound`."""
        with self._snapshot.active():
            bound = {n: fingerprint_of(x.value) for n, x in enumerate(signature) if isinstance(x, Bound)}
            key = function, dtype, *(bound.get(n, item) for n, item in enumerate(signature))
            if key not in self._found:
                own = fingerprint_of(function)
                portable = all(found.portable for found in (own, *bound.values()))
                digest = cache.digest("function", _toolchain(), repr((own, *key[1:])))
                if digest not in _loaded:
                    _loaded[digest] = _read(digest) or _compile(
                        digest if portable else None, op, function, dtype, signature
                    )
                self._found[key] = _loaded[digest]
            return self._found[key]


@functools.cache
def _toolchain() -> str:
    names = "numba_bridge intrinsics retype narrowing machine definitions reads extensions".split()
    bridge = [Path(__file__).with_name(f"{name}.py").read_bytes() for name in names]
    settings = [os.environ.get(f"NUMBA_{name}") for name in ("BOUNDSCHECK", "OPT", "DEBUGINFO")]
    versions = version("numba"), np.__version__, sys.version
    return cache.digest(*versions, repr(settings), repr(target()), *bridge)


def _read(digest: str) -> Compiled | None:
    if (entry := cache.read(digest)) is None:
        return None
    name, source, result = json.loads(entry)
    return Compiled(
        name, source, tuple(map(np.dtype, result)) if isinstance(result, list) else np.dtype(result)
    )


def _compile(
    digest: str | None, op: str, function: Callable[..., Any], dtype: np.dtype, signature: tuple[Any, ...]
) -> Compiled:
    """Without a `digest`, the result stays in this process."""
    signature = tuple(Bound(pinned(x.value)) if isinstance(x, Bound) else x for x in signature)
    with no_fork():
        from opweave.scalar.numba_bridge import compile_function  # noqa: PLC0415 (a warm start avoids Numba)

        compiled = compile_function(op, function, dtype, signature)
    if digest and compiled.cacheable:
        cache.write(digest, json.dumps(compiled[:3], default=str).encode())
    return compiled


class _ExceptionRecord(ctypes.Structure):
    _fields_ = (("pickle", ctypes.c_void_p), ("size", ctypes.c_int32))


def raised_by(op: str, record: int, source: Any) -> Exception:
    """The exception that a compiled function raised, from the record that Numba compiled into it."""
    if record == 1:
        return RuntimeError(f"{op}: the kernel failed, at {source}")
    found = _ExceptionRecord.from_address(record)
    kind, args, _ = pickle.loads(ctypes.string_at(found.pickle, found.size))
    words = [str(arg) for arg in args or () if isinstance(arg, str | int | float)]
    return (kind or RuntimeError)(f"{op}: {' '.join(words) or 'raised in the kernel'}, at {source}")
