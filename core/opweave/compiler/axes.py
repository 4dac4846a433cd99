"""Reshapes loops to suit their indices: an axis is split to remove a division, and neighbours are merged."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from opweave.graph.indices import ZERO, Axis, Index, along, offset_along


def split_axes(
    axes: Sequence[Axis], indices: Sequence[Index], fixed: Collection[Axis] = ()
) -> tuple[dict[Axis, list[Axis]], list[Index]]:
    """For each axis the pieces that it is cut into, outermost first, and the indices over those pieces.

    With `i = 4*a + b`, `i // 4` is `a`. Every index that only reshapes becomes affine this way.
    """
    pieces, indices = {axis: [axis] for axis in axes}, list(indices)
    owner = {axis: axis for axis in axes if axis not in fixed}
    number = max((axis.number for axis in axes), default=0)
    while (found := _useful_cut(indices, owner)) is not None:
        axis, inner = found
        halves = [Axis(number + 1, axis.extent // inner), Axis(number + 2, inner)]
        number += 2
        whole = owner.pop(axis)
        owner.update(dict.fromkeys(halves, whole))
        at = pieces[whole].index(axis)
        pieces[whole][at : at + 1] = halves
        indices = [index.substitute({axis: offset_along(halves)}) for index in indices]
    return pieces, indices


def _useful_cut(indices: Sequence[Index], free: Collection[Axis]) -> tuple[Axis, int] | None:
    for index in indices:
        for call in index.calls():
            if call.kind != "div":
                continue
            for atom, factor in call.arguments[0].terms.items():
                inner = call.detail // math.gcd(factor, call.detail)
                if (
                    isinstance(atom, Axis)
                    and atom in free
                    and 1 < inner < atom.extent
                    and atom.extent % inner == 0
                ):
                    return atom, inner
    return None


def merged(outer: Axis, inner: Axis, indices: Sequence[Index]) -> tuple[Axis, list[Index]] | None:
    """One axis for two neighbours, and the indices over it, if every index runs through them evenly."""
    if not all(_runs_evenly(index, outer, inner) for index in indices):
        return None
    both = Axis(outer.number, outer.extent * inner.extent)
    return both, [index.substitute({outer: ZERO, inner: along(both)}) for index in indices]


def _runs_evenly(index: Index, outer: Axis, inner: Axis) -> bool:
    arguments = [index, *(argument for call in index.calls() for argument in call.arguments)]
    return all(part.terms.get(outer, 0) == part.terms.get(inner, 0) * inner.extent for part in arguments)
