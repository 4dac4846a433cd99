"""Turns a sum of many shallow contractions into one deep contraction of stacked operands.

A weight that every step of an unrolled loop uses has such a gradient. Each term would otherwise be stored
whole, though it is larger than the operands that it comes from.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from opweave.compiler.rules import rule_rewriter
from opweave.dtypes import is_float
from opweave.graph.dynamic import hint
from opweave.graph.indices import Axis, Index, along, axes_of
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import DOT, View, dot, gather
from opweave.ir.program import Program
from opweave.registry import core_ops

_MANY = 4


def stack_sums(program: Program) -> Program:
    rewriter = rule_rewriter()
    rewriter.replaced.update(_stacked_sums(program))
    return rewriter.program(program) if rewriter.replaced else program


def _stacked_sums(program: Program) -> dict[Tensor, Tensor]:
    """Return an equal tensor for each sum that gains by it."""
    order = program.order
    if DOT.kind not in program.kinds or sum(node.op is DOT for node in order) < _MANY:
        return {}
    readers = program.readers(order)
    terms: dict[Tensor, list[Tensor]] = {}
    for node in order:
        if node.op is core_ops.add and all(x.shape == node.shape for x in node.inputs):
            parts = [terms.pop(x) if x in terms and readers[x] == 1 else [x] for x in node.inputs]
            terms[node], shorter = sorted(parts, key=len, reverse=True)
            terms[node] += shorter
    found = {}
    for total, addends in terms.items():
        alike = defaultdict(list)
        for number, term in enumerate(addends):
            alike[(readers[term] == 1 and _form(term)) or number].append(term)
        if any(len(group) >= _MANY for group in alike.values()):
            merged = [
                y for group in alike.values() for y in ([_stacked(group)] if len(group) >= _MANY else group)
            ]
            with At(total.info):
                found[total] = functools.reduce(core_ops.add, merged)
    return found


def _form(term: Tensor) -> Hashable:
    """Return a key that is equal for contractions that can be stacked, or None for any other term."""
    if term.op is not DOT or not is_float(term.dtype):
        return None
    offsets = term.attrs["offsets"]
    if hint(sum(map(_span, offsets))) > 2 * hint(term.size):
        return None
    return term.attrs["summed"], *(offset - offset.bounds[0] for offset in offsets)


def _span(offset: Index) -> int:
    return offset.bounds[1] - offset.bounds[0] + 1


def _stacked(contractions: Sequence[Tensor]) -> Tensor:
    first = contractions[0]
    shape, summed = first.shape, first.attrs["summed"]
    step = along(Axis(len(shape), len(contractions)))
    moved = {
        axis: along(axis._replace(number=axis.number + 1)) for axis in axes_of(shape + summed)[len(shape) :]
    }
    operands, offsets = [], []
    with At(first.info):
        for side, offset in enumerate(first.attrs["offsets"]):
            span = _span(offset)
            starts = [contraction.attrs["offsets"][side].bounds[0] for contraction in contractions]
            views = [View((span,), along(Axis(0, span)) + start) for start in starts]
            operands.append(
                core_ops.concatenate(
                    [gather(p.inputs[side], v) for p, v in zip(contractions, views, strict=True)]
                )
            )
            offsets.append((offset - offset.bounds[0]).substitute(moved) + step * span)
        return dot(operands[0], operands[1], shape, (len(contractions), *summed), offsets)
