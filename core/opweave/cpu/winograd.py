"""Winograd's F(2, 3) for any product that slides three taps along an axis: four multiplications for six.

    m0 = (d0 - d2) * g0      m1 = (d1 + d2) * (g0 + g1 + g2) / 2      y0 = m0 + (m1 + m2)
    m3 = (d1 - d3) * g2      m2 = (d2 - d1) * (g0 - g1 + g2) / 2      y1 = m1 - (m2 + m3)

Each result is made only of inputs that it reads anyway, so its rounding error stays on their scale, which
is not so for the larger variants. Infinities would turn into NaN: the result is marked `FINITE`, and a step
in which that fails runs again on direct products.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave.graph import indices
from opweave.graph.indices import Axis, Index, along, axes_of, offset_along, ravel, unravel
from opweave.graph.leaves import constant
from opweave.graph.tensor import Tensor
from opweave.kinds.primitives import (
    DOT,
    FINITE,
    GATHER,
    SCATTER,
    View,
    dot,
    filled,
    gather,
    reshaped,
    view_over,
)

Matrix = Sequence[Sequence[float]]
_DATA = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_TAPS = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
# The same sum with the taps as its result, as in a filter's gradient.
_PAIRS = ((1, 0), (1, 1), (1, -1), (0, 1))
_TAP_GRADIENTS = ((1, 0.5, 0.5, 0), (0, 0.5, -0.5, 0), (0, 0.5, 0.5, -1))
_LARGE = 1 << 23  # multiplications
_REUSE = 100  # multiplications for each element of the operands and the result, at which the transforms pay


@dataclass(frozen=True)
class _Operand:
    tensor: Tensor
    index: list[Index]

    def dimension(self, *axes: Axis) -> int | None:
        """The one dimension that these axes index, if they step through it by ones and nothing else does."""
        found = [d for d, index in enumerate(self.index) if not index.axes.isdisjoint(axes)]
        if len(found) != 1 or not all(index.affine for index in self.index):
            return None
        terms = self.index[found[0]].terms
        return found[0] if terms.keys() == set(axes) and all(abs(f) == 1 for f in terms.values()) else None


class _Sliding(NamedTuple):
    """`data` is read at `places + taps`. `other` has the taps, or in a filter's gradient the places."""

    data: _Operand
    other: _Operand
    taps: Axis
    places: Axis
    forward: bool


def has_shortcut(node: Tensor) -> bool:
    return _sliding(node) is not None


def fewer_multiplications(node: Tensor) -> Tensor | None:
    found = _sliding(node)
    return None if found is None else _transformed(node, *found)


def _sliding(node: Tensor) -> _Sliding | None:
    if node.op is not DOT or node.dtype != np.float32 or any("reader" in x.attrs for x in node.inputs):
        return None
    terms = math.prod(node.shape + node.attrs["summed"])
    if terms < max(_LARGE, _REUSE * sum(x.size for x in (*node.inputs, node))):
        return None
    operands = [
        _Operand(x, unravel(o, x.shape)) for x, o in zip(node.inputs, node.attrs["offsets"], strict=True)
    ]
    for data, other in (operands, operands[::-1]):
        for index in (index for index in data.index if index.affine and len(index.terms) == 2):
            taps, places = sorted(index.terms, key=lambda axis: axis.extent)
            forward = places.number < node.ndim <= taps.number
            backward = taps.number < node.ndim <= places.number and index.terms[taps] == 1
            own, foreign = (taps, places) if forward else (places, taps)
            if (
                (forward or backward)
                and (taps.extent, index.terms[places]) == (3, 1)
                and places.extent not in (3, 5)  # the last pair would be half empty
                and None not in (data.dimension(taps, places), other.dimension(own))
                and along(own) in other.index
                and not any(foreign in i.axes for i in other.index)
            ):
                return _Sliding(data, other, taps, places, forward)
    return None


def _transformed(
    node: Tensor, data: _Operand, other: _Operand, taps: Axis, places: Axis, forward: bool
) -> Tensor:
    axes = axes_of(node.shape + node.attrs["summed"])
    pair, term = Axis(len(axes), math.ceil(places.extent / 2)), Axis(len(axes) + 1, 4)
    sliding: Any = data.dimension(taps, places)
    flipped = data.index[sliding].terms[taps] < 0
    a = _combined(node, data, sliding, data.index[sliding].bounds[0], pair, term, _DATA)
    if forward:
        matrix = [row[::-1] if flipped else row for row in _TAPS]
        b = _combined(node, other, other.dimension(taps), 0, Axis(-1, 1), term, matrix)
    else:
        b = _combined(node, other, other.dimension(places), 0, pair, term, _PAIRS, end=places.extent)
    replaced = {places: [pair, term], taps: []} if forward else {places: [pair], taps: [term]}
    kept, summed = (
        [new for axis in part for new in replaced.get(axis, [axis])]
        for part in (axes[: node.ndim], axes[node.ndim :])
    )
    offsets = [view_over(kept + summed, ravel(x.index, x.tensor.shape)).offset for x in (a, b)]
    products = dot(
        a.tensor, b.tensor, [axis.extent for axis in kept], [axis.extent for axis in summed], offsets
    )
    if not forward:
        whole = _Operand(products, [along(axis) for axis in axes_of(products.shape)])
        result = _combined(node, whole, taps.number, 0, Axis(-1, 1), taps, _TAP_GRADIENTS).tensor
        return FINITE.apply((reshaped(result, node.shape),), {})
    half = Axis(len(axes) + 2, 2)
    order = [half if axis == term else axis for axis in kept]
    m = [
        gather(products, view_over(order, offset_along(kept).substitute({term: along(half) + n})))
        for n in range(3)
    ]
    sign = constant(np.reshape([1, -1], [2 if axis == half else 1 for axis in order]), node.dtype)
    result = FINITE.apply((m[0] + sign * (m[1] + m[2]),), {})
    even = [2 * pair.extent if axis == places else axis.extent for axis in axes[: node.ndim]]
    return gather(result, View(node.shape, ravel([along(axis) for axis in axes[: node.ndim]], even)))


def _combined(
    reader: Tensor,
    x: _Operand,
    dimension: Any,
    start: int,
    pair: Axis,
    term: Axis,
    matrix: Matrix,
    end: int | None = None,
) -> _Operand:
    """`x` with one dimension as (pair, term): that row of `matrix` times those from `start + 2*pair` on."""
    before, size, after = (
        x.tensor.shape[:dimension],
        x.tensor.shape[dimension],
        x.tensor.shape[dimension + 1 :],
    )
    shape, whole = (*before, pair.extent, *after), (*before, pair.extent, len(matrix), *after)
    point = [along(axis) for axis in axes_of(shape)]
    outer, at, inner = point[:dimension], point[dimension], point[dimension + 1 :]

    def element(n: int) -> Tensor:
        place = at * 2 + (start + n)
        view = View(shape, ravel([*outer, place, *inner], x.tensor.shape), indices.inside(place, end or size))
        # Marked with its reader, so that it is not shared with another product, and kept for it.
        return GATHER.apply((x.tensor,), {"view": view, "fill": 0, "reader": reader.serial})

    result = filled(whole, 0, x.tensor.dtype)
    for number, row in enumerate(matrix):
        (first, n), *others = sorted(((factor, n) for n, factor in enumerate(row) if factor), reverse=True)
        value = element(n) if first == 1 else element(n) * first
        for factor, n in others:
            scaled = element(n) if abs(factor) == 1 else element(n) * abs(factor)
            value = value + scaled if factor > 0 else value - scaled
        view = View(shape, ravel([*outer, at, indices.number(number), *inner], whole))
        result = SCATTER.apply((result, value), {"view": view, "mode": "set", "reader": reader.serial})
    return _Operand(result, [*x.index[:dimension], along(pair), along(term), *x.index[dimension + 1 :]])
