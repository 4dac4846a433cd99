"""Splits a reduction whose results are too few to share out, so that each task keeps a partial result."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from opweave.backend import (
    ALWAYS,
    Axis,
    Buffer,
    Contract,
    Load,
    Nest,
    Pack,
    Reduce,
    ScalarFunctions,
    StepList,
    StorePartial,
    addition,
    along,
    dtypes_of,
    offset_along,
)
from opweave_cpu.codegen.points import TASK

_LINE = 16  # elements; tasks' partial results lie this far apart at least


class SplitReduction(NamedTuple):
    partial: Nest  # reduces into one partial result for each task
    final: Nest  # reduces those, and goes on with the epilogue


def split_reduction(nest: Nest, tasks: int, functions: ScalarFunctions) -> SplitReduction:
    task, types = Axis(TASK, tasks), functions.step_types(nest)
    stride = -(-math.prod(axis.extent for axis in nest.parallel_axes) // _LINE) * _LINE
    offset = along(task) * stride + offset_along(nest.parallel_axes)
    partial_stores, final, totals = [], StepList(), {}
    for number, step in nest.reducers.items():
        combine, start = (
            (addition(step.dtype), 0) if isinstance(step, Contract) else (step.combine, step.start)
        )
        buffers = tuple(Buffer(tasks * stride, dtype) for dtype in dtypes_of(types[number]))
        partial_stores.append(StorePartial(number, buffers, offset, combine))
        loads = tuple(final.add(Load(buffer, offset, ALWAYS)) for buffer in buffers)
        state = final.add(Pack(loads)) if isinstance(types[number], tuple) else loads[0]
        totals[number] = final.add(Reduce(state, combine, start))
    final.extend(nest.steps, {}, lambda number, _: totals.get(number))
    late = {store.accesses for number, store in nest.stores.items() if number in nest.epilogue}
    partial = replace(nest, steps=(*nest.steps, *partial_stores))
    rest = Nest((*nest.parallel_axes, task), (task,), tuple(final.steps), nest.tensors, piece=nest.piece)
    return SplitReduction(
        partial.pruned(lambda store: store.accesses not in late),
        rest.pruned(lambda store: store.accesses in late),
    )
