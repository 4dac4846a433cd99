"""A graph as the inspector holds it: numbered nodes, pane after pane, and arrays of what each reads.

A group is a range of those numbers, so a view of any size is a few array operations.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, groupby
from typing import Any, get_args

import numpy as np

from opweave import Memory, Tensor, within
from opweave_inspector.schema import Family, Role

FORWARD, UPDATES = "forward", "updates"
FAMILIES: tuple[Family, ...] = get_args(Family)  # a box takes the colour of the first that it holds
_PLAINEST = len(FAMILIES) - 1
_RANKS = {"contraction": 0, "general": 1, "host": 1, "reduction": 2, "cumulative": 2, "elementwise": 3}


@dataclass(frozen=True, eq=False)
class Buffer:
    """The value that one kernel wrote to a piece of memory, in the graph as run."""

    serial: int
    name: str
    memory: Memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self.memory.shape

    @property
    def dtype(self) -> str:
        return self.memory.dtype


Wire = Tensor | Buffer


@dataclass(eq=False, slots=True)
class Node:
    role: Role
    pane: str
    title: str
    reads: Sequence[Wire]
    gives: Sequence[Wire] = ()  # every wire that it stands for
    scope: tuple[str, ...] = ()
    tensor: Tensor | None = None  # as written: its own, or the value that an output or update takes
    forward: Tensor | None = None  # in a gradient, the node's or variable's tensor that it differentiates
    variable: Tensor | None = None  # in the updates, the one variable that it works towards
    rank: int = _PLAINEST  # in FAMILIES
    start: int = 0  # its number

    @property
    def stop(self) -> int:
        return self.start + 1

    @property
    def id(self) -> str:
        return f"n{self.start}"


def rank_of(tensors: Iterable[Tensor]) -> int:
    return min([_RANKS.get(tensor.op.kind, _PLAINEST) for tensor in within(tensors)], default=_PLAINEST)


@dataclass(eq=False)
class Graph:
    """A graph whose nodes are sorted into panes and numbered. Within a pane they keep their order."""

    nodes: list[Node]
    gradient_of: dict[Any, Tensor] = field(default_factory=dict)  # from a gradient to its variable
    starved: set[Any] = field(default_factory=set)  # variables whose gradient is zero for want of a path
    badges: dict[int, str] = field(default_factory=dict)
    noun: str = "op"  # for a node that computes

    def __post_init__(self) -> None:
        panes = {node.pane for node in self.nodes}
        places = {pane: (pane != FORWARD, pane == UPDATES, len(pane), pane) for pane in panes}
        self.nodes.sort(key=lambda node: places[node.pane])
        for number, node in enumerate(self.nodes):
            node.start = number
        self.panes: dict[str, range] = {}
        for pane, grouped in groupby(self.nodes, lambda node: node.pane):
            run = list(grouped)
            self.panes[pane] = range(run[0].start, run[-1].stop)
        self.node_of: Mapping[Any, Node] = {wire: node for node in self.nodes for wire in node.gives}
        # One entry for each read. A variable or a constant has no node, and the source -1.
        self.wires: list[Wire] = list(chain.from_iterable(node.reads for node in self.nodes))
        self.readers = np.repeat(np.arange(len(self.nodes)), [len(node.reads) for node in self.nodes])
        self.sources = self.numbers(self.wires)
        self.serials = np.array([wire.serial for wire in self.wires], int)
        self.forwards = self.numbers([node.forward for node in self.nodes])
        self.ranks = np.array([node.rank for node in self.nodes], int)
        self._ops = np.cumsum([0, *(node.role == "op" for node in self.nodes)])

    def numbers(self, wires: Iterable[Wire | None]) -> np.ndarray:
        return np.array([node.start if node else -1 for node in map(self.node_of.get, wires)], int)

    def ops_in(self, start: int, stop: int) -> int:
        return int(self._ops[stop] - self._ops[start])

    def node_for(self, wire: Wire) -> Node | None:
        """Return the node that computes `wire`, or for a variable or a constant the first that reads it."""
        return self.computing(wire) or self.first_readers.get(wire)

    def computing(self, wire: Wire) -> Node | None:
        """Return the node that gives `wire`, or else the first loop, branch or vmap that has it inside."""
        return self.node_of.get(wire) or self._holders.get(wire)

    @cached_property
    def _holders(self) -> dict[Any, Node]:
        regions = [t for t in self.node_of if isinstance(t, Tensor) and t.op.kind == "region"]
        regions.sort(key=lambda region: -region.serial)
        return {t: self.node_of[region] for region in regions for t in within([region]) if t.inputs}

    @cached_property
    def first_readers(self) -> dict[Any, Node]:
        reads = np.flatnonzero(self.sources < 0)[::-1].tolist()
        return {self.wires[read]: self.nodes[self.readers[read]] for read in reads}

    @cached_property
    def by_serial(self) -> dict[int, Wire]:
        return {wire.serial: wire for wire in chain(self.node_of, self.wires)}

    @cached_property
    def origins(self) -> np.ndarray:
        """Return for each node the forward one that it comes from, through any number of derivatives."""
        own = np.arange(len(self.nodes))
        origins = np.where(self.forwards < 0, own, self.forwards)
        for _ in self.panes:
            origins = origins[origins]
        return origins

    @cached_property
    def crossings(self) -> np.ndarray:
        """Count for each node the earlier ones that it, or a later one of its pane, still reads."""
        pane = np.repeat(np.arange(len(self.panes)), [len(numbers) for numbers in self.panes.values()])
        within = (self.sources >= 0) & (pane[self.sources] == pane[self.readers])
        last = np.arange(len(self.nodes))
        np.maximum.at(last, self.sources[within], self.readers[within])
        return np.arange(len(last)) - np.searchsorted(np.sort(last), np.arange(len(last)))
