"""`ow.to_jax`: one primitive, whose tangent, transpose and batched form are again that primitive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

import opweave as ow
from opweave_jax.avals import is_key
from opweave_jax.table import primitive
from opweave_jax.trees import Keys

Traced = ow.bridging.Traced

_call = Primitive("opweave")
_call.multiple_results = True


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    return JaxFunction(function)


class JaxFunction(ow.bridging.Bridge):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(_is_traced_key, jax.tree.leaves((args, kwargs)))):
            args, kwargs = jax.tree.map(_as_key_data, (args, kwargs))
        # The function may use JAX itself, as one from `ow.from_jax` does, and that is no part of this trace.
        with jax.core.eval_context():
            traced, arrays, nesting = self.prepared(args, kwargs)
        results = nesting.fill(_bind(traced, *map(jax.numpy.asarray, arrays)))
        has_keys = any(isinstance(leaf, Keys) for leaf in jax.tree.leaves(results))
        return jax.tree.map(_as_keys, results) if has_keys else results

    def is_array(self, leaf: Any) -> bool:
        return isinstance(leaf, jax.Array | np.ndarray)

    def dtype_of(self, array: Any) -> np.dtype:
        return _canonical(array.dtype)


def _is_traced_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and is_key(leaf.dtype)


def _as_key_data(leaf: Any) -> Any:
    return Keys(jax.random.key_data(leaf), leaf.dtype) if _is_traced_key(leaf) else leaf


def _as_keys(leaf: Any) -> Any:
    return jax.random.wrap_key_data(leaf.data, impl=leaf.dtype._impl) if isinstance(leaf, Keys) else leaf


def _canonical(dtype: Any) -> np.dtype:
    """Without `jax_enable_x64`, JAX has no 64-bit types."""
    return jax.dtypes.canonicalize_dtype(dtype)


def _bind(traced: Traced, *arrays: Any) -> Any:
    """Under `shard_map` all operands must vary over the same axes. The cast's transpose sums a gradient."""
    own = [_varying_axes(jax.typeof(x)) for x in arrays]
    if everyones := frozenset().union(*own):
        arrays = tuple(_varying(x, tuple(everyones - axes)) for x, axes in zip(arrays, own, strict=True))
    return _call.bind(*arrays, traced=traced)


def _varying_axes(aval: Any) -> frozenset[Any]:
    return aval.manual_axis_type.varying if hasattr(aval, "manual_axis_type") else aval.vma


def _varying(array: Any, axes: tuple[Any, ...]) -> Any:
    if not axes:
        return array
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return jax.lax.pvary(array, axes)


def _run(traced: Traced, *arrays: Any) -> list[np.ndarray]:
    """Arrays on the CPU are read in place."""
    return [y.astype(_canonical(y.dtype), copy=False) for y in traced.run(*map(np.asarray, arrays))]


@_call.def_impl
def _(*arrays: Any, traced: Traced) -> list[Any]:
    with jax.core.eval_context():
        return jax.device_put(_run(traced, *arrays), may_alias=True)


@_call.def_abstract_eval
def _results(*avals: Any, traced: Traced) -> list[Any]:
    """They vary over the operands' manual axes, and are whole along the others."""
    like = avals[0] if avals else jax.core.ShapedArray((), np.float32)
    whole = like.sharding.update(spec=PartitionSpec())
    return [
        like.update(shape=shape, dtype=_canonical(dtype), weak_type=False, sharding=whole)
        for shape, dtype in traced.results([aval.shape for aval in avals])
    ]


def _in_a_callback(*arrays: Any, traced: Traced) -> Any:
    found = traced.results([x.shape for x in arrays])
    results = [jax.ShapeDtypeStruct(shape, _canonical(dtype)) for shape, dtype in found]
    return jax.pure_callback(lambda *arrays: _run(traced, *arrays), results, *arrays)


def _derived(derive: Callable[..., Traced], *positions: tuple[int, ...]) -> Traced:
    with jax.core.eval_context():  # a gradient rule may use JAX too
        return derive(*positions)


def _tangents(arrays: Sequence[Any], tangents: Sequence[Any], *, traced: Traced) -> tuple[Any, Any]:
    given = {n: tangent for n, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}
    results, found = _bind(traced, *arrays), {}
    if given and traced.inexact:
        moved = _bind(_derived(traced.forward, tuple(given)), *arrays, *given.values())
        found = dict(zip(traced.inexact, moved, strict=True))
    return results, [found.get(n, ad.Zero(jax.typeof(y).to_tangent_aval())) for n, y in enumerate(results)]


def _transpose(upstream: Sequence[Any], *arrays: Any, traced: Traced) -> list[Any]:
    """JAX asks this only for arguments in which the call is linear, so their gradient is the same at zero."""
    sources = tuple(n for n, x in enumerate(arrays) if ad.is_undefined_primal(x))
    given = {n: upstream[n] for n in traced.inexact if type(upstream[n]) is not ad.Zero}
    if not given:
        return [None] * len(arrays)
    known = [jax.numpy.zeros(x.aval.shape, x.aval.dtype) if n in sources else x for n, x in enumerate(arrays)]
    found = _bind(_derived(traced.backward, sources, tuple(given)), *known, *given.values())
    gradients = {n: _sharded_like(dx, arrays[n].aval) for n, dx in zip(sources, found, strict=True)}
    return list(map(gradients.get, range(len(arrays))))


def _sharded_like(array: Any, aval: Any) -> Any:
    return jax.sharding.reshard(array, aval.sharding) if any(aval.sharding.spec) else array


def _batched(arrays: Sequence[Any], axes: Sequence[Any], *, traced: Traced) -> tuple[Any, Any]:
    mapped = {n: jax.numpy.moveaxis(arrays[n], axis, 0) for n, axis in enumerate(axes) if axis is not None}
    results = _bind(_derived(traced.batched, tuple(mapped)), *(dict(enumerate(arrays)) | mapped).values())
    return results, [0] * len(results)


@primitive("opweave")
def _(equation: Any, *tensors: ow.Tensor) -> list[ow.Tensor]:
    """Back in opweave, the call is its own graph again."""
    return equation.params["traced"].inline(*tensors)


mlir.register_lowering(_call, mlir.lower_fun(_in_a_callback, multiple_results=True))
ad.primitive_jvps[_call] = _tangents
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batched
