"""Casts and copies. A tensor never changes in opweave, so a copy is the tensor itself."""

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.operators.operands import cast, result_dtype
from opweave_torch.table import operator


@operator(
    "aten.clone", "aten._lazy_clone", "aten.alias", "aten.alias_copy", "aten.lift", "aten.lift_fresh",
    "aten.lift_fresh_copy", "prims.clone", "prims.view_of", "prims.copy_strided", "prims.device_put",
)  # fmt: skip
def _(x: Tensor, *_layout: Any, **_options: Any) -> Tensor:
    return x


@operator("aten.detach", "aten.detach_copy")
def _(x: Tensor) -> Tensor:
    return ow.stop_gradient(x)


@operator("aten._to_copy", "prims.convert_element_type")
def _(x: Any, *_dtype: Any, **_options: Any) -> Tensor:
    return cast(x, result_dtype())


@operator("aten.copy", "aten.fill", "prims.fill")
def _(x: Tensor, source: Any, _non_blocking: bool = False) -> Tensor:
    source = cast(source, x.dtype)
    if source.ndim > x.ndim:  # the extra axes have size 1
        source = ow.reshape(source, source.shape[source.ndim - x.ndim :])
    return source if source.shape == x.shape else ow.broadcast_to(source, x.shape)
