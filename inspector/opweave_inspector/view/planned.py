"""The graph as run: a node for each kernel, and an edge for each piece of memory between two."""

import itertools
from collections.abc import Sequence

import numpy as np

from opweave import Kernel, Memory
from opweave_inspector.view.graph import FORWARD, Buffer, Graph, Node, rank_of
from opweave_inspector.view.ordering import beside_their_ops

TRANSFER = "transfer"


def memory_name(memory: Memory, inputs: Sequence[str], outputs: Sequence[str], otherwise: str) -> str:
    names = inputs if memory.role == "input" else outputs
    if memory.position is not None and memory.position < len(names):
        return names[memory.position]
    return otherwise if memory.tensor is None else memory.tensor.name


def read_plan(
    written: Graph,
    kernels: Sequence[Kernel],
    labels: Sequence[str],
    members: Sequence[Sequence[int]],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> tuple[Graph, np.ndarray]:
    """Return the graph as run, and each kernel's node. `members` has their written nodes, lead first."""
    serials, fed = itertools.count(), []
    contents: dict[int, list[Buffer]] = {}  # several kernels may each write a part
    results: dict[int, list[Buffer]] = {}
    nodes, places = [], []
    for kernel, label, numbers in zip(kernels, labels, members, strict=True):
        for memory in kernel.reads:
            if memory.key not in contents:
                is_fed = memory.role == "input" and memory.position is not None
                name = memory_name(memory, inputs, outputs, memory.role)
                contents[memory.key] = [Buffer(next(serials), name, memory)]
                if is_fed:
                    fed.append(Node("input", FORWARD, name, (), tuple(contents[memory.key])))
        reads = [buffer for memory in kernel.reads for buffer in contents[memory.key]]
        gives = [Buffer(next(serials), memory_name(m, inputs, outputs, m.role), m) for m in kernel.writes]
        for buffer in gives:
            key, position = buffer.memory.key, buffer.memory.position
            other_parts = () if any(memory.key == key for memory in kernel.reads) else contents.get(key, ())
            contents[key] = [*other_parts, buffer]
            if buffer.memory.role == "result" and position is not None and position < len(outputs):
                results[position] = contents[key]
        nodes.append(Node("op", FORWARD, label, reads, gives, rank=rank_of(kernel.tensors)))
        places.append(numbers[0] if numbers else -1)

    _place_copies(nodes, places)
    for node, place in zip(nodes, places, strict=True):
        if place >= 0:
            node.pane, node.scope = written.nodes[place].pane, written.nodes[place].scope
    maker = {buffer: node for node in nodes for buffer in node.gives}
    ends = [
        Node("output", maker[buffers[-1]].pane, outputs[position], buffers)
        for position, buffers in sorted(results.items())
    ]
    # In the order of the written graph, so that a scope's kernels stand together.
    ordered = [*fed, *(nodes[n] for n in np.argsort(places, kind="stable")), *ends]
    graph = Graph(beside_their_ops(ordered), noun="kernel")
    kernel_of = {number: node for node, numbers in zip(nodes, members, strict=True) for number in numbers}
    kernel_of |= {numbers[0]: node for node, numbers in zip(nodes, members, strict=True) if numbers}
    for node, place in zip(nodes, places, strict=True):
        forward = kernel_of.get(int(written.origins[place])) if place >= 0 else None
        if forward is not None and forward.pane != node.pane:
            graph.forwards[node.start] = forward.start
    return graph, np.array([node.start for node in nodes], int)


def _place_copies(nodes: Sequence[Node], places: list[int]) -> None:
    """Place each kernel that only copies, packs or transfers beside a reader, or else beside a source."""
    maker = {buffer: n for n, node in enumerate(nodes) for buffer in node.gives}
    pairs = [(maker[wire], n) for n, node in enumerate(nodes) for wire in node.reads if wire in maker]
    for source, reader in reversed(pairs):
        if places[source] < 0:
            places[source] = places[reader]
    for source, reader in pairs:
        if places[reader] < 0:
            places[reader] = places[source]
