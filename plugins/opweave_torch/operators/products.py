"""Matrix products and their kin."""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import cast, is_number, widened
from opweave_torch.table import operator


@operator("aten.mm.default", "aten.bmm.default", "aten.mv.default", "aten.dot.default")
def _(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@operator("aten.vdot.default")
def _(a: Tensor, b: Tensor) -> Tensor:
    return ow.vecdot(a, b)


@operator("aten._int_mm.default")
def _(a: Tensor, b: Tensor) -> Tensor:
    return ow.astype(a, "int32") @ ow.astype(b, "int32")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for a weight of shape (outputs, inputs)."""
    y = ow.tensordot(x, weight, (-1, -1))
    return y if bias is None else y + bias


def _times(factor: Any, x: Tensor) -> Tensor:
    """PyTorch converts such a factor to the tensors' dtype, so for integers 0.6 is 0."""
    return x if is_number(factor, 1) else x * cast(factor, x.dtype)


def _accumulated(base: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """beta * base + alpha * product, where a beta of 0 hides even a NaN in `base`."""
    product = _times(alpha, product)
    if isinstance(beta, Tensor):
        return product + _times(beta, ow.where(beta == 0, ow.zeros_like(base), widened(base)))
    return product if beta == 0 else product + _times(beta, widened(base))


@operator("aten.addmm.default", "aten.baddbmm.default", "aten.addmv.default")
def _(base: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _accumulated(base, widened(a) @ widened(b), beta, alpha)


@operator("aten.addbmm.default")
def _(base: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _accumulated(base, ow.tensordot(widened(a), widened(b), ((0, 2), (0, 1))), beta, alpha)


@operator("aten._trilinear.default")
def _(
    a: Tensor, b: Tensor, c: Tensor, new_a: Any, new_b: Any, new_c: Any, summed: Any, _unrolled: int = 1
) -> Tensor:
    """Each operand lacks some axes of a common shape. Their product is summed over `summed`."""
    rank = a.ndim + len(new_a)
    arguments: list[Any] = []
    for x, new in ((a, new_a), (b, new_b), (c, new_c)):
        arguments += [widened(x), _other_axes(new, rank)]
    present = {axis for axes in arguments[1::2] for axis in axes}
    kept = _other_axes(summed, rank)
    y = ow.einsum(*arguments, [axis for axis in kept if axis in present])
    return ow.expand_dims(y, [place for place, axis in enumerate(kept) if axis not in present])


def _other_axes(axes: Any, rank: int) -> list[int]:
    named = ow.normalize_axes(tuple(axes), rank)
    return [axis for axis in range(rank) if axis not in named]
