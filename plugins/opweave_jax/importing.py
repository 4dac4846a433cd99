"""`ow.from_jax`: traces a function with JAX, and runs its jaxpr on tensors."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax

import opweave as ow
from opweave_jax import batching, control, placement, primitives, rules  # noqa: F401 (they fill the table)
from opweave_jax.avals import constant, is_key, spec_of
from opweave_jax.jit import Compiled
from opweave_jax.signatures import Traced, name_of, trace
from opweave_jax.sizes import has_unknown_sizes, when_fed
from opweave_jax.trees import Keys


def imported(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError(f"from_jax takes a function, not {function!r:.200}")
    on_arrays = Compiled(function, set(), set())

    def call(*args: Any, **kwargs: Any) -> Any:
        if (found := on_arrays(args, kwargs)) is not NotImplemented:
            return found
        leaves, tree = jax.tree.flatten((args, kwargs))
        leaves = [ow.constant(x) if isinstance(x, ow.Size) else _plain(x) for x in leaves]
        if has_unknown_sizes(leaves):
            traced, results = when_fed(function, leaves, tree, _results)
        else:
            traced = trace(function, leaves, tree)
            results = ow.importing.keeping_effects(lambda: _results(traced, leaves))
        pairs = zip(results, traced.jaxpr.out_avals, strict=True)
        return traced.nested([Keys(y, aval.dtype) if is_key(aval.dtype) else y for y, aval in pairs])

    # No `__wrapped__`: a transform would take a callable object behind it for state that it has to watch.
    call.__name__ = call.__qualname__ = name_of(function)
    call.__doc__ = getattr(function, "__doc__", None)
    with contextlib.suppress(TypeError, ValueError):
        vars(call)["__signature__"] = inspect.signature(function)
    return ow.importing.with_own_jit(call, functools.partial(Compiled, function))


def _plain(leaf: Any) -> Any:
    """JAX takes only real numbers, so a size that varies gets a trace for each value."""
    return (int(leaf) if isinstance(leaf, int) else float(leaf)) if ow.is_dynamic(leaf) else leaf


def _results(traced: Traced, leaves: Sequence[Any]) -> list[ow.Tensor]:
    xs = [_operand(leaves[n], aval) for n, aval in zip(traced.fed, traced.flat.avals, strict=True)]
    return rules.imported(traced.flat, traced.jaxpr, xs)


def _operand(leaf: Any, aval: Any) -> ow.Tensor:
    if not isinstance(leaf, ow.Tensor | Keys):
        return constant(leaf, aval)
    spec = spec_of(aval)
    x = ow.as_tensor(leaf.data if isinstance(leaf, Keys) else leaf, spec.dtype)
    return x.reshape(spec.shape) if any(map(ow.is_dynamic, x.shape)) else x
