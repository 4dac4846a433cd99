"""Applies the rules until only ONNX's nodes are left, and lists those in order."""

import copy
from collections import ChainMap, Counter
from collections.abc import MutableMapping, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.dtypes import code_of
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.exporting import (  # noqa: F401
    elementwise,
    movement,
    products,
    reductions,
    regions,
    searching,
    tracing,
)
from opweave_onnx.exporting.complex_numbers import (
    Parts,
    from_parts,
    has_simpler_form,
    is_complex,
    parts_by_rule,
)
from opweave_onnx.exporting.rules import (
    BUILT_IN,
    INLINE,
    RESULT,
    RULES,
    Native,
    Subgraph,
    origin_of,
    rule_name,
    subgraphs_of,
)
from opweave_onnx.exporting.sizes import Sizes
from opweave_onnx.library import onnx

_SHARED_CONSTANT = 256  # bytes


class GraphWriter:
    """Writes one graph. A subgraph has a writer of its own, since regions may share their tensors."""

    def __init__(self, function: ow.Function, reserved: Sequence[str]) -> None:
        self.nodes: list[Any] = []
        self.arrays: dict[str, np.ndarray] = {}
        self._first_own = ow.constant(0).serial  # later tensors are the rules'
        self._sizes = Sizes(function.inputs, function.outputs)
        self._names: dict[Tensor, str] = {x: x.name for x in function.inputs}
        self._taken = Counter([*self._names.values(), *reserved])
        self._variables: dict[Tensor, str] = {v: name for name, v in function.named_variables().items()}
        self._equal: MutableMapping[Any, str] = {}
        self._results: dict[Tensor, list[str]] = {}  # of the nodes that have subgraphs
        self._outer: GraphWriter | None = None
        self._start = 0
        self._lowered: dict[Tensor, Any] = {}
        self._parts: dict[Tensor, Parts] = {}  # of complex tensors

    def name_of(self, root: Tensor) -> str:
        """Write all nodes that `root` needs, and return the name of its value."""
        stack, entered = [(root, root)], set()
        while stack:
            tensor, written = stack[-1]  # the second is the user's tensor, for scopes and errors
            if tensor in self._names:
                stack.pop()
                continue
            if self._outer and (tensor.serial < self._start or tensor.op.kind in ("input", "variable")):
                self._names[tensor] = self._outer.name_of(tensor)  # such as one whose size is needed
                continue
            written = tensor if tensor.serial < self._first_own and not tensor.info.within else written
            leaf = isinstance(tensor.op, Native) or tensor.op.kind in ("constant", "variable")
            needs = _read_by(tensor) if leaf else (self._lower(tensor, written),)
            if missing := [need for need in needs if need not in self._names]:
                if tensor in entered:
                    raise _refusal(tensor, written, "as its shape is not known before it runs")
                entered.add(tensor)
                stack.extend((need, written) for need in reversed(missing))
            else:
                self._names[tensor] = self._write(tensor, written) if leaf else self._names[needs[0]]
        return self._names[root]

    def written_names(self, tensors: Sequence[Tensor]) -> list[str]:
        return [self._names[tensor] for tensor in tensors if tensor in self._names]

    def _lower(self, y: Tensor, written: Tensor) -> Any:
        if y not in self._lowered:
            try:
                self._lowered[y] = self._simpler(y, written)
            except ow.UnknownSizeError:
                raise _refusal(y, written, "unless the sizes of its inputs are fixed") from None
            except UnsupportedError as error:
                raise (
                    error if str(error).startswith("cannot") else _refusal(y, written, f"with {error}")
                ) from None
        return self._lowered[y]

    def _simpler(self, y: Tensor, written: Tensor) -> Any:
        op = y.op
        if op.kind == "size" and y.body is None:
            return self._sizes.lowered(y)
        if op.kind == "bundle":
            return y.inputs
        if op.kind == "region" and op.name in regions.BY_NAME:
            return regions.BY_NAME[op.name](y)
        if op.kind == "output":
            results = self._lower(y.inputs[0], written)
            while isinstance(results, Tensor):
                results = self._lower(results, written)
            return results[y.attrs["index"]]
        if _is_built_in(y) and op.name in ("real", "imag") and is_complex(y.inputs[0]):
            return self._parts_of(y.inputs[0], written)[op.name == "imag"]
        if _is_built_in(y) and (found := from_parts(y)) is not None:
            return found
        if (key := op.name if _is_built_in(y) else rule_name(op)) in RULES:
            attrs = {name: value for name, value in y.attrs.items() if not name.startswith("#")}
            if (found := RULES[key](y, *y.inputs, **attrs)) is not None:
                return found
        if y.body is not None:
            return y.body
        if op.kind == "composite":
            raise ow.UnknownSizeError
        if op.kind not in tracing.BY_KIND:
            if is_complex(y) and op.plugin == "fft":
                raise _refusal(y, written, "with complex numbers as results: return their two parts")
            raise _refusal(y, written, "as there is no export rule for that op")
        try:
            return tracing.BY_KIND[op.kind](y)
        except ow.UnknownSizeError:
            raise
        except TypeError as error:
            raise _refusal(y, written, f"as its indices cannot be traced ({error})") from None

    def _parts_of(self, z: Tensor, written: Tensor) -> Parts:
        if z not in self._parts:
            written = z if z.serial < self._first_own and not z.info.within else written
            found = parts_by_rule(z) if isinstance(z.op, Native) or _is_built_in(z) else None
            if found is None:
                if not has_simpler_form(z):
                    raise _refusal(z, written, "with complex numbers")
                simpler = self._lower(z, written)
                found = ow.real(simpler), ow.imag(simpler)
            self._parts[z] = found
        return self._parts[z]

    def _write(self, y: Tensor, written: Tensor) -> str:
        if isinstance(y, ow.Variable):
            self.arrays[name := self._fresh(self._variables[y])] = y.numpy()
            return name
        if y.specs is not None:
            self._results[y] = self._write_with_subgraphs(y, written)
            return self._results[y][0]
        if y.op.name == RESULT:
            return self._results[y.inputs[0]][y.attrs["index"]]
        inputs, attrs = [self._names[x] for x in y.inputs], dict(y.attrs)
        value = attrs["value"] if y.op.kind == "constant" else None
        if value is None:
            key: Any = y.op.name, tuple(inputs), repr(attrs)
        else:
            key = (value.dtype, value.shape, value.tobytes()) if value.nbytes <= _SHARED_CONSTANT else y
        if key not in self._equal:
            if value is not None:
                op, attrs = "Constant", {"value": onnx.numpy_helper.from_array(value)}
            else:
                op = y.op.name
            name = self._fresh("/".join(("", *written.info.scope, op)))
            unused = [self._fresh(name) for _ in range(attrs.pop("result", 0))]
            self.nodes.append(onnx.helper.make_node(op, inputs, [*unused, name], name, **attrs))
            self._equal[key] = name
        return self._equal[key]

    def _write_with_subgraphs(self, y: Tensor, written: Tensor) -> list[str]:
        if y.op.name == INLINE:
            inner = self._inner(y.attrs["body"], self.nodes)
            return list(map(inner.name_of, y.attrs["body"].outputs))
        name = self._fresh("/".join(("", *written.info.scope, y.op.name)))
        graphs = {key: self._graph(graph, f"{name}/{key}") for key, graph in subgraphs_of(y).items()}
        inputs, outputs = [self._names[x] for x in y.inputs], [self._fresh(name) for _ in y.specs or ()]
        self.nodes.append(onnx.helper.make_node(y.op.name, inputs, outputs, name, **{**y.attrs, **graphs}))
        return outputs

    def _inner(self, graph: Subgraph, nodes: list[Any]) -> "GraphWriter":
        """Return a writer that adds to `nodes`, and shares the weights and the names that are taken."""
        inner = copy.copy(self)
        inner.nodes, inner._outer, inner._start = nodes, self, graph.start
        inner._names = {x: self._names[value] for x, value in graph.given.items()}
        inner._equal, inner._results = ChainMap({}, self._equal), {}
        return inner

    def _graph(self, graph: Subgraph, name: str) -> Any:
        inner = self._inner(graph, [])
        inner._names |= {x: self._fresh(f"{name}/input") for x in graph.inputs}
        inputs, outputs = [_typed(inner._names[x], x) for x in graph.inputs], []
        for y in graph.outputs:  # each must come from a node of its own, inside
            source, result = inner.name_of(y), self._fresh(f"{name}/output")
            inner.nodes.append(onnx.helper.make_node("Identity", [source], [result], result))
            outputs.append(_typed(result, y))
        return onnx.helper.make_graph(inner.nodes, name, inputs, outputs)

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{self._taken[stem]}"
            self._taken[stem] += 1
        self._taken[name] += 1
        return name


def _read_by(y: Tensor) -> tuple[Tensor, ...]:
    return (*y.inputs, *(value for graph in subgraphs_of(y).values() for value in graph.given.values()))


def _typed(name: str, x: Tensor) -> Any:
    shape = x.shape and [n if isinstance(n, int) else None for n in x.shape]
    return onnx.helper.make_tensor_value_info(name, code_of(x.dtype), shape)


def _is_built_in(y: Tensor) -> bool:
    """Return whether the op of `y` is opweave's own. A script's op has no plugin, like the core's."""
    _, op = origin_of(y)
    # A custom gradient's op is made in the core, but has the name of the user's function.
    is_custom = op.__module__ in ("opweave.autodiff.custom", "opweave.autodiff.foreign")
    return y.op.plugin in BUILT_IN or (op.__module__.startswith("opweave.") and not is_custom)


def _refusal(y: Tensor, written: Tensor, reason: str) -> UnsupportedError:
    """Name the op that the user called, and then the part of it that is at fault."""
    call = written
    while call.info.forward is not None:
        call = call.info.forward
    name = call.info.within or (call.inputs[0] if call.op.kind == "output" else call).op.name
    title = name if call is written else f"the gradient of {name}"
    part = "" if y.op.name == title else f" (it needs {y.op.name})"
    return UnsupportedError(f"cannot export {title}{part} to ONNX {reason}, at {written.info.source}")
