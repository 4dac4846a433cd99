"""Blocks of a tensor at starts that may be fed: XLA's gather, dynamic slice, and their scatters.

All ops here share the attributes of `blocks`, which say where each element of the result lies in `x`.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import opweave as ow
from opweave import Operand, Sample, Tensor


@ow.index_map
def blocks(x: Operand, starts: Sequence[Operand], *, shape: Any, layout: Any, fill: Any = None) -> Any:
    """A view of `x` with fixed strides, moved along some axes by tensors of `starts`.

    `layout` is `(origin, strides, batch, moved)`. Along axis `a` of `x`, the result's `index` lies at
    `origin[a] + dot(strides[a], index)`. For each tensor of starts, `moved` has an axis and the highest start
    that fits it, and the result's axes `batch` say which start is added. One that does not fit is clipped,
    or gives `fill` if there is one.
    """
    origin, strides, batch, moved = layout

    def element(*index: Any) -> Any:
        source = [
            sum((i * stride for i, stride in zip(index, row, strict=True) if stride), first)
            for first, row in zip(origin, strides, strict=True)
        ]
        conditions = []
        for table, (axis, highest) in zip(starts, moved, strict=True):
            start = table[[index[k] for k in batch]]
            # Clipping also shows the compiler that the block is in range, so that it checks nothing.
            source[axis] = source[axis] + start.clip(0, highest)
            conditions += [start >= 0, start <= highest]
        found = x[source]
        for condition in () if fill is None else conditions:
            found = found.where(condition, fill)
        return found

    return shape, element


@ow.composite(moves=True)
def promised_blocks(x: Tensor, starts: Sequence[Tensor], *, shape: Any, layout: Any) -> Tensor:
    """`blocks` at clipped starts. As in JAX, the reverse gradient leaves out those that did not fit."""
    return blocks(x, starts, shape, layout)


@promised_blocks.gradient
def _(dy: Tensor, _y: Tensor, x: Tensor, starts: Sequence[Tensor], *, shape: Any, layout: Any) -> Any:
    return blocks.adjoint(x, dy, starts, shape, layout, 0), None


@promised_blocks.tangent
def _(tangents: Any, _y: Tensor, _x: Tensor, starts: Sequence[Tensor], *, shape: Any, layout: Any) -> Tensor:
    return promised_blocks(tangents[0], starts, shape, layout)


@ow.composite(moves=True)
def overwrite(x: Tensor, values: Tensor, starts: Sequence[Tensor], *, layout: Any, drop: bool) -> Tensor:
    """`x` with `values` in the place of `blocks` that do not overlap, so that no gradient asks which won."""
    return blocks.set_into(x, values, starts, values.shape, layout, 0 if drop else None)


@overwrite.gradient
def _(
    dy: Tensor, _y: Tensor, _x: Tensor, values: Tensor, starts: Sequence[Tensor], *, layout: Any, drop: bool
) -> Any:
    outside = overwrite(dy, ow.zeros_like(values, dy.dtype), starts, layout, drop)
    return outside, blocks(dy, starts, values.shape, layout, 0 if drop else None), None


_PAIRS = (0,), ((0, 1),), (0,), ((0, 3),)  # the layout of two neighbours in a vector of five


@blocks.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, starts = rng.normal(size=5), [np.array([2, 4, -1])]
    yield Sample(x, starts, shape=(3, 2), layout=_PAIRS, expect=np.array([x[2:4], x[3:], x[:2]]))
    yield Sample(x, starts, shape=(3, 2), layout=_PAIRS, fill=7, expect=np.array([x[2:4], [7, 7], [7, 7]]))


@promised_blocks.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x = rng.normal(size=5)
    yield Sample(x, [np.array([2, 1])], shape=(2, 2), layout=_PAIRS, expect=np.array([x[2:4], x[1:3]]))


@overwrite.samples
def _(rng: np.random.Generator) -> Iterator[Sample]:
    x, values = rng.normal(size=5), rng.normal(size=(2, 2))
    yield Sample(
        x, values, [np.array([4, 1])], layout=_PAIRS, drop=True, expect=np.r_[x[0], values[1], x[3:]]
    )
