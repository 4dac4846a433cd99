"""JAX's side: one primitive, whose tangent and transpose are again that primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import opweave as ow

Traced, tracer = ow.bridging.Traced, ow.bridging.tracer

_call = Primitive("opweave")
_call.multiple_results = True


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    call = tracer(function, lambda leaf: isinstance(leaf, jax.Array | np.ndarray), _dtype_of)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        traced, arrays, nesting = call(args, kwargs)
        return nesting.fill(_call.bind(*map(jax.numpy.asarray, arrays), traced=traced))

    wrapper.__name__, wrapper.__doc__ = getattr(function, "__name__", "function"), function.__doc__
    return wrapper


def _dtype_of(array: Any) -> np.dtype:
    """Without `jax_enable_x64`, JAX has no 64-bit types."""
    return jax.dtypes.canonicalize_dtype(array.dtype)


def _run(traced: Traced, *arrays: Any) -> list[np.ndarray]:
    """Arrays on the CPU are read in place."""
    return [y.astype(_dtype_of(y), copy=False) for y in traced.run(*map(np.asarray, arrays))]


@_call.def_impl
def _(*arrays: Any, traced: Traced) -> list[Any]:
    return jax.device_put(_run(traced, *arrays), may_alias=True)


@_call.def_abstract_eval
def _results(*_arrays: Any, traced: Traced) -> list[Any]:
    return [
        jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in traced.results
    ]


def _in_a_callback(*arrays: Any, traced: Traced) -> Any:
    results = [jax.ShapeDtypeStruct(y.shape, y.dtype) for y in _results(traced=traced)]
    return jax.pure_callback(lambda *arrays: _run(traced, *arrays), results, *arrays)


def _tangents(arrays: Sequence[Any], tangents: Sequence[Any], *, traced: Traced) -> tuple[Any, Any]:
    given = {n: tangent for n, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    results, found = _call.bind(*arrays, traced=traced), {}
    if given and traced.inexact:
        moved = _call.bind(*arrays, *given.values(), traced=traced.forward(tuple(given)))
        found = dict(zip(traced.inexact, moved, strict=True))
    return results, [found.get(n, ad.Zero(jax.typeof(y).to_tangent_aval())) for n, y in enumerate(results)]


def _transpose(upstream: Sequence[Any], *arrays: Any, traced: Traced) -> list[Any]:
    """JAX asks this only for arguments in which the call is linear, so their gradient is the same at zero."""
    sources = tuple(n for n, x in enumerate(arrays) if ad.is_undefined_primal(x))
    given = {n: upstream[n] for n in traced.inexact if type(upstream[n]) is not ad.Zero}
    if not given:
        return [None] * len(arrays)
    known = [jax.numpy.zeros(x.aval.shape, x.aval.dtype) if n in sources else x for n, x in enumerate(arrays)]
    found = _call.bind(*known, *given.values(), traced=traced.backward(sources, tuple(given)))
    return list(map(dict(zip(sources, found, strict=True)).get, range(len(arrays))))


def _batched(arrays: Sequence[Any], axes: Sequence[Any], *, traced: Traced) -> tuple[Any, Any]:
    mapped = {n: jax.numpy.moveaxis(arrays[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(
        lambda row: _call.bind(*(dict(enumerate(arrays)) | row).values(), traced=traced), mapped
    )
    return results, [0] * len(results)


mlir.register_lowering(_call, mlir.lower_fun(_in_a_callback, multiple_results=True))
ad.primitive_jvps[_call] = _tangents
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batched
