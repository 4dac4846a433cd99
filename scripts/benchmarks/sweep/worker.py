"""Times lines on one engine: `python -m benchmarks.sweep.worker ENGINE SECONDS LINE...`.

For each line it prints one of JSON: a `Timing`, or the error. It needs only NumPy and that engine.
"""

from __future__ import annotations

import json
import statistics
import sys
import traceback
from dataclasses import asdict, dataclass, replace
from typing import Any

from benchmarks.sweep import engines, fingerprints, inputs
from benchmarks.sweep.case import Line
from benchmarks.sweep.cases import LINES
from benchmarks.sweep.engines.primitives import Primitives
from benchmarks.sweep.fingerprints import Fingerprint
from benchmarks.timing import call_times

MARK = "line: "  # sets the worker's own output apart from an engine's


@dataclass(frozen=True)
class Timing:
    version: str
    step_seconds: float  # the median
    results: list[Fingerprint]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Timing:
        results = [Fingerprint(**result) for result in fields["results"]]
        return cls(fields["version"], float(fields["step_seconds"]), results)

    def agrees_with(self, other: Timing) -> bool:
        return len(self.results) == len(other.results) and all(
            map(Fingerprint.agrees_with, self.results, other.results)
        )


def measure(engine: Primitives, line: Line, seconds: float) -> Timing:
    case = line.case
    arrays = [one.array(seed) for seed, one in enumerate(case.inputs)]
    if line.backward:
        shape, dtype = engine.result_shape(case, arrays), case.inputs[0].dtype
        call = engine.backward(case, arrays, replace(inputs.normal(*shape), dtype=dtype).array(len(arrays)))
    else:
        call = engine.forward(case, arrays)
    results = engine.to_numpy(case, call())
    if case.random:
        prints = list(map(fingerprints.of_draws, results, engine.to_numpy(case, call())))
    else:
        prints = list(map(fingerprints.of_values, results))
    del results
    return Timing(engine.version, statistics.median(call_times(call, seconds, fewest=3)), prints)


def main(engine_name: str, seconds: str, *names: str) -> None:
    engine = engines.load(engine_name)
    print(MARK + json.dumps("ready"), flush=True)
    for name in names:
        try:
            outcome = asdict(measure(engine, LINES[name], float(seconds)))
        except Exception:
            outcome = {"error": traceback.format_exc(limit=-3)[-2000:]}
        print(MARK + json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
