"""A gradient on its way back through the graph, with the mask of the `where` branches that it came by.

Outside its mask a gradient is exactly zero, whatever the rules on the way would make of `0 * inf`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opweave.dtypes import is_complex
from opweave.errors import ShapeError, UnknownSizeError
from opweave.graph.leaves import as_tensor
from opweave.graph.sizes import Size
from opweave.graph.spec import Spec, broadcast_shapes
from opweave.graph.tensor import Tensor
from opweave.kinds.composite import composite
from opweave.registry import core_ops


@dataclass(frozen=True)
class Masked:
    """What an elementwise gradient rule returns for `where(mask, value, 0)` to have the mask carried on."""

    value: Any
    mask: Tensor


@dataclass(frozen=True)
class Cotangent:
    """A gradient of its tensor's shape and dtype. `mask`, if any, has that shape or is a scalar.

    Only the mask of a `branch` is followed through contractions and the like, since that takes work. One that
    merely routes values, as that of `maximum` does, guards against nothing.
    """

    value: Tensor
    mask: Tensor | None = None
    branch: bool = False

    @property
    def branches_by_element(self) -> bool:
        return self.branch and self.mask is not None and self.mask.shape != ()


class _Routing(Tensor):
    __slots__ = ()


def routing(condition: Tensor) -> Tensor:
    """`condition`, for a `where` that only drops values, as in dropout, and guards against no NaN.

    Its gradient is the same, but the choice is not followed through contractions, which saves work.
    A gradient rule may also wrap a coefficient that it makes of its upstream gradient, which then has no say
    in which elements count as taken.
    """
    return _Routing(core_ops.identity, (condition,), {}, condition.spec, body=condition)


def is_routing(node: Tensor) -> bool:
    return isinstance(node, _Routing)


def is_branch(node: Tensor) -> bool:
    return node.op is core_ops.where and not is_routing(node.inputs[0])


def cotangent_for(tensor: Tensor, gradient: Any, mask: Tensor | None, branch: bool) -> Cotangent:
    """A rule's result for `tensor`: masked, summed over broadcast axes, and cast."""
    if isinstance(gradient, Masked):
        mask = gradient.mask if mask is None else core_ops.logical_and(mask, gradient.mask)
        gradient = gradient.value
    value = gradient if isinstance(gradient, Tensor) else as_tensor(gradient, tensor.dtype)
    if mask is not None:
        value = core_ops.where(mask if branch else routing(mask), value, 0)
    if is_complex(value.dtype) and not is_complex(tensor.dtype):
        value = core_ops.real(value)
    return Cotangent(as_tensor(fit(value, tensor), tensor.dtype), mask_for(tensor, mask), branch)


def mask_for(tensor: Tensor, mask: Tensor | None) -> Tensor | None:
    """A scalar mask stays one, and so can pass through any op."""
    return mask if mask is None or mask.shape == () else fit(mask, tensor)


def total(cotangents: Sequence[Cotangent]) -> Cotangent:
    value, mask = cotangents[0].value, cotangents[0].mask
    for cotangent in cotangents[1:]:
        value = core_ops.add(value, cotangent.value)
        if mask is not cotangent.mask:
            mask = (
                None if mask is None or cotangent.mask is None else core_ops.logical_or(mask, cotangent.mask)
            )
    return Cotangent(value, mask, mask is not None and any(cotangent.branch for cotangent in cotangents))


def fit(value: Tensor, like: Tensor) -> Tensor:
    """`value` in the shape of `like`, where the two broadcast against each other."""
    if value.shape is not None and value.shape == like.shape:
        return value
    if like.shape == ():
        return core_ops.any(value) if value.dtype == bool else core_ops.sum(value)
    if value.shape is not None and like.shape is not None:
        try:
            return _fit(value, like.shape)
        except UnknownSizeError:
            pass
    return unbroadcast(value, like)


def _fit(value: Tensor, shape: tuple[Any, ...]) -> Tensor:
    try:
        broadcast_shapes(value.shape, shape)
    except ShapeError:
        raise ShapeError(
            f"a gradient of shape {value.shape} does not fit a tensor of shape {shape}"
        ) from None
    extra = max(value.ndim - len(shape), 0)
    pairs = list(zip(value.shape[extra:], shape[len(shape) - value.ndim + extra :], strict=True))
    if any(isinstance(wanted, Size) and found not in (wanted, 1) for found, wanted in pairs):
        raise UnknownSizeError("the size may turn out to be 1")
    ones = [axis for axis, (found, wanted) in enumerate(pairs, extra) if wanted == 1 and found != 1]
    reduce = core_ops.any if value.dtype == bool else core_ops.sum
    if ones:
        value = reduce(value, (*range(extra), *ones), True)
        value = core_ops.reshape(value, value.shape[extra:]) if extra else value
    elif extra:
        value = reduce(value, tuple(range(extra)))
    return value if value.shape == shape else core_ops.broadcast_to(value, shape)


@composite(any_rank=True)
def unbroadcast(value: Tensor, like: Tensor) -> Tensor:
    """`fit`, for shapes that decide it only once the graph is fed."""
    if value.shape is None or like.shape is None:
        raise UnknownSizeError
    return _fit(value, like.shape)


@unbroadcast.shape
def _(value: Tensor, like: Tensor) -> Spec:
    return Spec(like.shape, value.dtype)


@unbroadcast.gradient
def _(dy: Tensor, y: Tensor, value: Tensor, like: Tensor) -> tuple[Tensor, None]:
    return dy, None
