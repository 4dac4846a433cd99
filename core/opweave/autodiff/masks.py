"""Follows the mask of a branch through a gradient rule that combines elements.

The rule has built a graph from the upstream gradient, which is zero outside its mask. Each tensor of that
graph gets the mask of the elements that the taken ones feed, and is built again without NaN outside it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opweave.autodiff.cotangents import Cotangent, fit, is_routing, unbroadcast
from opweave.dtypes import is_inexact
from opweave.graph.node_type import BUNDLE, OUTPUT
from opweave.graph.sizes import unknowns_in
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor, walk
from opweave.graph.weak import strong
from opweave.kinds.contraction import Adjoint, Contraction
from opweave.kinds.general import mixed_axis_of, stack_rank_of
from opweave.kinds.index_map import LINEAR, IndexMap, Scatter
from opweave.kinds.op import waits_for_feeds
from opweave.kinds.reach import RESULT
from opweave.registry import core_ops


class Confined(NamedTuple):
    value: Tensor
    mask: Any  # it broadcasts to the value; for several results a list, with None where there is no mask


def confined(gradients: Sequence[Any], upstream: Sequence[Cotangent], first: int) -> list[Confined | None]:
    """For each of a rule's `gradients` that depends on `upstream`. The rule's nodes come after `first`."""
    found = {cotangent.value: Confined(cotangent.value, cotangent.mask) for cotangent in upstream}
    roots = [strong(gradient) if isinstance(gradient, Tensor) else None for gradient in gradients]
    graph = walk([t for t in roots if t is not None], lambda t: _read(t) if t.serial > first else ())
    graph = [t for t in graph if t.serial > first]
    if any(t.op.effectful for t in graph):  # built again, it would run out of turn
        taken = _any_of([cotangent.mask for cotangent in upstream])
        return [None if t is None else _cleaned(t, taken) for t in roots]
    for node in graph:
        if not is_routing(node) and any(source in found for source in _read(node)):
            with At(node.info):
                if (passed := _through(node, found)) is not None:
                    found[node] = passed
    return [None if t is None else found.get(t) for t in roots]


def _read(node: Tensor) -> tuple[Tensor, ...]:
    return node.inputs if node.body is None else (*node.inputs, node.body)


def _through(node: Tensor, found: Mapping[Tensor, Confined]) -> Confined | None:
    inputs = [found[x].value if x in found else x for x in node.inputs]
    masks: list[Any] = [found[x].mask if x in found else None for x in node.inputs]
    if node.body is not None:
        body = found.get(node.body)
        return body and Confined(_again(node, inputs, body.value), body.mask)
    if isinstance(node.op, Contraction | Adjoint):
        return _through_contraction(node, inputs, masks)
    if node.op is BUNDLE:
        return Confined(_again(node, inputs), masks)
    if node.op is OUTPUT:
        mask = masks[0][node.attrs["index"]]
        return None if mask is None else _cleaned(_again(node, inputs), mask)
    if not waits_for_feeds(node.inputs, node.attrs) and (rank := stack_rank_of(node)):
        return _through_stack(node, inputs, masks, rank)
    if node.specs is not None:
        return Confined(_again(node, inputs), [_any_of(masks)] * len(node.specs))
    return _cleaned(_again(node, inputs), _mask_of(node, inputs, masks))


def _again(node: Tensor, inputs: Sequence[Tensor], body: Tensor | None = None) -> Tensor:
    return Tensor(node.op, tuple(inputs), node.attrs, node.specs or node.spec, body=body, label=node.label)


def _cleaned(value: Tensor, mask: Tensor) -> Confined:
    """Outside the mask a true derivative is 0 or NaN. Any other value, such as a collective's, stays."""
    if not is_inexact(value.dtype):
        return Confined(value, mask)
    mask = core_ops.logical_or(mask, abs(value) > 0)
    return Confined(core_ops.where(mask, value, 0), mask)


def _any_of(masks: Sequence[Any]) -> Tensor:
    return functools.reduce(core_ops.logical_or, [core_ops.any(mask) for mask in masks if mask is not None])


def _through_stack(node: Tensor, inputs: list[Tensor], masks: list[Any], rank: int) -> Confined:
    """A problem's results are inside the mask if any element of its inputs is."""
    given = (fit(mask, x) for mask, x in zip(masks, inputs, strict=True) if mask is not None)
    taken = functools.reduce(
        core_ops.logical_or, (core_ops.any(m, tuple(range(rank, m.ndim))) for m in given)
    )
    each = [
        core_ops.reshape(taken, (*taken.shape, *[1] * (len(y.shape) - rank))) for y in node.specs or (node,)
    ]
    return Confined(_again(node, inputs), each) if node.specs else _cleaned(_again(node, inputs), each[0])


def _mask_of(node: Tensor, inputs: list[Tensor], masks: list[Any]) -> Tensor:
    """The elements of `node` that are computed from some element inside `masks`."""
    op, attrs = node.op, node.attrs
    joint = functools.partial(functools.reduce, core_ops.logical_or, [m for m in masks if m is not None])
    chooses = op is core_ops.where
    if chooses and masks[0] is None:
        return core_ops.where(inputs[0], *(False if mask is None else mask for mask in masks[1:]))
    if op.kind == "elementwise":
        return joint()
    if op is unbroadcast and masks[0] is not None:
        return fit(fit(masks[0], inputs[0]), inputs[1])
    if isinstance(op, IndexMap) and all(mask is None for mask in masks[1:]):
        return op.apply((fit(masks[0], inputs[0]), *inputs[1:]), {**attrs, LINEAR: True})
    if isinstance(op, Scatter) and masks[1] is not None and all(mask is None for mask in masks[2:]):
        moved = op.map.scatters["gradient"].apply((inputs[0], fit(masks[1], inputs[1]), *inputs[2:]), attrs)
        return moved if masks[0] is None or op.mode == "gradient" else core_ops.logical_or(moved, masks[0])
    if (axis := mixed_axis_of(node)) is not None:
        return core_ops.any(fit(joint(), inputs[0]), axis, True)
    known = not waits_for_feeds(node.inputs, attrs) and not any(True for _ in unknowns_in(attrs.get("axis")))
    if op.kind in ("reduction", "cumulative") and known:
        everywhere = fit(joint(), functools.reduce(core_ops.equal, inputs))  # in the inputs' common shape
        if op.kind == "reduction":
            return core_ops.any(everywhere, attrs["axis"], attrs["keepdims"])
        return core_ops.sum.cumulative(everywhere, attrs["axis"], attrs["reverse"]) > 0
    return _any_of(masks)


def _through_contraction(node: Tensor, inputs: list[Tensor], masks: list[Any]) -> Confined | None:
    """The other factor becomes zero where it meets only zeros that are masked, so that its NaN stays out."""
    op: Any = node.op
    op, result = (op.op, op.position) if isinstance(op, Adjoint) else (op, RESULT)
    source, other = sorted({0, 1, RESULT} - {result}, key=lambda role: masks[role] is None)
    if masks[source] is None:  # only a shape is read
        return None
    given = (*node.inputs[:2], fit(masks[source], inputs[source]))
    inputs[other] = core_ops.where(op.reaches[source, other].apply(given, node.attrs), inputs[other], 0)
    mask = op.reaches[source, result].apply(given, node.attrs)
    return Confined(core_ops.where(mask, _again(node, inputs), 0), mask)
