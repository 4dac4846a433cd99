"""Converts the nodes of a graph in order, and goes into functions and subgraphs."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import dtype_of
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing import waiting
from opweave_onnx.importing.arrays import Arrays
from opweave_onnx.importing.folding import Folder
from opweave_onnx.importing.functions import LocalFunctions, bound_nodes, cost_of, opsets_of, schema_function
from opweave_onnx.importing.layout import cast
from opweave_onnx.importing.limits import Budget, check_nesting, check_rank
from opweave_onnx.importing.missing import stand_ins
from opweave_onnx.importing.node import Node
from opweave_onnx.importing.schemas import check_node, schema_of
from opweave_onnx.importing.scopes import Scope, scopes_of
from opweave_onnx.importing.table import CONVERTERS, plain_domain
from opweave_onnx.importing.weights import Weight
from opweave_onnx.library import onnx, require

Value = Tensor | Weight
# What converting a node that makes no sense can raise.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, OSError)


class Model:
    """The state that all graphs of one model share while it loads."""

    def __init__(self, proto: Any, path: Path | None) -> None:
        ow.registry.load_extensions()
        self.budget = Budget(sum(part.ByteSize() for part in (*proto.graph.node, *proto.functions)))
        self.arrays, self.folder = Arrays(path, self.budget), Folder(self.budget)
        self.functions = LocalFunctions(proto.functions)
        self.declared = {value.name: value.type for value in (*proto.graph.value_info, *proto.graph.output)}
        self.lacks: dict[str, None] = {}


@dataclass(frozen=True)
class Frame:
    """The names that one graph or function body can see."""

    model: Model
    opsets: dict[str, int]
    values: MutableMapping[str, Value]
    depth: int = 0
    scoped: bool = False
    fed: bool = False  # if so, its node has waited for the feeds, and there is nothing more to wait for

    def find(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f"nothing before it makes {name!r}")
        return self.values[name]

    def add_initializers(self, graph: Any) -> None:
        arrays = self.model.arrays
        stored = [(t.name, t, arrays.dense) for t in graph.initializer]
        stored += [(t.values.name, t, arrays.sparse) for t in graph.sparse_initializer]
        for name, tensor, read in stored:
            try:
                array = read(tensor)
            except UnsupportedError as error:
                self.model.lacks[lack := f"{error} of the initializer {name!r}"] = None
                (self.values[name],) = stand_ins(name, lack, [], [ow.Spec(tensor.dims, "float32")])
                continue
            is_weight = ow.dtypes.is_float(array.dtype) and not self.depth
            self.values[name] = Weight(name, array) if is_weight else ow.constant(array)

    def run(self, nodes: Sequence[Any]) -> None:
        check_nesting(self.depth)
        weights = [] if self.depth else [name for name, v in self.values.items() if isinstance(v, Weight)]
        for proto, scope in zip(nodes, scopes_of(nodes, weights), strict=True):
            with _within(scope):
                frame = replace(self, scoped=True) if scope else self
                results = frame.results(proto) if self.depth else frame._results_or_stand_ins(proto)
            self.values.update((name, y) for name, y in zip(proto.output, results, strict=False) if name)

    def run_subgraph(self, graph: Any, inputs: Sequence[Tensor]) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise ValueError(f"its subgraph takes {len(graph.input)} inputs, not {len(inputs)}")
        self.model.budget.add_nodes(cost_of(graph.node) + len(graph.initializer) + len(graph.output) + 1)
        self.model.budget.add_bytes(graph.ByteSize())
        given: dict[str, Value] = {value.name: x for value, x in zip(graph.input, inputs, strict=True)}
        inner = replace(self, values=ChainMap(given, self.values), depth=self.depth + 1, fed=False)
        inner.add_initializers(graph)
        inner.run(graph.node)
        return [inner.find(value.name) for value in graph.output]

    def _results_or_stand_ins(self, proto: Any) -> Sequence[Value]:
        domain = plain_domain(proto.domain)
        op = f"the ONNX op {domain}{'.' * bool(domain)}{proto.op_type}"
        try:
            return self.results(proto)
        except UnsupportedError as error:
            lack = f"{op} with {error}" if str(error) else f"a converter for {op}"
            self.model.lacks[lack] = None
        except FAULTS as error:
            if not self.model.lacks or isinstance(error, OverflowError):
                raise _in_node(proto, error) from error
            lack = next(iter(self.model.lacks))  # a stand-in's guessed shape or dtype may be to blame
        inputs = [x for x in Node(proto, None, 0, self, self.scoped).inputs if x is not None]
        specs = [self.declared(name, [x.dtype for x in inputs]) for name in proto.output or [""]]
        return stand_ins(proto.op_type or "unnamed", lack, inputs, specs)

    def declared(self, name: str, dtypes: Sequence[np.dtype | None]) -> ow.Spec:
        """Return the model's declared spec for a value, or else a guess from its node's input dtypes."""
        with contextlib.suppress(KeyError, UnsupportedError, ValueError):
            shape, dtype = declared_type(({} if self.depth else self.model.declared)[name])
            return ow.Spec(shape and [n if isinstance(n, int) else None for n in shape], dtype)
        return ow.Spec(None, next((dtype for dtype in dtypes if dtype is not None), "float32"))

    def results(self, proto: Any) -> Sequence[Value]:
        domain = plain_domain(proto.domain)
        converter = CONVERTERS.get((domain, proto.op_type))
        if (function := self.model.functions.called_by(proto)) is not None and not (domain and converter):
            self.model.budget.check_nodes(self.model.functions.size(function))
            return self._call(function, proto)
        if domain not in self.opsets:
            raise ValueError(f"the model imports no opset for the domain {domain!r}")
        schema = schema_of(domain, proto.op_type, opset := self.opsets[domain])
        node = Node(proto, schema, opset, self, self.scoped)
        if schema is not None:
            check_node(schema, proto, node.dtypes)
        ranked = all(x is None or isinstance(x, Weight) or x.shape is not None for x in node.sources)
        if converter is None:
            if schema is None or not (schema.has_function or schema.has_context_dependent_function):
                raise UnsupportedError(f"{proto.op_type} inside" if self.depth else "")
            if not ranked:
                return waiting.postponed(node, ())
            if (function := schema_function(schema, opset, proto, node.inputs)) is None:
                raise UnsupportedError("these attributes and shapes")
            return self._call(function, proto)
        if ranked or converter.any_rank:
            try:
                return _checked(node, converter.function(node))
            except ow.UnknownSizeError:
                if self.fed:
                    raise
        return waiting.postponed(node, converter.reads)

    def _call(self, function: Any, call: Any) -> list[Any]:
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise ValueError(f"the function {function.name} has fewer inputs or outputs than its call")
        self.model.budget.add_nodes(cost_of(function.node))
        given = {
            formal: self.find(name) for formal, name in zip(function.input, call.input, strict=False) if name
        }
        nodes, absent = bound_nodes(function, call, self.model.budget), set(function.input) - set(given)
        for node in nodes if absent else ():
            node.input[:] = ["" if name in absent else name for name in node.input]
        inner = Frame(self.model, self.opsets | opsets_of(function), given, self.depth + 1, True)
        with ow.scope(call.name.rpartition("/")[2] or function.name or "function"):
            inner.run(nodes)
        return [
            inner.find(formal) if name else None
            for formal, name in zip(function.output, call.output, strict=False)
        ]


def _in_node(proto: Any, cause: Any) -> ValueError:
    name = proto.name or next(iter(proto.output), "")
    return ValueError(f"{proto.op_type} node {name!r}: {cause}")


@contextlib.contextmanager
def _within(scope: Scope) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in scope:
            stack.enter_context(ow.scope(name))
        yield


def _checked(node: Node, found: Any) -> list[Value]:
    """Check a converter's results, and cast them to the dtypes that the schema gives them."""
    results = list(found if isinstance(found, list | tuple) else [found])[: node.outputs]
    if any(node.proto.output[len(results) :]):
        raise UnsupportedError(f"{node.outputs} outputs")
    for position, y in enumerate(results):
        if isinstance(y, Weight):
            continue
        y = ow.as_tensor(y)
        check_rank(len(y.shape or ()))
        if math.prod(n for n in y.shape or () if isinstance(n, int) and n) >= 2**62:
            raise OverflowError(f"the shape {y.shape} has too many elements")
        results[position] = waiting.with_short_sizes(cast(y, node.result_dtype(position) or y.dtype))
    return results


def declared_type(declared: Any) -> tuple[list[Any] | None, np.dtype]:
    """Return the shape, as `ow.input` takes it, and the dtype of a `TypeProto`."""
    if (kind := declared.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(f"the type {kind.removesuffix('_type')}")
    tensor = declared.tensor_type
    check_rank(len(tensor.shape.dim))
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or None
        for dim in tensor.shape.dim
    ]
    return shape if tensor.HasField("shape") else None, dtype_of(tensor.elem_type)


def parsed(content: bytes) -> Any:
    require()
    try:
        return onnx.ModelProto.FromString(content)
    except Exception as error:  # protobuf's own classes
        raise ValueError("it is no ONNX model, or is cut short") from error


def run_alone(content: bytes, inputs: Mapping[str, Tensor], dtypes: Sequence[str | None]) -> list[Any]:
    """Convert the only node of a serialised model. A result that it leaves out is a scalar."""
    proto = parsed(content)
    frame = Frame(Model(proto, None), opsets_of(proto), dict(inputs), depth=1, fed=True)
    (node,) = proto.graph.node
    try:
        found: Sequence[Any] = frame.results(node)
        for k, (name, dtype) in enumerate(zip(node.output, dtypes, strict=True)):
            if name and dtype and found[k].dtype != dtype:  # what reads it has been converted for that dtype
                raise ValueError(f"{name!r} is {found[k].dtype}, but was taken for {dtype} at loading")
    except UnsupportedError as error:
        raise UnsupportedError(f"this function needs the ONNX op {node.op_type} with {error}") from None
    except FAULTS as error:
        raise _in_node(node, getattr(error, "cause", error)) from error  # `when_fed` adds shapes and line
    return [found[k] if name else ow.constant(0) for k, name in enumerate(node.output)]
