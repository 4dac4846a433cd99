"""The building blocks with which every CUDA kernel is printed, and a nest's steps as statements.

    def kernel(status, moment, b0, b1):
        ...
            i0 = row
            v0 = b0[uint64(i0)]
            v1 = float32(f0(v0, c0))
            b1[uint64(i0)] = v1

No name of a user's is ever printed: functions and constants are the kernel's globals.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, assert_never

import numpy as np

from opweave.backend import (
    ALWAYS,
    Apply,
    Axis,
    BadIndex,
    Buffer,
    Cast,
    CheckFinite,
    Contract,
    Fault,
    Index,
    IndexCall,
    IndexValue,
    Literal,
    Load,
    Nest,
    NotFinite,
    Pack,
    Reduce,
    Scalar,
    ScalarFunctions,
    Scan,
    Select,
    Step,
    Store,
    StorePartial,
    addition,
    computed_as,
    conjuncts,
    dtypes_of,
    is_bool,
    is_complex,
    is_half,
    is_inexact,
    is_integer,
)
from opweave_cuda import driver
from opweave_cuda.halves import loaded, stored

Names = list[str]  # of a value, or of the parts of a reduction's state


class Argument(NamedTuple):
    """An array that a kernel takes: a buffer, seen with some dtype and shape."""

    buffer: Buffer
    dtype: np.dtype
    shape: tuple[int, ...]


class KernelSource:
    def __init__(self, functions: ScalarFunctions) -> None:
        self.functions = functions
        self.arguments: dict[Argument, str] = {}
        self.globals: dict[str, Any] = {}  # constants, `Scalar`s, and authors' kernels
        self.faults: list[Fault] = []
        self._lines: list[str] = []
        self._depth, self._count = 1, 0

    @property
    def text(self) -> str:
        return "\n".join(
            [f"def kernel({', '.join(['status', 'moment', *self.arguments.values()])}):", *self._lines]
        )

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def block(self, head: str | None) -> Iterator[None]:
        """Print an indented block; without a head, print just its lines."""
        if head:
            self.line(f"{head}:")
        self._depth += bool(head)
        yield
        self._depth -= bool(head)

    def let(self, expression: str) -> str:
        self._count += 1
        self.line(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def assign(self, names: Sequence[str], values: Sequence[str]) -> None:
        self.line(f"{', '.join(names)} = {', '.join(values)}")

    def array(
        self, buffer: Buffer, dtype: np.dtype | None = None, shape: tuple[int, ...] | None = None
    ) -> str:
        dtype = buffer.dtype if dtype is None else dtype
        key = Argument(buffer, dtype, (buffer.nbytes // dtype.itemsize,) if shape is None else shape)
        return self.arguments.setdefault(key, f"b{len(self.arguments)}")

    def named(self, value: Any) -> str:
        self.globals[name := f"g{len(self.globals)}"] = value
        return name

    def number(self, value: Any, dtype: np.dtype) -> str:
        with np.errstate(all="ignore"):
            return self.named(np.array(value).astype(dtype).astype(computed_as(dtype))[()])

    def shared(self, size: int, dtype: np.dtype) -> str:
        """Declare an array in shared memory. All threads of a block must come here."""
        # The simulator's threads race to make the array, so there they ask again once all have tried.
        with self.block("for _ in range(2)" if driver.simulated() else None):
            name = self.let(f"cuda.shared.array({size}, {computed_as(dtype).name}_type)")
            if driver.simulated():
                self.sync()
        return name

    def sync(self) -> None:
        self.line("cuda.syncthreads()")

    def report(self, fault: Fault, value: str = "0") -> None:
        """Each fault has two places in `status`: the moment of the first launch that met it, and a value."""
        place = 2 * len(self.faults)
        self.line(f"if status[{place}] == 0: status[{place}], status[{place + 1}] = moment, {value}")
        self.faults.append(fault)

    def unravel(self, flat: str, axes: Sequence[Axis]) -> dict[Axis, str]:
        """Return each axis's index at the row-major position `flat`."""
        found, bound = {}, math.prod(axis.extent for axis in axes)
        for axis in reversed(axes[1:]):
            outer = self.let(quotient(flat, axis.extent, bound))
            found[axis], flat = self.let(f"{flat} - {outer} * {axis.extent}"), outer
        return found | dict.fromkeys(axes[:1], flat)


def quotient(value: str, divisor: int, bound: int) -> str:
    """Print a division of a number below `bound`. A GPU divides short unsigned integers best."""
    kind = "uint32" if max(bound, divisor) < 2**32 else "uint64"
    return f"int64({kind}({value}) // {kind}({divisor}))"


def cast(value: str, source: np.dtype | None, dtype: np.dtype) -> str:
    """NumPy's `astype`, where a float of 16 bits is held as the float32 of equal value."""
    if source is not None and source == dtype:
        return value
    if is_bool(dtype):
        return f"bool({value})" if source is None or is_bool(source) else f"({value} != 0)"
    if source is not None and is_complex(source) and not is_complex(dtype):
        value = f"{value}.real"
    if source is not None and is_inexact(source) and is_integer(dtype) and dtype != np.uint64:
        value = f"int64({value})"  # which then wraps, as on the CPU
    return loaded(stored(value, dtype), dtype) if is_half(dtype) else f"{dtype.name}({value})"


class Point:
    """The steps of a nest where `axes` have these names. Each is printed when it is first needed."""

    def __init__(self, source: KernelSource, nest: Nest, axes: dict[Axis, str]) -> None:
        self.source, self.nest, self.axes = source, nest, axes
        self.types = source.functions.step_types(nest)
        self.known: dict[Any, Any] = {}

    def index(self, index: Index) -> str:
        terms = [
            self._atom(atom) + (f" * {factor}" if factor != 1 else "") for atom, factor in index.terms.items()
        ]
        return " + ".join(terms + [str(index.constant)] * bool(index.constant or not terms))

    def _atom(self, atom: Axis | IndexCall) -> str:
        if isinstance(atom, Axis):
            return self.axes[atom]
        if atom not in self.known:
            self.known[atom] = self.source.let(self._call(atom))
        return self.known[atom]

    def _call(self, call: IndexCall) -> str:
        args = [self.index(argument) for argument in call.arguments]
        match call.kind:
            case "read":
                return f"{self.source.array(call.detail.source)}[uint64({args[0]})]"
            case "nonnegative":
                return f"int64({args[0]} >= 0)"
            case "mul":
                return f"({args[0]}) * ({args[1]})"
            case "div":
                low, high = call.arguments[0].bounds
                return (
                    quotient(args[0], call.detail, high + 1) if low >= 0 else f"({args[0]}) // {call.detail}"
                )
        return f"{call.kind}({', '.join(args)})"

    def holds(self, guard: Index) -> str | None:
        return " and ".join(f"{self.index(part)} != 0" for part in conjuncts(guard)) or None

    def place(self, buffer: Buffer, offset: Index) -> str:
        return f"{self.source.array(buffer)}[uint64({self.index(offset)})]"  # unsigned: no test for an end

    def value(self, number: int) -> Names:
        if number not in self.known:
            step = self.nest.steps[number]
            self.known[number] = self._print(step, self.types[number], list(map(self.value, step.operands)))
        return self.known[number]

    def _print(self, step: Step, type: Any, operands: list[Names]) -> Names:
        source = self.source
        match step:
            case Literal():
                return [source.number(step.value, type)]
            case IndexValue():
                return [self._index(step)]
            case Load():
                return [self._load(step)]
            case Select():
                (value,), (fill,) = operands
                return [source.let(f"{value} if {self.holds(step.guard)} else {fill}")]
            case Cast():
                return [source.let(cast(self.value(step.value)[0], self.types[step.value], type))]
            case CheckFinite():
                return self._check_finite(type, self.value(step.value))
            case Apply():
                return self._apply(step, type, operands)
            case Store():
                self._store(step, self.value(step.value))
                return []
            case Reduce() | Scan() | Contract() | StorePartial() | Pack():
                raise AssertionError(
                    "the loops give a reducer its value, and keep partial results themselves"
                )
        assert_never(step)

    def apply(self, scalar: Scalar, args: Sequence[Names], types: Sequence[Any], result: Any) -> Names:
        texts = [
            f"({', '.join(a)},)" if isinstance(t, tuple) else a[0] for a, t in zip(args, types, strict=True)
        ]
        texts = scalar.arguments(texts, self.source.named)
        found = self.source.let(f"{self.source.named(scalar)}({', '.join(texts)})")
        parts = [f"{found}[{n}]" for n in range(len(result))] if isinstance(result, tuple) else [found]
        given = self.source.functions.compiled(scalar, types).result
        exact = [cast(part, None, dtype) for part, dtype in zip(parts, dtypes_of(given), strict=True)]
        return [
            self.source.let(cast(*each))
            for each in zip(exact, dtypes_of(given), dtypes_of(result), strict=True)
        ]

    def _index(self, step: IndexValue) -> str:
        value = self.source.let(f"int64({self.index(step.index)})")
        if step.check is not None:
            with self.source.block(f"if {value} < 0 or {value} >= {step.check.size}"):
                self.source.report(BadIndex(step.check, self.nest.source), value)
                self.source.line(f"{value} = int64(0)")
        return value

    def _load(self, step: Load) -> str:
        value, inside = self.place(step.buffer, step.offset), self.holds(step.guard)
        value = loaded(value, step.dtype)
        return self.source.let(
            f"{value} if {inside} else {self.source.number(0, step.dtype)}" if inside else value
        )

    def _check_finite(self, dtype: np.dtype, value: Names) -> Names:
        # Not `v - v`: a GPU would fuse that with a product that made v, and then miss its overflow.
        parts = [f"{value[0]}.real", f"{value[0]}.imag"] if is_complex(dtype) else value
        infinity = self.source.number(np.inf, np.finfo(dtype).dtype)
        with self.source.block(f"if not ({' and '.join(f'abs({part}) < {infinity}' for part in parts)})"):
            self.source.report(NotFinite())
        return value

    def _apply(self, step: Apply, type: Any, args: list[Names]) -> Names:
        types = [self.types[arg] for arg in step.arguments]
        if step.guard == ALWAYS:
            return self.apply(step.function, args, types, type)
        # Outside its guard the function could loop for ever on what stands in for its arguments.
        results = [self.source.let(self.source.number(0, dtype)) for dtype in dtypes_of(type)]
        with self.source.block(f"if {self.holds(step.guard)}"):
            self.source.assign(results, self.apply(step.function, args, types, type))
        return results

    def _store(self, step: Store, value: Names) -> None:
        """No other thread may write the same place."""
        place, dtype = self.place(step.buffer, step.offset), step.dtype
        with self.source.block((inside := self.holds(step.guard)) and f"if {inside}"):
            if step.adds:
                old = [loaded(place, dtype)]
                value = self.apply(addition(dtype), [old, value], [dtype, dtype], dtype)
            self.source.line(f"{place} = {stored(value[0], dtype)}")
