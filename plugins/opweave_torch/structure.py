"""Operators that compute nothing, but tell about sizes and gradients."""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave import Tensor
from opweave_torch.table import operator


@operator("aten._local_scalar_dense", "aten.item")
def _(x: Tensor) -> Tensor:
    return ow.reshape(x, ())


@operator("aten.sym_constrain_range", "aten.sym_constrain_range_for_size", "aten._assert_tensor_metadata")
def _(*_args: Any, **_options: Any) -> None:
    return None
