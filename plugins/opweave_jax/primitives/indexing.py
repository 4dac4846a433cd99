"""Gathers, scatters and dynamic slices, which all read or write blocks at some starts.

A start that is known, and moves by a fixed stride from one block to the next, becomes part of the view. So a
diagonal or a slice that JAX spells as a gather reads no indices.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

import opweave as ow
from opweave import Tensor
from opweave_jax.errors import UnsupportedError
from opweave_jax.ops.blocks import blocks, overwrite, promised_blocks
from opweave_jax.primitives.known import known
from opweave_jax.primitives.reductions import elementwise
from opweave_jax.primitives.shapes import reshaped, result_spec
from opweave_jax.table import primitive

_COMBINATIONS = {"scatter-mul": ("multiply", ow.multiply), "scatter-min": ("min", ow.minimum)}
_COMBINATIONS |= {"scatter-max": ("max", ow.maximum)}


class Dimensions(NamedTuple):
    """JAX's dimension numbers, which have this order for both gathers and scatters."""

    window: Sequence[int]  # the result's axes that run within a block
    collapsed: Sequence[int]  # the operand's axes along which a block has no axis
    indexed: Sequence[int]  # for each start, the operand's axis
    operand_batch: Sequence[int] = ()
    indices_batch: Sequence[int] = ()


class Places(NamedTuple):
    """The arguments of `blocks`."""

    starts: list[Tensor]
    shape: tuple[int, ...]
    layout: Any
    may_miss: bool  # whether a block may lie outside the operand


def _places(x: Tensor, starts: Sequence[Tensor], shape: tuple[int, ...], dimensions: Dimensions) -> Places:
    """Say where the elements of blocks of the total `shape` lie in `x`."""
    spanned = [a for a in range(x.ndim) if a not in (*dimensions.collapsed, *dimensions.operand_batch)]
    key_axes = len(spanned) - len(dimensions.window)
    window = dict(zip(spanned, (*dimensions.window, *range(len(shape) - key_axes, len(shape))), strict=True))
    batch = [k for k in range(len(shape)) if k not in window.values()]
    origin, strides = [0] * x.ndim, np.zeros((x.ndim, len(shape)), int)
    for axis, k in window.items():
        strides[axis, k] = 1
    for axis, k in zip(dimensions.operand_batch, dimensions.indices_batch, strict=True):
        strides[axis, batch[k]] = 1
    fed, moved, may_miss = [], [], False
    for axis, start in zip(dimensions.indexed, starts, strict=True):
        highest = x.shape[axis] - (shape[window[axis]] if axis in window else 1)
        values = known(start)
        fits = values is not None and bool(((values >= 0) & (values <= highest)).all())
        if fits and (line := _as_strides(values)) is not None:
            origin[axis], strides[axis, batch] = line
        else:
            fed.append(start if values is None else ow.constant(values))
            moved.append((int(axis), highest))
            may_miss |= not fits
    return Places(fed, shape, (origin, strides.tolist(), batch, moved), may_miss)


def _as_strides(values: Any) -> tuple[int, list[int]] | None:
    """Return the first value and the step along each axis, if those give all values."""
    if not values.size:
        return None
    differences = [np.diff(values.astype(np.int64), axis=axis) for axis in range(values.ndim)]
    if any(steps.size and steps.min() != steps.max() for steps in differences):
        return None
    return int(values.flat[0]), [int(steps.flat[0]) if steps.size else 0 for steps in differences]


def _components(indices: Tensor) -> list[Tensor]:
    """Return the starts along each axis, which JAX has joined on the last axis of `indices`."""
    if indices.op is ow.concatenate and indices.attrs["axis"] == indices.ndim - 1:
        return [start for piece in indices.inputs for start in _components(piece)]
    if indices.shape[-1] == 1:
        return [reshaped(indices, indices.shape[:-1])]
    values = known(indices)
    return [
        indices[..., k] if values is None else ow.constant(values[..., k]) for k in range(indices.shape[-1])
    ]


def _block_at(x: Tensor, starts: Sequence[Tensor], shape: tuple[int, ...]) -> Places:
    axes = range(len(starts))
    return _places(x, starts, shape, Dimensions(axes, (), axes))


@primitive("dynamic_slice")
def _(equation: Any, x: Tensor, *starts: Tensor) -> Tensor:
    shape = result_spec(equation).shape
    if shape == x.shape:
        return x
    places = _block_at(x, starts, shape)
    return blocks(x, places.starts, shape, places.layout)


@primitive("dynamic_update_slice")
def _(_equation: Any, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    if update.shape == x.shape:
        return update
    places = _block_at(x, starts, update.shape)
    return overwrite(x, update, places.starts, places.layout, False)


def _mode(equation: Any) -> str:
    mode = equation.params["mode"].name
    if mode not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise UnsupportedError(f"the mode {mode} is not supported")
    return mode


@primitive("gather")
def _(equation: Any, x: Tensor, indices: Tensor) -> Tensor:
    shape, mode = result_spec(equation).shape, _mode(equation)
    if not math.prod(shape):
        return ow.zeros(shape, x.dtype)
    places = _places(x, _components(indices), shape, Dimensions(*equation.params["dimension_numbers"]))
    if mode == "CLIP" or not places.may_miss:
        return blocks(x, places.starts, shape, places.layout)
    if mode == "PROMISE_IN_BOUNDS":
        return promised_blocks(x, places.starts, shape, places.layout)
    return blocks(x, places.starts, shape, places.layout, _fill(equation, x))


def _fill(equation: Any, x: Tensor) -> Any:
    if x.ndim > equation.invars[0].aval.ndim:  # each word of a key
        return np.iinfo(x.dtype).max
    return np.asarray(equation.params["fill_value"]).astype(x.dtype).item()


@primitive("scatter", "scatter-add", "scatter-sub", *_COMBINATIONS)
def _(equation: Any, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if not x.size or not updates.size:
        return x
    name, dimensions = equation.primitive.name, Dimensions(*equation.params["dimension_numbers"])
    starts, shape, layout, may_miss = places = _places(x, _components(indices), updates.shape, dimensions)
    drop = may_miss and _mode(equation) != "CLIP"
    arguments = starts, shape, layout, 0 if drop else None
    if name in ("scatter-add", "scatter-sub"):
        return blocks.add_into(x, updates if name == "scatter-add" else -updates, *arguments)
    # Clipping can bring distinct starts together.
    promised = equation.params["unique_indices"] and (drop or not may_miss)
    distinct = promised or math.prod(indices.shape[:-1]) == 1
    if name == "scatter" and equation.params["update_jaxpr"] is None:
        return (
            overwrite(x, updates, starts, layout, drop)
            if distinct
            else blocks.set_into(x, updates, *arguments)
        )
    argument: Any
    if name == "scatter":
        function = ClosedJaxpr(equation.params["update_jaxpr"], equation.params["update_consts"])

        def combine(old: Tensor, _unused: Tensor | None = None) -> Tensor:
            return elementwise(function, [old, ow.zeros_like(old)])[0]  # `x.at[...].apply` has no updates

        method, argument = "apply", combine
    else:
        (method, combine), argument = _COMBINATIONS[name], updates
    if distinct:
        return overwrite(x, combine(blocks(x, *arguments), updates), starts, layout, drop)
    rows, ids = _as_rows(x, places, drop)
    return reshaped(getattr(rows.at[ids], method)(argument, mode="drop"), x.shape)


def _as_rows(x: Tensor, places: Places, drop: bool) -> tuple[Tensor, Tensor]:
    """Return `x` as rows of the last axes that every block spans, and the numbers of the blocks' rows."""
    _, strides, batch, _ = places.layout
    tail = 0
    while tail < min(x.ndim, len(places.shape)):
        axis, k = x.ndim - 1 - tail, len(places.shape) - 1 - tail
        if k in batch or not strides[axis][k] or places.shape[k] != x.shape[axis]:
            break
        tail += 1
    front, kept = x.shape[: x.ndim - tail], places.shape[: len(places.shape) - tail]
    count, ones = math.prod(front), (1,) * tail
    ids = blocks(
        ow.positions(front + ones), places.starts, kept + ones, places.layout, count if drop else None
    )
    return reshaped(x, (count, *x.shape[len(front) :])), reshaped(ids, kept)
