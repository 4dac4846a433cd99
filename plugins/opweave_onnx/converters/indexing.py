"""Slices, gathers and scatters."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing.layout import Layout
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter

_FAR = 2**62  # exporters write "to the end" as the largest integer


def _slice(size: Any, start: Any, stop: Any, step: int) -> slice:
    if step < 0 and start < -1 and start < -size:  # ONNX clamps this start, where Python's slice is empty
        start = 0
    if isinstance(stop, int) and (stop >= _FAR if step > 0 else stop <= -_FAR):
        stop = None
    return slice(start, stop, max(min(step, _FAR), -_FAR))


@converter("Slice", reads=["starts", "ends", "axes", "steps"])
def _(node: Node) -> Tensor:
    layout = Layout(node[0])
    (x,), node.rank = layout.tensors, layout.rank
    starts, ends = node.sizes("starts"), node.sizes("ends")
    axes, steps = node.integers("axes", range(len(starts))), node.integers("steps", [1] * len(starts))
    key = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(layout.axes(axes), starts, ends, steps, strict=True):
        key[axis] = _slice(x.shape[axis], start, stop, step)
    return layout.restored(x[tuple(key)])


@converter("Gather")
def _(node: Node) -> Tensor:
    return ow.take(node[0], node[1], ow.normalize_axis(node.attrs["axis"], node[0].ndim))


def _along(shape: Sequence[Any], axis: int) -> Tensor:
    """Return the positions along one axis, shaped to broadcast against `shape`."""
    return ow.positions([n if k == axis else 1 for k, n in enumerate(shape)])


def _element_key(x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Return the key that reads `indices` along `axis`. They may be shorter than `x` on the other axes."""
    if indices.ndim != x.ndim:
        raise ValueError(f"the indices must have {x.ndim} axes")
    axis = ow.normalize_axis(axis, x.ndim)
    return tuple(indices if k == axis else _along(indices.shape, k) for k in range(x.ndim))


def _row_key(x: Tensor, indices: Tensor, batch: int) -> tuple[Tensor, ...]:
    if not 0 <= batch < indices.ndim or batch + indices.shape[-1] > x.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    paired = [_along(indices.shape[:-1], k) for k in range(batch)]
    return (*paired, *(indices[..., k] for k in range(indices.shape[-1])))


@converter("GatherElements")
def _(node: Node) -> Tensor:
    return node[0][_element_key(node[0], node[1], node.attrs["axis"])]


@converter("GatherND")
def _(node: Node) -> Tensor:
    return node[0][_row_key(node[0], node[1], node.attrs.get("batch_dims", 0))]


def _mean_into(x: Tensor, key: tuple[Tensor, ...], updates: Tensor) -> Tensor:
    """The mean of each element and its updates. Each is divided first, so that no sum overflows."""
    floats = ow.dtypes.is_float(x.dtype)
    if not (floats or ow.dtypes.is_integer(x.dtype)):
        raise ValueError(f"there is no mean of {x.dtype}")
    wide = np.dtype("float64" if floats else f"{x.dtype.kind}8")
    counts, x, updates = ow.ones(x.shape, wide).at[key].add(1), ow.astype(x, wide), ow.astype(updates, wide)

    def total(divide: Any) -> Tensor:
        return divide(x, counts).at[key].add(divide(updates, counts[key]))

    return total(ow.divide) if floats else total(ow.floor_divide) + total(ow.remainder) // counts


def _scattered(node: Node, x: Tensor, key: tuple[Tensor, ...]) -> Tensor:
    at = x.at[key]
    updates: dict[str, Any] = {
        "none": at.set,
        "add": at.add,
        "mul": at.multiply,
        "min": at.min,
        "max": at.max,
    }
    updates["mean"] = functools.partial(_mean_into, x, key)
    return node.choice("reduction", updates, "none")(node[2])


@converter("Scatter", "ScatterElements")
def _(node: Node) -> Tensor:
    return _scattered(node, node[0], _element_key(node[0], node[1], node.attrs["axis"]))


@converter("ScatterND")
def _(node: Node) -> Tensor:
    x, indices = node[0], node[1]
    if key := _row_key(x, indices, 0):
        return _scattered(node, x, key)
    return _scattered(node, x[None], (ow.zeros(indices.shape[:-1], np.int64),))[0]


@converter("TensorScatter")
def _(node: Node) -> Tensor:
    cache, update, starts = node[0], node[1], node[2]
    axis = ow.normalize_axis(node.attrs["axis"], cache.ndim)
    places = _along(update.shape, axis)
    if starts is not None:
        places = places + ow.reshape(starts, (-1, *[1] * (cache.ndim - 1)))
    if node.choice("mode", {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    return ow.put_along_axis(cache, places, update, axis)


@converter("Compress")
def _(node: Node) -> Tensor:
    return ow.take(node[0], ow.flatnonzero(node[1]), node.attrs.get("axis"))


@converter("NonZero")
def _(node: Node) -> Tensor:
    x = node[0]
    return ow.stack(ow.nonzero(x)) if x.ndim else ow.flatnonzero(x)[None][:0]
