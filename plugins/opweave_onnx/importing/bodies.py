"""Tells whether a subgraph can be the body of a loop or a branch, whose shapes are the same at each run."""

from collections.abc import Iterator, Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_onnx.importing import waiting
from opweave_onnx.importing.folding import is_count
from opweave_onnx.importing.node import Node

# These accept any size along each axis.
_ANY_SIZE = {"astype", "expand_dims", "identity", "mean", "stop_gradient", "sum", "transpose"}


class VaryingShapeError(Exception):
    """A shape differs between steps or branches, or may do so unless `certain`."""

    def __init__(self, *, certain: bool) -> None:
        self.certain = certain


def traced(node: Node, graph: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs of a subgraph, or raise if any shape in it has to wait for what it computes."""
    start = ow.constant(0).serial
    outputs = node.run(graph, inputs)
    require_steady(outputs, start, inputs)
    return outputs


def built_since(start: int, outputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the tensors that `outputs` need and that are younger than the serial `start`."""
    found = ow.walk(outputs, lambda x: (*x.inputs, *x.sources()) if x.serial > start else ())
    return [x for x in found if x.serial > start]


def require_steady(outputs: Sequence[Tensor], start: int, inputs: Sequence[Tensor] = ()) -> None:
    """Raise unless the sizes of all that was built since `start` follow from sizes outside."""
    varying, waits = {x for x in inputs if x.op.kind != "constant"}, False
    for x in built_since(start, outputs):
        if not varying.isdisjoint(x.inputs):
            varying.add(x)
        read = _read_values(tuple(x.attrs.values())) if x.body is None else []
        if not varying.isdisjoint(read):
            raise VaryingShapeError(certain=True)
        is_unknown = x.shape is None or (x.op is waiting.when_fed and x.body is None)
        waits = waits or is_unknown or any(y.serial > start for y in (*read, *_measured(x.shape)))
    if waits or any(y.shape is None for y in outputs):
        raise VaryingShapeError(certain=False)


def _unknowns(value: Any) -> Iterator[Any]:
    """Yield the parts of some sizes that stand for a tensor's length or value."""
    if isinstance(value, tuple):
        for item in value:
            yield from _unknowns(item)
    elif isinstance(value, ow.Size):
        yield from _unknowns(tuple(atom for term in value.terms for atom, _ in term))
    elif hasattr(value, "arguments"):
        yield from _unknowns(value.arguments)
    elif hasattr(value, "tensor"):
        yield value


def _measured(sizes: Any) -> list[Tensor]:
    return [unknown.tensor for unknown in _unknowns(sizes)]


def _read_values(sizes: Any) -> list[Tensor]:
    return [unknown.tensor for unknown in _unknowns(sizes) if hasattr(unknown, "position")]


def require_alike(these: Sequence[Tensor], those: Sequence[Tensor]) -> None:
    """Raise unless the two have the same dtypes and shapes, whatever is fed."""
    if [x.dtype for x in these] != [y.dtype for y in those]:
        raise VaryingShapeError(certain=True)
    differing = [(x.shape, y.shape) for x, y in zip(these, those, strict=True) if x.shape != y.shape]
    if differing:
        raise VaryingShapeError(certain=any(_surely_differ(*pair) for pair in differing))


def _surely_differ(a: Any, b: Any) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(isinstance(m - n, int) and m != n for m, n in zip(a, b, strict=True))


def suit_any_size(outputs: Sequence[Tensor], start: int) -> bool:
    """Return True if no symbolic size can make an op since `start` fail. False means that one might."""

    def is_opened(x: Tensor) -> bool:
        return x.body is not None and not x.attrs.get("#checks") and not _suits_any_size(x)

    graph = ow.walk(outputs, lambda x: () if x.serial <= start else x.sources() if is_opened(x) else x.inputs)
    return all(x.serial <= start or is_opened(x) or _suits_any_size(x) for x in graph)


def _suits_any_size(x: Tensor) -> bool:
    if x.op.kind == "region":
        regions = x.attrs.get("branches") or [x.attrs["body"]]
        scans_symbolic = x.op.name == "scan" and isinstance(x.attrs["length"], ow.Size)
        return not scans_symbolic and all(suit_any_size(r.outputs, r.step.serial) for r in regions)
    if x.op.kind in ("size", "output", "parameter") or all(map(waiting.is_fixed, (x, *x.inputs))):
        return True
    if x.op.kind == "elementwise" or (x.op is ow.broadcast_to and all(map(is_count, x.shape))):
        pairs = (pair for y in x.inputs for pair in zip(y.shape[::-1], x.shape[::-1], strict=False))
        return all(size in (1, result) for size, result in pairs)
    if x.op is ow.matmul:
        a, b = x.inputs
        return b.ndim == 2 and a.shape[-1] == b.shape[0]
    return x.op.name in _ANY_SIZE and x.op.plugin in ("array", "math")
