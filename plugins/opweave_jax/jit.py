"""`ow.jit` of an imported function: it takes its arguments apart, and keeps its traces, as `jax.jit` does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.array import ArrayImpl
from jax._src.config import trace_context
from jax._src.literals import TypedNdArray
from jax._src.random.prng import PRNGKeyArray

import opweave as ow
from opweave_jax import rules
from opweave_jax.avals import from_array, spec_of, to_array
from opweave_jax.results import Array
from opweave_jax.signatures import (
    NUMBERS,
    Static,
    Traced,
    aval_of,
    choices,
    is_data,
    key_of,
    paths_in,
    trace,
)
from opweave_jax.trees import Keys

_MAX_TRACES = 256
_KEPT_BYTES = 1 << 16  # up to which a `jax.Array` is kept alive until the next call, with its view
_flatten = jax.tree_util.default_registry.flatten


class _Program:
    """The compiled function for one signature."""

    def __init__(self, traced: Traced) -> None:
        def function(*xs: ow.Tensor) -> list[ow.Tensor]:
            ys = rules.imported(traced.flat, traced.jaxpr, xs)
            return [y.named(name) if name else y for y, name in zip(ys, _result_names(traced), strict=True)]

        function.__name__ = traced.flat.name
        specs = map(spec_of, traced.flat.avals)
        examples = (np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for spec in specs)
        self.traced = traced
        self.run = ow.importing.compiled_for(function, examples, traced.names)
        results = enumerate(traced.jaxpr.out_avals)
        self.restored = [(n, y) for n, y in results if y.weak_type or y.dtype not in ow.dtypes.DTYPES]


class _Caller:
    """Runs a program on leaves of certain Python types. Most need no conversion."""

    def __init__(self, program: _Program, leaves: Sequence[Any]) -> None:
        traced = program.traced
        self._run, self._restored = program.run, program.restored
        self._nested = traced.nested if traced.static else traced.structure.unflatten
        self._fed = None if len(traced.fed) == len(leaves) else traced.fed
        fed = [leaves[n] for n in traced.fed]
        conversions = dict(enumerate(map(_conversion, fed, traced.flat.avals)))
        # Viewing a small array takes longer than computing with it, and the same ones often come again.
        self._kept = [
            n for n, x in enumerate(fed) if conversions[n] is np.asarray and _is_small_and_immutable(x)
        ]
        self._views: list[tuple[Any, Any]] = [(None, None)] * len(fed)
        self._conversions = [(n, f) for n, f in conversions.items() if f is not None and n not in self._kept]

    def call(self, leaves: list[Any]) -> Any:
        if self._fed is not None:
            leaves = [leaves[n] for n in self._fed]
        for n, convert in self._conversions:
            leaves[n] = convert(leaves[n])
        views = self._views
        for n in self._kept:
            array, view = views[n]
            if array is not leaves[n]:
                views[n] = _, view = leaves[n], np.asarray(leaves[n])
            leaves[n] = view
        results = [y.view(Array) for y in self._run(*leaves)]
        for n, aval in self._restored:
            results[n] = to_array(results[n], aval)
        return self._nested(results)


def _conversion(leaf: Any, aval: Any) -> Callable[[Any], np.ndarray] | None:
    if isinstance(leaf, NUMBERS):  # an integer must fit
        return functools.partial(np.array, dtype=aval.dtype)
    if leaf.dtype != aval.dtype or aval.dtype not in ow.dtypes.DTYPES:
        return functools.partial(from_array, aval=aval)
    return None if type(leaf) is np.ndarray else np.asarray


def _is_small_and_immutable(leaf: Any) -> bool:
    return type(leaf) is ArrayImpl and leaf.nbytes <= _KEPT_BYTES


class _ByValue:
    """Stands for the callers of a function that needs the values of some Python numbers."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.positions = positions


class Compiled:
    def __init__(self, function: Callable[..., Any], numbers: set[int], names: set[str]) -> None:
        self._function, self._numbers, self._names = function, numbers, names
        self._has_static = bool(numbers or names)
        self._callers: dict[Any, _Caller | _ByValue] = {}  # by a key that is quick to make
        self._programs: dict[Any, _Program] = {}  # by JAX's types, on which several such keys may agree

    def __call__(self, args: Any, kwargs: Any) -> Any:
        leaves, tree = _flatten(self._with_static(args, kwargs) if self._has_static else (args, kwargs))
        parts = [tree, trace_context()]
        for leaf in leaves:
            if (kind := type(leaf)) is np.ndarray:
                parts += leaf.shape, leaf.dtype
            elif kind is Array:
                parts += kind, leaf.shape, leaf.dtype
            elif kind is ArrayImpl:
                parts.append(leaf.aval)
            elif kind in NUMBERS:
                parts.append(kind)
            elif isinstance(leaf, ow.Tensor | Keys | ow.Size):
                return NotImplemented
            elif isinstance(leaf, jax.core.Tracer):  # as with nested jits, the outermost one compiles
                return self._function(*args, **kwargs)
            else:
                parts.append(_key_for(leaf))
        if ow.importing.is_tracing():
            return NotImplemented
        try:
            caller = self._callers.get(key := tuple(parts))
        except TypeError as error:
            raise TypeError(f"from_jax: an argument that is static, or is no array, has an {error}") from None
        if type(caller) is _ByValue:
            caller = self._callers.get((key, *[key_of(leaves[n]) for n in caller.positions]))
        if type(caller) is not _Caller:
            caller = self._new_caller(leaves, tree, key)
        return caller.call(leaves)

    def _with_static(self, args: Any, kwargs: Any) -> Any:
        return (
            tuple(Static(x) if n in self._numbers else x for n, x in enumerate(args)),
            {name: Static(x) if name in self._names else x for name, x in kwargs.items()},
        )

    def _new_caller(self, leaves: list[Any], tree: Any, key: Any) -> _Caller:
        def signature(fed: Sequence[int]) -> Any:
            types = {n: aval_of(leaves[n]) for n in fed}
            return tree, trace_context(), *(types.get(n) or key_of(leaf) for n, leaf in enumerate(leaves))

        before = known.positions if isinstance(known := self._callers.get(key), _ByValue) else ()
        program = next(filter(None, map(self._programs.get, map(signature, choices(leaves, before)))), None)
        if program is None:
            program = _Program(trace(self._function, leaves, tree, needed=before))
            _keep(self._programs, signature(program.traced.fed), program)
        fed = set(program.traced.fed)
        if needed := [n for n, leaf in enumerate(leaves) if n not in fed and isinstance(leaf, NUMBERS)]:
            _keep(self._callers, key, _ByValue(needed))
            key = (key, *[key_of(leaves[n]) for n in needed])
        _keep(self._callers, key, caller := _Caller(program, leaves))
        return caller


def _result_names(traced: Traced) -> list[str | None]:
    """Return names such as `1.dense.kernel` for the results that lie under a key or a field."""
    static = {position for position, _ in traced.static}
    paths = (path for position, path in enumerate(paths_in(traced.structure)) if position not in static)
    return [".".join(map(str, path)) if any(isinstance(k, str) for k in path) else None for path in paths]


def _key_for(leaf: Any) -> Any:
    kind = type(leaf)
    if isinstance(leaf, TypedNdArray):
        return kind, leaf.aval
    if kind is PRNGKeyArray:
        return kind, leaf._impl.name, leaf._base_array.aval
    return (kind, leaf.shape, leaf.dtype) if is_data(leaf) else (kind, leaf)


def _keep(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MAX_TRACES:
        cache.pop(next(iter(cache)), None)
    cache[key] = value
