"""The op behind `vmap`. Its body is written, and differentiated, for one example, and batched in a plan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opweave.autodiff.cotangents import Cotangent
from opweave.compiler.batching import Batch, Value, batched_again
from opweave.compiler.lanes import in_lanes, lanes_for
from opweave.compiler.regions import Argument, LoopParts, dependents, stand_in
from opweave.compiler.scopes import Scope
from opweave.control.derived import (
    captured_values,
    completed,
    derived_region,
    has_mask,
    or_zeros,
    pulled_back,
    pushed_forward,
    regrouped,
    seed_for,
    slice_spec,
    tensors_of,
)
from opweave.errors import ShapeError
from opweave.graph.dynamic import dynamic_in, hint, need_values
from opweave.graph.leaves import as_tensor
from opweave.graph.node_type import OUTPUT, bundle, results
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor, walk
from opweave.ir.primitives import DOT, GATHER, filled, reshaped
from opweave.ir.regions import is_region, nested_nodes
from opweave.kinds.op import Attrs, Inputs
from opweave.kinds.regions import Region, RegionOp, parameter
from opweave.modes import threshold
from opweave.registry import core_ops

_SMALL_TERMS = 4096  # of a contraction for one example
_CHUNK_BYTES = threshold(
    256 << 20, small=4 << 10
)  # of one tensor for all examples, beyond which they take turns


class _Map(RegionOp):
    """Its inputs are the mapped tensors, with `size` examples on their first axis, then the captured ones.

    The last `summed` results are added up over the examples, as gradients for captured tensors are.
    """

    def of(
        self, body: Region, size: Any, mapped: Sequence[Tensor], known: Sequence[Tensor] = (), summed: int = 0
    ) -> Any:
        return self.apply(
            (*mapped, *captured_values(body, known)), {"body": body, "size": size, "summed": summed}
        )

    def infer(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        body, stacked = attrs["body"], len(attrs["body"].outputs) - attrs["summed"]
        return tuple(body.outer_spec(y, *[attrs["size"]] * (n < stacked)) for n, y in enumerate(body.outputs))

    def specialised(self, specialiser: Any, inputs: Inputs, attrs: Mapping[str, Any]) -> Tensor:
        body, size = attrs["body"], attrs["size"]
        mapped, captured = inputs[: len(body.parameters)], inputs[len(body.parameters) :]
        if any(x.shape[:1] != (size,) for x in mapped):
            raise ShapeError(f"the mapped axes must all have the size {size}")
        scope = Scope(
            specialiser, body, list(map(slice_spec, mapped)), captured, batched=True, runs=lambda: size
        )
        ys, stacked = scope.outputs(body.outputs), len(body.outputs) - attrs["summed"]
        if not size:
            return bundle([filled((0,) * (n < stacked) + y.shape, 0, y.dtype) for n, y in enumerate(ys)])
        examples = [
            Argument(core_ops.positions((size,)), scope.step),
            *map(Argument, mapped, scope.parameters),
        ]
        # Further results, which nothing picks, carry the effects into the batch.
        effects = [results(node)[0] if node.specs else node for node in scope.effects]
        token = batched_again.set(specialiser.batched)
        try:
            found = _for_each(size, examples, scope.captured, [*effects, *ys[:stacked]], ys[stacked:])
        finally:
            batched_again.reset(token)
        return bundle([*found[len(effects) :], *found[: len(effects)]])

    def pull_back(self, node: Tensor, upstream: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        body: Region = node.attrs["body"]
        count, stacked = len(body.parameters), len(body.outputs) - node.attrs["summed"]
        given = {n: completed(dy, dy.value, masked=has_mask(dy)) for n, dy in enumerate(upstream) if dy}
        seeds = {n: seed_for(body.outputs[n].spec, masked=has_mask(dy)) for n, dy in given.items()}
        positions = [n for n in range(len(node.inputs)) if wanted[n]]
        found = dict(
            zip(positions, pulled_back(body, seeds, [body.arguments[n] for n in positions]), strict=True)
        )
        gradients = {n: dx if n < count else Cotangent(dx.value) for n, dx in found.items() if dx}
        if not gradients:
            return [None] * len(node.inputs)

        def part(cotangents: Mapping[int, Cotangent], *, mapped: bool) -> list[Tensor]:
            return tensors_of(dy for n, dy in cotangents.items() if (n < stacked) == mapped)

        # A mask that is a scalar for one example would be mistaken for one along the last axis.
        gradients = {n: completed(dx, body.arguments[n], masked=has_mask(dx)) for n, dx in gradients.items()}
        parameters = (*body.parameters, *part(seeds, mapped=True))
        region = derived_region(body, parameters, tensors_of(gradients.values()), part(seeds, mapped=False))
        mapped = (*node.inputs[:count], *part(given, mapped=True))
        known = (*node.inputs[count:], *part(given, mapped=False))
        ys = self.of(region, node.attrs["size"], mapped, known, sum(n >= count for n in gradients))
        return list(
            map(
                dict(zip(gradients, regrouped(iter(ys), gradients.values()), strict=True)).get,
                range(len(wanted)),
            )
        )

    def push_forward(self, inputs: Inputs, attrs: Attrs, tangents: Sequence[Any]) -> list[Tensor | None]:
        body: Region = attrs["body"]
        count, stacked = len(body.parameters), len(body.outputs) - attrs["summed"]
        inner = {
            n: parameter(body.arguments[n].spec) for n, tangent in enumerate(tangents) if tangent is not None
        }
        found = pushed_forward(body, {body.arguments[n]: x for n, x in inner.items()})
        moving = {n: or_zeros(dy, body.outputs[n]) for n, dy in enumerate(found) if dy is not None}
        if not moving:
            return found
        parameters = (*body.parameters, *(x for n, x in inner.items() if n < count))
        region = derived_region(
            body, parameters, moving.values(), (x for n, x in inner.items() if n >= count)
        )
        mapped = (*inputs[:count], *(tangents[n] for n in inner if n < count))
        known = (*inputs[count:], *(tangents[n] for n in inner if n >= count))
        ys = self.of(region, attrs["size"], mapped, known, sum(n >= stacked for n in moving))
        return list(map(dict(zip(moving, ys, strict=True)).get, range(len(found))))


MAP = _Map("vmap")


def _for_each(
    size: int,
    examples: Sequence[Argument],
    shared: Sequence[Argument],
    stacked: Sequence[Tensor],
    summed: Sequence[Tensor],
) -> list[Tensor]:
    order = walk([*stacked, *summed])
    varying = dependents(order, (x.inner for x in examples))
    nodes = [node for node in order if node in varying]
    if not any(node.op.effectful for node in order) and (
        lanes := _lanes_for_small_loops(size, nodes, summed)
    ):
        ys = in_lanes(size, lanes, examples, shared, [*stacked, *summed])
        return [y if n < len(stacked) else _sum(y) for n, y in enumerate(ys)]
    given = {x.inner: Value(x.outer, True) for x in examples} | {
        x.inner: Value(x.outer, False) for x in shared
    }
    ys = _batched(Batch(size, given), stacked, summed)
    chunk = _chunk(size, ys, {x.outer for x in (*examples, *shared)})
    return ys if chunk == size else _in_chunks(size, chunk, examples, shared, stacked, summed)


def _batched(batch: Batch, stacked: Sequence[Tensor], summed: Sequence[Tensor]) -> list[Tensor]:
    batch.values([*stacked, *summed])  # in one walk, so that effects keep their order
    return [*map(batch.spread, batch.values(stacked)), *map(batch.total, summed)]


def _sum(y: Tensor) -> Tensor:
    return as_tensor(core_ops.sum(y, 0), y.dtype)


def _lanes_for_small_loops(size: int, nodes: Sequence[Tensor], summed: Sequence[Tensor]) -> int:
    """Return how many examples should go together through a body of loops on a few numbers, or else 0."""
    inner = [x for node in nodes if is_region(node) for x in nested_nodes(node)]
    if not any(node.op.kind == "loop" for node in (*nodes, *inner)):
        return 0
    if any(node.op.kind in ("general", "host") for node in (*nodes, *inner)):
        return 0
    if dynamic_in([node.shape for node in (*nodes, *inner)]):
        return 0
    terms = (node.size * math.prod(node.attrs["summed"]) for node in (*nodes, *inner) if node.op is DOT)
    if max([*terms, *(y.size for y in summed)], default=0) > _SMALL_TERMS:
        return 0
    return lanes_for(size, max([1, *(node.size for node in inner if node.op is not OUTPUT and node.inputs)]))


def _chunk(size: int, ys: Sequence[Tensor], given: set[Tensor]) -> int:
    """Return a divisor of `size` for which no tensor on the way is huge beside the arguments and results."""
    between = [t for t in walk(ys, lambda t: () if t in given else t.inputs) if t.op is not GATHER]
    if any(t.op.effectful for t in between):
        return size
    # An elementwise result that only a reduction reads is never stored.
    stored = {x for t in between if t.op.kind != "reduction" for x in t.inputs}
    largest = max((_nbytes(t) for t in between if t in stored or t.op is DOT), default=0)
    allowed = max([_CHUNK_BYTES, *(4 * _nbytes(t) for t in (*given, *ys))])
    if largest <= allowed:
        return size
    need_values([size])
    return next(n for n in range(max(size * allowed // (4 * largest), 1), 0, -1) if size % n == 0)


def _nbytes(tensor: Tensor) -> int:
    """Return the bytes of a tensor; 0 for a loop's stack, which is dropped unless a gradient reads it."""
    known = tensor.op is not OUTPUT and tensor.shape is not None
    return hint(tensor.size) * tensor.dtype.itemsize if known else 0


def _in_chunks(
    size: int,
    chunk: int,
    examples: Sequence[Argument],
    shared: Sequence[Argument],
    stacked: Sequence[Tensor],
    summed: Sequence[Tensor],
) -> list[Tensor]:
    parts, given = LoopParts(size // chunk, captured=list(shared)), {}
    for outer, inner in examples:
        chunks = reshaped(outer, (size // chunk, chunk, *inner.shape))
        parts.scanned.append(Argument(chunks, stand_in(slice_spec(chunks))))
        given[inner] = Value(parts.scanned[-1].inner, True)
    ys = _batched(Batch(chunk, given | {x.inner: Value(x.inner, False) for x in shared}), stacked, summed)
    parts.stacked = ys[: len(stacked)]
    for y in ys[len(stacked) :]:
        parts.accumulate(y)
    found = parts.build()
    whole = [reshaped(stack, (size, *y.shape)) for stack, y in zip(found.stacked, stacked, strict=True)]
    return [*whole, *(as_tensor(total, y.dtype) for total, y in zip(found.carries, summed, strict=True))]
