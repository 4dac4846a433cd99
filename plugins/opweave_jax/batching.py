"""`jax.custom_batching.custom_vmap`."""

from __future__ import annotations

from typing import Any

import opweave as ow
from opweave_jax.interpreter import run
from opweave_jax.table import primitive


@primitive("custom_vmap_call")
def _custom_vmap(equation: Any, *xs: ow.Tensor) -> Any:
    return run(equation.params["call"], xs)
