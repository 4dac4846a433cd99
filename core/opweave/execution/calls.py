"""A compiled function that is called on tensors: a copy of its graph becomes part of theirs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from opweave.dtypes import is_integer
from opweave.errors import FeedError, GradientError, ShapeError
from opweave.execution.substitution import Substitution
from opweave.graph.arrays import cast_within_kind
from opweave.graph.effects import collected, is_collecting, keep, with_effects
from opweave.graph.leaves import INPUT, as_tensor, constant, stacked
from opweave.graph.node_type import results
from opweave.graph.sizes import Named, Size, Symbolic, same_size, unknowns_in
from opweave.graph.source_info import Source, here
from opweave.graph.spec import Spec
from opweave.graph.state import with_update
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable
from opweave.graph.weak import Weak, is_number
from opweave.ir.program import Program
from opweave.kinds.composite import composite
from opweave.kinds.regions import PARAMETER, mentioned_by, within
from opweave.randomness.seeds import RandomStream
from opweave.registry import core_ops
from opweave.trees import flatten


def has_tensors(feeds: Iterable[Any]) -> bool:
    """Whether a feed is a tensor or a symbolic size, or a list with one."""
    for feed in feeds:
        kinds = set(map(type, flatten(feed)[0])) if isinstance(feed, list | tuple) else [type(feed)]
        if any(issubclass(kind, Tensor | Symbolic) for kind in kinds):
            return True
    return False


def changed_by(program: Program) -> dict[Variable, Tensor]:
    """Return its updates, without those that count its draws."""
    return {variable: new for variable, new in program.updates if not isinstance(variable, RandomStream)}


def can_run_now(tensors: Iterable[Tensor]) -> bool:
    """Whether these stand for values at hand, and not for those of later calls or steps."""
    return not is_collecting() and not any(t.op in (INPUT, PARAMETER) for t in walk(tensors))


def pending_values() -> dict[Variable, Tensor]:
    """Return what the calls so far in the running trace will assign."""
    rules = (getattr(effect, "rule", None) for effect in collected())
    return {rule.variable: rule.new for rule in rules if isinstance(rule, _Assignment)}


def inlined(program: Program, name: str, given: Mapping[Tensor, Any]) -> list[Tensor]:
    """Return the outputs of `program` for these feeds. They bring its updates and its prints with them."""
    updates, copy = changed_by(program), Substitution()
    if updates and not (program.outputs or is_collecting()):
        raise ValueError(
            f"{name} has no result that could bring its updates into a graph: call it inside ow.jit, "
            f"at {here().source}"
        )
    _bind(copy, program.inputs, {x: as_feed(x, given.get(x)) for x in program.inputs})
    pending = pending_values()
    copy.tensors.update({variable: core_ops.identity(value) for variable, value in pending.items()})
    graph = walk([*program.outputs, *updates.values()])
    fed = {copy.tensors[x] for x in program.inputs}
    ys = copy.copies([*program.outputs, *updates.values()])
    _refuse_captures(name, ys, program.inputs, {*fed, *map(copy.tensors.__getitem__, pending)})
    printing = (copy.tensors[t] for t in graph if any(inner.op.observes for inner in within([t])))
    keep([results(node)[0] if node.specs else node for node in printing] if is_collecting() else [])
    ys, news = ys[: len(program.outputs)], ys[len(program.outputs) :]
    call = _Call(name, here().source, program)
    markers = [
        with_update(new, variable, _Assignment(call, variable, pending.get(variable, variable), new))
        for variable, new in zip(updates, news, strict=True)
    ]
    keep(markers)
    return ys if is_collecting() else with_effects(ys, markers)


def as_feed(x: Tensor, value: Any) -> Tensor:
    """Return a feed as a tensor of the dtype of the input `x`, cast as an array would be."""
    if value is None and (value := x.attrs.get("default")) is None:
        raise FeedError(f"input {x.name!r} is not fed, at {here().source}")
    try:
        if not has_tensors([value]):
            return constant(cast_within_kind(value, x.dtype))
        value = stacked(value)
        tensor = value if isinstance(value, Tensor) else constant(value)
        cast_within_kind(np.zeros((), tensor.dtype), x.dtype)
        if is_integer(x.dtype) and not np.can_cast(tensor.dtype, x.dtype):
            if tensor.dtype == np.uint64:
                raise TypeError(f"uint64 values may not fit {x.dtype}: convert them first")
            return core_ops.narrowed(as_tensor(tensor, np.int64), x.dtype.name)
        return as_tensor(value if is_number(value) or isinstance(value, Weak) else tensor, x.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise FeedError(f"input {x.name!r}: {error}, at {here().source}") from None


def _bind(copy: Substitution, inputs: Sequence[Tensor], feeds: dict[Tensor, Tensor]) -> None:
    """Find the named sizes, and give each input a node of its own with the shape that the graph counts on."""
    shaped = [x for x in inputs if x.shape is not None]
    for x in shaped:
        if feeds[x].shape is None:
            feeds[x] = fitted_feed(feeds[x], (None,) * x.ndim)
        if feeds[x].ndim != x.ndim:
            _misfit(x, feeds[x], copy)
        for declared, size in zip(x.shape, feeds[x].shape, strict=True):
            name = next(unknowns_in(declared), None)
            if isinstance(name, Named) and declared == Size.of(name):
                known = copy.sizes.get(name.name)
                if known is None or (isinstance(known, Size) and type(size) is int):
                    copy.sizes[name.name] = size
    copy.tensors.update(feeds)
    fitted = {}
    for x, feed in feeds.items():
        wanted = x.shape and tuple(copy.value(n) if _is_bound(n, copy) else None for n in x.shape)
        try:
            fitted[x] = core_ops.identity(feed) if wanted is None else fitted_feed(feed, wanted)
        except ShapeError:
            _misfit(x, feed, copy)
    copy.tensors.update(fitted)


def _is_bound(size: Any, copy: Substitution) -> bool:
    return all(
        unknown.name in copy.sizes if isinstance(unknown, Named) else unknown.tensor in copy.tensors
        for unknown in unknowns_in(size)
    )


def _misfit(x: Tensor, feed: Tensor, copy: Substitution) -> NoReturn:
    names = dict.fromkeys(unknown.name for unknown in unknowns_in(x.shape) if isinstance(unknown, Named))
    known = ", ".join(f"{name} = {copy.sizes[name]}" for name in names if name in copy.sizes)
    raise FeedError(
        f"input {x.name!r} takes shape {x.shape}{f' with {known}' if known else ''}, "
        f"but the feed has shape {feed.shape}, at {here().source}"
    ) from None


@composite(name="feed")
def fitted_feed(x: Tensor, *, shape: Any) -> Tensor:
    """Holds a feed to its input's shape, at once or when its sizes are known. None allows any size."""
    if x.ndim != len(shape):
        raise ShapeError(f"the input takes {len(shape)} axes")
    wanted = tuple(size if n is None else n for n, size in zip(shape, x.shape, strict=True))
    for n, size in zip(wanted, x.shape, strict=True):
        same_size(n, size, "the input takes the size {}, but the feed has {}")
    return x if wanted == x.shape else core_ops.reshape(x, wanted)


@fitted_feed.shape
def _(x: Tensor, *, shape: Any) -> Spec:
    return Spec(shape, x.dtype)


def _refuse_captures(name: str, ys: Sequence[Tensor], inputs: Sequence[Tensor], given: set[Tensor]) -> None:
    """A composite that has waited until now may have read one of the old inputs by itself."""
    reached = set(walk(ys, lambda tensor: () if tensor in given else _read(tensor)))
    for x in (x for x in inputs if x in reached):
        raise ValueError(
            f"a composite in {name} captures the input {x.name!r}: pass it as an argument, at {here().source}"
        )


def _read(tensor: Tensor) -> Sequence[Tensor]:
    return tensor.inputs if tensor.body is None else (tensor.body,)


@dataclass(frozen=True, eq=False)
class _Call:
    name: str
    source: Source | None
    program: Program

    def only_accumulates(self, variable: Variable) -> bool:
        """Whether nothing but the variable's own update reads it, as with a moving average."""
        others = [new for target, new in self.program.updates if target is not variable]
        return variable not in set(walk([*self.program.outputs, *others]))


@dataclass(frozen=True, eq=False)
class _Assignment:
    """The rule of `with_update` for one call, which has computed `new` from the value `read`."""

    call: _Call
    variable: Variable
    read: Tensor
    new: Tensor

    def __call__(self, old: Tensor) -> Tensor:
        if old is self.read:
            return self.new
        copy, stale = Substitution(), set[Tensor]([self.variable])
        for tensor in walk([self.new], mentioned_by):
            if stale.isdisjoint(mentioned_by(tensor)):
                copy.tensors[tensor] = tensor
            else:
                stale.add(tensor)
        simple = self.read is self.variable and all(tensor.op.kind != "region" for tensor in stale)
        if not (simple and self.call.only_accumulates(self.variable)):
            raise ValueError(
                f"{self.call.name} has read {self.variable.name} from before an earlier update in the same "
                f"graph: make both in compiled functions that one ow.jit calls, at {self.call.source}"
            )
        copy.tensors[self.variable] = old
        return copy.copies([self.new])[0]


@composite(name="finished_call", any_rank=True)
def finished_call(result: Tensor, sources: Sequence[Tensor], *, function: str) -> Tensor:
    """A result of a function that has run already, and has changed the variables that it came from."""
    return result


@finished_call.gradient
def _(_dy: Tensor, y: Tensor, _result: Tensor, _sources: Any, *, function: str) -> NoReturn:
    raise GradientError(
        f"{function} updates variables, so it ran at once on tensors that need no feed, and has no gradient: "
        f"call it inside ow.grad, or call its method inline, at {y.info.source}"
    )
