"""Operands of bfloat16 in pairs, which one instruction multiplies and adds to a float32.

A pair is one word, and holds two terms of the same sum. To the tiles it is like a float32 of a contraction
that is half as deep. Any two terms will do, as long as both operands choose alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import opweave as ow
from opweave.backend import (
    BFLOAT16,
    Axis,
    Index,
    Tensor,
    along,
    gather,
    hint,
    indices,
    offset_along,
    view_over,
)

_GROWTH = 4  # times the elements of an operand that its copy may have, where windows overlap


@ow.elementwise(name="pair", types=lambda *_: (BFLOAT16, BFLOAT16, np.int32))
def _pair(low: Any, high: Any) -> Any:
    return ((ow.to_bits(low) >> 16) & 0xFFFF) | ow.to_bits(high)


class _Stretch(NamedTuple):
    """Evenly spaced elements of an operand, which one axis walks through, or several that overlap."""

    stride: int
    extent: int
    position: Index


class Pairing(NamedTuple):
    """How one summed axis is halved."""

    axis: Axis
    by_halves: bool  # term k goes with the one half an axis further, and else with its neighbour

    @property
    def pairs(self) -> Axis:
        return Axis(self.axis.number, (self.axis.extent + 1) // 2)

    def applied(self, x: Tensor, offset: Index) -> tuple[Tensor, Index]:
        """Return the pairs of an operand in the order of its memory, and their offset."""
        stride, (start, stretches) = offset.terms[self.axis], _stretches(offset, self.axis)
        stretches.append(own := _Stretch(abs(stride), self.pairs.extent, along(self.pairs)))
        stretches.sort(key=lambda stretch: -hint(stretch.stride))
        axes = [Axis(-1 - n, stretch.extent) for n, stretch in enumerate(stretches)]
        rest = indices.number(start)
        for axis, stretch in zip(axes, stretches, strict=True):
            if stretch is own:
                first = along(axis) * (1 if self.by_halves else 2)
            else:
                rest += along(axis) * stretch.stride
        terms = first, first + (self.pairs.extent if self.by_halves else 1)
        views = (view_over(axes, rest + k * stride, indices.inside(k, self.axis.extent)) for k in terms)
        place = offset_along(axes).substitute({a: s.position for a, s in zip(axes, stretches, strict=True)})
        return _pair(*(gather(x, view) for view in views)), place


def pairing_for(operands: Sequence[Any], summed: Sequence[Axis]) -> Pairing | None:
    """Choose the first of the `summed` axes that wastes little. Each operand has a tensor and an offset."""
    if not all(operand.offset.affine for operand in operands):
        return None

    def fits(axis: Axis, operand: Any) -> bool:
        copied = math.prod(hint(s.extent) for s in _stretches(operand.offset, axis)[1]) * hint(axis.extent)
        return axis in operand.offset.terms and copied <= _GROWTH * hint(operand.tensor.size)

    found = [k for k in summed if (len(summed) > 1 or k.extent > 2) and all(fits(k, x) for x in operands)]
    axis = min(found, key=lambda k: hint(k.extent) in (3, 5, 7), default=None)
    # Halves are read as whole vectors, and neighbours keep a sweep's rows together.
    return axis and Pairing(axis, any(abs(hint(x.offset.terms[axis])) == 1 for x in operands))


def _stretches(offset: Index, without: Axis) -> tuple[int, list[_Stretch]]:
    """Return the lowest place that the other axes reach, and their stretches from the densest on."""
    start, found = offset.constant, list[_Stretch]()
    for axis, stride in sorted(offset.terms.items(), key=lambda term: abs(hint(term[1]))):
        if axis == without:
            continue
        position = along(axis)
        if stride < 0:
            start, stride = start + stride * (axis.extent - 1), -stride
            position = indices.number(axis.extent - 1) - position
        if found and stride % found[-1].stride == 0 and stride // found[-1].stride < found[-1].extent:
            last = found.pop()
            steps = stride // last.stride
            found.append(
                _Stretch(
                    last.stride, last.extent + steps * (axis.extent - 1), last.position + position * steps
                )
            )
        else:
            found.append(_Stretch(stride, axis.extent, position))
    return start, found
