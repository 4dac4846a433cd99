"""Exports any index map or contraction, and its gradients, by running its function on tensors of indices.

`x[i, j + 1]` so becomes the positions `i * n + j + 1` of a Gather, and in a gradient those of a scatter.
"""

from __future__ import annotations

import functools
import operator
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.integers import as_int64
from opweave_onnx.exporting.rules import BUILT_IN, native, origin_of, widened

_OUT_OF_RANGE = 2**62


def _method(function: Callable[[Any, Any], Tensor], swap: bool = False) -> Callable[..., _Index]:
    def method(self: _Index, other: Any) -> _Index:
        pair = self.tensor, _tensor(other)
        return _Index(ow.astype(function(*(pair[::-1] if swap else pair)), np.int64))

    return method


class _Index:
    """Acts as `ow.Subscript` does, whose indices cannot have symbolic sizes."""

    __array_ufunc__ = None

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    __add__ = __radd__ = _method(operator.add)
    __mul__ = __rmul__ = _method(operator.mul)
    __sub__, __rsub__ = _method(operator.sub), _method(operator.sub, swap=True)
    __floordiv__, __mod__ = _method(operator.floordiv), _method(operator.mod)
    __ge__, __le__ = _method(operator.ge), _method(operator.le)
    __gt__, __lt__ = _method(operator.gt), _method(operator.lt)
    __eq__: Any = _method(operator.eq)
    __ne__: Any = _method(operator.ne)
    __hash__ = None  # type: ignore[assignment]

    def minimum(self, other: Any) -> _Index:
        return _Index(ow.minimum(self.tensor, _tensor(other)))

    def maximum(self, other: Any) -> _Index:
        return _Index(ow.maximum(self.tensor, _tensor(other)))

    __and__ = __rand__ = minimum
    __or__ = __ror__ = maximum

    # These are written in terms of the operators above.
    __neg__: Any = ow.Subscript.__neg__
    __invert__: Any = ow.Subscript.__invert__
    __bool__: Any = ow.Subscript.__bool__
    from_end: Any = ow.Subscript.from_end

    def __abs__(self) -> _Index:
        return self.maximum(-self)

    def choose(self, if_true: Any, if_false: Any) -> _Index:
        return _Index(ow.where(self.tensor != 0, _tensor(if_true), _tensor(if_false)))

    def clip(self, low: Any, high: Any) -> _Index:
        return self.maximum(low).minimum(high)


def _tensor(index: Any) -> Tensor:
    return index.tensor if isinstance(index, _Index) else ow.constant(index, np.int64)


@dataclass(frozen=True)
class _Element:
    """Acts as `ow.Element` does."""

    operand: _Operand
    index: tuple[Tensor, ...]
    guard: Tensor | None = None
    fill: Any = 0

    def where(self, condition: Any, fill: Any = 0) -> _Element:
        holds = _tensor(condition) != 0
        return replace(self, guard=holds if self.guard is None else self.guard & holds, fill=fill)

    def padded(self, fill: Any = 0) -> _Element:
        inside = [(i >= 0) & (i < n) for i, n in zip(self.index, self.operand.shape, strict=True)]
        return self.where(_Index(functools.reduce(operator.and_, inside, ow.constant(True))), fill)

    def __mul__(self, other: _Element) -> tuple[_Element, _Element]:
        return self, other

    def offsets(self) -> Tensor:
        """Row-major positions. Outside the guard they name one more element, after the last."""
        total, checks = ow.constant(0, np.int64), []
        for i, size in zip(self.index, self.operand.shape, strict=True):
            if self.operand.is_looked_up(i):
                checks.append((i >= 0) & (i < size))
            elif isinstance(size, ow.Size):  # which may be a 1 that the op broadcasts
                i = ow.minimum(i, size - 1)
            total = total * size + i
        if checks:  # an index beyond its axis must not land in the next row
            total = ow.where(functools.reduce(operator.and_, checks), total, _OUT_OF_RANGE)
        return total if self.guard is None else ow.where(self.guard, total, self.operand.size)

    def gathered(self) -> Tensor:
        x = self.operand.tensor
        flat = ow.reshape(x, (x.size,))
        if self.guard is not None:
            flat = ow.concatenate([flat, ow.constant([self.fill], x.dtype)])
        return ow.take(flat, self.offsets(), 0)

    def scattered(self, base: Tensor, values: Tensor, reduction: str) -> Tensor:
        if base.dtype == bool:
            return self.scattered(ow.astype(base, np.int64), ow.astype(values, np.int64), reduction) > 0
        if base.dtype == np.float16:
            return ow.astype(self.scattered(widened(base), widened(values), reduction), base.dtype)
        flat = ow.concatenate([ow.reshape(base, (base.size,)), ow.zeros(1, base.dtype)])
        offsets = ow.reshape(ow.broadcast_to(self.offsets(), values.shape), (values.size,))
        updates = ow.reshape(values, (values.size,))
        return ow.reshape(
            native("ScatterElements", flat, flat, offsets, updates, reduction=reduction)[:-1], base.shape
        )


@dataclass(frozen=True, eq=False)
class _Operand:
    """Acts as `ow.Operand` does."""

    tensor: Tensor
    shape: tuple[Any, ...]
    position: int
    tables: frozenset[Tensor]
    is_table: bool
    dtype = property(lambda self: self.tensor.dtype)
    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: self.tensor.size)

    def is_looked_up(self, index: Tensor) -> bool:
        """Whether the index depends on the values of a table."""
        return not self.tables.isdisjoint(ow.walk([index], lambda x: () if x in self.tables else x.inputs))

    def viewed(self, shape: Sequence[Any]) -> _Operand:
        return replace(self, shape=tuple(shape))

    def __getitem__(self, key: Any) -> Any:
        element = _Element(self, tuple(map(_tensor, key if isinstance(key, tuple | list) else (key,))))
        return _Index(element.gathered()) if self.is_table else element


def _declared(op: Any, inputs: Sequence[Tensor], attrs: Any, tables: bool) -> Any:
    if op.plugin not in BUILT_IN:  # another's function may compare sizes, which only numbers can answer
        for size in (size for x in inputs for size in x.shape[: x.ndim]):
            operator.index(size)
    looked_up = frozenset(inputs[1:] if tables else ())
    operands = [_Operand(x, x.shape[: x.ndim], k, looked_up, tables and k > 0) for k, x in enumerate(inputs)]
    return op.invoke(op.function, operands, attrs)


def _indices(shape: Sequence[Any]) -> list[_Index]:
    return [
        _Index(ow.positions([n if k == at else 1 for k, n in enumerate(shape)])) for at in range(len(shape))
    ]


def index_map(y: Tensor) -> Tensor:
    shape, function = _declared(y.op, y.inputs, y.attrs, tables=True)
    element = function(*_indices(shape))
    if not y.inputs:
        return ow.broadcast_to(_tensor(element), shape)
    return ow.broadcast_to(
        (replace(element, fill=0) if y.attrs.get("#linear") else element).gathered(), shape
    )


def scatter(y: Tensor) -> Tensor:
    (mode, op), (base, values, *tables) = origin_of(y), y.inputs
    shape, function = _declared(op, (base, *tables), y.attrs, tables=True)
    base = ow.zeros(base.shape, values.dtype) if mode == "gradient" else base
    values = ow.broadcast_to(values, shape)
    return function(*_indices(shape)).scattered(base, values, "none" if mode == "set" else "add")


def _summed(factors: Sequence[Tensor], sizes: Sequence[Any], kept: Sequence[bool]) -> Tensor:
    """The sum of the product of two factors, which broadcast to `sizes`, over the axes that are not kept."""
    a, b = (ow.reshape(x, (1,) * (len(sizes) - x.ndim) + x.shape) for x in factors)
    a = ow.broadcast_to(
        a, [size if n == 1 else m for size, m, n in zip(sizes, a.shape, b.shape, strict=True)]
    )
    letters = string.ascii_letters[: len(sizes)]
    terms = ["".join(c for c, n in zip(letters, x.shape, strict=True) if n != 1) for x in (a, b)]
    result = "".join(c for c, n, keep in zip(letters, sizes, kept, strict=True) if keep and n != 1)
    squeezed = [ow.reshape(as_int64(x), [n for n in x.shape if n != 1]) for x in (a, b)]
    shape = [n if keep else 1 for n, keep in zip(sizes, kept, strict=True)]
    spec = ow.Spec([n for n in shape if n != 1], squeezed[0].dtype)
    total = native("Einsum", spec, *squeezed, equation=f"{','.join(terms)}->{result}")
    return ow.reshape(ow.astype(total, a.dtype), shape)


def contraction(y: Tensor) -> Tensor:
    role, op = origin_of(y)
    shape, summed, term = _declared(op, y.inputs[:2], y.attrs, tables=False)
    sizes = (*shape, *summed)
    pair = sorted(term(*_indices(sizes)), key=lambda element: element.operand.position)
    if not role:
        total = _summed(
            [element.gathered() for element in pair], sizes, [k < len(shape) for k in range(len(sizes))]
        )
        return ow.reshape(total, shape)
    target, other = pair if role.endswith("0") else pair[::-1]
    upstream = ow.reshape(y.inputs[2], (*shape, *[1] * len(summed)))
    reached = target.offsets().shape or (1,) * len(sizes)
    values = _summed([upstream, other.gathered()], sizes, [n != 1 for n in reached])
    return target.scattered(ow.zeros(y.shape, y.dtype), values, "add")


def reach(y: Tensor) -> Tensor:
    """The elements of one of a contraction's three tensors that share a term with a mask on another."""
    node: Any = y.op
    shape, summed, term = _declared(node.op, y.inputs[:2], y.attrs, tables=False)
    indices = _indices((*shape, *summed))
    result = _Operand(y if node.target == 2 else y.inputs[2], shape, 2, frozenset(), False)
    elements = [*sorted(term(*indices), key=lambda e: e.operand.position), result[indices[: len(shape)]]]
    source, target = elements[node.source], elements[node.target]
    terms = replace(source, operand=replace(source.operand, tensor=y.inputs[2])).gathered()
    terms = ow.reshape(terms, terms.shape or (1,) * len(indices))
    reached = target.offsets().shape or (1,) * len(indices)
    values = ow.any(terms, tuple(k for k, n in enumerate(reached) if n == 1), True)
    return target.scattered(ow.zeros(y.shape, bool), ow.broadcast_to(values, reached), "add")


BY_KIND = {"index map": index_map, "scatter": scatter, "contraction": contraction, "reach": reach}
