"""A function's timings and last shapes, in terms of the boxes that are visible."""

from collections.abc import Collection, Iterable

from opweave import Kernel, Tensor, Timings
from opweave_inspector.schema import KernelTime, Live, Pane
from opweave_inspector.view.folding import Folded
from opweave_inspector.view.graph import UPDATES, Graph, Node
from opweave_inspector.view.wording import clipped, gradient_title, listed, node_title, shape_text, value_id


def changing_values(panes: Iterable[Pane]) -> set[str]:
    """The ids of the values on show whose shapes depend on the feeds."""
    values = []
    for pane in panes:
        values += [edge.value for edge in pane.edges]
        values += [value for box in pane.boxes for value in (*box.details.inputs, *box.details.outputs)]
    return {value.id for value in values if not value.fixed}


def live_of(timings: Timings, graph: Graph, folded: Folded, values: Collection[str]) -> Live:
    return Live(
        calls=timings.calls,
        step_seconds=timings.step_seconds,
        compile_seconds=timings.compile_seconds,
        kernels=[_kernel_time(kernel, seconds, graph, folded) for kernel, seconds in timings.kernels],
        shapes={
            value_id(t): shape_text(shape) for t, shape in timings.shapes.items() if value_id(t) in values
        },
    )


def _kernel_time(kernel: Kernel, seconds: float, graph: Graph, folded: Folded) -> KernelTime:
    tensors = sorted((t for t in kernel.tensors if t in graph.node_of), key=lambda tensor: tensor.serial)
    if not tensors:
        return KernelTime(kernel.label, "", None, seconds, kernel.flops, [])
    lead = graph.node_of[max(tensors, key=_weight)]
    nodes = [lead, *(graph.node_of[tensor] for tensor in tensors)]
    titles = (_title(node, lead) for node in nodes)
    scope = "/".join(lead.tensor.place.scope) if lead.variable is None else lead.variable.name
    boxes = list(dict.fromkeys(folded.box_of[node] for node in nodes))
    return KernelTime(clipped(listed(titles, " + "), 200), scope, lead.pane, seconds, kernel.flops, boxes)


def _title(node: Node, lead: Node) -> str:
    if node.pane == UPDATES and lead.pane != UPDATES:
        return "update"  # an optimizer's dozen ops would bury the one that matters
    return node_title(node) if node.forward is None else gradient_title(node.forward)


def _weight(tensor: Tensor) -> tuple[bool, bool, int]:
    """A kernel's time is shown once, on the op that it is built around."""
    return tensor.op.kind == "contraction", tensor.op.kind == "reduction", tensor.serial
