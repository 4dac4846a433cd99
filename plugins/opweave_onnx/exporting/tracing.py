"""Exports any index map or contraction, and its gradients, by running its function on tensors of indices.

`x[i, j + 1]` so becomes the positions `i * n + j + 1` of a Gather, and in a gradient those of a scatter.
"""

import functools
import operator
import string
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave import Tensor
from opweave_onnx.exporting.integers import as_int64
from opweave_onnx.exporting.rules import BUILT_IN, native, origin_of, widened

_OUT_OF_RANGE = 2**62


class _Guard(NamedTuple):
    holds: Tensor
    fill: Any


class _Emitter(ow.IndexAlgebra):
    """Computes one op's indices as int64 tensors, whose sizes may be symbolic."""

    unguarded: tuple[_Guard, ...] = ()

    def __init__(self, inputs: Sequence[Tensor], *, tables: bool) -> None:
        """With `tables`, all inputs but the first are index tensors."""
        self._inputs, self._tables = inputs, frozenset(inputs[1:] if tables else ())

    def number(self, value: Any) -> Tensor:
        return ow.constant(value, np.int64)

    def compare(self, relation: Callable[[Any, Any], Any], a: Tensor, b: Tensor) -> Tensor:
        return ow.astype(relation(a, b), np.int64)

    def minimum(self, a: Tensor, b: Tensor) -> Tensor:
        return ow.minimum(a, b)

    def maximum(self, a: Tensor, b: Tensor) -> Tensor:
        return ow.maximum(a, b)

    def select(self, condition: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
        return ow.where(condition != 0, if_true, if_false)

    def inside(self, index: Any, size: Any) -> Tensor:
        return (index >= 0) & (index < size)

    def guarded(self, element: Any, conditions: Iterable[Tensor], fill: Any) -> ow.Element:
        # Each guard has its own fill, since the engine ignores that of one which it can prove always holds.
        holds = functools.reduce(operator.and_, (ow.astype(c, bool) for c in conditions), ow.constant(True))
        guards: Any = (*element.guard, _Guard(holds, fill))
        return replace(element, guard=guards)

    def read(self, element: Any, *, zero_fill: bool = False) -> Tensor:
        x = self._inputs[element.operand]
        flat = ow.reshape(x, (x.size,))
        if fills := [0 if zero_fill else guard.fill for guard in element.guard]:
            flat = ow.concatenate([flat, ow.constant(fills, x.dtype)])
        return ow.take(flat, self.offsets(element), 0)

    def scatter(self, element: Any, base: Tensor, values: Tensor, reduction: str) -> Tensor:
        if base.dtype == bool:
            return (
                self.scatter(element, ow.astype(base, np.int64), ow.astype(values, np.int64), reduction) > 0
            )
        if ow.dtypes.is_half(base.dtype):
            return ow.astype(self.scatter(element, widened(base), widened(values), reduction), base.dtype)
        spare = max(len(element.guard), 1)
        flat = ow.concatenate([ow.reshape(base, (base.size,)), ow.zeros(spare, base.dtype)])
        offsets = ow.reshape(ow.broadcast_to(self.offsets(element), values.shape), (values.size,))
        updates = ow.reshape(values, (values.size,))
        scattered = native("ScatterElements", flat, flat, offsets, updates, reduction=reduction)
        return ow.reshape(scattered[:-spare], base.shape)

    def offsets(self, element: Any) -> Tensor:
        """Return the element's row-major positions. Where guard `k` fails, that is `k` past the end."""
        index, checks = [], []
        for i, size in zip(element.index, element.shape, strict=True):
            if self._depends_on_table(i):
                checks.append(self.inside(i, size))
            elif isinstance(size, ow.Size):  # which may be a 1 that the op broadcasts
                i = ow.minimum(i, size - 1)
            index.append(i)
        offsets = self.ravel(index, element.shape)
        if checks:  # an index beyond its axis must not land in the next row
            offsets = ow.where(functools.reduce(operator.and_, checks), offsets, _OUT_OF_RANGE)
        for k, guard in reversed(list(enumerate(element.guard))):
            offsets = ow.where(guard.holds, offsets, self._inputs[element.operand].size + k)
        return offsets

    def declare(self, op: Any, attrs: Any) -> Any:
        """Call the op's function on the inputs, and return what it declares."""
        if op.plugin not in BUILT_IN:  # another's function may compare sizes, which only numbers can answer
            for size in (size for x in self._inputs for size in x.shape[: x.ndim]):
                operator.index(size)
        operands = [
            ow.Operand(x, k, table=k > 0 and x in self._tables, shape=x.shape[: x.ndim], algebra=self)
            for k, x in enumerate(self._inputs)
        ]
        return op.invoke(op.function, operands, attrs)

    def subscripts(self, shape: Sequence[Any]) -> list[ow.Subscript]:
        """Return the positions along each axis of `shape`, which broadcast against each other."""
        axes = ([n if k == at else 1 for k, n in enumerate(shape)] for at in range(len(shape)))
        return [ow.Subscript(ow.positions(axis), self) for axis in axes]

    def _depends_on_table(self, index: Tensor) -> bool:
        return not self._tables.isdisjoint(ow.walk([index], lambda x: () if x in self._tables else x.inputs))


def index_map(y: Tensor) -> Tensor:
    emitter = _Emitter(y.inputs, tables=True)
    shape, function = emitter.declare(y.op, y.attrs)
    found = function(*emitter.subscripts(shape))
    if y.inputs:
        return ow.broadcast_to(emitter.read(found, zero_fill=bool(y.attrs.get("#linear"))), shape)
    return ow.broadcast_to((ow.Subscript(emitter.number(0), emitter) + found).index, shape)


def scatter(y: Tensor) -> Tensor:
    (mode, op), (base, values, *tables) = origin_of(y), y.inputs
    emitter = _Emitter((base, *tables), tables=True)
    shape, function = emitter.declare(op, y.attrs)
    base = ow.zeros(base.shape, values.dtype) if mode == "gradient" else base
    element, values = function(*emitter.subscripts(shape)), ow.broadcast_to(values, shape)
    return emitter.scatter(element, base, values, "none" if mode == "set" else "add")


def _summed(factors: Sequence[Tensor], sizes: Sequence[Any], parallel: Sequence[bool]) -> Tensor:
    """Multiply two factors, which broadcast to `sizes`, and sum over all axes but the parallel ones."""
    a, b = (ow.reshape(x, (1,) * (len(sizes) - x.ndim) + x.shape) for x in factors)
    a = ow.broadcast_to(
        a, [size if n == 1 else m for size, m, n in zip(sizes, a.shape, b.shape, strict=True)]
    )
    letters = string.ascii_letters[: len(sizes)]
    terms = ["".join(c for c, n in zip(letters, x.shape, strict=True) if n != 1) for x in (a, b)]
    result = "".join(c for c, n, stays in zip(letters, sizes, parallel, strict=True) if stays and n != 1)
    squeezed = [ow.reshape(as_int64(x), [n for n in x.shape if n != 1]) for x in (a, b)]
    shape = [n if stays else 1 for n, stays in zip(sizes, parallel, strict=True)]
    spec = ow.Spec([n for n in shape if n != 1], squeezed[0].dtype)
    total = native("Einsum", spec, *squeezed, equation=f"{','.join(terms)}->{result}")
    return ow.reshape(ow.astype(total, a.dtype), shape)


def contraction(y: Tensor) -> Tensor:
    role, op = origin_of(y)
    emitter = _Emitter(y.inputs[:2], tables=False)
    shape, summed, term = emitter.declare(op, y.attrs)
    sizes = (*shape, *summed)
    pair = sorted(term(*emitter.subscripts(sizes)), key=lambda element: element.operand)
    if not role:
        total = _summed(list(map(emitter.read, pair)), sizes, [k < len(shape) for k in range(len(sizes))])
        return ow.reshape(total, shape)
    target, other = pair if role.endswith("0") else pair[::-1]
    upstream = ow.reshape(y.inputs[2], (*shape, *[1] * len(summed)))
    reached = emitter.offsets(target).shape or (1,) * len(sizes)
    values = _summed([upstream, emitter.read(other)], sizes, [n != 1 for n in reached])
    return emitter.scatter(target, ow.zeros(y.shape, y.dtype), values, "add")


def reach(y: Tensor) -> Tensor:
    """Mark the elements of one of a contraction's three tensors that share a term with a mask on another."""
    node: Any = y.op
    *factors, mask = y.inputs
    emitter = _Emitter(factors, tables=False)
    shape, summed, term = emitter.declare(node.op, y.attrs)
    indices = emitter.subscripts((*shape, *summed))
    result = ow.Operand(y if node.target == 2 else mask, 2, shape=shape, algebra=emitter)
    elements = [*sorted(term(*indices), key=lambda e: e.operand), result[indices[: len(shape)]]]
    source, target = elements[node.source], elements[node.target]
    terms = _Emitter([mask], tables=False).read(replace(source, operand=0))
    terms = ow.reshape(terms, terms.shape or (1,) * len(indices))
    reached = emitter.offsets(target).shape or (1,) * len(indices)
    values = ow.any(terms, tuple(k for k, n in enumerate(reached) if n == 1), True)
    return emitter.scatter(target, ow.zeros(y.shape, bool), ow.broadcast_to(values, reached), "add")


BY_KIND = {"index map": index_map, "scatter": scatter, "contraction": contraction, "reach": reach}
