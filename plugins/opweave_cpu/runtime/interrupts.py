"""How native code learns of Ctrl-C. Python tells only its main thread, and forgets the signal when it has."""

from __future__ import annotations

import functools

from opweave.backend import threshold
from opweave_cpu.llvm import machine
from opweave_cpu.llvm.code import Code, Value
from opweave_cpu.runtime.records import Slot

LONGEST_PART = threshold(1 << 28, small=1 << 11)  # cycles that may pass between two polls
_POLL_NS = 200_000_000  # between questions to Python, each of which may wait 5 ms for the GIL


def this_thread(code: Code) -> Value:
    return code.call("i64", "pthread_self")


def root(code: Code, slots: Value) -> Value:
    """Return the slots of the outermost tape, which hold the flags of all the loops and branches in it."""
    return code.pointer(code.word(slots, Slot.ROOT))


def poll(code: Code, slots: Value) -> None:
    """On the thread that called the tape, set the flag if there was a signal. Others pass by."""
    slots = root(code, slots)
    poller = code.word(slots, Slot.POLLER)
    with (
        code.when(poller.differs(0), rare=True),
        code.when(poller.equals(this_thread(code))),
        code.when(code.now() > code.word(slots, Slot.NEXT_POLL)),
    ):
        state = code.call("i32", "PyGILState_Ensure")
        with code.when(code.call("i32", "PyOS_InterruptOccurred").differs(0)):
            code.atomic_store(slots, Slot.INTERRUPTED, 1)
        code.call("void", "PyGILState_Release", state)
        code.set_word(slots, Slot.NEXT_POLL, code.now() + _POLL_NS)


def happened(code: Code, slots: Value) -> Value:
    return code.atomic_load(root(code, slots), Slot.INTERRUPTED).differs(0)


def stopped(code: Code, root: Value) -> Value:
    """Return whether there has been a signal or a fault."""
    return (code.atomic_load(root, Slot.INTERRUPTED) | code.atomic_load(root, Slot.STATUS)).differs(0)


@functools.cache
def poller_address() -> int:
    """Return the address of `poll(slots)`."""
    code = Code("void", {"slots": "ptr"})
    poll(code, code.arguments["slots"])
    return machine.address_of(code.sources())
