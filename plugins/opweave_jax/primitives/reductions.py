"""Reductions along axes, and their running forms."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_jax import interpreter
from opweave_jax.errors import UnsupportedError
from opweave_jax.ops import bits, scans
from opweave_jax.primitives.shapes import broadcast, permuted, reshaped
from opweave_jax.table import CONVERTERS, primitive

Axes = tuple[int, ...]


def _extreme(op: Any, neutral: int) -> Callable[[Tensor, Axes], Tensor]:
    def reduce(x: Tensor, axes: Axes) -> Tensor:
        if x.size:
            return op(x, axes)
        shape = [n for axis, n in enumerate(x.shape) if axis not in axes]
        return ow.full(shape, np.array(ow.dtypes.extremes(x.dtype)[neutral], x.dtype))

    return reduce


# By the primitive that combines two elements.
REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "add": ow.sum,
    "mul": ow.prod,
    "max": _extreme(ow.max, 0),
    "min": _extreme(ow.min, 1),
    "and": lambda x, axes: ow.all(x, axes) if x.dtype == bool else ~bits.reduce_or(~x, axes),
    "or": lambda x, axes: ow.any(x, axes) if x.dtype == bool else bits.reduce_or(x, axes),
    "xor": lambda x, axes: (ow.sum(x, axes) & 1) != 0 if x.dtype == bool else bits.reduce_xor(x, axes),
}
_COMBINED_BY = {"reduce_sum": "add", "reduce_prod": "mul"}
_COMBINED_BY |= {f"reduce_{name}": name for name in ("max", "min", "and", "or", "xor")}


@primitive(*_COMBINED_BY)
def _(equation: Any, x: Tensor) -> Tensor:
    axes = tuple(map(int, equation.params["axes"]))
    return REDUCTIONS[_COMBINED_BY[equation.primitive.name]](x, axes) if axes else x


@primitive("argmax", "argmin")
def _(equation: Any, x: Tensor) -> Tensor:
    (axis,) = equation.params["axes"]
    return (ow.argmax if equation.primitive.name == "argmax" else ow.argmin)(x, int(axis))


def sole_operation(jaxpr: Any) -> Any:
    """Return the only equation of a function of two scalars, if that just applies it to both. Else None."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    if len(jaxpr.eqns) != 1 or len(jaxpr.invars) != 2:
        return None
    (equation,) = jaxpr.eqns
    plain = [*map(id, equation.invars), *map(id, equation.outvars)]
    return equation if plain == [*map(id, jaxpr.invars), *map(id, jaxpr.outvars)] else None


def elementwise(jaxpr: Any, operands: Sequence[Tensor], consts: Sequence[Tensor] = ()) -> list[Tensor]:
    """Return the results of a function of scalars for each element of some tensors of one shape."""
    shape = operands[0].shape
    if not shape:
        return interpreter.run(jaxpr, [*consts, *operands])
    mapped = ow.vmap(lambda *scalars: interpreter.run(jaxpr, [*consts, *scalars]))
    return [reshaped(y, shape) for y in mapped(*(reshaped(x, [x.size]) for x in operands))]


def reduced(
    jaxpr: Any, operands: Sequence[Tensor], starts: Sequence[Tensor], axes: Axes, where: Tensor | None = None
) -> list[Tensor]:
    """Return the reduction by any function of two states, of the elements at which `where` holds."""
    equation, first = sole_operation(jaxpr), operands[0]
    if equation is not None and (reduce := REDUCTIONS.get(equation.primitive.name)):
        if where is not None:
            first = ow.where(where, first, ow.astype(reduce(ow.zeros(0, first.dtype), (0,)), first.dtype))
        total = ow.astype(reduce(first, axes), first.dtype)
        return [CONVERTERS[equation.primitive.name](equation, starts[0], total)]
    kept = [n for axis, n in enumerate(first.shape) if axis not in axes]
    state = [broadcast(start, kept) for start in starts]
    if not first.size:
        return state

    def rows(x: Tensor) -> Tensor:
        return reshaped(permuted(x, sorted(axes)), [first.size // math.prod(kept), *kept])

    def step(state: list[Tensor], row: tuple[list[Tensor], Tensor | None]) -> Any:
        elements, counts = row
        merged = elementwise(jaxpr, [*state, *elements])
        if counts is not None:
            merged = [ow.where(counts, new, old) for new, old in zip(merged, state, strict=True)]
        return merged, None

    return ow.scan(step, state, (list(map(rows, operands)), None if where is None else rows(where)))[0]


@primitive("reduce")
def _(equation: Any, *tensors: Tensor) -> list[Tensor]:
    count, axes = len(tensors) // 2, tuple(map(int, equation.params["dimensions"]))
    return reduced(equation.params["jaxpr"], tensors[:count], tensors[count:], axes)


@primitive("cumsum", "cumprod")
def _(equation: Any, x: Tensor) -> Tensor:
    op = ow.cumsum if equation.primitive.name == "cumsum" else ow.cumprod
    return op(x, equation.params["axis"], reverse=bool(equation.params["reverse"]))


@primitive("cummax", "cummin")
def _(equation: Any, x: Tensor) -> Tensor:
    largest, reverse = equation.primitive.name == "cummax", bool(equation.params["reverse"])
    return scans.running_extreme(x, largest, equation.params["axis"], reverse) if x.size else x


@primitive("cumlogsumexp")
def _(equation: Any, x: Tensor) -> Tensor:
    if ow.dtypes.is_complex(x.dtype):
        raise UnsupportedError("complex numbers are not supported")
    return ow.logcumsumexp(x, equation.params["axis"], bool(equation.params["reverse"]))
