"""Indices as machine integers, and memory at those indices, at one point of a kernel's loops."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opweave.backend import (
    ALWAYS,
    Access,
    Axis,
    Buffer,
    Index,
    IndexCall,
    along,
    at_most,
    conjuncts,
    is_dynamic,
    larger,
    part_count,
    sign_tested,
)
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.numbers import Number, alike, from_memory, lanes_of, memory_type, spread, to_memory
from opweave_cpu.codegen.strides import is_short, load_rows, load_strided, pick_column, store_strided
from opweave_cpu.llvm.code import Value, vector

_EXACT_IN_DOUBLE = 2**52


class Positions:
    """`along` is the axis that lies across the lanes, `lanes` wide, once a loop has bound it."""

    def __init__(self, code: KernelCode, along: Axis | None, lanes: int) -> None:
        self.code, self.along, self.lanes = code, along, lanes
        self.bound: dict[Axis, Value] = {}  # for `along`, the first lane's index
        self.mask: Value | None = None
        self.unrolled: set[Axis] = set()  # short axes that are written out
        self.columns: dict[Axis, int] = {}  # where each of those is now
        self.shuffles = False  # whether short strides are compiled in
        self.sure: Collection[Index] = ()  # conditions that hold in every lane here
        self.known: dict[Any, Any] = {}  # what has been emitted and is still in reach
        self._numbers: dict[Any, Value] = {}

    @contextmanager
    def at(self, axes: Mapping[Axis, Value], mask: Value | None = None) -> Iterator[None]:
        saved = self.bound, self.mask, self.known
        self.bound, self.mask, self.known = {**self.bound, **axes}, mask or self.mask, dict(self.known)
        yield
        self.bound, self.mask, self.known = saved

    def turned_to(self, along: Axis | None) -> Positions:
        """Return the same point with another axis across the lanes."""
        other = Positions(self.code, along, self.lanes)
        other.bound, other._numbers = self.bound, self._numbers
        return other

    def number(self, key: Any, value: int) -> Value:
        """Return a run-time parameter, one for each `key`."""
        if key not in self._numbers:
            self._numbers[key] = self.code.parameter(
                value if is_dynamic(value) else (value + 2**63) % 2**64 - 2**63
            )
        return self._numbers[key]

    def first_lane(self, index: Index, *, constant: bool = True) -> Value:
        """Return an index in which `along` is not inside a call, as a scalar."""
        total = (
            self.number((index, None), index.constant)
            if constant and index.constant
            else self.code.integer(0)
        )
        depth = {axis: level for level, axis in enumerate(self.bound)}

        def level(
            atom: Axis | IndexCall,
        ) -> int:  # outer terms first, so that their sums leave the inner loops
            return (
                depth[atom]
                if isinstance(atom, Axis)
                else max((depth[a] for i in atom.arguments for a in i.axes), default=-1)
            )

        for atom in sorted(index.terms, key=level):
            total += self._scaled(
                self.bound[atom] if isinstance(atom, Axis) else self.call(atom, wide=False), index, atom
            )
        return total

    def each_lane(self, index: Index) -> Value:
        """Return an index as a vector; of one lane if it is the same in all."""
        varying = [atom for atom in index.terms if isinstance(atom, IndexCall) and self._varies(atom)]
        plain = Index({atom: f for atom, f in index.terms.items() if atom not in varying}, index.constant)
        total = self.first_lane(plain).splat(self.lanes if self.along in index.axes else 1)
        if self.along in plain.terms:
            total += self._scaled(self.code.lane_numbers(self.lanes), plain, self.along)
        for atom in varying:
            total += self._scaled(self.call(atom, wide=True), index, atom)
        return total

    def _varies(self, call: IndexCall) -> bool:
        return any(self.along in argument.axes for argument in call.arguments)

    def _scaled(self, value: Value, index: Index, atom: Any) -> Value:
        factor = index.terms[atom]
        if abs(factor) == 1:
            return value if factor == 1 else value * -1
        scale = self.number((Index(index.terms), atom), factor)
        return value * (scale.splat(self.lanes) if lanes_of(value) else scale)

    def call(self, call: IndexCall, *, wide: bool) -> Value:
        if (call, wide) not in self.known:
            self.known[call, wide] = self._evaluate(call, wide)
        return self.known[call, wide]

    def _evaluate(self, call: IndexCall, wide: bool) -> Value:
        if call.kind == "read":
            value = self.load(call.detail.source, call.arguments[0], ALWAYS).parts[0]
            return value if wide else value.lane(0)
        args = (
            alike([self.each_lane(i) for i in call.arguments])
            if wide
            else list(map(self.first_lane, call.arguments))
        )
        if call.kind == "nonnegative":
            return (args[0] >= 0).convert("zext", "i64")
        if call.kind != "div":
            return {"mul": Value.__mul__, "min": Value.minimum, "max": Value.maximum}[call.kind](*args)
        (x,), (low, high), divisor = args, call.arguments[0].bounds, self.number(call, call.detail)
        divisor = divisor.splat(self.lanes) if wide else divisor
        if wide and at_most(
            larger(-low, high), _EXACT_IN_DOUBLE - 1
        ):  # no processor divides vectors of integers
            a, b = x.convert("sitofp", "double"), divisor.convert("sitofp", "double")
            return self.code.intrinsic("floor", self.code.emit(a.type, f"fdiv {a}, {b.name}")).convert(
                "fptosi", "i64"
            )
        sign = x.like(0) if at_most(0, low) else x >> 63
        return ((x ^ sign) // divisor) ^ sign  # rounds down, as Python does

    def hoist(self, index: Index) -> None:
        """Emit the calls in `index` that can be computed at this depth."""
        for call in () if index.affine else index.calls():
            if all(argument.axes <= self.bound.keys() for argument in call.arguments) and not self._varies(
                call
            ):
                self.call(call, wide=False)

    def holds(self, guard: Index) -> Value:
        if ("guard", guard) not in self.known:
            tests = [self._test(part) for part in conjuncts(guard)] or [
                self.code.constant(vector(1, "i1"), 1)
            ]
            self.known["guard", guard] = functools.reduce(Value.__and__, alike(tests))
        return self.known["guard", guard]

    def _test(self, condition: Index) -> Value:
        if condition in self.sure:
            return self.code.constant(vector(self.lanes if self.along in condition.axes else 1, "i1"), 1)
        tested = sign_tested(condition)
        # A test that moves by one from lane to lane holds in a stretch of them.
        if tested is not None and self.along and (stride := tested.stride(self.along)) in (1, -1):
            first = self.first_lane(tested)
            return (
                ~self.lanes_below((first * -1).maximum(0))
                if stride == 1
                else self.lanes_below((first + 1).maximum(0))
            )
        return self.each_lane(condition).differs(0)

    def active(self, guard: Index, lanes: int) -> Value | None:
        """Return the mask for something `lanes` wide under `guard`; None if all lanes count."""
        masks = [self.mask] if self.mask and lanes == self.lanes else []
        if guard != ALWAYS and lanes_of(self.holds(guard)) <= lanes:
            masks.append(spread(self.holds(guard), lanes))
        return functools.reduce(Value.__and__, masks) if masks else None

    def _places(self, buffer: Buffer, offset: Index, guard: Index) -> tuple[list[Value], int, int]:
        """Return an address (or a vector of them) for each part of the elements, the lanes and the stride."""
        type, parts = memory_type(buffer.dtype), part_count(buffer.dtype)
        base, stride = self.code.address(buffer, offset.constant), 1
        if self.along is None or self.along not in offset.axes | guard.axes:
            lanes, index = 1, self.first_lane(offset, constant=False)
        elif (step := (offset.stride(self.along) or 0) * parts) == 1 or (self.shuffles and is_short(step)):
            lanes, index, stride = self.lanes, self.first_lane(offset, constant=False), step
        else:
            lanes, index = self.lanes, spread(self.each_lane(Index(offset.terms)), self.lanes)
            if at_most(
                buffer.size * parts + abs(offset.constant), 2**30 - 1
            ):  # twice as many fit a gather instruction
                index = index.convert("trunc", "i32")
        indices = [index * parts + part for part in range(parts)] if parts > 1 else [index]
        return [self.code.element(base, type, at) for at in indices], lanes, stride

    def load(self, buffer: Buffer, offset: Index, guard: Index) -> Number:
        if (column := self._column(buffer, offset, guard)) is not None:
            return column
        places, lanes, stride = self._places(buffer, offset, guard)
        code, type, mask = self.code, vector(lanes, memory_type(buffer.dtype)), self.active(guard, lanes)
        parts = [
            code.load(type, p, mask) if stride == 1 else load_strided(code, type, p, stride, mask)
            for p in places
        ]
        return Number(buffer.dtype, tuple(from_memory(part, buffer.dtype) for part in parts))

    def _column(self, buffer: Buffer, offset: Index, guard: Index) -> Number | None:
        """Return one column of short rows, of which a written-out axis reads all.

        LLVM merges the equal loads.
        """
        if not self.shuffles or self.along is None or guard != ALWAYS or part_count(buffer.dtype) > 1:
            return None
        width = offset.stride(self.along)
        for axis in self.unrolled:
            if offset.stride(axis) == 1 and axis.extent == width and is_short(width):
                start = offset - along(axis)
                type = vector(self.lanes, memory_type(buffer.dtype))
                rows = load_rows(self.code, type, self.pointer(Access(buffer, start)), axis.extent, self.mask)
                column = self.columns[axis]
                return Number(buffer.dtype, (from_memory(pick_column(rows, column), buffer.dtype),))
        return None

    def store(self, buffer: Buffer, offset: Index, guard: Index, number: Number) -> None:
        places, lanes, stride = self._places(buffer, offset, guard)
        for part, place in zip(number.parts, places, strict=True):
            value, mask = spread(to_memory(part, buffer.dtype), lanes), self.active(guard, lanes)
            if stride == 1:
                self.code.store(value, place, mask)
            else:
                store_strided(self.code, value, place, stride, mask)

    def pointer(self, access: Access) -> Value:
        """Return the address of the first lane's element."""
        base = self.code.address(access.buffer, access.offset.constant)
        index = self.first_lane(access.offset, constant=False) * part_count(access.buffer.dtype)
        return self.code.element(base, memory_type(access.buffer.dtype), index)

    def prefetch(self, access: Access, count: int) -> None:
        place = self.pointer(access)
        for line in range(0, count * access.buffer.dtype.itemsize, 64):
            self.code.prefetch(self.code.element(place, "i8", line), writes=access.writes)

    def lanes_below(self, count: Value) -> Value:
        return self.code.lanes_below(count, self.lanes)
