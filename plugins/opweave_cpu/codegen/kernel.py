"""What every kernel has in common: its arguments, and how it finds its buffers and its stretch of work.

    void kernel(arguments, slots, scratch, low, high, task, first)

`arguments` are the kernel's own numbers: sizes, strides and constants, so that one piece of code serves all
of them. `slots` hold the addresses that change from call to call. The kernel does rows `low` to `high` of
its sweep, as a part of `task`; `first` says whether it is that task's first part.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from opweave.backend import Buffer, ScalarFunctions, threshold
from opweave_cpu.llvm.code import Code, Local, Value
from opweave_cpu.runtime import interrupts
from opweave_cpu.runtime.records import Slot

SIGNATURE = {
    "arguments": "ptr",
    "slots": "ptr",
    "scratch": "i64",
    "low": "i64",
    "high": "i64",
    "task": "i64",
    "first": "i64",
}
_POINTS_PER_POLL = threshold(1 << 22, small=1 << 8)


class Location(NamedTuple):
    """Three arguments that are filled in when memory is planned: slot, offset, and bytes back for each row.

    A buffer that lives within one sweep holds only the current rows, in the thread's scratch.
    """

    buffer: Buffer
    element: int


@runtime_checkable
class Reported(Protocol):
    """A fault, as an argument of the kernel that may report it."""

    def error(self, value: int, /) -> Exception: ...


class PerRow:
    """An argument that says how far the split axis moves for one row of the sweep."""


class KernelCode(Code):
    def __init__(self, functions: ScalarFunctions, *, long: bool = False) -> None:
        """A kernel whose single parts are `long` polls for Ctrl-C itself."""
        super().__init__("void", SIGNATURE)
        self.functions = functions
        self.kernel_arguments: list[Any] = []
        self._count = 0
        self._addresses: dict[Location, Value] = {}
        self._until_poll = Local(self.integer(_POINTS_PER_POLL)) if long else None

    def spend(self, points: Callable[[], Value]) -> None:
        """Count work that is about to be done, and leave if Ctrl-C has been pressed."""
        if self._until_poll is None:
            return
        self._until_poll.set(self._until_poll.get() - points())
        with self.when(self._until_poll.get() < 0, rare=True):
            self._until_poll.set(_POINTS_PER_POLL)
            interrupts.poll(self, self.arguments["slots"])
            with self.when(interrupts.happened(self, self.arguments["slots"])):
                self.leave()

    def parameter(self, argument: Any) -> Value:
        """Return a number that the kernel reads at run time."""
        self.kernel_arguments.append(argument)
        return self._next_word()

    def _next_word(self) -> Value:
        self._count += 1
        with self.prologue():
            return self.word(self.arguments["arguments"], self._count - 1)

    def address(self, buffer: Buffer, element: int = 0) -> Value:
        location = Location(buffer, element)
        if location not in self._addresses:
            slot, offset, back = self.parameter(location), self._next_word(), self._next_word()
            with self.prologue():
                local = self.arguments["scratch"] - self.arguments["low"] * back
                base = back.equals(0).select(self.word(self.arguments["slots"], slot), local)
                self._addresses[location] = self.pointer(base + offset)
        return self._addresses[location]

    def stretch(self, extent: int) -> tuple[Value, Value]:
        """This call's range on the split axis."""
        step, end = self.parameter(PerRow), self.parameter(extent)
        with self.prologue():
            return self.arguments["low"] * step, (self.arguments["high"] * step).minimum(end)

    def report(self, fault: Reported, value: Value) -> None:
        """Record a fault. The kernel goes on, and the tape stops at the end of the phase.

        The fault's argument is the address of a flag and a value.
        """
        place = self.pointer(self.parameter(fault))
        self.set_word(place, 0, 1)
        self.set_word(place, 1, value)
        self.set_word(interrupts.root(self, self.arguments["slots"]), Slot.STATUS, 1)
