"""A function's plans: one for each set of feed shapes, and of values that decide a shape."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from opweave import registry
from opweave.compiler.program import Program
from opweave.compiler.rewrite import rewritten
from opweave.compiler.scatters import with_accurate_scatters
from opweave.compiler.specialise import Specialiser, Wanted
from opweave.execution.feeds import named_sizes
from opweave.execution.forks import no_fork
from opweave.execution.kernels import Kernel
from opweave.execution.snapshot import Snapshot
from opweave.execution.timings import Sample
from opweave.graph.collector import young_collections_only
from opweave.graph.leaves import INPUT
from opweave.graph.tensor import Tensor, walk
from opweave.graph.turns import Turn
from opweave.numerics.checks import with_checks
from opweave.numerics.report import NumericsError, explain

MAX_PLANS = 256
Arrays = tuple[np.ndarray, ...]


class Executable(Protocol):
    """What a device makes of a program."""

    kernels: Sequence[Kernel]
    arena_bytes: int

    def run(self, feeds: tuple[Any, ...]) -> Arrays | None: ...
    def run_timed(self, feeds: tuple[Any, ...]) -> tuple[Arrays | None, Sample]: ...


@dataclass(frozen=True)
class Plan:
    executable: Executable
    shapes: Mapping[Tensor, tuple[int, ...]]
    whole: bool  # the feeds' shapes alone lead to it


@dataclass(frozen=True)
class _Segment:
    """The part of a plan that must run before the rest can be planned."""

    executable: Executable
    specialiser: Specialiser
    wanted: Wanted


class Plans:
    def __init__(
        self, written: Program, device: str, fuse: bool, *, checked: bool = False, draws: bool = False
    ) -> None:
        self.written, self.fuse, self.checked = written, fuse, checked
        self.draws = draws  # whether a plan may find more streams to advance than `written` updates
        self.compile_seconds = 0.0
        # A device other than the CPU runs the whole plan, and hands the CPU its share.
        asked = (
            tensor.place.device for tensor in walk(written.roots) if tensor.place.device not in (None, "cpu")
        )
        self.device = next(asked, None) or device if device == "cpu" else device
        self._shared: dict[str, Any] = {"default device": device}
        self.snapshot = Snapshot.current()
        self._cache: OrderedDict[Hashable, Plan | _Segment] = OrderedDict()
        self._starting = Turn()

    def prepare(self, feeds: Arrays) -> None:
        """Make the very first plan. That needs no turn with other functions, unless there are updates."""
        if not (self._cache or self.written.updates or self.draws):
            self._starting.take(lambda: self._cache or self._start(tuple([array.shape for array in feeds])))

    def _start(self, shapes: Any) -> Plan | _Segment:
        inputs = self.written.inputs
        return self._make(shapes, Specialiser(inputs, shapes, named_sizes(inputs, shapes)), whole=True)

    def find(self, feeds: Arrays) -> tuple[Plan, Arrays]:
        """The plan for these feeds, and what to run it on: the feeds, then what earlier segments gave."""
        key: Hashable = tuple([array.shape for array in feeds])
        stage = self._cached(key) or self._starting.take(self._start, key)
        while isinstance(stage, _Segment):
            wanted, results = stage.wanted, stage.executable.run(feeds)
            assert results is not None
            needed, carried = (
                tuple(map(np.asarray, results[: len(wanted.needs)])),
                results[len(wanted.needs) :],
            )
            if wanted.host is None:
                found: Sequence[np.ndarray] = needed
                key, feeds = (key, found[0].tobytes()), (*feeds, *carried)
            else:
                found = wanted.run_host(needed)
                key, feeds = (key, tuple(array.shape for array in found)), (*feeds, *carried, *found)
            stage = self._cached(key) or self._make(
                key, stage.specialiser.knowing(wanted, found), whole=False
            )
        return stage, feeds

    def _cached(self, key: Hashable) -> Plan | _Segment | None:
        if key in self._cache:
            self._cache.move_to_end(key)
        return self._cache.get(key)

    @young_collections_only()
    def _make(self, key: Hashable, specialiser: Specialiser, *, whole: bool) -> Plan | _Segment:
        started = time.perf_counter()
        stage: Plan | _Segment
        try:
            with self.snapshot.active():
                program = specialiser.specialise(self.written, draws=self.draws)
        except Wanted as wanted:
            stage = _Segment(
                self._build(specialiser.segment(wanted)), specialiser, wanted.with_traceback(None)
            )
        else:
            stage = self._plan(program, specialiser, whole)
        self._cache[key] = stage
        if len(self._cache) > MAX_PLANS:
            self._cache.popitem(last=False)
        self.compile_seconds += time.perf_counter() - started
        return stage

    def _plan(self, program: Program, specialiser: Specialiser, whole: bool) -> Plan:
        return Plan(self._build(program, checked=self.checked), specialiser.shapes(), whole)

    def _build(self, program: Program, *, checked: bool = False) -> Executable:
        with no_fork(), self.snapshot.active():
            program = with_checks(rewritten(program)) if checked else rewritten(program)
            program = with_accurate_scatters(program)
            return registry.load(registry.DEVICES, self.device)(program, self._shared, fuse=self.fuse)


class Replay(Plans):
    """Runs a step again, without its updates, to find where it stopped being finite."""

    def __init__(self, written: Program, device: str) -> None:
        super().__init__(written, device, fuse=False)

    def explain(self, feeds: Arrays) -> NumericsError | None:
        _, arrays = self.find(tuple(map(np.asarray, feeds)))
        program, done = self._found
        written = (t for t in reversed(done) if t.place.written is None and done[t] is not t)
        leaves = {done[t]: t for t in written if done[t].op is INPUT}

        def evaluate(tensors: Sequence[Tensor]) -> Any:
            return self._build(Program(program.inputs, tuple(tensors))).run(arrays)

        copies = {x.name: array.copy() for x, array in zip(self.written.inputs, feeds, strict=True)}
        return explain(program, leaves, evaluate, copies)

    def _plan(self, program: Program, specialiser: Specialiser, whole: bool) -> Any:
        self._found = program, specialiser.done
