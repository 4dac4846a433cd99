"""Reshapes loops to suit their indices: an axis is split to remove a division, and neighbours are merged."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from opweave.graph.bounds import gcd
from opweave.graph.dynamic import hint
from opweave.graph.indices import (
    ZERO,
    Axis,
    Index,
    along,
    conjuncts,
    minimum,
    nonnegative,
    offset_along,
    sign_tested,
)
from opweave.graph.memo import memoised

Axes = tuple[Axis, ...]
_SHORT = 64  # an axis that leaves enough lanes idle to be worth merging even at the price of a mask


@memoised
def simpler_axes(
    old: Axes, reduction_axes: Axes, old_indices: tuple[Index, ...], fixed: Axes
) -> tuple[Axes, Axes, tuple[Index, ...]]:
    """Return a nest's axes, reduction axes and indices, with all but the `fixed` axes split and merged."""
    pieces, indices = split_axes([axis for axis in old if axis.extent != 1], old_indices, fixed)
    axes: list[Axis] = []
    reduced = {piece for axis in pieces if axis in reduction_axes for piece in pieces[axis]}
    for axis in (piece for parts in pieces.values() for piece in parts):
        alike = axes and (axes[-1] in reduced) == (axis in reduced)
        free = alike and axis not in fixed and axes[-1] not in fixed
        if (both := merged(axes[-1], axis, indices) if free else None) is None:
            axes.append(axis)
        else:
            axes[-1], indices = both
            reduced.update(axes[-1:] if axis in reduced else ())
    return tuple(axes), tuple(axis for axis in axes if axis in reduced), tuple(indices)


def split_axes(
    axes: Sequence[Axis], indices: Sequence[Index], fixed: Collection[Axis] = ()
) -> tuple[dict[Axis, list[Axis]], list[Index]]:
    """Return for each axis the pieces that it is cut into, outermost first, and the indices over those
    pieces.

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
                inner = call.detail // gcd(factor, call.detail)
                if (
                    isinstance(atom, Axis)
                    and atom in free
                    and inner not in (1, atom.extent)
                    and atom.extent % inner == 0
                ):
                    return atom, inner
    return None


def merged(outer: Axis, inner: Axis, indices: Sequence[Index]) -> tuple[Axis, list[Index]] | None:
    """Return one axis for two neighbours, and the indices over it, if all run through them evenly."""
    if hint(inner.extent) < _SHORT and inner.extent % 16:
        indices = [_tests_on_both(index, outer, inner) for index in indices]
    if not all(_runs_evenly(index, outer, inner) for index in indices):
        return None
    both = Axis(outer.number, outer.extent * inner.extent)
    return both, [index.substitute({outer: ZERO, inner: along(both)}) for index in indices]


def _tests_on_both(condition: Index, outer: Axis, inner: Axis) -> Index:
    """Write `w >= 1` as `3*w + c >= 3`, so that a test on the outer axis alone survives the merge."""
    parts = conjuncts(condition)
    for number, part in enumerate(parts):
        tested = sign_tested(part)
        if tested and tested.axes == {outer} and (sign := tested.stride(outer)) in (1, -1):
            within = along(inner) if sign == 1 else along(inner) * -1 + (inner.extent - 1)
            parts[number] = nonnegative(tested * inner.extent + within)
    return condition if parts == conjuncts(condition) else functools.reduce(minimum, parts)


def _runs_evenly(index: Index, outer: Axis, inner: Axis) -> bool:
    arguments = [index, *(argument for call in index.calls() for argument in call.arguments)]
    return all(part.terms.get(outer, 0) == part.terms.get(inner, 0) * inner.extent for part in arguments)
