"""Measures one workload on one engine: `python -m benchmarks.suites.worker ENGINE WORKLOAD SECONDS SIZE...`.

The last line of its output is a `Measurement` as JSON. It needs only NumPy and that engine.
"""

from __future__ import annotations

import json
import math
import statistics
import sys
from dataclasses import asdict, dataclass
from time import perf_counter

import numpy as np

from benchmarks.suites import engines
from benchmarks.suites.catalogue import WORKLOADS
from benchmarks.timing import call_times
from benchmarks.worker import peak_bytes

_TOLERANCES = {"float32": 1e-3, "float64": 1e-6}


@dataclass(frozen=True)
class Measurement:
    version: str
    step_seconds: float  # the median call
    first_seconds: float  # from tracing to the first result
    peak_bytes: int  # resident, above the process that has only imported its engine
    dtype: str  # of the value
    value: float
    gradient_norms: list[float]  # one for each parameter

    def agrees_with(self, other: Measurement) -> bool:
        pairs = zip([self.value, *self.gradient_norms], [other.value, *other.gradient_norms], strict=True)
        return self.dtype == other.dtype and all(
            math.isfinite(a) and math.isclose(a, b, rel_tol=_TOLERANCES[self.dtype]) for a, b in pairs
        )


def measure(engine_name: str, workload: str, sizes: list[int], seconds: float) -> Measurement:
    engine = engines.load(engine_name)
    idle_bytes = peak_bytes()
    problem = WORKLOADS[workload].problem(sizes)
    start = perf_counter()
    call = engine.value_and_gradient(problem)
    value, gradients = call()
    first_seconds = perf_counter() - start
    step_seconds = statistics.median(call_times(call, seconds, fewest=5))
    used_bytes = peak_bytes() - idle_bytes
    norms = [float(np.linalg.norm(np.asarray(gradient).astype(np.float64))) for gradient in gradients]
    dtype = np.asarray(value).dtype.name
    return Measurement(engine.version, step_seconds, first_seconds, used_bytes, dtype, float(value), norms)


if __name__ == "__main__":
    engine_name, workload, seconds, *sizes = sys.argv[1:]
    print(json.dumps(asdict(measure(engine_name, workload, list(map(int, sizes)), float(seconds)))))
