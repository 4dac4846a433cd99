"""`ow.from_jax`: traces a function with JAX, and runs its jaxpr on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax

import opweave as ow
from opweave_jax import control, primitives  # noqa: F401 (they fill the table)
from opweave_jax.interpreter import run


def imported(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        tensors = [ow.as_tensor(x) for x in leaves]
        tensors = [ow.as_tensor(x, jax.dtypes.canonicalize_dtype(x.dtype)) for x in tensors]
        args, kwargs = tree.unflatten(
            [jax.ShapeDtypeStruct(tuple(map(int, x.shape)), x.dtype) for x in tensors]
        )
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*args, **kwargs)
        return jax.tree.structure(shapes).unflatten(run(jaxpr, tensors))

    return call
