"""Decides which tensors get memory. The rest are computed wherever they are read."""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any

from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS
from opweave.graph.leaves import CONSTANT
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import BARRIER, GATHER, POSITIONS, SCATTER

MAX_INLINED = 64  # steps that one tensor may be computed from, which also bounds the recursion in lowering
_MAX_VIEWS = 5  # that an element is read through; each one can multiply the size of its index
# Arithmetic that costs less than storing and loading a tensor that stays in the cache, and one that does not.
_REPEATED, _REPEATED_FOR_MEMORY = 7, 30
_SMALL = 8  # times smaller than a tensor, a broadcast input costs nothing beside it
_CACHED = 512 << 10  # bytes
_CALL_COST = 16
_OPERATORS_PER_COST = 5  # most run side by side, in the shadow of a load


def stored_tensors(order: Sequence[Tensor], roots: Iterable[Tensor]) -> set[Tensor]:
    """Return the tensors that get memory. `order` lists every tensor after its inputs."""
    stored = set(roots)
    for node in order:
        if not _can_inline(node):
            stored.add(node)
        stored.update(node.inputs[_inlined_inputs(node) :])
    _store_repeated(order, stored)
    steps: dict[Tensor, int] = {}
    views: dict[Tensor, int] = {}
    for node in order:
        inlined = [x for x in dict.fromkeys(node.inputs) if x not in stored and x in steps]
        stored.update(x for x in inlined if node.op is GATHER and views[x] >= _MAX_VIEWS)
        inlined = sorted((x for x in inlined if x not in stored), key=steps.__getitem__)
        while sum(steps[x] for x in inlined) >= MAX_INLINED:
            stored.add(inlined.pop())
        steps[node] = 1 + sum(steps[x] for x in inlined)
        views[node] = (node.op is GATHER) + max((views[x] for x in inlined), default=0)
    return stored


def is_literal(tensor: Tensor) -> bool:
    """Say whether this is a constant that a kernel takes as an argument."""
    return tensor.op is CONSTANT and tensor.size == 1


def _can_inline(node: Tensor) -> bool:
    unchecked = node.op is POSITIONS and node.attrs["check"] is None
    return node.op is GATHER or node.op.kind == "elementwise" or unchecked or is_literal(node)


def _inlined_inputs(node: Tensor) -> int:
    """Return how many of the leading inputs may be computed in place. The others are read from memory."""
    if node.op.kind in ("elementwise", "reduction", "cumulative"):
        return len(node.inputs)
    return 1 if node.op in (GATHER, BARRIER) else 2 if node.op is SCATTER else 0


def _store_repeated(order: Sequence[Tensor], stored: set[Tensor]) -> None:
    """Store what would else be computed several times over, unless that is cheaper than reading it."""
    repeats, spread = _repeats(order, stored)
    copied = {node.inputs[0] for node in order if node.op is BARRIER}  # each barrier stores its own copy
    later = {x for node in order for x in node.inputs if node.info.order > x.info.order}  # read by a gradient
    # For each tensor, were it not stored: the large tensors that it would read, and the ops it would run.
    streams: dict[Tensor, frozenset[Tensor]] = {}
    work: dict[Tensor, frozenset[Tensor]] = {}
    for node in order:
        if node not in stored:
            large = [
                x
                for x in node.inputs
                if x in streams and (hint(x.size) * _SMALL > hint(node.size) or node.op is GATHER)
            ]
            streams[node] = frozenset().union(*(streams[x] for x in large))
            work[node] = frozenset().union(
                *(work[x] for x in large), [node] * (node.op.kind == "elementwise")
            )
            ops: list[Any] = [x.op for x in work[node]]
            cost = sum(arithmetic_cost(op.function) for op in ops)
            cached = hint(node.size) * node.dtype.itemsize < _CACHED or repeats[node] > 3 or node not in later
            cheap = sum(hint(x.size) for x in streams[node]) <= hint(node.size) * (
                1 + 1 / _SMALL
            ) and cost <= (_REPEATED if cached else _REPEATED_FOR_MEMORY)
            again = repeats[node] > 1 and node.op.kind == "elementwise"
            padded = node not in copied and (
                node.op is GATHER
                and node.attrs["view"].guard != ALWAYS
                and repeats[node] >= 4
                and hint(node.size) > 1
            )
            if padded or (again and (node in spread or not cheap)) or len(work[node]) > MAX_INLINED:
                stored.add(node)
        if node in stored:
            streams[node], work[node] = frozenset([node] * (hint(node.size) > 1)), frozenset()


def _repeats(order: Sequence[Tensor], stored: set[Tensor]) -> tuple[dict[Tensor, float], set[Tensor]]:
    """Return how often each element is read, and which tensors some reader broadcasts."""
    repeats: dict[Tensor, float] = defaultdict(float)
    spread: set[Tensor] = set()
    for node in reversed(order):
        view = node.op is GATHER and node not in stored
        for x in dict.fromkeys(node.inputs):
            # A single element is computed outside the loops, and a slice reads only its share.
            points = hint(node.size) if node.op is GATHER or node.op.kind == "elementwise" else hint(x.size)
            share = 1 if hint(x.size) <= 1 else points / hint(x.size)
            if share >= 4 or (view and node in spread):
                spread.add(x)
            repeats[x] += share * (repeats[node] if view else 1)
    return repeats, spread


@functools.lru_cache(maxsize=1024)
def _code_cost(code: CodeType) -> int:
    if code.co_names or code.co_freevars:
        return _CALL_COST
    # Only what the source spells out: Python's versions differ in their loads, jumps and padding.
    operators = ("BINARY_", "UNARY_", "COMPARE_", "UNPACK_")
    count = sum(instruction.opname.startswith(operators) for instruction in dis.get_instructions(code))
    return 1 + count // _OPERATORS_PER_COST


def arithmetic_cost(function: Callable[..., Any]) -> int:
    """Guess a function's cost in vector instructions. One that calls anything counts as dear."""
    return _code_cost(function.__code__)
