"""Emits a nest's steps, each at the outermost loop in which all that it reads is known."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, assert_never

from opweave.backend import (
    ALWAYS,
    Access,
    Apply,
    Axis,
    BadIndex,
    Cast,
    CheckFinite,
    Compiled,
    Contract,
    Index,
    IndexCheck,
    IndexValue,
    KernelError,
    Literal,
    Load,
    Nest,
    NotFinite,
    Pack,
    Raised,
    Reduce,
    Scalar,
    Scan,
    Select,
    Step,
    Store,
    StorePartial,
    addition,
    conjuncts,
    dtypes_of,
    hint,
    is_dynamic,
    listing,
    part_count,
    sign_tested,
    threshold,
)
from opweave_cpu.codegen import numbers, scalar_ir, vectorize
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.numbers import (
    Number,
    State,
    alike,
    assembled,
    cast_state,
    choose,
    lanes_of,
    parts_of,
)
from opweave_cpu.codegen.positions import Positions
from opweave_cpu.llvm.code import Value, vector
from opweave_cpu.passes.grouping import GroupedScatter
from opweave_cpu.target import target

# Points of a nest from which compiling sizes in is worth another kernel.
SPECIALISED = threshold(1 << 15, small=32)
_SHORT_AXIS = 3  # elements
_LONG_AXIS = threshold(8, small=2)  # vectors
_COPY = 12  # steps
_INFINITY = "0x7FF0000000000000"
_FAR_BYTES = threshold(1 << 20, small=1 << 10)  # of a table that is past the near caches
_AHEAD, _AHEAD_BYTES = 16, 512  # rows; of each row
_STREAM_AHEAD = 4096  # bytes
TASK = -1  # the number of the axis that counts a sweep's tasks


def is_short_axis(axis: Axis, most: int) -> bool:
    """Say whether an axis has a fixed extent of at most that, which may then be compiled in."""
    return not is_dynamic(axis.extent) and 0 < axis.extent <= most


class Points(Positions):
    def __init__(
        self, code: KernelCode, nest: Nest, along: Axis | None, lanes: int, split: Axis | None
    ) -> None:
        super().__init__(code, along, lanes)
        self.nest, self.split = nest, split
        self.types = code.functions.step_types(nest)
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
        for axis in reversed(axes if hint(self.nest.points) >= SPECIALISED else ()):
            if axis in (self.along, self.split) or not is_short_axis(axis, min(most, _SHORT_AXIS)):
                break
            self.unrolled.add(axis)
            most //= axis.extent

    def nested(self, axes: Sequence[Axis], body: Callable[[], None]) -> None:
        """Run `body` inside a loop over each of `axes`."""
        if axes:
            self.loop_over(axes[0], lambda: self.nested(axes[1:], body))
        else:
            body()

    def loop_over(
        self, axis: Axis, body: Callable[[], None], span: tuple[Value, Value] | None = None
    ) -> None:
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
        nest = self.nest
        if isinstance(nest, GroupedScatter) and axis == nest.axes[1] and self.along not in nest.axes[:2]:
            self._loop_over_group(nest, visit)
            return
        start, stop = span or self.span(axis)
        code.spend(lambda: stop - start)
        if axis != self.along:
            with code.loop(start, stop, runs=runs) as index:
                self._fetch_ahead(axis, index, stop)
                visit(
                    self.span(axis)[1] - 1 - index
                    if self.nest.scan and self.nest.scan.reverse and axis in self.nest.reduction_axes
                    else index
                )
            return
        ragged = axis == self.split or axis.extent % self.lanes != 0
        if (
            ragged
            and axis != self.split
            and is_short_axis(axis, self.lanes - 1)
            and not span
            and hint(self.nest.points) >= SPECIALISED
        ):
            with code.prologue():
                mask = self.lanes_below(stop if target().cheap_masks else code.integer(axis.extent))
            visit(start, mask)
            return
        if self._borders:
            self._loop_within_borders(start, stop, visit)
            return
        long = hint(axis.extent) >= _LONG_AXIS * self.lanes and hint(self.nest.points) >= 8 * SPECIALISED
        if not ragged or (target().cheap_masks and not self.shuffles and not long):
            with code.loop(start, stop, self.lanes, runs=runs) as index:
                visit(index, self.lanes_below(stop - index) if ragged else None)
            return
        whole = stop - ((stop - start) & (self.lanes - 1))
        with code.loop(start, whole, self.lanes) as index:
            visit(index)
        with code.when(whole < stop):
            visit(whole, self.lanes_below(stop - whole))

    def _loop_over_group(self, nest: GroupedScatter, visit: Callable[..., None]) -> None:
        """Take only the values that go to the current row."""
        axis, start, stop = nest.axes[1], self.first_lane(nest.start), self.first_lane(nest.stop)
        self.code.spend(lambda: stop - start)
        self.sure = [part for store in nest.stores.values() for part in conjuncts(store.guard)]
        with self.code.loop(start, stop) as index:
            self._fetch_ahead(axis, index, self.span(axis)[1])
            visit(index)
        self.sure = ()

    @functools.cached_property
    def _borders(self) -> dict[Index, Index]:
        """The conditions of a large padded copy, with the indices that they test, where masks are dear."""
        nest = self.nest
        if (
            target().cheap_masks
            or nest.reduction_axes
            or hint(nest.points) < SPECIALISED
            or len(nest.steps) > _COPY
        ):
            return {}
        if (
            self.along is None
            or hint(self.along.extent) < _LONG_AXIS * self.lanes
            or self.given
            or self.shuffles
        ):
            return {}
        conditions = [c for step in nest.steps if isinstance(step, Select) for c in conjuncts(step.guard)]
        tested = {c: sign_tested(c) for c in conditions if self.along in c.axes}
        return {c: i for c, i in tested.items() if i and i.affine and i.stride(self.along) in (1, -1)}

    def _loop_within_borders(self, start: Value, stop: Value, visit: Callable[..., None]) -> None:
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
        direct = {access.buffer for step in self.nest.steps for access in step.accesses}
        for access in dict.fromkeys(access._replace(writes=False) for access in self.nest.accesses):
            picks = [call for call in access.offset.calls() if call.kind == "read"]
            picked = frozenset().union(*(call.arguments[0].axes for call in picks))
            if (
                hint(access.buffer.nbytes) < _FAR_BYTES // 2
                or axis not in picked
                or not picked <= {*self.bound, axis}
            ):
                continue
            later = self.turned_to(None)
            inner = {other: self.code.integer(0) for other in access.offset.axes}
            ahead = _AHEAD if access.buffer in direct else 2 * _AHEAD  # an index, before the row it picks
            with later.at({**inner, **self.bound, axis: (index + ahead).minimum(stop - 1)}):
                row = self.along.extent if self.along and access.offset.stride(self.along) == 1 else 1
                later.prefetch(access, min(hint(row), _AHEAD_BYTES // access.buffer.dtype.itemsize))

    def _fetch_stream(self, load: Load) -> None:
        """Masked loads do not set off the processor's own prefetching, so ask early for a large buffer."""
        masked = self.mask is not None or load.guard != ALWAYS
        streams = self.along is not None and load.offset.stride(self.along) == 1
        picked = any(call.kind == "read" for call in load.offset.calls())
        if masked and streams and not picked and hint(load.buffer.nbytes) >= _FAR_BYTES:
            later = load.offset + _STREAM_AHEAD // load.buffer.dtype.itemsize
            self.prefetch(Access(load.buffer, later), self.lanes)

    def advance(self) -> None:
        """Emit every step that has become possible."""
        for number, step in enumerate(self.nest.steps):
            if number in self.known or number in self.given or number in self.nest.reducers:
                continue
            indices = step.indices
            for index in indices:
                self.hoist(index)
            # A scatter happens once for every point, even if neither its place nor its value varies.
            needs = self.nest.parallel_axes if isinstance(step, Store) else ()
            placed = all(i.axes <= self.bound.keys() for i in indices) and all(a in self.bound for a in needs)
            if placed and all(operand in self.known for operand in step.operands):
                self.known[number] = self._emit(step, self.types[number])
                self.emitted.add(number)

    def _emit(self, step: Step, type: Any) -> State:
        known = self.known
        match step:
            case Literal():
                return numbers.parameter(self.code, step.bits, type)
            case IndexValue():
                return Number(type, (self._index(step),))
            case Load():
                self._fetch_stream(step)
                return self.load(step.buffer, step.offset, step.guard)
            case Select():
                inside, pairs = (
                    self.holds(step.guard),
                    zip(known[step.value].parts, known[step.fill].parts, strict=True),
                )
                return Number(type, tuple(choose(inside, a, b) for a, b in pairs))
            case Cast():
                return numbers.cast(known[step.value], type)
            case CheckFinite():
                return self._check_finite(known[step.value])
            case Apply():
                return self.apply(step.function, [known[n] for n in step.arguments], type, step.guard)
            case Pack():
                return [known[n] for n in step.parts]
            case Store():
                return self._store(step, known[step.value])
            case StorePartial():
                return self._store_partial(step, type, known[step.state])
            case Reduce() | Scan() | Contract():
                raise AssertionError("the loops give a reducer its value")
        assert_never(step)

    def require_all_stored(self) -> None:
        """Loops that never came to a store would leave its buffer as they found it."""
        stores = {
            number for number, step in enumerate(self.nest.steps) if isinstance(step, Store | StorePartial)
        }
        assert stores <= self.emitted, f"the loops skip a store of\n{listing(self.nest)}"

    def apply(self, scalar: Scalar, args: Sequence[State], type: Any, guard: Index = ALWAYS) -> State:
        types = [tuple(n.dtype for n in arg) if isinstance(arg, list) else arg.dtype for arg in args]
        function, parts = self.code.functions.compiled(scalar, types), alike(parts_of(args))
        lanes = lanes_of(parts[0])
        if len(dtypes_of(function.result)) != len(dtypes_of(type)):
            given, wanted = (len(dtypes_of(each)) for each in (function.result, type))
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
                code.report(Raised(op, self.source), raised)
            return results

        return vectorize.lane_by_lane(code, types, parts, mask, one)

    def _index(self, step: IndexValue) -> Value:
        value = self.each_lane(step.index)
        if step.check is None:
            return value
        return checked_index(self.code, value, step.check, self.source, self.active(ALWAYS, lanes_of(value)))

    def _check_finite(self, value: Number) -> Number:
        for part in value.parts:
            size = self.code.intrinsic("fabs", part)
            bad = self.code.emit(
                vector(lanes_of(size), "i1"), f"fcmp ueq {size}, {size.like(_INFINITY).name}"
            )
            mask = self.active(ALWAYS, lanes_of(size))
            with self.code.when((bad & mask if mask else bad).any(), rare=True):
                self.code.report(NotFinite(), self.code.integer(0))
        return value

    def _store(self, step: Store, value: Number) -> None:
        if step.adds:
            value = self.apply(
                addition(step.dtype), [self.load(step.buffer, step.offset, step.guard), value], step.dtype
            )
        self.store(step.buffer, step.offset, step.guard, value)

    def _store_partial(self, step: StorePartial, type: Any, state: State) -> None:
        buffers, offset, combine = step.buffers, step.offset, step.combine
        earlier = assembled(type, iter(parts_of(self.load(buffer, offset, ALWAYS) for buffer in buffers)))
        first = self.code.arguments["first"].differs(0).splat(1)
        pairs = zip(parts_of([state]), parts_of([self.apply(combine, [earlier, state], type)]), strict=True)
        result = assembled(type, (choose(first, alone, both) for alone, both in pairs))
        for buffer, number in zip(buffers, numbers.numbers_of(result), strict=True):
            self.store(buffer, offset, ALWAYS, number)


def checked_index(
    code: KernelCode, value: Value, check: IndexCheck, source: Any, mask: Value | None
) -> Value:
    """Report the first lane of `mask` that is out of range, and return `value` with 0 in all such lanes."""
    lanes = lanes_of(value)
    fine = value.below(code.parameter(check.size).splat(lanes))
    bad = ~fine & mask if mask else ~fine
    with code.when(bad.any(), rare=True):
        first = code.intrinsic(
            "cttz", code.emit(f"i{lanes}", f"bitcast {bad} to i{lanes}"), bad.lane(0).like(0)
        )
        code.report(BadIndex(check, source), value.lane(first))
    return fine.select(value, 0)


def _result_types(function: Compiled) -> list[str]:
    dtypes = dtypes_of(function.result)
    return [numbers.register_type(dtype) for dtype in dtypes for _ in range(part_count(dtype))]
