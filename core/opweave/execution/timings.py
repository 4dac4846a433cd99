"""Where a compiled function's time goes, and how tools learn of new functions."""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opweave.graph.tensor import Tensor

if TYPE_CHECKING:
    from opweave.execution.function import Function
    from opweave.execution.plans import Arrays, Executable

_SAMPLES_KEPT = 64
_FIRST_SAMPLES = 5  # taken in a row, so that the cold first call is outvoted
_SAMPLE_EVERY = 0.02  # seconds between calls whose kernels are timed one by one


@dataclass(frozen=True)
class Kernel:
    """One fused group of a plan."""

    tensors: tuple[Tensor, ...]  # what it computes, in the graph as written; may lie inside composites
    flops: int  # of its contraction, or 0

    @property
    def label(self) -> str:
        """The names of its ops, such as `matmul + add + relu`."""
        return " + ".join(dict.fromkeys(tensor.op.name for tensor in self.tensors)) or "copy"


@dataclass(frozen=True)
class Timings:
    """A snapshot. Kernels and shapes are those of the plan that ran last."""

    calls: int
    seconds: float  # in all timed calls, compiling aside
    compile_seconds: float
    step_seconds: float  # the median of recent calls
    kernels: Sequence[tuple[Kernel, float]]  # in the order they run, each with its median share of a call
    shapes: Mapping[Tensor, tuple[int, ...]]
    arena_bytes: int = 0  # the plan's working memory


class Stopwatch:
    """A function's recent times. Its memory is bounded."""

    def __init__(self) -> None:
        self.calls, self.seconds, self.next_sample = 0, 0.0, 0.0
        self.steps: deque[float] = deque(maxlen=_SAMPLES_KEPT)
        self.samples: deque[Sequence[float]] = deque(maxlen=_SAMPLES_KEPT)

    def medians(self) -> tuple[float, list[float]]:
        """Of a call and of each kernel. Reading the clock slows tiny kernels, so they are scaled to fit."""
        step = statistics.median(list(self.steps) or [0.0])
        kernels = [statistics.median(column) for column in zip(*list(self.samples), strict=False)]
        scale = step / sum(kernels) if sum(kernels) > step else 1
        return step, [seconds * scale for seconds in kernels]


class TimedRun:
    """Runs a plan under a stopwatch."""

    def __init__(self, executable: Executable, stopwatch: Stopwatch) -> None:
        self.executable, self.watch = executable, stopwatch

    def __call__(self, arrays: tuple[Any, ...]) -> Arrays | None:
        watch, started = self.watch, time.perf_counter()
        if started < watch.next_sample and len(watch.samples) >= _FIRST_SAMPLES:
            results = self.executable.run(arrays)
            seconds = time.perf_counter() - started
        else:
            results, shares = self.executable.run_timed(arrays)
            seconds = time.perf_counter() - started
            if results is not None:
                watch.samples.append(shares)
                watch.next_sample = started + _SAMPLE_EVERY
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
