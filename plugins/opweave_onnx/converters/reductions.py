"""Reductions, scans and top k."""

from collections.abc import Callable
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import highest, lowest
from opweave_onnx.importing.layout import Layout
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


def _extreme(reduce: Callable[..., Tensor], start: Callable[[np.dtype], Any]) -> Callable[..., Tensor]:
    def reduced(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
        if any(x.shape[axis] == 0 for axis in axes):
            return ow.full(ow.sum(x, axes, keepdims).shape, start(x.dtype), x.dtype)
        return reduce(x, axes, keepdims)

    return reduced


_SAME_MEANING = {
    "ReduceL2": "vector_norm",
    "ReduceLogSumExp": "logsumexp",
    "ReduceMean": "mean",
    "ReduceProd": "prod",
    "ReduceSum": "sum",
}
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    **{theirs: getattr(ow, ours) for theirs, ours in _SAME_MEANING.items()},
    "ReduceL1": lambda x, *how: ow.sum(abs(x), *how),
    "ReduceLogSum": lambda x, *how: ow.log(ow.sum(x, *how)),
    "ReduceMax": _extreme(ow.max, lowest),
    "ReduceMin": _extreme(ow.min, highest),
    "ReduceSumSquare": lambda x, *how: ow.sum(x * x, *how),
}


@converter(*_REDUCTIONS, reads=["axes"])
def _(node: Node) -> Tensor:
    x, keepdims, reduce = node[0], bool(node.attrs["keepdims"]), _REDUCTIONS[node.op]
    node.rank = x.ndim if keepdims else None
    axes = node.integers("axes") or (() if node.attrs.get("noop_with_empty_axes") else range(x.ndim))
    axes, layout = tuple(dict.fromkeys(ow.normalize_axis(axis, x.ndim) for axis in axes)), Layout(x)
    if keepdims:
        return layout.restored(reduce(layout.tensors[0], layout.axes(axes), True))
    parallel = [axis for axis in layout.order if axis not in axes]
    return (
        reduce(layout.tensors[0], layout.axes(axes), False)
        if parallel == sorted(parallel)
        else reduce(x, axes, False)
    )


@converter("ArgMax", "ArgMin")
def _(node: Node) -> Tensor:
    x, axis, keepdims = node[0], node.attrs["axis"], bool(node.attrs["keepdims"])
    first = ow.argmax if node.op == "ArgMax" else ow.argmin
    if node.attrs.get("select_last_index"):
        return x.shape[axis] - 1 - first(ow.flip(x, axis), axis, keepdims)
    return first(x, axis, keepdims)


@converter("CumSum", "CumProd", reads=["axis"])
def _(node: Node) -> Tensor:
    x, reverse = node[0], bool(node.attrs["reverse"])
    node.rank = x.ndim
    axis = ow.normalize_axis(node.value("axis").item(), x.ndim)
    if node.attrs["exclusive"]:
        widths = [((0, 1) if reverse else (1, 0)) if k == axis else (0, 0) for k in range(x.ndim)]
        padded = ow.pad(x, widths, constant_values=int(node.op == "CumProd"))
        x = padded[(slice(None),) * axis + (slice(1, None) if reverse else slice(-1),)]
    return (ow.cumsum if node.op == "CumSum" else ow.cumprod)(x, axis, reverse=reverse)


@converter("TopK", reads=["K"])
def _(node: Node) -> Any:
    node.rank = node[0].ndim
    (k,) = node.sizes("K" if node.opset >= 10 else "k")
    return ow.top_k(node[0], k, node.attrs["axis"], bool(node.attrs.get("largest", 1)))
