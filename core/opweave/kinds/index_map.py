"""Ops that only move elements, and the scatters that are their gradients."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from opweave.dtypes import is_integer
from opweave.errors import ShapeError
from opweave.graph import indices
from opweave.graph.arrays import cast_within_kind
from opweave.graph.bounds import at_most
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, NEVER, Axis, Index, Table, along, axes_of
from opweave.graph.leaves import CONSTANT, as_tensor
from opweave.graph.node_type import NodeType
from opweave.graph.source_info import here
from opweave.graph.spec import Spec, broadcast_shapes
from opweave.graph.tensor import Tensor
from opweave.ir import primitives
from opweave.ir.primitives import POSITIONS, View, filled, view_over
from opweave.kinds.op import Attrs, Inputs, Op, decorator, explained, waits_for_feeds
from opweave.kinds.subscripts import Element, Operand, Subscript, subscripts
from opweave.modes import threshold
from opweave.registry import core_ops

LINEAR = "#linear"  # an attribute: fill with zero, as the map does where it stands in a gradient
_MANY_ROWS, _MAX_RUNS = threshold(256, small=3), 5


class IndexMap(Op):
    kind = "index map"

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        self.scatters = {mode: Scatter(self, mode) for mode in ("gradient", "add", "set")}
        self.derived = self.scatters

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        return tuple(as_tensor(value) if i == 0 else _as_table(value) for i, value in enumerate(values))

    def declare(self, inputs: Inputs, attrs: Attrs) -> tuple[tuple[Any, ...], Callable[..., Any]]:
        operands = [Operand(tensor, max(i - 1, 0), table=i > 0) for i, tensor in enumerate(inputs)]
        match self.invoke(self.function, operands, attrs):
            case (shape, element) if callable(element):
                return Spec(shape, bool).shape, element
        raise TypeError("its function must return the result's shape and a function of indices")

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return Spec(self.declare(inputs, attrs)[0], inputs[0].dtype if inputs else np.int64)

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        shape, function = self.declare(inputs, attrs)
        if math.prod(shape) == 0:
            return filled(shape, 0, inputs[0].dtype if inputs else np.dtype(np.int64))
        element = function(*subscripts(shape))
        if isinstance(element, Subscript) and not inputs:
            return POSITIONS.apply((), {"shape": shape, "index": element.index, "check": None})
        if (joined := _in_runs(self.name, inputs[0], shape, element)) is not None:
            return joined
        fill = 0 if attrs.get(LINEAR) else getattr(element, "fill", 0)
        view, tables = checked_view(self.name, shape, element, inputs[1:])
        if view.guard == NEVER:
            return filled(shape, fill, inputs[0].dtype)
        return primitives.gather(inputs[0], view, tables, fill)

    @property
    def differentiable(self) -> bool:
        return True

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        if self.gradient_rule is not None:
            return super().backward(node, upstream)
        x, *tables = node.inputs
        return [self.scatters["gradient"].apply((x, upstream, *tables), node.attrs), *[None] * len(tables)]

    def adjoint(self, like: Any, values: Any, *args: Any, **attrs: Any) -> Tensor:
        """The gradient of `op(like, *args, **attrs)` for upstream `values`. `like` gives only a shape."""
        return self.scatters["gradient"].call(like, values, args, attrs)

    def add_into(self, base: Any, values: Any, *args: Any, **attrs: Any) -> Tensor:
        """`base` with `values` added at the places that `op(base, *args, **attrs)` reads."""
        return self.scatters["add"].call(base, values, args, attrs)

    def set_into(self, base: Any, values: Any, *args: Any, **attrs: Any) -> Tensor:
        """`base` with `values` written at the places that `op(base, ...)` reads. The last write wins."""
        return self.scatters["set"].call(base, values, args, attrs)


class Scatter(NodeType):
    """An index map run backwards: inputs are the base, the values, and the map's index tensors.

    In a gradient the base gives only its shape, and the values are added to zeros.
    """

    kind = "scatter"

    def __init__(self, map: IndexMap, mode: str) -> None:
        self.map, self.mode, self.name = map, mode, f"{map.name}_{mode}"
        self.origin = mode, map

    @property
    def plugin(self) -> str | None:
        return self.map.plugin

    def call(self, base: Any, values: Any, args: Sequence[Any], keywords: Attrs) -> Tensor:
        inputs: Inputs = ()
        try:
            arguments, attrs = self.map.parameters.bind((base, *args), keywords)
            base, *tables = self.map.convert(arguments, attrs)
            known = isinstance(values, Tensor) and values.op is CONSTANT
            if known and is_integer(values.dtype) and is_integer(base.dtype):  # they must not wrap around
                values = cast_within_kind(values.attrs["value"], base.dtype)
            inputs = (base, as_tensor(values, base.dtype), *tables)
            if not waits_for_feeds(inputs, attrs):
                self._fit(inputs[1], self.map.apply((base, *tables), attrs).shape)
            return self.apply(inputs, attrs)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise explained(error, self, inputs, {}) from None

    @staticmethod
    def _fit(values: Tensor, shape: Any) -> None:
        if shape is None:
            return
        common = broadcast_shapes(values.shape, shape)
        if len(common) != len(shape) or any(
            a == 1 and isinstance(b, int) and b != 1 for a, b in zip(shape, common, strict=True)
        ):
            raise ShapeError(f"values of shape {values.shape} do not fit places of shape {shape}")

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return Spec(inputs[0].shape, inputs[1].dtype)

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        base, values, *tables = inputs
        shape, function = self.map.declare((base, *tables), attrs)
        self._fit(values, shape)
        if self.mode == "gradient":
            base = filled(base.shape, 0, values.dtype)
        if math.prod(shape) == 0:
            return base
        element, values = function(*subscripts(shape)), primitives.broadcast(values, shape)
        if self.mode == "gradient":
            return adjoint(self.map.name, values, element, tables, base.shape)
        view, checked = checked_view(self.map.name, shape, element, tables)
        return base if view.guard == NEVER else primitives.scatter(base, values, view, checked, self.mode)

    @property
    def differentiable(self) -> bool:
        return True

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        _, values, *tables = node.inputs
        d_base, d_values = None, self.map.apply((upstream, *tables), {**node.attrs, LINEAR: True})
        if self.mode == "add":
            d_base = upstream
        elif self.mode == "set":
            d_base = self.apply((upstream, as_tensor(0, values.dtype), *tables), node.attrs)
            # Of several values written to one place, only the last reaches the result.
            order = core_ops.positions_like(d_values)
            last = self.apply((core_ops.zeros_like(upstream, np.int64), order, *tables), node.attrs)
            d_values = core_ops.where(self.map.apply((last, *tables), node.attrs) == order, d_values, 0)
        return [d_base, d_values, *[None] * len(tables)]


def _as_table(value: Any) -> Tensor:
    tensor = as_tensor(value, np.int64 if isinstance(value, list | tuple) and not value else None)
    if not is_integer(tensor.dtype):
        raise TypeError(f"indices must be integers, not {tensor.dtype}")
    if tensor.dtype == np.uint64:  # too large an index must stay too large, not turn negative
        tensor = core_ops.where(tensor > indices.INT64[1], indices.INT64[1], tensor)
    return as_tensor(tensor, np.int64)


def checked_view(
    op: str, shape: tuple[int, ...], element: Any, tables: Sequence[Tensor]
) -> tuple[View, list[Tensor]]:
    """The view that reads `element`, and its index tensors.

    An index that is not provably in range is computed and checked apart, once for each value it takes.
    Kernels that move data therefore never leave their buffers, and never fail halfway.
    """
    if not isinstance(element, Element):
        raise TypeError(f"the map must give an element of the first input, such as x[i, j], not {element!r}")
    checked, index, guard = list(tables), list(element.index), element.guard
    if guard == NEVER:
        return View(shape, indices.ZERO, NEVER), []
    if 0 in element.shape:
        if guard != ALWAYS:
            return View(shape, indices.ZERO, NEVER), []
        raise IndexError(f"cannot pick an element from the empty shape {element.shape}")
    kept = ALWAYS
    for axis, size in enumerate(element.shape):
        if index[axis].within(size) or _implies(guard, indices.inside(index[axis], size)):
            continue
        wanted = index[axis] * guard
        axes = sorted(wanted.axes)
        extents, renamed, _ = view_over(axes, wanted)
        checked.append(
            POSITIONS.apply(
                tuple(tables), {"shape": extents, "index": renamed, "check": (here().within or op, size)}
            )
        )
        table = Table(len(checked) - 1, math.prod(extents), (0, size - 1))
        index[axis] = indices.read(table, indices.offset_along(axes))
        if math.prod(element.shape) == 1:  # no kernel reads an offset into that, so none would check it
            loose = indices.read(table._replace(bounds=(0, 1)), indices.offset_along(axes))
            kept *= indices.inside(loose, 1)
    return View(shape, indices.ravel(index, element.shape), guard * kept), checked


def _in_runs(op: str, x: Tensor, shape: tuple[int, ...], element: Any) -> Tensor | None:
    """A large result whose rows are a few straight runs, as with a mirrored border, written run by run."""
    if not isinstance(element, Element) or element.guard != ALWAYS or not shape or not element.index:
        return None
    *others, last = axes_of(shape)
    if (
        element.index[-1].tangled != {last}
        or hint(math.prod(shape[:-1])) < _MANY_ROWS
        or element.index[-1].is_dynamic
    ):
        return None
    if any(call.kind == "read" for index in element.index for call in index.calls()):
        return None

    def stretch(start: int, length: int) -> dict[Axis, Index]:
        return {last: along(Axis(last.number, length)) + start}

    def bends(start: int, length: int) -> bool:
        return not element.index[-1].substitute(stretch(start, length)).affine

    result, start = filled(shape, 0, x.dtype), 0
    for _ in range(_MAX_RUNS):
        length = bisect.bisect(range(1, last.extent - start + 1), False, key=functools.partial(bends, start))
        part, moved = (*shape[:-1], length), stretch(start, length)
        source = replace(element, index=tuple(index.substitute(moved) for index in element.index))
        places = View(part, indices.offset_along([*others, last]).substitute(moved))
        result = primitives.scatter(
            result, primitives.gather(x, *checked_view(op, part, source, ())), places, mode="set"
        )
        if (start := start + length) == last.extent:
            return result
    return None


def _implies(guard: Index, condition: Index) -> bool:
    return set(indices.conjuncts(condition)) <= set(indices.conjuncts(guard))


def adjoint(
    op: str, values: Tensor, element: Element, tables: Sequence[Tensor], shape: tuple[int, ...]
) -> Tensor:
    """Zeros of `shape`, with each of `values` added at the place that `element` names for it."""
    used = frozenset().union(element.guard.axes, *(index.axes for index in element.index))
    repeats = tuple(a.number for a in axes_of(values.shape) if a.extent not in (0, 1) and a not in used)
    if repeats:
        values = (
            core_ops.any(values, repeats, True)
            if values.dtype == bool
            else core_ops.astype(core_ops.sum(values, repeats, True), values.dtype)  # sum widens integers
        )
    solved = _invert(element) if 0 not in element.shape else None
    if solved is not None:
        offset = indices.offset_along(axes_of(values.shape)).substitute(solved)
        view = View(element.shape, offset, element.guard.substitute(solved))
        return primitives.reshaped(primitives.gather(values, view, tables), shape)
    whole, crop = element.with_border()
    if (
        element.guard != ALWAYS
        and element.only_padded
        and hint(math.prod(whole.shape)) <= 2 * hint(math.prod(shape))
    ):
        # Adding into a border too, and cutting it off, needs no guard in the loop that does the work.
        inner = [along(axis) + at for axis, at in zip(axes_of(element.shape), crop, strict=True)]
        bordered = adjoint(op, values, whole, (), whole.shape)
        return primitives.reshaped(
            primitives.gather(bordered, View(element.shape, indices.ravel(inner, whole.shape))), shape
        )
    view, checked = checked_view(op, values.shape, element, tables)
    zeros = filled(shape, 0, values.dtype)
    return zeros if view.guard == NEVER else primitives.scatter(zeros, values, view, checked)


def _invert(element: Element) -> dict[Axis, Index] | None:
    """Each axis of the map from the source's axes, if the map reads every element exactly once."""
    solved: dict[Axis, Index] = {}
    for index, target in zip(element.index, axes_of(element.shape), strict=True):
        low, high = index.bounds
        if (
            not index.affine
            or not (at_most(low, 0) and at_most(target.extent - 1, high))
            or not index.axes.isdisjoint(solved)
        ):
            return None
        if not index.within(target.extent) and not _implies(
            element.guard, indices.inside(index, target.extent)
        ):
            return None
        digits = sorted(index.terms, key=lambda axis: -abs(hint(index.terms[axis])))
        extents = [axis.extent for axis in digits]
        if any(abs(index.terms[axis]) != math.prod(extents[i + 1 :]) for i, axis in enumerate(digits)):
            return None
        for axis, digit in zip(digits, indices.unravel(along(target) - low, extents), strict=True):
            solved[axis] = digit if index.terms[axis] > 0 else indices.number(axis.extent - 1) - digit
    return solved if element.guard.axes <= solved.keys() else None


@overload
def index_map(function: Callable[..., Any], /) -> IndexMap: ...
@overload
def index_map(**options: Any) -> Callable[[Callable[..., Any]], IndexMap]: ...
def index_map(function: Any = None, /, **options: Any) -> Any:
    """Declare an op by `function(x, *index_tensors, **attrs)`, which returns the result's shape and a
    function from one index per axis to an element of `x`: `(m, n), lambda i, j: x[j, i]`.

    An index out of range raises IndexError unless the element is `.padded(fill)`; `.where(condition, fill)`
    masks it. Elements of the index tensors are indices themselves. The inner function runs only once
    sizes are known. An op without tensors may return the index itself, which gives int64 values.
    """
    return decorator(IndexMap, function, options)
