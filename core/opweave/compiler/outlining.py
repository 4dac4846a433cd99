"""Gathers the small ops between a body's large ones into calls, so that a device makes one kernel of each.

    scalars -> matmul -> scalars -> inner loop -> scalars
    call(scalars) -> matmul -> call(scalars, inner loop, scalars)

A call is a branch with a single body. Writes that happened in place still do.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from opweave.compiler.invariance import Changes, Invariance
from opweave.compiler.overwriting import Overwriting
from opweave.compiler.regions import cut_out
from opweave.compiler.rewriter import Rewriter
from opweave.graph.leaves import CONSTANT, constant
from opweave.graph.node_type import OUTPUT, results
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import GATHER
from opweave.ir.regions import Body, branch_node, nested_nodes
from opweave.modes import threshold

_FEWEST = threshold(12, small=2)  # ops of a call


def outline_small_ops(
    body: Body,
    shared: Mapping[int, int],
    is_small: Callable[[Tensor, Collection[Tensor]], bool],
    accepts: Callable[[Tensor], bool],
) -> Body:
    """`is_small` also gets the tensors that are written in place. A call that `accepts` refuses is halved."""
    overwriting, invariance = Overwriting(body, shared, body.order), Invariance(body)
    in_place = {link.after for links in overwriting.chains.values() for link in links}
    small = {
        node
        for node in body.nodes
        if node.op is not OUTPUT and invariance.of(node) is not Changes.NEVER
        if not node.op.effectful and is_small(node, in_place)
    }
    outliner = _Outliner(body, accepts)
    for nodes in _levels(overwriting, small):
        if nodes[0] in small:
            outliner.outline(nodes)
        else:
            outliner.keep(nodes)
    if not outliner.calls:
        return body
    outputs, effects = (tuple(map(outliner.rewriter.rewrite, ys)) for ys in (body.outputs, body.effects))
    return Body(body.inputs, outputs, (), effects)


def _levels(overwriting: Overwriting, small: Collection[Tensor]) -> Iterator[list[Tensor]]:
    """Yield large and small nodes by turns, each as early as it can be."""
    levels: dict[Tensor, int] = {}
    for node in overwriting.order:
        level = max(map(levels.__getitem__, overwriting.needs.get(node, node.inputs)), default=0)
        levels[node] = level + (node.op is not OUTPUT and level % 2 != (node in small))
    nodes = sorted((node for node in levels if node.op is not OUTPUT), key=levels.__getitem__)
    for _, group in itertools.groupby(nodes, levels.__getitem__):
        yield list(group)


def _is_constant(x: Tensor) -> bool:
    """Say whether it is an array or a repeated number, which a call had better have to itself."""
    while x.op is GATHER and len(x.inputs) == 1 and x.inputs[0].size == 1:
        x = x.inputs[0]
    return x.op is CONSTANT


class _Outliner:
    def __init__(self, body: Body, accepts: Callable[[Tensor], bool]) -> None:
        self.rewriter, self.calls = Rewriter(), 0
        self._accepts, self._roots = accepts, set(body.roots)
        self._readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for node in body.order:
            for x in node.inputs:
                self._readers[x].append(node)

    def keep(self, nodes: Sequence[Tensor]) -> None:
        for node in nodes:
            self.rewriter.rewrite(node)

    def outline(self, nodes: Sequence[Tensor]) -> None:
        if len(nodes) < 2 or len(nodes) + sum(1 for node in nodes for _ in nested_nodes(node)) < _FEWEST:
            self.keep(nodes)
            return
        values = [y for node in nodes for y in (self._readers[node] if node.specs else (node,))]
        inside = {*nodes, *values}
        outputs = [y for y in values if y in self._roots or not inside.issuperset(self._readers[y])]
        read = dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside)
        operands = [x for x in read if not _is_constant(x)]
        with At(nodes[0].info):
            call = branch_node([cut_out(operands, outputs)], [constant(0, np.int64), *operands])
            ys = results(call)
        if self._accepts(call):
            self.calls += 1
            self.rewriter.replaced.update(zip(outputs, ys, strict=True))
            self.keep(outputs)
        else:
            self.outline(nodes[: len(nodes) // 2])
            self.outline(nodes[len(nodes) // 2 :])
