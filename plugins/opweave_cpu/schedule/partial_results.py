"""Splits a reduction's nest in two: so that each task keeps a partial result, or before its epilogue."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
    Step,
    StepList,
    Store,
    StorePartial,
    addition,
    along,
    dtypes_of,
    offset_along,
)
from opweave_cpu.codegen.points import TASK

_LINE = 16  # elements; tasks' partial results lie this far apart at least


class SplitReduction(NamedTuple):
    partial: Nest  # reduces, maybe into one partial result for each task
    final: Nest  # reduces any such, and goes on with the epilogue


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
    rest = Nest((*nest.parallel_axes, task), (task,), tuple(final.steps), nest.tensors, piece=nest.piece)
    return _divided(nest, partial_stores, rest)


def split_epilogue(nest: Nest, functions: ScalarFunctions) -> SplitReduction | None:
    """Store the reductions' results and go on in a second nest, unless a state has several parts."""
    types, offset = functions.step_types(nest), offset_along(nest.parallel_axes)
    if nest.piece or any(isinstance(types[number], tuple) for number in nest.reducers):
        return None
    size = math.prod(axis.extent for axis in nest.parallel_axes)
    buffers, final = {number: Buffer(size, types[number]) for number in nest.reducers}, StepList()
    totals = {number: final.add(Load(buffer, offset, ALWAYS)) for number, buffer in buffers.items()}
    final.extend(nest.steps, {}, lambda number, _: totals.get(number))
    stores = [Store(number, buffer, offset, ALWAYS) for number, buffer in buffers.items()]
    return _divided(nest, stores, Nest(nest.parallel_axes, (), tuple(final.steps), nest.tensors))


def _divided(nest: Nest, stores: Sequence[Step], rest: Nest) -> SplitReduction:
    """Give `nest` these stores in the place of its epilogue's, and leave only those to `rest`."""
    late = {store.accesses for number, store in nest.stores.items() if number in nest.epilogue}
    partial = replace(nest, steps=(*nest.steps, *stores))
    return SplitReduction(
        partial.pruned(lambda store: store.accesses not in late),
        rest.pruned(lambda store: store.accesses in late),
    )
