"""Turns primitives for one example into primitives for a batch, with one rule for each kind."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opweave.compiler.regions import (
    Argument,
    Branch,
    Carry,
    LoopParts,
    build_branches,
    dependents,
    stand_in,
)
from opweave.compiler.specialise import Specialiser
from opweave.graph import indices
from opweave.graph.indices import ALWAYS, Axis, Index, Table, along, axes_of, offset_along
from opweave.graph.leaves import CONSTANT, as_tensor
from opweave.graph.node_type import OUTPUT, bundle, results
from opweave.graph.source_info import At
from opweave.graph.spec import Spec, normalize_axes, normalize_axis
from opweave.graph.tensor import Tensor, walk
from opweave.ir import primitives
from opweave.ir.primitives import DOT, GATHER, POSITIONS, SCATTER, View, filled, reshaped, uniform_value
from opweave.ir.regions import is_region
from opweave.kinds.general import stack_rank_of
from opweave.registry import core_ops

_MAX_NESTING = 16  # views and masks through which a sum over the batch is moved

# Whether another `vmap` lies around the one that is being batched.
batched_again = ContextVar("batched again", default=False)


class Value(NamedTuple):
    tensor: Tensor
    batched: bool  # else all examples share it


class Batch:
    """`size` examples along the first axis of each batched tensor, or with `last` along its last.

    `given` has the values at the boundary of the graph that is batched.
    """

    def __init__(self, size: int, given: Mapping[Tensor, Value], *, last: bool = False) -> None:
        self.size, self.last = size, last
        self._values: dict[Tensor, Any] = dict(given)  # for a node with several results, a list
        self._given = set(given)

    def values(self, tensors: Sequence[Tensor]) -> list[Value]:
        for node in walk(tensors, lambda t: () if t in self._values else t.inputs):
            if node not in self._values:
                with At(node.info):
                    self._values[node] = self._batched(node)
        return [self._values[tensor] for tensor in tensors]

    def spread(self, value: Value) -> Tensor:
        """Return a value with the batch axis, which repeats it if it had none."""
        if value.batched:
            return value.tensor
        shape = value.tensor.shape
        return primitives.broadcast(reshaped(value.tensor, self._shape(shape, 1)), self._shape(shape))

    def total(self, tensor: Tensor) -> Tensor:
        """Return the sum over the examples. Where it can, it never stores a term for each of them."""
        self.values([tensor])
        return self._total(tensor, None, _MAX_NESTING)

    # Shapes and indices

    def _shape(self, shape: Sequence[int], size: int | None = None) -> tuple[int, ...]:
        size = self.size if size is None else size
        return (*shape, size) if self.last else (size, *shape)

    def _spec(self, like: Tensor, batched: bool) -> Spec:
        return Spec(self._shape(like.shape), like.dtype) if batched else like.spec

    def _aligned(self, value: Value, rank: int) -> Tensor:
        """Return an operand so that it broadcasts against batched ones of `rank` axes besides the batch."""
        x = value.tensor
        if self.last:
            return x if value.batched or not x.ndim else reshaped(x, (*x.shape, 1))
        return reshaped(x, (self.size, *[1] * (rank + 1 - x.ndim), *x.shape[1:])) if value.batched else x

    def _frame(self, shape: Sequence[int], tables: Sequence[Value], summed: Sequence[int] = ()) -> _Frame:
        axes, position = axes_of((*self._shape(shape), *summed)), len(shape) if self.last else 0
        moved = zip(axes_of((*shape, *summed)), (a for a in axes if a.number != position), strict=True)
        return _Frame(self, axes[position], {old: along(new) for old, new in moved}, tables)

    def _with_steps_first(self, x: Tensor) -> Tensor:
        """Swap the batch axis with the axis that a loop scans, if the batch comes first."""
        return x if self.last else core_ops.transpose(x, (1, 0, *range(2, x.ndim)))

    # The rules

    def _batched(self, node: Tensor) -> Any:
        if node.op is OUTPUT:
            return self._values[node.inputs[0]][node.attrs["index"]]
        if node.op is CONSTANT:
            return Value(node, False)
        operands: list[Value] = [self._values[x] for x in node.inputs]
        if node.op.batches_unlowered:
            return self._unlowered(node, operands)
        if not any(value.batched for value in operands):
            inputs = tuple(value.tensor for value in operands)
            return _each(results(Tensor(node.op, inputs, node.attrs, node.specs or node.spec)), False)
        if is_region(node) and not node.op.effectful:
            return self._loop(node, operands) if node.op.kind == "loop" else self._branches(node, operands)
        if node.op in (GATHER, SCATTER, POSITIONS, DOT):
            return Value(self._indexed(node, operands), True)
        if node.op.kind in ("elementwise", "reduction", "cumulative"):
            return Value(self._broadcasting(node, operands), True)
        if getattr(node.op, "batch_rule", None) is not None or stack_rank_of(node) is not None:
            return _each(self._by_its_own_rule(node, operands), True)
        return self._one_by_one(node, operands)

    def _broadcasting(self, node: Tensor, operands: Sequence[Value]) -> Tensor:
        rank, attrs, shift = max(x.ndim for x in node.inputs), dict(node.attrs), int(not self.last)
        if node.op.kind == "reduction":
            attrs["axis"] = tuple(axis + shift for axis in normalize_axes(attrs["axis"], rank))
        elif node.op.kind == "cumulative":
            attrs["axis"] = normalize_axis(attrs["axis"], rank) + shift
        return node.op.apply(tuple(self._aligned(value, rank) for value in operands), attrs)

    def _indexed(self, node: Tensor, operands: Sequence[Value]) -> Tensor:
        inputs, attrs = [value.tensor for value in operands], dict(node.attrs)
        if node.op is POSITIONS:
            attrs.update(
                shape=self._shape(node.shape), index=self._frame(node.shape, operands).of(attrs["index"])
            )
        elif node.op is DOT:
            frame = self._frame(node.shape, (), attrs["summed"])
            offsets = map(frame.place, attrs["offsets"], node.inputs, (value.batched for value in operands))
            attrs.update(shape=self._shape(node.shape), offsets=tuple(offsets))
        elif node.op is GATHER:
            attrs["view"] = self._view(node, operands[1:], operands[0].batched)
        else:
            inputs[:2] = map(self.spread, operands[:2])
            attrs["view"] = self._view(node, operands[2:], True)
        return node.op.apply(tuple(inputs), attrs)

    def _view(self, node: Tensor, tables: Sequence[Value], batched: bool) -> View:
        view = node.attrs["view"]
        frame = self._frame(view.shape, tables)
        return View(
            self._shape(view.shape), frame.place(view.offset, node.inputs[0], batched), frame.of(view.guard)
        )

    def _leading(self, x: Tensor) -> Tensor:
        return core_ops.transpose(x, (x.ndim - 1, *range(x.ndim - 1))) if self.last else x

    def _from_leading(self, x: Tensor) -> Tensor:
        return core_ops.transpose(x, (*range(1, x.ndim), 0)) if self.last else x

    def _by_its_own_rule(self, node: Tensor, operands: Sequence[Value]) -> Any:
        op: Any = node.op
        inputs = [
            reshaped(value.tensor, (1, *value.tensor.shape))
            if op.batch_shares and not value.batched
            else self._leading(self.spread(value))
            for value in operands
        ]
        found = (
            op.invoke(op.batch_rule, inputs, node.attrs)
            if op.batch_rule
            else op.apply((*inputs,), node.attrs)
        )
        ys = list(found) if isinstance(found, list | tuple) else [found]
        wanted = [Spec((self.size, *spec.shape), spec.dtype) for spec in node.specs or (node.spec,)]
        if [getattr(y, "spec", None) for y in ys] != wanted:
            raise TypeError(f"the batch rule of {op.name} must give {wanted}, not {found!r}")
        return tuple(map(self._from_leading, ys)) if node.specs else self._from_leading(ys[0])

    def _unlowered(self, node: Tensor, operands: Sequence[Value]) -> Any:
        """Its batch rule and its lowering may loop or branch, so they are specialised here and now."""
        inputs, batched = tuple(value.tensor for value in operands), any(value.batched for value in operands)
        found = self._by_its_own_rule(node, operands) if batched else node.op.apply(inputs, node.attrs)
        specialiser = Specialiser((), (), {})
        specialiser.batched = batched_again.get()
        specialiser.done.update({x: x for x in inputs})
        ys = specialiser.rewrite(bundle(found if node.specs else [found])).inputs
        return _each(ys if node.specs else ys[0], batched)

    def _one_by_one(self, node: Tensor, operands: Sequence[Value]) -> Any:
        """Run the node in a loop over the examples."""
        parts, inner = LoopParts(self.size), tuple(stand_in(x.spec) for x in node.inputs)
        for value, x in zip(operands, inner, strict=True):
            if value.batched:
                parts.scanned.append(Argument(self._leading(value.tensor), x))
            else:
                parts.captured.append(Argument(value.tensor, x))
        found = results(Tensor(node.op, inner, node.attrs, node.specs or node.spec))
        parts.stacked = list(found) if node.specs else [found]
        ys = tuple(map(self._from_leading, parts.build().stacked))
        return _each(ys if node.specs else ys[0], True)

    # Loops and branches

    def _inside(self, inner: Sequence[Tensor], batched: Iterable[bool]) -> tuple[Batch, list[Tensor]]:
        """Return the batch for a body, and the inputs that take the place of `inner`."""
        given = {
            x: Value(stand_in(self._spec(x, flag)), flag) for x, flag in zip(inner, batched, strict=True)
        }
        return Batch(self.size, given, last=self.last), [value.tensor for value in given.values()]

    def _loop(self, node: Tensor, operands: Sequence[Value]) -> list[Value]:
        parts, (count, *outer) = LoopParts.of(node), operands
        inner, carries, scanned = parts.boundary[1:], len(parts.carries), len(parts.scanned)
        batched = {x for x, value in zip(inner, outer, strict=True) if value.batched}
        while True:
            varying = dependents(node.attrs["loop"].body.nodes, batched)
            ragged = parts.conditional and parts.carries[0].inner in batched
            if batched >= (more := {c.inner for c in parts.carries if ragged or c.following in varying}):
                break
            batched |= more
        if ragged:
            parts = _idling_when_done(parts)
        batch, (step, *new) = self._inside(parts.boundary, [False, *(x in batched for x in inner)])
        built = replace(parts, step=step, count=count.tensor, carries=[], scanned=[])
        following = batch.values([carry.following for carry in parts.carries])
        for start, old, x, y in zip(outer, inner, new, following, strict=False):
            ends = (self.spread(value) if old in batched else value.tensor for value in (start, y))
            built.carries.append(Carry(next(ends), x, next(ends)))
        dense = parts.length is not None
        for value, x in zip(outer[carries : carries + scanned], new[carries:], strict=False):
            source = self._with_steps_first(value.tensor) if value.batched and dense else value.tensor
            built.scanned.append(Argument(source, x))
        built.captured = [Argument(v.tensor, x) for v, x in zip(outer, new, strict=True)][carries + scanned :]
        stacked = batch.values(parts.stacked)
        built.stacked = [y.tensor for y in stacked]
        if ragged:  # it goes on for as long as any example does
            first = built.carries[0]
            goes_on = Carry(
                core_ops.any(first.initial), stand_in(Spec((), bool)), core_ops.any(first.following)
            )
            built.carries.insert(0, goes_on)
        found = built.build()
        return [
            Value(found.steps, False),
            *map(Value, found.carries[ragged:], (x in batched for x in inner)),
            *(
                Value(self._with_steps_first(stack) if y.batched and dense else stack, y.batched)
                for stack, y in zip(found.stacked, stacked, strict=True)
            ),
        ]

    def _branches(self, node: Tensor, operands: Sequence[Value]) -> list[Value]:
        index, *operands = operands
        if index.batched:
            return self._selected(node, index.tensor, operands)
        insides = [
            self._inside(body.inputs, (v.batched for v in operands)) for body in node.attrs["branches"]
        ]
        found = [
            batch.values(body.outputs)
            for (batch, _), body in zip(insides, node.attrs["branches"], strict=True)
        ]
        batched = [any(value.batched for value in column) for column in zip(*found, strict=True)]
        branches = [
            Branch(
                inputs, [self.spread(y) if flag else y.tensor for y, flag in zip(ys, batched, strict=True)]
            )
            for (_, inputs), ys in zip(insides, found, strict=True)
        ]
        built = build_branches(index.tensor, [value.tensor for value in operands], branches)
        return list(map(Value, results(built), batched))

    def _selected(self, node: Tensor, index: Tensor, operands: Sequence[Value]) -> list[Value]:
        """Run each branch that some example takes, and give each example the results of its own."""
        chosen: list[Tensor] = []
        for number, body in enumerate(node.attrs["branches"]):
            taken = index == number
            if all(inner.op is CONSTANT for inner in body.nodes):
                batch = Batch(self.size, dict(zip(body.inputs, operands, strict=True)), last=self.last)
                ys = list(map(self.spread, batch.values(body.outputs)))
            else:
                batch, inputs = self._inside(body.inputs, (value.batched for value in operands))
                ys = list(map(self.spread, batch.values(body.outputs)))
                skipped = Branch(inputs, [filled(y.shape, 0, y.dtype) for y in ys])
                safe = [self._only_of(taken, v.tensor) if v.batched else v.tensor for v in operands]
                needed = as_tensor(core_ops.any(taken), np.int64)
                ys = list(results(build_branches(needed, safe, [skipped, Branch(inputs, ys)])))
            chosen = (
                [self._where(taken, y, other) for y, other in zip(ys, chosen, strict=True)] if chosen else ys
            )
        return [Value(y, True) for y in chosen]

    def _where(self, taken: Tensor, x: Tensor, other: Any) -> Tensor:
        return core_ops.where(self._aligned(Value(taken, True), x.ndim - 1), x, other)

    def _only_of(self, taken: Tensor, x: Tensor) -> Tensor:
        """Return `x` with a `taken` example in the place of the others, which could fail or never end."""
        if not x.size:
            return x
        one = core_ops.max(core_ops.where(taken, core_ops.positions((self.size,)), 0))
        example = indices.read(Table(0, 1, (0, self.size - 1)), indices.ZERO)
        shape = self._shape(x.shape[:-1] if self.last else x.shape[1:], 1)
        within = offset_along(axes_of(shape))
        place = within * self.size + example if self.last else example * math.prod(shape) + within
        return self._where(taken, x, primitives.gather(x, View(shape, place), [one]))

    # Sums over the batch

    def _total(self, tensor: Tensor, taken: Tensor | None, depth: int) -> Tensor:
        """Sum the examples that are `taken`, or all."""
        terms = addends(tensor, lambda node: node not in self._given)
        terms = [term for term in terms if uniform_value(term) != 0]
        sums = (self._term(term, taken, depth) for term in terms)
        return functools.reduce(core_ops.add, sums) if terms else filled(tensor.shape, 0, tensor.dtype)

    def _term(self, node: Tensor, taken: Tensor | None, depth: int) -> Tensor:
        def masked(x: Tensor) -> Tensor:
            spread = self.spread(self._values[x])
            return spread if taken is None else self._where(taken, spread, as_tensor(0, x.dtype))

        operands = [self._values[x] for x in node.inputs] if depth and node not in self._given else []
        first = node.inputs[0] if operands else node
        with At(node.info):
            if not operands:
                pass
            elif node.op is DOT and all(value.batched for value in operands):
                return self._contracted(node, list(map(masked, node.inputs)))
            elif is_plain_view(node) and first.size <= node.size:
                return node.op.apply((self._total(first, taken, depth - 1),), node.attrs)
            elif node.op is SCATTER and node.attrs["mode"] == "add":
                base, view = self._total(first, taken, depth - 1), self._view(node, operands[2:], False)
                return primitives.scatter(
                    base, masked(node.inputs[1]), view, [v.tensor for v in operands[2:]]
                )
            elif _is_taken_or_zeros(node):
                also = reshaped(self.spread(operands[0]), (self.size,))
                return self._total(node.inputs[1], also if taken is None else taken & also, depth - 1)
            return as_tensor(core_ops.sum(masked(node), -1 if self.last else 0), node.dtype)

    def _contracted(self, node: Tensor, operands: Sequence[Tensor]) -> Tensor:
        """Return a contraction that sums over the batch too."""
        summed = node.attrs["summed"]
        axes = axes_of((*node.shape, self.size, *summed))
        moved = dict(
            zip(axes_of(node.shape + summed)[node.ndim :], map(along, axes[node.ndim + 1 :]), strict=True)
        )
        frame = _Frame(self, axes[node.ndim], moved, ())
        offsets = [frame.place(at, x, True) for at, x in zip(node.attrs["offsets"], node.inputs, strict=True)]
        return primitives.dot(operands[0], operands[1], node.shape, (self.size, *summed), offsets)


class _Frame(NamedTuple):
    """The axes of a batched primitive: the one of the examples, and the new place of each old one."""

    batch: Batch
    example: Axis
    moved: Mapping[Axis, Index]
    tables: Sequence[Value]

    def of(self, index: Index) -> Index:
        return index.substitute(self.moved, reading=self._read)

    def place(self, offset: Index, tensor: Tensor, batched: bool) -> Index:
        """Return where this example has the element of `tensor` at `offset`."""
        return self._own(self.of(offset), tensor.size) if batched else self.of(offset)

    def _own(self, offset: Index, size: int) -> Index:
        example = along(self.example)
        return offset * self.batch.size + example if self.batch.last else example * size + offset

    def _read(self, table: Table, offset: Index) -> Index:
        if not self.tables[table.source].batched:
            return indices.read(table, offset)
        return indices.read(table._replace(size=table.size * self.batch.size), self._own(offset, table.size))


def _each(found: Any, batched: bool) -> Any:
    return [Value(y, batched) for y in found] if isinstance(found, tuple) else Value(found, batched)


def addends(tensor: Tensor, may_open: Callable[[Tensor], bool]) -> list[Tensor]:
    """Return tensors of one shape whose sum is `tensor`."""
    terms, stack, seen = [], [tensor], set()
    while stack:
        node = stack.pop()
        is_sum = node.op is core_ops.add and all(x.shape == node.shape for x in node.inputs)
        if is_sum and node not in seen and may_open(node):  # opening a shared sum again could take for ever
            seen.add(node)
            stack += reversed(node.inputs)
        else:
            terms.append(node)
    return terms


def is_plain_view(node: Tensor) -> bool:
    """Say whether a node is a gather that is linear, and reads no index tensor."""
    if node.op is not GATHER or len(node.inputs) > 1:
        return False
    return node.attrs["view"].guard == ALWAYS or node.attrs["fill"] == 0


def _is_taken_or_zeros(node: Tensor) -> bool:
    if node.op is not core_ops.where:
        return False
    condition, x, other = node.inputs
    return condition.size == 1 and x.shape == node.shape and uniform_value(other) == 0


def _idling_when_done(parts: LoopParts) -> LoopParts:
    """Return a conditional loop whose body changes nothing once the condition is false."""
    stacked = [y for y in parts.stacked if y not in set(parts.boundary)]
    outputs = [*(carry.following for carry in parts.carries), *stacked]
    idle = [*(carry.inner for carry in parts.carries), *(filled(y.shape, 0, y.dtype) for y in stacked)]
    found = guarded(parts.carries[0].inner, parts.boundary, idle, outputs)
    replaced = dict(zip(stacked, found[len(parts.carries) :], strict=True))
    carries = [carry._replace(following=y) for carry, y in zip(parts.carries, found, strict=False)]
    return replace(parts, carries=carries, stacked=[replaced.get(y, y) for y in parts.stacked])


def guarded(
    condition: Tensor, boundary: Sequence[Tensor], otherwise: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """Return `outputs`, which are computed from `boundary` only if `condition` holds, or else `otherwise`."""
    branches = [Branch(boundary, otherwise), Branch(boundary, outputs)]
    return results(build_branches(as_tensor(condition, np.int64), boundary, branches))
