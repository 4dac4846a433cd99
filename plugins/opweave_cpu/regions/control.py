"""The code that goes round a loop or chooses a branch. It hands addresses to a body.

current = initial
for i in range(count):
    body(step=i, current, scanned + i * row, captured) -> following, stacked + i * row
    current = following
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from opweave.backend import ALIGNMENT, Axis, Loop, OpCall, Tensor, hint, is_dynamic, need_values
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Local, Value
from opweave_cpu.regions.carries import Carries, Carry, Home, TakesTurns, move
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
    """A loop or a branch with its bodies compiled. `shared` maps outputs to inputs that they overwrite."""

    node: Tensor
    bodies: Sequence[CompiledBody]
    shared: Mapping[int, int]
    homes: Sequence[Home] = ()  # of a loop's carries
    tasks: int = 0  # if not 0, the steps are independent, and so many tasks share them

    @property
    def _loop(self) -> Loop | None:
        return self.node.attrs.get("loop")

    @property
    def cycles(self) -> float:
        steps = (
            1 if self._loop is None else _GUESSED_STEPS if self._loop.length is None else self._loop.length
        )
        return hint(steps) * max(body.cycles for body in self.bodies)

    @property
    def alone(self) -> bool:
        return any(body.alone for body in self.bodies)

    @property
    def faults(self) -> list[Any]:
        return [fault for body in self.bodies for fault in body.faults]

    @property
    def _body_bytes(self) -> int:
        return _aligned(max(body.nbytes for body in self.bodies))

    @property
    def _task_bytes(self) -> int:
        """The scratch of a body, and after it the carries' spare buffers."""
        turns = ((home, x) for home, x in zip(self.homes, self.node.inputs[1:], strict=False))
        spare = (
            (home.buffers - 1) * _aligned(_nbytes(x)) for home, x in turns if isinstance(home, TakesTurns)
        )
        return self._body_bytes + sum(spare)

    @property
    def nbytes(self) -> int:
        return self._task_bytes * max(self.tasks, 1)

    @functools.cached_property
    def _stacks(self) -> Stacks | None:
        loop = self._loop
        grows = loop is not None and loop.length is None and loop.stacked
        need_values([y.shape for y in loop.stacked] if loop and grows else ())
        return Stacks(list(map(_nbytes, loop.stacked)), self.node.info.source) if loop and grows else None

    def write(self, code: KernelCode, call: OpCall, split: Axis | None) -> None:
        """Write it as a kernel. The call's last output is the scratch."""
        *outputs, scratch = map(code.address, call.outputs)
        instance = code.arguments["task"] if split else code.word(code.arguments["slots"], Slot.INSTANCE)
        if split:
            scratch = code.element(scratch, "i8", instance * code.parameter(self._task_bytes))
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
        nbytes = _nbytes(tensor)
        return (
            code.integer(nbytes)
            if self.bodies[0].compiled_in and not is_dynamic(nbytes)
            else code.parameter(nbytes)
        )

    def _write_branches(
        self, code: KernelCode, frame: Frame, inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        index, operands = code.load("i64", inputs[0]), list(inputs[1:])
        for output, position in self.shared.items():
            move(code, outputs[output], operands[position], self._size(code, self.node.inputs[1 + position]))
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
        count, first_slice, (body,) = code.load("i64", inputs[0]), 1 + loop.carries, self.bodies
        first_captured, spare_offset = first_slice + loop.scanned, self._body_bytes

        def row(done: Value) -> Value:
            return count - 1 - done if loop.reverse else done

        def place(base: Value, tensor: Tensor, done: Value) -> Value:
            return code.element(base, "i8", row(done) * self._size(code, tensor))

        def spare(tensor: Tensor) -> Value:
            nonlocal spare_offset
            offset, spare_offset = spare_offset, spare_offset + _aligned(_nbytes(tensor))
            return code.element(frame.scratch, "i8", code.parameter(offset))

        ends = zip(self.homes, self.node.inputs[1:], inputs[1:], outputs[1:], strict=False)
        carries = Carries(
            code,
            [Carry(home, x, initial, result, self._size(code, x)) for home, x, initial, result in ends],
            spare,
            lambda stack, done: place(outputs[first_slice + stack], loop.stacked[stack], done),
        )
        scanned = [
            code.load("ptr", x) if loop.length is None else x for x in inputs[first_slice:first_captured]
        ]
        growing = self._stacks and self._stacks.opened(code, frame.instance)
        start, stop = code.stretch(split.extent) if split else (code.integer(0), count)
        counter, step, run, watch = (
            Local(start),
            code.stack("i64"),
            body.prepared(code, frame),
            _Watch(code, body.cycles),
        )
        with code.repeat() as end:
            done, current = counter.get(), carries.current()
            with code.when(
                (done >= stop) | code.load("i8", current[0]).equals(0) if loop.conditional else done >= stop
            ):
                code.jump(end)
            code.store(row(done), step)
            stacks = growing.with_room_for(done) if growing else outputs[first_slice:]
            slices = map(functools.partial(place, done=done), scanned, loop.body.inputs[first_slice:])
            following = carries.following(done, count)
            stacked = map(functools.partial(place, done=done), stacks, loop.stacked)
            run([step, *current, *slices, *inputs[first_captured:]], [*following, *stacked])
            carries.advance(following)
            counter.set(done + 1)
            watch.leave_if_stopped()
        code.store(count if split else counter.get(), outputs[0])
        carries.finish()
        for base, output in zip(growing.bases() if growing else (), outputs[first_slice:], strict=False):
            code.store(base, output)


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
    return -(-nbytes // ALIGNMENT) * ALIGNMENT
