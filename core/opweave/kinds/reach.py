"""Which elements of a contraction's tensors share a term with those that a mask selects."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from opweave.graph.indices import NEVER, ZERO, Axis, along
from opweave.graph.node_type import NodeType
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir import primitives
from opweave.kinds.index_map import adjoint, checked_view
from opweave.kinds.op import Attrs, Inputs
from opweave.kinds.subscripts import Element
from opweave.registry import core_ops

if TYPE_CHECKING:
    from opweave.kinds.contraction import Contraction

RESULT = 2  # the role of a contraction's result, after its operands 0 and 1


class Reach(NodeType):
    """From a mask for the tensor in the role `source` to one for that in the role `target`.

    Its inputs are both operands, for their shapes, and the mask. For `a @ b` it takes the mask of the result
    to `any(mask, 1)[:, None]` for `a`: no products are needed.
    """

    kind = "reach"

    def __init__(self, op: Contraction, source: int, target: int) -> None:
        self.op, self.source, self.target = op, source, target
        self.name, self.origin = f"{op.name}_mask", (f"mask {source} {target}", op)

    @property
    def plugin(self) -> str | None:
        return self.op.plugin

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        like = self.op.apply(inputs[:2], attrs) if self.target == RESULT else inputs[self.target]
        return Spec(like.shape, bool)

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        shape, axes, elements = self.op.trace(inputs[:2], attrs)
        shapes, mask = (inputs[0].shape, inputs[1].shape, shape), inputs[2]
        if mask.spec != Spec(shapes[self.source], bool):
            raise ValueError(f"the mask must be bool and of shape {shapes[self.source]}")
        if not elements or any(element.guard == NEVER for element in elements):
            return primitives.filled(shapes[self.target], False, bool)
        elements.append(Element(RESULT, shape, tuple(map(along, axes[: len(shape)]))))
        source, whole = elements[self.source], elements[self.target]
        target = _without_free_axes(whole, source, axes)

        def extents(element: Element) -> tuple[int, ...]:
            used = _uses(element)
            return tuple(axis.extent if axis in used else 1 for axis in axes)

        terms = primitives.gather(mask, *checked_view(self.name, extents(source), source, ()))
        if others := tuple(axis.number for axis in axes if axis not in _uses(target)):
            terms = core_ops.any(terms, others, True)
        found = adjoint(self.name, primitives.broadcast(terms, extents(target)), target, (), target.shape)
        return primitives.reshaped(primitives.broadcast(found, whole.shape), shapes[self.target])


def _uses(element: Element) -> Counter[Axis]:
    return Counter(axis for index in (element.guard, *element.index) for axis in index.axes)


def _without_free_axes(target: Element, source: Element, axes: tuple[Axis, ...]) -> Element:
    """`target` with size 1 where the mask cannot vary, as along the input channels of a convolution."""
    uses = _uses(target) + _uses(source)
    free = [
        any(index == along(axis) and size == axis.extent and uses[axis] == 1 for axis in axes)
        for index, size in zip(target.index, target.shape, strict=True)
    ]
    return replace(
        target,
        shape=tuple(1 if is_free else size for size, is_free in zip(target.shape, free, strict=True)),
        index=tuple(ZERO if is_free else index for index, is_free in zip(target.index, free, strict=True)),
    )
