"""Rewrites a graph node by node into primitives, merging equal nodes as it goes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from opweave.compiler.size_values import dynamic_value
from opweave.graph.dynamic import dynamic_in
from opweave.graph.keys import hash_key
from opweave.graph.leaves import CONSTANT, INPUT, SIZE
from opweave.graph.node_type import BUNDLE, NodeType
from opweave.graph.source_info import At, current, move_to
from opweave.graph.tensor import CHECKS, Tensor, walk
from opweave.graph.variable import VARIABLE
from opweave.ir.primitives import filled
from opweave.ir.program import Program
from opweave.kinds.op import explained

Rule = Callable[[Tensor], Tensor | None]
_serial = operator.attrgetter("serial")


class Rewriter:
    """`rule` sees each node once its inputs are final. A replacement that it gives is rewritten too."""

    def __init__(self, rule: Rule | None = None) -> None:
        self.rule = rule
        self.done: dict[Tensor, Tensor] = {}
        self.replaced: dict[Tensor, Tensor] = {}
        self.by_key: dict[Hashable, Tensor] = {}

    def program(self, program: Program) -> Program:
        self._rewrite(program.order_above(self.done))
        updates = tuple((variable, self.done[value]) for variable, value in program.updates)
        effects = tuple([t for t, found in self.done.items() if found is t and t.op.effectful])
        return Program(program.inputs, tuple(self.done[t] for t in program.outputs), updates, effects)

    def rewrite(self, root: Tensor) -> Tensor:
        if root not in self.done:
            self._rewrite([root])
        return self.done[root]

    def _rewrite(self, tensors: Sequence[Tensor]) -> None:
        done, replaced, stack = self.done, self.replaced, list(reversed(tensors))
        is_done = done.__contains__
        with At(outer := current()):
            while stack:
                tensor = stack[-1]
                if tensor in done:
                    stack.pop()
                elif tensor in replaced:
                    replacement = replaced[tensor]
                    if replacement in done:
                        done[tensor] = done[replacement]
                    else:
                        stack += [replacement, *reversed(self._effects_in(tensor, replacement))]
                elif not all(map(is_done, tensor.sources())):
                    stack += [source for source in reversed(tensor.sources()) if source not in done]
                elif tensor.body is not None:
                    if CHECKS in tensor.attrs:
                        self._check(tensor)
                    done[tensor] = done[tensor.body]
                elif tensor.op is INPUT or tensor.op is VARIABLE:
                    move_to(outer)
                    done[tensor] = self.leaf(tensor)
                else:
                    replacement = replaced[tensor] = self._step(tensor)
                    if (found := done.get(replacement)) is not None:
                        done[stack.pop()] = found

    def _effects_in(self, tensor: Tensor, expansion: Tensor) -> list[Tensor]:
        """They are made anew first, in their own order rather than in that of the results which read them."""
        if tensor.op.kind not in ("composite", "region"):
            return []
        inside = walk([expansion], lambda node: () if node in self.done else node.sources())
        return [node for node in inside if node.op.effectful or node.op.kind == "region"]

    def leaf(self, tensor: Tensor) -> Tensor:
        return tensor

    def resolved(self, value: Any) -> Any:
        """Return an attribute with its symbolic sizes known."""
        return value

    def expansion(self, op: NodeType, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor | None:
        if op is SIZE and dynamic_in([attrs["value"]]):
            return dynamic_value(attrs["value"], attrs["dtype"])
        return None if op.batches_unlowered else op.expand(inputs, attrs)

    def primitive(self, tensor: Tensor, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Tensor:
        # Effects run in the order of their making, so all are made anew.
        unchanged = (
            self.rule and tensor.info.written is not None and all(map(operator.is_, inputs, tensor.inputs))
        )
        if tensor.op is CONSTANT or (unchanged and not tensor.op.effectful):
            return tensor
        return Tensor(tensor.op, inputs, attrs, tensor.op.infer(inputs, attrs))

    def _check(self, tensor: Tensor) -> None:
        with At(tensor.info):
            try:
                self.resolved(tensor.attrs[CHECKS])
            except ValueError as error:
                inputs = tuple(self.done.get(x, x) for x in tensor.inputs)
                raise explained(error, tensor.op, inputs, tensor.attrs) from None

    def _step(self, tensor: Tensor) -> Tensor:
        op, inputs = tensor.op, tuple(map(self.done.__getitem__, tensor.inputs))
        info = tensor.info if tensor.info.written is not None else tensor.info.computing(tensor)
        move_to(info._replace(within=op.name) if op.kind == "composite" and not info.within else info)
        try:
            attrs = tensor.attrs
            if attrs and op.has_symbolic_attrs:
                attrs = {name: self.resolved(value) for name, value in attrs.items()}
            key = key_of(op, inputs, attrs)
            if op.effectful or (found := self.by_key.get(key)) is None:
                if (found := self.expansion(op, inputs, attrs)) is None:
                    found = self._settle(self.primitive(tensor, inputs, attrs))
                self.by_key[key] = found
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            if op.kind == "region" and hasattr(error, "conflict"):  # an op in its body has named itself
                raise
            raise explained(error, op, inputs, tensor.attrs) from None
        except (KeyError, AttributeError, StopIteration) as error:  # their text alone says too little
            raise explained(ValueError(repr(error)), op, inputs, tensor.attrs) from error
        return found

    def _settle(self, node: Tensor) -> Tensor:
        replacement = None
        if node.op is not CONSTANT and node.op is not BUNDLE:
            if node.specs is None and node.shape and 0 in node.shape and not node.op.effectful:
                replacement = filled(node.shape, 0, node.dtype)
            elif self.rule:
                replacement = self.rule(node)
        if replacement is None:
            self.done[node] = node
            return node
        return replacement


def key_of(op: NodeType, inputs: tuple[Tensor, ...], attrs: Mapping[str, Any]) -> Hashable:
    """Return a key that is equal for nodes that can be merged."""
    if not attrs:
        return op, *map(_serial, inputs)
    return op, *attrs, *map(hash_key, attrs.values()), *map(_serial, inputs)
