"""A function's plans: for the first sizes that it meets and frequent ones, and for ranges of the others."""

from __future__ import annotations

import functools
import time
from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.compiler import pipeline
from opweave.compiler.specialise import GraphBreak, Specialiser
from opweave.execution.device import Arrays, Context, Device, Executable, Stage, device_named
from opweave.execution.feeds import named_sizes
from opweave.execution.memory import Arena
from opweave.execution.partition import partition
from opweave.execution.placement import with_needed_devices
from opweave.execution.ranges import Ranges
from opweave.execution.samples import leave_out_large
from opweave.execution.segments import Plan, Progress, Segment
from opweave.execution.staged import StagedExecutable
from opweave.forks import no_fork
from opweave.graph.collector import young_collections_only
from opweave.graph.dynamic import dynamic_in, planning_for
from opweave.graph.leaves import INPUT
from opweave.graph.memo import memoising
from opweave.graph.tensor import Tensor, walk
from opweave.graph.variable import Variable, VariableState
from opweave.ir.program import Program
from opweave.kinds.regions import within
from opweave.kinds.snapshot import Snapshot
from opweave.locks import SharedLock
from opweave.numerics.report import NumericsError, explain
from opweave.registry import HOST_DEVICE

if TYPE_CHECKING:
    from opweave.scalar.functions import ScalarFunctions

MAX_PLANS = 256


class OvertakenError(BaseException):
    """Another thread has changed what a call had read, while that call was planning."""


class Plans:
    def __init__(
        self,
        written: Program,
        device: str,
        fuse: bool,
        *,
        checked: bool = False,
        draws: bool = False,
        observed: bool = False,
        unchecked: Collection[int] = (),
        precision: str | None = None,
    ) -> None:
        """Plans that are `observed` are each for one set of sizes, and their last segment computes all."""
        self.observed, self.unchecked, self.precision = observed, unchecked, precision
        self.written, self.fuse, self.checked = written, fuse, checked
        self.draws = draws  # whether a plan may find more streams to advance than `written` updates
        self.compile_seconds = 0.0
        self.snapshot = Snapshot.current()
        self._default_device = device
        graph = written.order_above(set(written.inputs))
        self._variables = [tensor for tensor in graph if isinstance(tensor, Variable)]
        asked = [tensor.info.device for tensor in within(graph)]
        self._device_names = list(dict.fromkeys(filter(None, [HOST_DEVICE, device, *asked])))
        self._contexts: dict[str, Context] = {}
        self._cache: OrderedDict[Hashable, Plan | Segment] = OrderedDict()
        self._planning = SharedLock()
        self._ranges = Ranges(written.inputs)
        self._begins_exact = True
        self._may_generalise = not observed and self._device_names == [HOST_DEVICE]

    @functools.cached_property
    def devices(self) -> list[Device]:
        """The host, and the others that the function or a part of its graph was placed on."""
        return list(map(device_named, self._device_names))

    @functools.cached_property
    def _functions(self) -> ScalarFunctions:
        from opweave.scalar.functions import ScalarFunctions  # noqa: PLC0415 (it loads LLVM)

        return ScalarFunctions(self.snapshot)

    def _context(self, device: Device) -> Context:
        if device.name not in self._contexts:
            self._contexts[device.name] = Context(self.fuse, self._functions, Arena(device))
        return self._contexts[device.name]

    def observe(self) -> None:
        """From now on, use only plans that show all of a call's work at its own sizes."""
        self.observed, self._may_generalise = True, False
        self._cache = OrderedDict((k, p) for k, p in self._cache.items() if isinstance(p, Plan) and p.whole)

    def expect(self, calls: Sequence[tuple[int, ...]]) -> None:
        """Begin with a plan for a range, as after calls with these sizes."""
        self._ranges.expect(calls)
        self._begins_exact = False

    def prepare(self, feeds: Arrays) -> None:
        """Make the very first plan. That needs no lock on the variables, unless there are updates."""
        if self._begins_exact and not (self._cache or self.written.updates or self.draws):
            shapes = tuple([array.shape for array in feeds])
            self._planning.take(
                lambda: self._cache or self._keep(shapes, self._make(self._start(shapes), True))
            )
            self._ranges.remember(Progress.start(feeds))

    def _start(self, shapes: Any) -> Specialiser:
        return Specialiser(self.written.inputs, shapes, named_sizes(self.written.inputs, shapes))

    def find(self, feeds: Arrays, lock: SharedLock | None = None) -> tuple[Plan, Arrays]:
        """Return the plan for these feeds, and its inputs: the feeds, then what earlier segments gave.

        While it plans, it lets other threads have the `lock` on the function's variables. If they change one
        that a segment has read, it raises `OvertakenError`, and the call must begin again.
        """
        key: Hashable = tuple([array.shape for array in feeds])
        if isinstance(stage := self._cached(key), Plan):
            return stage, feeds
        start = progress = Progress.start(feeds)
        ranges = None if not self._may_generalise or self._ranges.is_hot(start) else self._ranges
        if ranges is not None and (found := ranges.find(start)) is not None:
            return found
        last: Segment | None = None
        overtaken = False

        def make(specialiser: Specialiser, whole: bool = False) -> Plan | Segment:
            nonlocal overtaken
            work = functools.partial(self._planning.take, self._make, specialiser, whole)
            if lock is None or not self._may_generalise:
                return work()
            before, made = self._changes(), lock.without(work)
            if lock.merged is not None:
                raise OvertakenError
            overtaken |= bool(start.next) and self._changes() != before
            return made

        while not isinstance(stage, Plan):
            if stage is not None:
                last, progress = stage, progress.after(stage)
                key = key, progress.form, progress.sizes
                stage = self._cached(key)
                continue
            if ranges is not None and (found := ranges.generalise(start, progress, make)) is not None:
                stage, progress = found[0], progress._replace(feeds=found[1])
            else:
                stage = self._keep(
                    key, make(_go_on(last, progress) if last else self._start(key), last is None)
                )
                self._ranges.remember(progress)
        if overtaken:
            raise OvertakenError
        return stage, progress.feeds

    def _changes(self) -> list[int]:
        return [int(variable.state[VariableState.VERSION]) for variable in self._variables]

    def _cached(self, key: Hashable) -> Plan | Segment | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)

    def _keep(self, key: Hashable, stage: Plan | Segment) -> Plan | Segment:
        self._cache[key] = stage
        if len(self._cache) > MAX_PLANS:
            self._cache.popitem(last=False)
        return stage

    @young_collections_only()
    @memoising()
    def _make(self, specialiser: Specialiser, whole: bool) -> Plan | Segment:
        started = time.perf_counter()
        try:
            with planning_for(self.written.inputs):
                return self._stage(specialiser, whole)
        finally:
            self.compile_seconds += time.perf_counter() - started

    def _stage(self, specialiser: Specialiser, whole: bool) -> Plan | Segment:
        try:
            with self.snapshot.active():
                program = specialiser.specialise(self.written, draws=self.draws)
        except GraphBreak as graph_break:
            segment = specialiser.segment(graph_break, None if self.observed else self.written)
            executable = self._build(_within_memory(segment, specialiser))
            # Another plan may have to run the segment again, which an effect does not allow.
            self._may_generalise &= not any(node.op.effectful for node in graph_break.carried)
            return Segment(executable, specialiser, graph_break.with_traceback(None))
        return self._plan(_within_memory(program, specialiser), specialiser, whole)

    def _plan(self, program: Program, specialiser: Specialiser, whole: bool) -> Plan:
        return Plan(self._build(program, checked=self.checked), specialiser.shapes(), whole)

    def _build(self, program: Program, *, checked: bool = False) -> Executable:
        with no_fork(), self.snapshot.active():
            program = pipeline.optimise(
                program, checked=checked, unchecked=self.unchecked, precision=self.precision
            )
            devices = with_needed_devices(program, self.devices)
            contexts = {device.name: self._context(device) for device in devices}
            if len(devices) > 1:
                return StagedExecutable(program, partition(program, devices, self._default_device), contexts)
            executable = devices[0].build(program, contexts[HOST_DEVICE])
            assert not isinstance(executable, Stage), "the host runs a whole call itself"
            return executable


def _within_memory(program: Program, specialiser: Specialiser) -> Program:
    if dynamic_in([*(x.shape for x in specialiser.inputs), *map(tuple, specialiser.elements.values())]):
        leave_out_large(node.size * node.dtype.itemsize for node in walk(program.roots))
    return program


def _go_on(segment: Segment, progress: Progress) -> Specialiser:
    specialiser, graph_break = segment.specialiser, segment.graph_break
    if graph_break.host is None:
        return specialiser.knowing_value(graph_break, progress.found[0])
    return specialiser.knowing_shapes(graph_break, [x.shape for x in progress.found])


class Replay(Plans):
    """Runs a step again, without its updates, to find where it stopped being finite."""

    def __init__(
        self, written: Program, device: str, unchecked: Collection[int] = (), precision: str | None = None
    ) -> None:
        outputs = tuple(y for n, y in enumerate(written.outputs) if n not in unchecked)
        written = Program(written.inputs, outputs, written.updates, written.effects)
        super().__init__(written, device, fuse=False, observed=True, precision=precision)

    def explain(self, feeds: Arrays) -> NumericsError | None:
        _, arrays = self.find(tuple(map(np.asarray, feeds)))
        program, done = self._found
        written = (t for t in reversed(done) if t.info.written is None and done[t] is not t)
        leaves = {done[t]: t for t in written if done[t].op is INPUT}

        def evaluate(tensors: Sequence[Tensor]) -> Any:
            return self._build(Program(program.inputs, tuple(tensors))).run(arrays)

        copies = {x.name: array.copy() for x, array in zip(self.written.inputs, feeds, strict=True)}
        return explain(program, leaves, evaluate, copies)

    def _plan(self, program: Program, specialiser: Specialiser, whole: bool) -> Plan:
        self._found = program, specialiser.done
        return Plan(self._build(Program(program.inputs, ())), {}, whole)
