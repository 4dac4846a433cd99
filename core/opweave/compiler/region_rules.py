"""Applies the rules across the borders of loops and branches: constants go in, and unchanged values come out.

Libraries of solvers and samplers carry whole records through their loops, and change a few fields of them.

    loop(carry -> carry)           ->  the initial value, which the body captures
    branch(x -> x, x -> x)         ->  x
    branch(p, -> a, -> b)          ->  where(p, b, a)
    where(p, x.at[i].set(v), x)    ->  x.at[i].set(where(p, v, x[i])), which can happen in place
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from opweave.compiler.overwriting import writes_little
from opweave.compiler.regions import Argument, Branch, LoopParts, build_branches, substituted
from opweave.compiler.rewriter import Rewriter
from opweave.compiler.rules import rule_rewriter
from opweave.graph.leaves import CONSTANT, INPUT, constant
from opweave.graph.node_type import OUTPUT, bundle, results
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import (
    SCATTER,
    filled,
    gather,
    onto,
    scatter_chain,
    unbroadcast_places,
    uniform_value,
)
from opweave.ir.program import Program
from opweave.ir.regions import Body, is_region, loop_node
from opweave.registry import core_ops

_MOST_WRITES = 8  # under one `where`


def simplify_regions(program: Program) -> Program:
    return _simplified(program, {}, rule_rewriter()) if program.has_regions else program


def _simplified(program: Program, known: Mapping[Tensor, Tensor], rewriter: Rewriter) -> Program:
    """`known` has the tensors that take the place of some inputs."""
    rewriter.replaced.update(known)
    for node in program.order:
        if is_region(node):
            inputs = [rewriter.done[x] for x in node.inputs]
            with At(node.info):
                simplify = _simplified_loop if node.op.kind == "loop" else _simplified_branches
                rewriter.replaced[node] = simplify(node, inputs)
        rewriter.rewrite(node)
    return rewriter.program(program)


def _simplified_body(body: Body, known: Mapping[Tensor, Tensor]) -> Body:
    return Body.of(_simplified(body, known, rule_rewriter(_select_what_is_written)))


def _known(arguments: Sequence[Argument]) -> dict[Tensor, Tensor]:
    """Return what stands for each inner tensor that is a number, or the same as an earlier one."""
    first: dict[Tensor, Tensor] = {}
    found = {}
    for outer, inner in arguments:
        if (value := uniform_value(outer)) is not None:
            found[inner] = filled(outer.shape, value, outer.dtype)
        elif first.setdefault(outer, inner) is not inner:
            found[inner] = first[outer]
    return found


def _is_same(a: Tensor, b: Tensor) -> bool:
    """Two numbers must have the same bits: 0.0 is not -0.0."""
    return a is b or (uniform_value(a) is not None and repr(uniform_value(a)) == repr(uniform_value(b)))


def _simplified_loop(node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    loop = node.attrs["loop"]
    first_captured = 1 + loop.carries + loop.scanned
    known = _known(list(map(Argument, inputs, loop.body.inputs))[first_captured:])
    node = loop_node(replace(loop, body=_simplified_body(loop.body, known)), inputs)
    parts = LoopParts.of(node)
    idle = {
        number: Argument(carry.initial, carry.inner)
        for number, carry in enumerate(parts.carries)
        if (number or not parts.conditional)
        and (carry.following is carry.inner or _is_same(carry.following, carry.initial))
    }
    if not idle:
        return bundle(results(node))
    count = len(parts.carries)
    parts.carries = [carry for number, carry in enumerate(parts.carries) if number not in idle]
    parts.captured += idle.values()
    found = parts.build()
    changing = iter(found.carries)
    carries = [idle[number].outer if number in idle else next(changing) for number in range(count)]
    ys = [found.steps, *carries, *found.stacked]
    if _known(parts.captured).keys().isdisjoint(x.inner for x in idle.values()):
        return bundle(ys)
    smaller = found.steps.inputs[0]  # with more numbers in its body, more of its carries may be idle
    again = _simplified_loop(smaller, smaller.inputs).inputs
    return bundle([again[y.attrs["index"]] if y.op is OUTPUT and y.inputs[0] is smaller else y for y in ys])


def _simplified_branches(node: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    (index, *operands), bodies = inputs, node.attrs["branches"]
    decided = len(bodies) > 1 and uniform_value(index) is not None  # a lone body is a checkpoint, and stays
    if decided:
        index, bodies = constant(0), [bodies[uniform_value(index)]]
    bodies = [_simplified_body(body, _known(list(map(Argument, operands, body.inputs)))) for body in bodies]
    if decided and not bodies[0].effects:
        return bundle(_outside(bodies[0], bodies[0].outputs, operands))
    ys = list(results(build_branches(index, operands, list(map(Branch.of, bodies)))))
    if any(body.effects for body in bodies):  # without a result that is read, the branch would be lost
        return bundle(ys)
    selects = len(bodies) == 2 and all(_is_at_hand(y) for body in bodies for y in body.outputs)
    for position, column in enumerate(zip(*(body.outputs for body in bodies), strict=True)):
        if all(map(_is_at_hand, column)):
            first, *others = (_outside(body, [body.outputs[position]], operands)[0] for body in bodies)
            if all(_is_same(first, other) for other in others):
                ys[position] = first
            elif selects:
                ys[position] = core_ops.where(index != 0, others[0], first)
    return bundle(ys)


def _is_at_hand(y: Tensor) -> bool:
    return y.op in (INPUT, CONSTANT) or uniform_value(y) is not None


def _outside(body: Body, tensors: Sequence[Tensor], operands: Sequence[Tensor]) -> list[Tensor]:
    return substituted(tensors, dict(zip(body.inputs, operands, strict=True)))


def _select_what_is_written(node: Tensor) -> Tensor | None:
    if node.op != core_ops.where:
        return None
    condition, *sides = node.inputs
    for side, (new, old) in enumerate([sides, sides[::-1]]):
        if new.op is not SCATTER or new.spec != node.spec or old.spec != node.spec:
            continue
        base, links = scatter_chain(new, partial(_sets_little_after, old), _MOST_WRITES)
        if base is not old:
            continue
        for link in links:
            (_, values, *tables), view = link.inputs, link.attrs["view"]
            chosen = condition
            if condition.shape:
                chosen = gather(condition, unbroadcast_places(view, node.shape, condition.shape), tables)
            pair = values, gather(base, view, tables)
            base = onto(base, link, core_ops.where(chosen, *(pair[::-1] if side else pair)))
        return base
    return None


def _sets_little_after(start: Tensor, link: Tensor) -> bool:
    return link is not start and link.attrs["mode"] == "set" and len(link.inputs) > 2 and writes_little(link)
