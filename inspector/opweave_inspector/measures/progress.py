"""How the training goes: the curves of scalar results, and of each variable's gradient norm."""

import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import opweave as ow
from opweave_inspector.errors import RefusedError
from opweave_inspector.measures.passes import Runnable
from opweave_inspector.measures.probes import Prober
from opweave_inspector.measures.values import finite_or_none
from opweave_inspector.schema import Curve, Progress, Training, VariableRow
from opweave_inspector.view.graph import UPDATES, Graph
from opweave_inspector.view.wording import value_of

Point = TypeVar("Point")
_SHARE = 0.02  # of the time, at most, goes to sampling norms
_MOST_VARIABLES, _MOST_CURVES = 200, 8
_SAMPLES_KEPT, _CURVE_POINTS, _NORM_POINTS = 256, 256, 40
_ORDER: Sequence[Training] = ("no gradient", "trained", "not trained", "state")


class _Sample(NamedTuple):
    call: int
    norms: dict[ow.Variable, float | None]


class ProgressLog:
    def __init__(self, graph: Graph, function: Runnable) -> None:
        gradients = {variable: gradient for gradient, variable in graph.gradient_of.items()}
        in_passes = {wire for node in graph.nodes if node.pane != UPDATES for wire in node.reads}

        def training(variable: ow.Variable) -> Training:
            if variable in gradients:
                return "no gradient" if variable in graph.starved else "trained"
            return "state" if variable in function.updates else "not trained"

        # An optimizer's own state is no part of the model.
        found = [v for v in function.variables if v in in_passes and not isinstance(v, ow.RandomStream)]
        found = list(dict.fromkeys([*found, *(v for v in gradients if isinstance(v, ow.Variable))]))
        rows = [(v, training(v)) for v in sorted(found, key=lambda v: _ORDER.index(training(v)))]
        self.parameters = sum(variable.size for variable in found)
        self._graph, self._rows, self._omitted = graph, rows[:_MOST_VARIABLES], len(rows[_MOST_VARIABLES:])
        self._gradients = {v: gradients[v] for v, state in self._rows if state == "trained"}
        self._samples: list[_Sample] = []
        self._due, self._note, self._sampling = 0.0, "", threading.Lock()

    def progress(self, function: Runnable) -> Progress:
        curves = function.profiler.curves.points() if function.profiler else []
        points, samples = _thinned(curves, _CURVE_POINTS), _thinned(self._samples, _NORM_POINTS)
        latest = points[-1].results if points else {}
        results = [
            Curve(name, [(call, finite_or_none(values[n])) for call, values in points if n in values])
            for n, name in enumerate(function.output_names)
            if n in latest
        ]
        rows = []
        for variable, training in self._rows:
            norms = [(call, norms[variable]) for call, norms in samples if variable in norms]
            node = self._graph.node_for(variable)
            rows.append(VariableRow(value_of(variable), training, norms, [node.start] if node else []))
        return Progress(results[:_MOST_CURVES], rows, self._omitted, self._note)

    def sample_soon(self, function: Runnable, calls: int, prober: Prober) -> None:
        """Sample the gradient norms on another thread, if a sample is due."""
        if self._is_due(calls) and not self._sampling.locked():
            threading.Thread(target=self.sample, args=(function, calls, prober), daemon=True).start()

    def sample(self, function: Runnable, calls: int, prober: Prober) -> None:
        with self._sampling:
            if not self._is_due(calls):
                return
            started = time.monotonic()
            try:
                norms = [finite_or_none(float(norm)) for norm in prober.values(function, self._norms)]
            except RefusedError as error:
                self._note = f"No gradient norms: {error}"
            else:
                sample = _Sample(calls, dict(zip(self._gradients, norms, strict=True)))
                earlier = self._samples[::2] if len(self._samples) >= _SAMPLES_KEPT else self._samples
                self._samples, self._note = [*earlier, sample], ""
            compiled = len(self._samples) == 1 and not self._note  # which will not happen again
            self._due = time.monotonic() + (0 if compiled else (time.monotonic() - started) / _SHARE)

    def _is_due(self, calls: int) -> bool:
        has_moved = calls > (self._samples[-1].call if self._samples else 0)
        return bool(self._gradients) and has_moved and time.monotonic() >= self._due

    @cached_property
    def _norms(self) -> list[ow.Tensor]:
        # In float64, so that a gradient that explodes is seen to before its square overflows.
        sizes = (ow.astype(abs(gradient), "float64") for gradient in self._gradients.values())
        return [ow.sqrt(ow.sum(size * size)) for size in sizes]


def _thinned(points: Sequence[Point], most: int) -> Sequence[Point]:
    """Return at most `most` evenly spaced points, including the last."""
    return points[:: -max(-(-len(points) // most), 1)][::-1]
