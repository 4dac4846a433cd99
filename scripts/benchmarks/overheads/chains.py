"""Takes a long chain of ops through every stage: `python -m benchmarks.overheads.chains OPS`.

It prints, as JSON, each stage's seconds and its peak memory in MiB above that before the first.
"""

from __future__ import annotations

import gc
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import opweave as ow
from benchmarks.timing import call_times
from benchmarks.worker import peak_bytes

STAGES = ("build", "differentiate", "compile", "run", "save", "load", "free")
_WARMING_OPS, _BALLAST_OPS = 300, 10_000


def _stages(ops: int, path: Path) -> Iterator[float | None]:
    """Stops after each of `STAGES`. One that is too short to time once gives its own time."""
    x = y = ow.input("x", (2,), "float64")
    for _ in range(ops // 3):
        y = ow.sin(y) * 0.5 + x
    yield None
    outputs, feed = [y, ow.gradients(y, x)], np.array([0.3, 1])
    yield None
    functions = [ow.compile([x], outputs)]
    functions[0](feed)
    yield None
    yield statistics.median(call_times(lambda: functions[0](feed), 0.1))
    ow.save(functions[0], path)
    yield None
    functions.append(ow.load(path))
    yield None
    del y, outputs, functions[:]
    gc.collect()
    yield None


def costs(ops: int) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.safetensors")
        list(_stages(_WARMING_OPS, path))  # imports and machine code, which would flatter the ratio
        ballast = _stages(_BALLAST_OPS, path)
        next(ballast), next(ballast)  # fills the heap's holes, in which a short chain would cost nothing
        _forget_peak()
        idle, found, start = peak_bytes(), [], time.perf_counter()
        for seconds in _stages(ops, path):
            found.append((seconds or time.perf_counter() - start, (peak_bytes() - idle) / 2**20))
            _forget_peak()
            start = time.perf_counter()
    return found


def _forget_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


if __name__ == "__main__":
    print(json.dumps(costs(int(sys.argv[1]))))
