"""Hands the running sum of a gradient to the branch or the inner loop that adds to it.

    total + branch(zeros with a few values, zeros)   ->   branch(total with those added, total)

A step that reads a few elements of a large array then costs a few elements in the gradient too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from opweave.compiler.batching import addends
from opweave.compiler.overwriting import LARGE
from opweave.compiler.region_passes import replace_regions
from opweave.compiler.regions import Branch, LoopParts, build_branches, stand_in
from opweave.compiler.rewriter import Rewriter
from opweave.graph.leaves import INPUT
from opweave.graph.node_type import OUTPUT
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import uniform_value
from opweave.ir.program import Program
from opweave.ir.regions import is_region, loop_node, with_bodies
from opweave.registry import core_ops


def accumulate_inside(program: Program) -> Program:
    """Change every body, the outermost first, since that gives the ones inside a sum to go on with."""

    def changed(body: Program) -> Program:
        while replaced := _first_sum(body):
            rewriter = Rewriter()
            rewriter.replaced.update(replaced)
            body = rewriter.program(body)
        return accumulate_inside(body)

    return replace_regions(program, lambda node: with_bodies(node, changed))


def _readers(program: Program) -> Counter[Tensor]:
    return Counter([*program.roots, *(x for node in program.order for x in node.inputs)])


def _terms(total: Tensor, readers: Counter[Tensor]) -> list[Tensor]:
    return addends(total, lambda node: node is total or readers[node] == 1)


def _maker(tensor: Tensor) -> Tensor:
    return tensor.inputs[0] if tensor.op is OUTPUT else tensor


def _first_sum(body: Program) -> dict[Tensor, Tensor]:
    order, readers = walk(body.roots), _readers(body)
    places = {node: place for place, node in enumerate(order)}
    for node in reversed(order) if any(map(is_region, order)) else ():
        if node.op is core_ops.add and node.info.order and node.size > LARGE:
            # In this order no term needs a region that a later one comes from.
            terms = sorted(_terms(node, readers), key=lambda x: -1 if x.op is INPUT else places[_maker(x)])
            if terms[0].op is INPUT and (replaced := _chained(node, terms, readers)):
                return replaced
    return {}


def _chained(node: Tensor, terms: Sequence[Tensor], readers: Counter[Tensor]) -> dict[Tensor, Tensor]:
    (total, *others), makers = terms, Counter(map(_maker, terms))
    replaced = {}
    for term in others:
        region = _maker(term)
        with At(region.info):
            alone = is_region(region) and not region.op.effectful and readers[term] == makers[region] == 1
            new = _adding_to(total, region, term.attrs["index"]) if alone else None
        if new is not None:
            replaced[region] = new
        with At(node.info):
            total = core_ops.add(total, term) if new is None else term
    return {**replaced, node: total} if replaced else {}


def _adding_to(total: Tensor, region: Tensor, result: int) -> Tensor | None:
    """Return the loop or the branch with `total` added to one of its results, if that costs it nothing."""
    if region.op.kind == "branch":
        branches = []
        for body in region.attrs["branches"]:
            given, ys = stand_in(total.spec), list(body.outputs)
            ys[result] = given if uniform_value(ys[result]) == 0 else core_ops.add(given, ys[result])
            branches.append(Branch([*body.inputs, given], ys))
        return build_branches(region.inputs[0], [*region.inputs[1:], total], branches)
    parts, readers = LoopParts.of(region), _readers(region.attrs["loop"].body)
    if not 0 < result <= len(parts.carries):
        return None
    start, inner, following = parts.carries[result - 1]
    only_sums = readers[inner] == readers[following] == 1 and inner in set(_terms(following, readers))
    if uniform_value(start) != 0 or not only_sums:
        return None
    inputs = list(region.inputs)
    inputs[result] = total  # inputs and results both begin with a count
    return loop_node(region.attrs["loop"], inputs)
