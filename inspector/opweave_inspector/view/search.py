"""Finds nodes by name, op, scope, variable, shape or source line, folded away or not."""

from functools import cache
from typing import NamedTuple

from opweave import Variable
from opweave_inspector.schema import Match
from opweave_inspector.view.graph import Graph, Node
from opweave_inspector.view.wording import full_name, pane_title, rule_title, shape_text, shapes_text

_MOST_MATCHES = 40


class Entry(NamedTuple):
    name: str
    detail: str


class Index:
    def __init__(self, graph: Graph) -> None:
        shape, source = cache(shape_text), cache(str)

        def detail(node: Node) -> str:
            parts = [pane_title(node.pane), rule_title(node) if node.forward is not None else ""]
            parts += [wire.name for wire in node.reads if isinstance(wire, Variable)]
            if node.tensor is not None:
                parts += [node.tensor.op.name] * (node.tensor.label is not None)
                shapes = shapes_text(node.tensor) if node.tensor.specs else shape(node.tensor.shape)
                parts += [shapes, source(node.tensor.info.source)]
            return " · ".join(filter(None, parts))

        self.entries = [Entry(full_name(node), detail(node)) for node in graph.nodes]
        self._texts = [f"{name} {detail}".lower() for name, detail in self.entries]

    def search(self, query: str) -> list[Match]:
        """Return the nodes that match every word of `query`, first those with all of them in their name."""
        words = query.lower().split()
        numbers = list(range(len(self.entries) if words else 0))
        for word in words:
            numbers = [number for number in numbers if word in self._texts[number]]
        numbers = numbers[: 50 * _MOST_MATCHES]
        numbers.sort(key=lambda number: not all(word in self.entries[number].name.lower() for word in words))
        return [Match(number, *self.entries[number]) for number in numbers[:_MOST_MATCHES]]
