"""Where a function has many inputs or results, as when it is fed its weights, each joins its op's scope."""

from collections import defaultdict
from collections.abc import Sequence

from opweave_inspector.view.graph import UPDATES, Node, Wire

MOST_APART = 8


def beside_their_ops(nodes: Sequence[Node]) -> list[Node]:
    """Move each input before the run of its first reader's scope, and each result after that of its maker."""
    ops = [node for node in nodes if node.role == "op" and node.pane != UPDATES]
    first, last = _ends_of_runs(ops), _ends_of_runs(ops[::-1])
    readers = {(wire, node.pane): node for node in reversed(ops) for wire in node.reads}
    makers: dict[Wire, Node] = {wire: node for node in ops for wire in node.gives}
    before: dict[Node, list[Node]] = defaultdict(list)
    after: dict[Node, list[Node]] = defaultdict(list)
    for role, beside, anchors in (("input", before, first), ("output", after, last)):
        ends = [node for node in nodes if node.role == role]
        for end in ends if len(ends) > MOST_APART else ():
            op = readers.get((end.gives[-1], end.pane)) if role == "input" else makers.get(end.reads[0])
            if op is not None and op.scope and op.pane == end.pane:
                end.scope, end.title = op.scope, _shortened(end.title)
                beside[anchors[op]].append(end)
    moved = {end for ends in (*before.values(), *after.values()) for end in ends}
    staying = (node for node in nodes if node not in moved)
    return [placed for node in staying for placed in (*before.get(node, ()), node, *after.get(node, ()))]


def _ends_of_runs(ops: Sequence[Node]) -> dict[Node, Node]:
    """Map each op to the first of those in a row that share its scope."""
    found: dict[Node, Node] = {}
    for previous, op in zip([None, *ops], ops, strict=False):
        joins = previous is not None and (previous.pane, previous.scope) == (op.pane, op.scope)
        found[op] = found[previous] if previous is not None and joins else op
    return found


def _shortened(path: str) -> str:
    """The frames around it say the rest, and the panel has it in full."""
    parts = path.split(".")
    return path if len(parts) < 3 else "…" + ".".join(parts[-2:])
