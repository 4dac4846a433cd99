"""The FX module that PyTorch calls for a pass. After opweave's function it takes views and updates inputs.

    def forward(self, weight, x, count):
        results = run(weight, x)
        copy_ = aten.copy_(count, results[1])
        return results[0], aten.select(results[0], 0, 0), aten.t(x)

So the results share memory with each other and with the inputs just where eager mode's would.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.memory import is_dense, memory_order
from opweave_torch.passes import Result
from opweave_torch.sizes import SYMBOLIC
from opweave_torch.views import base_of, viewed
from opweave_torch.writes import Step, Write


class Epilogue:
    """First `want` everything, then `call` the function for `results`, and then ask for each `node`."""

    def __init__(self, value_of: Callable[[Any], Any]) -> None:
        self.graph = torch.fx.Graph()
        self.results: list[Result] = []
        self.places: dict[Any, int] = {}  # among the results, of each node that opweave computes
        self._value_of = value_of
        self._nodes: dict[Any, Any] = {}  # the new for the old
        self._operands: dict[Any, int] = {}  # of writes, with their places among the results
        self._call: Any = None

    def placeholder(self, node: Any) -> Any:
        self._nodes[node] = self.graph.placeholder(node.name)
        self._nodes[node].meta.update(node.meta)
        return self._nodes[node]

    def add(self, result: Result) -> int:
        self.results.append(result)
        return len(self.results) - 1

    def want_outputs(self, outputs: Sequence[Any]) -> None:
        nodes = [node for node in dict.fromkeys(outputs) if isinstance(node, torch.fx.Node)]
        sharing = Counter(map(base_of, nodes))
        for node in nodes:
            base = base_of(node)
            alone = base is not node and sharing[base] == 1 and base.op != "placeholder"
            if alone and is_dense(node.meta["val"]):
                self.want(node, like=node.meta["val"])
            else:
                self._want_base(node)

    def _want_base(self, node: Any) -> None:
        if viewed(node) is not None:
            for operand in node.all_input_nodes:
                self._want_base(operand)
        elif node not in self._nodes:
            self.want(node, like=node.meta["val"])

    def want(self, node: Any, like: Any) -> None:
        """Have opweave compute a node, in the layout of the fake tensor `like`."""
        if node not in self.places:
            self.places[node] = self.add(self.result_for(node, like))

    def result_for(self, node: Any, like: Any) -> Result:
        value = self._value_of(node)
        if isinstance(like, torch.Tensor):
            return Result.laid_out(value, memory_order(like))
        return Result(value if isinstance(value, Tensor) else ow.constant(value, _wide(value)))

    def call(self, run: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._call = self.graph.call_function(run, tuple(arguments))

    def result(self, place: int) -> Any:
        return self.graph.call_function(operator.getitem, (self._call, place))

    def node(self, old: Any) -> Any:
        if not isinstance(old, torch.fx.Node):
            return old
        if old not in self._nodes:
            if old not in self.places:
                self._nodes[old] = self.graph.node_copy(old, self.node)
            else:
                self._nodes[old] = self._result_as(old, self.places[old])
        return self._nodes[old]

    def _result_as(self, old: Any, place: int) -> Any:
        is_number = isinstance(old.meta["val"], (*SYMBOLIC, int, float))
        return self.graph.call_method("item", (self.result(place),)) if is_number else self.result(place)

    def update(self, target: Any, place: int) -> None:
        self.graph.call_function(torch.ops.aten.copy_.default, (target, self.result(place)))

    def want_operands(self, writes: Sequence[Write]) -> None:
        """They are results of their own even if they are inputs, which an earlier write might change."""
        for node in (x for write in writes for x in write.operands if x not in self._operands):
            self._operands[node] = self.add(self.result_for(node, node.meta["val"]))

    def write(self, writes: Mapping[Any, Sequence[Write]]) -> None:
        """Change some placeholders in part, once it is sure that no write will fail."""
        operands = {node: self._result_as(node, place) for node, place in self._operands.items()}

        def applied(x: Any, step: Step) -> Any:
            args, kwargs = torch.fx.map_arg((step.args, dict(step.kwargs)), operands.__getitem__)
            return self.graph.call_function(step.operator, (x, *args), kwargs)

        pairs = [
            (functools.reduce(applied, write.views, self._nodes[node]), write)
            for node in writes
            for write in writes[node]
        ]
        for target, write in pairs:
            if write.check:
                applied(target, write.check)
        for target, write in pairs:
            applied(target, write.change)

    def module(self, outputs: Sequence[Any]) -> torch.fx.GraphModule:
        self.graph.output(tuple(outputs))
        return torch.fx.GraphModule({}, self.graph)


def _wide(number: Any) -> str:
    return "bool" if isinstance(number, bool) else "float64" if isinstance(number, float) else "int64"
