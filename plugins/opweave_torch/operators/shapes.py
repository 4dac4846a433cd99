"""The same elements under another shape or order of axes, and joined or repeated."""

from collections.abc import Sequence
from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import axis_of, in_result_dtype
from opweave_torch.table import expected, operator


@operator(
    "aten.view.default", "aten.view_copy.default", "aten._unsafe_view", "aten.reshape", "aten._reshape_copy",
    "aten._reshape_alias", "aten._reshape_alias_copy", "aten.squeeze", "aten.squeeze_copy", "aten.unsqueeze",
    "aten.unsqueeze_copy", "prims.reshape", "prims.squeeze", "prims.split_dim", "prims.collapse",
    "prims.collapse_view",
)  # fmt: skip
def _(x: Tensor, *_how: Any) -> Tensor:
    return x if x.shape == expected().shape else ow.reshape(x, expected().shape)


@operator("aten.permute", "aten.permute_copy", "prims.transpose")
def _(x: Tensor, dims: Sequence[int]) -> Tensor:
    return ow.transpose(x, tuple(dims))


@operator("aten.transpose", "aten.transpose_copy", "aten.t", "aten.t_copy")
def _(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    first, second = axis_of(x, first), axis_of(x, second)
    if first == second:
        return x
    return ow.transpose(x, tuple({first: second, second: first}.get(k, k) for k in range(x.ndim)))


@operator("aten.expand", "aten.expand_copy")
def _(x: Tensor, _size: Any, *, implicit: bool = False) -> Tensor:
    return x if x.shape == expected().shape else ow.broadcast_to(x, expected().shape)


@operator("prims.broadcast_in_dim")
def _(x: Tensor, shape: Sequence[Any], kept: Sequence[int]) -> Tensor:
    new = tuple(k for k in range(len(shape)) if k not in kept)
    return ow.broadcast_to(ow.expand_dims(x, new), expected().shape)


@operator("aten.flip", "prims.rev")
def _(x: Tensor, dims: Sequence[int]) -> Tensor:
    return ow.flip(x, tuple(dims)) if dims and x.ndim else x


@operator("aten.roll")
def _(x: Tensor, shifts: Sequence[Any], dims: Sequence[int | None] = ()) -> Tensor:
    if not x.ndim:
        return x
    for shift, dim in zip(shifts, dims or [None], strict=True):
        x = ow.roll(x, shift, dim)
    return x


@operator("aten.repeat")
def _(x: Tensor, repeats: Sequence[Any]) -> Tensor:
    return ow.tile(x, tuple(repeats))


@operator("aten.cat", "prims.cat")
def _(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # An empty vector may stand among tensors of any rank.
    kept = [x for x in tensors if x.shape != (0,)] or tensors[:1]
    return ow.concatenate(in_result_dtype(*kept), dim)


@operator("aten.stack", "aten._stack")
def _(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return ow.stack(in_result_dtype(*tensors), dim)


@operator("aten.tril")
def _(x: Tensor, diagonal: Any = 0) -> Tensor:
    return ow.tril(x, diagonal)


@operator("aten.triu")
def _(x: Tensor, diagonal: Any = 0) -> Tensor:
    return ow.triu(x, diagonal)
