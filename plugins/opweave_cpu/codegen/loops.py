"""The loops of every kernel but a contraction's: elementwise work, gathers, scatters and reductions.

for the parallel axes, the one across the lanes last:
    states = start
    for the reduction axes, the one across the lanes last:
        steps; states = combine(states, ...)
    combine the lanes, if a reduction axis lay across them; the steps that read the states
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from opweave.backend import Access, Axis, Load, Nest, hint
from opweave_cpu.codegen import numbers
from opweave_cpu.codegen.kernel import KernelCode
from opweave_cpu.codegen.layouts import Layout
from opweave_cpu.codegen.numbers import Number
from opweave_cpu.codegen.points import Points, is_short_axis
from opweave_cpu.codegen.reductions import UNROLLED_STEPS, Reductions
from opweave_cpu.codegen.strides import MAX_STRIDE
from opweave_cpu.llvm.code import Value, vector


def write_loops(code: KernelCode, nest: Nest, layout: Layout, split: Axis | None) -> None:
    points = Points(code, nest, layout.along, layout.lanes, split)
    points.shuffles = layout.shuffles

    def ordered(axes: Sequence[Axis]) -> list[Axis]:
        """The axis across the lanes goes last, but for short ones that share its cache lines."""
        inner = axes[axes.index(layout.along) + 1 :] if layout.shuffles and layout.along in axes else []
        inner = inner if math.prod(hint(axis.extent) for axis in inner) <= MAX_STRIDE else []
        return sorted(axes, key=lambda axis: (axis in inner, axis == layout.along, axis == layout.across))

    parallel, reduced = ordered(nest.parallel_axes), ordered(nest.reduction_axes)
    backwards = nest.scan and nest.scan.reverse
    if layout.shuffles:
        short = [
            axis
            for axis in nest.axes
            if axis not in (layout.along, split) and is_short_axis(axis, MAX_STRIDE)
        ]
        points.unrolled.update(
            axis
            for axis in short[-1:]
            if axis.extent * len(nest.steps) <= 2 * UNROLLED_STEPS and not backwards
        )
    if layout.along and layout.across:
        loads = {n: step for n, step in enumerate(nest.steps) if isinstance(step, Load)}
        turned = {n: load for n, load in loads.items() if load.offset.stride(layout.along) not in (0, 1)}
        points.given = set(turned)
        points.advance()
        points.nested(parallel[:-2], lambda: _transposing(points, turned, parallel[-2], parallel[-1]))
    else:
        points.advance()
        points.nested(parallel, lambda: Reductions(points).run(reduced))
    points.require_all_stored()


def _transposing(points: Points, loads: Mapping[int, Load], across: Axis, along: Axis) -> None:
    """Loop over square blocks, in which `loads` are read along `across` and turned over."""
    code, lanes = points.code, points.lanes
    start, stop = points.span(across)
    with code.loop(start, stop, lanes, runs=True) as corner:
        end = (corner + lanes).minimum(stop)

        def block() -> None:
            turned = {number: _turned(points, load, across, corner, end) for number, load in loads.items()}
            with code.loop(corner, end, runs=True) as index, points.at({across: index}):
                for number, place in turned.items():
                    dtype = points.types[number]
                    type = vector(lanes, numbers.memory_type(dtype))
                    row = code.load(type, code.element(place, type, index - corner))
                    points.known[number] = Number(dtype, (numbers.from_memory(row, dtype),))
                points.advance()
                Reductions(points).run(())  # over axes of size 1, which have no loops

        points.loop_over(along, block)


def _turned(points: Points, step: Load, across: Axis, corner: Value, end: Value) -> Value:
    code, lanes = points.code, points.lanes
    along: Any = points.along
    type = vector(lanes, numbers.memory_type(step.dtype))
    place, first, last = code.stack(type, lanes), points.bound[along], points.span(along)[1] - 1
    sideways = points.turned_to(across)
    rows = []
    for row in range(lanes):
        with sideways.at(
            {along: (first + row).minimum(last), across: corner}, points.lanes_below(end - corner)
        ):
            rows.append(
                numbers.to_memory(sideways.load(step.buffer, step.offset, step.guard).parts[0], step.dtype)
            )
            sideways.prefetch(Access(step.buffer, step.offset + 4 * lanes), 1)
    half = lanes // 2
    low, high = ([base + i // 2 + lanes * (i % 2) for i in range(lanes)] for base in (0, half))
    for _ in range(lanes.bit_length() - 1):  # log2(lanes) perfect shuffles transpose a square
        rows = [rows[i].shuffle(rows[i + half], order) for i in range(half) for order in (low, high)]
    for row, value in enumerate(rows):
        code.store(value, code.element(place, type, row))
    return place
