"""The reader turns the LLVM module of a scalar function into the records of `scalar_ir`.

The function has the form that `numba_bridge` gives it: `void name(numbers..., ptr results..., ptr fault)`,
with every value named. llvmlite's API supplies all but a comparison's predicate, a constant's literal, a
switch's cases and the order of a branch's targets, which come from the printed form of that one value.
"""

from __future__ import annotations

import functools
import graphlib
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import TypeKind, ValueKind, ValueRef

from opweave.backend import cache, no_fork
from opweave_cpu.codegen import scalar_ir as ir
from opweave_cpu.codegen.scalar_ir import Cause, Reason

_BINARY = "add sub mul and or xor shl lshr ashr fadd fsub fmul fdiv sdiv udiv srem urem".split()
_CASTS = "trunc zext sext fptrunc fpext fptosi fptoui sitofp uitofp bitcast".split()
_INTRINSICS = (
    "fabs sqrt fma fmuladd copysign floor ceil trunc rint nearbyint round roundeven minnum maxnum "
    "minimum maximum smin smax umin umax fshl fshr bswap ctpop usub.sat uadd.sat"
).split()
_INTRINSICS_WITH_A_FLAG = ("abs", "is.fpclass", "ctlz", "cttz")
_LIBM_INTRINSICS = {
    name + precision: name
    for name in "sqrt floor ceil trunc rint fabs copysign".split()
    for precision in ("", "f")
}
_HINTS = ("llvm.assume", "llvm.experimental.noalias.scope.decl")  # calls that compute nothing


class _NotVectorizableError(Exception):
    def __init__(self, cause: Cause, detail: str = "") -> None:
        self.reason = Reason(cause, detail)


def read(source: str, name: str) -> ir.Function | Reason:
    """Return the function `name` of the module `source`, or the reason why it cannot be vectorized.

    The answer is cached on disk, because llvmlite makes a dozen foreign calls for each instruction.
    """
    key = cache.digest("scalar IR", _toolchain(), name, source)
    if (entry := cache.read(key)) is not None:
        return pickle.loads(entry)
    found: ir.Function | Reason
    with no_fork(), llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        try:
            found = _function(module.get_function(name), module)
        except _NotVectorizableError as error:
            found = error.reason
    cache.write(key, pickle.dumps(found))
    return found


@functools.cache
def _toolchain() -> str:
    sources = (Path(file).read_bytes() for file in (__file__, ir.__file__))
    return cache.digest(llvmlite.__version__, ir.__name__, *sources)


def _function(function: ValueRef, module: llvm.ModuleRef) -> ir.Function:
    *outputs, fault = (argument.name for argument in function.arguments if argument.type.is_pointer)
    blocks = {block.name: list(block.instructions) for block in function.blocks}
    everything = [instruction for block in blocks.values() for instruction in block]
    # Raises and loops are looked for first: they bring pointers with them, which would hide the cause.
    faults = [i for i in everything if i.opcode == "store" and list(i.operands)[-1].name == fault]
    if any(str(next(store.operands)) != "i64 0" for store in faults):
        raise _NotVectorizableError(Cause.RAISE)
    order = _topological_order(blocks)
    helpers = {helper.name for helper in module.functions if not helper.is_declaration}
    uses = Counter(operand.name for instruction in everything for operand in instruction.operands)

    def block(label: str) -> ir.Block:
        found = (_instruction(i, outputs, helpers) for i in blocks[label] if i not in faults)
        return ir.Block(label, _with_guarded_calls([i for i in found if i is not None], uses))

    arguments = tuple(_register(argument) for argument in function.arguments if not argument.type.is_pointer)
    return ir.Function(arguments, tuple(map(block, order)))


def _topological_order(blocks: Mapping[str, Sequence[ValueRef]]) -> list[str]:
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(blocks, ()))
    for label, instructions in blocks.items():
        for target in _targets(instructions[-1]):
            sorter.add(target, label)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        raise _NotVectorizableError(Cause.LOOP) from None


def _targets(terminator: ValueRef) -> list[str]:
    """Return the labels that a block leads to, as printed: LLVM stores a branch's false target first."""
    labels = [operand.name for operand in terminator.operands if operand.value_kind == ValueKind.basic_block]
    return sorted(labels, key=lambda label: _words(terminator).index(f"%{label}"))


def _words(value: ValueRef) -> list[str]:
    return str(value).replace(",", " ").split()


def _instruction(value: ValueRef, outputs: Sequence[str], helpers: set[str]) -> ir.Instruction | None:
    """Return the record for an instruction, or None if vector code needs nothing for it."""
    opcode, operands = value.opcode, list(value.operands)
    match opcode, operands:
        case "ret" | "unreachable", _:
            return None
        case "br", [_]:
            return ir.Jump(*_targets(value))
        case "br", [condition, _, _]:
            return ir.Branch(_operand(condition), *_targets(value))
        case "switch", [tested, *_]:
            return _switch(value, _operand(tested))
        case "store", [stored, place] if place.name in outputs:
            return ir.Output(outputs.index(place.name), _operand(stored))
        case "load" | "store" | "alloca" | "getelementptr" | "atomicrmw" | "cmpxchg" | "fence", _:
            raise _NotVectorizableError(Cause.MEMORY, opcode)
        case "call", [*arguments, callee]:
            return None if callee.name in _HINTS else _call(value, callee, arguments, helpers)
        case "phi", _:
            origins = (block.name for block in value.incoming_blocks)
            return ir.Phi(_register(value), dict(zip(origins, map(_operand, operands), strict=True)))
        case "select", _:
            return ir.Select(_register(value), *map(_operand, operands))
        case "fneg" | "freeze", [operand]:
            return ir.Unary(_register(value), opcode, _operand(operand))
        case "icmp" | "fcmp", _:
            left, right = map(_operand, operands)
            words = _words(value)  # %result = fcmp [flags] predicate type left, right
            return ir.Binary(_register(value), f"{opcode} {words[words.index(left.type) - 1]}", left, right)
        case "frem", _:
            result = _register(value)
            callee = "fmodf" if result.type == "float" else "fmod"
            return ir.LibraryCall(result, callee, tuple(map(_operand, operands)))
        case _ if opcode in _BINARY:
            return ir.Binary(_register(value), opcode, *map(_operand, operands))
        case _, [operand] if opcode in _CASTS:
            return ir.Cast(_register(value), opcode, _operand(operand))
    raise _NotVectorizableError(Cause.UNSUPPORTED_INSTRUCTION, opcode)


def _switch(switch: ValueRef, tested: ir.Operand) -> ir.Switch:
    words = _words(switch)  # switch i32 %x label %default [ i32 0 label %first i32 1 label %second ]
    table = words[words.index("[") + 1 : words.index("]")]
    cases = {
        ir.Constant(tested.type, literal): target.removeprefix("%")
        for literal, target in zip(table[1::4], table[3::4], strict=True)
    }
    return ir.Switch(tested, _targets(switch)[0], cases)


def _call(
    call: ValueRef, callee: ValueRef, arguments: Sequence[ValueRef], helpers: set[str]
) -> ir.Intrinsic | ir.LibraryCall:
    if callee.value_kind != ValueKind.function:
        raise _NotVectorizableError(Cause.OPAQUE_CALL, "an address")
    # A helper that was not inlined exists only in this module. The other two are called for their effects.
    if callee.name in helpers or call.type.type_kind == TypeKind.void or not arguments:
        raise _NotVectorizableError(Cause.OPAQUE_CALL, callee.name)
    if any(value.type.is_pointer for value in (call, *arguments)):
        raise _NotVectorizableError(Cause.MEMORY, callee.name)
    result, operands = _register(call), tuple(map(_operand, arguments))
    match _intrinsic_name(callee.name), operands:
        case name, [first, *_] if name in _INTRINSICS:
            return ir.Intrinsic(result, name, (first.type,), operands)
        case name, [first, ir.Constant() as flag] if name in _INTRINSICS_WITH_A_FLAG:
            return ir.Intrinsic(result, name, (first.type,), (first,), (flag,))
        case ("scmp" | "ucmp") as name, [first, _]:
            return ir.Intrinsic(result, name, (result.type, first.type), operands)
    return ir.LibraryCall(result, callee.name, operands)


def _intrinsic_name(callee: str) -> str:
    """Return "sqrt" for `llvm.sqrt.f32` and for libm's `sqrtf`, and "" for a callee that is no intrinsic."""
    match callee.split("."):
        case ["llvm", *parts]:
            return ".".join(part for part in parts if not part[1:].isdigit())
    return _LIBM_INTRINSICS.get(callee, "")


def _operand(value: ValueRef) -> ir.Operand:
    match value.value_kind:
        case ValueKind.argument | ValueKind.instruction:
            return _register(value)
        case ValueKind.undef_value | ValueKind.poison_value:
            return ir.Undefined(_type(value))
        case ValueKind.constant_int | ValueKind.constant_fp:
            return ir.Constant(_type(value), _words(value)[-1])  # a Python float could change a NaN's bits
        case ValueKind.constant_expr | ValueKind.global_variable | ValueKind.function:
            raise _NotVectorizableError(Cause.MEMORY, "an address")
    raise _NotVectorizableError(Cause.UNSUPPORTED_TYPE, str(value.type))


def _register(value: ValueRef) -> ir.Register:
    return ir.Register(_type(value), value.name)


def _type(value: ValueRef) -> str:
    type = value.type
    match type.type_kind:
        case TypeKind.float | TypeKind.double:
            return str(type)
        case TypeKind.integer if type.type_width < 128:
            return str(type)
        case TypeKind.pointer:
            raise _NotVectorizableError(Cause.MEMORY, "an address")
    raise _NotVectorizableError(Cause.UNSUPPORTED_TYPE, str(type))


def _with_guarded_calls(
    block: Sequence[ir.Instruction], uses: Mapping[str, int]
) -> tuple[ir.Instruction, ...]:
    """Return the block with each library call that only a select reads moved under that select's condition.

    LLVM turns a rare branch to `sin` into a call and a select, and the call would be made in every lane.
    """
    calls: dict[ir.Operand, ir.LibraryCall] = {
        i.result: i for i in block if isinstance(i, ir.LibraryCall) and uses[i.result.name] == 1
    }
    ordered: list[ir.Instruction] = []
    for instruction in block:
        if isinstance(instruction, ir.Select):
            for value, operand in ((True, instruction.if_true), (False, instruction.if_false)):
                if call := calls.get(operand):
                    ordered.remove(call)
                    ordered.append(call._replace(guard=ir.Guard(instruction.condition, value)))
        ordered.append(instruction)
    return tuple(ordered)
