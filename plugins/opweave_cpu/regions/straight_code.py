"""Writes a body of small tensors as straight code, with no loop and no call for each op."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opweave.backend import (
    ALWAYS,
    Access,
    Apply,
    Axis,
    Buffer,
    Cast,
    Constant,
    Contract,
    Index,
    IndexCall,
    IndexValue,
    Input,
    Literal,
    Load,
    Nest,
    OpCall,
    Reduce,
    Result,
    Scalar,
    Scan,
    Select,
    Step,
    Store,
    addition,
    indices,
    is_inexact,
    threshold,
)
from opweave_cpu.codegen import numbers
from opweave_cpu.codegen.calls import write_call
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.numbers import Number, State, choose, lanes_of, parts_of
from opweave_cpu.codegen.points import Points, checked_index
from opweave_cpu.llvm.code import Value
from opweave_cpu.regions.control import Frame
from opweave_cpu.regions.elements import INT64, NOWHERE, Elements
from opweave_cpu.regions.products import Matrix, Product, multiplied

if TYPE_CHECKING:
    from opweave_cpu.regions.registers import InRegisters

SMALL = threshold(1024, small=40)  # elements of a tensor that stays in registers
WIDE = threshold(64, small=6)  # elements, beyond which a buffer is moved to registers only for arithmetic
_COMPILED_IN = 64  # integers up to this, such as shifts; other numbers are read, so kernels serve them all


def product_in(nest: Nest) -> Product | None:
    assert nest.contraction is not None
    return Product.over(
        nest.parallel_axes, nest.reduction_axes, [a.offset for a in nest.contraction.accesses]
    )


class _Places(NamedTuple):
    """An index at every point of a nest: numbers, plus elements if it reads an index tensor."""

    fixed: np.ndarray
    moving: Any = NOWHERE

    @property
    def is_fixed(self) -> bool:
        return self.moving is NOWHERE


class StraightCode:
    """Every input is read before any output is written, so the two may share their memory."""

    def __init__(
        self,
        body: InRegisters,
        code: KernelCode,
        frame: Frame,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
    ) -> None:
        self._body, self._code, self._frame = body, code, frame
        self._elements = Elements(code, body.lanes)
        self._held: set[Buffer] = set()  # those that may be in registers
        self._contents: dict[Buffer, np.ndarray] = {}  # of those that are, from their first use on
        self._memory: dict[Buffer, Value] = {}  # where a buffer lies, or a copy of its contents
        self._zeros: dict[np.dtype, Any] = {}  # an element for each dtype
        self._copies: dict[tuple[Any, bytes], Matrix] = {}  # of products' operands, by their elements
        self._results: dict[Buffer, Value] = {}
        for buffer in dict.fromkeys(access.buffer for item in body.block.items for access in item.accesses):
            match buffer.role:
                case Input(position):
                    self._memory[buffer] = inputs[position]
                case Constant():
                    self._memory[buffer] = code.address(buffer)
                case Result(position):
                    (self._results if buffer.size <= SMALL else self._memory)[buffer] = outputs[position]
            overwritten = isinstance(buffer.role, Input) and buffer.role.position in body.shared.values()
            if 0 < buffer.size <= SMALL and not overwritten:
                self._held.add(buffer)

    def write(self) -> None:
        for item in self._body.block.items:
            if isinstance(item, OpCall):
                self._write_call(item)
            elif item in self._body.copies:
                self._write_copy(*self._body.copies[item])
            else:
                self._write_nest(item)
        for buffer, place in self._results.items():
            if self._memory.get(buffer) is place:
                continue
            if buffer in self._memory and buffer.size > WIDE:
                self._code.copy(place, self._memory[buffer], self._code.integer(buffer.nbytes))
            elif buffer.size:
                self._elements.store(place, buffer.dtype, self._in_registers(buffer), np.arange(buffer.size))

    def _zero(self, dtype: np.dtype) -> Any:
        if dtype not in self._zeros:
            self._zeros[dtype] = self._elements.new(numbers.literal(self._code, 0, dtype))[0]
        return self._zeros[dtype]

    def _in_registers(self, buffer: Buffer) -> np.ndarray:
        if buffer not in self._contents:
            self._contents[buffer] = (
                self._elements.load(self._memory[buffer], buffer.dtype, np.arange(buffer.size))
                if buffer in self._memory
                else np.full(buffer.size, self._zero(buffer.dtype))
            )
        return self._contents[buffer]

    def _in_memory(self, buffer: Buffer, *, filled: bool = True) -> Value:
        if buffer not in self._memory:
            direct = self._body.apart and buffer in self._results and buffer.size > WIDE
            place = self._results[buffer] if direct else self._code.stack("i8", buffer.nbytes + 2)
            if filled and buffer.size:
                self._elements.store(place, buffer.dtype, self._in_registers(buffer), np.arange(buffer.size))
            self._memory[buffer] = place
        return self._memory[buffer]

    def _write_copy(self, source: Buffer, target: Buffer) -> None:
        places = self._in_memory(target, filled=False), self._in_memory(source)
        self._code.copy(*places, self._code.integer(source.nbytes))
        self._contents.pop(target, None)

    def _write_call(self, call: OpCall) -> None:
        inputs = [self._in_memory(buffer) for buffer in call.inputs]
        outputs = [self._in_memory(buffer, filled=False) for buffer in call.outputs]
        if call in self._body.regions:
            self._body.regions[call].write_at(self._code, self._frame, inputs, outputs)
        else:
            write_call(self._code, call, None, [*inputs, *outputs])
        for buffer in call.outputs:
            self._contents.pop(buffer, None)

    def _write_nest(self, nest: Nest) -> None:
        self._nest, self._points = nest, Points(self._code, nest, None, 1, None)
        self._grid, self._shape = indices.grid(nest.axes), tuple(axis.extent for axis in nest.axes)
        values: list[Any] = []
        for step, type in zip(nest.steps, self._points.types, strict=True):
            values.append(self._step(step, type, [values[number] for number in step.operands]))

    def _step(self, step: Step, type: Any, operands: Sequence[np.ndarray]) -> Any:
        elements = self._elements
        match step:
            case Literal() if not any(step.bits):
                return self._zero(type)
            case Literal() if not is_inexact(type) and abs(int(step.value)) <= _COMPILED_IN:
                return elements.new(numbers.literal(self._code, step.value, type))[0]
            case Literal():
                return elements.new(numbers.parameter(self._code, step.bits, type))[0]
            case IndexValue(index, check):
                found = self._whole(index)
                return (
                    found if check is None else elements.mapped(functools.partial(self._checked, step), found)
                )
            case Load():
                return self._load(step.buffer, step.offset, step.guard)
            case Select():
                guard = self._places(step.guard)
                if guard.is_fixed:
                    return np.where(guard.fixed != 0, *operands)
                return elements.mapped(_selected, self._whole(step.guard), *operands)
            case Cast():
                return elements.mapped(lambda xs, _: numbers.cast(xs[0], type), *operands)
            case Apply():
                return self._apply(step.function, type, *operands)
            case Contract():
                return self._contract(step)
            case Reduce():
                return self._reduce(step, type, operands[0])
            case Scan():
                return self._scan(step, type, operands[0])
            case Store():
                return self._store(step, operands[0])
        raise AssertionError(f"a small body has no step {step}")

    def _mask(self, states: Sequence[State], count: int) -> Value | None:
        lanes = lanes_of(parts_of(states)[0])
        return None if count == lanes else self._code.lanes_below(self._code.integer(count), lanes)

    def _checked(self, step: IndexValue, xs: Sequence[State], count: int) -> State:
        assert step.check is not None
        return Number(
            INT64,
            (
                checked_index(
                    self._code, xs[0].parts[0], step.check, self._nest.source, self._mask(xs, count)
                ),
            ),
        )

    def _apply(self, function: Scalar, type: Any, *operands: np.ndarray) -> np.ndarray:
        def apply(xs: Sequence[State], count: int) -> State:
            self._points.lanes, self._points.mask = lanes_of(parts_of(xs)[0]), self._mask(xs, count)
            return self._points.apply(function, xs, type)

        return self._elements.mapped(apply, *operands)

    def _reduce(self, step: Reduce, type: Any, states: np.ndarray) -> np.ndarray:
        """Halve each axis in turn. That keeps whole vectors together, and the chain of additions short."""
        states = np.broadcast_to(states, self._shape)
        for axis in map(self._nest.axes.index, self._nest.reduction_axes):
            while half := states.shape[axis] // 2:
                low, high, odd = np.split(states, [half, 2 * half], axis)
                states = np.concatenate([self._apply(step.combine, type, low, high), odd], axis)
        return states

    def _contract(self, step: Contract) -> np.ndarray:
        product = product_in(self._nest)
        assert product is not None
        (row, column, summed, _), left, right = product, *step.accesses[:: -1 if product.left else 1]
        found = multiplied(
            self._elements,
            product,
            step.dtype,
            self._matrix(left, row, summed),
            self._lines(right, summed, column),
        )
        return found.reshape([1 if axis == summed else axis.extent for axis in self._nest.axes])

    def _matrix(self, access: Access, down: Axis, across: Axis) -> Matrix:
        start = int(self._places(access.offset).fixed.flat[0])
        return Matrix(
            self._in_memory(access.buffer), start, access.offset.terms[down], access.offset.terms[across]
        )

    def _lines(self, access: Access, down: Axis, across: Axis) -> Matrix:
        """Return an operand whose columns are neighbours, in place or copied.

        A copy is stored in the vectors that will be loaded, which the processor then passes on at once.
        """
        if access.buffer in self._memory and access.offset.terms[across] == 1:
            return self._matrix(access, down, across)
        found = self._load(access.buffer, access.offset, ALWAYS).squeeze()
        lines, dtype = found if down.number < across.number else found.T, access.buffer.dtype
        if (key := (lines.shape, lines.tobytes())) not in self._copies:
            width = math.ceil(across.extent / self._elements.lanes) * self._elements.lanes
            self._copies[key] = copy = Matrix(
                self._code.stack("i8", len(lines) * width * dtype.itemsize), 0, width, 1
            )
            for number, line in enumerate(lines):
                self._elements.store(copy.base, dtype, line, number * width + np.arange(len(line)))
        return self._copies[key]

    def _scan(self, step: Scan, type: Any, states: np.ndarray) -> np.ndarray:
        states = np.array(np.broadcast_to(states, self._shape))
        for axis in map(self._nest.axes.index, self._nest.reduction_axes):
            rows = np.moveaxis(states, axis, 0)[:: -1 if step.reverse else 1]
            for number in range(1, len(rows)):
                rows[number] = self._apply(step.combine, type, rows[number - 1], rows[number])
        return states

    # Indices

    def _places(self, index: Index) -> _Places:
        reads = {
            atom: factor
            for atom, factor in index.terms.items()
            if any(call.kind == "read" for call in Index({atom: 1}).calls())
        }
        places = _Places(np.asarray(indices.evaluated(index - Index(reads), self._grid)))
        for call, factor in reads.items():
            term = self._elements.arithmetic(lambda x, factor=factor: x * _signed(factor), self._call(call))
            places = places._replace(
                moving=term
                if places.is_fixed
                else self._elements.arithmetic(Value.__add__, places.moving, term)
            )
        return places

    def _whole(self, index: Index) -> np.ndarray:
        places = self._places(index)
        fixed = self._elements.integers(places.fixed)
        return fixed if places.is_fixed else self._elements.arithmetic(Value.__add__, fixed, places.moving)

    def _call(self, call: IndexCall) -> np.ndarray:
        if call.kind == "read":
            return self._load(call.detail.source, call.arguments[0], ALWAYS)
        functions: dict[str, Callable[..., Value]] = {
            "nonnegative": lambda x: (x >= 0).convert("zext", "i64"),
            "div": lambda x: ((x ^ (x >> 63)) // call.detail) ^ (x >> 63),  # it rounds down, as Python does
            "mul": Value.__mul__,
            "min": Value.minimum,
            "max": Value.maximum,
        }
        return self._elements.arithmetic(functions[call.kind], *map(self._whole, call.arguments))

    # Buffers

    def _load(self, buffer: Buffer, offset: Index, guard: Index) -> np.ndarray:
        places = self._places(offset)
        if places.is_fixed:
            inside = places.fixed.clip(0, buffer.size - 1)
            few = buffer.size > max(WIDE, 4 * inside.size) and buffer in self._memory
            if buffer in self._contents or (buffer in self._held and not few):
                return self._in_registers(buffer)[inside]
            return self._elements.load(self._memory[buffer], buffer.dtype, inside)
        mask = NOWHERE if guard == ALWAYS else self._whole(guard)
        return self._elements.load(self._in_memory(buffer), buffer.dtype, *places, mask)

    def _store(self, step: Store, value: np.ndarray) -> None:
        buffer, places, guard = step.buffer, self._places(step.offset), self._places(step.guard)
        # A scatter happens once for every point, even if neither its place nor its value varies.
        each = np.ones(
            [1 if axis in self._nest.reduction_axes else axis.extent for axis in self._nest.axes], bool
        )
        mask = NOWHERE if guard.is_fixed else self._whole(step.guard)
        taken, *columns = np.broadcast_arrays(
            each & (guard.fixed != 0) if guard.is_fixed else each, value, *places, mask
        )
        values, fixed, moving, masks = (column[taken] for column in columns)
        add = functools.partial(self._apply, addition(buffer.dtype), buffer.dtype)
        if not len(values):
            return
        if places.is_fixed and guard.is_fixed and buffer in self._held:
            contents = self._contents[buffer] = self._in_registers(buffer).copy()
            self._memory.pop(buffer, None)
            for turn in _turns(fixed):
                old, new = contents[fixed[turn]], values[turn]
                adds = step.adds and (old != self._zero(buffer.dtype)).any()
                contents[fixed[turn]] = add(old, new) if adds else new
            return
        base = self._in_memory(buffer)
        for run in self._elements.runs(fixed, moving):
            place = fixed[run], moving[run], masks[run]
            new = (
                add(self._elements.load(base, buffer.dtype, *place), values[run])
                if step.adds
                else values[run]
            )
            self._elements.store(base, buffer.dtype, new, *place)
        self._contents.pop(buffer, None)


def _selected(xs: Sequence[Number], _count: int) -> Number:
    guard, value, fill = xs
    return Number(
        value.dtype,
        tuple(choose(guard.parts[0].differs(0), a, b) for a, b in zip(value.parts, fill.parts, strict=True)),
    )


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _turns(places: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the first value for each place, then of the second, and so on."""
    seen: Counter[int] = Counter()
    ranks = []
    for place in places.tolist():
        ranks.append(seen[place])
        seen[place] += 1
    return [np.flatnonzero(np.array(ranks) == rank) for rank in range(max(ranks) + 1)]
