"""Gives each stored tensor a buffer and a nest of its own, with the tensors that it reads computed inline."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opweave.compiler.inline import NestBuilder, with_tables
from opweave.compiler.overwriting import Overwriting
from opweave.compiler.pieces import pieces_among
from opweave.compiler.storage import stored_tensors
from opweave.graph.indices import ALWAYS, axes_of, offset_along
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import VARIABLE, Variable
from opweave.ir.buffers import Buffer, Constant, Current, Input, Result, Update
from opweave.ir.nests import Block, Item, Nest, OpCall
from opweave.ir.primitives import DOT, SCATTER, scatter_chain
from opweave.ir.program import Program
from opweave.ir.regions import is_region
from opweave.ir.steps import Load, Store
from opweave.kinds.general import General
from opweave.kinds.reduction import Cumulative, Reduction

_LEAVES = (INPUT, VARIABLE, CONSTANT)
_REDUCERS = Reduction | Cumulative


def lower_to_nests(
    program: Program, *, inline: bool = True, shared: Mapping[int, int] | None = None
) -> Block:
    """Without `inline`, every tensor is stored. `shared` maps outputs to inputs that they overwrite."""
    lowering = _Lowering(program, inline, shared or {})
    return Block(tuple(lowering.items()), tuple(lowering.outputs))


class _Lowering:
    def __init__(self, program: Program, inline: bool, shared: Mapping[int, int]) -> None:
        order = program.order
        scatters = [node for node in order if node.op is SCATTER]
        self._readers = program.readers(order if scatters else ())  # only scatters ask
        chained = {node for output in shared for node in scatter_chain(program.outputs[output]).links}
        self._pieces = pieces_among([node for node in scatters if node not in chained], self._readers)
        needed: Sequence[Tensor] = order
        if any(map(self._ignores_base, scatters)):
            needed = walk(program.roots, lambda node: node.inputs[self._ignores_base(node) :])
        overwriting = Overwriting(program, shared, needed)
        self._order = overwriting.order
        self._overwriters = {link.writer for links in overwriting.chains.values() for link in links}
        self._stored = stored_tensors(needed, (*program.roots, *overwriting.readers) if inline else needed)
        self._last_copies: list[tuple[Buffer, Buffer]] = []  # to a shared buffer, once nothing reads it
        self._buffers = {x: Buffer.of(x, Input(position)) for position, x in enumerate(program.inputs)}
        self._copies: list[tuple[Tensor, Buffer]] = []
        self._in_place: set[Tensor] = set()
        self._result_buffers: dict[Tensor, dict[int, Buffer]] = {}  # of an op with several, by position
        self.outputs: list[Buffer] = []
        for position, links in overwriting.chains.items():
            memory = self._buffers[program.inputs[shared[position]]]
            self._buffers.update({link.after: memory for link in links})
        for position, tensor in enumerate(program.outputs):
            if position not in shared:
                self._deliver(tensor, Buffer.of(tensor, Result(position)))
            elif position not in overwriting.chains:
                self._deliver(tensor, apart := Buffer.of(tensor))
                self._last_copies.append((apart, self._buffers[program.inputs[shared[position]]]))
        for variable, tensor in program.updates:
            if not self._update_in_place(variable, tensor):
                self._deliver(tensor, Buffer.of(tensor, Update(variable)))
        for node in reversed(self._order):
            if node in self._stored and node.specs is None:
                self._give_buffer(node)

    def items(self) -> Iterator[Item]:
        for node in self._order:
            if node in self._stored and node.op not in _LEAVES and node.op is not OUTPUT:
                for item in self._items_for(node):
                    yield replace(item, overwrites=True) if node in self._overwriters else item
        for tensor, buffer in self._copies:
            yield from self._copy(tensor, buffer)
        for source, buffer in self._last_copies:
            builder, axes = self._builder(), axes_of((buffer.size,))
            copy = builder.storing(builder.add(Load(source, offset_along(axes), ALWAYS)), buffer, axes)
            yield replace(copy, overwrites=True)

    def _ignores_base(self, node: Tensor) -> bool:
        """Say whether nothing will be seen of a scatter's base, as for the first piece of a tensor."""
        return node.op is SCATTER and bool(self._pieces.get(node) or node.attrs.get("rest_unread"))

    def _deliver(self, tensor: Tensor, buffer: Buffer) -> None:
        self.outputs.append(buffer)
        if tensor in self._buffers or tensor.op in _LEAVES:
            self._copies.append((tensor, buffer))
        else:
            self._buffers[tensor] = buffer

    def _update_in_place(self, variable: Variable, new: Tensor) -> bool:
        """Scatters into a variable's own value touch only their places, if nothing else reads the result."""
        chain = scatter_chain(new, lambda link: self._readers[link] == 1)
        if chain.base is not variable or not chain.links or new in self._pieces:
            return False
        buffer = self._buffers.setdefault(variable, Buffer.of(variable, Current(variable)))
        self._in_place.update(chain.links)
        self._buffers.update(dict.fromkeys(chain.links, buffer))
        return True

    def _give_buffer(self, node: Tensor) -> None:
        if node not in self._buffers:
            if isinstance(node, Variable):
                self._buffers[node] = Buffer.of(node, Current(node))
            else:
                self._buffers[node] = Buffer.of(
                    node, Constant(node.attrs["value"]) if node.op is CONSTANT else None
                )
        if node.op is OUTPUT:
            self._result_buffers.setdefault(node.inputs[0], {})[node.attrs["index"]] = self._buffers[node]
        if node.op is SCATTER and node not in self._in_place and not self._ignores_base(node):
            base = node.inputs[0]
            if base in self._stored and self._readers[base] == 1 and base.op not in _LEAVES:
                self._buffers[base] = self._buffers[node]  # the scatter goes on where its base was computed

    def _builder(self) -> NestBuilder:
        return NestBuilder(self._stored, self._buffers)

    def _items_for(self, node: Tensor) -> Iterator[Item]:
        if isinstance(node.op, General) or is_region(node):
            yield self._call(node)
        elif isinstance(node.op, _REDUCERS):
            yield self._builder().reduction(node)
        elif node.op is DOT:
            yield self._builder().contraction(node)
        elif node.op is SCATTER:
            yield from self._scatter(node)
        else:
            builder, axes = self._builder(), axes_of(node.shape)
            yield builder.storing(
                builder.compute(node, offset_along(axes), ALWAYS), self._buffers[node], axes
            )

    def _call(self, node: Tensor) -> OpCall:
        specs = [*(node.specs or (node.spec,))]
        shapes = [x.shape for x in node.inputs] + [spec.shape for spec in specs]
        inputs = [self._buffers[x] for x in node.inputs]
        if isinstance(node.op, General):
            scratch = node.op.scratch_specs(node.inputs, node.attrs)
            shapes = node.op.kernel_shapes(node.inputs, specs) + [spec.shape for spec in scratch]
            specs += scratch
            for table in node.op.table_arrays(node.inputs, node.attrs):
                shapes.insert(len(inputs), table.shape)
                inputs.append(Buffer(table.size, table.dtype, Constant(table), node))
        used = {0: self._buffers[node]} if node.specs is None else self._result_buffers.get(node, {})
        outputs = [
            used.get(i) or Buffer(math.prod(s.shape), s.dtype, tensor=node) for i, s in enumerate(specs)
        ]
        return OpCall(node, tuple(inputs), tuple(outputs), tuple(shapes))

    def _copy(self, tensor: Tensor, buffer: Buffer) -> Iterator[Nest]:
        if tensor.size:
            builder, axes = self._builder(), axes_of(tensor.shape)
            yield builder.storing(builder.value(tensor, offset_along(axes), ALWAYS), buffer, axes)

    def _scatter(self, node: Tensor) -> Iterator[Nest]:
        base, values, *tables = node.inputs
        view, target = node.attrs["view"], self._buffers[node]
        in_place, piece = node in self._in_place, node in self._pieces
        if self._buffers.get(base) is not target and not piece and not self._ignores_base(node):
            yield from self._copy(base, target)
        builder, axes = self._builder(), axes_of(view.shape)
        builder.tensors.append(node)
        if in_place:
            # What it writes, and where, is settled before any variable changes.
            settled, *table_buffers = buffers = list(map(Buffer.of, (values, *tables)))
            for x, buffer in zip((values, *tables), buffers, strict=True):
                yield from self._copy(x, buffer)
            value = builder.add(Load(settled, offset_along(axes), ALWAYS))
        else:
            value = builder.value(values, offset_along(axes), ALWAYS)
            table_buffers = [self._buffers[table] for table in tables]
        places = with_tables(view, table_buffers)
        builder.add(
            Store(value, target, places.offset, places.guard, node.attrs["mode"] == "add" and not piece)
        )
        yield Nest(axes, (), tuple(builder.steps), tuple(builder.tensors), in_place=in_place, piece=piece)
