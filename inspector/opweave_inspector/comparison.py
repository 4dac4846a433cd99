"""Two functions side by side: which ops they share, and how their shapes and times differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from opweave_inspector.schema import Comparison, Pairing, Side, Totals
from opweave_inspector.subject import Subject
from opweave_inspector.view.graph import Node
from opweave_inspector.view.wording import attributes_of, listed, pane_title, rule_title, shapes_text

_MOST_ROWS = 500
_LARGEST_DIFF = 1_000_000  # pairs of ops; beyond it difflib takes many seconds, so they pair by position
_Pair = tuple[Node | None, Node | None]


class _Measured:
    def __init__(self, subject: Subject) -> None:
        self.graph = graph = subject.outline.graph
        timings, plan = subject.timed()
        self.seconds = plan.written.by_node(plan.seconds) if plan else None
        parameters = subject.log.parameters if subject.function() else 0
        costs = timings.step_seconds, timings.compile_seconds, timings.arena_bytes
        self.totals = Totals(
            subject.name, graph.ops_in(0, len(graph.nodes)), len(timings.kernels), parameters, *costs
        )

    def nodes(self, pane: str) -> Sequence[Node]:
        return [self.graph.nodes[number] for number in self.graph.panes.get(pane, ())]

    def side(self, node: Node | None) -> Side | None:
        if node is None:
            return None
        tensor, described = node.tensor, ""
        if tensor is not None:
            settings = attributes_of(tensor) if node.role == "op" else []
            dtypes = listed(str(spec.dtype) for spec in tensor.specs or (tensor,))
            parts = [shapes_text(tensor), dtypes, *(f"{k}={v}" for k, v in settings)]
            described = " ".join(parts)
        title = node.title if node.forward is None else f"{rule_title(node)}: {node.title}"
        seconds = None if self.seconds is None else float(self.seconds[node.start]) or None
        return Side(node.start, "/".join((*node.scope, title)), described, seconds)


def compare(first: Subject, second: Subject) -> Comparison:
    one, other, rows = _Measured(first), _Measured(second), []
    for pane in dict.fromkeys([*one.graph.panes, *other.graph.panes]):
        for left, right in _aligned(one.nodes(pane), other.nodes(pane)):
            a, b = one.side(left), other.side(right)
            if a and b:
                rows.append(Pairing(pane_title(pane), "same" if a.type == b.type else "changed", a, b))
            else:
                rows.append(Pairing(pane_title(pane), "removed" if a else "added", a, b))
    shown = sorted(sorted(range(len(rows)), key=lambda n: rows[n].status == "same")[:_MOST_ROWS])
    counts = dict[str, int](Counter(row.status for row in rows))
    return Comparison(one.totals, other.totals, counts, [rows[n] for n in shown], len(rows) - len(shown))


def _aligned(left: Sequence[Node], right: Sequence[Node]) -> Iterator[_Pair]:
    a, b = ([_likeness(node) for node in nodes] for nodes in (left, right))
    head = _shared_length(a, b)
    tail = _shared_length(a[head:][::-1], b[head:][::-1])
    yield from zip(left[:head], right[:head], strict=True)
    a, b = (keys[head : len(keys) - tail] for keys in (a, b))
    if len(a) * len(b) <= _LARGEST_DIFF:
        spans = [span for _, *span in SequenceMatcher(None, a, b, False).get_opcodes()]
    else:
        spans = [[0, len(a), 0, len(b)]]
    for i, i_end, j, j_end in spans:
        for x, y in zip_longest(left[head + i : head + i_end], right[head + j : head + j_end]):
            yield from [(x, None), (None, y)] if x and y and _likeness(x) != _likeness(y) else [(x, y)]
    yield from zip(left[len(left) - tail :], right[len(right) - tail :], strict=True)


def _likeness(node: Node) -> tuple[str, ...]:
    """Return the key that pairs nodes, without scopes or input names, since those may have changed."""
    return (rule_title(node), node.title) if node.role == "op" else (node.role,)


def _shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
