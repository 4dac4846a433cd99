"""A plan's times and shapes, in terms of the boxes that are visible."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from opweave import Tensor
from opweave_inspector.measures.plan import Placement, TimedPlan
from opweave_inspector.view.graph import FORWARD, Buffer, Wire
from opweave_inspector.view.scene import Scene
from opweave_inspector.view.wording import shape_text, value_id


def heat_of(plan: TimedPlan, placement: Placement, scene: Scene) -> dict[str, float | None]:
    """Return the seconds of each pane, frame and box that has kernels; None if they count for another."""
    count = len(scene.graph.nodes)
    seconds = _prefix_sums(placement.by_node(plan.seconds))
    led = _prefix_sums(placement.by_node(np.ones(len(plan.kernels))))
    _, nodes = placement.pairs
    touched = _prefix_sums(np.bincount(nodes, minlength=count))
    spans = [(item.id, item.start, item.stop) for item, _ in (*scene.folded.boxes, *scene.folded.frames)]
    spans += [(pane, numbers.start, numbers.stop) for pane, numbers in scene.graph.panes.items()]
    return {
        name: round(float(seconds[stop] - seconds[start]), 10) if led[stop] > led[start] else None
        for name, start, stop in spans
        if touched[stop] > touched[start]
    }


def backward_of(plan: TimedPlan, placement: Placement, scene: Scene) -> dict[str, float]:
    """Return for each forward box the time of the kernels that are built around its gradients."""
    graph, folded = scene.graph, scene.folded
    derived = np.flatnonzero(graph.forwards >= 0)
    seconds = np.bincount(folded.box_of[graph.origins[derived]], placement.by_node(plan.seconds)[derived])
    items = ((folded.boxes[at].item, seconds[at]) for at in np.flatnonzero(seconds).tolist())
    return {item.id: round(float(s), 10) for item, s in items if graph.nodes[item.start].pane == FORWARD}


def device_badges(plan: TimedPlan, placement: Placement, scene: Scene, own: str) -> dict[str, str]:
    return {
        scene.folded.box_id(node): kernel.device
        for kernel, nodes in zip(plan.kernels, placement.members, strict=True)
        if kernel.device != own
        for node in nodes
    }


def last_shapes(wires: Iterable[Wire], shapes: Mapping[Tensor, tuple[int, ...]]) -> dict[str, str]:
    """Return the last run's shapes of the tensors whose shapes depend on the feeds."""
    found = ((wire, shapes.get(wire)) for wire in wires if isinstance(wire, Tensor))
    return {value_id(t): shape_text(shape) for t, shape in found if shape is not None and shape != t.shape}


def byte_sizes(wires: Iterable[Wire], shapes: Mapping[Tensor, tuple[int, ...]]) -> dict[str, int]:
    sizes = {}
    for wire in wires:
        shape = wire.shape if isinstance(wire, Buffer) else shapes.get(wire, wire.shape)
        if shape is not None and all(isinstance(size, int) for size in shape):
            sizes[value_id(wire)] = math.prod(shape) * np.dtype(wire.dtype).itemsize
    return sizes


def _prefix_sums(values: np.ndarray) -> np.ndarray:
    return np.concatenate(([0], values.cumsum()))
