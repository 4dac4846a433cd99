"""Numbers of a dtype in vector registers: casts, loads and stores.

A bool is an i1, a float of 16 bits is held as the equal float32, and a complex number is two vectors.
A number that is the same in all lanes has one lane, and is spread when it meets a wider one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from opweave.backend import (
    BFLOAT16,
    computed_as,
    dtypes_of,
    is_bool,
    is_half,
    is_inexact,
    is_integer,
    part_count,
)
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Code, Value, retyped, split_type, vector
from opweave_cpu.target import target

_FLOATS = {2: "half", 4: "float", 8: "double"}


class Number(NamedTuple):
    dtype: np.dtype
    parts: tuple[Value, ...]


State: TypeAlias = Any  # a Number, or a list of them; its type is a dtype, or a tuple of them


@functools.cache
def memory_type(dtype: np.dtype) -> str:
    """Return the LLVM type in which one part of a number lies in memory."""
    size = dtype.itemsize // part_count(dtype)
    return _FLOATS[size] if is_inexact(dtype) and dtype != BFLOAT16 else f"i{8 * size}"


@functools.cache
def register_type(dtype: np.dtype) -> str:
    return "i1" if is_bool(dtype) else memory_type(computed_as(dtype))


def numbers_of(state: State) -> list[Any]:
    return state if isinstance(state, list) else [state]


def parts_of(states: Iterable[State]) -> list[Value]:
    return [part for state in states for number in numbers_of(state) for part in number.parts]


def assembled(type: Any, parts: Iterator[Value]) -> State:
    numbers = [
        Number(dtype, tuple(next(parts) for _ in range(part_count(dtype)))) for dtype in dtypes_of(type)
    ]
    return numbers if isinstance(type, tuple) else numbers[0]


def lanes_of(value: Value) -> int:
    return split_type(value.type)[0]


def spread(value: Value, lanes: int) -> Value:
    if lanes_of(value) == lanes:
        return value
    if value.type == vector(1, "i1") and lanes >= 8 and target().cheap_masks:
        # LLVM would double the bit with a dozen instructions on mask registers.
        bits = value.lane(0).convert("sext", f"i{lanes}")
        return value.code.emit(vector(lanes, "i1"), f"bitcast {bits} to {vector(lanes, 'i1')}")
    return value.shuffle(value, [0] * lanes)


def alike(values: Sequence[Value]) -> list[Value]:
    lanes = max(map(lanes_of, values))
    return [spread(value, lanes) for value in values]


def choose(mask: Value, if_true: Value, if_false: Value) -> Value:
    return Value.select(*alike([mask, if_true, if_false]))


def literal(code: Code, value: Any, dtype: np.dtype) -> Number:
    with np.errstate(all="ignore"):
        parts = np.array(value).astype(dtype).reshape(1).view(f"u{dtype.itemsize // part_count(dtype)}")
    bits = [code.constant(vector(1, f"i{8 * parts.itemsize}"), int(part)) for part in parts]
    return Number(dtype, tuple(from_memory(b.convert("bitcast", memory_type(dtype)), dtype) for b in bits))


def parameter(code: KernelCode, data: bytes, dtype: np.dtype) -> Number:
    """Return a number that the kernel reads at run time, so that its code serves any other too."""
    size, parts = dtype.itemsize // part_count(dtype), []
    for start in range(0, dtype.itemsize, size):
        word = code.parameter(int.from_bytes(data[start : start + size], "little", signed=True))
        bits = word.convert("trunc", f"i{8 * size}").convert("bitcast", memory_type(dtype))
        parts.append(from_memory(bits.splat(1), dtype))
    return Number(dtype, tuple(parts))


def from_memory(part: Value, dtype: np.dtype) -> Value:
    if dtype == BFLOAT16:  # the upper half of a float32
        return (part.convert("zext", "i32") << 16).convert("bitcast", "float")
    return part.differs(0) if is_bool(dtype) else part.convert("fpext", register_type(dtype))


def to_memory(part: Value, dtype: np.dtype) -> Value:
    if dtype == BFLOAT16:
        return (part.convert("bitcast", "i32") >> 16).convert("trunc", "i16")
    return part.convert("zext" if is_bool(dtype) else "fptrunc", memory_type(dtype))


def cast_state(state: State, type: Any) -> State:
    numbers = [cast(number, dtype) for number, dtype in zip(numbers_of(state), dtypes_of(type), strict=True)]
    return numbers if isinstance(type, tuple) else numbers[0]


def cast(number: Number, dtype: np.dtype) -> Number:
    """NumPy's `astype`."""
    if number.dtype == dtype:
        return number
    parts = [_cast_part(part, number.dtype, dtype) for part in number.parts]
    if is_bool(dtype):
        return Number(dtype, (parts[0] if len(parts) == 1 else parts[0] | parts[1],))
    return Number(dtype, (*parts, parts[0].like(0))[: part_count(dtype)])


def _cast_part(part: Value, source: np.dtype, dtype: np.dtype) -> Value:
    code, wanted = part.code, register_type(dtype)
    if source.kind in "biu":
        if is_bool(dtype):
            return part.differs(0)
        if is_integer(dtype):
            narrower = dtype.itemsize < source.itemsize
            return part.convert("trunc" if narrower else "sext" if source.kind == "i" else "zext", wanted)
        part = part.convert("sitofp" if source.kind == "i" else "uitofp", wanted)
    elif is_bool(dtype):
        return code.emit(vector(lanes_of(part), "i1"), f"fcmp une {part}, zeroinitializer")
    elif is_integer(dtype):
        whole = part.convert("fptosi", "i64" if dtype.itemsize == 8 or dtype == np.uint32 else "i32")
        if dtype == np.uint64:
            large = code.emit(vector(lanes_of(part), "i1"), f"fcmp ogt {part}, zeroinitializer")
            whole = large.select(part.convert("fptoui", "i64"), whole)
        return code.emit(whole.type, f"freeze {whole}").convert("trunc", wanted)  # out of range: any value
    elif is_half(dtype) and split_type(part.type)[1] == "double":
        part = _rounded_to_odd(part)
    else:
        part = part.convert("fpext" if wanted == "double" else "fptrunc", wanted)
    if dtype == BFLOAT16:
        return _rounded_to_bfloat16(part)
    return from_memory(to_memory(part, dtype), dtype) if dtype == np.float16 else part


def _rounded_to_bfloat16(single: Value) -> Value:
    """To the nearest, and a tie to even. The processor's own instruction would flush subnormal numbers."""
    bits = single.convert("bitcast", "i32")
    is_nan = single.code.emit(retyped(single.type, "i1"), f"fcmp uno {single}, zeroinitializer")
    rounded = is_nan.select(bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
    return (rounded & -0x10000).convert("bitcast", "float")


def _rounded_to_odd(double: Value) -> Value:
    """Return a float that rounds to the same 16 bits as `double`: dropped bits stick in its last one."""
    bits, dropped = double.convert("bitcast", "i64"), (1 << 29) - 1
    sticky = ((bits & dropped) + dropped) & (dropped + 1)
    single = ((bits & ~dropped) | sticky).convert("bitcast", "double").convert("fptrunc", "float")
    # LLVM would join this conversion and the next into a call to a function that libc lacks.
    return double.code.intrinsic("arithmetic.fence", single)
