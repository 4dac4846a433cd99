"""Finds matrices of scores: large tensors that come from shallow contractions and end in small results.

    s = q @ k.T;  p = exp(s - max(s, -1)) / ...;  y = p @ v;  dv = p.T @ dy

Any elementwise ops may lie between, so every spelling of a softmax is found, and its gradient with it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, Axis, Index, along, axes_of, offset_along, unravel
from opweave.graph.spec import normalize_axes
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import DOT, GATHER, broadcast_offset
from opweave.ir.program import Program
from opweave.modes import threshold

_LARGE, _SHORTEST = threshold(1 << 19, small=9), threshold(256, small=3)  # scores of one head; rows, columns
FLOATS = ("float32", "float64")
_DEEPEST = 256  # terms of a score that are cheap enough to compute twice


class Operand(NamedTuple):
    """A tensor, and the place in it for each point of the scores' axes."""

    tensor: Tensor
    offset: Index

    @property
    def key(self) -> tuple[int, Index]:
        """For comparing, since `==` on tensors goes element by element."""
        return self.tensor.serial, self.offset


class Product(NamedTuple):
    """A contraction that makes scores."""

    by_row: Operand
    by_column: Operand
    depth: Axis


class Mixture(NamedTuple):
    """A contraction of scores with another operand, over their columns or over their rows."""

    scores: Tensor
    other: Operand
    feature: Axis  # of `other` alone
    over_rows: bool
    row_axes: Sequence[Axis]  # those of the contraction that run through the rows of all heads
    last_axes: Sequence[Axis]  # its other parallel axes, in the order of a block's result


@dataclass
class Scores:
    """Connected scores. Each is seen in `shape`, whatever its own: any heads, then rows and columns."""

    shape: tuple[int, ...]
    matrices: set[Tensor] = field(default_factory=set)
    products: dict[Tensor, Product] = field(default_factory=dict)  # among the matrices
    statistics: set[Tensor] = field(default_factory=set)  # they have one element for each row
    mixtures: dict[Tensor, Mixture] = field(default_factory=dict)

    @property
    def axes(self) -> Sequence[Axis]:
        return axes_of(self.shape)

    @property
    def row(self) -> Axis:
        return self.axes[-2]

    @property
    def column(self) -> Axis:
        return self.axes[-1]

    def __contains__(self, node: Tensor) -> bool:
        return node in self.matrices or node in self.statistics or node in self.mixtures

    def own(self, node: Tensor) -> Operand:
        """Return a matrix or a statistic as an operand."""
        return Operand(node, offset_along(self.axes if node in self.matrices else self.axes[:-1]))

    def inputs_of(self, node: Tensor) -> list[Operand]:
        return broadcast_inputs(self.own(node))


def broadcast_inputs(operand: Operand) -> list[Operand]:
    place = unravel(operand.offset, operand.tensor.shape)
    return [Operand(x, broadcast_offset(x.shape, place)) for x in operand.tensor.inputs]


def find_scores(program: Program) -> Iterator[Scores]:
    seeds = [node for node in program.order if _may_make_scores(node)]
    if not seeds:
        return
    derived, readers = set(seeds), defaultdict(list)
    for node in program.order:
        for x in node.inputs:
            readers[x].append(node)
        if _keeps_places(node) and any(x in derived and x.size == node.size for x in node.inputs):
            derived.add(node)
    seen: set[Tensor] = set()
    for seed in (seed for seed in seeds if seed not in seen):
        scores, stack = Scores(seed.shape), [seed]
        while stack:
            if (node := stack.pop()) not in scores.matrices:
                scores.matrices.add(node)
                near = [x for x in readers[node] if x.op is not DOT] + [*node.inputs] * (node.op is not DOT)
                stack += [x for x in near if x in derived and x.size == node.size]
        seen |= scores.matrices
        if scores.matrices.isdisjoint(program.roots) and _complete(scores, program.order, readers):
            yield scores


def _may_make_scores(node: Tensor) -> bool:
    if node.op is not DOT or node.ndim < 2 or node.dtype not in FLOATS:
        return False
    rows, columns = map(hint, node.shape[-2:])
    shallow = hint(math.prod(node.attrs["summed"])) <= min(_DEEPEST, rows // 2, columns // 2)
    return shallow and rows * columns >= _LARGE and min(rows, columns) >= _SHORTEST


def _keeps_places(node: Tensor) -> bool:
    return node.op.kind == "elementwise" or is_reshape(node)


def is_reshape(node: Tensor) -> bool:
    if node.op is not GATHER or len(node.inputs) > 1 or node.size != node.inputs[0].size:
        return False
    view = node.attrs["view"]
    return view.guard == ALWAYS and view.offset == offset_along(axes_of(view.shape))


def _complete(scores: Scores, order: Sequence[Tensor], readers: Mapping[Tensor, Sequence[Tensor]]) -> bool:
    """Fill in what makes and reads the matrices. Say whether all of it can go a block of rows at a time."""
    for node in scores.matrices:
        if node.shape[-1] != scores.column.extent:
            return False
        if node.op is DOT:
            if (product := _as_product(scores, node)) is None:
                return False
            scores.products[node] = product
        for reader in (reader for reader in readers[node] if reader not in scores.matrices):
            if _reduces_rows(reader):
                scores.statistics.add(reader)
            elif reader.op is DOT and (mixture := _as_mixture(scores, reader)):
                scores.mixtures[reader] = mixture
            else:
                return False
    _add_derived_statistics(scores, order)
    return bool(scores.statistics and scores.mixtures)


def _reduces_rows(node: Tensor) -> bool:
    if node.op.kind != "reduction" or len(node.inputs) > 1 or node.specs is not None:
        return False
    return tuple(normalize_axes(node.attrs["axis"], node.inputs[0].ndim)) == (node.inputs[0].ndim - 1,)


def _add_derived_statistics(scores: Scores, order: Sequence[Tensor]) -> None:
    """Take in the arithmetic on the way from a row's reduction back to the matrices, such as `1 / total`."""
    rows, derived = math.prod(scores.shape[:-1]), set(scores.statistics)
    for node in order:
        if _keeps_places(node) and node.size == rows and not derived.isdisjoint(node.inputs):
            derived.add(node)
    stack = [x for node in scores.matrices for x in node.inputs]
    while stack:
        if (node := stack.pop()) in derived and node not in scores.statistics:
            scores.statistics.add(node)
            stack += node.inputs


def _flattened(axes: Sequence[Axis]) -> tuple[Axis, dict[Axis, Index]]:
    """Return one axis that runs through all of these, and each in terms of it."""
    extents = [axis.extent for axis in axes]
    whole = Axis(-1, math.prod(extents))
    return whole, dict(zip(axes, unravel(along(whole), extents), strict=True))


def _as_product(scores: Scores, node: Tensor) -> Product | None:
    axes = axes_of(node.shape + node.attrs["summed"])
    depth, point = _flattened(axes[node.ndim :])
    point.update(zip(axes, unravel(scores.own(node).offset, node.shape), strict=False))
    operands = [
        Operand(x, at.substitute(point)) for x, at in zip(node.inputs, node.attrs["offsets"], strict=True)
    ]
    left, right = sorted(operands, key=lambda operand: scores.column in operand.offset.axes)
    if scores.column in left.offset.axes or scores.row in right.offset.axes:
        return None
    return Product(left, right, depth) if scores.matrices.isdisjoint(node.inputs) else None


def _as_mixture(scores: Scores, node: Tensor) -> Mixture | None:
    pairs = map(Operand, node.inputs, node.attrs["offsets"])
    (other, at), (matrix, offset) = sorted(pairs, key=lambda operand: operand.tensor in scores.matrices)
    if other in scores.matrices or not offset.affine:
        return None
    axes = [axis for axis in axes_of(node.shape + node.attrs["summed"]) if axis.extent != 1]
    through = sorted((axis for axis in axes if axis in offset.axes), key=lambda a: -hint(offset.terms[a]))
    extents = [axis.extent for axis in through]
    if (
        offset != offset_along(through)
        or math.prod(extents) != matrix.size
        or extents[-1] != matrix.shape[-1]
    ):
        return None
    (*rows, column), features = through, [axis for axis in axes if axis not in through]
    feature, point = _flattened(features)
    point.update(zip(through, unravel(offset_along(scores.axes), extents), strict=True))
    operand, summed = Operand(other, at.substitute(point)), {a for a in axes if a.number >= node.ndim}
    if summed == {column} and scores.row not in operand.offset.axes:
        return Mixture(matrix, operand, feature, False, rows, features)
    if not summed <= set(rows) or scores.column in operand.offset.axes:
        return None
    within = 1  # rows that lie together and are all summed
    while rows and rows[-1] in summed:
        within *= rows.pop().extent
    return (
        None
        if within % scores.row.extent
        else Mixture(matrix, operand, feature, True, rows, [column, *features])
    )
