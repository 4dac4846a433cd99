"""Compiled functions as a JSON document and the arrays that it names. `docs/saving.md` gives the format."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from opweave import registry
from opweave.dtypes import as_dtype
from opweave.execution.function import Function
from opweave.files.op_names import CORE, SCRIPT, OpName, name_of
from opweave.files.weights import snapshot
from opweave.graph.node_type import NodeType
from opweave.graph.sizes import (
    SIZE_FUNCTIONS,
    Computed,
    Formula,
    Measured,
    Named,
    Real,
    Size,
    is_open,
    unknowns_in,
)
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable, by_name
from opweave.kinds.regions import Region, mentioned_by
from opweave.randomness.draws import Draws
from opweave.randomness.seeds import RandomStream
from opweave.trees import Tree, is_record_class

FORMAT = 1
_INLINE_BYTES = 32  # of a constant that stands in the document itself


class Writer:
    def __init__(self, functions: Mapping[Any, Function]) -> None:
        roots = [
            t
            for f in functions.values()
            for t in (*f.inputs, *f.outputs, *f.updates, *f.updates.values(), *f.extras.values())
        ]
        graph = walk(roots, mentioned_by)
        variables = by_name(tensor for tensor in graph if isinstance(tensor, Variable))
        self.arrays = snapshot(variables)
        self.needed: dict[NodeType, str] = {}  # ops of a script that loading cannot do without
        self._keys = {variable: key for key, variable in variables.items()}
        self._ops: dict[NodeType, tuple[int, OpName]] = {}
        self._places: dict[Hashable, int] = {}
        self._numbers: dict[Any, int] = {}  # of tensors and formulas
        self._nodes: list[dict[str, Any]] = []
        for tensor in graph:
            if tensor in self._numbers:  # a stream is younger than the composite that holds it
                continue
            try:
                self._add(tensor, self._node(tensor))
            except TypeError as error:
                raise TypeError(f"cannot save {tensor.name}: {error}, at {tensor.info.source}") from None
        self.document = {
            "format": FORMAT,
            "functions": [self._function(key, function) for key, function in functions.items()],
            "ops": [name._asdict() for _, name in self._ops.values()],
            "places": list(self._places),
            "nodes": self._nodes,
        }

    def _add(self, item: Tensor | Formula, node: dict[str, Any]) -> None:
        self._numbers[id(item) if isinstance(item, Formula) else item] = len(self._nodes)
        self._nodes.append(node)

    def _function(self, key: Any, function: Function) -> dict[str, Any]:
        number = self._numbers.__getitem__
        return {
            "key": key,
            "name": function.name,
            "inputs": list(map(number, function.inputs)),
            "outputs": list(map(number, function.outputs)),
            "nesting": self._tree(function.nesting),
            "updates": [[number(variable), number(new)] for variable, new in function.updates.items()],
            "extras": {name: number(variable) for name, variable in function.extras.items()},
            **({"precision": function.precision} if function.precision else {}),
        }

    def _tree(self, tree: Tree) -> Any:
        """A file names no class, so each container is saved as the plain one that is nearest."""
        if tree.is_leaf:
            return None
        if (container := tree.container) is None:
            (value,) = tree.static().values()
            plain = type(value) in (bool, int, str)
            return ["static", [value], []] if plain else ["NoneType", [], []]
        if is_record_class(container) or hasattr(container, "_fields"):
            kind = "dataclass" if is_record_class(container) else "namedtuple"
        elif issubclass(container, dict):
            kind = "dict"
        else:
            kind = {list: "list", deque: "list", type(None): "NoneType"}.get(container, "tuple")
        keys = tree.keys if kind in ("dataclass", "namedtuple", "dict") else ()
        return [kind, self._value(keys), list(map(self._tree, tree.children))]

    def _node(self, tensor: Tensor) -> dict[str, Any]:
        scope, source, forward, order, within, *_ = tensor.info
        # A folder's name may be private, and means nothing on another machine.
        place = (scope, source and PurePath(source.file).name, source and source.line, order, within)
        node = {
            "op": self._op(tensor.op, needed=tensor.body is None),
            "place": self._places.setdefault(place, len(self._places)),
            "specs": None if tensor.specs is None else list(map(_spec, tensor.specs)),
            "spec": _spec(tensor.spec) if tensor.specs is None else None,
            "inputs": [self._numbers[x] for x in tensor.inputs] or None,
            "attrs": {name: self._value(value) for name, value in tensor.attrs.items()} or None,
            "body": self._numbers.get(tensor.body),
            "forward": self._numbers.get(forward),
            "label": tensor.label,
            "value": self._keys.get(tensor),  # type: ignore[call-overload]
            "random": isinstance(tensor, RandomStream) or None,
        }
        if tensor.op.kind in ("input", "parameter") and tensor.shape is not None:
            node["shape"] = [None if is_open(tensor, size) else self._value(size) for size in tensor.shape]
        return {field: value for field, value in node.items() if value is not None}

    def _op(self, op: NodeType, *, needed: bool = True) -> int:
        if op not in self._ops:
            self._ops[op] = len(self._ops), name_of(op)
        number, name = self._ops[op]
        if needed and name.plugin == SCRIPT:
            self.needed[op.origin[1] if op.origin else op] = name.declared
        return number

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if (
            value is None
            or isinstance(value, int | str)
            or (isinstance(value, float) and math.isfinite(value))
        ):
            return value
        if type(value) is tuple:
            return list(map(self._value, value))
        return dict([self._tagged(value)])

    def _tagged(self, value: Any) -> tuple[str, Any]:
        match value:
            case float() | complex():
                return "float" if isinstance(value, float) else "complex", repr(value)
            case np.dtype() | type():
                return "dtype", as_dtype(value).name
            case np.ndarray() if value.nbytes <= _INLINE_BYTES:
                little = value.astype(value.dtype.newbyteorder("<"))
                return "bytes", [value.dtype.name, value.shape, little.tobytes().hex()]
            case np.ndarray():
                key = f"#{len(self.arrays)}"
                self.arrays[key] = value
                return "array", key
            case Size():
                return "size", [
                    [factor, *([self._value(atom), power] for atom, power in monomial)]
                    for monomial, factor in value.terms.items()
                ]
            case Real():
                return "real", self._value(value.formula)
            case Formula():
                return "formula", self._formula(value)
            case Named():
                return "named", value.name
            case Measured():
                return "measured", [self._numbers[value.tensor], value.axis]
            case Computed():
                return "computed", [self._numbers[value.tensor], value.position]
            case Draws():
                return "draws", [self._stream(value.stream), value.path]
            case Region():
                sides = (value.step,), value.parameters, value.captured, value.outputs, value.replayed
                draws = None if value.draws is None else self._numbers[value.draws]
                return "region", [*([self._numbers[tensor] for tensor in side] for side in sides), draws]
            case NodeType():
                return "op", self._op(value)
            case slice():
                return "slice", self._value((value.start, value.stop, value.step))
            case _ if value is Ellipsis:
                return "ellipsis", None
        raise TypeError(
            f"a file holds numbers, strings, dtypes and tuples of them, not the attribute {value!r}"
        )

    def _stream(self, stream: RandomStream) -> int:
        if stream not in self._keys:  # only a composite that waits can read it, so it has no name
            self._keys[stream] = f"#{len(self.arrays)}"
            self.arrays[self._keys[stream]] = stream.numpy()
        if stream not in self._numbers:
            self._add(stream, self._node(stream))
        return self._numbers[stream]

    def _formula(self, formula: Formula) -> int:
        if id(formula) not in self._numbers:
            function = formula.function
            if function not in SIZE_FUNCTIONS:
                raise TypeError(f"a size comes from {function.__qualname__}, which lacks @ow.size_function")
            name = f"{size_function_owner(function)}.{SIZE_FUNCTIONS[function]}"
            arguments = self._value(formula.arguments)
            self._add(formula, {"formula": name, "arguments": arguments, "pattern": formula.pattern})
        return self._numbers[id(formula)]


def size_function_owner(function: Any) -> str:
    core = function.__module__.partition(".")[0] in ("builtins", "_operator", CORE)
    return CORE if core else registry.plugin_of(function.__module__) or SCRIPT


def _spec(spec: Spec) -> list[Any]:
    """Only for drawing a node whose op is missing: the others get theirs from their shape rules."""
    return [
        spec.dtype.name,
        spec.shape and [size if type(size) is int else _plain(size) for size in spec.shape],
    ]


def _plain(size: Size | None) -> str | None:
    atom = next(unknowns_in(size), None)
    return atom.name if isinstance(atom, Named) and size == Size.of(atom) else None
