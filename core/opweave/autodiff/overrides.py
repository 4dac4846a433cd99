"""Another gradient rule for an op, within a block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opweave.graph.source_info import At, current
from opweave.graph.tensor import Tensor
from opweave.kinds.op import Op


def override_gradient(op: Op, rule: Callable[..., Any]) -> At:
    """In a `with` block: nodes of `op` that are built there, or differentiated there, follow `rule`.

    `rule` is as for `@op.gradient`. The op's own rule holds everywhere else, and inside `rule`.
    """
    if not isinstance(op, Op):
        raise TypeError(f"override_gradient takes an op, such as ow.nn.relu, not {op!r}")
    variant = object.__new__(type(op))
    vars(variant).update(vars(op), gradient_rule=op.checked_rule(rule))
    return At(current()._replace(overrides={**(current().overrides or {}), op: variant}))


def overriding(node: Tensor, active: Any) -> Any:
    """The op whose rule replaces that of `node`, if there is one. `active` are a block's overrides."""
    return (active or {}).get(node.op) or (node.info.overrides or {}).get(node.op)
