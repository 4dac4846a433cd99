"""The code that goes round a loop or chooses a branch. It deals only in addresses, and leaves the rest to a body.

current = initial
for i in range(count):
    body(step=i, current, scanned + i * row, captured) -> following, stacked + i * row
    current = following
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from opweave.backend import ALIGNMENT, Axis, Loop, OpCall, Tensor
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Local, Value
from opweave_cpu.runtime import interrupts
from opweave_cpu.runtime.records import Slot
from opweave_cpu.runtime.stacks import Stacks

RunBody = Callable[[Sequence[Value], Sequence[Value]], None]  # from the addresses of its inputs and outputs

_GUESSED_STEPS = 100  # of a loop that decides for itself
_CYCLES_PER_POLL, _MOST_STEPS_PER_POLL = 1 << 18, 1 << 10


class Frame(NamedTuple):
    """What tells one run of a region from another that another thread makes meanwhile."""

    scratch: Value
    instance: Value


class CompiledBody(Protocol):
    @property
    def cycles(self) -> float: ...

    @property
    def cost(self) -> int:
        """How much code it adds to the kernel."""

    @property
    def nbytes(self) -> int:
        """Of scratch."""

    @property
    def compiled_in(self) -> bool:
        """Whether it is part of the kernel, and reads all its inputs before it writes."""

    @property
    def alone(self) -> bool:
        """Whether it needs the caller's thread, or all threads."""

    @property
    def faults(self) -> Sequence[Any]: ...

    def prepared(self, code: KernelCode, frame: Frame) -> RunBody: ...


@dataclass(frozen=True, eq=False)
class Region:
    """A loop or a branch with its bodies compiled. `shared` maps outputs to the inputs that they overwrite."""

    node: Tensor
    bodies: Sequence[CompiledBody]
    shared: Mapping[int, int]
    tasks: int = 0  # if not 0, the steps are independent, and so many tasks share them

    @property
    def _loop(self) -> Loop | None:
        return self.node.attrs.get("loop")

    @property
    def cycles(self) -> float:
        steps = (
            1 if self._loop is None else _GUESSED_STEPS if self._loop.length is None else self._loop.length
        )
        return steps * max(body.cycles for body in self.bodies)

    @property
    def alone(self) -> bool:
        return any(body.alone for body in self.bodies)

    @property
    def faults(self) -> list[Any]:
        return [fault for body in self.bodies for fault in body.faults]

    @functools.cached_property
    def _spares(self) -> dict[int, int]:
        """For each carry that takes turns in two buffers, where the second lies in the scratch. Last, its end."""
        offsets, end = {}, _aligned(max(body.nbytes for body in self.bodies))
        for number in range(self._loop.carries if self._loop and not self.bodies[0].compiled_in else 0):
            if number not in self.shared:
                offsets[number], end = end, end + _aligned(_nbytes(self.node.inputs[1 + number]))
        return {**offsets, -1: end}

    @property
    def nbytes(self) -> int:
        return self._spares[-1] * max(self.tasks, 1)

    @functools.cached_property
    def _stacks(self) -> Stacks | None:
        loop = self._loop
        grows = loop is not None and loop.length is None and loop.stacked
        return Stacks(list(map(_nbytes, loop.stacked)), self.node.info.source) if loop and grows else None

    def write(self, code: KernelCode, call: OpCall, split: Axis | None) -> None:
        """Write it as a kernel. The call's last output is the scratch."""
        *outputs, scratch = map(code.address, call.outputs)
        instance = code.arguments["task"] if split else code.word(code.arguments["slots"], Slot.INSTANCE)
        if split:
            scratch = code.element(scratch, "i8", instance * code.parameter(self._spares[-1]))
        self.write_at(code, Frame(scratch, instance), list(map(code.address, call.inputs)), outputs, split)

    def write_at(
        self,
        code: KernelCode,
        frame: Frame,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        split: Axis | None = None,
    ) -> None:
        if self._loop is None:
            self._write_branches(code, frame, inputs, outputs)
        else:
            self._write_loop(code, self._loop, frame, inputs, outputs, split)

    def _size(self, code: KernelCode, tensor: Tensor) -> Value:
        """Return a tensor's bytes. Unless the body has them compiled in, one kernel serves all sizes."""
        return (
            code.integer(_nbytes(tensor)) if self.bodies[0].compiled_in else code.parameter(_nbytes(tensor))
        )

    def _move(self, code: KernelCode, target: Value, source: Value, tensor: Tensor) -> None:
        with code.when(target.differs(source)):
            code.copy(target, source, self._size(code, tensor))

    def _write_branches(
        self, code: KernelCode, frame: Frame, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        index, operands = code.load("i64", inputs[0]), list(inputs[1:])
        for output, position in self.shared.items():
            self._move(code, outputs[output], operands[position], self.node.inputs[1 + position])
            operands[position] = outputs[output]
        for number, body in enumerate(self.bodies):
            with code.when(index.equals(number)):
                body.prepared(code, frame)(operands, outputs)

    def _write_loop(
        self,
        code: KernelCode,
        loop: Loop,
        frame: Frame,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        split: Axis | None,
    ) -> None:
        count, carries, (body,) = code.load("i64", inputs[0]), loop.carries, self.bodies
        current = [
            self._carry(code, number, inputs[1 + number], outputs[1 + number]) for number in range(carries)
        ]
        spares = {
            n: code.element(frame.scratch, "i8", code.parameter(at))
            for n, at in self._spares.items()
            if n >= 0
        }
        # With a known count, the last step writes the result.
        following = {
            n: Local((count & 1).differs(0).select(outputs[1 + n], spare)) for n, spare in spares.items()
        }
        slices = slice(1 + carries, 1 + carries + loop.scanned)
        scanned = [
            x if loop.length is not None else code.pointer(code.load("i64", x)) for x in inputs[slices]
        ]
        growing = self._stacks and self._stacks.opened(code, frame.instance)
        start, stop = code.stretch(split.extent) if split else (code.integer(0), count)
        done, step, run = Local(start), code.stack("i64"), body.prepared(code, frame)
        watch = _Watch(code, body.cycles)

        def rows(bases: Sequence[Value], tensors: Sequence[Tensor], row: Value) -> list[Value]:
            return [
                code.element(at, "i8", row * self._size(code, x))
                for at, x in zip(bases, tensors, strict=True)
            ]

        with code.repeat() as end:
            ends = done.get() >= stop
            with code.when(ends | code.load("i8", current[0].get()).equals(0) if loop.conditional else ends):
                code.jump(end)
            row = count - 1 - done.get() if loop.reverse else done.get()
            code.store(row, step)
            stacked = rows(
                growing.with_room_for(row) if growing else outputs[1 + carries :], loop.stacked, row
            )
            given = [step, *(place.get() for place in current), *rows(scanned, loop.body.inputs[slices], row)]
            run(
                [*given, *inputs[slices.stop :]],
                [*(following.get(n, current[n]).get() for n in range(carries)), *stacked],
            )
            for n, place in following.items():
                current[n].set(place.get())
                place.set(place.get().equals(spares[n]).select(outputs[1 + n], spares[n]))
            done.set(done.get() + 1)
            watch.leave_if_stopped()
        code.store(count if split else done.get(), outputs[0])
        for n, place in enumerate(current):
            if n in spares:
                self._move(code, outputs[1 + n], place.get(), loop.body.outputs[n])
            elif n not in self.shared:
                code.copy(outputs[1 + n], place.get(), self._size(code, loop.body.outputs[n]))
        for base, output in zip(growing.bases() if growing else (), outputs[1 + carries :], strict=False):
            code.store(base, output)

    def _carry(self, code: KernelCode, number: int, initial: Value, result: Value) -> Local:
        """Return where the first step reads a carry."""
        tensor = self.node.inputs[1 + number]
        if number in self.shared:
            self._move(code, result, initial, tensor)
            return Local(result)
        if not self.bodies[0].compiled_in:
            return Local(initial)
        place = code.stack("i8", _nbytes(tensor) + 2)  # which LLVM turns into registers
        code.copy(place, initial, self._size(code, tensor))
        return Local(place)


class _Watch:
    """Ends the kernel after a fault or Ctrl-C. It asks Python about that now and then."""

    def __init__(self, code: KernelCode, cycles: float) -> None:
        self._code, self._slots = code, code.arguments["slots"]
        self._interval = code.parameter(min(int(_CYCLES_PER_POLL / max(cycles, 1)), _MOST_STEPS_PER_POLL))
        self._left, self._root = Local(self._interval), interrupts.root(code, self._slots)

    def leave_if_stopped(self) -> None:
        code = self._code
        self._left.set(self._left.get() - 1)
        with code.when(self._left.get() < 0, rare=True):
            self._left.set(self._interval)
            code.call("void", code.pointer(code.parameter(interrupts.poller_address())), self._slots)
        with code.when(interrupts.stopped(code, self._root), rare=True):
            code.leave()


def _nbytes(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def _aligned(nbytes: int) -> int:
    return math.ceil(nbytes / ALIGNMENT) * ALIGNMENT
