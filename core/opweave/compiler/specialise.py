"""Turns the graph as written into a program for one set of feed shapes.

Where a shape depends on a value, specialising stops with a `GraphBreak`. The caller computes the value and
goes on with a copy of the specialiser that knows it. Each such stop ends a segment of the plan.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.compiler.carrying import worth_carrying
from opweave.compiler.rewriter import Rewriter, key_of
from opweave.errors import FeedError, ShapeError
from opweave.graph.dynamic import current, dynamic_in, is_dynamic, need_values
from opweave.graph.leaves import CONSTANT, INPUT, SIZE
from opweave.graph.memo import memoised
from opweave.graph.node_type import NodeType, bundle, results
from opweave.graph.sizes import Computed, Measured, Unknown, resolve
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.program import Program
from opweave.ir.regions import is_region
from opweave.kinds.regions import RegionOp
from opweave.randomness.seeds import RandomStream


class GraphBreak(Exception):  # noqa: N818 (it is no error)
    """Specialising needs the value of `tensor`, or the shapes of its results if it stands for a `host` op."""

    def __init__(self, tensor: Tensor, *, host: Tensor | None = None, wanted: Tensor | None = None) -> None:
        """`host` and `wanted` are the tensors of the graph that `tensor` was made for."""
        self.tensor, self.host, self.wanted = tensor, host, host if wanted is None else wanted
        self.needs = (tensor,) if host is None else tensor.inputs
        self.carried: list[Tensor] = []  # computed on the way, and handed to the later segments
        self.only_sizes = False  # what is wanted follows from sizes alone, so its segment takes no feeds
        self.signature: Hashable = None  # equal for two plans' graph breaks that are sure to give the same

    def run_host(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        op: Any = self.tensor.op
        specs = self.tensor.specs or (self.tensor.spec,)
        if self.has_dynamic_sizes:
            specs = tuple(Spec(spec.shape and map(current, spec.shape), spec.dtype) for spec in specs)
        return op.run_on_host(arrays, self.tensor.attrs, specs)

    @functools.cached_property
    def has_dynamic_sizes(self) -> bool:
        return any(is_dynamic(n) for y in self.tensor.specs or (self.tensor,) for n in y.shape or ())


class Specialiser(Rewriter):
    batched = False  # what it makes will be batched by a `vmap`
    replaying = False  # what it makes has run before, and must not have its effects again

    def __init__(
        self, inputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], sizes: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.sizes = sizes
        self.values: dict[Tensor, np.ndarray] = {}
        self.elements: dict[Tensor, Sequence[Any]] = {}  # of those values, where they may be dynamic
        self.earlier: dict[Tensor, Tensor] = {}  # nodes that an earlier segment ran, and their stand-ins
        self.inputs: tuple[Tensor, ...] = ()
        for tensor, shape in zip(inputs, shapes, strict=True):
            self.done[tensor] = self._new_input(Spec(shape, tensor.dtype))

    def specialise(self, written: Program, *, draws: bool = False) -> Program:
        """With `draws`, the program also advances the streams that composites which waited have read."""
        program = self.program(written)
        updates = dict(program.updates)
        for stream in [t for t in self.done if isinstance(t, RandomStream)]:
            if draws and stream not in updates:
                updates[stream] = self.rewrite(stream.advanced())
            if stream.shift and stream in updates:
                updates[stream] = _shifted(updates[stream], -stream.shift)
        program = dataclasses.replace(program, updates=tuple(updates.items()))
        for variable, new in program.updates:
            if new.spec != variable.spec:  # only if a shape rule was wrong, but it would write past a buffer
                raise ShapeError(f"the new value of {variable!r} turned out as {new.shape} {new.dtype}")
        return self._without_earlier_segments(dataclasses.replace(program, inputs=self.inputs))

    def segment(self, graph_break: GraphBreak, written: Program | None) -> Program:
        """Return the program that gives what is wanted, and then what later segments take over.

        That is the results of its host ops, and whatever is dear and the rest of `written` reads.
        """
        order = walk(graph_break.needs, lambda tensor: () if tensor in self.earlier else tensor.inputs)
        if last := max((t.serial for t in order if t.op.effectful and t not in self.earlier), default=0):
            before = [
                t for t, found in self.done.items() if found is t and t.op.effectful and t.serial < last
            ]
            order = walk([*graph_break.needs, *before], lambda t: () if t in self.earlier else t.inputs)
        graph_break.carried = [
            t for t in order if (t.op.kind == "host" or t.op.effectful) and t not in self.earlier
        ]
        if written is not None:
            graph_break.carried += worth_carrying(
                self._read_later(written), order, {*self.earlier, *graph_break.carried}
            )
        origins = [
            x if (x := t.info.written) is not None and self.done.get(x) is t else t
            for t in graph_break.carried
        ]
        wanted = graph_break.tensor if graph_break.wanted is None else graph_break.wanted
        graph_break.signature = tuple([t.serial for t in (wanted, *origins)])
        carried = [y for node in graph_break.carried for y in (results(node) if node.specs else (node,))]
        graph_break.only_sizes = graph_break.host is None and not any(
            t in self.earlier or t.op.kind in ("input", "variable", "host") or t.op.effectful for t in order
        )
        inputs = () if graph_break.only_sizes else self.inputs
        return self._without_earlier_segments(Program(inputs, (*graph_break.needs, *carried)))

    def _read_later(self, written: Program) -> list[Tensor]:
        """Return what it has made of the tensors that the part of the graph which is still to do reads."""
        reached = walk(written.roots, lambda t: () if t in self.done else t.sources())
        return [self.done[tensor] for tensor in reached if tensor in self.done]

    def knowing_value(
        self, graph_break: GraphBreak, value: np.ndarray, elements: Sequence[Any] | None = None
    ) -> Specialiser:
        """Return a copy that can go on, with the wanted value. Its `elements` may be dynamic sizes."""
        known = self._past(graph_break)
        known.values[graph_break.tensor] = value
        if elements is not None:
            known.elements[graph_break.tensor] = elements
        return known

    def knowing_shapes(self, graph_break: GraphBreak, shapes: Sequence[tuple[int, ...]]) -> Specialiser:
        """Return a copy that can go on. The host op's results, of these shapes, become further inputs."""
        assert graph_break.host is not None
        known, node = self._past(graph_break), graph_break.tensor
        specs = [Spec(shape, y.dtype) for shape, y in zip(shapes, node.specs or (node.spec,), strict=True)]
        found = known.replaced[graph_break.host] = known._inputs_for(node, specs)
        known.by_key[key_of(node.op, node.inputs, node.attrs)] = (
            found  # an equal op needs no break of its own
        )
        return known

    def _past(self, graph_break: GraphBreak) -> Specialiser:
        known = copy.copy(self)
        for name in ("done", "replaced", "by_key", "values", "elements", "earlier"):
            setattr(known, name, dict(getattr(self, name)))
        for node in graph_break.carried:
            known.earlier[node] = known._inputs_for(node, node.specs or (node.spec,))
        return known

    def _inputs_for(self, node: Tensor, specs: Sequence[Spec]) -> Tensor:
        inputs = [self._new_input(spec) for spec in specs]
        return inputs[0] if node.specs is None else bundle(inputs)

    def _without_earlier_segments(self, program: Program) -> Program:
        if not self.earlier:
            return program
        rewriter = Rewriter()
        rewriter.done.update({node: rewriter.rewrite(stand_in) for node, stand_in in self.earlier.items()})
        return rewriter.program(program)

    def shapes(self) -> dict[Tensor, tuple[int, ...]]:
        """Return the shape that each tensor of the written graph has here."""
        return {
            t: found.shape for t, found in self.done.items() if t.info.written is None and t.specs is None
        }

    def leaf(self, tensor: Tensor) -> Tensor:
        if tensor.op is INPUT:
            raise FeedError(f"input {tensor.name!r} is needed, but is not among the function's inputs")
        if isinstance(tensor, RandomStream) and tensor.shift:
            tensor = _shifted(tensor, tensor.shift)
            self.done[tensor] = tensor
        return tensor

    def resolved(self, value: Any) -> Any:
        return resolve(value, self._lookup)

    def expansion(self, op: NodeType, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor | None:
        if op.batches_unlowered and not self.batched:
            return op.expand(inputs, attrs)
        if not isinstance(op, RegionOp):
            return super().expansion(op, inputs, attrs)
        return op.specialised(self, inputs, attrs)

    def value_of(self, tensor: Tensor, wanted: Tensor | None = None) -> np.ndarray:
        """Return the value of a tensor that it has made, or stop so that the caller can compute it."""
        value = tensor.attrs["value"] if tensor.op is CONSTANT else self.values.get(tensor)
        if value is None:
            raise GraphBreak(tensor, wanted=wanted)
        if wanted is None:
            need_values(self.elements.get(tensor, ()))
        return value

    def primitive(self, tensor: Tensor, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor:
        node = super().primitive(tensor, inputs, attrs)
        if node.op.kind == "host":
            need_values(attrs.values())
        if node.shape and node.inputs and node.shape == node.inputs[0].shape:  # checked when that was made
            return node
        shapes = [spec.shape for spec in node.specs or (node,)]
        if not all(map(_is_known, shapes)):
            if node.op.kind != "host":
                raise ValueError("the shape rule leaves a size unknown, which only a host op's may")
            raise GraphBreak(node, host=tensor)
        if not is_region(node) and any(map(_is_too_large, shapes)):
            raise ValueError("the result has more elements than an index of 64 bits can reach")
        return node

    def _new_input(self, spec: Spec) -> Tensor:
        tensor = Tensor(INPUT, (), {}, spec)
        self.inputs = (*self.inputs, tensor)
        self.done[tensor] = tensor
        return tensor

    def _lookup(self, unknown: Unknown) -> Any:
        if isinstance(unknown, Measured):
            return self.done[unknown.tensor].shape[unknown.axis]
        if not isinstance(unknown, Computed):
            if unknown.name not in self.sizes:
                raise ValueError(f"no input of this function has the size {unknown.name!r}")
            return self.sizes[unknown.name]
        source, found = unknown.tensor, self.done[unknown.tensor]
        while source.body is not None or (source in self.replaced and source.op is not SIZE):
            source = source.body if source.body is not None else self.replaced[source]
            if source in self.done and self.done[source] is source:
                break
        elements: Sequence[Any]
        if source.op is SIZE and dynamic_in(sizes := [self.resolved(source.attrs["value"])]):
            elements, shape = sizes[0] if type(sizes[0]) is tuple else sizes, found.shape
        else:
            value = self.value_of(found, unknown.tensor)
            elements, shape = self.elements.get(found) or value.ravel().tolist(), value.shape
        return _nested(elements, shape) if unknown.position is None else elements[unknown.position]


@memoised
def _is_known(shape: tuple[Any, ...] | None) -> bool:
    return shape is not None and all(isinstance(size, int) for size in shape)


@memoised
def _is_too_large(shape: tuple[int, ...]) -> bool:
    return math.prod(filter(None, shape)) >= 2**63


def _nested(elements: Sequence[Any], shape: Sequence[int]) -> Any:
    if not shape:
        return elements[0]
    step = math.prod(shape[1:])
    return tuple(_nested(elements[n * step : (n + 1) * step], shape[1:]) for n in range(shape[0]))


def _shifted(state: Tensor, shift: int) -> Tensor:
    """Return a stream's key and count with `shift` added to the key, in primitives."""
    rewriter = Rewriter()
    rewriter.done[state] = state
    return rewriter.rewrite(state + np.array([shift % 2**64, 0], np.uint64))
