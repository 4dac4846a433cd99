"""Authors' functions as LLVM IR for given argument types, from the cache where possible."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opweave.dtypes import computed_as
from opweave.forks import no_fork
from opweave.ir.nests import Nest
from opweave.ir.steps import Apply, Pack, Scalar
from opweave.kinds.snapshot import Snapshot
from opweave.scalar import cache
from opweave.scalar.definitions import pinned
from opweave.scalar.optimiser import host_processor
from opweave.scalar.reads import fingerprint_of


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


class ScalarFunctions:
    """Compiles authors' functions, with what they read as `snapshot` has it, or else the active one."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        self._snapshot = snapshot or Snapshot.current()
        self._found: dict[Any, Compiled] = {}
        self._dispatchers: dict[tuple[Callable[..., Any], np.dtype], Any] = {}

    def compiled(self, scalar: Scalar, types: Sequence[Any]) -> Compiled:
        """Return a step's function as LLVM IR. Each of `types` is a dtype, or a tuple of them for a state."""
        signature = [tuple(map(computed_as, t)) if isinstance(t, tuple) else computed_as(t) for t in types]
        return self.get(scalar.op, scalar.function, scalar.dtype, tuple(scalar.arguments(signature, Bound)))

    def for_python(self, scalar: Scalar) -> Callable[..., Any]:
        """Return a step's function compiled for the host, to be called on NumPy scalars."""
        from opweave.scalar.retype import Retyper  # noqa: PLC0415 (a warm start avoids Numba)

        key = scalar.function, scalar.dtype
        if key not in self._dispatchers:
            with self._snapshot.active():
                self._dispatchers[key] = Retyper(scalar.dtype, checked=True).compiled(scalar.function)
        return lambda *operands: self._dispatchers[key](*scalar.arguments(operands, lambda value: value))

    def step_types(self, nest: Nest) -> list[Any]:
        """Return each step's dtype, or tuple of them. Numba decides the types of a reduction's state."""
        types: list[Any] = []
        for step in nest.steps:
            operands = [types[number] for number in step.operands]
            if step.dtype is not None:
                types.append(step.dtype)
            elif isinstance(step, Apply):
                types.append(self.compiled(step.function, operands).result)
            else:
                types.append(tuple(operands) if isinstance(step, Pack) else operands[0])
        return types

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


def dtypes_of(type: Any) -> tuple[np.dtype, ...]:
    """Return the parts of a step's type."""
    return type if isinstance(type, tuple) else (type,)


@functools.cache
def _toolchain() -> str:
    names = """numba_bridge intrinsics vectors foreign_calls retype narrowing optimiser definitions reads
        extensions"""
    bridge = [Path(__file__).with_name(f"{name}.py").read_bytes() for name in names.split()]
    settings = [os.environ.get(f"NUMBA_{name}") for name in ("BOUNDSCHECK", "OPT", "DEBUGINFO")]
    versions = version("numba"), np.__version__, sys.version
    return cache.digest(*versions, repr(settings), *host_processor(), *bridge)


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
        cache.write(
            digest, json.dumps([compiled.name, compiled.source, compiled.result], default=str).encode()
        )
    return compiled
