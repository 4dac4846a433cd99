"""Matrix products."""

import opweave as ow
from opweave import Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing.limits import MAX_RANK
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.table import converter


@converter("MatMul")
def _(node: Node) -> Tensor:
    return node[0] @ node[1]


@converter("Gemm")
def _(node: Node) -> Tensor:
    attrs = node.attrs
    a = node[0].mT if attrs["transA"] and node[0].ndim > 1 else node[0]
    b = node.transposed(1, (1, 0) if attrs["transB"] else (0, 1))
    y = a @ b if attrs["alpha"] == 1 else attrs["alpha"] * (a @ b)
    if node[2] is None or not attrs["beta"]:
        return y
    return y + (node[2] if attrs["beta"] == 1 else attrs["beta"] * node[2])


@converter("Einsum")
def _(node: Node) -> Tensor:
    if len(node.sources) > MAX_RANK:  # the search for an order of products is cubic
        raise UnsupportedError(f"more than {MAX_RANK} operands")
    return ow.einsum(node.attrs["equation"].replace(" ", ""), *node.inputs)
