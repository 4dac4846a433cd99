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
    value: float  # of a program, the sum of its first result in floats
    gradient_norms: list[float]  # one for each parameter, or for each other result of a program

    def agrees_with(self, other: Measurement) -> bool:
        pairs = zip([self.value, *self.gradient_norms], [other.value, *other.gradient_norms], strict=True)
        tolerance = _TOLERANCES[self.dtype]
        # A gradient that is zero on paper, such as that of attention's key bias, holds only rounding errors.
        noise = tolerance**2 * math.hypot(*self.gradient_norms) if self.dtype == "float32" else 0
        return self.dtype == other.dtype and all(
            math.isfinite(a) and math.isclose(a, b, rel_tol=tolerance, abs_tol=noise) for a, b in pairs
        )


def measure(engine_name: str, workload: str, sizes: list[int], seconds: float) -> Measurement:
    engine = engines.load(engine_name)
    idle_bytes = peak_bytes()
    problem = WORKLOADS[workload].problem(sizes)
    start = perf_counter()
    call = engine.prepared(problem)
    results = call()
    first_seconds = perf_counter() - start
    step_seconds = statistics.median(call_times(call, seconds, fewest=5))
    used_bytes = peak_bytes() - idle_bytes
    leaves = list(map(np.asarray, engine.leaves(results)))
    value = next(leaf for leaf in leaves if leaf.dtype.kind == "f")
    norms = [float(np.linalg.norm(leaf.astype(np.float64))) for leaf in leaves if leaf is not value]
    dtype, total = value.dtype.name, float(value.sum())
    return Measurement(engine.version, step_seconds, first_seconds, used_bytes, dtype, total, norms)


if __name__ == "__main__":
    engine_name, workload, seconds, *sizes = sys.argv[1:]
    print(json.dumps(asdict(measure(engine_name, workload, list(map(int, sizes)), float(seconds)))))
