"""Ties the kernels of one plan to the nodes of the graph, as written and as run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opweave import Kernel, Memory, Tensor, Timings
from opweave_inspector.schema import KernelSummary
from opweave_inspector.view.graph import UPDATES, Graph, Node
from opweave_inspector.view.outline import Item, Outline
from opweave_inspector.view.planned import TRANSFER, read_plan
from opweave_inspector.view.wording import clipped, listed, rule_title

_MOST_NODES, _MOST_KERNELS, _MOST_UNFRAMED = 64, 8, 80


@dataclass(frozen=True, eq=False)
class Placement:
    """A mapping from a plan's kernels to the nodes of one graph."""

    graph: Graph
    members: Sequence[Sequence[int]]  # for each kernel its nodes; the first one shows its time

    @cached_property
    def leads(self) -> np.ndarray:
        return np.array([nodes[0] if nodes else -1 for nodes in self.members], int)

    @cached_property
    def pairs(self) -> np.ndarray:
        """Return an array of two rows, which pairs each kernel's index with each of its nodes."""
        pairs = [(index, node) for index, nodes in enumerate(self.members) for node in nodes]
        return np.array(pairs, int).reshape(-1, 2).T

    def nodes(self, kernel: int) -> list[int]:
        return list(self.members[kernel][:_MOST_NODES])

    def by_node(self, seconds: np.ndarray) -> np.ndarray:
        """Sum the kernels' times by node. Each counts once, on the node that it is built around."""
        return np.bincount(self.leads + 1, seconds, len(self.graph.nodes) + 1)[1:]


class TimedPlan:
    """A plan's kernels with their nodes and labels, and the latest timings seen while it ran."""

    def __init__(
        self, number: int, timings: Timings, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        self.number, self.timings, self.names = number, timings, (inputs, outputs)
        self.kernels = [kernel for kernel, _ in timings.kernels]
        self.written = Placement(graph, [_members(kernel, graph) for kernel in self.kernels])
        self.leads = [graph.nodes[nodes[0]] if nodes else None for nodes in self.written.members]
        self.labels = [
            _label(k, nodes, graph) for k, nodes in zip(self.kernels, self.written.members, strict=True)
        ]

        # A contraction's packing, transforms and partial sums would otherwise all go by its name.
        contractions = {lead for kernel, lead in zip(self.kernels, self.leads, strict=True) if kernel.flops}
        for index, (kernel, nodes) in enumerate(zip(self.kernels, self.written.members, strict=True)):
            if (
                len(nodes) == 1
                and not kernel.flops
                and not _holds_a_body(self.leads[index])
                and kernel.device != TRANSFER
                and self.leads[index] in contractions
            ):
                self.labels[index] += ", auxiliary"

    @property
    def seconds(self) -> np.ndarray:
        return np.array([seconds for _, seconds in self.timings.kernels])

    @cached_property
    def run(self) -> Placement:
        graph, nodes = read_plan(
            self.written.graph, self.kernels, self.labels, self.written.members, *self.names
        )
        return Placement(graph, [[node] for node in nodes.tolist()])

    @cached_property
    def outline(self) -> Outline:
        # Kernels cut across scopes, so frames spread a plan wide. They pay only where there is much to fold.
        return Outline(self.run.graph, framed=len(self.kernels) > _MOST_UNFRAMED)

    def is_unfinished(self, memory: Memory) -> bool:
        """Return whether `memory` holds packed operands or partial sums, not the tensor it is named for."""
        return memory.role == "work" and any(
            memory.key in {read.key for read in kernel.reads} - {written.key for written in kernel.writes}
            for kernel in self.kernels
            if kernel.device != TRANSFER and any(tensor is memory.tensor for tensor in kernel.tensors)
        )

    def kernels_of(self, item: Item, placement: Placement) -> list[KernelSummary]:
        """Return the slowest of the kernels that compute a part of `item`."""
        kernels, nodes = placement.pairs
        found = np.unique(kernels[(item.start <= nodes) & (nodes < item.stop)])
        slowest = found[np.argsort(-self.seconds[found], kind="stable")[:_MOST_KERNELS]].tolist()
        return [
            KernelSummary(self.number, n, self.labels[n], self.kernels[n].device, placement.nodes(n))
            for n in slowest
        ]


def _holds_a_body(node: Node | None) -> bool:
    return node is not None and node.tensor is not None and node.tensor.op.kind == "region"


def _members(kernel: Kernel, graph: Graph) -> list[int]:
    nodes = {tensor: node for tensor in kernel.tensors if (node := graph.computing(tensor))}
    tensors = sorted(nodes, key=lambda tensor: tensor.serial)
    earliest = min((tensor.info.order for tensor in tensors), default=0)

    def weight(tensor: Tensor) -> tuple[bool, bool, bool, int]:
        # A forward loop that also stores its result for a gradient's contraction is not that contraction.
        is_contraction = tensor.op.kind == "contraction" and tensor.info.order == earliest
        return is_contraction, tensor.op.kind == "reduction", tensor.op.kind != "contraction", tensor.serial

    lead = [max(tensors, key=weight)] if tensors else []
    if kernel.flops:  # a later contraction that sums nothing, such as an outer product, may be its epilogue
        lead = [tensor for tensor in tensors if tensor.op.kind == "contraction"][:1] or lead
    return list(dict.fromkeys(nodes[tensor].start for tensor in (*lead, *tensors)))


def _label(kernel: Kernel, members: Sequence[int], graph: Graph) -> str:
    if kernel.device == TRANSFER or not members:
        return TRANSFER if kernel.device == TRANSFER else kernel.label
    lead = graph.nodes[members[0]]
    if _holds_a_body(lead) and not any(tensor is lead.tensor for tensor in kernel.tensors):
        return clipped(f"{rule_title(lead)}: {kernel.label}", 200)  # batched, or moved out of a loop

    def title(node: Node) -> str:
        # An optimizer's dozen ops would bury the one that matters.
        return "update" if node.pane == UPDATES and lead.pane != UPDATES else rule_title(node)

    return clipped(listed((title(graph.nodes[number]) for number in members), " + "), 200)
