"""A scalar function as blocks of assignments. Unlike bytecode, they are the same in every version of Python.

0: $2 = literal 0;  $4 = gt(x, $2);  branch $4, 12, 16
12: return x
16: $6 = global "exp";  $8 = call $6(x);  return $8
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Literal(NamedTuple):
    value: Any


class Outer(NamedTuple):
    """A closure cell or a global. Numba brings some globals of its own, which have a `default`."""

    name: str
    is_cell: bool
    default: Any = None


class Copy(NamedTuple):
    source: str


class Pack(NamedTuple):
    items: tuple[str, ...]


class Operation(NamedTuple):
    """An operator, or one of `getattr`, `iter` and `next`."""

    function: Callable[..., Any]
    operands: tuple[str, ...]


class Call(NamedTuple):
    function: str
    operands: tuple[str, ...]
    keywords: tuple[tuple[str, str], ...]
    starred: str | None


class Unsupported(NamedTuple):
    reason: str  # continues "it ..."


Expression = Literal | Outer | Copy | Pack | Operation | Call | Unsupported


class Assignment(NamedTuple):
    target: str
    value: Expression
    line: int


class Jump(NamedTuple):
    target: int


class Branch(NamedTuple):
    condition: str
    if_true: int
    if_false: int
    continues: bool | None  # of a test that can end a loop, the outcome that goes on with it


class Return(NamedTuple):
    value: str


class Block(NamedTuple):
    assignments: tuple[Assignment, ...]
    end: Jump | Branch | Return
    live: frozenset[str]  # the variables that may be read after its start


class Loop(NamedTuple):
    body: frozenset[int]
    assigned: frozenset[str]


class Flow(NamedTuple):
    """Blocks that can only raise are left out. Every jump leads forwards, or back to a loop's head."""

    blocks: Mapping[int, Block]
    loops: Mapping[int, Loop]  # by head
