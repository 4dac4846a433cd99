"""Forward-mode differentiation of a graph into more graph.

A gradient rule is linear in its upstream gradient, so its own gradient is the op's derivative along a
tangent. Each op is transposed in that way by itself, unless it declares a tangent rule. Nothing is kept for a
later pass.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.autodiff.cotangents import Cotangent, cotangent_for
from opweave.autodiff.foreign import Foreign
from opweave.autodiff.overrides import overriding
from opweave.autodiff.reverse import (
    checked_for_captures,
    cotangents_for,
    derivative_of,
    forms_of,
    is_transparent,
    overrides_active,
    paths,
    through,
    through_results,
)
from opweave.dtypes import is_inexact
from opweave.errors import GradientError, ShapeError
from opweave.graph.detached import refuse_lost_gradient
from opweave.graph.node_type import BUNDLE, OUTPUT, results
from opweave.graph.source_info import current
from opweave.graph.tensor import Tensor, walk
from opweave.kinds.arguments import regroup
from opweave.kinds.regions import regions_of
from opweave.registry import core_ops

IGNORES = "ignores"  # an attribute of a tangent rule: the tensor parameters whose tangents it never reads

Tangents = Sequence[Tensor | None]  # None stands for zeros


class _Linear(NamedTuple):
    """The derivative of one node."""

    reads: Sequence[Tensor]
    # From the tangents of those to its own, which for a node with several results is a list.
    apply: Callable[[Sequence[Any]], Any]


def tangents(targets: Sequence[Tensor], directions: Mapping[Tensor, Any]) -> list[Tensor | None]:
    """The derivative of each of `targets` when each key of `directions` moves along its value.

    It is `ow.jvp` for a graph that is already built. A target that does not vary with the keys gets None.
    A key whose value is None is held still.
    """
    for tensor in (*targets, *directions):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tangents: each target and key must be a tensor, not {type(tensor).__name__}")
    refuse_lost_gradient(targets, list(directions))
    given = {
        form: _fitted("tangents: a direction", direction, form)
        for x, direction in directions.items()
        if direction is not None
        for form in forms_of(x)
    }
    held = {form for x, direction in directions.items() if direction is None for form in forms_of(x)}
    with overrides_active():
        ys = [forms_of(y)[0] for y in targets]
        return checked_for_captures(tangents_for(ys, given, held), ys, given)


def tangents_for(ys: Sequence[Tensor], given: Mapping[Tensor, Tensor], held: Container[Tensor]) -> list[Any]:
    """Return the derivative of each of `ys` along the `given` tangents, or None where it is zero.

    No path goes through a tensor that is `held`.
    """
    order, reached = paths(ys, given, held)
    needed, maps = set(ys), {}
    for node in reversed(order):
        if node in needed and node in reached and node not in held and node not in given:
            with derivative_of(node):
                maps[node] = _derivative(node, reached)
            needed.update(maps[node].reads)
    found: dict[Tensor, Any] = dict(given)
    for node, linear in reversed(maps.items()):
        tangents = [found.get(x) for x in linear.reads]
        if any(tangent is not None for tangent in tangents):
            with derivative_of(node):
                found[node] = linear.apply(tangents)
    return [found.get(y) for y in ys]


def _derivative(node: Tensor, reached: set[Tensor]) -> _Linear:
    op: Any = node.op
    if isinstance(op, Foreign):
        xs = node.inputs[: op.arguments]
        return _Linear(xs, lambda tangents: op.rules.tangents(xs, tangents))
    if getattr(op, "tangent_rule", None) is not None and not overriding(node, current().overrides):
        return _declared(node)
    if node.body is not None and is_transparent(node):
        return _Linear([node.body], lambda tangents: tangents[0])
    if op is OUTPUT:
        return _Linear(node.inputs, lambda tangents: tangents[0][node.attrs["index"]])
    if op is BUNDLE:
        return _Linear(node.inputs, list)
    if hasattr(op, "push_forward"):
        return _Linear(node.inputs, lambda tangents: op.push_forward(node.inputs, node.attrs, tangents))
    return _transposed(node, reached)


def _results(node: Tensor) -> Sequence[Tensor]:
    return results(node) if node.specs else (node,)


def _declared(node: Tensor) -> _Linear:
    op: Any = node.op
    positions, _ = regroup(range(len(node.inputs)), node.attrs)
    ignored = {n for parameter in getattr(op.tangent_rule, IGNORES, ()) for n in positions[parameter]}
    read = [n for n in range(len(node.inputs)) if n not in ignored]

    def apply(tangents: Tangents) -> Any:
        known = dict(zip(read, tangents, strict=True))
        filled = [
            core_ops.zeros_like(x) if known.get(n) is None else known[n] for n, x in enumerate(node.inputs)
        ]
        grouped, ys = tuple(regroup(filled, node.attrs)[0]), _results(node)
        found = op.invoke(op.tangent_rule, node.inputs, node.attrs, grouped, ys if node.specs else node)
        found = list(found) if isinstance(found, list | tuple) else [found]
        if len(found) != len(ys):
            raise TypeError(f"the tangent rule of {op.name} must give {len(ys)} result(s), not {len(found)}")
        fitted = [
            _fitted(f"the tangent rule of {op.name}", tangent, y)
            if tangent is not None and is_inexact(y.dtype)
            else None
            for y, tangent in zip(ys, found, strict=True)
        ]
        return fitted if node.specs else fitted[0]

    return _Linear([node.inputs[n] for n in read], apply)


def _fitted(giver: str, tangent: Any, y: Tensor) -> Tensor:
    """A tangent may be broadcast to its result, but never summed."""
    shape = tangent.shape if isinstance(tangent, Tensor) else np.shape(tangent)
    if None not in (shape, y.shape) and (
        len(shape) > y.ndim
        or any(
            m != 1 and type(m) is type(n) is int and m != n
            for m, n in zip(shape[::-1], y.shape[::-1], strict=False)
        )
    ):
        raise ShapeError(
            f"{giver} gives the shape {shape} for a result of shape {y.shape}, at {y.info.source}"
        )
    return cotangent_for(y, tangent, None, False).value


def _transposed(node: Tensor, reached: set[Tensor]) -> _Linear:
    ys = _results(node)
    upstream = [core_ops.zeros_like(y) if is_inexact(y.dtype) else None for y in ys]
    seeds = [None if dy is None else Cotangent(dy) for dy in upstream]
    first: Any = seeds[0]
    passed = through_results(node, seeds, reached) if node.specs else through(node, first, reached)
    gradients = [(x, cotangent.value) for x, cotangent in passed if x in reached]

    def apply(tangents: Tangents) -> Any:
        pairs = [(dx, t) for (_, dx), t in zip(gradients, tangents, strict=True) if t is not None]
        sources = [dy for dy in upstream if dy is not None]
        earlier = _NoLaterThan(node, sources)
        try:
            rule = walk((dx for dx, _ in pairs), lambda t: () if t in earlier else t.sources())
            if node.op.kind != "region" and _chooses_by(sources, [t for t in rule if t not in earlier]):
                raise GradientError("the gradient rule loops or branches on its upstream gradient")
            found = cotangents_for(
                [dx for dx, _ in pairs],
                [Cotangent(t) for _, t in pairs],
                sources,
                earlier,
            )
        except GradientError as error:
            raise GradientError(
                f"forward mode through {node.op.name} needs the gradient of its gradient rule, or a rule of "
                f"its own from @{node.op.name}.tangent: {error}"
            ) from None
        remaining = (None if cotangent is None else cotangent.value for cotangent in found)
        each = [None if dy is None else next(remaining) for dy in upstream]
        return each if node.specs else each[0]

    return _Linear([x for x, _ in gradients], apply)


def _chooses_by(sources: Iterable[Tensor], nodes: Sequence[Tensor]) -> bool:
    """Say whether a condition or an index depends on `sources`. At zero it would hide a rule's slope."""
    dependent = set(sources)
    for node in nodes:
        if dependent.isdisjoint(node.sources()):
            continue
        for region in regions_of(node):
            given = zip(reversed(region.captured), reversed(node.inputs), strict=False)
            inside = [*region.parameters, *(x for x, value in given if value in dependent)]
            if _chooses_by((x for x in inside if is_inexact(x.dtype)), region.nodes()):
                return True
        if node.specs or is_inexact(node.dtype):
            dependent.add(node)
        elif node.op.kind in ("elementwise", "reduction"):
            return True
    return False


class _NoLaterThan(Container[Tensor]):
    """The tensors where the walk through a node's rule can stop, so that it never crosses the whole graph."""

    def __init__(self, node: Tensor, sources: Sequence[Tensor]) -> None:
        self._sources = set(sources)
        self._first = min((x.serial for x in sources), default=node.serial)

    def __contains__(self, tensor: Any) -> bool:
        return tensor.serial < self._first or tensor in self._sources
