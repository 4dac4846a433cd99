"""Cuts a graph into a forward and a backward pass, for a framework that calls the two at different times.

The backward pass reads values of the forward one. Each is either a *residual*, which the forward pass hands
over, or is computed again from residuals. The choice is a minimum cut, by the bytes that each way moves.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opweave.autodiff.cotangents import unbroadcast
from opweave.compiler.rewriter import key_of
from opweave.execution.substitution import Substitution
from opweave.graph.leaves import INPUT, constant, input
from opweave.graph.node_type import BUNDLE, OUTPUT
from opweave.graph.sizes import Named, unknowns_in
from opweave.graph.source_info import At, SourceInfo
from opweave.graph.spec import normalize_axes
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.contraction import Adjoint
from opweave.kinds.index_map import Scatter
from opweave.registry import core_ops

_TYPICAL_SIZE = 64  # stands for one that is not known
# Costs, in passes over a tensor's memory.
_READ, _WRITE, _ARITHMETIC, _GATHER = 1.0, 1.0, 0.02, 0.5
_THROUGH_CACHE = 0.5  # an operand that is computed a few rows at a time, just before its reader
_FUSED = ("elementwise", "reduction", "cumulative")  # kinds that read their inputs without storing them
_INFINITE = 2**30  # SciPy's capacities have 32 bits

Policy = Callable[[Tensor], bool | None]


@dataclass(frozen=True)
class Cut:
    residuals: list[Tensor]  # for the forward pass to give. An input among them needs no copy.
    inputs: list[Tensor]  # of the backward pass, one for each residual
    # Builds that pass's results from these inputs and the upstream ones, with zeros for some of its tensors.
    backward: Callable[[Collection[Tensor]], list[Tensor]]


def cut(
    forward: Sequence[Tensor],
    backward: Sequence[Tensor],
    upstream: Collection[Tensor],
    *,
    lasting: Collection[Tensor] = (),
    recompute: Policy = lambda _: None,
) -> Cut:
    """Cut the graph of the results `forward` and `backward`. Only the latter may read the inputs `upstream`.

    `lasting` lists the inputs and forward results whose arrays the backward pass may read as they are. Any
    other residual is a tensor of its own. `recompute(tensor)` may insist, with True or False.
    """
    order = walk([*forward, *backward])
    derived = {t.info.forward for t in order if t.info.forward is not None}
    order = walk([*order, *derived]) if derived else order
    same = _merged(order)
    early = set(walk([same[t] for t in forward], lambda t: _operands(t, same)))
    needed = walk([same[t] for t in backward], lambda t: _operands(t, same))
    late = set(upstream)
    for node in needed:
        if (node.op.effectful and node not in early) or not late.isdisjoint(_operands(node, same)):
            late.add(node)
    given = {same[t]: t for t in lasting if t in same}
    costs = _Costs(same, early, {same[t] for t in forward}, needed, given, recompute)
    saved = _minimum_cut(needed, late, [same[t] for t in backward], same, costs)

    written = {same[t]: t for t in walk(forward)}
    layouts = _layouts(needed, same)
    residuals, inputs, restored = [], [], []
    for tensor in saved:
        axes = None if tensor in given else layouts.get(tensor)
        with At(tensor.info):
            own = core_ops.transpose(tensor, axes) if axes else core_ops.identity(tensor)
            residuals.append(given.get(tensor, own))
            inputs.append(x := input(tensor.label or f"saved {tensor.op.name}", _outer_shape(own), own.dtype))
            restored.append(core_ops.transpose(x, tuple(map(axes.index, range(x.ndim)))) if axes else x)

    def copied(zeros: Collection[Tensor]) -> list[Tensor]:
        copier = _Copier(same, written)
        copier.tensors.update([*zip(saved, restored, strict=True), *((x, x) for x in upstream)])
        copier.tensors.update({same[x]: _zeros_like(x) for x in zeros if same.get(x) in late})
        copier.copy(order, backward)
        return [copier.tensors[t] for t in backward]

    return Cut(residuals, inputs, copied)


def _zeros_like(tensor: Tensor) -> Tensor:
    return core_ops.broadcast_to(constant(0, tensor.dtype), tensor.shape)


def _merged(order: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Map each tensor to the first equal one that is no composite."""
    same: dict[Tensor, Tensor] = {}
    by_key: dict[Hashable, Tensor] = {}
    for node in order:
        if node.body is not None:
            same[node] = same[node.body]
        elif node.op is OUTPUT and node.inputs[0].body is not None and same[node.inputs[0]].op is BUNDLE:
            same[node] = same[same[node.inputs[0]].inputs[node.attrs["index"]]]
        elif node.op.effectful or node.op.kind in ("input", "variable"):
            same[node] = node
        else:
            same[node] = by_key.setdefault(
                key_of(node.op, tuple([same[x] for x in node.inputs]), node.attrs), node
            )
    return same


def _shape_only(node: Tensor) -> int | None:
    """Return the position of an input of which a gradient's node reads only the shape."""
    if isinstance(node.op, Adjoint):
        position = node.op.position
    elif isinstance(node.op, Scatter) and node.op.mode == "gradient":
        position = 0
    elif node.op is unbroadcast:
        position = 1
    else:
        return None
    shape = _outer_shape(node.inputs[position])
    return position if shape is not None and None not in shape else None


def _operands(node: Tensor, same: Mapping[Tensor, Tensor]) -> list[Tensor]:
    unread = _shape_only(node)
    return [same[x] for position, x in enumerate(node.sources()) if position != unread]


def _outer_shape(tensor: Tensor) -> list | None:
    """Return the shape with None for each size that depends on other tensors."""
    if tensor.shape is None:
        return None
    return [n if all(isinstance(u, Named) for u in unknowns_in(n)) else None for n in tensor.shape]


def _is_view(node: Tensor) -> bool:
    return node.op.kind == "index map" and len(node.inputs) <= 1


def _layouts(order: Sequence[Tensor], same: Mapping[Tensor, Tensor]) -> dict[Tensor, tuple[int, ...]]:
    """Return the order of axes that the compiler is likely to compute a tensor in, if not the plain one.

    A residual that keeps this order needs no transposed copy in either pass.
    """
    found: dict[Tensor, tuple[int, ...]] = {}
    for node in order:
        if node.shape is None or node.ndim < 2 or node.op.kind not in (*_FUSED, "index map", "scatter"):
            continue
        operands = [x for x in _operands(node, same) if x.shape is not None and x.ndim == node.ndim]
        axes = next((found[x] for x in operands if x in found), plain := tuple(range(node.ndim)))
        if node.op is core_ops.transpose:
            moved = (
                plain[::-1] if node.attrs["axes"] is None else normalize_axes(node.attrs["axes"], node.ndim)
            )
            axes = tuple(map(moved.index, axes))
        if axes != plain:
            found[node] = axes
    return found


class _Costs:
    """What it costs to hand a tensor over, and to compute it in the backward pass."""

    def __init__(
        self,
        same: Mapping[Tensor, Tensor],
        early: set[Tensor],
        results: set[Tensor],
        needed: Sequence[Tensor],
        given: Collection[Tensor],
        policy: Policy,
    ) -> None:
        self.early, self.given, self.policy = early, given, policy
        self.stored_early = self._stored(early, same) - results  # a result that may change is stored twice
        self.stored_late = self._stored(needed, same)
        self.constant: set[Tensor] = set()
        self.streams: dict[Tensor, set[Tensor]] = {}  # the large tensors that computing it reads, up to two
        for node in needed:
            self.streams[node] = {node}
            if node.op.kind == "elementwise" or _is_view(node):
                large = [x for x in _operands(node, same) if 8 * _elements(x) > _elements(node)]
                self.streams[node] = set(itertools.islice({s for x in large for s in self.streams[x]}, 2))
            is_pure = node.op is not INPUT and not node.op.effectful
            if is_pure and self.constant.issuperset(_operands(node, same)):
                self.constant.add(node)

    @staticmethod
    def _stored(graph: Collection[Tensor], same: Mapping[Tensor, Tensor]) -> set[Tensor]:
        stored = set()
        for node in graph:
            if node.op.kind in _FUSED[:1] or node.op is INPUT or _is_view(node):
                continue
            stored.add(node)
            for x in () if node.op.kind in _FUSED else _operands(node, same):
                while _is_view(x) and x.inputs:
                    x = same[x.inputs[0]]
                if x.op is not INPUT:
                    stored.add(x)
        return stored

    def saving(self, node: Tensor) -> float:
        if node in self.given:
            return 0 if node.op is INPUT else _READ * _bytes(node)
        if node.specs is not None or _is_view(node) or self._repeats(node):
            return math.inf
        return (_READ + _WRITE * (node not in self.stored_early)) * _bytes(node)

    def computing(self, node: Tensor) -> float:
        if node.op is INPUT:
            return math.inf
        if node in self.constant or node.op in (OUTPUT, BUNDLE) or _is_view(node):
            return 0
        if node not in self.early or self._repeats(node):
            return 0
        if self.policy(node) is False or node.op.kind not in ("elementwise", "index map"):
            return math.inf
        passes = _ARITHMETIC if node.op.kind == "elementwise" else _GATHER
        storing = _THROUGH_CACHE if len(self.streams[node]) <= 1 else _WRITE + _READ
        return (passes + storing * (node in self.stored_late)) * _bytes(node)

    def _repeats(self, node: Tensor) -> bool:
        """Say whether the policy has it computed again. What has effects, or may come of such, never is."""
        if node.op.effectful or node.op.kind in ("input", "output", "region"):
            return False
        return self.policy(node) is True


def _elements(tensor: Tensor) -> int:
    return math.prod(n if isinstance(n, int) else _TYPICAL_SIZE for n in tensor.shape or ())


def _bytes(tensor: Tensor) -> float:
    return float(tensor.itemsize * _elements(tensor))


def _minimum_cut(
    needed: Sequence[Tensor],
    late: set[Tensor],
    results: Sequence[Tensor],
    same: Mapping[Tensor, Tensor],
    costs: _Costs,
) -> list[Tensor]:
    """Return the residuals.

    A tensor has two vertices. The first is on the sink's side if the backward pass computes the tensor, and
    the second if that pass needs it.
    """
    from scipy.sparse import csgraph, csr_array  # noqa: PLC0415 (SciPy is slow to import)

    source, sink = 0, 1
    computed = {t: 2 * n for n, t in enumerate((t for t in needed if t not in late), 1)}
    edges = {(computed[t] + 1, sink): math.inf for t in results if t in computed}
    for node in needed:
        vertex = computed.get(node, sink)
        edges.update({(computed[x] + 1, vertex): math.inf for x in _operands(node, same) if x in computed})
        if node in computed:
            edges[source, vertex], edges[vertex, vertex + 1] = costs.computing(node), costs.saving(node)
    if not edges:
        return []
    weights = np.array(list(edges.values()))
    finite = np.isfinite(weights)
    scale = _INFINITE / 4 / max(weights[finite].sum(), 1)
    capacities = np.where(finite, np.ceil(np.where(finite, weights, 0) * scale), _INFINITE).astype(np.int32)
    count = 2 * len(computed) + 2
    network = csr_array((capacities, tuple(np.array(list(edges), np.int32).T)), (count, count))
    spare = (network - csgraph.maximum_flow(network, source, sink).flow) > 0
    # Of equal cuts, the one nearest the sink computes least again.
    beyond = set(csgraph.breadth_first_order(spare.T, sink, return_predecessors=False).tolist())

    def is_saved(node: Tensor) -> bool:
        return node in computed and computed[node] not in beyond

    reached = walk(results, lambda node: () if is_saved(node) else _operands(node, same))
    return list(filter(is_saved, reached))


class _Copier(Substitution):
    """Builds the backward pass on the inputs that stand for residuals."""

    def __init__(self, same: Mapping[Tensor, Tensor], written: Mapping[Tensor, Tensor]) -> None:
        """`written` gives the tensor of the forward pass, as it was written, for a merged one."""
        super().__init__()
        self.same, self.written = same, written

    def copy(self, order: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        same, done = self.same, self.tensors
        wanted = set(walk([same[t] for t in results], lambda t: () if t in done else _operands(t, same)))
        for node in order:
            if node in wanted and node not in done:
                self._copy_node(node)
            elif same[node] in done:
                done[node] = done[same[node]]

    def _copy_node(self, node: Tensor) -> None:
        position = _shape_only(node)
        if position is None or (like := node.inputs[position]) in self.tensors:
            self.copies([node])
            return
        with At(self._info(node)):
            self.tensors[like] = _zeros_like(like)
        self.copies([node])
        del self.tensors[like]

    def _info(self, old: Tensor) -> SourceInfo:
        forward = old.info.forward
        if forward is not None and not forward.info.order and forward.info.forward is not None:
            forward = forward.info.forward  # a rule has built the op again, to take that copy's gradient
        elif forward is not None and forward in self.same:
            forward = self.written.get(self.same[forward], forward)
        return old.info._replace(forward=forward)
