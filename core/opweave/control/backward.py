"""A loop's gradient in primitives: what the forward loop stacks, and what follows the backward one."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opweave.compiler.batching import Batch, Value, addends, guarded, is_plain_view
from opweave.compiler.regions import Argument, LoopParts, LoopResults, dependents
from opweave.graph.dynamic import hint
from opweave.graph.leaves import as_tensor
from opweave.graph.node_type import OUTPUT
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import DOT, GATHER
from opweave.modes import threshold
from opweave.registry import core_ops

_SHRINKS = 4  # times smaller than what it is computed from, a tensor is better stacked than computed again
_DEAR = threshold(4096, small=8)  # terms of a contraction
_WORTH_A_TILE = threshold(512, small=4)  # elements of a weight


class Forward(NamedTuple):
    results: LoopResults
    residuals: list[Argument]  # stacks, with the tensors of the body whose values they hold


def with_residuals(parts: LoopParts) -> Forward:
    """Build a loop that also stacks all that a gradient might rather read than compute again.

    Those stacks that nothing reads are pruned. So the loops of a value and of its gradient are equal nodes.
    """
    carries = [carry.inner for carry in parts.carries]
    nodes = walk(parts.roots)
    sequential = dependents(nodes, carries)
    viewed: Counter[Tensor] = Counter()  # how many elements of each tensor its views read
    for node in (node for node in nodes if node.op is GATHER):
        viewed[node.inputs[0]] += node.size
    saved = [*carries, *(node for node in nodes if node in sequential and _is_worth_stacking(node, viewed))]
    found = replace(parts, stacked=[*parts.stacked, *saved]).build()
    own, stacks = found.stacked[: len(parts.stacked)], found.stacked[len(parts.stacked) :]
    return Forward(found._replace(stacked=own), list(map(Argument, stacks, saved)))


def _is_worth_stacking(node: Tensor, viewed: Counter[Tensor]) -> bool:
    if node.op is DOT:
        return hint(node.size * math.prod(node.attrs["summed"])) >= _DEAR
    if node.op is GATHER or node.op.kind == "reduction":
        count = viewed[node.inputs[0]] if node.op is GATHER else node.size
        return node.size > 0 and _SHRINKS * hint(count) <= hint(node.inputs[0].size)
    source = node.inputs[0] if node.op is OUTPUT else node
    return node.specs is None and source.op.kind in ("general", "host")


def backward_loop(
    forward: LoopParts, back: LoopParts, summed: Sequence[Tensor], *, batched: bool
) -> list[Tensor]:
    """Return the last carries of `back`, its stacks, and the sums of `summed` over all steps.

    `back` may read any tensor of the forward body. If the loop may be `batched`, examples can stop at
    different steps, and each backward step is then taken only for those that took the forward one.
    """
    found = with_residuals(forward)
    back = replace(
        back, carries=list(back.carries), scanned=[*forward.scanned, *found.residuals, *back.scanned]
    )
    carried, stacked = len(back.carries), len(back.stacked)
    boundary = set(back.boundary)
    varying = dependents(walk(summed), boundary - {x.inner for x in back.captured})
    later: list[list[Tensor]] = []
    operands: list[Tensor] = []
    for y in summed:
        terms = addends(y, lambda node: node not in boundary)
        contractions = {term: _contraction_for_later(term, boundary, varying) for term in terms}
        late = {
            term: dot for term, dot in contractions.items() if dot is not None and back.length is not None
        }
        later.append([term for term in terms if term in late])
        operands += [x for dot in late.values() for x in dot.inputs]
        now = [term for term in terms if term not in late]
        back.accumulate(functools.reduce(core_ops.add, now) if now else None, like=y)
    back.stacked = [*back.stacked, *operands]
    if back.length is None:
        back.count = found.results.steps
        if batched:
            _skip_idle_steps(back, forward.carries[0].inner)
    results = back.build()
    given = {x: Value(stack, True) for x, stack in zip(operands, results.stacked[stacked:], strict=True)}
    batch, totals = Batch(back.length or 1, given), []
    for y, total, terms in zip(summed, results.carries[carried:], later, strict=True):
        totals.append(functools.reduce(core_ops.add, map(batch.total, terms), as_tensor(total, y.dtype)))
    return [*results.carries[:carried], *results.stacked[:stacked], *totals]


def _contraction_for_later(term: Tensor, boundary: set[Tensor], varying: set[Tensor]) -> Tensor | None:
    """Return the contraction that `term` is a view of, if one over all steps should replace it."""
    while term not in boundary and is_plain_view(term) and term.inputs[0].size <= term.size:
        term = term.inputs[0]
    if term in boundary or term.op is not DOT or not varying.issuperset(term.inputs):
        return None
    return term if term.size >= _WORTH_A_TILE and sum(x.size for x in term.inputs) <= 4 * term.size else None


def _skip_idle_steps(back: LoopParts, taken: Tensor) -> None:
    following = [carry.following for carry in back.carries]
    found = guarded(taken, back.boundary, [carry.inner for carry in back.carries], following)
    back.carries = [carry._replace(following=y) for carry, y in zip(back.carries, found, strict=True)]
