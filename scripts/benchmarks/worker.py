"""Measures one model on one engine: `python -m benchmarks.worker ENGINE MODEL SECONDS SIZE...`.

The last line of its output is a `Measurement` as JSON. It needs only NumPy and that engine.
"""

from __future__ import annotations

import json
import resource
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from time import perf_counter

from benchmarks import engines, models
from benchmarks.scores import losses_agree
from benchmarks.timing import call_times

_CHECKED_STEPS = 5


@dataclass(frozen=True)
class Measurement:
    version: str
    step_seconds: float  # the median
    first_seconds: float  # from building the graph to the first loss
    peak_bytes: int  # resident, above the process that has only imported its engine
    losses: list[float]  # of the first steps

    def agrees_with(self, other: Measurement) -> bool:
        return losses_agree(self.losses, other.losses)


def measure(engine_name: str, model_name: str, sizes: list[int], seconds: float) -> Measurement:
    engine = engines.load(engine_name)
    idle_bytes = peak_bytes()
    model = models.build(model_name, sizes)
    start = perf_counter()
    step = engine.training_step(model)
    losses = [float(step())]
    first_seconds = perf_counter() - start
    losses += [float(step()) for _ in range(_CHECKED_STEPS - 1)]
    step_seconds = statistics.median(call_times(step, seconds))
    used_bytes = peak_bytes() - idle_bytes
    if stand_in := engine.stand_in(model):
        step = stand_in.training_step(model)
        losses = [float(step()) for _ in range(_CHECKED_STEPS)]
    return Measurement(engine.version, step_seconds, first_seconds, used_bytes, losses)


def peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts at the peak of the parent process.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


if __name__ == "__main__":
    engine_name, model_name, seconds, *sizes = sys.argv[1:]
    print(json.dumps(asdict(measure(engine_name, model_name, list(map(int, sizes)), float(seconds)))))
