"""Nodes whose conversion waits until the model is fed, because it needs a rank, a size or a value.

Such a node travels in an attribute, as a model of its own in base64, so that a function with it can be saved.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Sample, Tensor
from opweave_onnx.errors import UnsupportedError
from opweave_onnx.importing import graphs
from opweave_onnx.importing.folding import is_intricate, simplified
from opweave_onnx.importing.functions import all_nodes, subgraphs
from opweave_onnx.importing.layout import channels_first, is_image
from opweave_onnx.importing.limits import MAX_VALUES, check_rank
from opweave_onnx.importing.node import Node
from opweave_onnx.library import onnx


@ow.op
def float_bits(x: Tensor) -> ow.Spec:
    """The bits of `x` in float64, since only integers can decide a plan."""
    return ow.Spec(x.shape, np.int64)


@float_bits.host
def _bits(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float64).view(np.int64)


float_bits.no_gradient()


@float_bits.samples
def _(_rng: np.random.Generator) -> Iterator[Sample]:
    yield Sample(np.array([0.0, 2.0, -2.0]), expect=np.array([0, 2**62, -(2**62)]))


@ow.composite(version=2)
def when_fed(
    inputs: Sequence[Tensor], *, op: str, model: str, names: Any, values: Any, specs: Any, dtypes: Any
) -> Any:
    """The ONNX node in `model` on inputs of these `names`, of which some have `values`.

    Until they are fed, its results have the ranks and dtypes in `specs`. Then each must have its entry in
    `dtypes`, unless that is None.
    """
    for x, value in zip(inputs, values, strict=True):
        _wait_for(*x.shape, *(value or ()))
    tensors = [x if value is None else _constant(value, x) for x, value in zip(inputs, values, strict=True)]
    named = dict(zip(names, tensors, strict=True))
    results = graphs.run_alone(base64.b64decode(model), named, dtypes)
    return results if len(specs) > 1 else results[0]


@when_fed.upgrade(1)
def _(*, exact: bool = False, **attrs: Any) -> dict[str, Any]:
    """Version 1 required the dtypes in `specs` only with `exact`, and otherwise had guessed them."""
    return {**attrs, "dtypes": tuple(dtype if exact else None for _, dtype in attrs["specs"])}


@when_fed.shape
def _(_inputs: Sequence[Tensor], *, specs: Any, **_attrs: Any) -> Any:
    check_rank(max(rank or 0 for rank, _ in specs))
    found = [ow.Spec(None if rank is None else (None,) * rank, dtype) for rank, dtype in specs]
    return found if len(found) > 1 else found[0]


@when_fed.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, node = rng.normal(size=(3, 2)), onnx.helper.make_node("Reshape", ["x", "shape"], ["y"])
    model = _packed(_model_of(node, {"": 13}, ()))
    attrs: dict[str, Any] = {"op": "Reshape", "model": model, "names": ("x", "shape")}
    attrs |= {
        "values": (None, (2, 3)),
        "specs": ((2, "float64"),),
        "dtypes": (None,),
    }  # so float32 is checked too
    yield Sample([x, np.array([2, 3])], expect=x.reshape(2, 3), **attrs)


def _wait_for(*numbers: Any) -> None:
    if not all(isinstance(number, int) for number in numbers):
        raise ow.UnknownSizeError


def _constant(value: tuple[int, ...], like: Tensor) -> Tensor:
    if any(map(ow.is_dynamic, value)) and ow.dtypes.is_integer(like.dtype):
        return ow.reshape(ow.constant(value, like.dtype), like.shape)
    array = np.array(value, np.int64)
    return ow.constant(
        (array.view(np.float64) if ow.dtypes.is_float(like.dtype) else array).reshape(like.shape), like.dtype
    )


def _model_of(node: Any, opsets: dict[str, int], functions: Sequence[Any]) -> Any:
    imports = [onnx.helper.make_opsetid(*entry) for entry in opsets.items()]
    return onnx.ModelProto(graph=onnx.GraphProto(node=[node]), opset_import=imports, functions=functions)


def _packed(model: Any) -> str:
    return base64.b64encode(model.SerializeToString()).decode()


def _as_integers(node: Node, at: int) -> Any:
    if (known := node.known(at)) is not None:
        return (_bits(known) if ow.dtypes.is_float(known.dtype) else known).ravel()
    x = ow.ravel(node.fixed(at))
    if x.shape is not None and isinstance(x.size, int) and x.size > MAX_VALUES:
        raise UnsupportedError(f"more than {MAX_VALUES} values that decide a shape")
    return float_bits(x) if ow.dtypes.is_float(x.dtype) else ow.astype(x, np.int64)


def _names_read(node: Node) -> list[str]:
    """Return the names of a node's inputs, and of what its subgraphs read from outside."""
    names = [name for each in all_nodes([node.proto]) for name in each.input]
    names += [value.name for each in all_nodes([node.proto]) for g in subgraphs(each) for value in g.output]
    return [name for name in dict.fromkeys(names) if name in node.frame.values]


def is_fixed(x: Tensor) -> bool:
    return x.shape is not None and all(isinstance(size, int) for size in x.shape)


def has_fixed_shapes(node: Node) -> bool:
    """Return whether waiting would tell no more about the shapes of what a node reads."""
    return all(is_fixed(x) for x in map(node.frame.find, _names_read(node)) if isinstance(x, Tensor))


def postponed(node: Node, reads: Sequence[int | str]) -> Sequence[Tensor]:
    """Return the results of a node that is converted again for each new shape, or value of `reads`."""
    read = {node.proto.input[at]: at for key in reads if (at := node.position(key)) is not None}
    inner = subgraphs(node.proto)
    names = _names_read(node)
    inputs = [node.fixed(read[n]) if n in read else node.tensor_of(node.frame.find(n)) for n in names]
    specs = [(None if s.shape is None else len(s.shape), s.dtype.name) for s in node.expected or ()] or [
        (node.rank, (node.result_dtype(k) or node.frame.declared(name, node.dtypes).dtype).name)
        for k, name in enumerate(node.proto.output)
    ]
    alone = _model_of(node.proto, node.frame.opsets, node.frame.model.functions.protos if inner else ())
    node.frame.model.arrays.inline(alone)
    node.budget.add_bytes(len(model := _packed(alone)))
    values = [_as_integers(node, read[name]) if name in read else None for name in names]
    found = when_fed(inputs, node.op, model, names, values, specs, [dtype for _, dtype in specs])
    return found if isinstance(found, tuple) else (found,)


@ow.composite(moves=True)
def remeasure(x: Tensor, *, axes: Any) -> Tensor:
    """`x`, with the sizes of some axes taken as new unknowns."""
    _wait_for(*(x.shape[axis] for axis in axes))
    return x


@remeasure.shape
def _(x: Tensor, *, axes: Any) -> ow.Spec:
    return ow.Spec(x.shape and [None if k in axes else n for k, n in enumerate(x.shape)], x.dtype)


@remeasure.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, *, axes: Any) -> Tensor:
    return ow.reshape(dy, x.shape)


@remeasure.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=(3, 2))
    yield Sample(x, axes=(0,), expect=x)


def with_short_sizes(x: Tensor) -> Tensor:
    """Return `x` with long size formulas replaced, since each residual block would else double them."""
    if is_image(x):
        return x if (inner := with_short_sizes(x.inputs[0])) is x.inputs[0] else channels_first(inner)
    if x.shape and (shape := tuple(map(simplified, x.shape))) != x.shape:
        x = ow.reshape(x, shape)
    axes = tuple(
        k for k, size in enumerate(x.shape or ()) if isinstance(size, ow.Size) and is_intricate(size)
    )
    return remeasure(x, axes) if axes else x
