"""Times one workload on one engine: `python -m benchmarks.varying.worker ENGINE WORKLOAD SEED`.

After twenty sizes it times one call at each of thirty others, with any planning. It prints a `Timing`.
"""

from __future__ import annotations

import functools
import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import engines, models
from benchmarks.engines import OURS
from benchmarks.onnx.models import MODELS, phonemes, piper, session_for
from benchmarks.sizes import STANDARD
from benchmarks.suites import engines as suite_engines
from benchmarks.suites import science

WARM_UP, TIMED = 20, 30
REPEATED = "repeated"  # opweave, on a function that has seen only the size that is timed
Call = Callable[[], Any]
Calls = Callable[[Sequence[int]], Call]  # sets up a call at these sizes


@dataclass(frozen=True)
class Timing:
    seconds: float  # of all timed calls
    plans: int  # or segments of plans, made during those


@dataclass(frozen=True)
class Workload:
    calls: Callable[[str], Calls]  # for an engine
    ranges: Sequence[tuple[int, int]]  # the least and the greatest of each size
    peer: str


def _inference(file: Callable[[Path], Path], feeds: Callable[..., Any], engine: str) -> Calls:
    path = file(Path())
    if engine == "runtime":
        session = session_for(path)
        return lambda sizes: functools.partial(session.run, None, feeds(*sizes))
    function = importlib.import_module("opweave").load(path)
    return lambda sizes: functools.partial(function, **feeds(*sizes))


def _training(name: str, open_shapes: Sequence[Any], engine: str) -> Calls:
    loaded: Any = engines.load(OURS if engine == REPEATED else engine)

    def model(sizes: Sequence[int]) -> models.Model:
        return models.BUILDERS[name](models.Draw(), *sizes, *STANDARD[name][len(sizes) :])

    if engine != OURS:
        return lambda sizes: loaded.training_step(model(sizes))
    step = loaded.compiled_step(model(()), open_shapes)
    return lambda sizes: functools.partial(step, *model(sizes).batch)


def _message_passing(engine: str) -> Calls:
    loaded: Any = suite_engines.load(OURS if engine == REPEATED else engine)

    def problem(sizes: Sequence[int]) -> Any:
        return science.graph(models.Draw(), 20_000, sizes[0], 64)

    if engine != OURS:
        return lambda sizes: loaded.value_and_gradient(problem(sizes))
    ow = importlib.import_module("opweave")
    step = ow.jit(ow.value_and_grad(functools.partial(problem([1]).value, loaded)))
    return lambda sizes: functools.partial(step, (drawn := problem(sizes)).parameters, *drawn.data)


WORKLOADS = {
    "piper": Workload(functools.partial(_inference, piper, phonemes), [(20, 120)], "runtime"),
    "piper_quiet": Workload(
        functools.partial(_inference, piper, functools.partial(phonemes, noise=False)), [(20, 120)], "runtime"
    ),
    "minilm": Workload(
        functools.partial(_inference, MODELS["minilm"].file, MODELS["minilm"].feeds),
        [(1, 8), (6, 100)],
        "runtime",
    ),
    "transformer": Workload(
        functools.partial(_training, "transformer", [("b", "t", 128), ("n", models.VOCABULARY)]),
        [(4, 32), (16, 128)],
        "eager",
    ),
    "cnn": Workload(
        functools.partial(_training, "cnn", [("b", 28, 28, 1), ("b", models.CLASSES)]), [(8, 128)], "eager"
    ),
    "graph": Workload(_message_passing, [(100_000, 300_000)], "eager"),
}


def distinct_sizes(ranges: Sequence[tuple[int, int]], seed: int) -> Iterator[tuple[int, ...]]:
    rng, seen = np.random.default_rng(seed), set[tuple[int, ...]]()
    while len(seen) < WARM_UP + TIMED:
        if (sizes := tuple(int(rng.integers(low, high + 1)) for low, high in ranges)) not in seen:
            seen.add(sizes)
            yield sizes


def measure(engine: str, workload: Workload, seed: int) -> Timing:
    calls, sizes = workload.calls(engine), list(distinct_sizes(workload.ranges, seed))
    for warm_up in sizes[: 0 if engine == REPEATED else WARM_UP]:
        calls(warm_up)()
    seconds, passes = 0.0, list[str]()
    for timed in sizes[WARM_UP:]:
        call = calls(timed)
        for _ in range(2 * (engine == REPEATED)):
            call()
        if engine == OURS:
            pipeline = importlib.import_module("opweave.backend").pipeline
            call = pipeline.observing(lambda name, _: passes.append(name))(call)
        start = time.perf_counter()
        call()
        seconds += time.perf_counter() - start
    return Timing(seconds, passes.count("specialise"))


if __name__ == "__main__":
    print(json.dumps(asdict(measure(sys.argv[1], WORKLOADS[sys.argv[2]], int(sys.argv[3])))))
