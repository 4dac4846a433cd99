"""Measures one model on one engine: `python -m benchmarks.pytorch.worker ENGINE MODEL:MODE SECONDS SIZE...`.

The last line of its output is a `Measurement` as JSON.
"""

from __future__ import annotations

import json
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from time import perf_counter
from typing import Any

from benchmarks.engines import OURS
from benchmarks.pytorch.catalogue import BACKENDS, TRAINING, WORKLOADS
from benchmarks.pytorch.workload import Problem
from benchmarks.timing import call_times
from benchmarks.worker import peak_bytes

_TOLERANCE = 2e-3
# For gradients. Rounding puts some inputs of a ReLU on the other side of 0: Inductor and eager differ by 2%.
_BEHIND_RELUS = 0.1
_FORWARD = 2  # results: the logits and the loss
# Of the largest norm. A gradient that is 0 on paper, such as that of a key's bias, is nothing but rounding.
_NOISE = 1e-6


@dataclass(frozen=True)
class Measurement:
    version: str
    step_seconds: float  # the median call
    first_seconds: float  # from `torch.compile` to the first result
    peak_bytes: int  # resident, above the process that has only built the model
    # For the logits, and in training also for the loss and each parameter's gradient:
    norms: list[float]
    projections: list[float]  # on a fixed random direction, which tells elements that are out of place
    gradient_tolerance: float

    def agrees_with(self, other: Measurement) -> bool:
        if len(self.norms) != len(other.norms) or not all(map(math.isfinite, self.norms + other.norms)):
            return False
        slacks = [
            (_TOLERANCE if n < _FORWARD else self.gradient_tolerance) * norm + _NOISE * max(self.norms)
            for n, norm in enumerate(self.norms)
        ]
        pairs = zip(self.norms + self.projections, other.norms + other.projections, strict=True)
        return all(abs(a - b) <= slack for (a, b), slack in zip(pairs, slacks * 2, strict=True))


def measure(engine: str, name: str, sizes: list[int], seconds: float) -> Measurement:
    import torch

    workload, mode = name.split(":")
    torch.manual_seed(0)
    problem = WORKLOADS[workload].builder(*sizes)
    idle_bytes, start = peak_bytes(), perf_counter()
    call = step_of(problem, BACKENDS[engine], training=mode == TRAINING)
    results = call()
    first_seconds = perf_counter() - start
    norms = [float(torch.linalg.vector_norm(x, dtype=torch.float64)) for x in results]
    projections = list(map(_projection, results))
    del results
    step_seconds = statistics.median(call_times(call, seconds, fewest=3))
    package = OURS if engine == OURS else "torch"
    used_bytes = peak_bytes() - idle_bytes
    tolerance = _BEHIND_RELUS if WORKLOADS[workload].has_relus else _TOLERANCE
    return Measurement(
        f"{package} {version(package)}",
        step_seconds,
        first_seconds,
        used_bytes,
        norms,
        projections,
        tolerance,
    )


def step_of(problem: Problem, backend: str | None, *, training: bool) -> Callable[[], list[Any]]:
    """Return a function that runs the model once, and gives all that it has computed."""
    import torch

    model = problem.model.train(training)
    run = torch.compile(model, backend=backend) if backend else model
    parameters = list(model.parameters())

    def train() -> list[Any]:
        for parameter in parameters:
            parameter.grad = None
        output = run(**problem.inputs, labels=problem.labels)
        output.loss.backward()
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        return [output.logits.detach(), output.loss.detach(), *gradients]

    def infer() -> list[Any]:
        with torch.no_grad():
            return [run(**problem.inputs).logits]

    return train if training else infer


def _projection(x: Any) -> float:
    """The direction is a product of two, so that it takes no memory to speak of."""
    import torch

    rows, generator = x.reshape(len(x) if x.ndim else 1, -1), torch.Generator().manual_seed(0)
    down, across = (torch.randn(size, generator=generator) for size in rows.shape)
    return float(down.double() @ (rows @ across).double())


if __name__ == "__main__":
    engine, name, seconds, *sizes = sys.argv[1:]
    print(json.dumps(asdict(measure(engine, name, list(map(int, sizes)), float(seconds)))))
