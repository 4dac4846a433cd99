"""Computes the value of a tensor that needs no feed, when Python asks for it.

The graph is cut at its constants, its variables and the values that are known already. Those become the
feeds of a plan, which is found by the structure of the rest.
"""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from opweave.autodiff.cotangents import Cotangent
from opweave.autodiff.reverse import cotangents_for
from opweave.dtypes import is_float, is_inexact, is_integer
from opweave.errors import GradientError, NoValueError
from opweave.execution.advice import advice, is_unasked
from opweave.execution.known import COMPUTED, FIXED, MAX_BYTES, VARYING, Reads, make_room, recall, remember
from opweave.execution.plans import Plans
from opweave.execution.structure import Structure
from opweave.graph.frozen import Frozen
from opweave.graph.indices import axes_of
from opweave.graph.leaves import CONSTANT, INPUT
from opweave.graph.node_type import results
from opweave.graph.sizes import unknowns_in
from opweave.graph.source_info import current
from opweave.graph.tensor import Tensor, next_serial
from opweave.graph.values import HasValue, Use, differentiated, first_traced
from opweave.graph.variable import VARIABLE, Variable, VariableState
from opweave.ir.primitives import GATHER
from opweave.ir.program import Program
from opweave.kinds.index_map import IndexMap
from opweave.kinds.regions import PARAMETER, within
from opweave.locks import SharedLock
from opweave.modes import threshold
from opweave.randomness.seeds import RandomStream
from opweave.registry import HOST_DEVICE

MAX_PLANS = 512
_MAX_PLAN_BYTES = 256 * 2**20  # a plan holds its working memory, and the graph that it was made for
_NODE_BYTES = 8192  # about what a plan holds for each node
_STRETCH, _LONGEST_STRETCH = threshold(256, small=3), threshold(4096, small=12)  # in nodes
# Rewrites go by such numbers, as in `x**2` and `x * 1`, so they are compiled in. All others are fed.
_COMPILED_IN = frozenset(n / 2 for n in range(-8, 9))


@dataclass
class _Request:
    """The part of the graph that has to run for one tensor's value."""

    target: Tensor
    use: Use
    others: Sequence[Tensor]  # whose values are to be remembered too
    given: dict[Tensor, np.ndarray] = field(default_factory=dict)
    nodes: list[Tensor] = field(default_factory=list)
    again: list[Tensor] = field(default_factory=list)  # computed before, and now read by a newer node
    reads: Reads = FIXED


class _Kept(NamedTuple):
    plans: Plans
    lock: SharedLock
    weight: int  # in bytes


_plans: OrderedDict[Hashable, _Kept] = OrderedDict()
_plans_lock = SharedLock()


def value_of(tensor: Tensor, use: Use, fixed: bool) -> np.ndarray:
    """Return the value, which must not be written. With `fixed`, it must come from constants alone."""
    info = current()
    if info.within or info.order or info.written is not None:
        where = "a gradient rule" if info.order else "an op's function"
        _refuse(tensor, use, f"{where} must serve for all values")
    if (
        use in (Use.NUMBER, Use.ARRAY)
        and differentiated.get()
        and any(_reached(tensor, differentiated.get()))
    ):
        _refuse(tensor, use, "its gradient would be lost (ow.stop_gradient says that this is meant)")
    fixed = fixed or first_traced.get() is not None
    request = _cut(tensor, use, fixed)
    if use is Use.SIZE and (info.source or any(node.op.effectful for node in within(request.nodes))):
        _refuse(tensor, use, "it has an effect, or comes from a file")
    if len(request.nodes) > 2 * _STRETCH:
        for ends in _ends_of_stretches(request.nodes):
            _run(_cut(ends[0], use, fixed, ends[1:]))
        request = _cut(tensor, use, fixed)
    return _run(request)


def _refuse(tensor: Tensor, use: Use, reason: str) -> NoReturn:
    raise NoValueError(f"{tensor.summary()} has no value {use.value}, as {reason}: {advice(use)}")


def _reached(tensor: Tensor, sources: Sequence[Tensor]) -> list[bool]:
    """Return for each source whether a gradient leads to it from `tensor`."""
    if not is_inexact(tensor.dtype):
        return [False] * len(sources)
    try:
        return list(map(bool, cotangents_for([tensor], [Cotangent(tensor)], sources, ())))
    except GradientError:
        return [True] * len(sources)


def note_conversion(tensor: Tensor, use: Use, copied: bool) -> None:
    """Mark the variables whose gradients would miss this value, if it came back into a graph."""
    if isinstance(tensor, Variable):
        read = [tensor]
    else:  # a tensor from before a gradient, such as its loss, is only being logged
        found = recall(tensor)
        read = [x for x in (found[1].variables if found else ()) if x.differentiated_at < tensor.serial]
    read = [x for x in read if not (x.frozen and x.frozen.is_open(x))]
    if read and is_unasked(use, copied):
        for variable in itertools.compress(read, _reached(tensor, read)):
            variable.frozen = Frozen(int(variable.state[VariableState.VERSION]), advice(use), next_serial())


def _ends_of_stretches(nodes: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Divide a long graph, and yield for each stretch but the last what later ones read of it.

    A stretch ends with an op from the same line as the last one did, so those of a Python loop share a plan.
    """
    last_reader = {source: n for n, node in enumerate(nodes) for source in node.sources()}
    start, mark = 0, None
    for n, node in enumerate(nodes[:-_STRETCH]):
        overdue = n - start >= (_LONGEST_STRETCH if mark else _STRETCH)
        if node.body is None and (overdue or (n - start >= _STRETCH and (node.op, node.info.source) == mark)):
            read = (t for t in nodes[start : n + 1] if last_reader[t] > n and t.inputs and t.specs is None)
            if ends := list(read):
                yield ends
            start, mark = n + 1, (node.op, node.info.source)


def _cut(target: Tensor, use: Use, fixed: bool, others: Sequence[Tensor] = ()) -> _Request:
    stack = [target, *others]
    request, seen = _Request(target, use, others), set(stack)
    while stack:
        tensor = stack.pop()
        if (found := _at_hand(tensor, request, fixed)) is not None:
            request.given[tensor] = found
            continue
        request.nodes.append(tensor)
        for source in tensor.sources():
            if source not in seen:
                seen.add(source)
                stack.append(source)
                if source.known is not None and tensor.known is None:
                    request.again.append(source)
    request.nodes.sort(key=lambda node: node.serial)
    return request


def _at_hand(tensor: Tensor, request: _Request, fixed: bool) -> np.ndarray | None:
    """Return the tensor's value if nothing has to run for it, and note what that comes from."""
    op = tensor.op
    if op is CONSTANT:
        array = tensor.attrs["value"]
        return array if tensor is request.target or not _is_compiled_in(array) else None
    if (found := recall(tensor) if tensor.specs is None else None) is None:
        if op is PARAMETER:
            _refuse(
                request.target,
                request.use,
                "it differs between the steps of a loop or of a vmap",
            )
        if op is INPUT and "default" not in tensor.attrs:
            why = "the arguments of a traced function" if first_traced.get() else "a feed, as in ow.evaluate"
            _refuse(request.target, request.use, f"it needs {tensor.name!r}, which comes only with {why}")
        if op is not VARIABLE and op is not INPUT:
            return None
    if fixed and (found is None or found[1].varies):
        _refuse(request.target, request.use, "a variable or a random draw may change it at each call")
    array, reads = found or _current(tensor)
    request.reads |= reads
    return array


def _is_compiled_in(array: np.ndarray) -> bool:
    return (
        array.size == 1
        and (is_float(array.dtype) or is_integer(array.dtype))
        and array.item() in _COMPILED_IN
    )


def _current(leaf: Tensor) -> tuple[np.ndarray, Reads]:
    if not isinstance(leaf, Variable):
        return leaf.attrs["default"], VARYING
    array, count = leaf.value_and_count()
    if not isinstance(leaf, RandomStream):
        return array, Reads({leaf: count}, True)
    # Every request reads the same state, so that a sample and its mean belong together.
    array += np.array([leaf.shift % 2**64, 0], np.uint64)
    remember(leaf, [array], VARYING, for_good=True)
    return array, VARYING


def _run(request: _Request) -> np.ndarray:
    target, given = request.target, request.given
    if not request.nodes:
        return given[target]
    if len(request.nodes) <= 2 and not request.others and (view := _as_view(request)) is not None:
        return view
    structure, inputs = Structure(), sorted(given, key=lambda tensor: tensor.serial)
    key = structure.key(inputs, request.nodes)
    if structure.named_size is not None:
        _refuse(target, request.use, f"it needs the size {structure.named_size!r}, which comes with a feed")
    # In a Python loop, keeping what the next round reads saves going back to the first.
    most = max([MAX_BYTES // 2, *[array.nbytes for array in given.values()]]) if request.again else 0
    again = [node for node in request.again if node not in given and node.inputs and _bytes(node) <= most]
    kept = list(
        dict.fromkeys([target, *request.others, *again, *structure.effects])
    )  # an effect happens once
    groups = [(node,) if node.specs is None else results(node) for node in kept]
    feeds = tuple([given[tensor] for tensor in inputs])
    key = key, tuple(map(structure.number, kept)), tuple([feed.shape for feed in feeds])
    if (found := _plans.get(key)) is None or not structure.reusable:
        plans = Plans(Program(tuple(inputs), tuple(y for group in groups for y in group)), HOST_DEVICE, True)
        found = _Kept(plans, SharedLock(), 0)
    arrays, planned = found.lock.take(_call, found.plans, feeds)
    if structure.reusable:
        if planned:
            weight = sum(_bytes(node) + _NODE_BYTES for node in request.nodes) + sum(x.nbytes for x in feeds)
            found = found._replace(weight=found.weight + weight)
        _plans_lock.take(_keep, key, found, planned)
    for node in request.nodes:
        if node.op is not CONSTANT:
            node.known = COMPUTED
    make_room(sum([array.nbytes for array in arrays]))
    rest = iter(arrays)
    for node, group in zip(kept, groups, strict=True):
        remember(node, [next(rest) for _ in group], request.reads, for_good=node in structure.effects)
    return arrays[0]


def _call(plans: Plans, feeds: tuple[np.ndarray, ...]) -> tuple[Sequence[np.ndarray], bool]:
    """Return the results, and whether a plan had to be made for them."""
    before = plans.compile_seconds
    plan, arrays = plans.find(feeds)
    found = plan.executable.run(arrays)
    assert found is not None
    return list(map(np.asarray, found)), plans.compile_seconds != before


def _keep(key: Hashable, kept: _Kept, planned: bool) -> None:
    _plans[key] = kept
    _plans.move_to_end(key)
    if planned:
        excess = sum(one.weight for one in _plans.values()) - _MAX_PLAN_BYTES
        while len(_plans) > MAX_PLANS or (excess > 0 and len(_plans) > 1):
            excess -= _plans.popitem(last=False)[1].weight


def _bytes(node: Tensor) -> int:
    """Return the size of a node's results, where a size that data decides counts as 1."""
    specs = node.specs or (node,)
    return sum(math.prod(n for n in y.shape or () if type(n) is int) * y.dtype.itemsize for y in specs)


def _as_view(request: _Request) -> np.ndarray | None:
    """Return an element or a slice of a value at hand, as in `x[i]`, which would need a plan for each `i`."""
    node = request.nodes[0]
    if (
        not isinstance(node.op, IndexMap)
        or len(node.inputs) != 1
        or any(unknowns_in(tuple(node.attrs.values())))
    ):
        return None
    (x,) = node.inputs
    if x not in request.given or any(t.body is not node for t in request.nodes[1:]):
        return None
    array = request.given[x]
    if array.shape != x.shape:
        return None
    gather = node.op.expand(node.inputs, node.attrs)
    if gather.op is not GATHER or gather.inputs[0] is not x or not (view := gather.attrs["view"]).plain:
        return None
    strides = [view.offset.stride(axis) * array.itemsize for axis in axes_of(view.shape)]
    found = np.ndarray(view.shape, array.dtype, array, view.offset.constant * array.itemsize, strides).copy()
    remember(request.target, [found], request.reads)
    return found


HasValue.compute, HasValue.note_conversion = value_of, note_conversion
