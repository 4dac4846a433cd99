"""The bodies of functions: a model's own, and those by which ONNX defines an op in terms of others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opweave import Tensor
from opweave_onnx.dtypes import code_of
from opweave_onnx.importing.limits import Budget, check_nesting
from opweave_onnx.importing.table import plain_domain
from opweave_onnx.library import onnx


def subgraphs(node: Any) -> list[Any]:
    return [a.g for a in node.attribute if a.HasField("g")] + [g for a in node.attribute for g in a.graphs]


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    """Yield the nodes, and those of their subgraphs."""
    stack = list(nodes)
    while stack:
        yield (node := stack.pop())
        stack.extend(inner for graph in subgraphs(node) for inner in graph.node)


def cost_of(nodes: Iterable[Any]) -> int:
    """Count the nodes, of which one with many inputs or outputs counts as several."""
    return sum(1 + (len(node.input) + len(node.output)) // 8 for node in nodes)


def opsets_of(holder: Any) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in holder.opset_import}


class LocalFunctions:
    def __init__(self, functions: Sequence[Any]) -> None:
        self.protos = functions
        self._by_key = {(plain_domain(f.domain), f.name, f.overload): f for f in functions}
        self._sizes: dict[tuple[str, str, str], int] = {}

    def called_by(self, node: Any) -> Any:
        return self._by_key.get((plain_domain(node.domain), node.op_type, node.overload))

    def size(self, function: Any, depth: int = 0) -> int:
        """Count a function's nodes once all calls are inlined, without inlining any."""
        check_nesting(depth)
        key = function.domain, function.name, function.overload
        if key not in self._sizes:
            callees = map(self.called_by, all_nodes(function.node))
            self._sizes[key] = sum(1 if f is None else 1 + self.size(f, depth + 1) for f in callees)
        return self._sizes[key]


def schema_function(schema: Any, opset: int, node: Any, inputs: Sequence[Tensor | None]) -> Any:
    """Return the function body by which the schema defines this node, or None."""
    for versions, fixed in (
        (schema.context_dependent_function_opset_versions, False),
        (schema.function_opset_versions, True),
    ):
        if not versions:
            continue
        version = max((v for v in versions if v <= opset), default=min(versions))
        if fixed:
            text = schema.get_function_with_opset_version(version)
        else:
            types = [_type_of(tensor).SerializeToString() for tensor in inputs]
            try:
                text = schema.get_context_dependent_function_with_opset_version(
                    version, node.SerializeToString(), types
                )
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
                raise ValueError(str(error)) from None
        if text:
            function = onnx.FunctionProto.FromString(text)
            defaults = (attribute.default_value for attribute in schema.attributes.values())
            function.attribute_proto.extend(default for default in defaults if default.type)
            return function
    return None


def _type_of(tensor: Tensor | None) -> Any:
    if tensor is None:
        return onnx.TypeProto()
    shape = None if tensor.shape is None else [n if isinstance(n, int) else None for n in tensor.shape]
    return onnx.helper.make_tensor_type_proto(code_of(tensor.dtype), shape)


def bound_nodes(function: Any, call: Any, budget: Budget) -> Sequence[Any]:
    """Return the function's nodes, with the call's attributes in the place of references to them."""
    given: Mapping[str, Any] = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    budget.add_bytes(function.ByteSize())
    nodes = onnx.GraphProto(node=function.node).node
    for node in list(all_nodes(nodes)):
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            if attribute.ref_attr_name in given:
                name, value = attribute.name, given[attribute.ref_attr_name]
                budget.add_bytes(value.ByteSize())
                attribute.CopyFrom(value)
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[position]
    return nodes
