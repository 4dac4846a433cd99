"""`ow.compile`, and the function that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opweave import registry
from opweave.compiler.precision import checked_precision
from opweave.errors import FeedError, NotFiniteError, ShapeError, UnknownSizeError
from opweave.execution import calls, feeds
from opweave.execution.device import Arrays
from opweave.execution.plans import OvertakenError, Plan, Plans, Replay
from opweave.execution.profiling import Profiler, TimedRun, Timings, listeners, profile
from opweave.graph.leaves import CONSTANT, INPUT, as_tensor, as_tensors
from opweave.graph.sizes import Size
from opweave.graph.source_info import here
from opweave.graph.spec import Spec
from opweave.graph.state import implied_updates
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable, by_name
from opweave.ir.program import Program
from opweave.kinds.composite import composite
from opweave.kinds.regions import within
from opweave.locks import merged_lock
from opweave.numerics.report import NumericsError, unexplained
from opweave.randomness.draws import reserved_streams
from opweave.randomness.seeds import RandomStream
from opweave.trees import flatten

_PROBES_KEPT = 16
_called: ContextVar[list[Function]] = ContextVar("functions called")
_recording: list[None] = []  # empty unless some thread records calls, which is quicker to ask than `_called`


@contextmanager
def recording_calls() -> Iterator[list[Function]]:
    """Give a list of the functions that are called on arrays in the block."""
    called: list[Function] = []
    token = _called.set(called)
    _recording.append(None)
    try:
        yield called
    finally:
        _recording.pop()
        _called.reset(token)
        _called.get([]).extend(called)


class Handover(NamedTuple):
    """What a backward pass gets from its forward pass, where the two are functions of their own."""

    forward: Function
    residuals: Mapping[Tensor, Tensor]  # for an input of the backward pass, the tensor whose value it is fed
    positions: frozenset[int]  # of the forward pass's results that nothing else reads


def handover(forward: Function, residuals: Mapping[Tensor, Tensor], positions: Iterable[int]) -> Handover:
    """Return the `handover` for the backward passes of `forward`, which has not run yet.

    Its results at `positions` are never checked from now on. They may hold infinities, as a mask does.
    """
    forward._plans.unchecked = unchecked = frozenset(positions)
    return Handover(forward, residuals, unchecked)


class Function:
    """A graph that can be called. It plans and compiles when it first meets the shapes of arrays.

    Called on a tensor, it gives tensors: a copy of its graph becomes part of the caller's.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Any,
        updates: Mapping[Variable, Any],
        device: str,
        name: str,
        *,
        fuse: bool = True,
        draws: bool = True,
        check_numerics: bool = False,
        precision: str | None = None,
    ) -> None:
        leaves, self.nesting = flatten(outputs)
        self.name, self.device, self.precision = name, device, checked_precision(precision)
        self.outputs = list(map(_as_output, leaves))
        self.updates = {variable: _new_value(variable, value) for variable, value in updates.items()}
        graph = walk([*self.outputs, *self.updates.values()])
        streams = [t for t in graph if draws and isinstance(t, RandomStream) and t not in self.updates]
        self.updates.update({stream: stream.advanced() for stream in streams})
        self.extras: dict[
            str, Variable
        ] = {}  # saved with it though it does not read them, such as a loop's state
        self.inputs = _with_optional_inputs(inputs, graph)
        reserved = list(reserved_streams(graph))
        self._lock = merged_lock(
            t.lock for t in (*graph, *self.updates, *reserved) if isinstance(t, Variable)
        )
        written = Program(tuple(self.inputs), tuple(self.outputs), tuple(self.updates.items()))
        self._plans = Plans(
            written, device, fuse, checked=check_numerics, draws=draws and bool(reserved), precision=precision
        )
        self._check_numerics = check_numerics
        self.failure: NumericsError | None = None  # the first, if it is checked or watched
        self._plan: Plan | None = None
        self._repeat: Any = None  # the last plan's `run`, while nothing else has to happen around it
        self.profiler: Profiler | None = None  # from `start_timing` on
        self._probes: dict[Any, Function] = {}
        self.handover: Handover | None = None  # if it is the backward pass of another function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _recording:
            _called.get([]).append(self)
        lock, results = self._lock, None
        with lock.mutex:
            if self._repeat is not None and lock.plain and not kwargs:
                try:
                    results = self._repeat(args)
                except NotFiniteError:
                    results = self._not_finite(args)
        if results is None:
            if calls.has_tensors((*args, *kwargs.values())):
                return self._on_tensors(args, kwargs)
            results = self._on_arrays(args, kwargs)
        return results[0] if self.nesting.is_leaf else self.nesting.fill(results)

    def _on_arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arrays:
        self._lock, arrays = self._lock.root(), self._arrays(args, kwargs)
        with suppress(NotFiniteError):  # among the constants; it is raised again and explained below
            self._plans.prepare(arrays)
        while True:
            with suppress(OvertakenError):
                return self._lock.take(self._run, arrays)

    def _on_tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A step that needs no feed runs now, since whoever calls it counts on its updates."""
        if _recording and (called := _called.get([])):
            called.pop()
        given = feeds.match(self.inputs, args, kwargs)
        if calls.changed_by(self._plans.written):
            fed = {x: calls.as_feed(x, given.get(x)) for x in self.inputs}
            if calls.can_run_now(fed.values()):
                results = self._on_arrays([feed.numpy() for feed in fed.values()], {})
                sources = [*fed.values(), *self.variables]
                return self.nesting.fill(calls.finished_call(y, sources, self.name) for y in results)
        return self.inline(*args, **kwargs)

    def inline(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the results as tensors, from a copy of the graph that reads these feeds, even arrays."""
        with self._plans.snapshot.active():
            given = feeds.match(self.inputs, args, kwargs)
            return self.nesting.fill(calls.inlined(self._plans.written, self.name, given))

    def _arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arrays:
        return feeds.arrays_for(self.inputs, feeds.match(self.inputs, args, kwargs), self._plans.devices)

    def _run(self, given: Arrays) -> Arrays:
        try:
            if self._repeat is not None and (results := self._repeat(given)) is not None:
                return results
            plan, arrays = (plans := self._plans).find(given, self._lock.root())
            if plans is not self._plans:
                raise OvertakenError
            if plan is not self._plan and self.profiler:
                self.profiler.restart()
            self._plan, profiler = plan, self.profiler
            run = (TimedRun(plan.executable, profiler, len(given)) if profiler else plan.executable).run
            self._repeat = run if plan.whole else None
            results = run(arrays)
        except NotFiniteError:
            return self._not_finite(given)
        assert results is not None
        return results

    def _not_finite(self, arrays: Arrays) -> Arrays:
        """The step has changed nothing. A function that is only watched goes on, unchecked from now on."""
        try:
            with self._plans.snapshot.active():
                error = Replay(
                    self._plans.written, self.device, self._plans.unchecked, self.precision
                ).explain(arrays)
        except MemoryError:
            error = None
        if error is None:
            error = unexplained(self._plans.written, arrays)
        error.call = self.profiler.calls + 1 if self.profiler else None
        self.failure = self.failure or error
        if self._check_numerics:
            raise error from None
        self._replan(checked=False)
        return self._run(arrays)

    def _replan(self, *, checked: bool) -> None:
        old, observed = self._plans, self.profiler is not None
        with old.snapshot.active():
            self._plans = Plans(
                old.written,
                self.device,
                old.fuse,
                checked=checked,
                draws=old.draws,
                observed=observed,
                unchecked=old.unchecked,
                precision=self.precision,
            )
        self._repeat = None
        self._plans.compile_seconds = old.compile_seconds

    def watch_numerics(self, *, raising: bool = False) -> None:
        """Check as `check_numerics` does. Unless `raising`, only keep the first error in `failure` and go on.

        That runs the failed step again, so it leaves alone a function with effects that cannot be repeated.
        """
        repeatable = all(
            t.op.repeatable or not t.op.effectful for t in within(walk(self._plans.written.roots))
        )
        self.failure, self._check_numerics = None, self._check_numerics or raising
        if (repeatable or raising) and not self._plans.checked:
            self._lock.take(lambda: self._replan(checked=True))

    @property
    def variables(self) -> list[Variable]:
        """All that it reads or updates, in the order they were made."""
        roots = [*self.outputs, *self.updates, *self.updates.values()]
        return [tensor for tensor in walk(roots) if isinstance(tensor, Variable)]

    def named_variables(self) -> dict[str, Variable]:
        return by_name(self.variables)

    @property
    def output_names(self) -> list[str]:
        """A distinct name for each result: its keys in the nesting, its own name, or else its position."""
        names: list[str] = []
        for tensor, path in zip(self.outputs, self.nesting.paths(), strict=True):
            keyed = any(isinstance(key, str) for key in path)
            name = (
                "/".join(map(str, path)) if keyed else tensor.label or "_".join(map(str, ("output", *path)))
            )
            names.append(name if name not in names else f"{name}#{len(names)}")
        return names

    def start_timing(self) -> None:
        """Time every call from now on, and the kernels of one in every few."""
        if self.profiler is None:
            self.profiler, self._repeat = Profiler(), None
            self._lock.take(self._plans.observe)

    def timings(self) -> Timings:
        """Return what has been timed so far. It never waits for a call that is running."""
        return (self.profiler or Profiler()).timings(self._plan, self._plans.compile_seconds)

    def profile(self, /, *args: Any, **kwargs: Any) -> Timings:
        """Return the times with every op in a kernel of its own, on these feeds. No variable changes."""
        roots, arrays = [*self.outputs, *self.updates.values()], self._arrays(args, kwargs)
        return profile(self._reading(self.inputs, roots, fuse=False), arrays)

    def _reading(self, inputs: Sequence[Tensor], tensors: Sequence[Tensor], *, fuse: bool = True) -> Function:
        """Return a function that computes these tensors as this one would, and changes nothing."""
        return Function(
            inputs, tensors, {}, self.device, self.name, fuse=fuse, draws=False, precision=self.precision
        )

    def probe(self, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Return the value of any tensor, given itself or by name, on these feeds. No variable changes."""
        leaves, tree = flatten(target)
        tensors = [self._named(leaf) if isinstance(leaf, str) else leaf for leaf in leaves]
        given = feeds.match(self.inputs, args, kwargs)
        key = (*map(id, tensors), None, *map(id, given))
        if (probe := self._probes.get(key)) is None:
            self._refuse_inner(tensors)
            probe = self._reading(_fed_or_needed(tensors, given), tensors)
            self._probes = dict([*self._probes.items(), (key, probe)][-_PROBES_KEPT:])
        return tree.fill(probe._on_arrays(list(map(given.get, probe.inputs)), {}))

    @property
    def _roots(self) -> list[Tensor]:
        return [*self.inputs, *self.outputs, *self.updates, *self.updates.values()]

    def _refuse_inner(self, tensors: Sequence[Tensor]) -> None:
        """A tensor in a body has a value for each step or example, and none in a branch that is not taken."""
        graph = walk(self._roots, lambda tensor: (*tensor.inputs, *tensor.sources()))
        outer = set(graph)
        read = [t for t in walk(tensors) if t not in outer and t.op is not CONSTANT]
        for node in (node for node in graph if read and node.op.kind == "region"):
            inside = set(within([node]))
            if found := [tensor for tensor in read if tensor in inside]:
                raise ValueError(
                    f"{found[-1].name} lies inside {node.op.name} (from {node.info.source}), so it cannot be "
                    "probed: return it from there, or use ow.print"
                )

    def _named(self, name: str) -> Tensor:
        def matching(graph: Sequence[Tensor], written: Sequence[Tensor]) -> list[Tensor]:
            return [t for t in graph if t.name == name] or [
                t
                for t in written
                if t.info.order == 0 and name in (t.label, t.op.name, "/".join((*t.info.scope, t.op.name)))
            ]

        graph = walk(self._roots)
        found = matching(graph, walk(self._roots, lambda tensor: tensor.inputs))
        if not found:
            everything = list(within(graph))
            self._refuse_inner(matching(everything, everything)[:1])
        if len(found) != 1:
            choices = f": {', '.join(tensor.name for tensor in found[:8])}" if found else ""
            raise KeyError(f"{len(found) or 'no'} tensors of {self.name} are named {name!r}{choices}")
        return found[0]

    def _repr_mimebundle_(self, **_options: Any) -> Any:
        return registry.load(registry.VIEWERS, "notebook")(self)

    def __repr__(self) -> str:
        return f"<Function {self.name}({', '.join(tensor.name for tensor in self.inputs)}) on {self.device}>"


def compile(
    inputs: Sequence[Tensor],
    outputs: Any,
    updates: Mapping[Variable, Any] | None = None,
    *,
    device: str = "cpu",
    name: str | None = None,
    fuse: bool = True,
    check_numerics: bool = False,
    precision: str | None = None,
) -> Function:
    """Return a function from arrays for `inputs` to arrays nested like `outputs`.

    Each call also gives every variable in `updates` its new value: all of them, computed from the old
    values, or none if the call fails. `fuse=False` runs every op in a loop of its own. With
    `check_numerics`, a result or update that is not finite raises `ow.NumericsError`, which names its source.
    `precision="bfloat16"` rounds the operands of float32 products and convolutions, which add in float32.
    """
    registry.require_device(device)
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    updates = dict(updates or {})
    roots = [leaf for leaf in flatten((outputs, list(updates.values())))[0] if isinstance(leaf, Tensor)]
    function = Function(
        inputs,
        outputs,
        implied_updates(walk(roots)) | updates,
        device,
        name or str(here().source),
        fuse=fuse,
        check_numerics=check_numerics,
        precision=precision,
    )
    for listener in list(listeners):
        listener(function)
    return function


def evaluate(tensors: Any, feeds: Mapping[Any, Any] | None = None, *, device: str = "cpu") -> Any:
    """Return the values of `tensors`, nested as they are. `feeds` maps inputs, or their names, to arrays."""
    if not isinstance(feeds, Mapping | None):
        raise FeedError(
            f"feeds must be a dict from inputs or their names to arrays, not {type(feeds).__name__}"
        )
    leaves, tree = flatten(tensors)
    outputs = list(map(_as_output, leaves))
    given = {key: value for key, value in (feeds or {}).items() if not isinstance(key, str)}
    named = {key: value for key, value in (feeds or {}).items() if isinstance(key, str)}
    inputs = _fed_or_needed(outputs, given)
    return tree.fill(
        Function(inputs, outputs, {}, device, "evaluate")._on_arrays(list(given.values()), named)
    )


def _as_output(leaf: Any) -> Tensor:
    """A tensor keeps the dtype that it shows, even if it is weak."""
    return leaf if isinstance(leaf, Tensor) else as_tensor(leaf)


def expect_sizes(function: Function, calls: Sequence[tuple[int, ...]]) -> None:
    """Tell a new function the sizes of the calls that led to it."""
    function._plans.expect(calls)


def _fed_or_needed(outputs: Sequence[Tensor], given: Mapping[Tensor, Any]) -> list[Tensor]:
    return [*given, *(tensor for tensor in walk(outputs) if tensor.op is INPUT and tensor not in given)]


def _with_optional_inputs(inputs: Sequence[Tensor], graph: Sequence[Tensor]) -> list[Tensor]:
    for tensor in inputs:
        if not isinstance(tensor, Tensor) or tensor.op is not INPUT:
            raise TypeError(f"only tensors made by ow.input can be fed, not {tensor!r}")
    listed = set(inputs)
    if len(listed) < len(inputs):
        raise ValueError("an input is listed twice")
    others = [tensor for tensor in graph if tensor.op is INPUT and tensor not in listed]
    for tensor in others:
        if "default" not in tensor.attrs:
            raise FeedError(
                f"the results need input {tensor.name!r} (from {tensor.info.source}), which is not listed"
            )
    return [*inputs, *others]


def _new_value(variable: Any, value: Any) -> Tensor:
    if not isinstance(variable, Variable):
        raise TypeError(f"only variables can be updated, not {variable!r}")
    tensor = as_tensors([variable, value], weak_integers=True)[1]
    if not np.can_cast(tensor.dtype, variable.dtype, "same_kind"):
        raise TypeError(
            f"the update of {variable.name} is {tensor.dtype}, but the variable is {variable.dtype}"
        )
    tensor = as_tensor(tensor, variable.dtype)
    return tensor if tensor.shape == variable.shape else fitted_update(tensor, variable)


@composite(name="update")
def fitted_update(value: Tensor, variable: Tensor) -> Tensor:
    """Holds a new value to its variable's shape, at once or when its sizes are known."""
    if value.ndim != variable.ndim or any(
        a != b and not isinstance(a, Size) for a, b in zip(value.shape, variable.shape, strict=True)
    ):
        raise ShapeError(f"the new value of {variable.name} must have its shape")
    if value.shape != variable.shape:
        raise UnknownSizeError
    return value


@fitted_update.shape
def _(value: Tensor, variable: Tensor) -> Spec:
    return variable.spec
