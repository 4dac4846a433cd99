"""Constants, ranges and random numbers."""

from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.converters.shapes import rank_from
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@converter("Constant")
def _(node: Node) -> Tensor:
    ((name, value),) = node.attrs.items()
    if "string" in name:
        raise UnsupportedError("the type string")
    dtype = "float32" if "float" in name else "int64" if "int" in name else value.dtype
    return ow.constant(np.asarray(value, dtype))


@converter("Identity", any_rank=True)
def _(node: Node) -> Any:
    (source,) = node.sources
    return source


@converter("ConstantOfShape", reads=[0], any_rank=True)
def _(node: Node) -> Tensor:
    value = node.attrs.get("value", np.zeros(1, "float32")).reshape(())
    rank = None if node[0].shape is None else rank_from(node[0])
    node.expected = [ow.Spec(None if rank is None else (None,) * rank, value.dtype)]
    return ow.full(node.sizes(0), ow.constant(value))


@converter("Range", reads=[0, 1, 2])
def _(node: Node) -> Tensor:
    node.rank = 1
    if (
        node.known(1) is None
        and ow.dtypes.is_float(node[1].dtype)
        and all(node.known(k) is not None for k in (0, 2))
    ):
        # With an integer in the place of the limit, one plan serves a range of lengths.
        first, step = (node.value(k).item() for k in (0, 2))
        if step:
            count = ow.maximum(ow.ceil((ow.astype(ow.reshape(node[1], ()), np.float64) - first) / step), 0)
            return ow.astype(
                first + step * ow.arange(ow.astype(count, np.int64), dtype=np.float64), node[1].dtype
            )
    (start,), (stop,), (step,) = (node.sizes(k) for k in range(3))
    return ow.arange(start, stop, step, np.dtype(node.dtypes[0]).name)


@converter("EyeLike")
def _(node: Node) -> Tensor:
    rows, columns = node[0].shape
    return ow.eye(rows, columns, node.attrs["k"], node.result_dtype(0) or node[0].dtype)


@converter("OneHot", reads=["depth"])
def _(node: Node) -> Tensor:
    node.rank = node[0].ndim + 1
    (depth,), indices, values = node.sizes("depth"), ow.astype(node[0], np.int64), node.fixed(2)
    depth = int(depth) if isinstance(depth, float) else depth
    if node.opset >= 11:
        indices = ow.where(indices < 0, indices + depth, indices)
    return ow.where(ow.one_hot(indices, depth, node.attrs["axis"], "bool"), values[1], values[0])


def refuse_seed(node: Node) -> None:
    if "seed" in node.attrs:
        raise UnsupportedError("a seed, whose numbers opweave cannot repeat")


@converter("RandomNormal", "RandomNormalLike")
def _(node: Node) -> Tensor:
    refuse_seed(node)
    shape = node.attrs["shape"] if node[0] is None else node[0].shape
    return ow.random.normal(
        node.attrs["mean"], node.attrs["scale"], shape, node.result_dtype(0) or node[0].dtype
    )
