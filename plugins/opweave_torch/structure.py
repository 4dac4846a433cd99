"""Operators that turn tensors into numbers, and assertions."""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.table import operator


@operator("aten._local_scalar_dense", "aten.item")
def _(x: Tensor) -> Tensor:
    return ow.reshape(x, ())


@operator("aten.sym_size.int")
def _(x: Tensor, dim: int) -> Any:
    return x.shape[dim]


@operator("aten._assert_async", "aten._assert_scalar")
def _(condition: Any, message: str = "an assertion has failed") -> Tensor | None:
    return (
        None
        if condition is True
        else ow.required(ow.constant(True), ow.as_tensor(condition, "bool"), message, runtime=True)
    )


@operator("aten.sym_constrain_range", "aten.sym_constrain_range_for_size", "aten._assert_tensor_metadata")
def _(*_args: Any, **_options: Any) -> None:
    """They only inform the tracer."""
