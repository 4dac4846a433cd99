"""Takes the search for a NaN into the loop or the branch that gave it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opweave.compiler.region_passes import prune_regions
from opweave.compiler.regions import Carry, LoopParts, read_by, stand_in, substituted
from opweave.dtypes import is_inexact
from opweave.graph.leaves import constant
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import filled
from opweave.ir.program import Program
from opweave.numerics.source import Evaluate
from opweave.registry import core_ops


class Inside(NamedTuple):
    """One run of a body, on constants."""

    program: Program
    step: int | None  # of a loop


def entered(result: Tensor, evaluate: Evaluate) -> Inside:
    """Return the run of a body in which this result of a loop or a branch stopped being finite."""
    (result,) = prune_regions(Program((), (result,))).outputs
    node = result.inputs[0]
    arrays = evaluate(node.inputs)
    if node.op.kind == "branch":
        body = node.attrs["branches"][arrays[0].item()]
        return Inside(_on_constants([body.outputs[result.attrs["index"]]], body.inputs, arrays[1:]), None)
    parts = LoopParts.of(node)
    outputs = [
        y for y in (*(carry.following for carry in parts.carries), *parts.stacked) if is_inexact(y.dtype)
    ]
    meant = any(np.isinf(array).any() for array in arrays)  # then only a NaN is at fault
    faulty = functools.reduce(
        core_ops.logical_or, (core_ops.any(y != y if meant else y - y != 0) for y in outputs)
    )
    read = read_by(outputs, parts.boundary)
    inputs = [x for x in parts.boundary if x in read or x is parts.step]
    # Further carries keep the inputs of the first step at fault.
    seen = stand_in(faulty.spec)
    kept = [stand_in(x.spec) for x in inputs]
    parts.carries.append(Carry(constant(False), seen, seen | faulty))
    parts.carries += [
        Carry(filled(x.shape, 0, x.dtype), old, core_ops.where(seen, old, x))
        for x, old in zip(inputs, kept, strict=True)
    ]
    values = evaluate(substituted(parts.build().carries[-len(inputs) :], {x: x for x in node.inputs}))
    return Inside(_on_constants(outputs, inputs, values), values[0].item())


def _on_constants(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], arrays: Sequence[np.ndarray]
) -> Program:
    return Program((), tuple(substituted(outputs, dict(zip(inputs, map(constant, arrays), strict=True)))))
