"""Passes on loops and branches: they drop what nothing reads, and move out what need not be in a loop."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection

from opweave.compiler.batching import Batch, Value
from opweave.compiler.regions import (
    Argument,
    Branch,
    LoopParts,
    build_branches,
    dependents,
    read_by,
    substituted,
)
from opweave.compiler.rewriter import Rewriter
from opweave.graph.leaves import CONSTANT
from opweave.graph.node_type import OUTPUT, bundle, results
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import DOT, GATHER, POSITIONS, uniform_value
from opweave.ir.program import Program
from opweave.ir.regions import Body, is_region, with_bodies
from opweave.modes import threshold

Pass = Callable[[Program], Program]

_WORTH_A_CALL = threshold(4096, small=8)  # terms of a contraction
_GROWTH = 16  # a contraction for all steps may be so many times as large as what it scans


def in_regions(program: Program, change: Pass) -> Program:
    """Return the program with a pass applied to every body, the innermost first, but not to itself."""
    return replace_regions(
        program, lambda node: with_bodies(node, lambda body: change(in_regions(body, change)))
    )


def replace_regions(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    """Replace each loop or branch by `change(node)`, which is a node or a bundle with the same results."""
    if not program.has_regions:
        return program
    rewriter = Rewriter()
    for node in filter(is_region, program.order):
        with At(node.info):
            rewriter.replaced[node] = change(node)
    return rewriter.program(program)


def prune_regions(program: Program) -> Program:
    """Drop the results of loops and branches that nothing reads, with the work and the inputs behind them."""
    if not program.has_regions:
        return program
    order, rewriter, needed = program.order, Rewriter(), set(program.roots)
    outputs: dict[Tensor, list[Tensor]] = defaultdict(list)
    for node in (node for node in reversed(order) if node in needed):
        if node.op is OUTPUT:
            outputs[node.inputs[0]].append(node)
        if not is_region(node):
            needed.update(node.inputs)
            continue
        with At(node.info):
            prune = _pruned_loop if node.op.kind == "loop" else _pruned_branches
            new, found = prune(node, {y.attrs["index"] for y in outputs[node]})
        rewriter.replaced.update({node: new, **{y: found[y.attrs["index"]] for y in outputs[node]}})
        needed.update(read_by([new, *found.values()], node.inputs))
    for node in order:
        if node in needed:
            rewriter.rewrite(node)
    updates = tuple((variable, rewriter.done[new]) for variable, new in program.updates)
    outputs_, effects = (tuple(rewriter.done[y] for y in side) for side in (program.outputs, program.effects))
    return Program(program.inputs, outputs_, updates, effects)


def _pruned_loop(node: Tensor, read: Collection[int]) -> tuple[Tensor, dict[int, Tensor]]:
    parts = LoopParts.of(node)
    first = 1 + len(parts.carries)
    stacks = [number for number in sorted(read) if number >= first]
    live = {number - 1 for number in read if 0 < number < first} | ({0} if parts.conditional else set())
    while True:
        kept = sorted(live)
        roots = [*(parts.carries[n].following for n in kept), *(parts.stacked[n - first] for n in stacks)]
        body = prune_regions(Program(tuple(parts.boundary), tuple(roots), (), tuple(parts.effects)))
        used = set(walk(body.roots))
        if live >= (more := {n for n, carry in enumerate(parts.carries) if carry.inner in used}):
            break
        live |= more
    parts.carries = [parts.carries[n]._replace(following=y) for n, y in zip(kept, body.outputs, strict=False)]
    parts.stacked, parts.effects = list(body.outputs[len(kept) :]), body.effects
    found = parts.build()
    numbers = [0, *(n + 1 for n in kept), *stacks]
    return found.steps.inputs[0], dict(
        zip(numbers, [found.steps, *found.carries, *found.stacked], strict=True)
    )


def _pruned_branches(node: Tensor, read: Collection[int]) -> tuple[Tensor, dict[int, Tensor]]:
    kept = sorted(read) or [0]
    bodies = (
        prune_regions(Program(body.inputs, tuple(body.outputs[n] for n in kept), (), body.effects))
        for body in node.attrs["branches"]
    )
    new = build_branches(node.inputs[0], node.inputs[1:], [Branch.of(Body.of(body)) for body in bodies])
    return new, dict(zip(kept, results(new), strict=True))


def hoist_from_loops(program: Program) -> Program:
    """Move work that is the same at every step out of each loop, and do contractions of slices in one go."""

    def hoisted(node: Tensor) -> Tensor:
        node = with_bodies(node, hoist_from_loops)
        if node.op.kind != "loop":
            return node
        parts = LoopParts.of(node)
        parts.scanned += _batched_contractions(parts, node.attrs["loop"].body)
        return _without_invariants(parts, node.attrs["loop"].body)

    return replace_regions(program, hoisted)


def hoist_invariants(node: Tensor) -> Tensor:
    """Return a bundle of a loop's results, with the work that is the same at every step done before it."""
    return _without_invariants(LoopParts.of(node), node.attrs["loop"].body)


def _without_invariants(parts: LoopParts, body: Body) -> Tensor:
    parts.captured += _invariant_work(parts, body)
    found = parts.build()
    return bundle([found.steps, *found.carries, *found.stacked])


def _invariant_work(parts: LoopParts, body: Body) -> list[Argument]:
    def stays(node: Tensor) -> bool:
        if parts.length is None:  # it may take no step, so nothing that can fail may leave it
            return node.op not in (CONSTANT, GATHER, DOT)
        return node.op.effectful or is_region(node) or node.op.kind == "host"

    changing = [parts.step, *(carry.inner for carry in parts.carries), *(x.inner for x in parts.scanned)]
    varying = dependents(body.nodes, [*changing, *filter(stays, body.nodes)])
    contracted = {x for node in body.nodes if node.op is DOT for x in node.inputs}

    def is_worth_storing(node: Tensor) -> bool:
        free = (node.op in (GATHER, POSITIONS) and node not in contracted) or not node.size
        return not (free or node.specs is not None or uniform_value(node) is not None)

    inner = [node for node in body.nodes if node not in varying and is_worth_storing(node)]
    return list(map(Argument, substituted(inner, {x.inner: x.outer for x in parts.captured}), inner))


def _batched_contractions(parts: LoopParts, body: Body) -> list[Argument]:
    """Return the contractions of slices with weights, such as a recurrent layer's `x @ w`, for all steps."""
    if not parts.length or any(
        node.op.kind == "loop" for node in body.nodes
    ):  # it may be there to save memory
        return []
    opaque = (node for node in body.nodes if node.op.kind in ("general", "host") or is_region(node))
    sequential = dependents(body.nodes, [parts.step, *(carry.inner for carry in parts.carries), *opaque])
    sliced = dependents(body.nodes, (x.inner for x in parts.scanned))
    given = {x.inner: Value(x.outer, True) for x in parts.scanned}

    def gains(node: Tensor) -> bool:
        if node.op is not DOT or node in sequential or sum(x in sliced for x in node.inputs) != 1:
            return False
        between = [t for t in read_by([node], parts.boundary) if t in sliced]
        modest = max(t.size for t in between) <= _GROWTH * sum(t.size for t in between if t in given)
        return modest and node.size * math.prod(node.attrs["summed"]) >= _WORTH_A_CALL

    inner = list(filter(gains, body.nodes))
    batch = Batch(parts.length, given | {x.inner: Value(x.outer, False) for x in parts.captured})
    return [Argument(value.tensor, node) for value, node in zip(batch.values(inner), inner, strict=True)]
