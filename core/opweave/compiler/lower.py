"""Gives each stored tensor a buffer and a loop of its own, with the tensors that it reads computed inline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opweave.ir.nests import Buffer, Call, Fold, Nest, Scalar, Step, Steps
from opweave.compiler.pieces import pieces_among
from opweave.ir.program import Program
from opweave.compiler.rewriter import frozen
from opweave.compiler.storage import is_number, stored_tensors
from opweave.compiler.views import seen_through
from opweave.graph.indices import ALWAYS, ZERO, Axis, Index, Table, axes_of, minimum, offset_along, unravel
from opweave.graph.leaves import CONSTANT, FLOAT32, INPUT
from opweave.graph.node_type import OUTPUT
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.kinds.elementwise import Elementwise
from opweave.kinds.general import General
from opweave.ir.primitives import DOT, FINITE, GATHER, POSITIONS, SCATTER, View, broadcast_offset
from opweave.kinds.reduction import Cumulative, Reduction


def computed_as(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype == np.float16 else dtype


class Lowering:
    def __init__(self, program: Program, *, fuse: bool = True) -> None:
        self.order = walk(program.roots, lambda tensor: tensor.inputs)
        self._readers = Counter([*(x for node in self.order for x in node.inputs), *program.roots])
        self.pieces = pieces_among(self.order, self._readers)
        self.order = walk(program.roots, self._read_by)
        self.stored = stored_tensors(self.order, program.roots if fuse else self.order)
        self.buffers = {x: _buffer(x, "input", position) for position, x in enumerate(program.inputs)}
        self.copies: list[tuple[Tensor, Buffer]] = []
        self.in_place: set[Tensor] = set()
        self._output_buffers: dict[Tensor, dict[int, Buffer]] = {}
        for position, tensor in enumerate(program.outputs):
            self._deliver(tensor, _buffer(tensor, "result", position))
        for variable, tensor in program.updates:
            if not self._update_in_place(variable, tensor):
                self._deliver(tensor, _buffer(tensor, "update", variable))
        for node in reversed(self.order):
            self._place(node)

    def work(self) -> Iterator[Nest | Call]:
        """Every loop and call, each after those that write what it reads."""
        for node in self.order:
            if node in self.stored and node.op not in (INPUT, VARIABLE, CONSTANT, OUTPUT):
                yield from self._work_for(node)
        for tensor, buffer in self.copies:
            yield from self._copy(tensor, buffer)

    def _read_by(self, node: Tensor) -> tuple[Tensor, ...]:
        return node.inputs[1:] if self._ignores_base(node) else node.inputs

    def _ignores_base(self, node: Tensor) -> bool:
        """Whether this is a scatter of whose base nothing will be seen, as the first piece of a tensor is."""
        return node.op is SCATTER and bool(self.pieces.get(node) or node.attrs.get("rest_unread"))

    def _deliver(self, tensor: Tensor, buffer: Buffer) -> None:
        if tensor in self.buffers or tensor.op in (VARIABLE, CONSTANT) or tensor in self.in_place:
            self.copies.append((tensor, buffer))
        else:
            self.buffers[tensor] = buffer

    def _update_in_place(self, variable: Tensor, tensor: Tensor) -> bool:
        """Scatters into a variable's own value touch only their places, if nothing else reads the result."""
        chain = []
        while tensor.op is SCATTER and self._readers[tensor] == 1:
            chain.append(tensor)
            tensor = tensor.inputs[0]
        if tensor is not variable or not chain or chain[0] in self.pieces:
            return False
        self.buffers.setdefault(variable, _buffer(variable, "variable", variable))
        self.in_place.update(chain)
        self.buffers.update(dict.fromkeys(chain, self.buffers[variable]))
        return True

    def _place(self, node: Tensor) -> None:
        if node not in self.stored or node.specs is not None:
            return
        if node not in self.buffers:
            role, owner = ("variable", node) if node.op is VARIABLE else ("work", None)
            self.buffers[node] = _buffer(
                node, *(("constant", node.attrs["value"]) if node.op is CONSTANT else (role, owner))
            )
        if node.op is OUTPUT:
            self._output_buffers.setdefault(node.inputs[0], {})[node.attrs["index"]] = self.buffers[node]
        if node.op is SCATTER and node not in self.in_place and not self._ignores_base(node):
            base = node.inputs[0]
            if (
                base in self.stored
                and self._readers[base] == 1
                and base.op not in (INPUT, VARIABLE, CONSTANT)
            ):
                self.buffers[base] = self.buffers[node]

    def _work_for(self, node: Tensor) -> Iterator[Nest | Call]:
        if isinstance(node.op, General):
            yield self._call(node, node.op)
        elif node.op is SCATTER:
            yield from self._scatter(node)
        else:
            loop = _Loop(self)
            if isinstance(node.op, Reduction | Cumulative):
                yield loop.fold(node)
            elif node.op is DOT:
                axes = axes_of(node.shape + node.attrs["summed"])
                detail = (*(self.buffers[x] for x in node.inputs), node.attrs.get("tiling"))
                loop.tensors.append(node)
                value = loop.steps.add(Step("dot", node.dtype, (), node.attrs["offsets"], detail))
                yield loop.stored(value, self.buffers[node], axes, axes[node.ndim :])
            else:
                axes = axes_of(node.shape)
                yield loop.stored(loop.compute(node, offset_along(axes), ALWAYS), self.buffers[node], axes)

    def _call(self, node: Tensor, op: General) -> Call:
        specs = [*(node.specs or (node.spec,)), *op.scratch_specs(node.inputs, node.attrs)]
        used = {0: self.buffers[node]} if node.specs is None else self._output_buffers.get(node, {})
        outputs = [
            used.get(i) or Buffer(int(np.prod(s.shape)), s.dtype, tensor=node) for i, s in enumerate(specs)
        ]
        shapes = (*(x.shape for x in node.inputs), *(spec.shape for spec in specs))
        return Call(node, tuple(self.buffers[x] for x in node.inputs), tuple(outputs), shapes)

    def _copy(self, tensor: Tensor, buffer: Buffer) -> Iterator[Nest]:
        if tensor.size:
            loop, axes = _Loop(self), axes_of(tensor.shape)
            yield loop.stored(loop.value(tensor, offset_along(axes), ALWAYS), buffer, axes)

    def _scatter(self, node: Tensor) -> Iterator[Nest]:
        base, values, *tables = node.inputs
        view, target = node.attrs["view"], self.buffers[node]
        if self.buffers.get(base) is not target and node not in self.pieces and not self._ignores_base(node):
            yield from self._copy(base, target)
        if node in self.in_place:
            # What it writes, and where, is settled before any variable changes.
            settled = [_buffer(x, "work", None) for x in (values, *tables)]
            for x, buffer in zip((values, *tables), settled, strict=True):
                yield from self._copy(x, buffer)
        loop, axes = _Loop(self), axes_of(view.shape)
        loop.tensors.append(node)
        if node in self.in_place:
            value = loop.steps.add(Step("load", values.dtype, (), (offset_along(axes), ALWAYS), settled[0]))
            places = _with_tables(view, settled[1:])
        else:
            value = loop.value(values, offset_along(axes), ALWAYS)
            places = _with_tables(view, [self.buffers[table] for table in tables])
        loop.steps.add(
            Step(
                "store",
                node.dtype,
                (value,),
                (places.offset, places.guard),
                (target, "set" if node in self.pieces else node.attrs["mode"]),
            )
        )
        yield Nest(
            axes,
            frozenset(),
            tuple(loop.steps.list),
            tuple(loop.tensors),
            in_place=node in self.in_place,
            piece=node in self.pieces,
        )


def _buffer(tensor: Tensor, role: str, owner: Any) -> Buffer:
    return Buffer(tensor.size, tensor.dtype, role, owner, tensor)


def _with_tables(view: View, buffers: Sequence[Buffer]) -> View:
    def attach(table: Table) -> Table:
        return table._replace(source=buffers[table.source])

    return (
        View(view.shape, view.offset.substitute({}, attach), view.guard.substitute({}, attach))
        if buffers
        else view
    )


class _Loop:
    """The steps of one loop."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.steps = lowering, Steps()
        self.tensors: list[Tensor] = []
        self._known: dict[tuple[int, Index, Index], int] = {}

    def stored(self, value: int, buffer: Buffer, axes: Sequence[Axis], folded: Sequence[Axis] = ()) -> Nest:
        offset = offset_along([axis for axis in axes if axis not in folded])
        self.steps.add(Step("store", buffer.dtype, (value,), (offset, ALWAYS), (buffer, "set")))
        return Nest(tuple(axes), frozenset(folded), tuple(self.steps.list), tuple(self.tensors))

    def value(self, tensor: Tensor, offset: Index, guard: Index) -> int:
        """The step for the element of `tensor` at `offset`. Outside `guard`, any value will do."""
        if is_number(tensor):
            return self.number(tensor.attrs["value"], tensor.dtype)
        if tensor.size == 1:
            offset, guard = ZERO, ALWAYS
        if tensor in self.lowering.stored:
            safe = ALWAYS if offset.within(tensor.size) else guard
            return self.steps.add(
                Step("load", tensor.dtype, (), (offset, safe), self.lowering.buffers[tensor])
            )
        key = tensor.serial, offset, guard
        if key not in self._known:
            self._known[key] = self.compute(tensor, offset, guard)
        return self._known[key]

    def number(self, value: Any, dtype: np.dtype) -> int:
        return self.steps.add(Step("constant", dtype, detail=np.asarray(value).astype(dtype).tobytes()))

    def cast(self, value: int, dtype: np.dtype) -> int:
        found = self.steps.list[value].dtype
        return (
            value if found is not None and found == dtype else self.steps.add(Step("cast", dtype, (value,)))
        )

    def compute(self, node: Tensor, offset: Index, guard: Index) -> int:
        self.tensors.append(node)
        if isinstance(node.op, Elementwise):
            return self._apply(node, node.op, offset, guard)
        if node.op is FINITE:
            return self.steps.add(Step("finite", node.dtype, (self.value(node.inputs[0], offset, guard),)))
        if node.op is POSITIONS:
            view = View(node.shape, node.attrs["index"])
            index, _ = seen_through(
                _with_tables(view, [self.lowering.buffers[x] for x in node.inputs]), offset
            )
            return self.steps.add(Step("index", node.dtype, (), (index,), node.attrs["check"]))
        assert node.op is GATHER, node
        x, *tables = node.inputs
        view = _with_tables(node.attrs["view"], [self.lowering.buffers[table] for table in tables])
        source, inside = seen_through(view, offset)
        value = self.value(x, source, minimum(guard, inside))
        if inside == ALWAYS:
            return value
        return self.steps.add(
            Step("select", node.dtype, (value, self.number(node.attrs["fill"], node.dtype)), (inside,))
        )

    def _operands(
        self, inputs: Sequence[Tensor], shape: tuple[int, ...], offset: Index, guard: Index
    ) -> list[int]:
        size = int(np.prod(shape))
        point = unravel(offset, shape) if any(1 < x.size < size for x in inputs) else []
        offsets = [offset if x.size in (size, 1) else broadcast_offset(x.shape, point) for x in inputs]
        return [self.value(x, place, guard) for x, place in zip(inputs, offsets, strict=True)]

    def _apply(self, node: Tensor, op: Elementwise, offset: Index, guard: Index) -> int:
        dtypes = op.dtypes(node.inputs, node.attrs)
        args = list(map(self.cast, self._operands(node.inputs, node.shape, offset, guard), dtypes))
        literals = computed_as(np.result_type(*dtypes[:-1]))
        bound = []
        for position, name in enumerate(op.parameters.attributes, len(args)):
            dtype = _attribute_dtype(node.attrs[name], op.parameters.defaults.get(name), literals)
            if dtype is None:
                bound.append((position, node.attrs[name]))
            else:
                args.append(self.number(node.attrs[name], dtype))
        scalar = Scalar(op.name, op.function, literals, tuple(bound), frozen(tuple(bound)))
        return self.steps.add(Step("apply", node.dtype, tuple(args), (guard,), scalar))

    def fold(self, node: Tensor) -> Nest:
        self.tensors.append(node)
        running = isinstance(node.op, Cumulative)
        op: Any = node.op.reduction if isinstance(node.op, Cumulative) else node.op
        shape = broadcast_shapes(*(x.shape for x in node.inputs))
        axes = axes_of(shape)
        folded = [axes[axis] for axis in normalize_axes(node.attrs["axis"], len(shape))]
        if 0 in shape:
            elements = [self.number(0, x.dtype) for x in node.inputs]
        else:
            elements = self._operands(node.inputs, shape, offset_along(axes), ALWAYS)
        dtype = computed_as(node.inputs[0].dtype)

        def call(function: Any, args: Sequence[int], result: Any = None) -> int:
            return self.steps.add(
                Step("apply", result, tuple(args), (ALWAYS,), Scalar(op.name, function, dtype))
            )

        state = call(op.enter_function, elements) if op.enter_function else self.cast(elements[0], dtype)
        start = op.start(dtype) if callable(op.start) else op.start
        value = self.steps.add(
            Step("fold", None, (state,), (), Fold(Scalar(op.name, op.function, dtype), start, running))
        )
        value = (
            call(op.finish_function, [value], node.dtype)
            if op.finish_function
            else self.cast(value, node.dtype)
        )
        nest = self.stored(value, self.lowering.buffers[node], axes, () if running else folded)
        return Nest(
            nest.axes,
            frozenset(folded),
            nest.steps,
            nest.tensors,
            backwards=running and node.attrs["reverse"],
        )


def _attribute_dtype(value: Any, default: Any, literals: np.dtype) -> np.dtype | None:
    """The dtype in which a number reaches the kernel, at run time. Any other attribute is compiled in."""
    if isinstance(value, bool):
        return np.dtype(bool)
    if isinstance(value, float) or (isinstance(value, int) and isinstance(default, float)):
        return literals if literals.kind == "f" else np.dtype("f8" if literals == np.complex128 else "f4")
    if isinstance(value, int):
        return np.dtype(np.int16 if abs(value) < 2**15 else np.int64)  # float32 * int16 is still float32
    return None
