"""Turns a graph of AOTAutograd into the modules that it calls: one for inference, or two for training."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

import opweave as ow
from opweave import Tensor
from opweave_torch.arguments import Arguments
from opweave_torch.backward import TAKES_NONE, BackwardPasses
from opweave_torch.epilogue import Epilogue
from opweave_torch.fallback import report
from opweave_torch.interpreter import Interpreter
from opweave_torch.joint import Joint, is_backward, without_tokens
from opweave_torch.passes import Feed, Result, compiled_pass, drawn_key
from opweave_torch.sizes import Sizes
from opweave_torch.views import base_of, viewed
from opweave_torch.writes import few_writes


@dataclass(frozen=True)
class Options:
    """What `torch.compile(..., options=...)` may say."""

    fallback: bool = True
    eager_random: bool = False
    precision: str | None = None


class Partition:
    def __init__(self, module: torch.fx.GraphModule, name: str, options: Options, count: int | None) -> None:
        """`count` is the number of the forward pass's outputs. The gradients follow them."""
        without_tokens(graph := module.graph)
        self.name, self.graph, self.precision = name, graph, options.precision
        placeholders = graph.find_nodes(op="placeholder")
        self.tangents = [node for node in placeholders if node.name.startswith("tangents")]
        self.primals = [node for node in placeholders if not node.name.startswith("tangents")]

        sizes, self.key = Sizes(), ow.input("key", (2,), "uint64")
        self.arguments = Arguments(self.primals, sizes)
        key = None if options.eager_random else lambda: self.key
        self.interpreter = Interpreter(sizes, key, strict=not options.fallback)
        if count is None:  # AOTAutograd marks the last updates as backward ones, even without that pass
            for node in graph.nodes:
                node.meta.pop("partitioner_tag", None)
        self.joint = Joint(graph, self.interpreter, _Values(self.arguments))
        outputs = list(graph.output_node().args[0])
        self.outputs, self.gradients = outputs[:count], outputs[len(outputs[:count]) :]

        self.forward = Epilogue(self.joint.value_of)
        self.given = {node: self.forward.placeholder(node) for node in self.primals}
        self.forward.want_outputs(self.outputs)
        self.writes = {
            update.placeholder: writes
            for update in self.joint.updates
            if not update.in_backward and (writes := few_writes(update.placeholder, update.value))
        }
        self.forward.want_operands([write for writes in self.writes.values() for write in writes])
        self.updates = self._want_updates(self.forward, in_backward=False)

    def for_inference(self) -> torch.fx.GraphModule:
        self._call_forward()
        return self.forward.module(list(map(self.forward.node, self.outputs)))

    def for_training(self, weights: Collection[int]) -> tuple[Any, Any]:
        """`weights` has the positions of the parameters and buffers among the inputs."""
        backward = Epilogue(self.joint.value_of)
        places = self._want_gradients(backward)
        updates = self._want_updates(backward, in_backward=True)
        lasting = self._lasting(weights)
        cut = ow.cut(
            [*(y.tensor for y in self.forward.results), *self.joint.forward_effects],
            [*(y.tensor for y in backward.results), *self.joint.backward_effects],
            [self.arguments.feeds[node].input for node in self.tangents if node in self.arguments.feeds],
            lasting=lasting,
            recompute=self.joint.recomputes,
        )
        count = len(self.forward.results)
        saved = [self._saved(y, x, lasting) for y, x in zip(cut.residuals, cut.inputs, strict=True)]
        for size in self.arguments.named_sizes():
            if not any(size in x.shape for x in cut.inputs):
                carrier = ow.zeros((size, 0), bool)
                saved.append(self._saved(carrier, ow.input(str(size), carrier.shape, bool), {}))
        function = self._call_forward()
        kept = [
            self.given[x.source] if x.source in self.given else self.forward.result(x.source) for x in saved
        ]
        targets = [self.given[node] for node in updates]
        forward = self.forward.module([*map(self.forward.node, self.outputs), *kept, *targets])

        received = [_opaque_placeholder(backward.graph, n) for n in range(len(saved) + len(targets))]
        tangents = {node: backward.placeholder(node) for node in self.tangents}
        upstream = {
            node: self.arguments.feeds[node] for node in self.tangents if node in self.arguments.feeds
        }
        gradients = {
            place: node for node, place in zip(self.gradients, places, strict=True) if place is not None
        }
        primals = zip([node for node in self.primals if not _is_token(node)], places, strict=False)
        names = {place: f"{node.meta.get('name', node.name)}.grad" for node, place in primals}
        residuals = {x.feed.input: self._tensor_for(x.source) for x in saved}
        passes = BackwardPasses(
            f"{self.name} backward",
            self.joint,
            cut,
            [x.feed for x in saved],
            upstream,
            backward.results,
            gradients,
            names,
            ow.importing.handover(function, residuals, range(count, len(self.forward.results))),
        )
        backward.call(passes.runner(), [*received[: len(saved)], *map(tangents.get, upstream)])
        for target, place in zip(received[len(saved) :], updates.values(), strict=True):
            backward.update(target, place)
        module = backward.module([None if n is None else backward.result(n) for n in places])
        module.meta[TAKES_NONE] = len(tangents) > 1 and passes.takes_none
        return forward, module

    def _want_gradients(self, backward: Epilogue) -> list[int | None]:
        """A gradient has its input's layout, so that autograd takes it as it is."""
        primals = [node for node in self.primals if not _is_token(node)]
        places: list[int | None] = [None] * len(self.gradients)
        for position, (node, primal) in enumerate(zip(self.gradients, primals, strict=False)):
            if node is not None:
                places[position] = backward.add(backward.result_for(node, primal.meta["val"]))
        return places

    def _want_updates(self, epilogue: Epilogue, *, in_backward: bool) -> dict[Any, int]:
        return {
            update.placeholder: epilogue.add(
                epilogue.result_for(update.value, update.placeholder.meta["val"])
            )
            for update in self.joint.updates
            if update.in_backward == in_backward and (in_backward or update.placeholder not in self.writes)
        }

    def _lasting(self, weights: Collection[int]) -> dict[Tensor, Any]:
        """Return the inputs and results that the backward pass may read in place, each with its node.

        Autograd raises if one has changed by then. So they are weights, and what eager mode saves too.
        """
        read = {base_of(x) for node in self.graph.nodes if is_backward(node) for x in node.all_input_nodes}
        primals = [node for node in self.primals if not _is_token(node)]
        read.update(x for n, x in enumerate(primals) if n in weights and self.gradients[n] is not None)
        changed = {update.placeholder for update in self.joint.updates}
        stable = [x for x in primals if x in read and x not in changed]
        feeds = {node: self.arguments.feeds.get(node) for node in stable}
        lasting = {feed.input: node for node, feed in feeds.items() if feed and feed.convert is None}
        for node, place in self.forward.places.items():
            if base_of(node) in read and viewed(node) is None:
                lasting.setdefault(self.forward.results[place].tensor, node)
        return lasting

    def _saved(self, residual: Tensor, stand_in: Tensor, lasting: dict[Tensor, Any]) -> _Saved:
        if residual not in lasting:
            return _Saved(self.forward.add(Result(residual)), Feed(stand_in))
        if (node := lasting[residual]) in self.given:
            return _Saved(node, Feed(stand_in, self.arguments.feeds[node].order))
        place = self.forward.places[node]
        return _Saved(place, Feed(stand_in, self.forward.results[place].order))

    def _tensor_for(self, source: Any) -> Tensor:
        return (
            self.arguments.feeds[source].input
            if source in self.given
            else self.forward.results[source].tensor
        )

    def _call_forward(self) -> ow.Function:
        results, effects = self.forward.results, self.joint.forward_effects
        graph = set(ow.walk([*(y.tensor for y in results), *effects]))
        feeds = self.arguments.needed(self.primals, graph)
        keys = [Feed(self.key, convert=drawn_key)] if self.key in graph else []
        compiled = compiled_pass(self.name, [*feeds.values(), *keys], results, effects, self.precision)
        self.forward.call(compiled.run, [*map(self.given.get, feeds), *[None] * len(keys)])
        self.forward.write(self.writes)
        for node, place in self.updates.items():
            self.forward.update(self.given[node], place)
        for fallback in self.interpreter.fallbacks:
            report(fallback)
        return compiled.function


@dataclass(frozen=True)
class _Saved:
    source: Any  # a placeholder, or a place among the forward pass's results
    feed: Feed  # of the backward pass


class _Values(dict[Any, Any]):
    """A tangent gets its input when it is first read, since the forward pass may decide its shape."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments.values)
        self.arguments = arguments

    def __missing__(self, node: Any) -> Any:
        self.arguments.add_tensor(node)
        return self.setdefault(node, self.arguments.values[node])


def _is_token(node: Any) -> bool:
    return "val" in node.meta and node.meta["val"] is None


def _opaque_placeholder(graph: torch.fx.Graph, number: int) -> Any:
    node = graph.placeholder(f"saved_{number}")
    node.meta["val"] = None
    return node
