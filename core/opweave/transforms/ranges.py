"""Checks before a jitted call that none of its Python integers would wrap around."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.execution.function import Function
from opweave.graph.leaves import INPUT
from opweave.graph.tensor import Tensor
from opweave.graph.weak import RangeCheck


class Fault(NamedTuple):
    position: int  # of the feed; past the last one for a computed integer
    value: float
    dtype: np.dtype


class Ranges:
    """Fed integers are compared as they are. Computed ones have a function of their own, without updates."""

    def __init__(self, inputs: list[Tensor], checks: Sequence[RangeCheck]) -> None:
        positions = {tensor: position for position, tensor in enumerate(inputs)}
        computed = [check for check in checks if check.value.op is not INPUT]
        positions |= {check.value: position for position, check in enumerate(computed, len(inputs))}
        self._limits = {(positions[check.value], check.dtype): np.iinfo(check.dtype) for check in checks}
        values = [check.value for check in computed]
        self._computed = Function(inputs, values, {}, "cpu", "ranges", draws=False) if values else None

    def fault(self, feeds: Sequence[Any]) -> Fault | None:
        values = feeds if self._computed is None else [*feeds, *self._computed(*feeds)]
        for (position, dtype), limits in self._limits.items():
            for value in values[position].ravel().tolist():
                if not limits.min <= value <= limits.max:
                    return Fault(position, value, dtype)
        return None
