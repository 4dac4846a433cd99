"""Emits a nest's steps, each at the outermost loop in which all that it reads is known."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backend import listing
from opweave.backend import computed_as
from opweave.backend import Nest, Scalar, Step
from opweave_cpu.codegen import numbers
from opweave_cpu.codegen import scalar_ir
from opweave_cpu.codegen import vectorize
from opweave_cpu.llvm.code import Value, vector
from opweave_cpu.codegen.kernel import NOT_FINITE, Fault, KernelCode
from opweave_cpu.codegen.numbers import Number, State, alike, assembled, cast_state, choose, lanes_of, parts_of
from opweave_cpu.codegen.positions import Positions
from opweave.backend import Bound, Compiled, Functions
from opweave_cpu.target import target
from opweave.backend import KernelError
from opweave.backend import ALWAYS, Axis, Index, conjuncts, sign_tested
from opweave.backend import threshold
from opweave.backend import core_ops

# Points of a nest from which compiling sizes in is worth another kernel.
SPECIALISED = threshold(1 << 15, small=32)
_SHORT_AXIS = 3  # elements
_LONG_AXIS = threshold(8, small=2)  # vectors
_COPY = 12  # steps
_INFINITY = "0x7FF0000000000000"
_FAR_BYTES = threshold(4 << 20, small=1 << 10)  # of a table that is past the near caches
_AHEAD, _AHEAD_BYTES = 16, 512  # rows; of each row
TASK = -1  # the number of the axis that counts a sweep's tasks


def compiled(functions: Functions, scalar: Scalar, types: Sequence[Any]) -> Compiled:
    signature = [tuple(map(computed_as, t)) if isinstance(t, tuple) else computed_as(t) for t in types]
    for position, value in scalar.bound:
        signature.insert(position, Bound(value))
    return functions.get(scalar.op, scalar.function, scalar.dtype, tuple(signature))


def step_types(nest: Nest, functions: Functions) -> list[Any]:
    """Each step's dtype, or tuple of them. Numba decides the types of a reduction's state."""
    types: list[Any] = []
    for step in nest.steps:
        args = [types[number] for number in step.args]
        if step.dtype is not None:
            types.append(step.dtype)
        elif step.kind == "apply":
            types.append(compiled(functions, step.detail, args).result)
        else:
            types.append(tuple(args) if step.kind == "state" else args[0])
    return types


def addition(dtype: np.dtype) -> Scalar:
    op = core_ops.logical_or if dtype.kind == "b" else core_ops.add
    return Scalar(op.name, op.function, computed_as(dtype))


class Points(Positions):
    def __init__(
        self, code: KernelCode, nest: Nest, along: Axis | None, lanes: int, split: Axis | None
    ) -> None:
        super().__init__(code, along, lanes)
        self.nest, self.split = nest, split
        self.types = step_types(nest, code.functions)
        self.source = nest.source
        self.given: set[int] = set()  # steps whose values the loops supply
        self.emitted: set[int] = set()
        self._ranges: dict[Axis, tuple[Value, Value]] = {}
        every = frozenset().union(*(index.axes for step in nest.steps for index in step.indices))
        self.bound = {axis: code.arguments["task"] for axis in every - set(nest.axes) if axis.number == TASK}

    def span(self, axis: Axis) -> tuple[Value, Value]:
        if axis not in self._ranges:
            whole = axis != self.split
            self._ranges[axis] = (
                (self.code.integer(0), self.code.parameter(axis.extent))
                if whole
                else self.code.stretch(axis.extent)
            )
        return self._ranges[axis]

    def unroll(self, axes: Sequence[Axis], most: int) -> None:
        """Write out the innermost of `axes`, up to `most` copies: loops outweigh a 2 x 2 window."""
        for axis in reversed(axes if self.nest.points >= SPECIALISED else ()):
            if axis in (self.along, self.split) or not 0 < axis.extent <= min(most, _SHORT_AXIS):
                break
            self.unrolled.add(axis)
            most //= axis.extent

    def sweep(self, axis: Axis, body: Callable[[], None], span: tuple[Value, Value] | None = None) -> None:
        """Run `body` for each index along `axis`, or for each vector of them."""
        code, runs = self.code, axis.extent > 0

        def visit(index: Value, mask: Value | None = None) -> None:
            with self.at({axis: index}, mask):
                self.advance()
                body()

        if axis in self.unrolled:
            assert span is None, "an unrolled axis runs whole"
            for column in range(axis.extent):
                self.columns[axis] = column
                visit(code.integer(column))
            return
        start, stop = span or self.span(axis)
        code.spend(lambda: stop - start)
        if axis != self.along:
            with code.loop(start, stop, runs=runs) as index:
                self._fetch_ahead(axis, index, stop)
                visit(
                    self.span(axis)[1] - 1 - index
                    if self.nest.backwards and axis in self.nest.folded
                    else index
                )
            return
        ragged = axis == self.split or axis.extent % self.lanes != 0
        if (
            ragged
            and axis != self.split
            and axis.extent < self.lanes
            and not span
            and self.nest.points >= SPECIALISED
        ):
            with code.prologue():
                mask = self.lanes_below(stop if target().cheap_masks else code.integer(axis.extent))
            visit(start, mask)
            return
        if self._borders:
            self._sweep_within_borders(start, stop, visit)
            return
        long = axis.extent >= _LONG_AXIS * self.lanes and self.nest.points >= 8 * SPECIALISED
        if not ragged or (target().cheap_masks and not self.shuffles and not long):
            with code.loop(start, stop, self.lanes, runs=runs) as index:
                visit(index, self.lanes_below(stop - index) if ragged else None)
            return
        whole = stop - ((stop - start) & (self.lanes - 1))
        with code.loop(start, whole, self.lanes) as index:
            visit(index)
        with code.when(whole < stop):
            visit(whole, self.lanes_below(stop - whole))

    @functools.cached_property
    def _borders(self) -> dict[Index, Index]:
        """The conditions of a large padded copy, with the indices that they test, where masks are dear."""
        nest = self.nest
        if target().cheap_masks or nest.folded or nest.points < SPECIALISED or len(nest.steps) > _COPY:
            return {}
        if self.along is None or self.along.extent < _LONG_AXIS * self.lanes or self.given or self.shuffles:
            return {}
        conditions = [c for step in nest.steps if step.kind == "select" for c in conjuncts(step.indices[0])]
        tested = {c: sign_tested(c) for c in conditions if self.along in c.axes}
        return {c: i for c, i in tested.items() if i and i.affine and i.stride(self.along) in (1, -1)}

    def _sweep_within_borders(self, start: Value, stop: Value, visit: Callable[..., None]) -> None:
        """The vectors that no border cuts get a loop of their own, without masks."""
        code, lanes, along = self.code, self.lanes, self.along
        assert along is not None
        low, high = start, stop
        for index in self._borders.values():
            with self.at({along: code.integer(0)}):
                origin = self.first_lane(index)
            if index.stride(along) == 1:
                low = low.maximum(origin * -1)
            else:
                high = high.minimum(origin + 1)
        low = low.minimum(stop)
        high = low + ((high - low).maximum(0) & -lanes)
        self.sure = self._borders
        with code.loop(low, high, lanes) as at:
            visit(at)
        self.sure = ()
        with code.loop(0, 2, runs=True) as side:
            end = side.equals(0).select(low, stop)
            with code.loop(side.equals(0).select(start, high), end, lanes) as at:
                visit(at, self.lanes_below(end - at))

    def _fetch_ahead(self, axis: Axis, index: Value, stop: Value) -> None:
        """Ask early for rows that an index tensor picks from a large table: no processor foresees them."""
        for access in dict.fromkeys(access._replace(writes=False) for access in self.nest.accesses):
            picks = [call for call in access.offset.calls() if call.kind == "read"]
            picked = frozenset().union(*(call.arguments[0].axes for call in picks))
            if access.buffer.nbytes < _FAR_BYTES or axis not in picked or not picked <= {*self.bound, axis}:
                continue
            later = self.turned_to(None)
            inner = {other: self.code.integer(0) for other in access.offset.axes}
            with later.at({**inner, **self.bound, axis: (index + _AHEAD).minimum(stop - 1)}):
                row = self.along.extent if self.along and access.offset.stride(self.along) == 1 else 1
                later.prefetch(access, min(row, _AHEAD_BYTES // access.buffer.dtype.itemsize))

    def advance(self) -> None:
        """Emit every step that has become possible."""
        for number, step in enumerate(self.nest.steps):
            if number in self.known or number in self.given or step.kind in ("fold", "dot"):
                continue
            for index in step.indices:
                self.hoist(index)
            # A scatter happens once for every point, even if neither its place nor its value varies.
            needs = self.nest.kept if step.kind == "store" else ()
            placed = all(i.axes <= self.bound.keys() for i in step.indices) and all(
                a in self.bound for a in needs
            )
            if placed and all(arg in self.known for arg in step.args):
                emit = getattr(self, f"_{step.kind}")
                self.known[number] = emit(step, self.types[number], *(self.known[arg] for arg in step.args))
                self.emitted.add(number)

    def require_all_stored(self) -> None:
        """Loops that never came to a store would leave its buffer as they found it."""
        stores = {number for number, step in enumerate(self.nest.steps) if step.kind in ("store", "carry")}
        assert stores <= self.emitted, f"the loops skip a store of\n{listing(self.nest)}"

    def apply(self, scalar: Scalar, args: Sequence[State], type: Any, guard: Index = ALWAYS) -> State:
        types = [tuple(n.dtype for n in arg) if isinstance(arg, list) else arg.dtype for arg in args]
        function, parts = compiled(self.code.functions, scalar, types), alike(parts_of(args))
        lanes = lanes_of(parts[0])
        if len(numbers.dtypes_of(function.result)) != len(numbers.dtypes_of(type)):
            given, wanted = (len(numbers.dtypes_of(each)) for each in (function.result, type))
            raise KernelError(
                f"{scalar.op}: the function returns {given} numbers, not {wanted}, at {self.source}"
            )

        def active() -> Value:
            return self.active(guard, lanes) or self.code.constant(vector(lanes, "i1"), 1)

        body = vectorize.analyse(scalar.op, function.source, function.name)
        if isinstance(body, scalar_ir.Function):
            results = vectorize.emit(self.code, body, parts, _result_types(function), active)
        else:
            results = self._call_in_each_lane(scalar.op, function, parts, active())
        return cast_state(assembled(function.result, iter(results)), type)

    def _call_in_each_lane(
        self, op: str, function: Compiled, parts: Sequence[Value], mask: Value
    ) -> list[Value]:
        code = self.code
        code.libraries[function.source] = None
        types = _result_types(function)
        places = [code.stack(type) for type in (*types, "i64")]

        def one(scalars: list[Value]) -> list[Value]:
            code.call("void", function.name, *scalars, *places)
            *results, raised = (
                code.load(type, place) for type, place in zip((*types, "i64"), places, strict=True)
            )
            with code.when(raised.differs(0), rare=True):
                code.report(Fault(op, None, self.source), raised)
            return results

        return vectorize.lane_by_lane(code, types, parts, mask, one)

    def _constant(self, step: Step, dtype: np.dtype) -> Number:
        return numbers.parameter(self.code, step.detail, dtype)

    def _index(self, step: Step, dtype: np.dtype) -> Number:
        value = self.each_lane(step.indices[0])
        if step.detail is not None:
            op, size = step.detail
            lanes = lanes_of(value)
            fine = value.below(self.code.parameter(size).splat(lanes))
            bad = ~fine & mask if (mask := self.active(ALWAYS, lanes)) else ~fine
            with self.code.when(bad.any(), rare=True):
                first = self.code.intrinsic(
                    "cttz", bad.code.emit(f"i{lanes}", f"bitcast {bad} to i{lanes}"), bad.lane(0).like(0)
                )
                self.code.report(Fault(op, size, self.source), value.lane(first))
            value = fine.select(value, 0)
        return Number(dtype, (value,))

    def _load(self, step: Step, _dtype: np.dtype) -> Number:
        return self.load(step.detail, *step.indices)

    def _select(self, step: Step, dtype: np.dtype, value: Number, fill: Number) -> Number:
        inside = self.holds(step.indices[0])
        return Number(
            dtype, tuple(choose(inside, a, b) for a, b in zip(value.parts, fill.parts, strict=True))
        )

    def _finite(self, _step: Step, _dtype: np.dtype, value: Number) -> Number:
        for part in value.parts:
            size = self.code.intrinsic("fabs", part)
            bad = self.code.emit(
                vector(lanes_of(size), "i1"), f"fcmp ueq {size}, {size.like(_INFINITY).name}"
            )
            mask = self.active(ALWAYS, lanes_of(size))
            with self.code.when((bad & mask if mask else bad).any(), rare=True):
                self.code.report(NOT_FINITE, self.code.integer(0))
        return value

    def _cast(self, _step: Step, dtype: np.dtype, value: Number) -> Number:
        return numbers.cast(value, dtype)

    def _apply(self, step: Step, type: Any, *args: State) -> State:
        return self.apply(step.detail, args, type, step.indices[0])

    def _state(self, _step: Step, _type: Any, *components: Number) -> State:
        return list(components)

    def _store(self, step: Step, dtype: np.dtype, value: Number) -> None:
        (buffer, mode), (offset, guard) = step.detail, step.indices
        if mode == "add":
            value = self.apply(addition(dtype), [self.load(buffer, offset, guard), value], dtype)
        self.store(buffer, offset, guard, value)

    def _carry(self, step: Step, type: Any, state: State) -> None:
        (buffers, combine), (offset,) = step.detail, step.indices
        earlier = assembled(type, iter(parts_of(self.load(buffer, offset, ALWAYS) for buffer in buffers)))
        first = self.code.arguments["first"].differs(0).splat(1)
        pairs = zip(parts_of([state]), parts_of([self.apply(combine, [earlier, state], type)]), strict=True)
        result = assembled(type, (choose(first, alone, both) for alone, both in pairs))
        for buffer, number in zip(buffers, numbers.numbers_of(result), strict=True):
            self.store(buffer, offset, ALWAYS, number)


def _result_types(function: Compiled) -> list[str]:
    dtypes = numbers.dtypes_of(function.result)
    return [numbers.register_type(dtype) for dtype in dtypes for _ in range(numbers.part_count(dtype))]
