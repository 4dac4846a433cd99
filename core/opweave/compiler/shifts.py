"""Writes a tensor that is put together from shifted parts of others, as by `roll`, as elementwise work.

    scatter(scatter(0, x[-1:]), x[:-1])   ->   (x[i - 1] if i >= 1 else 0) + (x[i + n - 1] if i == 0 else 0)

The parts then need no copies, and a stencil becomes one kernel with masked loads.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from opweave.compiler.rules import rule_rewriter
from opweave.dtypes import is_float
from opweave.graph import indices
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, Index, along, axes_of, unravel
from opweave.graph.source_info import At
from opweave.graph.tensor import Tensor
from opweave.ir.collisions import never_meet
from opweave.ir.primitives import GATHER, SCATTER, View, filled, gather, scatter_chain, uniform_value
from opweave.ir.program import Program
from opweave.registry import core_ops

_MOST_PARTS = 16


def inline_shifts(program: Program) -> Program:
    order, rewriter = program.order, rule_rewriter()
    readers, seen = program.readers(order), set[Tensor]()
    for node in reversed(order):
        if (
            node.op is SCATTER
            and node not in seen
            and (found := _as_elementwise(node, readers, seen)) is not None
        ):
            rewriter.replaced[node] = found
    return rewriter.program(program) if rewriter.replaced else program


class _Part(NamedTuple):
    """A scatter that moves a box of a tensor of its own shape."""

    link: Tensor
    source: Tensor
    shift: tuple[int, ...]  # from a place in the result to that in the source
    guard: Index  # of the places in the box

    @property
    def distance(self) -> int:
        return indices.ravel(list(map(indices.number, self.shift)), self.link.shape).constant

    def read(self, fill: float) -> Tensor:
        """Even under a mask, a load far outside its tensor is slow. So outer indices are kept in range."""
        *outer, last = (
            along(axis) + by for axis, by in zip(axes_of(self.link.shape), self.shift, strict=True)
        )
        sizes = (indices.number(size - 1) for size in self.link.shape)
        kept = [indices.minimum(indices.maximum(index, indices.ZERO), next(sizes)) for index in outer]
        view = View(self.link.shape, indices.ravel([*kept, last], self.link.shape), self.guard)
        return gather(self.source, view, fill=fill)


def _as_elementwise(node: Tensor, readers: Counter[Tensor], seen: set[Tensor]) -> Tensor | None:
    result, links = scatter_chain(
        node, lambda link: (link is node or readers[link] == 1) and bool(_part(link))
    )
    seen.update(links)
    if len(links) > _MOST_PARTS or 2 * hint(_size(links)) < hint(node.size):
        return None
    while links:
        count = next((n for n in range(1, len(links) + 1) if _size(links[:n]) == node.size), 1)
        modes = {link.attrs["mode"] for link in links[:count]}
        whole = _size(links[:count]) == node.size and len(modes) == 1 and never_meet(links[:count])
        run, links = links[: count if whole else 1], links[count if whole else 1 :]
        parts = [part for link in run if (part := _part(link))]
        with At(run[-1].info):
            value = _joined(parts) if whole else parts[0].read(0.0)
            if run[0].attrs["mode"] == "add":
                result = value if uniform_value(result) == 0 else result + value
            elif whole:
                result = value
            else:
                inside = gather(
                    filled((), True, bool), View(node.shape, indices.ZERO, parts[0].guard), fill=False
                )
                result = core_ops.where(inside, value, result)
    return result


def _size(links: Sequence[Tensor]) -> int:
    return sum(link.inputs[1].size for link in links)


def _joined(parts: Sequence[_Part]) -> Tensor:
    """Return the tensor that these parts fill. If they are whole rows of one source, it is a single view."""
    source, axes = parts[0].source, axes_of(parts[0].link.shape)
    if all(part.source is source and axes[-1] not in part.guard.axes for part in parts):
        moved = indices.combination((part.guard, part.distance) for part in parts)
        rows = indices.maximum(
            indices.offset_along(axes).substitute({axes[-1]: indices.ZERO}) + moved, indices.ZERO
        )
        start = indices.minimum(
            rows, indices.number(source.size - axes[-1].extent)
        )  # which shows it is in range
        return gather(source, View(source.shape, start + along(axes[-1])))
    return functools.reduce(core_ops.add, (part.read(-0.0) for part in parts))  # x + -0.0 is x, even for -0.0


def _part(link: Tensor) -> _Part | None:
    values, view = link.inputs[1], link.attrs["view"]
    if values.op is not GATHER or not (view.plain and values.attrs["view"].plain and is_float(link.dtype)):
        return None
    if values.inputs[0].shape != link.shape or values.ndim != link.ndim or not link.ndim:
        return None
    box = axes_of(values.shape)
    sides = (unravel(offset, link.shape) for offset in (view.offset, values.attrs["view"].offset))
    to, source = ([index - along(axis) for index, axis in zip(side, box, strict=True)] for side in sides)
    if any(start.terms for start in (*to, *source)):
        return None
    within = map(indices.inside, map(Index.__sub__, map(along, axes_of(link.shape)), to), values.shape)
    shift = tuple(origin.constant - start.constant for origin, start in zip(source, to, strict=True))
    return _Part(link, values.inputs[0], shift, functools.reduce(indices.minimum, within, ALWAYS))
