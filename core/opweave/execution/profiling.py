"""Where a compiled function's time goes, what it last saw and gave, and how tools learn of new functions."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opweave.execution.kernels import Kernel
from opweave.graph.tensor import Tensor

if TYPE_CHECKING:
    from opweave.execution.function import Function
    from opweave.execution.plans import Arrays, Executable

_SAMPLES_KEPT = 64
_FIRST_SAMPLES = 5  # taken in a row, so that the cold first call is outvoted
_SAMPLE_EVERY = 0.02  # seconds between calls whose kernels are timed one by one
_COPY_SHARE = 0.003  # of the time, at most, goes to keeping feeds
_CURVE_POINTS = 1024


class Sample(NamedTuple):
    """The seconds of each kernel in one call."""

    busy: np.ndarray  # (threads, kernels)
    shares: np.ndarray  # of the wall-clock time, so that they add up to that of the call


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


class Stopwatch:
    """A function's recent times and feeds, and a curve of its scalar results. Its memory is bounded."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.next_sample = 0, 0.0, 0.0
        self.steps: deque[float] = deque(maxlen=_SAMPLES_KEPT)
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES_KEPT)
        self.feeds: Arrays | None = None
        self.curve: list[tuple[int, dict[int, float]]] = []
        self._next_copy, self._spacing = 0.0, 1

    def figures(self, kernels: Sequence[Kernel]) -> dict[str, Any]:
        """Fields of `Timings`. Reading the clock slows tiny kernels, so their times are scaled to fit."""
        samples = [sample for sample in list(self.samples) if len(sample.shares) == len(kernels)]
        step, step_p95 = _median_and_p95(np.array(list(self.steps) or [0.0]))
        medians, slow = _median_and_p95(np.array([s.shares for s in samples] or [np.zeros(len(kernels))]))
        scale = step / medians.sum() if medians.sum() > step else 1
        return {
            "step_seconds": float(step),
            "step_p95": float(step_p95),
            "kernels": tuple(zip(kernels, (medians * scale).tolist(), strict=True)),
            "kernel_p95": (slow * scale).tolist(),
            "samples": len(samples),
            "last": samples[-1] if samples else None,
        }

    def note(self, sample: Sample, feeds: Arrays, results: Arrays) -> None:
        started = time.perf_counter()
        self.samples.append(sample)
        if not self.curve or self.calls >= self.curve[-1][0] - 1 + self._spacing:
            scalars = {
                n: float(y.item()) for n, y in enumerate(results) if y.size == 1 and y.dtype.kind != "c"
            }
            self.curve.append((self.calls + 1, scalars))
            if len(self.curve) == _CURVE_POINTS:
                self.curve, self._spacing = self.curve[::2], 2 * self.calls // _CURVE_POINTS + 1
        if started >= self._next_copy:
            self.feeds = tuple([array.copy() for array in feeds])
            self._next_copy = started + (time.perf_counter() - started) / _COPY_SHARE
        self.next_sample = started + _SAMPLE_EVERY

    def restart(self) -> None:
        """For a new plan."""
        self.samples.clear()
        self.next_sample = 0


def _median_and_p95(values: np.ndarray) -> tuple[Any, Any]:
    ranked, count = np.sort(values, 0), len(values)
    return (ranked[(count - 1) // 2] + ranked[count // 2]) / 2, ranked[count - 1 - count // 20]


class TimedRun:
    """Runs a plan under a stopwatch."""

    def __init__(self, executable: Executable, stopwatch: Stopwatch, feeds: int) -> None:
        self.executable, self.watch, self.feeds = executable, stopwatch, feeds

    def run(self, arrays: tuple[Any, ...]) -> Arrays | None:
        watch, started = self.watch, time.perf_counter()
        if started < watch.next_sample and len(watch.samples) >= _FIRST_SAMPLES:
            results = self.executable.run(arrays)
            seconds = time.perf_counter() - started
        else:
            results, sample = self.executable.run_timed(arrays)
            seconds = time.perf_counter() - started
            if results is not None:
                watch.note(sample, arrays[: self.feeds], results)
        if results is not None:
            watch.calls += 1
            watch.seconds += seconds
            watch.steps.append(seconds)
        return results


listeners: list[Callable[[Function], None]] = []


def on_compile(listener: Callable[[Function], None]) -> Callable[[], None]:
    """Call `listener` with every function that `ow.compile` makes from now on. Returns the way to stop."""
    listeners.append(listener)
    return lambda: listeners.remove(listener)
