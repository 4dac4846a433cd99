"""Matrix products and determinants."""

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.limits import MAX_RANK
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@converter("MatMul")
def _(node: Node) -> Tensor:
    return node[0] @ node[1]


def _scaled(x: Tensor, factor: float) -> Tensor:
    # Beside a Python float, integers would be rounded to float32.
    return x if factor == 1 else factor * (x if ow.dtypes.is_float(x.dtype) else ow.astype(x, "float64"))


@converter("Gemm")
def _(node: Node) -> Tensor:
    attrs = node.attrs
    a = node[0].mT if attrs["transA"] and node[0].ndim > 1 else node[0]
    b = node.transposed(1, (1, 0) if attrs["transB"] else (0, 1))
    y = _scaled(a @ b, attrs["alpha"])
    return y if node[2] is None or not attrs["beta"] else y + _scaled(node[2], attrs["beta"])


@converter("Einsum")
def _(node: Node) -> Tensor:
    if len(node.sources) > MAX_RANK:  # the search for an order of products is cubic
        raise UnsupportedError(f"more than {MAX_RANK} operands")
    return ow.einsum(node.attrs["equation"].replace(" ", ""), *node.inputs)


@converter("Det")
def _(node: Node) -> Tensor:
    return ow.linalg.det(node[0])
