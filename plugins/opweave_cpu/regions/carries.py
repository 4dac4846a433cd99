"""Where a loop's carries lie from step to step. A tape never copies one if an address will do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from opweave.backend import Body, Loop, Tensor, filled
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.llvm.code import Local, Value


@dataclass(frozen=True)
class InPlace:
    """The body overwrites it in the result."""


@dataclass(frozen=True)
class InLocal:
    """It is a local variable, which LLVM keeps in registers."""


@dataclass(frozen=True)
class TakesTurns:
    """Each step writes the next of some buffers, which are the result and then scratch."""

    buffers: int


@dataclass(frozen=True)
class InStack:
    """The loop stacks it anyway, before the step or `after` it, so it lives in that stack."""

    stack: int
    after: bool


@dataclass(frozen=True)
class HandedOn:
    """Its next value is another carry's current one."""

    source: int


Home = InPlace | InLocal | TakesTurns | InStack | HandedOn


def homes_in_registers(loop: Loop, shared: Mapping[int, int]) -> list[Home]:
    return [InPlace() if number in shared else InLocal() for number in range(loop.carries)]


def homes_on_tape(loop: Loop, shared: Mapping[int, int]) -> list[Home]:
    current = {x: n for n, x in enumerate(loop.body.inputs[1 : 1 + loop.carries]) if n not in shared}
    stacks = {y: number for number, y in enumerate(loop.stacked)} if loop.length else {}
    homes: list[Home] = []
    for x, y in zip(loop.body.inputs[1:], loop.body.outputs[: loop.carries], strict=False):
        if x not in current:
            homes.append(InPlace())
        elif x in stacks or y in stacks:
            after = x not in stacks
            homes.append(InStack(stacks.pop(y if after else x), after))
        else:
            homes.append(TakesTurns(2))
    sources: set[int] = set()
    for number, y in enumerate(loop.body.outputs[: loop.carries]):
        source = current.get(y, number)
        free = number not in sources and isinstance(homes[number], TakesTurns)
        if source != number and free and not isinstance(homes[source], HandedOn):
            homes[number] = HandedOn(source)
            homes[source] = TakesTurns(3) if isinstance(homes[source], TakesTurns) else homes[source]
            sources.add(source)
    return homes


def without_copies(loop: Loop, homes: Sequence[Home]) -> Body:
    """Return the body with nothing in the place of each output that its homes make needless."""
    needless = {n for n, home in enumerate(homes) if isinstance(home, HandedOn)}
    needless |= {loop.carries + home.stack for home in homes if isinstance(home, InStack)}
    outputs = (filled((0,), 0, y.dtype) if n in needless else y for n, y in enumerate(loop.body.outputs))
    return replace(loop.body, outputs=tuple(outputs))


@dataclass(frozen=True)
class Carry:
    """One carry in a kernel that is being written."""

    home: Home
    tensor: Tensor
    initial: Value
    result: Value
    nbytes: Value


class Carries:
    def __init__(
        self,
        code: KernelCode,
        carries: Sequence[Carry],
        spare: Callable[[Tensor], Value],
        row: Callable[[int, Value], Value],
    ) -> None:
        """`spare` gives a new buffer for a tensor, and `row(stack, steps done)` where that step stacks."""
        self._code, self._carries, self._row = code, carries, row
        self._current = list(map(self._first, carries))
        self._turns = {
            number: [
                Local(carry.result),
                *(Local(spare(carry.tensor)) for _ in range(carry.home.buffers - 1)),
            ]
            for number, carry in enumerate(carries)
            if isinstance(carry.home, TakesTurns)
        }

    def _first(self, carry: Carry) -> Local:
        code, place = self._code, carry.initial
        match carry.home:
            case InPlace():
                move(code, place := carry.result, carry.initial, carry.nbytes)
            case InLocal():
                place = code.stack("i8", carry.tensor.size * carry.tensor.dtype.itemsize + 2)
                code.copy(place, carry.initial, carry.nbytes)
            case InStack(stack, after=False):
                code.copy(place := self._row(stack, code.integer(0)), carry.initial, carry.nbytes)
        return Local(place)

    def current(self) -> list[Value]:
        return [place.get() for place in self._current]

    def following(self, done: Value, count: Value) -> list[Value]:
        """Return where each carry lies after this step."""
        current = self.current()

        def place(number: int, carry: Carry) -> Value:
            match carry.home:
                case TakesTurns():
                    return self._turns[number][0].get()
                case InStack(stack, after=True):
                    return self._row(stack, done)
                case InStack(stack):
                    return (done + 1).equals(count).select(carry.result, self._row(stack, done + 1))
                case HandedOn(source):
                    return current[source]
            return current[number]

        return [place(number, carry) for number, carry in enumerate(self._carries)]

    def advance(self, following: Sequence[Value]) -> None:
        for local, place in zip(self._current, following, strict=True):
            local.set(place)
        for turns in self._turns.values():
            first, *others = (local.get() for local in turns)
            for local, place in zip(turns, (*others, first), strict=True):
                local.set(place)

    def finish(self) -> None:
        """One that was handed on goes first, since it may lie in its source's result."""
        pairs = zip(self._carries, self.current(), strict=True)
        for carry, place in sorted(pairs, key=lambda pair: not isinstance(pair[0].home, HandedOn)):
            if isinstance(carry.home, InLocal):  # comparing its address would keep it in memory
                self._code.copy(carry.result, place, carry.nbytes)
            else:
                move(self._code, carry.result, place, carry.nbytes)


def move(code: KernelCode, target: Value, source: Value, nbytes: Value) -> None:
    with code.when(target.differs(source)):
        code.copy(target, source, nbytes)
