"""Turns a scalar function, as Numba compiled it, into vector instructions.

    %i = fcmp ogt float %arg, 0.0            %v1 = fcmp ogt <16 x float> %v0, splat (float 0.0)
    br i1 %i, label %bb1, label %bb2    ->   (both branches, each under its mask)
    %i3 = phi float [%i1, %bb1], ...         %v5 = select <16 x i1> %v1, <16 x float> %v3, ...

A call with no vector form is made lane by lane. So is a whole function that loops, indexes or raises.
"""

from __future__ import annotations

import functools
import graphlib
import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from opweave_cpu.llvm.code import Cell, Code, Value, split_type, suffix, vector

_TYPE = r"(?:i\d+|float|double)"
_NOISE = re.compile(
    r",\s*(?:align \d+|!.*)|\s#\d+|\b(?:tail|nsw|nuw|exact|disjoint|nneg|samesign|fast|nnan|ninf|nsz"
    r"|arcp|contract|afn|reassoc|noundef|signext|zeroext)\s|\b(?:range|nofpclass)\([^)]*\)\s"
)
_ARITHMETIC = "add sub mul and or xor shl lshr ashr fadd fsub fmul fdiv sdiv udiv srem urem icmp fcmp".split()
_CASTS = "trunc zext sext fptrunc fpext fptosi fptoui sitofp uitofp bitcast".split()
_VECTOR_INTRINSICS = (
    "fabs sqrt fma fmuladd copysign floor ceil trunc rint nearbyint round roundeven minnum maxnum "
    "minimum maximum smin smax umin umax abs fshl fshr bswap ctpop is.fpclass usub.sat uadd.sat"
).split()
_TAKE_A_FLAG = ("abs", "is.fpclass")  # their last argument stays a scalar

Operand = tuple[str, str]  # a type, and a name or a constant


class Instruction(NamedTuple):
    result: str
    opcode: str  # with its predicate; for a call, the callee with its @
    type: str
    operands: tuple[Operand, ...]
    labels: tuple[str, ...] = ()
    only_if: tuple[Operand, bool] | None = None  # a call is needed only where this condition has this value


class Parsed(NamedTuple):
    arguments: tuple[str, ...]
    blocks: tuple[tuple[str, tuple[Instruction, ...]], ...]  # each after those that lead to it


class _NoVectorFormError(Exception):
    pass


@functools.lru_cache(maxsize=1024)
def parse(source: str, name: str) -> Parsed | None:
    """The function's instructions, or None if it has no vector form."""
    found = re.search(rf"^define [^\n]*@{name}\(([^\n]*)\{{\n(.*?)^\}}", source, re.DOTALL | re.MULTILINE)
    assert found is not None
    arguments = tuple(re.findall(r"%[\w.]+", found[1]))
    blocks: dict[str, list[Instruction]] = {}
    try:
        for raw in found[2].splitlines():
            line = _NOISE.sub("", raw.partition(";")[0]).strip()
            if line.endswith(":"):
                block = blocks[f"%{line[:-1]}"] = []
            elif line and "@llvm.assume" not in line and "@llvm.experimental.noalias" not in line:
                block.append(_instruction(line, arguments))
        sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(blocks, ()))
        for label, instructions in blocks.items():
            for following in instructions[-1].labels:
                sorter.add(following, label)
        uses = Counter(name for block in blocks.values() for i in block for _, name in i.operands)
        order = sorter.static_order()
        return Parsed(arguments, tuple((label, _calls_on_demand(blocks[label], uses)) for label in order))
    except (_NoVectorFormError, graphlib.CycleError):
        return None


def _calls_on_demand(block: Sequence[Instruction], uses: Mapping[str, int]) -> tuple[Instruction, ...]:
    """LLVM turns a rare branch to `sin` into a call and a select. Move the call under the select's test."""
    calls = {
        i.result: i for i in block if i.opcode[0] == "@" and not _intrinsic(i.opcode) and uses[i.result] == 1
    }
    moved: dict[str, list[Instruction]] = {}
    for select in (instruction for instruction in block if instruction.opcode == "select"):
        for wanted, (_, name) in zip((True, False), select.operands[1:], strict=True):
            if name in calls:
                moved.setdefault(select.result, []).append(
                    calls[name]._replace(only_if=(select.operands[0], wanted))
                )
    gone = {call.result for group in moved.values() for call in group}
    return tuple(found for i in block if i.result not in gone for found in (*moved.get(i.result, ()), i))


def _intrinsic(callee: str) -> str | None:
    """The name of the vector instruction for a call, if there is one."""
    from_libm = re.fullmatch(r"@(sqrt|floor|ceil|trunc|rint|fabs|copysign)f?", callee)
    name = from_libm[1] if from_libm else callee.removeprefix("@llvm.").rpartition(".")[0]
    return name if name in _VECTOR_INTRINSICS else None


def _instruction(line: str, arguments: Sequence[str]) -> Instruction:
    result, _, text = line.rpartition(" = ")
    opcode = text.split()[0]
    typed = tuple(re.findall(rf"(?<![\w.%@])({_TYPE}) ([^\s,)]+)", text))
    if opcode == "store" and (stored := re.fullmatch(rf"store {_TYPE} (\S+), ptr (\S+)", text)):
        if stored[2] in arguments and (stored[2] != arguments[-1] or stored[1] == "0"):
            return Instruction(stored[2], opcode, typed[0][0], typed)
    elif re.search(r"(?<!%)\b(?:ptr|i128)\b|[<{]", text):
        pass
    elif opcode in ("br", "ret", "unreachable"):
        return Instruction("", opcode, "", typed, tuple(re.findall(r"label (\S+?)(?:,|$)", text)))
    elif opcode == "phi":
        pairs = re.findall(r"\[ (\S+), (\S+) \]", text)
        return Instruction(
            result, opcode, typed[0][0], tuple((typed[0][0], v) for v, _ in pairs), tuple(b for _, b in pairs)
        )
    elif opcode in (*_ARITHMETIC, "frem"):
        (type, first), second = typed[0], text.rpartition(", ")[2]
        callee = "@fmodf" if type == "float" else "@fmod"
        head = callee if opcode == "frem" else text.partition(f" {type} ")[0]
        return Instruction(
            result, head, "i1" if opcode.endswith("cmp") else type, ((type, first), (type, second))
        )
    elif opcode in (*_CASTS, "select", "fneg", "freeze"):
        return Instruction(result, opcode, text.split()[-1] if opcode in _CASTS else typed[-1][0], typed)
    elif (
        opcode == "call"
        and result
        and (callee_found := re.match(rf"call ({_TYPE}) (@[A-Za-z_][\w.]*)\(", text))
    ):
        inside = re.findall(rf"({_TYPE}) ([^\s,)]+)", text.partition("(")[2])
        if not callee_found[2].startswith("@_Z"):  # a helper of the same module that was not inlined
            return Instruction(result, callee_found[2], callee_found[1], tuple(inside))
    raise _NoVectorFormError


def widen(
    code: Code,
    function: Parsed,
    arguments: Sequence[Value],
    types: Sequence[str],
    active: Callable[[], Value],
) -> list[Value]:
    """Emit `function` on vectors, with results of those `types`.

    `active()` gives the lanes that matter, and is called only if needed.
    """
    lanes, _ = split_type(arguments[0].type)
    values = dict(zip(function.arguments, arguments, strict=False))
    edges: dict[tuple[str, str], Value] = {}
    results: dict[str, Value] = {}
    wanted = dict(zip(function.arguments[len(arguments) : -1], types, strict=True))

    def get(operand: Operand) -> Value:
        type, name = operand
        if name in ("undef", "poison"):
            return code.constant(vector(lanes, type), 0)
        return values[name] if name.startswith("%") else code.constant(vector(lanes, type), name)

    for label, instructions in function.blocks:
        incoming = [mask for (_, to), mask in edges.items() if to == label]
        mask = functools.reduce(operator.or_, incoming) if incoming else get(("i1", "true"))
        for result, opcode, type, operands, labels, only_if in instructions:
            args, wide = list(map(get, operands)), vector(lanes, type)
            if opcode == "br":
                # Select, not `and`: in lanes that do not come here the condition may be poison.
                masks = [mask.select(args[0], 0), mask.select(~args[0], 0)] if args else [mask]
                for to, taken in zip(labels, masks, strict=True):
                    edges[label, to] = edges[label, to] | taken if (label, to) in edges else taken
            elif opcode == "phi":
                values[result] = args[0]
                for value, origin in zip(args[1:], labels[1:], strict=True):
                    values[result] = edges[origin, label].select(value, values[result])
            elif opcode == "store":
                stored = args[0].convert("bitcast", wanted.get(result, type))  # LLVM folds that into a store
                results[result] = mask.select(stored, results[result]) if result in results else stored
            elif opcode.startswith("@"):
                needed = mask.select(get(only_if[0]).equals(int(only_if[1])), 0) if only_if else mask
                values[result] = _call(code, opcode, type, operands, args, active, needed)
            elif opcode in _CASTS:
                values[result] = code.emit(wide, f"{opcode} {args[0]} to {wide}")
            elif opcode in ("select", "fneg", "freeze"):
                values[result] = code.emit(wide, f"{opcode} {', '.join(map(str, args))}")
            elif opcode not in ("ret", "unreachable"):
                if opcode in ("sdiv", "udiv", "srem", "urem") and operands[1][1].startswith("%"):
                    args[1] = mask.select(args[1], 1)  # a division traps even in a lane that is not taken
                values[result] = code.emit(wide, f"{opcode} {args[0]}, {args[1].name}")
    return [results[name] for name in wanted]


def _call(
    code: Code,
    callee: str,
    type: str,
    operands: Sequence[Operand],
    args: list[Value],
    active: Callable[[], Value],
    taken: Value,
) -> Value:
    lanes, _ = split_type(args[0].type)
    if (intrinsic := _intrinsic(callee)) is None:
        needed = active().select(taken, 0)
        return lane_by_lane(
            code, [type], args, needed, lambda scalars: [code.call(type, callee[1:], *scalars)]
        )[0]
    if intrinsic in _TAKE_A_FLAG:
        args[-1] = Value(code, *operands[-1])
    return code.call(vector(lanes, type), f"llvm.{intrinsic}.{suffix(args[0].type)}", *args)


def lane_by_lane(
    code: Code,
    types: Sequence[str],
    args: Sequence[Value],
    mask: Value,
    one: Callable[[list[Value]], Sequence[Value]],
) -> list[Value]:
    """Vectors of the results of `one` in each lane of `mask`, and of zeros in the others."""
    lanes, _ = split_type(mask.type)
    results = [Cell(code.constant(vector(lanes, type), 0)) for type in types]
    with code.when(mask.any(), rare=True), code.loop(0, lanes) as lane, code.when(mask.lane(lane)):
        for cell, value in zip(results, one([arg.lane(lane) for arg in args]), strict=True):
            cell.set(cell.get().with_lane(lane, value))
    return [cell.get() for cell in results]
