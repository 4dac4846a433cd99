"""The op behind `scan`, `fori_loop` and `while_loop`, and the one that is its gradient.

The tangent of a loop is a loop with more carries. Its gradient `g = J(x)ᵀ u` is one node, which a plan turns
into the forward loop and a backward one. Since `v · g = u · (J(x) v)`, the gradient of that node needs only
the tangent loop and that loop's gradient. So no order of derivative has a stack among its tensors.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opweave.autodiff.cotangents import Cotangent
from opweave.autodiff.reverse import cotangents_for, paths
from opweave.compiler.regions import Argument, Carry, LoopParts
from opweave.compiler.scopes import Scope
from opweave.control.backward import backward_loop, with_residuals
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
from opweave.dtypes import is_inexact
from opweave.errors import ShapeError
from opweave.graph.dynamic import is_dynamic
from opweave.graph.node_type import bundle, results
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.graph.values import differentiating
from opweave.ir.primitives import filled
from opweave.ir.regions import FROM_ZERO, Numbering
from opweave.kinds.op import Attrs, Inputs
from opweave.kinds.regions import Region, RegionOp, parameter
from opweave.registry import core_ops

_LOOP_ATTRS = ("body", "carries", "length", "reverse", "leaves", "numbering")


class Loop(RegionOp):
    """Its inputs are the first carries, the scanned tensors and the captured ones, like its body's arguments.

    Its results are the last carries and the stacks of the body's other outputs. With a `length` of None it
    scans and stacks nothing, and runs while its first carry is true. `leaves` names the carries in errors.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.gradient = LoopGradient(self)

    def of(
        self,
        body: Region,
        initial: Sequence[Tensor],
        scanned: Sequence[Tensor] = (),
        known: Sequence[Tensor] = (),
        *,
        length: Any,
        reverse: bool = False,
        leaves: Sequence[str] = (),
        numbering: Sequence[Any] = FROM_ZERO,
    ) -> Sequence[Tensor]:
        attrs = {
            "body": body,
            "carries": len(initial),
            "length": length,
            "reverse": reverse,
            "leaves": tuple(leaves),
            "numbering": tuple(numbering),
        }
        return self.apply((*initial, *scanned, *captured_values(body, known)), attrs)

    def infer(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        body, carries = attrs["body"], attrs["carries"]
        stacks = (body.outer_spec(y, attrs["length"]) for y in body.outputs[carries:])
        return (*(x.spec for x in inputs[:carries]), *stacks)

    def specialised(self, specialiser: Any, inputs: Inputs, attrs: Mapping[str, Any]) -> Tensor:
        body, carries = attrs["body"], attrs["carries"]
        count = len(body.parameters)
        specs = _specs(inputs[:count], carries, attrs["length"])
        scope = Scope(specialiser, body, specs, inputs[count:], runs=_starts(specialiser, inputs, attrs))
        parts = replace(_forward_parts(scope, inputs, attrs), effects=scope.effects)
        if parts.length == 0:
            return bundle([*inputs[:carries], *(filled((0, *y.shape), 0, y.dtype) for y in parts.stacked)])
        found = with_residuals(parts).results
        return bundle([*found.carries, *found.stacked])

    def push_forward(self, inputs: Inputs, attrs: Attrs, tangents: Sequence[Any]) -> list[Tensor | None]:
        body: Region = attrs["body"]
        carries, count = attrs["carries"], len(body.parameters)
        moving = _moving(body, carries, [tangent is not None for tangent in tangents])
        inner = {n: parameter(body.arguments[n].spec) for n in moving}
        found = pushed_forward(body, {body.arguments[n]: x for n, x in inner.items()})
        carried, scanned = [n for n in moving if n < carries], [n for n in moving if carries <= n < count]
        captured = [n for n in moving if n >= count]
        stacked = [n for n in range(carries, len(found)) if found[n] is not None]
        if not carried and not stacked:
            return [None] * len(found)
        region = derived_region(
            body,
            (
                *body.parameters[:carries],
                *(inner[n] for n in carried),
                *body.parameters[carries:],
                *(inner[n] for n in scanned),
            ),
            (*body.outputs[:carries], *(or_zeros(found[n], body.outputs[n]) for n in carried + stacked)),
            map(inner.__getitem__, captured),
        )
        ys = self.of(
            region,
            (*inputs[:carries], *(or_zeros(tangents[n], inputs[n]) for n in carried)),
            (*inputs[carries:count], *(tangents[n] for n in scanned)),
            (*inputs[count:], *(tangents[n] for n in captured)),
            length=attrs["length"],
            reverse=attrs["reverse"],
            numbering=attrs["numbering"],
        )
        return list(map(dict(zip(carried + stacked, ys[carries:], strict=True)).get, range(len(found))))

    def pull_back(self, node: Tensor, upstream: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        body: Region = node.attrs["body"]
        carries, count = node.attrs["carries"], len(body.parameters)
        moving = _moving(body, carries, wanted)
        seeded = _seeded(body, carries, moving, [dy is not None for dy in upstream])
        sources = [n for n in moving if (n in seeded if n < carries else wanted[n])]
        masked = {n for n in seeded if has_mask(upstream[n])}
        if masked:  # a last carry that nothing reads starts with all of it masked
            masked |= {n for n in seeded if upstream[n] is None}
        while True:  # a mask that one step gives a carry goes on into the step before
            seeds = {n: seed_for(body.outputs[n].spec, masked=n in masked) for n in seeded}
            found = dict(
                zip(sources, pulled_back(body, seeds, [body.arguments[n] for n in sources]), strict=True)
            )
            if masked >= (more := {n for n in sources if n < carries and has_mask(found[n])}):
                break
            masked |= more
        gradients = {
            n: completed(
                dx, body.arguments[n], masked=n in masked if n < carries else n < count and has_mask(dx)
            )
            for n, dx in found.items()
            if dx or n < carries
        }
        if not gradients:
            return [None] * len(wanted)
        ys = results(node)
        given = [completed(upstream[n], ys[n], masked=n in masked) for n in seeded]
        adjoint = derived_region(
            body, (*body.parameters, *tensors_of(seeds.values())), tensors_of(gradients.values())
        )
        attrs = {
            **node.attrs,
            "body": replace(body, captured=adjoint.captured),
            "adjoint": adjoint,
            "upstream": _positions(seeds),
            "gradients": _positions(gradients),
        }
        inputs = (*node.inputs[:count], *tensors_of(given), *captured_values(adjoint, node.inputs[count:]))
        dxs = regrouped(iter(self.gradient.apply(inputs, attrs)), gradients.values())
        return [
            dx if wanted[n] else None
            for n, dx in enumerate(map(dict(zip(gradients, dxs, strict=True)).get, range(len(wanted))))
        ]


class LoopGradient(RegionOp):
    """The gradients of a loop's inputs. It takes the loop's inputs, with the upstream before the captured.

    `adjoint` is the gradient of one step. `upstream` gives, for each upstream tensor, the position of the
    loop's result that it belongs to, and `gradients`, for each of its own results, that of the loop's input.
    A position that is repeated stands for the mask of the tensor before.
    """

    def __init__(self, loop: Loop) -> None:
        super().__init__(f"{loop.name}_gradient")
        self.loop = loop

    def infer(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        forward, _ = _split(inputs, attrs)
        outputs = attrs["adjoint"].outputs
        return tuple(
            Spec(forward[n].shape, y.dtype) for n, y in zip(attrs["gradients"], outputs, strict=True)
        )

    def specialised(self, specialiser: Any, inputs: Inputs, attrs: Mapping[str, Any]) -> Tensor:
        forward, upstream = _split(inputs, attrs)
        carries, count, length = attrs["carries"], len(attrs["body"].parameters), attrs["length"]
        carried = sum(n < carries for n in attrs["upstream"])
        specs = [*_specs(forward[:count], carries, length), *_specs(upstream, carried, length)]
        scope = Scope(
            specialiser, attrs["adjoint"], specs, forward[count:], runs=_starts(specialiser, forward, attrs)
        )
        parts, ys = _forward_parts(scope, forward, attrs), scope.outputs(attrs["adjoint"].outputs)
        if length == 0:
            zeros = (
                filled(forward[n].shape, 0, y.dtype) for n, y in zip(attrs["gradients"], ys, strict=True)
            )
            return bundle([*upstream[:carried], *list(zeros)[carried:]])
        inner, first_summed = scope.parameters[count:], sum(n < count for n in attrs["gradients"])
        back = LoopParts(length, scope.step, reverse=not parts.reverse, captured=list(scope.captured))
        back.numbering = parts.numbering
        back.carries = _checked_carries(upstream[:carried], inner, ys, ())
        back.scanned = list(map(Argument, upstream[carried:], inner[carried:]))
        back.stacked = ys[carried:first_summed]
        return bundle(backward_loop(parts, back, ys[first_summed:], batched=scope.batched))

    def pull_back(self, node: Tensor, upstream: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        attrs, (forward, given) = node.attrs, _split(node.inputs, node.attrs)
        count = len(attrs["body"].parameters)
        xs = [core_ops.identity(x) for x in forward]  # one input may repeat another, or be computed from it
        directions = {n: dx.value for n, dx in zip(attrs["gradients"], upstream, strict=True) if dx}
        loop_attrs = {name: attrs[name] for name in _LOOP_ATTRS}
        with differentiating(xs):  # this tangent stands for the gradient, and is no derivative around it
            moves = list(map(directions.get, range(len(xs))))
            tangents = self.loop.push_forward(tuple(xs), loop_attrs, moves)
        seeds: dict[int, Cotangent] = {}
        for n, dy in zip(attrs["upstream"], given, strict=True):
            seeds[n] = Cotangent(seeds[n].value, dy, True) if n in seeds else Cotangent(dy)
        ys = {n: tangent for n in seeds if (tangent := tangents[n]) is not None}
        sources = [
            x for x, flag in zip(xs, (*wanted[:count], *wanted[count + len(given) :]), strict=True) if flag
        ]
        held = {*xs, *directions.values()}
        found = dict(
            zip(
                sources, cotangents_for(list(ys.values()), [seeds[n] for n in ys], sources, held), strict=True
            )
        )

        def for_upstream(n: int, dy: Tensor) -> Cotangent | None:
            if n not in ys or not is_inexact(dy.dtype):
                return None
            return Cotangent(ys[n] if seeds[n].mask is None else core_ops.where(seeds[n].mask, ys[n], 0))

        dxs = list(map(found.get, xs))
        return [*dxs[:count], *map(for_upstream, attrs["upstream"], given), *dxs[count:]]


def _split(inputs: Inputs, attrs: Attrs) -> tuple[Inputs, Inputs]:
    """Return a gradient node's inputs as the loop's, and the upstream."""
    start = len(attrs["body"].parameters)
    end = start + len(attrs["upstream"])
    return (*inputs[:start], *inputs[end:]), inputs[start:end]


def _positions(cotangents: Mapping[int, Cotangent]) -> tuple[int, ...]:
    return tuple(n for n, cotangent in cotangents.items() for _ in tensors_of([cotangent]))


def _moving(body: Region, carries: int, given: Sequence[bool]) -> list[int]:
    """Return the positions of the arguments that vary with the `given` ones at some step."""
    moving = {n for n, flag in enumerate(given) if flag and is_inexact(body.arguments[n].dtype)}
    while True:
        reached = paths(body.outputs[:carries], (body.arguments[n] for n in moving), body.boundary).reached
        if moving >= (more := {n for n in range(carries) if body.outputs[n] in reached}):
            return sorted(moving)
        moving |= more


def _seeded(body: Region, carries: int, moving: Sequence[int], given: Sequence[bool]) -> list[int]:
    """Return the positions of the outputs that get a gradient, at the last step or an earlier one."""
    reached = paths(body.outputs, (body.arguments[n] for n in moving), body.boundary).reached
    seeded = {
        n
        for n, flag in enumerate(given)
        if flag and (n in moving if n < carries else body.outputs[n] in reached)
    }
    while True:
        read = set(paths((body.outputs[n] for n in seeded), (), body.boundary).order)
        if seeded >= (more := {n for n in moving if n < carries and body.parameters[n] in read}):
            return sorted(seeded)
        seeded |= more


def _starts(specialiser: Any, inputs: Inputs, attrs: Attrs) -> Callable[[], Any]:
    return lambda: specialiser.value_of(inputs[0]) if attrs["length"] is None else attrs["length"]


def _specs(given: Sequence[Tensor], carries: int, length: int | None) -> list[Spec]:
    """Return the specs of a body's parameters, for carries and then scanned tensors."""
    if length is not None and (length if is_dynamic(length) else operator.index(length)) < 0:
        raise ShapeError(f"the length must not be negative, but is {length}")
    for x in given[carries:]:
        if x.shape[:1] != (length,):
            raise ShapeError(f"it takes {length} steps, but a scanned tensor has the shape {x.shape}")
    return [x.spec if n < carries else slice_spec(x) for n, x in enumerate(given)]


def _forward_parts(scope: Scope, inputs: Inputs, attrs: Attrs) -> LoopParts:
    body, carries, length = attrs["body"], attrs["carries"], attrs["length"]
    ys, count = scope.outputs(body.outputs), len(body.parameters)
    if length is None and (ys[0].spec != Spec((), bool) or len(ys) != carries):
        raise ShapeError(f"the condition must be a scalar, but has the shape {ys[0].shape}")
    return LoopParts(
        length,
        scope.step,
        _checked_carries(inputs[:carries], scope.parameters, ys, attrs["leaves"]),
        list(map(Argument, inputs[carries:count], scope.parameters[carries:])),
        list(scope.captured),
        ys[carries:],
        reverse=bool(attrs["reverse"]) and length is not None,
        conditional=length is None,
        numbering=Numbering(*attrs["numbering"]),
    )


def _checked_carries(
    initial: Sequence[Tensor], inner: Sequence[Tensor], following: Sequence[Tensor], leaves: Sequence[str]
) -> list[Carry]:
    carries = list(map(Carry, initial, inner, following))
    for number, (start, _, y) in enumerate(carries):
        if start.spec != y.spec:
            leaf = leaves[number] if leaves else "a carry"
            raise ShapeError(
                f"{leaf} goes in as {start.shape} {start.dtype} and comes out as {y.shape} {y.dtype}"
            )
    return carries


SCAN, FORI_LOOP, WHILE_LOOP = Loop("scan"), Loop("fori_loop"), Loop("while_loop")
