"""Which nodes of an FX graph share their memory in eager mode."""

from __future__ import annotations

import operator
from typing import Any

import torch


def viewed(node: Any) -> Any:
    """Return the node of which this one is a view, or None."""
    if node.target is operator.getitem:
        return node.args[0] if viewed(node.args[0]) else None
    return node.args[0] if isinstance(node.target, torch._ops.OpOverload) and node.target.is_view else None


def base_of(node: Any) -> Any:
    while source := viewed(node):
        node = source
    return node
