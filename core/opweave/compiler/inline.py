"""Builds the steps of one nest. A tensor that is stored is loaded, and any other is computed on the spot."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from opweave.compiler.borders import StandIns
from opweave.compiler.storage import is_literal
from opweave.compiler.views import seen_through
from opweave.dtypes import FLOAT32, computed_as, is_inexact, real_part
from opweave.graph.indices import (
    ALWAYS,
    ZERO,
    Axis,
    Index,
    Table,
    axes_of,
    minimum,
    offset_along,
    read,
    unravel,
)
from opweave.graph.keys import hash_key
from opweave.graph.memo import memoised
from opweave.graph.spec import broadcast_shapes, normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.buffers import Access, Buffer
from opweave.ir.nests import Nest
from opweave.ir.primitives import BARRIER, FINITE, GATHER, POSITIONS, View, broadcast_offset
from opweave.ir.steps import (
    Apply,
    BoundArgument,
    Cast,
    CheckFinite,
    Contract,
    IndexCheck,
    IndexValue,
    Literal,
    Load,
    Reduce,
    Scalar,
    Scan,
    Select,
    StepList,
    Store,
)
from opweave.kinds.elementwise import Elementwise
from opweave.kinds.reduction import Cumulative


class NestBuilder(StepList):
    def __init__(self, stored: Container[Tensor], buffers: Mapping[Tensor, Buffer]) -> None:
        super().__init__()
        self._stored, self._buffers = stored, buffers
        self.tensors: list[Tensor] = []
        self._known: dict[tuple[int, Index, Index], int] = {}
        self._stand_ins = StandIns()

    def storing(
        self, value: int, buffer: Buffer, axes: Sequence[Axis], reduction_axes: Sequence[Axis] = ()
    ) -> Nest:
        """Finish the nest by storing step `value` in each element of `buffer`."""
        reduces = reduction_axes and not any(isinstance(step, Scan) for step in self.steps)
        stored = [axis for axis in axes if axis not in reduction_axes] if reduces else axes
        self.add(Store(value, buffer, offset_along(stored), ALWAYS))
        return Nest(tuple(axes), tuple(sorted(reduction_axes)), tuple(self.steps), tuple(self.tensors))

    def value(self, tensor: Tensor, offset: Index, guard: Index) -> int:
        """Return the step for the element of `tensor` at `offset`. Outside `guard`, any value will do."""
        if (size := tensor.size) == 1:
            if is_literal(tensor):
                return self._literal(tensor.attrs["value"], tensor.dtype)
            offset, guard = ZERO, ALWAYS
        if tensor in self._stored:
            offset = self._stand_ins.restored(offset)
            safe = guard is ALWAYS or offset.within(size)
            return self.add(Load(self._buffers[tensor], offset, ALWAYS if safe else guard))
        key = tensor.serial, offset, guard
        if (found := self._known.get(key)) is None:
            found = self._known[key] = self.compute(tensor, offset, guard)
        return found

    def compute(self, node: Tensor, offset: Index, guard: Index) -> int:
        """Like `value`, but compute the element even if `node` is stored."""
        self.tensors.append(node)
        if node.op is BARRIER:
            return self.value(node.inputs[0], offset, guard)
        if isinstance(node.op, Elementwise):
            return self._apply(node, node.op, offset, guard)
        if node.op is FINITE:
            return self.add(CheckFinite(node.dtype, self.value(node.inputs[0], offset, guard)))
        if node.op is POSITIONS:
            index, _ = seen_through(self._view(View(node.shape, node.attrs["index"]), node.inputs), offset)
            index = self._stand_ins.restored(index)
            return self.add(IndexValue(index, node.attrs["check"] and IndexCheck(*node.attrs["check"])))
        assert node.op is GATHER, node
        x, *tables = node.inputs
        source, inside = seen_through(self._view(node.attrs["view"], tables), offset)
        if inside != ALWAYS and x not in self._stored:
            source = self._stand_ins.narrowed(source, inside)
        inside = self._stand_ins.restored(inside)
        value = self.value(x, source, minimum(guard, inside))
        if inside == ALWAYS:
            return value
        return self.add(Select(node.dtype, value, self._literal(node.attrs["fill"], node.dtype), inside))

    def contraction(self, node: Tensor) -> Nest:
        self.tensors.append(node)
        axes = axes_of(node.shape + node.attrs["summed"])
        left, right = map(Access, (self._buffers[x] for x in node.inputs), node.attrs["offsets"])
        value = self.add(Contract(node.dtype, left, right, computed_as(node.dtype), node.attrs.get("tiling")))
        return self.storing(value, self._buffers[node], axes, axes[node.ndim :])

    def reduction(self, node: Tensor) -> Nest:
        """Return the nest of a reduction or a scan."""
        self.tensors.append(node)
        op: Any = node.op.reduction if isinstance(node.op, Cumulative) else node.op
        shape = broadcast_shapes(*(x.shape for x in node.inputs))
        axes, dtype = axes_of(shape), computed_as(node.inputs[0].dtype)
        if 0 in shape:
            elements = [self._literal(0, x.dtype) for x in node.inputs]
        else:
            elements = self._operands(node.inputs, shape, offset_along(axes), ALWAYS)

        def call(function: Any, arguments: Sequence[int], result: np.dtype | None = None) -> int:
            return self.add(Apply(result, Scalar(op.name, function, dtype), tuple(arguments), ALWAYS))

        state = call(op.enter_function, elements) if op.enter_function else self._cast(elements[0], dtype)
        combine, start = (
            Scalar(op.name, op.function, dtype),
            op.start(dtype) if callable(op.start) else op.start,
        )
        if isinstance(node.op, Cumulative):
            value = self.add(Scan(state, combine, start, bool(node.attrs["reverse"])))
        else:
            value = self.add(Reduce(state, combine, start))
        value = (
            call(op.finish_function, [value], node.dtype)
            if op.finish_function
            else self._cast(value, node.dtype)
        )
        reduced = [axes[axis] for axis in normalize_axes(node.attrs["axis"], len(shape))]
        return self.storing(value, self._buffers[node], axes, reduced)

    def _view(self, view: View, tables: Sequence[Tensor]) -> View:
        return with_tables(view, [self._buffers[table] for table in tables])

    def _literal(self, value: Any, dtype: np.dtype) -> int:
        return self.add(Literal(dtype, np.asarray(value).astype(dtype, copy=False).tobytes()))

    def _cast(self, value: int, dtype: np.dtype) -> int:
        found = self.steps[value].dtype
        return value if found is not None and found == dtype else self.add(Cast(dtype, value))

    def _operands(
        self, inputs: Sequence[Tensor], shape: tuple[int, ...], offset: Index, guard: Index
    ) -> list[int]:
        return [
            self.value(x, offset if x.shape == shape else _operand_offset(x.shape, shape, offset), guard)
            for x in inputs
        ]

    def _apply(self, node: Tensor, op: Elementwise, offset: Index, guard: Index) -> int:
        given = [x.dtype for x in node.inputs]
        dtypes, scalar = _typed(op, *given, **node.attrs) if node.attrs else _typed_once(op, *given)
        arguments = self._operands(node.inputs, node.shape, offset, guard)
        if dtypes != given:
            arguments = list(map(self._cast, arguments, dtypes))
        bound = []
        for position, name in enumerate(op.parameters.attributes, len(arguments)):
            dtype = _attribute_dtype(node.attrs[name], op.parameters.defaults.get(name), scalar.dtype)
            if dtype is None:
                bound.append(BoundArgument(position, node.attrs[name]))
            else:
                arguments.append(self._literal(node.attrs[name], dtype))
        if bound:
            scalar = scalar._replace(bound=tuple(bound), bound_key=hash_key(tuple(map(tuple, bound))))
        return self.add(Apply(node.dtype, scalar, tuple(arguments), guard))


def _typed(op: Elementwise, /, *given: np.dtype, **attrs: Any) -> tuple[Sequence[np.dtype], Scalar]:
    """Return the dtypes that an op's inputs are cast to, and its function for those."""
    dtypes = [np.dtype(dtype) for dtype in op.types(*given, **attrs)][:-1]
    return dtypes, Scalar(op.name, op.function, computed_as(np.result_type(*dtypes)))


_typed_once = memoised(_typed)  # not with attributes, where 1 and 1.0 would be one key


@memoised
def _operand_offset(source: tuple[int, ...], shape: tuple[int, ...], offset: Index) -> Index:
    """Return where an operand of shape `source` has what it gives to the element of `shape` at `offset`."""
    if math.prod(source) in (math.prod(shape), 1):
        return offset
    return broadcast_offset(source, unravel(offset, shape))


def with_tables(view: View, buffers: Sequence[Buffer]) -> View:
    """Return `view` reading its index tensors from these buffers."""

    def attach(table: Table, offset: Index) -> Index:
        return read(table._replace(source=buffers[table.source]), offset)

    if not buffers:
        return view
    return View(view.shape, view.offset.substitute({}, attach), view.guard.substitute({}, attach))


def _attribute_dtype(value: Any, default: Any, literals: np.dtype) -> np.dtype | None:
    """Return the dtype in which a number reaches the kernel at run time. Other attributes are compiled in."""
    if isinstance(value, bool):
        return np.dtype(bool)
    if isinstance(value, float) or (isinstance(value, int) and isinstance(default, float)):
        return real_part(literals) if is_inexact(literals) else FLOAT32
    if isinstance(value, int):
        return np.dtype(np.int16 if abs(value) < 2**15 else np.int64)  # float32 * int16 is still float32
    return None
