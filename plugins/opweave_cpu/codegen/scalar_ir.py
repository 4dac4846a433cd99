"""These records describe a scalar function that can be vectorized, or the reason why it cannot.

Types, opcodes and literals are spelled as in LLVM. The records are named tuples because a warm start
defines and unpickles them, and both take several times as long for dataclasses.
"""

from __future__ import annotations

import enum
from typing import NamedTuple


class Register(NamedTuple):
    """A register is an argument of the function or the result of an instruction."""

    type: str
    name: str


class Constant(NamedTuple):
    type: str
    literal: str


class Undefined(NamedTuple):
    """An undefined operand is LLVM's `undef` or `poison`, for which any value will do."""

    type: str


Operand = Register | Constant | Undefined


class Binary(NamedTuple):
    result: Register
    opcode: str  # a comparison's includes its predicate: "fcmp ogt"
    left: Operand
    right: Operand


class Unary(NamedTuple):
    result: Register
    opcode: str
    value: Operand


class Cast(NamedTuple):
    result: Register
    opcode: str
    value: Operand


class Select(NamedTuple):
    result: Register
    condition: Operand
    if_true: Operand
    if_false: Operand


class Phi(NamedTuple):
    result: Register
    incoming: dict[str, Operand]  # by the label of the block that control came from


class Intrinsic(NamedTuple):
    """An intrinsic is a call that LLVM also has for vectors."""

    result: Register
    name: str  # "sqrt" for `llvm.sqrt.f32`
    overloads: tuple[str, ...]  # the types that end its full name
    arguments: tuple[Operand, ...]
    flags: tuple[Constant, ...] = ()  # the last arguments, which stay scalars


class Guard(NamedTuple):
    """A guard holds in the lanes where `condition` equals `value`."""

    condition: Operand
    value: bool


class LibraryCall(NamedTuple):
    """A library call has no vector form, so it is made once for each lane that needs its result."""

    result: Register
    callee: str
    arguments: tuple[Operand, ...]
    guard: Guard | None = None


class Output(NamedTuple):
    """An output sets the function's result at `position`."""

    position: int
    value: Operand


class Jump(NamedTuple):
    target: str


class Branch(NamedTuple):
    condition: Operand
    if_true: str
    if_false: str


class Switch(NamedTuple):
    value: Operand
    default: str
    cases: dict[Constant, str]


Instruction = Binary | Unary | Cast | Select | Phi | Intrinsic | LibraryCall | Output | Jump | Branch | Switch


class Block(NamedTuple):
    label: str
    instructions: tuple[Instruction, ...]


class Function(NamedTuple):
    arguments: tuple[Register, ...]
    blocks: tuple[Block, ...]  # each after those that lead to it

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]


class Cause(enum.Enum):
    """A cause says why code runs lane by lane. All but `LIBRARY_CALL` affect the whole function."""

    LIBRARY_CALL = "calls the library function"
    RAISE = "may raise an exception"
    LOOP = "has a loop"
    MEMORY = "accesses memory with"
    OPAQUE_CALL = "makes a call that cannot be split off, to"
    UNSUPPORTED_TYPE = "computes in the unsupported type"
    UNSUPPORTED_INSTRUCTION = "has the unsupported instruction"


class Reason(NamedTuple):
    cause: Cause
    detail: str = ""  # the callee, opcode or type

    def __str__(self) -> str:
        return f"{self.cause.value} {self.detail}".rstrip()
