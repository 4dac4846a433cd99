"""Chooses the axis of a nest that lies across the vector lanes, and how many lanes there are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opweave.backend import (
    Access,
    Apply,
    Axis,
    Load,
    Nest,
    Reduce,
    Step,
    arithmetic_cost,
    at_most,
    hint,
    is_complex,
    is_inexact,
    largest,
    part_count,
    threshold,
)
from opweave_cpu.codegen.points import SPECIALISED
from opweave_cpu.codegen.strides import is_short
from opweave_cpu.target import target

_DEAR = 6  # cycles of arithmetic
_DEAR_EPILOGUE, _MANY_RESULTS = threshold(_DEAR, small=1), threshold(256, small=4)
_SHORT = 24  # steps; longer bodies hide the latency of a reduction themselves


class Layout(NamedTuple):
    along: Axis | None  # the axis across the lanes
    lanes: int
    across: Axis | None  # an axis along which some loads are contiguous, to be transposed in blocks
    cycles: float  # a guess, for the whole nest
    shuffles: bool = False  # short strides are compiled in


def choose_layout(nest: Nest) -> Layout:
    sizes = [
        s.dtype.itemsize // part_count(s.dtype)
        for s in nest.steps
        if s.dtype is not None and is_inexact(s.dtype)
    ]
    sizes = sizes or [s.dtype.itemsize for s in nest.steps if s.dtype is not None]
    lanes = target().vector_bytes // max([4, *sizes])
    arithmetic = _arithmetic(nest)
    options = [Layout(None, 1, None, hint(nest.points) * (arithmetic + 1))]
    options += [
        _layout(nest, axis, lanes, arithmetic, shuffles=shuffles)
        for axis in nest.axes
        if _may_lie_across_lanes(nest, axis)
        for shuffles in (False, True)[: 1 + (hint(nest.points) >= SPECIALISED // 2)]
    ]
    best = min(reversed(options), key=lambda layout: layout.cycles)
    if (
        best.along
        and not best.across
        and hint(nest.points) >= SPECIALISED
        and lanes > 4
        and at_most(best.along.extent, lanes // 2)
    ):
        # A masked access still pays for every cache line that its whole vector touches.
        return best._replace(lanes=max(4, 1 << (largest(best.along.extent) - 1).bit_length()))
    if best.along is None or best.across or best.shuffles or hint(nest.points) < SPECIALISED:
        return best
    # Several vectors side by side hide the latency of a reduction's steps, or of a long formula.
    short = nest.reduction_axes and len(nest.steps) <= _SHORT
    long = is_long_formula(nest)
    extent = best.along.extent
    roomy = target().registers > 16 or (not long and len(nest.reducers) <= 1)
    for wide in (4 * lanes, 2 * lanes)[not roomy :] if short or long else ():
        if hint(extent) >= 4 * wide or (
            extent % wide == 0 and (long or best.along not in nest.reduction_axes)
        ):
            return best._replace(lanes=wide)
    return best


def is_long_formula(nest: Nest) -> bool:
    """Say whether a nest's steps wait for each other, and several vectors of them fit the registers."""
    return _DEAR <= _arithmetic(nest) <= 8 * _DEAR


def has_a_dear_scalar_epilogue(nest: Nest, layout: Layout) -> bool:
    """With the lanes along a reduction, the steps after it take one result at a time."""
    if layout.along not in nest.reduction_axes:
        return False
    results = math.prod(hint(axis.extent) for axis in nest.parallel_axes)
    epilogue = sum(_cost(nest.steps[number]) for number in nest.epilogue)
    body = hint(nest.points) / max(results, 1) / layout.lanes * (_arithmetic(nest) - epilogue)
    return results >= _MANY_RESULTS and epilogue >= _DEAR_EPILOGUE and 4 * epilogue > body


def _arithmetic(nest: Nest) -> float:
    return sum(map(_cost, nest.steps))


def _cost(step: Step) -> float:
    return (arithmetic_cost(step.function.function) if isinstance(step, Apply) else 1) / 3


def _may_lie_across_lanes(nest: Nest, axis: Axis) -> bool:
    if axis in nest.reduction_axes:
        return axis.extent > 0 and not nest.scan
    # Two lanes must never write one place, and writes that may collide keep their order.
    return all(
        store.offset.stride(axis)
        and (store.adds or store.offset.distinct(nest.parallel_axes) or axis == nest.axes[-1])
        for store in nest.stores.values()
    )


def _layout(nest: Nest, axis: Axis, lanes: int, arithmetic: float, *, shuffles: bool) -> Layout:
    strides = [(a, a.offset.stride(axis)) for a in nest.accesses]
    apart = [(a, stride and stride * part_count(a.buffer.dtype)) for a, stride in strides if stride != 0]
    short = [(a, stride or 0) for a, stride in apart if shuffles and is_short(stride)]
    scattered = [a for a, stride in apart if stride != 1 and not (short and is_short(stride))]
    across = None if short else _transposable(nest, axis, scattered)
    each = 4 * max(1, lanes / hint(across.extent)) if across else 3 * lanes
    moves = each * len(scattered) + sum(abs(stride) * _shuffling(a, axis) for a, stride in short)
    rows = hint(nest.points) / max(hint(axis.extent), 1)
    cycles = rows * (
        math.ceil(hint(axis.extent) / lanes) * (arithmetic + 1 + moves) + (hint(axis.extent) > lanes)
    )
    if axis in nest.reduction_axes:
        combining = sum(arithmetic_cost(s.combine.function) for s in nest.steps if isinstance(s, Reduce))
        cycles += (6 + min(2 * combining, 16)) * math.prod(hint(other.extent) for other in nest.parallel_axes)
    return Layout(axis, lanes, across, cycles, shuffles=bool(short))


def _shuffling(access: Access, axis: Axis) -> float:
    """Guess the cycles for each vector of memory that a strided access touches. A mask is shuffled too."""
    return (1.5 if access.writes else 0.75) + 1.5 * (axis in access.guard.axes)


def _transposable(nest: Nest, axis: Axis, scattered: Sequence[Access]) -> Axis | None:
    """Return an axis along which all of the accesses are contiguous, if they are plain loads."""
    loads = sum(isinstance(step, Load) and step.offset.stride(axis) not in (0, 1) for step in nest.steps)
    if (
        nest.reduction_axes
        or not 0 < loads == len(scattered)
        or any(is_complex(a.buffer.dtype) for a in scattered)
    ):
        return None
    contiguous = (b for b in nest.axes if b != axis and all(a.offset.stride(b) == 1 for a in scattered))
    return max((b for b in contiguous if hint(b.extent) > 2), key=lambda b: hint(b.extent), default=None)
