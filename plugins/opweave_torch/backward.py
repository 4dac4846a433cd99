"""The backward pass of a graph, for each set of its results that get a gradient.

AOTAutograd would hand in zeros for the others. That takes time, turns an infinity on their way into NaN, and
gives zeros to weights whose gradient eager mode leaves None.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opweave_torch.joint import Joint
from opweave_torch.passes import Feed, Result, compiled_pass

TAKES_NONE = "opweave takes None"  # in the `meta` of a backward module: for a gradient that is missing


@dataclass(frozen=True)
class BackwardPasses:
    name: str
    joint: Joint
    cut: Any
    saved: Sequence[Feed]
    upstream: Mapping[Any, Feed]  # by placeholder
    results: Sequence[Result]  # in the joint graph
    gradients: Mapping[int, Any]  # the node of each result that is a gradient
    names: Mapping[Any, str]  # and its name
    handover: Any

    @property
    def takes_none(self) -> bool:
        """Zeros cannot stand for a tensor whose size data decides."""
        tensors = [self.joint.values[node] for node in (*self.upstream, *self._accumulated())]
        inputs = [feed.input for feed in self.upstream.values()]
        sizes = [n for x in (*tensors, *inputs) for n in x.shape]
        return not any("?" in str(n) for n in sizes if not isinstance(n, int))

    def runner(self) -> Callable[..., list[Any]]:
        count, whole = len(self.saved), (False,) * len(self.upstream)
        passes = {} if len(whole) > 1 and self.takes_none else {whole: self._compiled(whole)}

        def run(*arguments: Any) -> list[Any]:
            missing = tuple([x is None for x in arguments[count:]])
            if missing not in passes:
                passes[missing] = self._compiled(missing)
            return passes[missing](*arguments)

        return torch.compiler.disable(run)  # compiled autograd would trace into it

    def _accumulated(self) -> list[Any]:
        """Return the gradients that autograd adds up, where a tensor has several uses."""
        sums = (node for node in self.joint.graph.nodes if node.meta.get("is_gradient_acc"))
        return [
            x for node in sums for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor)
        ]

    def _compiled(self, missing: Sequence[bool]) -> Callable[..., list[Any]]:
        absent = {node for node, is_missing in zip(self.upstream, missing, strict=True) if is_missing}
        zeros = [self.upstream[node].input for node in absent]
        present = set(self.upstream) - absent
        feeds = [*self.saved, *(feed for node, feed in self.upstream.items() if node in present)]
        for node in self.joint.graph.nodes if absent else ():
            if not present.isdisjoint(node.all_input_nodes):
                present.add(node)
            elif not absent.isdisjoint(node.all_input_nodes):
                absent.add(node)
        # Only whole gradients are zero for sure. Within a rule there may be `dy == 0` or `exp(dy)`.
        zeros += [self.joint.values[node] for node in self._accumulated() if node in absent]
        tensors = self.cut.backward(zeros)
        places = [n for n in range(len(self.results)) if self.gradients.get(n) not in absent]
        named = {n: tensors[n].named(self.names[n]) if n in self.names else tensors[n] for n in places}
        results = [Result(named[n], self.results[n].axes) for n in places]
        compiled = compiled_pass(
            self.name, feeds, results, tensors[len(self.results) :], self.handover.forward.precision
        )
        compiled.function.handover, run = self.handover, compiled.run
        if not absent:
            return run
        count = len(self.results)

        def partly(*arguments: Any) -> list[Any]:
            found = dict(zip(places, run(*[x for x in arguments if x is not None]), strict=True))
            return list(map(found.get, range(count)))

        return partly


def without_zero_gradients(function: Callable[..., Any], backward: Any) -> Callable[..., Any]:
    """Return AOTAutograd's function such that its module `backward` gets None for a missing gradient."""
    if not backward.meta[TAKES_NONE]:
        return function

    def run(*arguments: Any) -> Any:
        outputs = function(*arguments)
        for y in outputs:
            owner: Any = getattr(getattr(y, "grad_fn", None), "_forward_cls", None)
            if getattr(getattr(owner, "_lazy_backward_info", None), "bw_module", None) is backward:
                y.grad_fn.set_materialize_grads(owner.maybe_subclass_metadata is not None)
                break
        return outputs

    return run
