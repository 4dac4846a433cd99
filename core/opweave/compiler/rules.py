"""Named rules that replace a node by a cheaper, equal one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from opweave import registry
from opweave.compiler.rewriter import Rewriter, Rule
from opweave.compiler.sparse import keep_sparse
from opweave.compiler.views import simplify_views
from opweave.errors import PluginError
from opweave.graph.node_type import NodeType
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import broadcast
from opweave.ir.program import Program
from opweave.kinds.arguments import regroup
from opweave.kinds.op import Declared

_RULES: dict[NodeType, dict[tuple[str, str], Callable[..., Any]]] = defaultdict(dict)
_rules_apply = ContextVar("rules apply", default=True)
_MAX_CHAIN = 10_000  # replacements for one written tensor; more means that rules undo each other


def rewrite(*ops: NodeType) -> Callable[[Declared], Declared]:
    """Register `rule(y, *inputs, **attrs)` for nodes of `ops`. It returns a tensor equal to `y`, or None.

    Rules run once sizes are known, composites are expanded, and index maps and contractions have become
    `ow.primitives`. They are tried in the order of their modules' and their own names. A rule may change
    rounding, but never which results are NaN or infinite. A result that is smaller than `y` is broadcast.
    """

    def register(rule: Declared) -> Declared:
        for op in ops:
            _RULES[op][rule.__module__, rule.__qualname__] = rule
            _RULES[op] = dict(sorted(_RULES[op].items()))
        return rule

    return register


@contextmanager
def without_plugins_rules() -> Iterator[None]:
    """Leave the plugins' rules out of the plans made in the block, which the checker compares with."""
    token = _rules_apply.set(False)
    try:
        yield
    finally:
        _rules_apply.reset(token)


def apply_rules(program: Program) -> Program:
    """Apply the structural rules and the plugins' rules until none matches."""
    return rule_rewriter().program(program)


def rule_rewriter(first: Rule | None = None) -> Rewriter:
    """Return a rewriter that applies `first` and then those rules to each node that it is given or makes."""
    registry.load_extensions()
    rules = _RULES if _rules_apply.get() else {}
    counts: dict[Tensor | None, int] = defaultdict(int)

    def apply(node: Tensor) -> Tensor | None:
        if first and (simpler := first(node)) is not None:
            return simpler
        if (simpler := simplify_views(node)) is not None or (simpler := keep_sparse(node)) is not None:
            return simpler
        if node.op not in rules:
            return None
        args, attrs = regroup(node.inputs, node.attrs)
        for (_, name), rule in rules[node.op].items():
            try:
                found = rule(node, *args, **attrs)
            except Exception as error:
                owner = registry.distribution_of(rule.__module__) or rule.__module__
                raise PluginError(
                    f"the rewrite {name} from {owner} failed on {node.op.name}: {error!r}"
                ) from error
            if found is None or found is node:
                continue
            counts[node.info.written] += 1
            if counts[node.info.written] > _MAX_CHAIN:
                raise RuntimeError(f"the rewrite {name} never settles on {node.op.name}")
            if (
                not isinstance(found, Tensor)
                or found.dtype != node.dtype
                or not _fits(found.shape, node.shape)
            ):
                raise RuntimeError(f"the rewrite {name} replaced {node!r} by {found!r}")
            return broadcast(found, node.shape)
        return None

    return Rewriter(apply)


def _fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return len(shape) <= len(wanted) and all(
        a in (b, 1) for a, b in zip(shape[::-1], wanted[::-1], strict=False)
    )
