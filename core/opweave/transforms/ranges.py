"""Checks before a jitted call that none of its Python integers would wrap around."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opweave.execution.function import Function
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.tensor import Tensor, walk
from opweave.graph.weak import RangeCheck
from opweave.registry import core_ops

_MODEST = 2**40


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
        # A counter's `n + 1` should not cost a second call.
        bounds = _bounds([check.result for check in computed])
        self._modest_will_do = all(bounds[check.result] <= np.iinfo(check.dtype).max for check in computed)
        self._integers = [
            positions[tensor] for tensor in bounds if tensor.op is INPUT and tensor.dtype.kind == "i"
        ]

    def fault(self, feeds: Sequence[Any]) -> Fault | None:
        safe = self._modest_will_do and all(abs(feeds[n].item()) <= _MODEST for n in self._integers)
        values = feeds if safe or self._computed is None else [*feeds, *self._computed(*feeds)]
        for (position, dtype), limits in self._limits.items():
            if position >= len(values):
                continue
            for value in values[position].ravel().tolist():
                if not limits.min <= value <= limits.max:
                    return Fault(position, value, dtype)
        return None


def _bounds(results: Sequence[Tensor]) -> dict[Tensor, float]:
    """How large each integer can become while the fed ones are modest; infinite where that is not plain."""
    linear = (core_ops.add, core_ops.subtract, core_ops.negative, core_ops.abs)
    bounds: dict[Tensor, float] = {}
    for tensor in walk(results, lambda t: t.inputs if t.op in linear else ()):
        if tensor.dtype != np.int64 or tensor.shape != ():
            bounds[tensor] = math.inf
        elif tensor.op is INPUT:
            bounds[tensor] = _MODEST
        elif tensor.op is CONSTANT:
            bounds[tensor] = abs(tensor.attrs["value"].item())
        else:
            bounds[tensor] = sum(bounds[x] for x in tensor.inputs) if tensor.op in linear else math.inf
    return bounds
