"""The test mode in which a kernel that skips an element, or writes past a result, cannot go unnoticed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opweave.backend import Spec, Update
from opweave_cpu.runtime.tape import Tape

POISON = 0xFF  # in every byte, this is a NaN of each float type
_MARGIN = 256  # bytes on either side of a result


class PoisonedTape(Tape):
    def _maker(self, position: int, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
        return functools.partial(_with_margins, Spec(shape, self._linked.results[position].dtype))

    def run(self, feeds: tuple[Any, ...]) -> tuple[np.ndarray, ...] | None:
        if not self._busy:
            self._poison_work_memory()
        results = super().run(feeds)
        _check_margins(results or ())
        return results

    def _poison_work_memory(self) -> None:
        """Only the results that are cached between calls keep their bytes."""
        self._linked.take_memory()
        placement, arena, start = self._linked.placement, self._linked.arena.memory, 0
        for offset, nbytes in sorted((placement.offsets[b], b.nbytes) for b in placement.cached):
            arena[start:offset] = POISON
            start = offset + nbytes
        arena[start : placement.nbytes] = POISON
        for buffer in placement.variable_slots:
            if isinstance(buffer.role, Update):
                buffer.role.variable.spare().reshape(-1).view(np.uint8)[:] = POISON


def _with_margins(spec: Spec) -> np.ndarray:
    room = np.full(math.prod(spec.shape) * spec.dtype.itemsize + 2 * _MARGIN, POISON, np.uint8)
    return np.ndarray(spec.shape, spec.dtype, room, _MARGIN)


def _check_margins(results: Sequence[Any]) -> None:
    for position, result in enumerate(results):
        if (result.base[:_MARGIN] != POISON).any() or (result.base[-_MARGIN:] != POISON).any():
            raise AssertionError(f"a kernel wrote outside result {position}")
