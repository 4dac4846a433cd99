"""Making, reshaping, joining, cutting and padding arrays.

Shapes are read from the result's spec and axes are counted from the front, so that the last axis of an array
of keys is left as it is.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_jax.avals import spec_of
from opweave_jax.primitives.known import known, known_number
from opweave_jax.table import primitive


def result_spec(equation: Any) -> Any:
    return spec_of(equation.outvars[0].aval)


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else ow.reshape(x, tuple(shape))


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else ow.broadcast_to(x, tuple(shape))


def permuted(x: Tensor, first_axes: Sequence[int]) -> Tensor:
    """Return `x` with these axes first, in this order."""
    order = (*first_axes, *(axis for axis in range(x.ndim) if axis not in first_axes))
    return x if order == tuple(range(x.ndim)) else ow.transpose(x, order)


def along(x: Tensor, axis: int, item: int | slice) -> Tensor:
    return x[(*[slice(None)] * axis, item)]


def iota(shape: Sequence[int], axis: int) -> Tensor:
    """Return each element's index along `axis`, in a shape that broadcasts to `shape`."""
    return ow.positions(tuple(n if k == axis else 1 for k, n in enumerate(shape)))


@primitive("copy", "stage")
def _(_equation: Any, x: Tensor) -> Tensor:
    return x


@primitive("optimization_barrier")
def _(_equation: Any, *operands: Tensor) -> list[Tensor]:
    return list(operands)


@primitive("tie")
def _(_equation: Any, _before: Tensor, x: Tensor) -> Tensor:
    return x


@primitive("empty", "empty2", "zeros_like")
def _(equation: Any, *_like: Tensor) -> Tensor:
    spec = result_spec(equation)
    return ow.zeros(spec.shape, spec.dtype)


@primitive("iota")
def _(equation: Any) -> Tensor:
    spec = result_spec(equation)
    return broadcast(ow.astype(iota(spec.shape, equation.params["dimension"]), spec.dtype), spec.shape)


@primitive("broadcast_in_dim")
def _(equation: Any, x: Tensor) -> Tensor:
    shape = result_spec(equation).shape
    if not x.ndim:
        return broadcast(x, shape)
    places = [*equation.params["broadcast_dimensions"], *range(equation.outvars[0].aval.ndim, len(shape))]
    sizes = dict(zip(places, x.shape, strict=True))
    x = permuted(x, sorted(range(x.ndim), key=places.__getitem__))
    return broadcast(reshaped(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


@primitive("reshape", "squeeze")
def _(equation: Any, x: Tensor) -> Tensor:
    order = equation.params["dimensions"] if equation.primitive.name == "reshape" else None
    return reshaped(permuted(x, order or ()), result_spec(equation).shape)


@primitive("transpose")
def _(equation: Any, x: Tensor) -> Tensor:
    return permuted(x, equation.params["permutation"])


@primitive("rev")
def _(equation: Any, x: Tensor) -> Tensor:
    return ow.flip(x, tuple(axes)) if (axes := equation.params["dimensions"]) else x


@primitive("tile")
def _(equation: Any, x: Tensor) -> Tensor:
    repeats = equation.params["reps"]
    return ow.tile(x, (*repeats, *[1] * (x.ndim - len(repeats))))


@primitive("concatenate")
def _(equation: Any, *pieces: Tensor) -> Tensor:
    return ow.concatenate(pieces, equation.params["dimension"])


@primitive("stack")
def _(equation: Any, *pieces: Tensor) -> Tensor:
    return ow.stack(pieces, equation.params["axis"])


@primitive("split")
def _(equation: Any, x: Tensor) -> list[Tensor]:
    ends = itertools.accumulate(map(int, equation.params["sizes"]), initial=0)
    return [along(x, equation.params["axis"], slice(*pair)) for pair in itertools.pairwise(ends)]


@primitive("unstack")
def _(equation: Any, x: Tensor) -> list[Tensor]:
    return [along(x, equation.params["axis"], i) for i in range(len(equation.outvars))]


@primitive("slice")
def _(equation: Any, x: Tensor) -> Tensor:
    if x.shape == result_spec(equation).shape:
        return x
    starts, limits = equation.params["start_indices"], equation.params["limit_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    key = tuple(slice(*map(int, bounds)) for bounds in zip(starts, limits, strides, strict=True))
    return x[key] if (values := known(x)) is None else ow.constant(values[key])


def padded(x: Tensor, fill: Tensor, widths: Sequence[tuple[int, int, int]]) -> Tensor:
    """Return `x` with `fill` before, after and between its elements. A negative width cuts."""
    widths = [(int(a), int(b), int(c)) for a, b, c in widths] + [(0, 0, 0)] * (x.ndim - len(widths))
    shape, kept, places = [], [], []
    for n, (before, after, between) in zip(x.shape, widths, strict=True):
        step = between + 1
        shape.append(before + after + (n and (n - 1) * step + 1))
        first, end = max(-(before // step), 0), min(-((before - shape[-1]) // step), n)
        kept.append(slice(first, max(first, end)))
        places.append(slice(before + first * step, before + (end - 1) * step + 1, step))
    if any(part.start == part.stop for part in kept):
        return broadcast(fill, shape)
    if any(part.stop - part.start != n for part, n in zip(kept, x.shape, strict=True)):
        x = x[tuple(kept)]
    if x.shape == tuple(shape):
        return x
    if fill.ndim or any(place.step > 1 for place in places):
        return ow.index_set(broadcast(fill, shape), tuple(places), x)
    number = known_number(fill)
    borders = [(place.start, n - place.stop) for place, n in zip(places, shape, strict=True)]
    return ow.pad(x, borders, constant_values=fill if number is None else number)


@primitive("pad")
def _(equation: Any, x: Tensor, fill: Tensor) -> Tensor:
    return padded(x, fill, equation.params["padding_config"])
