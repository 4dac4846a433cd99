"""What the panel says of a node or a folded group."""

from collections import Counter
from collections.abc import Sequence

from opweave import Tensor
from opweave_inspector.schema import Details
from opweave_inspector.view.folding import Group
from opweave_inspector.view.graph import Node
from opweave_inspector.view.wording import TIMES, attribute_text, listed, value_of

_MOST_LISTED = 12


def node_details(node: Node) -> Details:
    tensor = node.tensor
    inputs = [value_of(read) for read in node.reads[:_MOST_LISTED]]
    if node.role in ("output", "update"):
        return Details(node.name, [("kind", node.role)], [], inputs, [])
    facts = {
        "op": tensor.op.name if node.role == "op" else None,
        "kind": tensor.op.kind,
        "plugin": tensor.op.plugin,
        "gradient of": None if node.forward is None else node.forward.name,
        "source": tensor.place.source,
    }
    attributes = [
        (key, attribute_text(value)) for key, value in tensor.attrs.items() if not key.startswith("#")
    ]
    stated = [(key, str(fact)) for key, fact in facts.items() if fact is not None]
    return Details(tensor.name, stated, attributes, inputs, [value_of(result) for result in _results(node)])


def group_details(group: Group, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Details:
    ops = Counter(node.tensor.op.name for node in group.nodes if node.role == "op").most_common(_MOST_LISTED)
    facts = [
        ("kind", "gradient rule" if group.kind == "rule" else group.kind),
        ("ops", listed(name if count == 1 else f"{name} {TIMES}{count:,}" for name, count in ops)),
    ]
    first = group.nodes[0]
    if group.kind == "rule" and first.forward is not None:
        facts += [("gradient of", first.forward.name), ("source", str(first.forward.place.source))]
    read, given = ([value_of(tensor) for tensor in side[:_MOST_LISTED]] for side in (inputs, outputs))
    return Details(group.title, facts, [], read, given)


def _results(node: Node) -> list[Tensor]:
    if node.tensor.specs is None:
        return [node.tensor]
    picks = (t for t in reversed(node.members) if t.op.kind == "output" and t.inputs[0] is node.tensor)
    by_index = {tensor.attrs["index"]: tensor for tensor in picks}
    return [by_index[index] for index in sorted(by_index)]
