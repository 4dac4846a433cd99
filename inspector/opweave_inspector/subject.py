"""One thing on show, and every question that the page can ask about it."""

import itertools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from opweave import Function, NumericsError, RandomStream, Tensor, Timings, Variable
from opweave_inspector import schema
from opweave_inspector.errors import LayoutError, NotFoundError, RefusedError
from opweave_inspector.layout.worker import LayoutWorker
from opweave_inspector.measures import live
from opweave_inspector.measures.memory import memory_use
from opweave_inspector.measures.passes import Passes, Runnable
from opweave_inspector.measures.plan import Placement, TimedPlan
from opweave_inspector.measures.probes import Prober
from opweave_inspector.measures.problems import RaisedConflict, conflict_problem, numerics_problem
from opweave_inspector.measures.progress import ProgressLog
from opweave_inspector.measures.tables import TimeTable
from opweave_inspector.measures.timeline import timeline_of
from opweave_inspector.measures.values import statistics
from opweave_inspector.view.details import details_of, wires_of
from opweave_inspector.view.graph import Buffer, Graph
from opweave_inspector.view.outline import Outline
from opweave_inspector.view.scene import Look, Scene
from opweave_inspector.view.search import Index
from opweave_inspector.view.written import read_conflict, read_graph

_PLANS_CACHED, _SCENES_CACHED = 4, 32
_UNTIMED = Timings(0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Wants:
    """The panels that a page has open beside the graph, and so needs live figures for."""

    table: schema.Table | None = "kernels"
    timeline: bool = False
    profiled: bool = False  # the times of the last per-op profile, in the place of the live ones
    selected: str | None = None


class Subject:
    """A function, which it does not keep alive, or a graph up to a conflict. It is read when first asked."""

    def __init__(self, number: int, shown: Function | RaisedConflict) -> None:
        self.id = self.rank = number  # the latter is its place in the menu
        self._read: Callable[[], Graph]
        self.function: Callable[[], Runnable | None]
        self.has_two_passes = isinstance(shown, Function) and shown.handover is not None
        if isinstance(shown, Function):
            whole = Passes(shown) if self.has_two_passes else shown
            inputs, updates = whole.inputs, whole.updates
            outputs = list(zip(whole.output_names, whole.outputs, strict=True))
            residuals = whole.residuals if isinstance(whole, Passes) else {}
            later = shown.outputs if self.has_two_passes else ()
            self.name, self.device, self._conflict = whole.name, whole.device, None
            self.function = _while_alive(whole) if isinstance(whole, Passes) else weakref.ref(shown)
            self._read = lambda: read_graph(inputs, outputs, updates, residuals, later)
            self._names = [tensor.name for tensor in inputs], [name for name, _ in outputs]
            self._updates = sum(not isinstance(variable, RandomStream) for variable in updates)
        else:
            self.name, self.device = f"conflict at {shown.conflict.info.source}", ""
            self.function, self._conflict = lambda: None, shown
            self._read, self._names, self._updates = lambda: read_conflict(shown.conflict), ([], []), 0
        self._lock, self._numbers = threading.RLock(), itertools.count(1)
        self._outline: Outline | None = None
        self._plans: dict[int, TimedPlan] = {}  # the latest last
        self._profile: TimedPlan | None = None
        self._scene = lru_cache(_SCENES_CACHED)(Scene)
        self._index, self._table = lru_cache(2)(Index), lru_cache(8)(TimeTable)
        self._memory, self._wires = lru_cache(4)(memory_use), lru_cache(_SCENES_CACHED)(wires_of)
        # Weak, since a raised error's traceback holds the function.
        self._problems: weakref.WeakKeyDictionary[NumericsError, schema.Problem] = weakref.WeakKeyDictionary()

    def summary(self) -> schema.FunctionSummary:
        function = self.function()
        failure = self._conflict.message if self._conflict else function and function.failure
        return schema.FunctionSummary(self.id, self.name, self._updates, str(failure) if failure else None)

    @property
    def outline(self) -> Outline:
        with self._lock:
            self._outline = self._outline or Outline(self._read())
            return self._outline

    @cached_property
    def log(self) -> ProgressLog:
        return ProgressLog(self.outline.graph, self._live_function())

    def timed(self) -> tuple[Timings, TimedPlan | None]:
        """Return the function's current timings, and the plan that they belong to."""
        function = self.function()
        timings = function.timings() if function else _UNTIMED
        if not timings.kernels:
            return timings, None
        with self._lock:
            first, _ = timings.kernels[0]
            known = (p for p in self._plans.values() if p.kernels[0] is first)
            plan = next(known, None) or TimedPlan(
                next(self._numbers), timings, self.outline.graph, *self._names
            )
            if timings.samples:
                plan.timings = timings
            return timings, self._cached(plan)

    def plan(self, number: int) -> TimedPlan:
        plan = self._plans.get(number) if number else self.timed()[1]
        if plan is None and number:
            raise NotFoundError(f"{self.name} has no plan {number}, or no longer")
        if plan is None:
            raise RefusedError(f"{self.name} has run no kernel yet")
        return self._cached(plan)

    def scene(self, look: Look) -> Scene:
        with self._lock:  # so that pages which ask together share the work, and the groups that it makes
            return self._scene(self._outline_of(look.plan), replace(look, plan=None))

    def view(self, look: Look, worker: LayoutWorker) -> schema.View:
        look = replace(look, plan=None if look.plan is None else self.plan(look.plan).number)
        panes = self.scene(look).panes
        try:
            return schema.View(
                panes, {pane.id: worker.lay_out(pane) for pane in panes}, look.reduced, look.plan
            )
        except LayoutError:
            if look.reduced:
                raise
        return self.view(replace(look, reduced=True), worker)

    def live(self, look: Look, wants: Wants) -> schema.Live:
        timings, latest = self.timed()
        scene, function = self.scene(look), self.function()
        plan = latest if look.plan is None else self.plan(look.plan)
        if wants.profiled and look.plan is None and self._profile:
            plan = self._profile
        chosen = self._outline_of(look.plan).path(wants.selected or "")[-1:]
        listed = [wire for item in chosen for side in self._wires(scene.graph, item) for wire in side]
        figures: dict[str, Any] = {"heat": {}, "backward": {}, "badges": {}}
        figures |= dict.fromkeys(("times", "memory", "progress", "timeline"))
        if plan is not None:
            calls = plan.timings.calls if plan is self._profile else timings.calls
            figures |= self._figures(
                plan, plan.written if look.plan is None else plan.run, scene, wants, calls
            )
        if wants.table == "variables" and function:
            figures["progress"] = self.log.progress(function)
        problem = self.problem() if function and look.plan is None else None
        if problem and problem.node is not None:
            figures["badges"][scene.folded.box_id(problem.node)] = "not finite"
        return schema.Live(
            calls=timings.calls,
            step_seconds=timings.step_seconds,
            step_p95=timings.step_p95,
            compile_seconds=timings.compile_seconds,
            plan=latest.number if latest else None,
            shapes=live.last_shapes([*scene.wires, *listed], timings.shapes),
            bytes=live.byte_sizes(listed, timings.shapes),
            **figures,
        )

    def details(self, plan_number: int | None, box: str) -> schema.Details:
        outline = self._outline_of(plan_number)
        if not (path := outline.path(box)):
            raise NotFoundError(f"{self.name} has no box {box!r}")
        plan = self.timed()[1] if plan_number is None else self.plan(plan_number)
        if plan is None:
            return details_of(outline.graph, path[-1], [], None)
        here, there = (plan.written, plan.run) if plan_number is None else (plan.run, plan.written)
        kernels = plan.kernels_of(path[-1], here)
        twins = there.nodes(kernels[0].index) if kernels else []
        return details_of(outline.graph, path[-1], kernels, twins[0] if twins else None)

    def index(self, plan: int | None) -> Index:
        with self._lock:
            return self._index(self._outline_of(plan).graph)

    def problem(self) -> schema.Problem | None:
        if self._conflict:
            return conflict_problem(*self._conflict, self.outline.graph)
        function = self.function()
        if function is None or (failure := function.failure) is None:
            return None
        if failure not in self._problems:
            self._problems[failure] = numerics_problem(failure, self.outline.graph)
        return self._problems[failure]

    def statistics(self, plan: int | None, value: str, prober: Prober) -> schema.Statistics:
        graph = self.outline.graph if value.startswith("t") else self._outline_of(plan).graph
        wire = graph.by_serial.get(int(value[1:]))
        if wire is None or isinstance(wire, Buffer) != value.startswith("b"):
            raise NotFoundError(f"{self.name} has no value {value!r}")
        function = self._live_function()
        tensor = wire if isinstance(wire, Tensor) else _written_tensor(wire, function, self.plan(plan or 0))
        return statistics(wire.name, prober.value(function, tensor))

    def profile(self, prober: Prober) -> schema.Times:
        timings = prober.profile(self._live_function())
        if not timings.kernels:
            raise RefusedError(f"{self.name} has no op to time")
        plan = self._profile = TimedPlan(0, timings, self.outline.graph, *self._names)
        return self._table(plan, "ops").times(plan.written, timings.calls)

    def code(self, plan: int, index: int, prober: Prober) -> dict[str, str]:
        kernels = self.plan(plan).kernels
        if not 0 <= index < len(kernels):
            raise NotFoundError(f"plan {plan} of {self.name} has no kernel {index}")
        return prober.run(kernels[index].code)

    def sample_norms(self, prober: Prober) -> None:
        if function := self.function():
            self.log.sample_soon(function, function.timings().calls, prober)

    def _cached(self, plan: TimedPlan) -> TimedPlan:
        """Mark `plan` as the most recently used in the cache of plans, and return it."""
        with self._lock:
            others = [(number, other) for number, other in self._plans.items() if other is not plan]
            self._plans = dict([*others, (plan.number, plan)][-_PLANS_CACHED:])
        return plan

    def _live_function(self) -> Runnable:
        if (function := self.function()) is None:
            raise RefusedError(f"{self.name} cannot be run")
        return function

    def _outline_of(self, plan: int | None) -> Outline:
        return self.outline if plan is None else self.plan(plan).outline

    def _figures(
        self, plan: TimedPlan, placement: Placement, scene: Scene, wants: Wants, calls: int
    ) -> dict[str, Any]:
        figures: dict[str, Any] = {"badges": live.device_badges(plan, placement, scene, self.device)}
        if wants.table == "memory":
            figures["memory"] = self._memory(plan, placement)
        if plan.timings.samples:
            figures["heat"] = live.heat_of(plan, placement, scene)
            figures["backward"] = live.backward_of(plan, placement, scene)
            if wants.table in ("kernels", "ops", "scopes"):
                figures["times"] = self._table(plan, wants.table).times(placement, calls)
            if wants.timeline:
                figures["timeline"] = timeline_of(plan, placement)
        return figures


def _while_alive(passes: Passes) -> Callable[[], Passes | None]:
    return lambda: passes if passes.is_alive else None


def _written_tensor(buffer: Buffer, function: Runnable, plan: TimedPlan) -> Tensor:
    memory = buffer.memory
    ends = {"input": function.inputs, "result": function.outputs}.get(memory.role, [])
    if memory.position is not None and memory.position < len(ends):
        return ends[memory.position]
    if memory.tensor is None or plan.is_unfinished(memory):
        raise RefusedError("this memory is the compiler's own, and holds no tensor of the graph")
    if memory.tensor.op.kind == "region":
        raise RefusedError(
            f"this memory belongs to {memory.tensor.name}: choose its result in the graph as written"
        )
    if memory.role == "update" and isinstance(memory.tensor, Variable):
        return function.updates[memory.tensor]
    return memory.tensor
