"""A function's scalar results over its timed calls, thinned so that their memory stays bounded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opweave.dtypes import is_complex

_MAX_POINTS = 1024


class CurvePoint(NamedTuple):
    call: int  # counted from 1
    results: dict[int, float]  # the scalar ones, by position


class Curves:
    def __init__(self) -> None:
        self._points: list[CurvePoint] = []
        self._spacing = 1

    def points(self) -> list[CurvePoint]:
        """Return up to 1,024 points, spread over all the timed calls."""
        return list(self._points)

    def offer(self, call: int, results: Sequence[Any]) -> None:
        if self._points and call < self._points[-1].call + self._spacing:
            return
        scalars = {
            n: float(y.item()) for n, y in enumerate(results) if y.size == 1 and not is_complex(y.dtype)
        }
        self._points.append(CurvePoint(call, scalars))
        if len(self._points) == _MAX_POINTS:
            self._points, self._spacing = self._points[::2], 2 * (call - 1) // _MAX_POINTS + 1
