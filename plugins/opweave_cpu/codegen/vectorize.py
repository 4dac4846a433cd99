"""The vectorizer turns a scalar function, as Numba compiled it, into vector instructions.

    %i = fcmp ogt float %arg, 0.0            %v1 = fcmp ogt <16 x float> %v0, splat (float 0.0)
    br i1 %i, label %bb1, label %bb2    ->   (both branches, each under its mask)
    %i3 = phi float [%i1, %bb1], ...         %v5 = select <16 x i1> %v1, <16 x float> %v3, ...

A call with no vector form is made lane by lane. So is a whole function that loops, indexes or raises.
`lane_by_lane_ops()` lists both, with the reasons.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import assert_never

from opweave_cpu.codegen import scalar_ir as ir
from opweave_cpu.codegen import scalar_reader
from opweave_cpu.codegen.scalar_ir import Cause, Reason
from opweave_cpu.llvm.code import Code, Local, Value, split_type, suffix, vector

_DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_reported: set[tuple[str, Reason]] = set()


@functools.lru_cache(maxsize=1024)
def analyse(op: str, source: str, name: str) -> ir.Function | Reason:
    """Return `op`'s function as `emit` takes it, or the reason why all of it must run lane by lane."""
    function = scalar_reader.read(source, name)
    _reported.update([(op, reason) for reason in lane_by_lane_reasons(function)])
    return function


def lane_by_lane_reasons(function: ir.Function | Reason) -> set[Reason]:
    """Return the reasons why a function, or calls in it, run lane by lane. Pure vector code has none."""
    if isinstance(function, Reason):
        return {function}
    return {
        Reason(Cause.LIBRARY_CALL, i.callee) for i in function.instructions if isinstance(i, ir.LibraryCall)
    }


def lane_by_lane_ops() -> dict[str, set[Reason]]:
    """Return the ops for which this process has written lane-by-lane code, by name, with the reasons."""
    ops: dict[str, set[Reason]] = {}
    for op, reason in _reported.copy():
        ops.setdefault(op, set()).add(reason)
    return ops


def emit(
    code: Code,
    function: ir.Function,
    arguments: Sequence[Value],
    types: Sequence[str],
    active: Callable[[], Value],
) -> list[Value]:
    """Emit `function` on vectors, and return its results, whose elements have those `types`.

    `active()` gives the lanes that matter, and is called only if needed.
    """
    vectorizer = _Vectorizer(code, dict(zip(function.arguments, arguments, strict=True)), types, active)
    for block in function.blocks:
        vectorizer.emit_block(block)
    return [vectorizer.outputs[position] for position in range(len(types))]


class _Vectorizer:
    """A vectorizer emits every block of one call, each under the mask of the lanes that reach it."""

    def __init__(
        self, code: Code, values: dict[ir.Register, Value], types: Sequence[str], active: Callable[[], Value]
    ) -> None:
        self.code, self.values, self.types, self.active = code, values, types, active
        self.lanes, _ = split_type(next(iter(values.values())).type)
        self.outputs: dict[int, Value] = {}
        self.edges: dict[str, dict[str, Value]] = {}  # the lanes that take an edge, by target and origin

    def emit_block(self, block: ir.Block) -> None:
        incoming = self.edges.get(block.label, {})
        mask = functools.reduce(operator.or_, incoming.values()) if incoming else self._splat("i1", "true")
        code, get, values = self.code, self._vector, self.values
        for instruction in block.instructions:
            match instruction:
                case ir.Binary(result, opcode, left, right):
                    second = get(right)
                    if opcode in _DIVISIONS and isinstance(right, ir.Register):
                        second = mask.select(second, 1)  # a division traps even in a lane that is not taken
                    values[result] = code.emit(self._type(result), f"{opcode} {get(left)}, {second.name}")
                case ir.Intrinsic(result):
                    values[result] = self._intrinsic(instruction)
                case ir.Select(result, condition, if_true, if_false):
                    values[result] = get(condition).select(get(if_true), get(if_false))
                case ir.Cast(result, opcode, value):
                    type = self._type(result)
                    values[result] = code.emit(type, f"{opcode} {get(value)} to {type}")
                case ir.Unary(result, opcode, value):
                    values[result] = code.emit(self._type(result), f"{opcode} {get(value)}")
                case ir.Output(position, value):
                    stored = get(value).convert("bitcast", self.types[position])  # LLVM's store has no cast
                    earlier = self.outputs.get(position)
                    self.outputs[position] = mask.select(stored, earlier) if earlier else stored
                case ir.Phi(result, choices):
                    (_, first), *others = choices.items()
                    values[result] = get(first)
                    for origin, value in others:
                        values[result] = incoming[origin].select(get(value), values[result])
                case ir.Jump(target):
                    self._add_edge(block.label, target, mask)
                case ir.Branch(condition, if_true, if_false):
                    # Select, not `and`: in lanes that do not come here the condition may be poison.
                    self._add_edge(block.label, if_true, mask.select(get(condition), 0))
                    self._add_edge(block.label, if_false, mask.select(~get(condition), 0))
                case ir.Switch(value, default, cases):
                    rest = mask
                    for constant, target in cases.items():
                        matches = get(value).equals(get(constant))
                        self._add_edge(block.label, target, mask.select(matches, 0))
                        rest = rest.select(~matches, 0)
                    self._add_edge(block.label, default, rest)
                case ir.LibraryCall(result):
                    values[result] = self._library_call(instruction, mask)
                case _:
                    assert_never(instruction)

    def _add_edge(self, origin: str, target: str, taken: Value) -> None:
        edges = self.edges.setdefault(target, {})
        edges[origin] = edges[origin] | taken if origin in edges else taken

    def _intrinsic(self, call: ir.Intrinsic) -> Value:
        name = ".".join(["llvm", call.name, *(suffix(vector(self.lanes, type)) for type in call.overloads)])
        flags = (Value(self.code, flag.type, flag.literal) for flag in call.flags)
        return self.code.call(self._type(call.result), name, *map(self._vector, call.arguments), *flags)

    def _library_call(self, call: ir.LibraryCall, mask: Value) -> Value:
        if call.guard is not None:
            mask = mask.select(self._vector(call.guard.condition).equals(int(call.guard.value)), 0)
        (result,) = lane_by_lane(
            self.code,
            [call.result.type],
            list(map(self._vector, call.arguments)),
            self.active().select(mask, 0),
            lambda scalars: [self.code.call(call.result.type, call.callee, *scalars)],
        )
        return result

    def _vector(self, operand: ir.Operand) -> Value:
        match operand:
            case ir.Register():
                return self.values[operand]
            case ir.Constant():
                return self._splat(operand.type, operand.literal)
            case ir.Undefined():
                return self._splat(operand.type, 0)

    def _splat(self, type: str, value: str | int) -> Value:
        return self.code.constant(vector(self.lanes, type), value)

    def _type(self, register: ir.Register) -> str:
        return vector(self.lanes, register.type)


def lane_by_lane(
    code: Code,
    types: Sequence[str],
    args: Sequence[Value],
    mask: Value,
    one: Callable[[list[Value]], Sequence[Value]],
) -> list[Value]:
    """Return vectors with the results of `one` in each lane of `mask`, and zeros in the others."""
    lanes, _ = split_type(mask.type)
    results = [Local(code.constant(vector(lanes, type), 0)) for type in types]
    with code.when(mask.any(), rare=True), code.loop(0, lanes) as lane, code.when(mask.lane(lane)):
        for cell, value in zip(results, one([arg.lane(lane) for arg in args]), strict=True):
            cell.set(cell.get().with_lane(lane, value))
    return [cell.get() for cell in results]
