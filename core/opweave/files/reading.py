"""Builds the graph that a file describes. Nothing in the file is trusted: every shape rule runs again."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opweave import registry
from opweave.autodiff.reverse import later_gradient
from opweave.dtypes import as_dtype
from opweave.files.atomic import AnyPath
from opweave.files.op_names import CORE, SCRIPT, Absent, OpName, find
from opweave.files.writing import size_function_owner
from opweave.graph.leaves import CONSTANT, INPUT, SIZE, constant, input
from opweave.graph.node_type import OUTPUT, NodeType, bundle
from opweave.graph.sizes import (
    SIZE_FUNCTIONS,
    Computed,
    Formula,
    Measured,
    Named,
    Real,
    Size,
    same_size,
    unknowns_in,
)
from opweave.graph.source_info import At, Source, SourceInfo
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.variable import VARIABLE, Variable
from opweave.kinds.arguments import LAYOUT, SINGLE
from opweave.kinds.op import Op
from opweave.kinds.regions import PARAMETER, Region, parameter
from opweave.randomness.draws import Draws
from opweave.randomness.seeds import RandomStream
from opweave.trees import MAX_DEPTH, Record

MAX_FORMULA_DEPTH, MAX_FORMULA_TERMS, MAX_POWER, MAX_ORDER = 100, 1_000_000, 64, 64
# What a document that makes no sense can raise.
FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)
_OP_TYPES = (str, int, str, str, str, bool, str)  # of the fields of `OpName`
_CONTAINERS: Mapping[str, Any] = {"list": list, "tuple": tuple, "NoneType": lambda _: None}


def checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {getattr(kind, '__name__', kind)}, but found {value!r:.80}")
    return value


def cause_of(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__


def _at(items: Sequence[Any], number: Any) -> Any:
    if not 0 <= checked(number, int) < len(items):
        raise IndexError(f"it refers to number {number} of {len(items)}")
    return items[number]


class Reader:
    def __init__(self, document: Mapping[str, Any], arrays: Mapping[str, np.ndarray], path: AnyPath) -> None:
        self.lacks: dict[str, None] = {}  # what running the graph would need
        self._arrays = dict(arrays)
        self._names = [
            OpName(*(checked(op[f], t) for f, t in zip(OpName._fields, _OP_TYPES, strict=True)))
            for op in document["ops"]
        ]
        self._ops = list(map(find, self._names))
        self._versions = {op: name.version for op, name in zip(self._ops, self._names, strict=True)}
        self._places = [_place(path, *fields) for fields in document["places"]]
        self._items: list[Tensor | Formula] = []
        self._extents: dict[int, tuple[int, int]] = {}  # each formula's depth, and its terms written out
        self._depth = self._terms = 0
        for number, node in enumerate(document["nodes"]):
            self._depth = self._terms = 0
            name = node["formula"] if "formula" in node else _at(self._names, node["op"]).name
            try:
                self._items.append(self._formula(node) if "formula" in node else self._tensor(node))
            except FAULTS as error:
                raise ValueError(f"node {number} ({name!s:.80}): {cause_of(error)}") from error

    def tensor(self, number: Any, kind: type[Tensor] = Tensor) -> Any:
        """Return the node of this number, which must be a tensor with a single result."""
        tensor = checked(_at(self._items, number), kind)
        if tensor.specs is not None:
            raise TypeError(f"{tensor.name} has several results")
        return tensor

    def nested(self, saved: Any, leaves: Iterator[Tensor], depth: int = 0) -> Any:
        """Return a function's results in their containers."""
        if saved is None:
            return next(leaves)
        kind, fields, children = saved
        if depth > MAX_DEPTH:
            raise ValueError(f"results are nested more than {MAX_DEPTH} deep")
        keys, items = self._value(fields), [self.nested(child, leaves, depth + 1) for child in children]
        match kind:
            case "namedtuple":
                return _named_tuple(keys)(*items)
            case "dict":
                return dict(zip(keys, items, strict=True))
            case "dataclass":
                if any(checked(key, str).startswith("__") for key in keys):
                    raise ValueError("the name of a field begins with two underscores")
                return Record(**dict(zip(keys, items, strict=True)))
            case "static":
                return checked(keys[0], int | str)
        return _CONTAINERS[kind](items)

    def _tensor(self, node: Mapping[str, Any]) -> Tensor:
        op, place = _at(self._ops, node["op"]), _at(self._places, node["place"])
        if "forward" in node:
            place = place._replace(forward=checked(_at(self._items, node["forward"]), Tensor))
        attrs = {name: self._value(value) for name, value in node.get("attrs", {}).items()}
        label = checked(node.get("label"), str | None)
        with At(place):
            if op is OUTPUT:
                source = checked(_at(self._items, *node["inputs"]), Tensor)
                return Tensor(
                    OUTPUT, (source,), {"index": attrs["index"]}, _at(source.specs or (), attrs["index"])
                )
            if op in (INPUT, PARAMETER, VARIABLE, CONSTANT, SIZE):
                return self._leaf(op, node, attrs, label)
            inputs = tuple(map(self.tensor, node.get("inputs", ())))
            saved, layout = self._names[node["op"]], attrs.get(LAYOUT, ())
            if sum(1 if n == SINGLE else max(checked(n, int), 0) for n in layout) > _arguments(op, inputs):
                raise ValueError("it lacks an input")
            if "body" in node:
                body = checked(_at(self._items, node["body"]), Tensor)
                # Its rule is another function's if the name is a script's, such as that of a closure.
                if op.kind != "composite" or saved.plugin == SCRIPT or op.version != saved.version:
                    lack = f"the rule of {saved.name}, which is not in the file"
                    op = Absent(saved._replace(kind="composite"), lack)
                return Tensor(op, inputs, attrs, body.specs or body.spec, body=body, label=label)
            if isinstance(op, Absent):
                self.lacks[op.lack] = None
                specs = tuple(map(_spec, node["specs"])) if "specs" in node else _spec(node["spec"])
                return Tensor(op, inputs, attrs, specs, label=label)
            if op is later_gradient and place.forward is not None and place.forward.op is attrs["op"]:
                attrs["attrs"] = tuple(place.forward.attrs.items())  # format 1 has no draws in either
            elif op is later_gradient:
                attrs["attrs"] = self._forward_attrs(attrs["op"], attrs["attrs"])
            return _applied(op, saved.version, inputs, attrs)

    def _forward_attrs(self, op: NodeType, saved: Any) -> tuple[tuple[str, Any], ...]:
        """Upgrade the attributes of `op` that its deferred gradient carries, at any order."""
        attrs = _upgraded(op, self._versions[op], dict(saved))
        if op is later_gradient:
            attrs["attrs"] = self._forward_attrs(attrs["op"], attrs["attrs"])
        return tuple(attrs.items())

    def _leaf(self, op: NodeType, node: Mapping[str, Any], attrs: Mapping[str, Any], label: Any) -> Tensor:
        if op is INPUT or op is PARAMETER:
            shape = None if node.get("shape") is None else self._value(node["shape"])
            dtype, _ = node["spec"]
            if op is PARAMETER:
                return parameter(Spec(shape, _dtype(dtype)))
            return input(label, shape, _dtype(dtype), default=attrs.get("default"))
        if op is CONSTANT:
            return constant(checked(attrs["value"], np.ndarray))
        if op is SIZE:
            return constant(checked(attrs["value"], Size | Real | tuple), checked(attrs["dtype"], np.dtype))
        value = self._arrays.pop(node["value"])
        if not node.get("random"):
            return Variable(value, label)
        stream = RandomStream()
        stream.assign(value)
        return stream

    def _formula(self, node: Mapping[str, Any]) -> Formula:
        plugin, _, name = checked(node["formula"], str).rpartition(".")
        arguments = checked(self._value(node["arguments"]), tuple)
        if self._depth >= MAX_FORMULA_DEPTH:
            raise ValueError(f"a size is nested more than {MAX_FORMULA_DEPTH} deep")
        self._extents[len(self._items)] = self._depth + 1, self._terms + 1
        for text in (node["pattern"], *(a for a in arguments if isinstance(a, str))):
            if {"{", "}"} & set(checked(text, str).replace("{}", "")) or text.count("{}") > len(arguments):
                raise ValueError(f"{text!r:.80} is no plain pattern")
        if plugin not in (CORE, SCRIPT) and plugin in registry.entries(registry.PLUGINS):
            registry.load(registry.PLUGINS, plugin)
        for function, known in reversed(SIZE_FUNCTIONS.items()):
            if known == name and size_function_owner(function) == plugin:
                if function is same_size and len(arguments) > 2:
                    checked(arguments[2], str)  # it is a pattern, and a computed one would go unchecked
                return Formula(function, arguments, node["pattern"])
        lack = f"the size function {node['formula'].lstrip('.')}"
        self.lacks[lack] = None
        return Formula(
            Absent(OpName(name, 1, "", name, "size", False, ""), lack).expand, arguments, node["pattern"]
        )

    def _value(self, saved: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"an attribute is nested more than {MAX_DEPTH} deep")
        if isinstance(saved, list):
            return tuple([self._value(item, depth + 1) for item in saved])
        if not isinstance(saved, dict):
            return saved
        ((tag, content),) = saved.items()
        match tag:
            case "float" | "complex":
                return (float if tag == "float" else complex)(checked(content, str))
            case "dtype":
                return _dtype(content)
            case "bytes":
                dtype, shape, digits = content
                found = np.frombuffer(bytes.fromhex(digits), _dtype(dtype).newbyteorder("<"))
                return found.astype(_dtype(dtype)).reshape(shape)
            case "array":
                return self._arrays.pop(content)
            case "size":
                return sum(self._term(depth, *term) for term in content)
            case "real":
                return Real(checked(self._value(content, depth + 1), Formula))
            case "formula":
                formula = checked(_at(self._items, content), Formula)
                nested, terms = self._extents[content]
                self._depth = max(self._depth, nested)
                self._add_terms(terms)
                return formula
            case "named":
                return Named(checked(content, str))
            case "measured":
                tensor, axis = content
                return _measured(self.tensor(tensor), checked(axis, int))
            case "computed":
                tensor, position = content
                return Computed(self.tensor(tensor), checked(position, int | None))
            case "draws":
                stream, numbers = content
                return Draws(self.tensor(stream, RandomStream), tuple(checked(n, int) for n in numbers))
            case "region":
                *sides, draws = content
                (step,), parameters, captured, outputs, replayed = (
                    tuple(map(self.tensor, side)) for side in sides
                )
                return Region(
                    step,
                    parameters,
                    captured,
                    outputs,
                    draws if draws is None else self.tensor(draws),
                    replayed,
                )
            case "op":
                op = _at(self._ops, content)
                if isinstance(op, Absent):
                    self.lacks[op.lack] = None
                elif not isinstance(_declared(op), Op):
                    raise TypeError(f"{op.name} cannot be an attribute")
                return op
            case "slice":
                return slice(*self._value(content, depth + 1))
            case "ellipsis":
                return ...
        raise ValueError(f"there is no kind of attribute named {tag!r:.80}")

    def _term(self, depth: int, factor: Any, *powers: Any) -> Any:
        if not all(checked(power, int) > 0 for _, power in powers) or sum(p for _, p in powers) > MAX_POWER:
            raise ValueError(f"a size has a power outside 1 to {MAX_POWER}")
        product = checked(factor, int)
        for saved, power in powers:
            before = self._terms
            atom = checked(self._value(saved, depth + 1), Named | Measured | Computed | Formula)
            self._add_terms((self._terms - before) * (power - 1))  # or powers of powers would have no bound
            product *= Size.of(atom) ** power
        return product

    def _add_terms(self, count: int) -> None:
        self._terms += count
        if self._terms > MAX_FORMULA_TERMS:
            raise ValueError(f"a size has more than {MAX_FORMULA_TERMS:,} terms")


def _arguments(op: NodeType, inputs: Sequence[Tensor]) -> int:
    """Count the inputs that are the declared op's: an adjoint or a scatter takes one more."""
    return len(inputs) - (op.origin is not None and not isinstance(op, Op))


def _declared(op: NodeType) -> NodeType:
    """Return the op that `op` is derived from, or `op` itself."""
    _, declared = op.origin or ("", op)
    return declared


def _upgraded(op: NodeType, version: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """Return today's attributes for those that `version` of the op saved."""
    if version == _declared(op).version:
        return attrs
    own = {name: value for name, value in attrs.items() if not name.startswith("#")}
    return {**_declared(op).upgrades[version](**own), **{k: v for k, v in attrs.items() if k not in own}}


def _applied(op: NodeType, version: int, inputs: tuple[Tensor, ...], attrs: dict[str, Any]) -> Tensor:
    declared, attrs = _declared(op), _upgraded(op, version, attrs)
    own = {name: value for name, value in attrs.items() if not name.startswith("#")}
    internal = {name: value for name, value in attrs.items() if name not in own}
    if parameters := getattr(op if isinstance(op, Op) else declared, "parameters", None):
        layout = attrs.get(LAYOUT, (SINGLE,) * _arguments(op, inputs))
        if not parameters.allow(layout) or {*parameters.tensors[len(layout) :]} - parameters.defaults.keys():
            raise ValueError("it has other tensor arguments than the file gives it")
        if unknown := own.keys() - parameters.attributes:
            raise ValueError(f"it has no attribute {min(unknown)!r:.80}")
        given = parameters.defaults | own  # an attribute that the op has gained since takes its default
        own = {name: given[name] for name in parameters.attributes}
    attrs = own | internal
    if isinstance(op, Op):
        inputs = op.convert(inputs, attrs)  # rewrites and kernels rely on its casts
    found = op.apply(inputs, attrs) if op.kind != "bundle" else bundle(inputs)
    return found[0].inputs[0] if isinstance(found, tuple) else found


def source_in(path: AnyPath, name: str, line: int) -> Source:
    """Return a source location under the model's path, so that no tool opens a file that the model names."""
    name = name.replace("/", "_").replace("\0", "").lstrip(".")
    return Source(f"{os.path.abspath(path)}/{name or 'unknown'}", line)


def _place(path: AnyPath, scope: Any, file: Any, line: Any, order: Any, within: Any) -> SourceInfo:
    source = source_in(path, checked(file or "", str), checked(line or 0, int))
    if not 0 <= checked(order, int) <= MAX_ORDER:
        raise ValueError(f"a derivative has the order {order}, outside 0 to {MAX_ORDER}")
    return SourceInfo(
        tuple(checked(part, str) for part in checked(scope, list)),
        source,
        None,
        order,
        checked(within, str | None),
    )


def _dtype(name: Any) -> np.dtype:
    if not checked(name, str).isalnum():
        raise TypeError(f"{name!r:.80} is no dtype")
    return as_dtype(name)


def _spec(saved: Any) -> Spec:
    dtype, shape = saved
    return Spec(shape and [Size.of(Named(n)) if isinstance(n, str) else n for n in shape], _dtype(dtype))


def _measured(tensor: Tensor, axis: int) -> Measured:
    """Return the unknown size of an axis, reusing the tensor's own since unknowns compare by identity."""
    size = _at(tensor.shape, axis) if tensor.shape is not None else 0
    own = (a for a in unknowns_in(size) if isinstance(a, Measured) and a.tensor is tensor and a.axis == axis)
    return next(own, None) or Measured(tensor, axis)


@functools.lru_cache(maxsize=256)
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return collections.namedtuple("Results", fields, rename=True)
