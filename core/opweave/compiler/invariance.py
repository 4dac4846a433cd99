"""Finds the tensors that have the same value at every call, such as packed weights that are only read."""

from __future__ import annotations

import math
from enum import IntEnum

from opweave.graph.dynamic import hint
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.tensor import Tensor
from opweave.graph.variable import VARIABLE
from opweave.ir.primitives import uniform_value
from opweave.ir.program import Program
from opweave.ir.regions import is_region

_GROWTH = 2  # what is cached between calls is at most this many times the size of what it is made from


class Changes(IntEnum):
    """How often a tensor's value can change."""

    NEVER = 0  # it comes from constants alone
    WITH_VARIABLES = (
        1  # only when a variable that the program does not update is assigned: it is call-invariant
    )
    EACH_CALL = 2


class Invariance:
    def __init__(self, program: Program, *, caching: bool = True) -> None:
        """Without `caching`, all that comes from a variable counts as changing at each call."""
        self._updated = {variable for variable, _ in program.updates}
        self._caching = caching
        self._known: dict[Tensor, Changes] = {}

    def of(self, tensor: Tensor) -> Changes:
        known, stack, each_call = self._known, [tensor], Changes.EACH_CALL
        while tensor not in known:
            node = stack.pop()
            found = list(map(known.get, node.inputs))
            if each_call in found:
                known[node] = each_call
            elif None in found:
                stack += [node, *[x for x in node.inputs if x not in known]]
            else:
                known[node] = self._from_inputs(node)
        return known[tensor]

    def _from_inputs(self, node: Tensor) -> Changes:
        if node.op is CONSTANT:
            return Changes.NEVER
        if node.op is VARIABLE:
            return (
                Changes.WITH_VARIABLES if self._caching and node not in self._updated else Changes.EACH_CALL
            )
        if node.op is INPUT or node.op.effectful or node.op.kind == "host" or is_region(node):
            return Changes.EACH_CALL
        changes = max(map(self._known.__getitem__, node.inputs), default=Changes.NEVER)
        if changes is Changes.WITH_VARIABLES and _nbytes(node) > _GROWTH * _bytes_read(node):
            return Changes.EACH_CALL
        return changes


def _nbytes(tensor: Tensor) -> int:
    return sum(hint(math.prod(part.shape)) * part.dtype.itemsize for part in tensor.specs or (tensor,))


def _bytes_read(node: Tensor) -> int:
    return sum(_nbytes(x) for x in node.inputs if uniform_value(x) is None)
