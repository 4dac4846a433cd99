"""Ops that sum products of two tensors' elements: matrix products, convolutions, einsum.

A contraction and its two gradients are one sum, `Σ a[..] * b[..] * dy[..]`, with one of the three left out.
So the gradients of each are the other two, to any order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from opweave.graph import indices
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, NEVER, Axis, Index, along, axes_of
from opweave.graph.leaves import as_tensor, as_tensors
from opweave.graph.node_type import NodeType
from opweave.graph.spec import Spec
from opweave.graph.tensor import Tensor
from opweave.ir import primitives
from opweave.ir.primitives import filled, view_over
from opweave.kinds.index_map import adjoint, checked_view
from opweave.kinds.op import Attrs, Inputs, Op, decorator
from opweave.kinds.reach import Reach
from opweave.kinds.subscripts import Element, Operand, subscripts

Factor = tuple[Tensor, Element]
_WASTE = 1.3  # terms of a gradient, zeros included, for each term of the contraction
_NARROW = 8  # a last axis shorter than this fills too little of a vector to be the columns of a product


class Contraction(Op):
    kind = "contraction"

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        if len(self.parameters.tensors) != 2:
            raise TypeError(f"{self.name}: a contraction takes two tensors")
        self.adjoints = (Adjoint(self, 0), Adjoint(self, 1))
        self.reaches = {roles: Reach(self, *roles) for roles in itertools.permutations(range(3), 2)}
        self.derived = {op.origin[0]: op for op in (*self.adjoints, *self.reaches.values()) if op.origin}

    def convert(self, values: Sequence[Any], attrs: Attrs) -> Inputs:
        a, b = as_tensors(values)
        dtype = np.result_type(a.dtype, b.dtype)
        return as_tensor(a, dtype), as_tensor(b, dtype)

    def declare(
        self, inputs: Inputs, attrs: Attrs
    ) -> tuple[tuple[Any, ...], tuple[Any, ...], Callable[..., Any]]:
        match self.invoke(self.function, [Operand(t, i) for i, t in enumerate(inputs)], attrs):
            case (shape, summed, term) if callable(term):
                return Spec(shape, bool).shape, Spec(summed, bool).shape, term
        raise TypeError("its function must return the result's shape, the summed sizes and a term")

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return Spec(self.declare(inputs, attrs)[0], inputs[0].dtype)

    def trace(self, inputs: Inputs, attrs: Attrs) -> tuple[tuple[int, ...], tuple[Axis, ...], list[Element]]:
        """The result's shape, all axes, and the two elements of a term; none if there are no terms."""
        shape, summed, term = self.declare(inputs, attrs)
        axes = axes_of(shape + summed)
        if 0 in shape + summed or not inputs[0].size or not inputs[1].size:
            return shape, axes, []
        pair = term(*subscripts(shape + summed))
        if not isinstance(pair, tuple) or [getattr(e, "operand", None) for e in pair] not in ([0, 1], [1, 0]):
            raise TypeError("the term must be an element of one input times one of the other")
        if any(element.fill != 0 for element in pair):
            raise ValueError("a contraction pads with zeros only")
        return shape, axes, sorted(pair, key=lambda element: element.operand)

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        shape, axes, elements = self.trace(inputs, attrs)
        if not elements:
            return filled(shape, 0, inputs[0].dtype)
        return _contract(
            self.name, list(zip(inputs, elements, strict=True)), axes[: len(shape)], axes[len(shape) :]
        )

    @property
    def differentiable(self) -> bool:
        return True

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        if self.gradient_rule is not None:
            return super().backward(node, upstream)
        return [op.apply((*node.inputs, upstream), node.attrs) for op in self.adjoints]

    def gradient_for(self, position: int, upstream: Any, *args: Any, **keywords: Any) -> Tensor:
        """The gradient of `op(*args)` for input 0 or 1, of which only the shape is read."""
        forward = self(*args, **keywords)
        upstream = as_tensor(upstream, forward.dtype)
        return self.adjoints[position].apply((*forward.inputs, upstream), forward.attrs)


class Adjoint(NodeType):
    """The gradient of a contraction for one input. Its inputs are both of the op's, and the upstream."""

    kind = "contraction"

    def __init__(self, op: Contraction, position: int) -> None:
        self.op, self.position, self.origin = op, position, (f"gradient {position}", op)
        self.name = f"{op.name}_gradient_{op.parameters.tensors[position]}"

    @property
    def plugin(self) -> str | None:
        return self.op.plugin

    def infer(self, inputs: Inputs, attrs: Attrs) -> Spec:
        return inputs[self.position].spec

    def expand(self, inputs: Inputs, attrs: Attrs) -> Tensor:
        like, upstream = inputs[self.position], inputs[2]
        shape, axes, elements = self.op.trace(inputs[:2], attrs)
        if upstream.shape != shape:
            raise ValueError(f"the upstream gradient has shape {upstream.shape}, but the result has {shape}")
        if not elements:
            return filled(like.shape, 0, like.dtype)
        target = elements[self.position]
        factors = [
            (upstream, Element(2, shape, tuple(map(along, axes[: len(shape)])))),
            (inputs[1 - self.position], elements[1 - self.position]),
        ]
        gathered = _gather_form(self.name, target, factors, axes)
        if gathered is not None:
            return primitives.reshaped(gathered, like.shape)
        used = frozenset().union(target.guard.axes, *(index.axes for index in target.index))
        kept = [axis for axis in axes if axis in used]
        products = _contract(self.name, factors, kept, [axis for axis in axes if axis not in used])
        renamed = dict(zip(kept, map(along, axes_of(products.shape)), strict=True))
        return adjoint(self.name, products, _substituted(target, renamed), (), like.shape)

    @property
    def differentiable(self) -> bool:
        return True

    def backward(self, node: Tensor, upstream: Any) -> Sequence[Any]:
        pair = list(node.inputs[:2])
        pair[self.position] = upstream
        gradients: list[Any] = [None, None, self.op.apply(tuple(pair), node.attrs)]
        gradients[1 - self.position] = self.op.adjoints[1 - self.position].apply(
            (*pair, node.inputs[2]), node.attrs
        )
        return gradients


def _substituted(element: Element, axes: dict[Axis, Index]) -> Element:
    index = tuple(i.substitute(axes) for i in element.index)
    return replace(element, index=index, guard=element.guard.substitute(axes))


def _gather_form(op: str, target: Element, factors: list[Factor], axes: Sequence[Axis]) -> Tensor | None:
    """The gradient as a contraction of its own, by solving each of the target's indices for one axis.

    `x[o + k]` gives `o = i - k`, and with it the flipped convolution. A stride cannot be solved for.
    """
    if not target.only_padded or not all(element.only_padded for _, element in factors):
        return None
    overlaps = any(len(index.terms) > 1 for index in target.index)
    narrow = next((hint(size) for size in reversed(target.shape) if size != 1), 1) < _NARROW
    # The other form, a contraction and then a scatter, gains nothing on groups of a few channels.
    depth = math.prod(hint(a.extent) for a in axes if not any(a in index.axes for index in target.index))
    if overlaps and narrow and depth not in range(_NARROW // 2, _NARROW):
        return None
    new = [Axis(len(axes) + i, size) for i, size in enumerate(target.shape)]
    solved: dict[Axis, Index] = {}
    for index, result in zip(target.index, new, strict=True):
        if not index.terms:
            if result.extent != 1 or index.constant:
                return None
            continue
        axis = max(index.terms, key=lambda axis: (hint(axis.extent), -axis.number))
        sign = index.terms[axis]
        shared = sum(axis in other.axes for other in target.index) > 1
        # The solved axis must stay in its range, or else index a factor alone, which then pads it.
        value = (along(result) - (index - along(axis) * sign)) * sign
        bounded = value.within(axis.extent) or any(
            i == along(axis) and size == axis.extent
            for _, element in factors
            for i, size in zip(element.index, element.shape, strict=True)
        )
        if abs(sign) != 1 or shared or not bounded:
            return None
        solved[axis] = value
    summed = [axis for axis in axes if axis not in solved]
    if math.prod(hint(a.extent) for a in (*new, *summed)) > _WASTE * math.prod(hint(a.extent) for a in axes):
        return None
    moved = [
        (tensor, replace(_substituted(element, solved), guard=ALWAYS).padded()) for tensor, element in factors
    ]
    return _contract(op, moved, new, summed)


def _contract(op: str, factors: Sequence[Factor], kept: Sequence[Axis], summed: Sequence[Axis]) -> Tensor:
    axes = [*kept, *summed]
    renamed = dict(zip(axes, map(along, axes_of(axis.extent for axis in axes)), strict=True))
    shape = [axis.extent for axis in kept]
    if any(element.guard == NEVER for _, element in factors):
        return filled(shape, 0, factors[0][0].dtype)
    (a, a_offset), (b, b_offset) = (_strided(op, tensor, element) for tensor, element in factors)
    offsets = a_offset.substitute(renamed), b_offset.substitute(renamed)
    return primitives.dot(a, b, shape, [axis.extent for axis in summed], offsets)


def _strided(op: str, tensor: Tensor, element: Element) -> tuple[Tensor, Index]:
    """A tensor and an offset of strides alone that give `element`."""
    if element.only_padded:
        if element.guard == ALWAYS:
            return tensor, indices.ravel(element.index, element.shape)
        whole, crop = element.with_border()
        border = Element(
            0, element.shape, tuple(along(a) - at for a, at in zip(axes_of(whole.shape), crop, strict=True))
        )
        padded = primitives.gather(tensor, *checked_view(op, whole.shape, border.padded(), ()))
        return padded, indices.ravel(whole.index, whole.shape)
    used = sorted(frozenset().union(element.guard.axes, *(index.axes for index in element.index)))
    shape = view_over(used, indices.ZERO).shape
    renamed = dict(zip(used, map(along, axes_of(shape)), strict=True))
    unfolded = primitives.gather(tensor, *checked_view(op, shape, _substituted(element, renamed), ()))
    return unfolded, indices.offset_along(used)


@overload
def contraction(function: Callable[..., Any], /) -> Contraction: ...
@overload
def contraction(**options: Any) -> Callable[[Callable[..., Any]], Contraction]: ...
def contraction(function: Any = None, /, **options: Any) -> Any:
    """Declare an op by `function(a, b, **attrs)`, which returns the result's shape, the sizes of the summed
    axes, and one term from an index per axis: `(m, n), (k,), lambda i, j, k: a[i, k] * b[k, j]`.

    Elements are as for `index_map`; `.padded()` ones count as zero when out of range.
    """
    return decorator(Contraction, function, options)
