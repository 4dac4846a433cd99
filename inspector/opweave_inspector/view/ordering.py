"""Moves nodes in the order, so that they fall in one group with those that they belong to."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from opweave_inspector.view.graph import FORWARD, UPDATES, Node, Wire

MOST_APART = 8


def beside_their_ops(nodes: Sequence[Node]) -> list[Node]:
    """Where there are many inputs or results, as when weights are fed, move each into the scope of its op."""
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


def with_their_rules(nodes: Sequence[Node]) -> list[Node]:
    """Move what a gradient has computed ahead, as JAX's do in the forward pass, to the rest of its rule."""
    runs = [list(run) for _, run in groupby(nodes, lambda node: (node.pane, id(node.forward)))]
    uses: dict[tuple[Wire, str], list[int]] = defaultdict(list)
    for n, run in enumerate(runs):
        for node in run if run[0].pane != FORWARD else ():
            for wire in node.reads:
                uses[wire, node.pane].append(n)
    for n, run in enumerate(runs):
        if run[0].forward is None:
            continue
        readers = (use for node in run for wire in node.gives for use in uses.get((wire, node.pane), ()))
        use = min((use for use in readers if use > n), default=n)
        if use > n and runs[use][-1].forward is run[0].forward:
            runs[use], runs[n] = run + runs[use], []
    return [node for run in runs for node in run]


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
