"""The op behind `cond`, `switch` and `checkpoint`. Its derivatives are such ops, and repeat the branch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opweave.autodiff.cotangents import Cotangent
from opweave.compiler.regions import Branch, build_branches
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
    tensors_of,
)
from opweave.errors import ShapeError
from opweave.graph.leaves import constant
from opweave.graph.node_type import bundle, results
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import uniform_value
from opweave.kinds.op import Attrs, Inputs
from opweave.kinds.regions import Region, RegionOp, parameter
from opweave.registry import core_ops


class Switch(RegionOp):
    """Its inputs are an index, which is brought into range, and then the arguments of every branch.

    The attribute `leaves` names the results in errors.
    """

    def of(
        self,
        index: Tensor,
        branches: Sequence[Region],
        given: Sequence[Tensor] = (),
        known: Sequence[Tensor] = (),
        leaves: Sequence[str] = (),
    ) -> Sequence[Tensor]:
        """Return its results. `given` are the parameters' values, and `known` the first captured ones."""
        captured = tuple(dict.fromkeys(x for branch in branches for x in branch.captured))
        branches = tuple(replace(branch, captured=captured) for branch in branches)
        inputs = (index, *given, *captured_values(branches[0], known))
        return self.apply(inputs, {"branches": branches, "leaves": tuple(leaves)})

    def infer(self, inputs: Inputs, attrs: Attrs) -> tuple[Spec, ...]:
        specs = ([branch.outer_spec(y) for y in branch.outputs] for branch in attrs["branches"])
        return tuple(map(_common, zip(*specs, strict=True)))

    def specialised(self, specialiser: Any, inputs: Inputs, attrs: Mapping[str, Any]) -> Tensor:
        (index, *operands), regions = inputs, attrs["branches"]
        if index.shape != ():
            raise ShapeError(f"what chooses the branch must be a scalar, but has shape {index.shape}")
        branches, count = [], len(regions[0].parameters)
        last = len(regions) - 1

        def taken(value: Any) -> int:
            return min(max(int(value), 0), last)

        def is_taken(n: int) -> bool:
            return taken(specialiser.value_of(index)) == n

        for n, region in enumerate(regions):
            specs = [x.spec for x in operands[:count]]
            scope = Scope(specialiser, region, specs, operands[count:], runs=partial(is_taken, n))
            boundary = [*scope.parameters, *(x.inner for x in scope.captured)]
            branches.append(Branch(boundary, scope.outputs(region.outputs), scope.effects))
        for position, ys in enumerate(zip(*(branch.outputs for branch in branches), strict=True)):
            if len(found := dict.fromkeys((y.shape, y.dtype) for y in ys)) > 1:
                leaf = attrs["leaves"][position] if attrs["leaves"] else "a result"
                raise ShapeError(
                    f"the branches give {leaf} the shapes {' and '.join(str(shape) for shape, _ in found)}"
                )
        if (known := uniform_value(index)) is not None:
            index, branches = constant(0), [branches[taken(known)]]
        elif index.dtype != bool:
            index = core_ops.where(index < 0, 0, core_ops.where(index > last, last, index))
        return bundle(results(build_branches(core_ops.astype(index, "int64"), operands, branches)))

    def pull_back(self, node: Tensor, upstream: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        regions: Sequence[Region] = node.attrs["branches"]
        given = {position: dy for position, dy in enumerate(upstream) if dy is not None}
        parameters = [parameter(tensor.spec) for tensor in tensors_of(given.values())]
        seeds = dict(zip(given, regrouped(iter(parameters), given.values()), strict=True))
        positions = [n for n in range(len(regions[0].arguments)) if wanted[1 + n]]
        found = [pulled_back(region, seeds, [region.arguments[n] for n in positions]) for region in regions]
        columns = {
            n: _alike(column, regions[0].arguments[n])
            for n, column in zip(positions, zip(*found, strict=True), strict=True)
            if any(column)
        }
        if not columns:
            return [None] * len(node.inputs)
        rows = list(zip(*columns.values(), strict=True))
        ys = self._derived(
            node.inputs, regions, parameters, tensors_of(given.values()), list(map(tensors_of, rows))
        )
        gradients = dict(zip(columns, regrouped(iter(ys), rows[0]), strict=True))
        return [None, *map(gradients.get, range(len(node.inputs) - 1))]

    def push_forward(self, inputs: Inputs, attrs: Attrs, tangents: Sequence[Any]) -> list[Tensor | None]:
        regions: Sequence[Region] = attrs["branches"]
        given = {n: tangent for n, tangent in enumerate(tangents[1:]) if tangent is not None}
        parameters = {n: parameter(regions[0].arguments[n].spec) for n in given}
        found = [pushed_forward(r, {r.arguments[n]: x for n, x in parameters.items()}) for r in regions]
        count = len(regions[0].outputs)
        moving = [n for n in range(count) if any(row[n] is not None for row in found)]
        outputs = [
            [or_zeros(row[n], r.outputs[n]) for n in moving] for r, row in zip(regions, found, strict=True)
        ]
        ys = (
            self._derived(inputs, regions, list(parameters.values()), list(given.values()), outputs)
            if moving
            else ()
        )
        return list(map(dict(zip(moving, ys, strict=True)).get, range(count)))

    def _derived(
        self,
        inputs: Inputs,
        regions: Sequence[Region],
        parameters: Sequence[Tensor],
        given: Sequence[Tensor],
        outputs: Sequence[Sequence[Tensor]],
    ) -> Sequence[Tensor]:
        (index, *operands), count = inputs, len(regions[0].parameters)
        branches = [
            derived_region(region, (*region.parameters, *parameters), ys)
            for region, ys in zip(regions, outputs, strict=True)
        ]
        return self.of(index, branches, (*operands[:count], *given), operands[count:])


def _common(specs: Sequence[Spec]) -> Spec:
    """Return the best that is known of a result, on which the branches must agree."""
    shapes = [spec.shape for spec in specs if spec.shape is not None]
    if len(set(map(len, shapes))) != 1:
        return Spec(None, specs[0].dtype)
    columns = ([size for size in sizes if size is not None] for sizes in zip(*shapes, strict=True))
    return Spec(
        [min(sizes, key=lambda n: type(n) is not int, default=None) for sizes in columns], specs[0].dtype
    )


def _alike(column: Sequence[Cotangent | None], x: Tensor) -> list[Cotangent]:
    """Return each branch's gradient for `x` in one form. Where a branch does not read `x`, a mask says so."""
    if any(dx.branches_by_element for dx in column if dx):
        return [completed(dx, x, masked=True) for dx in column]
    if all(column) and not any(map(has_mask, column)):
        return [completed(dx, x, masked=False) for dx in column]
    masks = [dx.mask if dx and dx.mask is not None else constant(bool(dx)) for dx in column]
    return [
        Cotangent(completed(dx, x, masked=False).value, mask, True)
        for dx, mask in zip(column, masks, strict=True)
    ]


COND, SWITCH, CHECKPOINT = Switch("cond"), Switch("switch"), Switch("checkpoint")
