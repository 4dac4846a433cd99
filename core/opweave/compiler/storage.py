"""Decides which tensors get memory. The rest are computed wherever they are read."""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

from opweave.compiler.views import seen_through
from opweave.graph.dynamic import hint
from opweave.graph.indices import ALWAYS, axes_of
from opweave.graph.leaves import CONSTANT
from opweave.graph.tensor import Tensor
from opweave.ir.primitives import BARRIER, GATHER, POSITIONS, SCATTER

Tensors = tuple[Tensor, ...]

MAX_INLINED = 64  # steps that one tensor may be computed from, which also bounds the recursion in lowering
_MAX_VIEWS = 5  # that an element is read through; each one can multiply the size of its index
# Arithmetic that costs less than storing and loading a tensor that stays in the cache, and one that does not.
_REPEATED, _REPEATED_FOR_MEMORY = 7, 30
_SMALL = 8  # times smaller than a tensor, a broadcast input costs nothing beside it
_CACHED = 512 << 10  # bytes
_OFTEN = 64  # reads of each element, beside which a copy costs nothing
_CALL_COST = 16
_OPERATORS_PER_COST = 5  # most run side by side, in the shadow of a load


def stored_tensors(order: Sequence[Tensor], roots: Iterable[Tensor]) -> set[Tensor]:
    """Return the tensors that get memory. `order` lists every tensor after its inputs."""
    stored = set(roots)
    for node in order:
        if node.op.kind == "elementwise":
            continue
        if not _can_inline(node):
            stored.add(node)
        stored.update(node.inputs[_inlined_inputs(node) :])
    _store_repeated(order, stored)
    _store_long(order, stored)
    return stored


def is_literal(tensor: Tensor) -> bool:
    """Say whether this is a constant that a kernel takes as an argument."""
    return tensor.op is CONSTANT and tensor.size == 1


def _can_inline(node: Tensor) -> bool:
    unchecked = node.op is POSITIONS and node.attrs["check"] is None
    return node.op is GATHER or unchecked or is_literal(node)


def _inlined_inputs(node: Tensor) -> int:
    """Return how many of the leading inputs may be computed in place. The others are read from memory."""
    if node.op.kind in ("reduction", "cumulative"):
        return len(node.inputs)
    return 1 if node.op in (GATHER, BARRIER) else 2 if node.op is SCATTER else 0


def _store_repeated(order: Sequence[Tensor], stored: set[Tensor]) -> None:
    """Store what would else be computed several times over, unless that is cheaper than reading it."""
    sizes = {node: hint(node.size) for node in order}
    repeats, spread = _repeats(order, stored, sizes)
    copied = {node.inputs[0] for node in order if node.op is BARRIER}  # each barrier stores its own copy
    moved = copied | {
        node.inputs[1] for node in order if node.op is SCATTER and node.attrs.get("rest_unread")
    }
    later = {x for node in order for x in node.inputs if node.info.order > x.info.order}  # read by a gradient
    # For each tensor, were it not stored: the large tensors that it would read, and the ops it would run.
    streams: dict[Tensor, Tensors] = {}
    work: dict[Tensor, Tensors] = {}

    def is_cheap(node: Tensor) -> bool:
        if sum(map(sizes.__getitem__, streams[node])) > sizes[node] * (1 + 1 / _SMALL):
            return False
        cached = sizes[node] * node.dtype.itemsize < _CACHED or repeats[node] > 3 or node not in later
        most = _REPEATED if cached else _REPEATED_FOR_MEMORY
        ops: list[Any] = [x.op for x in work[node]]
        return len(ops) <= most and sum([arithmetic_cost(op.function) for op in ops]) <= most

    for node in order:
        if node in moved and _transposes(node) and work.get(source := node.inputs[0]):
            stored.add(source)  # or each tensor that it is computed from would be transposed
            streams[source], work[source] = (source,), ()
        size, computes = sizes[node], node.op.kind == "elementwise"
        if node not in stored:
            read: Tensors = ()  # sets would take several times the memory
            run: Tensors = ()
            for x in node.inputs:
                if x in streams and (sizes[x] * _SMALL > size or node.op is GATHER):
                    read = tuple({*read, *streams[x]}) if read else streams[x]
                    run = tuple({*run, *work[x]}) if run else work[x]
            streams[node], work[node] = read, (*run, node) if computes else run
            padded = node.op is GATHER and node not in copied and node.attrs["view"].guard != ALWAYS
            if (
                (padded and repeats[node] >= 4 and size > 1)
                or (node.op is GATHER and repeats[node] >= _OFTEN and size > 1 and _regroups(node, stored))
                or (computes and repeats[node] > 1 and (node in spread or not is_cheap(node)))
                or len(work[node]) > MAX_INLINED
            ):
                stored.add(node)
        if node in stored:
            streams[node], work[node] = (node,) if size > 1 else (), ()


def _transposes(node: Tensor) -> bool:
    if node.op is not GATHER or not node.ndim:
        return False
    return hint(node.attrs["view"].offset.stride(axes_of(node.shape)[-1]) or 0) > 1


def _regroups(view: Tensor, stored: set[Tensor]) -> bool:
    """Say whether a view's index divides, which would cut up the loops of its readers."""
    offset, x = view.attrs["view"].offset, view.inputs[0]
    if x.op is GATHER and x not in stored and len(x.inputs) == 1:
        offset, _ = seen_through(x.attrs["view"], offset)
    return any(call.kind == "div" for call in offset.calls())


def _repeats(
    order: Sequence[Tensor], stored: set[Tensor], sizes: Mapping[Tensor, int]
) -> tuple[dict[Tensor, float], set[Tensor]]:
    """Return how often each element is read, and which tensors some reader broadcasts."""
    repeats: dict[Tensor, float] = defaultdict(float)
    spread: set[Tensor] = set()
    for node in reversed(order):
        view = node.op is GATHER and node not in stored
        pointwise = node.op is GATHER or node.op.kind == "elementwise"
        for x in set(node.inputs):
            # A single element is computed outside the loops, and a slice reads only its share.
            share = sizes[node] / sizes[x] if pointwise and sizes[x] > 1 else 1
            if share >= 4 or (view and node in spread):
                spread.add(x)
            repeats[x] += share * repeats[node] if view else share
    return repeats, spread


def _store_long(order: Sequence[Tensor], stored: set[Tensor]) -> None:
    """Store what would else be computed from too many steps, or read through too many views."""
    steps: dict[Tensor, int] = {}
    views: dict[Tensor, int] = {}
    for node in order:
        if not (inlined := [x for x in node.inputs if x not in stored and x in steps]):
            steps[node], views[node] = 1, node.op is GATHER
            continue
        if len(inlined) > 1:
            inlined = list(dict.fromkeys(inlined))
        if node.op is GATHER:
            stored.update(x for x in inlined if views[x] >= _MAX_VIEWS)
            inlined = [x for x in inlined if x not in stored]
        while (count := sum(map(steps.__getitem__, inlined))) >= MAX_INLINED:
            inlined.sort(key=steps.__getitem__)
            stored.add(inlined.pop())
        steps[node] = 1 + count
        views[node] = (node.op is GATHER) + (max(map(views.__getitem__, inlined)) if inlined else 0)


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
