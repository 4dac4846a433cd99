"""Keeps the offsets of a padded tensor simple on their way through further views.

In the border, a coordinate such as `i - 1` leaves its axis, so the offset cannot be taken apart again without
divisions. An axis of its own stands in for that coordinate, with just the range that the guard allows.
"""

from __future__ import annotations

from opweave.graph.bounds import at_most
from opweave.graph.indices import Axis, Index, along, bounded_parts

_FIRST_NUMBER = -100  # apart from the axes of loops and of other passes


class StandIns:
    def __init__(self) -> None:
        self._axes: dict[tuple[Index, int], Axis] = {}
        self._meanings: dict[Axis, Index] = {}

    def narrowed(self, offset: Index, guard: Index) -> Index:
        """Return an index over stand-ins that equals `offset`. Its bounds are right only under `guard`."""
        parts, rest = bounded_parts(offset, guard)
        if not all(p.part.affine and p.part.axes.isdisjoint(rest.tangled) for p in parts):
            return offset
        for part, scale, low, high in parts:
            if not at_most(low, high):
                return offset
            rest += (along(self._axis_for(part - low, high - low + 1)) + low) * scale
        return rest

    def restored(self, index: Index) -> Index:
        """Return an index over the loops' own axes."""
        return index.substitute(self._meanings) if self._meanings else index

    def _axis_for(self, coordinate: Index, extent: int) -> Axis:
        axis = self._axes.setdefault((coordinate, extent), Axis(_FIRST_NUMBER - len(self._axes), extent))
        self._meanings[axis] = self.restored(coordinate)
        return axis
