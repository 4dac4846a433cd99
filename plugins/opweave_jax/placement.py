"""Placement and sharding, which change no value, and `shard_map` with its collectives on one device."""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave_jax.avals import spec_of
from opweave_jax.errors import UnsupportedError
from opweave_jax.interpreter import run
from opweave_jax.table import primitive


@primitive(
    "device_put", "layout_constraint", "name", "preduced", "pvary", "reduced_vary_cast_p", "reshard",
    "sharding_constraint", "stage", "unreduced_psum", "vary_unreduced_cast_p", "with_memory_space_constraint",
)  # fmt: skip
def _unchanged(_equation: Any, *xs: ow.Tensor) -> Any:
    return xs


@primitive("tie")
def _tie(_equation: Any, _x: ow.Tensor, y: ow.Tensor) -> Any:
    return y


@primitive("dce_sink", "inspect_sharding")
def _nothing(_equation: Any, *_xs: ow.Tensor) -> Any:
    return []


@primitive("shard_map")
def _shard_map(equation: Any, *xs: ow.Tensor) -> Any:
    if (size := equation.params["mesh"].size) != 1:
        raise UnsupportedError(f"a mesh of {size} devices is not supported, only one of a single device")
    return run(equation.params["jaxpr"], xs)


@primitive("axis_index")
def _axis_index(_equation: Any) -> Any:
    return 0


@primitive("psum", "psum_invariant", "pmax", "pmin")
def _all_reduce(equation: Any, *xs: ow.Tensor) -> Any:
    """`jax.vmap` has turned the names of its own axes into numbers."""
    axes = tuple(axis for axis in equation.params["axes"] if isinstance(axis, int))
    reduce = {"pmax": ow.max, "pmin": ow.min}.get(equation.primitive.name, ow.sum)
    return [reduce(x, axes) if axes else x for x in xs]


@primitive(
    "all_gather", "all_gather_invariant", "all_gather_reduced", "all_to_all", "pbroadcast", "reduce_scatter",
    "unreduced_reduce_scatter",
)  # fmt: skip
def _exchange(equation: Any, x: ow.Tensor) -> Any:
    return x.reshape(spec_of(equation.outvars[0].aval).shape)


@primitive("ppermute")
def _permute(equation: Any, *xs: ow.Tensor) -> Any:
    return xs if equation.params["perm"] else list(map(ow.zeros_like, xs))
