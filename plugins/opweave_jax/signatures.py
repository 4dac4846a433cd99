"""A call's arguments as JAX sees them, and the trace of a function for them.

Arrays, tensors and keys are traced. Other objects, such as the functions in an Equinox module, are static.
Python numbers are traced as under `jax.jit`, unless static objects show that the call is one for
`equinox.filter_jit`, or the function needs their values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax._src import core
from jax._src.api_util import fun_sourceinfo

import opweave as ow
from opweave_jax.avals import dtype_of
from opweave_jax.errors import UnsupportedError
from opweave_jax.sources import current_line
from opweave_jax.tracing import DEBUG_INFO, Flat
from opweave_jax.trees import Keys

NUMBERS = (bool, int, float, complex)
_MOST_TRIED = 16  # Python numbers, each with a trace to see whether the function needs its value
_ARRAYS = (np.ndarray, np.generic, jax.Array)


@dataclass(frozen=True, eq=False)
class Static:
    """An argument that is passed as it is, and is not taken apart."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and key_of(self.value) == key_of(other.value)

    def __hash__(self) -> int:
        return hash(self.value)


def key_of(value: Any) -> Any:
    """Tell apart what is equal but acts otherwise: 1, 1.0 and True, or 0.0 and -0.0."""
    if type(value) is tuple:
        return tuple(map(key_of, value))
    return type(value), repr(value) if type(value) in (float, complex) else value


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, (*_ARRAYS, ow.Tensor, Keys, ow.Size)) or ow.is_dynamic(leaf)


def aval_of(leaf: Any) -> Any:
    """Return the type that JAX gives an argument."""
    if isinstance(leaf, Keys):
        return jax.core.ShapedArray(tuple(map(int, leaf.shape)), leaf.dtype)
    if isinstance(leaf, ow.Tensor):
        dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
        weak = ow.importing.is_number(leaf) and not ow.dtypes.is_bool(dtype)
        return jax.core.ShapedArray(tuple(map(int, leaf.shape)), dtype, weak_type=weak)
    if isinstance(leaf, jax.core.Tracer):
        raise TypeError("from_jax: JAX is tracing an argument, and another is a tensor: use ow.to_jax")
    found = jax.typeof(leaf)
    try:
        dtype_of(found.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"from_jax: in an argument, {error}, at {current_line()}") from None
    return jax.core.ShapedArray(found.shape, found.dtype, weak_type=found.weak_type)


@dataclass(frozen=True)
class Traced:
    """A function's jaxpr for one call, and the way from its results back to a tree."""

    fed: Sequence[int]  # the positions of the leaves that are its arguments
    names: Sequence[str]  # of those, such as `x` and `params.dense.kernel`
    flat: Flat
    jaxpr: Any
    structure: Any
    static: Sequence[tuple[int, Any]]  # the results that are no arrays, with their positions

    def nested(self, results: list[Any]) -> Any:
        for position, value in self.static:
            results.insert(position, value)
        return self.structure.unflatten(results)


def choices(leaves: Sequence[Any], needed: Collection[int] = ()) -> Iterator[tuple[int, ...]]:
    """Yield the positions of the leaves to trace, with fewer of the Python numbers each time.

    An earlier call has `needed` the values of the numbers at these positions.
    """
    has_objects = not all(is_data(leaf) or isinstance(leaf, (*NUMBERS, Static, str)) for leaf in leaves)
    kinds: list[tuple[type, ...]] = [()] if has_objects else [NUMBERS, (float, complex), ()]
    open_ = [(n, x) for n, x in enumerate(leaves) if n not in needed]
    found = (tuple(n for n, x in open_ if is_data(x) or isinstance(x, kind)) for kind in kinds)
    return iter(dict.fromkeys(found))


def trace(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    tree: Any,
    type_of: Callable[[Any], Any] = aval_of,
    needed: Collection[int] = (),
) -> Traced:
    """Trace `function` on the `(args, kwargs)` that have these leaves and this structure."""
    *earlier, last = options = list(choices(leaves, needed))

    def attempt(fed: Sequence[int]) -> Traced | None:
        with contextlib.suppress(TypeError, IndexError, ValueError):
            return _trace(function, leaves, tree, fed, type_of)
        return None

    # If no number is to blame, the last try fails too.
    traced = next(filter(None, map(attempt, earlier)), None) or _trace(function, leaves, tree, last, type_of)
    held = sorted(set(options[0]).difference(traced.fed))
    for position in held if 1 < len(held) <= _MOST_TRIED else ():  # or else a counter would be compiled in
        traced = attempt(tuple(sorted((*traced.fed, position)))) or traced
    return traced


def _trace(
    function: Callable[..., Any],
    leaves: Sequence[Any],
    tree: Any,
    fed: Sequence[int],
    type_of: Callable[[Any], Any],
) -> Traced:
    traced = set(fed)
    held = {n: x.value if isinstance(x, Static) else x for n, x in enumerate(leaves) if n not in traced}
    # A number that went in as a setting may come out again inside the same object.
    kinds = _ARRAYS if any(isinstance(leaves[n], NUMBERS) for n in held) else (*_ARRAYS, *NUMBERS)
    count, nestings = len(leaves), []

    def call(*arrays: Any) -> list[Any]:
        given = held | dict(zip(fed, arrays, strict=True))
        args, kwargs = tree.unflatten(map(given.__getitem__, range(count)))
        results, structure = jax.tree.flatten(function(*args, **kwargs))
        static = [(n, _untraced(y)) for n, y in enumerate(results) if not isinstance(y, kinds)]
        nestings.append((structure, static))
        return [y for y in results if isinstance(y, kinds)]

    names = tuple(map(ow.importing.names_at(function, paths_in(tree)).__getitem__, fed))
    vars(call)[DEBUG_INFO] = core.DebugInfo("from_jax", fun_sourceinfo(function), names, None)
    flat = Flat(name_of(function), call, [type_of(leaves[n]) for n in fed])
    try:
        return Traced(fed, names, flat, flat.traced(), *nestings[0])
    except TypeError as error:
        # One of opweave's ops words the error anew, when it fails to make a constant of JAX's tracer.
        if not isinstance(error.__context__, jax.errors.TracerArrayConversionError):
            raise
        raise TypeError(
            f"from_jax: {name_of(function)} uses a tensor that is not among its arguments: pass it as one"
        ) from error


def _untraced(result: Any) -> Any:
    """Return a result that is no array. It is handed back at every call, so it must hold no traced value."""
    if any(isinstance(x, jax.core.Tracer) for x in (result, *getattr(result, "__dict__", {}).values())):
        raise TypeError(f"from_jax: a result must be an array or one of JAX's trees, not {result!r:.200}")
    return result


def paths_in(tree: Any) -> list[tuple[Any, ...]]:
    try:
        parts = jax.tree.flatten_with_path(tree.unflatten([0] * tree.num_leaves))[0]
    except Exception:  # a class checks its leaves
        parts = []
    if len(parts) != tree.num_leaves:
        return [(n, *path) for n, child in enumerate(tree.children()) for path in paths_in(child)]
    keys = ([getattr(k, "idx", getattr(k, "key", getattr(k, "name", k))) for k in path] for path, _ in parts)
    return list(map(tuple, keys))


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))
