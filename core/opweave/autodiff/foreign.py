"""Derivative rules that come from another framework, which must be told what is zero and what is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from opweave.graph.tensor import Tensor
from opweave.kinds.composite import Composite
from opweave.kinds.op import DECLARED

Sparse = Sequence[Tensor | None]  # None stands for zeros


class Rules(Protocol):
    """The derivatives of one call. They may read no tensor but those that they are given."""

    is_derivative: bool  # false if a rule may be of the user's choice, such as one that clips

    @property
    def name(self) -> str: ...

    def gradients(
        self, xs: Sequence[Tensor], saved: Sequence[Tensor], upstream: Sparse, wanted: Sequence[bool]
    ) -> Sparse:
        """Return an entry for each argument, given one for each result."""

    def tangents(self, xs: Sequence[Tensor], tangents: Sparse) -> Sparse:
        """Return an entry for each result, given one for each argument."""


def _results(xs: list[Tensor], saved: list[Tensor], ys: list[Tensor]) -> list[Tensor]:
    return ys


class Foreign(Composite):
    """Its inputs are a call's arguments, what it has saved for its gradient, and its results."""

    def __init__(self, rules: Rules, arguments: int) -> None:
        super().__init__(_results, name=rules.name, any_rank=True)
        self.rules, self.arguments, self.is_derivative = rules, arguments, rules.is_derivative
        self.gradient_rule = _results  # `narrowed` has the real one
        del DECLARED[self]  # its rules suit one call, so a file must not find it by its name

    def narrowed(self, node: Tensor, given: Sequence[bool], wanted: Sequence[bool]) -> Tensor:
        """Return a twin of `node`, whose rule reads the `given` upstream and makes the `wanted` gradients."""

        def rule(dys: Sequence[Tensor], _y: Any, xs: list[Tensor], saved: list[Tensor], _ys: Any) -> Any:
            upstream = [dy if flag else None for dy, flag in zip(dys, given, strict=True)]
            needed = wanted[: self.arguments]
            return self.rules.gradients(xs, saved, upstream, needed) if any(needed) else None, None, None

        op = Composite(_results, name=self.name, any_rank=True)
        op.gradient_rule = rule
        del DECLARED[op]
        return Tensor(op, node.inputs, node.attrs, node.specs or (), body=node.body)


def with_rules(
    rules: Rules, xs: Sequence[Tensor], ys: Sequence[Tensor], saved: Sequence[Tensor] = ()
) -> list[Tensor]:
    """Return `ys`, which are computed from `xs`, with derivatives by `rules` and not through their graph."""
    return list(Foreign(rules, len(xs))(list(xs), list(saved), list(ys))) if ys else []
