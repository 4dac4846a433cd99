"""Where a compiled function's time goes, what it last saw and gave, and how tools learn of new functions."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from opweave.execution.curves import Curves
from opweave.execution.device import Arrays, Executable
from opweave.execution.kernels import Kernel, Sample
from opweave.graph.tensor import Tensor

if TYPE_CHECKING:
    from opweave.execution.function import Function
    from opweave.execution.plans import Plan

_SAMPLES_KEPT = 64
_FIRST_SAMPLES = 5  # taken in a row, so that the cold first call is outvoted
_SAMPLE_EVERY = 0.02  # seconds between calls whose kernels are timed one by one
_COPY_SHARE = 0.003  # of the time, at most, goes to keeping feeds
_PROFILED_CALLS = 5


@dataclass(frozen=True)
class Timings:
    """A snapshot. Kernels and shapes are those of the plan that ran last."""

    calls: int
    seconds: float  # in all timed calls, compiling aside
    compile_seconds: float
    step_seconds: float  # the median of recent calls
    kernels: Sequence[
        tuple[Kernel, float]
    ] = ()  # in the order they run, each with its median share of a call
    shapes: Mapping[Tensor, tuple[int, ...]] = field(default_factory=dict)
    arena_bytes: int = 0  # the plan's working memory
    step_p95: float = 0.0
    kernel_p95: Sequence[float] = ()
    samples: int = 0  # the calls that the kernels' figures come from
    last: Sample | None = None


class Profiler:
    """A function's recent times and feeds, and the curves of its scalar results. Its memory is bounded."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.next_sample = 0, 0.0, 0.0
        self.steps: deque[float] = deque(maxlen=_SAMPLES_KEPT)
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self.recent_feeds: Arrays | None = None  # a copy of those of a recent call, one for each input
        self.curves = Curves()
        self._next_copy = 0.0

    def timings(self, plan: Plan | None, compile_seconds: float) -> Timings:
        """Reading the clock slows tiny kernels, so their times are scaled to fit the step's."""
        kernels = plan.executable.kernels if plan else ()
        samples = [sample for sample in list(self.samples) if len(sample.shares) == len(kernels)]
        step, step_p95 = _median_and_p95(np.array(list(self.steps) or [0.0]))
        medians, slow = _median_and_p95(np.array([s.shares for s in samples] or [np.zeros(len(kernels))]))
        scale = step / medians.sum() if medians.sum() > step else 1
        return Timings(
            self.calls,
            self.seconds,
            compile_seconds,
            float(step),
            kernels=tuple(zip(kernels, (medians * scale).tolist(), strict=True)),
            shapes=plan.shapes if plan else {},
            arena_bytes=plan.executable.arena_bytes if plan else 0,
            step_p95=float(step_p95),
            kernel_p95=(slow * scale).tolist(),
            samples=len(samples),
            last=samples[-1] if samples else None,
        )

    def note(self, sample: Sample, feeds: Arrays, results: Arrays) -> None:
        started = time.perf_counter()
        self.samples.append(sample)
        self.curves.offer(self.calls + 1, results)
        if started >= self._next_copy:
            self.recent_feeds = tuple([array.copy() for array in feeds])
            self._next_copy = started + (time.perf_counter() - started) / _COPY_SHARE
        self.next_sample = started + _SAMPLE_EVERY

    def restart(self) -> None:
        """Forget the kernels' times, because another plan runs from now on."""
        self.samples.clear()
        self.next_sample = 0


def profile(function: Function, feeds: Arrays) -> Timings:
    """Time a few calls of a function that changes nothing."""
    function.start_timing()
    for _ in range(_PROFILED_CALLS):
        function(*feeds)
    return function.timings()


def _median_and_p95(values: np.ndarray) -> tuple[Any, Any]:
    ranked, count = np.sort(values, 0), len(values)
    return (ranked[(count - 1) // 2] + ranked[count // 2]) / 2, ranked[count - 1 - count // 20]


class TimedRun:
    """Runs a plan under a profiler."""

    def __init__(self, executable: Executable, profiler: Profiler, feeds: int) -> None:
        self.executable, self.profiler, self.feeds = executable, profiler, feeds

    def run(self, arrays: tuple[Any, ...]) -> Arrays | None:
        profiler, started = self.profiler, time.perf_counter()
        if started < profiler.next_sample and len(profiler.samples) >= _FIRST_SAMPLES:
            results = self.executable.run(arrays)
            seconds = time.perf_counter() - started
        else:
            results, sample = self.executable.run_timed(arrays)
            seconds = time.perf_counter() - started
            if results is not None:
                profiler.note(sample, arrays[: self.feeds], results)
        if results is not None:
            profiler.calls += 1
            profiler.seconds += seconds
            profiler.steps.append(seconds)
        return results


listeners: list[Callable[[Function], None]] = []


def on_compile(listener: Callable[[Function], None]) -> Callable[[], None]:
    """Call `listener` with every function that `ow.compile` makes from now on. Returns the way to stop."""
    listeners.append(listener)
    return lambda: listeners.remove(listener)
