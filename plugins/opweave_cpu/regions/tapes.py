"""A body of large tensors, as a tape of its own. Its arena is the scratch of the kernel that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Value
from opweave_cpu.regions.control import Frame, RunBody
from opweave_cpu.runtime import native
from opweave_cpu.runtime.linking import FaultReport, Linked
from opweave_cpu.runtime.records import Header, Slot

_PER_KERNEL = 40  # cycles


@dataclass(frozen=True, eq=False)
class OnTape:
    linked: Linked

    cost, compiled_in = 0, False

    @property
    def cycles(self) -> float:
        return sum(job.cycles + _PER_KERNEL for job in self.linked.jobs)

    @property
    def nbytes(self) -> int:
        return self.linked.placement.nbytes

    @property
    def alone(self) -> bool:
        return self.linked.uses_threads or any(job.alone for job in self.linked.jobs)

    @property
    def faults(self) -> Sequence[FaultReport]:
        return self.linked.faults

    def prepared(self, code: KernelCode, frame: Frame) -> RunBody:
        """The header and the slots lie on the stack, so that several threads can run the tape at once."""
        header, slots = code.stack("i64", len(Header)), code.stack("i64", self.linked.placement.slot_count)
        code.copy(
            header,
            code.pointer(code.parameter(self.linked.header.ctypes.data)),
            code.integer(8 * len(Header)),
        )
        code.store(slots, code.element(header, "i64", Header.SLOTS))
        code.set_word(slots, Slot.ZERO, 0)
        code.set_word(slots, Slot.ROOT, code.word(code.arguments["slots"], Slot.ROOT))
        code.set_word(slots, Slot.INSTANCE, frame.instance)
        code.store(frame.scratch, code.element(slots, "i64", Slot.ARENA))

        def run(inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
            for slot, place in enumerate((*inputs, *outputs), len(Slot)):
                code.store(place, code.element(slots, "i64", slot))
            code.call("void", code.pointer(code.parameter(native.body_runner_address())), header)

        return run
