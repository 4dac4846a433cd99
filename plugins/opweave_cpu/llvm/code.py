"""The building blocks with which all LLVM IR here is written.

code = Code("void", {"x": "ptr", "n": "i64"})
with code.loop(0, code.arguments["n"]) as i:          %i = phi i64 ...
    place = code.element(code.arguments["x"], "i64", i)   %p = getelementptr i64, ptr %x, i64 %i
    code.store(code.load("i64", place) + 1, place)        %a = load ...; %b = add i64 %a, 1; store ...
"""

from __future__ import annotations

import functools
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opweave.backend import is_dynamic, need_values
from opweave_cpu.llvm.machine import ENTRY
from opweave_cpu.target import target

_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def vector(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>"


@functools.cache
def split_type(type: str) -> tuple[int, str]:
    """Return the lanes (0 for a scalar) and the element type."""
    match = re.fullmatch(r"<(\d+) x (\w+)>", type)
    return (int(match[1]), match[2]) if match else (0, type)


def retyped(type: str, element: str) -> str:
    lanes, _ = split_type(type)
    return vector(lanes, element) if lanes else element


@functools.cache
def suffix(type: str) -> str:
    """Return how an intrinsic's name spells a type."""
    lanes, element = split_type(type)
    return (f"v{lanes}" if lanes else "") + _SUFFIXES.get(element, element)


@functools.lru_cache(maxsize=256)
def _literal_vector(element: str, values: tuple[int | None, ...]) -> str:
    return "<" + ", ".join(f"{element} {'poison' if value is None else value}" for value in values) + ">"


def _binary(instruction: str) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        result = retyped(self.type, "i1") if instruction.startswith("icmp") else self.type
        return self.code.emit(result, f"{instruction} {self}, {self.like(other).name}")

    return method


class Value:
    """An SSA value. The operators are those of signed integers, lane by lane on vectors."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: str, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    __add__, __sub__, __mul__ = _binary("add"), _binary("sub"), _binary("mul")
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")  # of numbers that are not negative
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("ashr")
    __lt__, __le__ = _binary("icmp slt"), _binary("icmp sle")
    __gt__, __ge__ = _binary("icmp sgt"), _binary("icmp sge")
    equals, differs, below = _binary("icmp eq"), _binary("icmp ne"), _binary("icmp ult")

    def __invert__(self) -> Value:
        return self ^ -1

    def minimum(self, other: Any) -> Value:
        return self.code.intrinsic("smin", self, self.like(other))

    def maximum(self, other: Any) -> Value:
        return self.code.intrinsic("smax", self, self.like(other))

    def select(self, if_true: Any, if_false: Any) -> Value:
        model = next((v for v in (if_true, if_false) if isinstance(v, Value)), self.code.constant("i64", 0))
        return self.code.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def convert(self, instruction: str, element: str) -> Value:
        type = retyped(self.type, element)
        return self if type == self.type else self.code.emit(type, f"{instruction} {self} to {type}")

    def splat(self, lanes: int) -> Value:
        one = self.code.constant(vector(lanes, self.type), "poison").with_lane(0, self)
        return one.shuffle(one, [0] * lanes)

    def lane(self, number: Any) -> Value:
        return self.code.emit(split_type(self.type)[1], f"extractelement {self}, {self.code.integer(number)}")

    def with_lane(self, number: Any, value: Value) -> Value:
        return self.code.emit(self.type, f"insertelement {self}, {value}, {self.code.integer(number)}")

    def shuffle(self, other: Value, lanes: Sequence[int | None]) -> Value:
        """Return these lanes of the two vectors side by side. For None, any value will do."""
        order = _literal_vector("i32", tuple(lanes))
        return self.code.emit(
            vector(len(lanes), split_type(self.type)[1]),
            f"shufflevector {self}, {other}, {vector(len(lanes), 'i32')} {order}",
        )

    def any(self) -> Value:
        return self.code.call("i1", f"llvm.vector.reduce.or.{suffix(self.type)}", self)


class Prefix(Value):
    """A mask of the first `count` lanes."""

    __slots__ = ("count",)

    def __init__(self, mask: Value, count: Value) -> None:
        super().__init__(mask.code, mask.type, mask.name)
        self.count = count


class Local:
    """A local variable, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self.code, self.type = initial.code, initial.type
        self.place = self.code.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self.code.emit(self.type, f"load {self.type}, {self.place}")

    def set(self, value: Any) -> None:
        value = value if isinstance(value, Value) else self.code.constant(self.type, value)
        self.code.do(f"store {value}, {self.place}")


class _Prologue:
    def __init__(self, code: Code) -> None:
        self.code, self.lines = code, code._lines

    def __enter__(self) -> None:
        self.code._lines = self.code._prologue

    def __exit__(self, *_: object) -> None:
        self.code._lines = self.lines


class Code:
    """One function, `ENTRY`, as it is being written."""

    def __init__(self, result: str, arguments: Mapping[str, str]) -> None:
        self.result = result
        self.arguments = {name: Value(self, type, f"%{name}") for name, type in arguments.items()}
        self.libraries: dict[str, None] = {}  # modules to link in
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._numbers = itertools.count()

    def sources(self) -> list[str]:
        head = f"define {self.result} @{ENTRY}({', '.join(map(str, self.arguments.values()))}) #0 {{"
        end = "ret void" if self.result == "void" else "unreachable"
        wide = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        lines = [head, "entry:", *self._prologue, *self._lines, end, "}", *self._declarations.values(), wide]
        return ["\n".join(lines), *self.libraries]

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def emit(self, type: str, instruction: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def prologue(self) -> _Prologue:
        """What is emitted in this block runs once, at the start. It must not branch."""
        return _Prologue(self)

    def constant(self, type: str, value: Any) -> Value:
        lanes, element = split_type(type)
        if is_dynamic(value):  # it would be compiled in
            need_values([value])
        if value in (0, "poison"):
            return Value(self, type, "zeroinitializer" if value == 0 else value)
        return Value(self, type, f"splat ({element} {value})" if lanes else str(value))

    def integer(self, value: Any) -> Value:
        return value if isinstance(value, Value) else self.constant("i64", int(value))

    def lane_numbers(self, lanes: int, element: str = "i64") -> Value:
        return Value(self, vector(lanes, element), _literal_vector(element, tuple(range(lanes))))

    def integers(self, values: Sequence[int]) -> Value:
        return Value(self, vector(len(values), "i64"), _literal_vector("i64", tuple(values)))

    def lanes_below(self, count: Value, lanes: int) -> Value:
        """Return the mask of the first `count` lanes."""
        mask = self.lane_numbers(lanes, "i32") < count.minimum(lanes).convert("trunc", "i32").splat(lanes)
        return Prefix(mask, count)

    def stack(self, type: str, count: int = 1) -> Value:
        with self.prologue():
            return self.emit(
                "ptr", f"alloca {type}" if count == 1 else f"alloca [{count} x {type}], align 64"
            )

    def element(self, base: Value, type: str, index: Any) -> Value:
        index = self.integer(index)
        return self.emit(retyped(index.type, "ptr"), f"getelementptr {type}, {base}, {index}")

    def pointer(self, address: Value) -> Value:
        return address.convert("inttoptr", "ptr")

    def load(self, type: str, place: Value, mask: Value | None = None) -> Value:
        """`place` is one address or a vector of them. Lanes outside `mask` are zero, and are not touched."""
        if place.type == "ptr" and mask is None:
            return self.emit(type, f"load {type}, {place}, align 1")
        name = (
            f"llvm.masked.{'load' if place.type == 'ptr' else 'gather'}.{suffix(type)}.{suffix(place.type)}"
        )
        return self.call(
            type, name, place, mask or self.constant(retyped(type, "i1"), 1), self.constant(type, 0)
        )

    def store(self, value: Value, place: Value, mask: Value | None = None) -> None:
        if place.type == "ptr" and mask is None:
            self.do(f"store {value}, {place}, align 1")
            return
        if place.type == "ptr" and isinstance(mask, Prefix) and not target().cheap_masks:
            self._store_first(value, place, mask.count)
            return
        kind = "store" if place.type == "ptr" else "scatter"
        name = f"llvm.masked.{kind}.{suffix(value.type)}.{suffix(place.type)}"
        self.call("void", name, value, place, mask or self.constant(retyped(value.type, "i1"), 1))

    def _store_first(self, value: Value, place: Value, count: Value) -> None:
        """Emit a store for each bit of `count`.

        AVX2's masked store takes some 12 cycles on AMD's processors.
        """
        (lanes, element), count = split_type(value.type), count.maximum(0)
        count, rest, end = count.minimum(lanes), Local(value), Local(place)
        for size in (lanes >> n for n in range(lanes.bit_length())):
            with self.when((count & size).differs(0)):
                left = rest.get()
                self.store(left.shuffle(left, range(size)), end.get())
                rest.set(left.shuffle(left, range(size, size + lanes)))
                end.set(self.element(end.get(), element, size))

    def copy(self, target: Value, source: Value, nbytes: Value) -> None:
        self.call("void", "llvm.memcpy.p0.p0.i64", target, source, nbytes, self.constant("i1", 0))

    def prefetch(self, place: Value, *, writes: bool = False, locality: int = 3) -> None:
        self.call(
            "void", "llvm.prefetch.p0", place, *(self.constant("i32", n) for n in (int(writes), locality, 1))
        )

    def word(self, base: Value, index: Any) -> Value:
        """Return element `index` of an array of int64."""
        return self.emit("i64", f"load i64, {self.element(base, 'i64', index)}")

    def set_word(self, base: Value, index: Any, value: Any) -> None:
        self.do(f"store {self.integer(value)}, {self.element(base, 'i64', index)}")

    def atomic_load(self, record: Value, field: int) -> Value:
        return self.emit("i64", f"load atomic i64, {self.element(record, 'i64', field)} acquire, align 8")

    def atomic_store(self, record: Value, field: int, value: Any) -> None:
        self.do(f"store atomic {self.integer(value)}, {self.element(record, 'i64', field)} release, align 8")

    def atomic(self, operation: str, record: Value, field: int, value: Any) -> Value:
        return self.emit(
            "i64",
            f"atomicrmw {operation} {self.element(record, 'i64', field)}, {self.integer(value)} seq_cst",
        )

    def now(self) -> Value:
        clock = self.stack("i64", 2)
        self.call("i32", "clock_gettime", self.constant("i32", time.CLOCK_MONOTONIC), clock)
        return self.word(clock, 0) * 1_000_000_000 + self.word(clock, 1)

    def call(self, result: str, function: str | Value, *arguments: Value) -> Value:
        if isinstance(function, str):
            self._declarations[function] = (
                f"declare {result} @{function}({', '.join(a.type for a in arguments)})"
            )
        callee = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result == "void":
            self.do(text)
            return self.constant("i64", 0)
        return self.emit(result, text)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        return self.call(arguments[0].type, f"llvm.{name}.{suffix(arguments[0].type)}", *arguments)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Fall through into a block."""
        self._lines += [f"br label %{label}", f"{label}:"]

    def jump(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{self.label()}:"]

    def leave(self, value: Any = None) -> None:
        self._lines += ["ret void" if value is None else f"ret {self.integer(value)}", f"{self.label()}:"]

    @contextmanager
    def when(self, condition: Value, *, rare: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        if rare:
            condition = self.intrinsic("expect", condition, self.constant("i1", 0))
        self._lines += [f"br {condition}, label %{then}, label %{after}", f"{then}:"]
        yield
        self.start(after)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """Loops until the block jumps to the label that this gives."""
        top, after = self.label(), self.label()
        self.start(top)
        yield after
        self._lines += [f"br label %{top}", f"{after}:"]

    @contextmanager
    def loop(self, start: Any, stop: Any, step: Any = 1, *, runs: bool = False) -> Iterator[Value]:
        """`for i in range(start, stop, step)`. With `runs`, the caller knows that it is not empty."""
        counter, stop = Local(self.integer(start)), self.integer(stop)
        top, after = self.label(), self.label()
        entered = self.constant("i1", 1) if runs else counter.get() < stop
        self._lines += [f"br {entered}, label %{top}, label %{after}", f"{top}:"]
        index = counter.get()
        yield index
        following = self.emit("i64", f"add nsw {index}, {self.integer(step).name}")
        counter.set(following)
        self._lines += [f"br {following < stop}, label %{top}, label %{after}", f"{after}:"]
