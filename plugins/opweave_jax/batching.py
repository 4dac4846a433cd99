"""`jax.custom_batching.custom_vmap`, whose rule `ow.vmap` applies as `jax.vmap` does."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax

import opweave as ow
from opweave_jax.avals import spec_of
from opweave_jax.interpreter import run
from opweave_jax.table import primitive
from opweave_jax.tracing import Flat, of_equation


@dataclass(frozen=True, eq=False, repr=False)
class _Call:
    flat: Flat
    body: Any

    def batched(self, xs: list[ow.Tensor]) -> list[ow.Tensor]:
        """An operand that the examples share has a first axis of size 1."""
        size = max(int(x.shape[0]) for x in xs)
        axes = [0 if x.shape[0] == size else None for x in xs]
        avals = [
            aval if axis is None else aval.update(shape=(size, *aval.shape))
            for aval, axis in zip(self.flat.avals, axes, strict=True)
        ]
        jaxpr = replace(self.flat, function=jax.vmap(self.flat.function, axes), avals=avals).traced()
        return run(jaxpr, [x.reshape(spec_of(aval).shape) for x, aval in zip(xs, avals, strict=True)])

    def __repr__(self) -> str:
        return "<a custom_vmap rule of JAX's>"


@functools.cache
def _op() -> Any:
    """The plugin does not publish this op, since no file can hold its rule."""

    @ow.op
    def custom_vmap(xs: list[ow.Tensor], *, call: _Call) -> Any:
        return tuple(map(spec_of, call.body.out_avals))

    @custom_vmap.lowering
    def _(xs: list[ow.Tensor], *, call: _Call) -> Any:
        return run(call.body, xs)

    @custom_vmap.batch(shared=True)
    def _(xs: list[ow.Tensor], *, call: _Call) -> Any:
        return call.batched(xs)

    custom_vmap.batches_unlowered = True
    return custom_vmap


@primitive("custom_vmap_call")
def _custom_vmap(equation: Any, *xs: ow.Tensor) -> Any:
    body = equation.params["call"]
    if body.effects or not (xs and equation.outvars):
        return run(body, xs)
    return _op()(list(xs), _Call(of_equation(equation), body))
