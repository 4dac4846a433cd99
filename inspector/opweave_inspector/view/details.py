"""What the panel says of a node or a folded group."""

import linecache
import string
import textwrap
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from opweave import Op, Tensor, registry
from opweave_inspector.schema import Details, Excerpt, KernelSummary, Step
from opweave_inspector.view.graph import Graph, Node, Wire
from opweave_inspector.view.outline import Group, Item
from opweave_inspector.view.wording import (
    attribute_text,
    attributes_of,
    full_name,
    rule_title,
    short_name,
    tally,
    value_of,
)

MOST_LISTED = 12
_CONTEXT_LINES, _LONGEST_LINE = 1, 300
_KINDS = {"rule": "gradient rule", "repeats": "repeats of what stands beside it", "step": "step of a repeat"}


def details_of(graph: Graph, item: Item, kernels: list[KernelSummary], twin: int | None) -> Details:
    inputs, outputs = ([value_of(wire) for wire in side] for side in wires_of(graph, item))
    first = graph.nodes[item.start]
    tensor = first.tensor if first.role in ("op", "input") else None
    is_one_op = isinstance(item, Node) or item.kind == "rule"
    facts = _node_facts(item, tensor) if isinstance(item, Node) else _group_facts(graph, item)
    if is_one_op and first.forward is not None:
        facts["gradient of"] = first.forward.name
    return Details(
        name=full_name(item) if isinstance(item, Node) else item.title,
        facts=[(key, str(fact)) for key, fact in facts.items() if fact],
        attributes=attributes_of(tensor) if tensor is not None and isinstance(item, Node) else [],
        inputs=inputs,
        outputs=outputs,
        source=None if tensor is None else excerpt(tensor.info.source),
        gradient=_gradient_steps(graph, item) if is_one_op and tensor is not None else [],
        kernels=kernels,
        twin=twin,
    )


def wires_of(graph: Graph, item: Item) -> tuple[Sequence[Wire], Sequence[Wire]]:
    """Return the first few wires that enter `item`, and the first few that leave it."""
    if isinstance(item, Node):
        return item.reads[:MOST_LISTED], _results(item)[:MOST_LISTED]
    reader_inside, source_inside = (
        (item.start <= numbers) & (numbers < item.stop) for numbers in (graph.readers, graph.sources)
    )
    entering, leaving = (
        dict.fromkeys(graph.wires[read] for read in np.flatnonzero(crossing)[: 8 * MOST_LISTED])
        for crossing in (reader_inside & ~source_inside, source_inside & ~reader_inside)
    )
    wanted = [wire for wire in entering if not isinstance(wire, Tensor) or wire.op.kind != "constant"]
    return wanted[:MOST_LISTED], list(leaving)[:MOST_LISTED]


def excerpt(source: Any) -> Excerpt | None:
    """Return the lines around a node's source location. The inspector reads no other files."""
    if source is None:
        return None
    numbers = range(max(source.line - _CONTEXT_LINES, 1), source.line + _CONTEXT_LINES + 1)
    text = "".join(linecache.getline(source.file, number) for number in numbers)
    lines = zip(numbers, textwrap.dedent(text).split("\n"), strict=False)
    shown = [(n, line[:_LONGEST_LINE]) for n, line in lines if line]
    place = f"{PurePath(source.file).name}:{source.line}"
    return Excerpt(place, source.line, shown, excerpt(getattr(source, "inner", None)))


def _node_facts(node: Node, tensor: Tensor | None) -> dict[str, Any]:
    if tensor is None:
        return {"kind": "kernel" if node.role == "op" else node.role}
    op = tensor.op
    if node.role == "input":
        return {"kind": "input"}
    entry = None if hasattr(op, "lack") else registry.entries(registry.PLUGINS).get(op.plugin or "")
    inside = [t for t in node.gives if isinstance(t, Tensor) and isinstance(t.op, Op) and t is not tensor]
    return {
        "op": f"{op.name}, version {op.version}",
        "kind": op.kind,
        "plugin": f"{op.plugin} ({entry.distribution})" if entry else op.plugin,
        "needs": getattr(op, "lack", None),
        "device": getattr(tensor.info, "device", None),
        "made of": tally([t.op.name for t in inside if t.body is None]),
    }


def _group_facts(graph: Graph, group: Group) -> dict[str, Any]:
    ops = [node.title for node in graph.nodes[group.start : group.stop] if node.role == "op"]
    return {"kind": _KINDS.get(group.kind, group.kind), f"{graph.noun}s": tally(ops)}


def _results(node: Node) -> Sequence[Wire]:
    if node.tensor is None or not node.gives:
        return node.gives
    if node.tensor.specs is None:
        return [node.tensor]
    picks = (t for t in reversed(node.gives) if isinstance(t, Tensor) and t.op.kind == "output")
    by_index = {pick.attrs["index"]: pick for pick in picks if pick.inputs[0] is node.tensor}
    return [by_index[index] for index in sorted(by_index)]


def _gradient_steps(graph: Graph, item: Item) -> list[Step]:
    """Write a gradient as a formula, with `dy` for the cotangent and saved tensors named by their op."""
    is_gradient = graph.nodes[item.start].forward is not None
    own = np.arange(item.start, item.stop)
    numbers = (own if is_gradient else np.flatnonzero(graph.forwards == item.start)).tolist()
    letters: dict[Node, str] = {}
    upstream: dict[Wire, str] = {}

    def argument(wire: Wire, pane: str) -> str:
        source = graph.node_of.get(wire)
        if source is None:
            assert isinstance(wire, Tensor)
            return attribute_text(wire.attrs["value"]) if "value" in wire.attrs else short_name(wire)
        if source in letters:
            return letters[source]
        if source.pane == pane:
            return upstream.setdefault(wire, f"dy{len(upstream) + 1}" if upstream else "dy")
        if isinstance(wire, Tensor) and source.tensor is not None and wire.serial < source.tensor.serial:
            return f"{source.title}.{short_name(wire)}"  # from inside a composite
        return rule_title(source)

    steps = []
    for number, letter in zip(numbers, string.ascii_lowercase, strict=False):
        node = graph.nodes[number]
        arguments = ", ".join(argument(wire, node.pane) for wire in node.reads[:MOST_LISTED])
        variable = next((graph.gradient_of[w] for w in node.gives if w in graph.gradient_of), None)
        letters[node] = letter if variable is None or len(_results(node)) > 1 else f"∇ {short_name(variable)}"
        steps.append(Step(f"{letters[node]} = {node.title}({arguments})", node.start))
    if len(numbers) > len(steps):
        steps.append(Step(f"and {len(numbers) - len(steps):,} more", numbers[len(steps)]))
    return steps
