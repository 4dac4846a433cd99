"""The regions that graphs call, in opweave. A body takes tensors and gives a list of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import opweave as ow

Tensors = list[ow.Tensor]
Function = Callable[..., Tensors]

_A_TENSOR = ow.constant(0)  # given only variables or nothing, a transform runs at once and gives arrays


@dataclass(frozen=True)
class _Carry:
    """So that a tree with a static value goes through a loop."""

    tensors: Tensors
    note: str = "static"


def scan(body: Function, init: Tensors, xs: Tensors, **options: Any) -> Tensors:
    def step(carry: Tensors, slices: Tensors) -> tuple[Tensors, Tensors]:
        ys = body(*carry, *slices)
        return ys[: len(init)], ys[len(init) :]

    carry, stacked = ow.scan(step, init, xs, **options)
    return [*carry, *stacked]


def fori_loop(lower: Any, upper: Any, body: Function, init: Tensors) -> Tensors:
    return ow.fori_loop(lower, upper, lambda i, carry: _Carry(body(i, *carry.tensors)), _Carry(init)).tensors


def while_loop(condition: Function, body: Function, init: Tensors) -> Tensors:
    return ow.while_loop(lambda carry: condition(*carry)[0], lambda carry: body(*carry), init)


def cond(predicate: ow.Tensor, if_true: Function, if_false: Function, *, operands: Tensors) -> Tensors:
    return ow.cond(predicate, if_true, if_false, *operands)


def switch(index: ow.Tensor, *branches: Function, operands: Tensors) -> Tensors:
    return ow.switch(index, branches, *operands)


def checkpoint(body: Function, operands: Tensors) -> Tensors:
    return ow.checkpoint(lambda _, *xs: body(*xs))(_A_TENSOR, *operands)


def vmap(body: Function, operands: Tensors, *, in_axes: Any, out_axes: Any, axis_size: int | None) -> Tensors:
    mapped = ow.vmap(lambda _, *xs: body(*xs), (None, *in_axes), out_axes, axis_size=axis_size)
    return mapped(_A_TENSOR, *operands)


def jvp(body: Function, primals: Tensors, tangents: Tensors) -> Tensors:
    ys, slopes = ow.jvp(body, _apart(primals), tangents)
    return [*slopes, *ys]


def vjp(body: Function, primals: Tensors, upstream: Tensors) -> Tensors:
    ys, pullback = ow.vjp(body, *_apart(primals))
    return [*pullback(upstream), *ys]


def _apart(primals: Tensors) -> Tensors:
    """Without this, a body that also captures a primal would be differentiated through that use too."""
    return [ow.identity(x) for x in primals]
