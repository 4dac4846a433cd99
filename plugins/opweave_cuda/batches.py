"""Joins the groups into which `vmap` cuts a batch for a CPU's threads. A GPU wants all examples at once."""

from __future__ import annotations

import numpy as np

from opweave.backend import (
    Batch,
    LoopParts,
    Program,
    Tensor,
    Value,
    as_tensor,
    bundle,
    core_ops,
    replace_regions,
    with_bodies,
)


def in_one_batch(program: Program) -> Program:
    """Replace each loop whose steps are meant to run side by side with its body, batched over the steps."""
    return replace_regions(program, _joined)


def _joined(node: Tensor) -> Tensor:
    node = with_bodies(node, in_one_batch)
    loop = node.attrs.get("loop")
    if loop is None or not loop.parallel or loop.carries or node.op.effectful:
        return node
    parts = LoopParts.of(node)
    given = {
        parts.step: Value(core_ops.positions((loop.length,)), True),
        **{x.inner: Value(x.outer, True) for x in parts.scanned},
        **{x.inner: Value(x.outer, False) for x in parts.captured},
    }
    batch = Batch(loop.length, given)
    return bundle([as_tensor(loop.length, np.int64), *map(batch.spread, batch.values(parts.stacked))])
