"""Reads a function's `Flow` from Numba's IR, before any typing."""

from __future__ import annotations

import graphlib
import operator
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from numba.core import analysis, compiler, ir
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from opweave.derivation import flow

_MUTATES = "changes a list or an array in place"


def translated(code: CodeType) -> flow.Flow:
    """The result does not depend on any global or cell."""
    hollow = FunctionType(
        code, {"__name__": __name__}, None, None, tuple(CellType(0) for _ in code.co_freevars)
    )
    try:
        blocks = compiler.run_frontend(hollow, inline_closures=True).blocks
    except (NumbaError, UnsupportedBytecodeError) as error:
        reason = flow.Unsupported(f"is not code that Numba reads ({str(error).splitlines()[0]})")
        only = flow.Block((flow.Assignment("", reason, code.co_firstlineno),), flow.Return(""), frozenset())
        return flow.Flow({0: only}, {})
    graph = analysis.compute_cfg_from_blocks(blocks)
    uses = analysis.compute_use_defs(blocks)
    live = analysis.compute_live_map(graph, blocks, uses.usemap, uses.defmap)
    returning = _steps_to(
        [n for n, b in blocks.items() if isinstance(b.terminator, ir.Return)], graph, blocks
    )
    loops = {head: loop for head, loop in graph.loops().items() if head in returning}
    tests = {n: way for loop in loops.values() for n, way in _tests(loop, graph, blocks, returning)}
    found = {
        label: flow.Block(
            tuple(step for statement in blocks[label].body[:-1] for step in _assignments(statement)),
            _end(blocks[label].terminator, tests.get(label)),
            frozenset(live[label]),
        )
        for label in _forwards(graph, blocks)
        if label in returning
    }

    def assigned(body: set[int]) -> frozenset[str]:
        steps = [step for label in body if label in found for step in found[label].assignments]
        advanced = (s.value.operands[0] for s in steps if getattr(s.value, "function", None) is next)  # type: ignore[union-attr]
        return frozenset([*(step.target for step in steps), *advanced])

    return flow.Flow(
        found, {n: flow.Loop(frozenset(loop.body), assigned(loop.body)) for n, loop in loops.items()}
    )


def _forwards(graph: Any, blocks: Mapping[int, Any]) -> Iterator[int]:
    """Each block after those that lead to it. Numba's own order puts a loop of one block after its exit."""
    bodies = {head: loop.body for head, loop in graph.loops().items()}
    before = {
        label: [n for n, _ in graph.predecessors(label) if n not in bodies.get(label, ())]
        for label in sorted(blocks.keys() & graph.nodes())
    }
    return iter(graphlib.TopologicalSorter(before).static_order())


def _steps_to(goals: list[int], graph: Any, allowed: Any) -> dict[int, int]:
    """The distance to the nearest goal, from each block that reaches one through `allowed` blocks."""
    steps, queue = dict.fromkeys(goals, 0), list(goals)
    for label in queue:
        for before, _ in graph.predecessors(label):
            if before in allowed and before not in steps:
                steps[before] = steps[label] + 1
                queue.append(before)
    return steps


def _tests(loop: Any, graph: Any, blocks: Mapping[int, Any], returning: Any) -> Iterator[tuple[int, bool]]:
    """The branches that decide whether a loop goes on, each with the outcome for which it does."""
    # Python repeats the condition of a `while` before the loop, where only its line gives it away.
    ends = {label: block.terminator for label, block in blocks.items()}
    lines = {
        ends[label].loc.line
        for label in loop.body
        if any(n in returning and n not in loop.body for n in ends[label].get_targets())
        and not any(getattr(getattr(s, "value", None), "op", "") == "iternext" for s in blocks[label].body)
    }
    on_lines = {label for label, end in ends.items() if end.loc.line in lines}
    steps = _steps_to([loop.header], graph, loop.body | on_lines)
    for label in on_lines & steps.keys():
        if isinstance(end := ends[label], ir.Branch):
            yield label, steps.get(end.truebr, len(blocks)) <= steps.get(end.falsebr, len(blocks))


def _end(end: Any, continues: bool | None) -> flow.Jump | flow.Branch | flow.Return:
    if isinstance(end, ir.Branch):
        return flow.Branch(end.cond.name, end.truebr, end.falsebr, continues)
    return flow.Jump(end.target) if isinstance(end, ir.Jump) else flow.Return(end.value.name)


def _assignments(statement: Any) -> Iterator[flow.Assignment]:
    line = statement.loc.line
    if isinstance(statement, ir.Assign):
        literal, value = _expression(statement.value)
        if literal is not None:
            yield flow.Assignment("#literal", literal, line)
        yield flow.Assignment(statement.target.name, value, line)
    elif not isinstance(statement, ir.Del | ir.Print):
        stores = isinstance(statement, ir.SetItem | ir.StaticSetItem)
        yield flow.Assignment(
            "", flow.Unsupported(_MUTATES if stores else f"has the statement {statement}"), line
        )


def _expression(value: Any) -> tuple[flow.Literal | None, flow.Expression]:
    """An expression, after the constant that it reads as "#literal"."""

    def with_literal(function: Any, constant: Any) -> tuple[flow.Literal, flow.Operation]:
        return flow.Literal(constant), flow.Operation(function, (value.value.name, "#literal"))

    match getattr(value, "op", None) if isinstance(value, ir.Expr) else None:
        case "getattr":
            return (
                (None, flow.Unsupported(_MUTATES))
                if value.attr == "append"
                else with_literal(getattr, value.attr)
            )
        case "static_getitem":
            return with_literal(operator.getitem, value.index)
        case "pair_first" | "pair_second" as which:
            return with_literal(operator.getitem, int(which == "pair_second"))
    return None, _plain_expression(value)


def _plain_expression(value: Any) -> flow.Expression:
    match value:
        case ir.Arg():
            return flow.Copy(f"#{value.name}")
        case ir.Var():
            return flow.Copy(value.name)
        case ir.Const():
            plain = not isinstance(value.value, CodeType) and value.value is not ir.UNDEFINED
            return flow.Literal(value.value if plain else None)
        case ir.FreeVar():
            return flow.Outer(value.name, True)
        case ir.Global():
            return flow.Outer(value.name, False, None if value.value is ir.UNDEFINED else value.value)
    match value.op:
        case "binop" | "inplace_binop":
            function = value.fn if value.op == "binop" else value.immutable_fn
            return flow.Operation(function, (value.lhs.name, value.rhs.name))
        case "unary":
            return flow.Operation(value.fn, (value.value.name,))
        case "getitem":
            return flow.Operation(operator.getitem, (value.value.name, value.index.name))
        case "getiter" | "iternext":
            return flow.Operation(iter if value.op == "getiter" else next, (value.value.name,))
        case "cast" | "exhaust_iter":
            return flow.Copy(value.value.name)
        case "build_tuple" | "build_list":
            return flow.Pack(tuple(item.name for item in value.items))
        case "call":
            keywords = tuple((name, item.name) for name, item in value.kws)
            operands = tuple(item.name for item in value.args)
            return flow.Call(value.func.name, operands, keywords, value.vararg and value.vararg.name)
        case "null" | "undef" | "make_function":  # the calls of inner functions have been inlined
            return flow.Literal(None)
    return flow.Unsupported(f"has the expression {value}")
