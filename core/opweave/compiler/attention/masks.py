"""Proves that the scores which a mask hides change no result, by following their ranges through the ops.

    where(False, s, -inf) = -inf;   exp(-inf - peak) = 0;   0 * (dp - correction) = 0;   0 @ v = 0

That holds only while operands are finite and modest, so a proof comes with bounds to check at run time.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opweave.compiler.attention.scores import FLOATS, Operand, Scores, is_reshape
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import uniform_value
from opweave.registry import core_ops

_MODEST = 2.0**28  # small beside the -1e9 that some programs hide scores with
_HIDES = -1e30  # an added mask at most this
_UNDERFLOWS = -800  # the exponential of less is 0 in any dtype


class Range(NamedTuple):
    """Of a value that is neither NaN nor +inf."""

    low: float
    high: float


_ZERO, _ONE, _EITHER, _ANY = Range(0, 0), Range(1, 1), Range(0, 1), Range(-_MODEST, _MODEST)


class Mask(NamedTuple):
    operand: Operand
    hiding: Range  # its values where it hides a score

    def shows(self) -> Tensor:
        x = self.operand.tensor
        return (x if self.hiding == _ZERO else ~x) if x.dtype == bool else ~(x <= self.hiding.high)


class Bound(NamedTuple):
    operand: Operand
    range: Range
    of_reciprocal: bool = False

    def holds(self, x: Tensor) -> Tensor:
        x = 1 / x if self.of_reciprocal else x
        return (x >= self.range.low) & (x <= self.range.high)


def masks_of(scores: Scores, nodes: Sequence[Tensor]) -> tuple[list[Mask], list[Bound]]:
    """Return each mask whose hidden scores `nodes` can do without, and what that assumes."""
    masks, bounds = [], {}
    for mask in {m.operand.key: m for node in nodes for m in _candidates(scores, node)}.values():
        proof = _Proof(scores, mask)
        if all(map(proof.passes, nodes)):
            masks.append(mask)
            bounds.update({(bound.operand.key, *bound[1:]): bound for bound in proof.bounds})
    return masks, list(bounds.values())


def has_mask(scores: Scores) -> bool:
    return any(any(_candidates(scores, node)) for node in scores.matrices)


def _candidates(scores: Scores, node: Tensor) -> Iterator[Mask]:
    if node not in scores.matrices or node.op not in (core_ops.where, core_ops.add):
        return
    for position, operand in enumerate(scores.inputs_of(node)):
        if operand.tensor in scores or scores.column not in operand.offset.axes:
            continue
        if node.op is core_ops.add and node.dtype in FLOATS:
            yield Mask(operand, Range(-math.inf, _HIDES))
        elif node.op is core_ops.where and position == 0 and operand.tensor.dtype == bool:
            for hiding, fill in zip((_ONE, _ZERO), map(uniform_value, node.inputs[1:]), strict=True):
                if isinstance(fill, float) and fill < 0:
                    yield Mask(operand, hiding)


class _Proof:
    def __init__(self, scores: Scores, mask: Mask) -> None:
        self.scores, self.mask = scores, mask
        self.bounds: list[Bound] = []
        self._ranges: dict[Tensor, Range | None] = {}  # of the hidden scores; None if they may be anything

    def passes(self, node: Tensor) -> bool:
        """Take the next node, and say whether it is still true that no result needs the hidden scores."""
        scores = self.scores
        if node in scores.matrices:
            self._ranges[node] = self._range(node)
            return True
        if mixture := scores.mixtures.get(node):
            return self._assumed(mixture.other) is not None and self._ranges[mixture.scores] == _ZERO
        if node.op.kind != "reduction":
            return True
        found = self._ranges[node.inputs[0]]
        if node.op is core_ops.max and found:
            return found.high == -math.inf or (
                found.high < -2 * _MODEST and bool(self._assumed(scores.own(node)))
            )
        return node.op is core_ops.sum and found == _ZERO

    def _assumed(self, operand: Operand, assumed: Range = _ANY, *, reciprocal: bool = False) -> Range | None:
        x = operand.tensor
        if x.dtype not in ("bool", *FLOATS) or (reciprocal and x in self.scores.matrices):
            return None
        if x in self.scores.matrices:
            return self._ranges[x]
        if (value := uniform_value(x)) is not None:
            return _hull([1 / value if value else math.nan] if reciprocal else [value], np.dtype(float))
        if operand.key == self.mask.operand.key and not reciprocal:
            return self.mask.hiding
        if x.dtype == bool:
            return _negated(self.mask.hiding) if _are_opposite(operand, self.mask.operand) else _EITHER
        self.bounds.append(Bound(operand, assumed, reciprocal))
        return assumed

    def _range(self, node: Tensor) -> Range | None:
        if is_reshape(node):
            return self._ranges[node.inputs[0]]
        if product := self.scores.products.get(node):
            both = _combined(
                operator.mul, node, self._assumed(product.by_row), self._assumed(product.by_column)
            )
            return _combined(operator.mul, node, both, Range(0, product.depth.extent))
        operands = self.scores.inputs_of(node)
        if node.op is core_ops.divide:
            factors = self._assumed(operands[0]), self._assumed(operands[1], reciprocal=True)
            return _combined(operator.mul, node, *factors)
        masks = {mask.operand.key for mask in _candidates(self.scores, node)}
        ranges = [self._assumed(x, Range(-math.inf, _MODEST) if x.key in masks else _ANY) for x in operands]
        return _elementwise(node, *ranges)


def _are_opposite(a: Operand, b: Operand) -> bool:
    pairs = ((a.tensor, b.tensor), (b.tensor, a.tensor))
    negated = any(
        x.op in (core_ops.logical_not, core_ops.bitwise_invert) and x.inputs[0] is y for x, y in pairs
    )
    return negated and a.offset == b.offset and b.tensor.dtype == bool


def _negated(truth: Range) -> Range:
    return Range(1 - truth.high, 1 - truth.low)


def _elementwise(node: Tensor, *ranges: Range | None) -> Range | None:
    first, last = ranges[0], ranges[-1]
    arithmetic = {
        core_ops.add: operator.add,
        core_ops.subtract: operator.sub,
        core_ops.multiply: operator.mul,
    }
    if node.op in arithmetic:
        return _combined(arithmetic[node.op], node, first, last)
    if node.op is core_ops.negative:
        return _combined(operator.sub, node, _ZERO, first)
    if node.op is core_ops.exp:
        return _ZERO if first and first.high < _UNDERFLOWS else None
    if node.op is core_ops.where:
        sides = [ranges[1]] if first == _ONE else [last] if first == _ZERO else ranges[1:]
        return _hull([end for side in sides for end in side or [math.nan]], node.dtype)
    if node.op is core_ops.equal and first and last and (first.high < last.low or last.high < first.low):
        return _ZERO
    if node.op is core_ops.not_equal and first and node.inputs[0] is node.inputs[1]:  # it is no NaN
        return _ZERO
    if (node.op is core_ops.logical_or or getattr(node.op, "casts", False)) and first == last == _ZERO:
        return _ZERO
    return _EITHER if node.dtype == bool else None


def _combined(
    function: Callable[[float, float], float], node: Tensor, a: Range | None, b: Range | None
) -> Range | None:
    return a and b and _hull([function(x, y) for x in a for y in b], node.dtype)


def _hull(ends: Sequence[float], dtype: np.dtype) -> Range | None:
    most = float(np.finfo(dtype).max) / 2 if dtype in FLOATS else math.nan
    if not all(end < most for end in ends):
        return None
    return Range(min(ends) if min(ends) > -most else -math.inf, max(ends))
