"""For some elements of a primitive's result: the elements of each input that they were computed from."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opweave.graph.indices import Axis, Index, Table, axes_of, evaluated, grid
from opweave.graph.node_type import OUTPUT
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import DOT, GATHER, SCATTER
from opweave.kinds.general import mixed_axis_of, stack_rank_of


def operands(node: Tensor) -> tuple[Tensor, ...]:
    return node.inputs[0].inputs if node.op is OUTPUT else node.inputs


def read_for(node: Tensor, wanted: np.ndarray, values: Mapping[Tensor, np.ndarray]) -> list[np.ndarray]:
    """A mask for each of the first few `operands`. `values` must have the index tensors."""
    if node.op.kind == "elementwise":
        return [_unbroadcast(wanted, x.shape) for x in node.inputs]
    if node.op is GATHER:
        places, inside = _places(node.attrs["view"], [values[table] for table in node.inputs[1:]])
        return [_marked(node.inputs[0].shape, places[wanted & inside])]
    if node.op is SCATTER:
        places, inside = _places(node.attrs["view"], [values[table] for table in node.inputs[2:]])
        overwritten = _marked(node.shape, places[inside]) & (node.attrs["mode"] == "set")
        return [wanted & ~overwritten, inside & wanted.ravel()[places * inside]]
    if node.op is DOT:
        axes = axes_of(node.shape + node.attrs["summed"])
        return [
            _multiplied(x, offset, wanted, axes)
            for x, offset in zip(node.inputs, node.attrs["offsets"], strict=True)
        ]
    if node.op.kind in ("reduction", "cumulative"):
        shape = broadcast_shapes(*(x.shape for x in node.inputs))
        reduced = normalize_axes(node.attrs["axis"], len(shape))
        if node.op.kind == "cumulative":
            order = (lambda x: x) if node.attrs["reverse"] else functools.partial(np.flip, axis=reduced)
            wanted = order(np.logical_or.accumulate(order(wanted), reduced[0]))
        else:
            wanted = wanted.reshape([1 if axis in reduced else n for axis, n in enumerate(shape)])
        return [_unbroadcast(np.broadcast_to(wanted, shape), x.shape) for x in node.inputs]
    if (axis := mixed_axis_of(node)) is not None:
        return [np.broadcast_to(wanted.any(axis, keepdims=True), x.shape) for x in node.inputs]
    rank = stack_rank_of(node.inputs[0] if node.op is OUTPUT else node) or 0
    problems = np.any(wanted, tuple(range(rank, wanted.ndim)))
    return [np.broadcast_to(problems.T, x.shape[::-1]).T for x in operands(node)]


def _unbroadcast(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = (1,) * (mask.ndim - len(shape)) + shape
    return np.any(mask, tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def _marked(shape: tuple[int, ...], places: np.ndarray) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask.reshape(-1)[places] = True
    return mask


def _places(view: Any, tables: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    def read(table: Table, offsets: np.ndarray) -> np.ndarray:
        return tables[table.source].ravel()[offsets]

    points = grid(axes_of(view.shape))
    offset, guard = (
        np.broadcast_to(evaluated(i, points, read), view.shape) for i in (view.offset, view.guard)
    )
    return offset, guard != 0


def _multiplied(x: Tensor, offset: Index, wanted: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    unused = tuple(axis.number for axis in axes[: wanted.ndim] if axis not in offset.axes)
    wanted = np.any(wanted, unused, keepdims=True)[(..., *[None] * (len(axes) - wanted.ndim))]
    places, wanted = np.broadcast_arrays(evaluated(offset, grid(axes)), wanted)
    return _marked(x.shape, places[wanted])
